"""The container: JSON, buffers and accessors, with every field checked as it is read."""

import base64
import hashlib
import json
import os
import re
import struct
import urllib.parse
from pathlib import Path
from typing import Any

import numpy as np

from jaxik._core.errors import FileError, JaxikError
from jaxik.io import files

COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
FLOAT = 5126
TYPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4", 16: "MAT4"}
_KINDS = {int: "a whole number, at least 0", str: "text", list: "a list", dict: "an object", bool: "true or false"}


def field(owner: Any, key: str, kind: type, default: Any = None) -> Any:
    """`owner[key]`, which must be of this kind, and present unless there is a default."""
    if not isinstance(owner, dict):
        raise JaxikError(f'expected an object with "{key}", not {owner!r:.40}')
    value = default if owner.get(key) is None else owner[key]
    if type(value) is not kind or (isinstance(value, int) and not 0 <= value < 2**53):
        raise JaxikError(
            f'"{key}" must be {_KINDS[kind]}, ' + ("and is missing" if value is None else f"not {value!r:.40}")
        )
    return value


def vector(owner: Any, key: str, default: list[float]) -> np.ndarray:
    """`owner[key]` as finite numbers, as many as `default` has."""
    values = field(owner, key, list, default)
    if len(values) != len(default) or not all(type(x) in (int, float) and abs(x) < 1e39 for x in values):
        raise JaxikError(f'"{key}" must be {len(default)} finite numbers, not {values!r:.80}')
    return np.array(values, float)


def pick(owner: Any, key: str, index: Any) -> dict[str, Any]:
    """The object at `index` in the list `owner[key]`."""
    items = field(owner, key, list, [])
    if type(index) is not int or not 0 <= index < len(items) or not isinstance(items[index], dict):
        raise JaxikError(f'"{key}" has {len(items)} entries, and no object at {index!r:.40}')
    return items[index]


class Document:
    """A glTF's `json` and `buffers`, neither of which is ever changed. Its `repr` is a digest of both."""

    def __init__(self, path: files.PathLike) -> None:
        self.folder = Path(os.path.realpath(os.path.dirname(os.path.abspath(path))))
        content = files.read_bytes(path, files.MAX_MOTION_BYTES)
        packed = b""
        if content.startswith(b"glTF"):
            content, packed = _chunks(content)
        text = files.decoded(content)
        try:
            self.json = json.loads(text, parse_float=_number)
        except json.JSONDecodeError as error:
            raise FileError(f"this is neither a GLB nor well-formed JSON: {error.msg}", path, error.lineno) from None
        except (RecursionError, ValueError):
            raise JaxikError("the JSON is nested too deeply, or holds a number that is too long") from None
        if not (version := field(field(self.json, "asset", dict), "version", str)).startswith("2"):
            raise JaxikError(f"this is glTF {version:.20}; export it as glTF 2.0")
        self.buffers: list[bytes] = []
        digest = hashlib.sha256(content)
        self._budget = files.MAX_CLIP_VALUES
        size = 0
        for i, buffer in enumerate(self.all("buffers")):
            files.check_count(i + 1, files.MAX_INCLUDES, "buffers")
            uri = field(buffer, "uri", str, "")
            self.buffers.append(self.resource(uri) if uri else b"" if i else packed)
            files.check_count(size := size + len(self.buffers[-1]), files.MAX_MOTION_BYTES, "bytes in the buffers")
            digest.update(self.buffers[-1])
        self._digest = digest.hexdigest()
        self._arrays: dict[tuple[int, int], np.ndarray] = {}

    def __repr__(self) -> str:
        return f"<glTF {self._digest} in {self.folder}>"

    def all(self, kind: str) -> list[dict[str, Any]]:
        """The objects in a top-level list."""
        return [pick(self.json, kind, i) for i in range(len(field(self.json, kind, list, [])))]

    def resource(self, uri: str) -> bytes:
        """The content of a data URI, or of a file in or below the document's own folder, which may be a link."""
        if uri.startswith("data:"):
            try:
                return base64.b64decode(uri.partition(",")[2])
            except ValueError:
                raise JaxikError("an embedded buffer is not valid base64") from None
        name = urllib.parse.unquote(uri).replace("\\", "/")
        local = name.isprintable() and not re.match(r"[\w+.-]+:|//", name)
        path = Path(os.path.normpath(self.folder / name))
        if not local or not path.is_relative_to(self.folder):
            raise JaxikError(f"{uri!r:.80} is outside the file's folder; put it there, or export a GLB")
        if files.is_stream(path):
            raise JaxikError(f"{uri!r:.80} is a pipe or a device; put a file in its place")
        return files.read_bytes(path, files.MAX_MOTION_BYTES)

    def array(self, index: int, width: int) -> np.ndarray:
        """An accessor's values (count, width), as floats."""
        if (index, width) not in self._arrays:
            try:
                self._arrays[index, width] = self._array(pick(self.json, "accessors", index), width)
            except JaxikError as error:
                raise JaxikError(f"accessor {index}: {error}") from None
        return self._arrays[index, width]

    def _array(self, accessor: dict[str, Any], width: int) -> np.ndarray:
        count = field(accessor, "count", int)
        dtype = _dtype(accessor)
        if field(accessor, "type", str) != TYPES[width] or count == 0:
            raise JaxikError(f"it must hold at least one {TYPES[width]}, not {count} {accessor['type']:.20}")
        stored = self._view(accessor, count, width, dtype) if "bufferView" in accessor else 0.0
        # Accessors may overlap or have no data at all, so a small file could otherwise fill the memory. One
        # without data costs the file nothing, so it counts twentyfold.
        self._budget -= count * width * (1 if "bufferView" in accessor else 20)
        if self._budget < 0:
            raise JaxikError(f"its {count:,} entries are more than jaxik reads")
        values = np.empty((count, width))
        values[:] = stored
        if sparse := field(accessor, "sparse", dict, {}):
            size = field(sparse, "count", int)
            indices = field(sparse, "indices", dict)
            rows = self._view(indices, size, 1, _dtype(indices))[:, 0]
            if rows.dtype.kind != "u" or (rows >= count).any():
                raise JaxikError("its sparse indices point outside it")
            values[rows] = self._view(field(sparse, "values", dict), size, width, dtype)
        if field(accessor, "normalized", bool, False) and dtype.kind != "f":
            values = np.maximum(values / np.iinfo(dtype).max, -1)
        if not np.isfinite(values).all():
            raise JaxikError("it holds a number that is not finite")
        return values

    def _view(self, owner: dict[str, Any], count: int, width: int, dtype: np.dtype) -> np.ndarray:
        view = pick(self.json, "bufferViews", field(owner, "bufferView", int))
        if any("meshopt" in name for name in field(view, "extensions", dict, {})):
            raise JaxikError("it is compressed with meshopt; export the file without compression")
        pick(self.json, "buffers", index := field(view, "buffer", int))
        start = field(view, "byteOffset", int, 0)
        length = field(view, "byteLength", int)
        offset = field(owner, "byteOffset", int, 0)
        size = width * dtype.itemsize
        stride = field(view, "byteStride", int, 0) or size
        end = offset + stride * (count - 1) + size
        if count == 0 or stride < size or end > length or start + length > len(self.buffers[index]):
            raise JaxikError("it points outside its buffer; is the file cut short?")
        return np.ndarray((count, width), dtype, self.buffers[index], start + offset, (stride, dtype.itemsize))


def _number(text: str) -> float:
    """A JSON number. glTF lets an index be written as 1.0, so what is whole, and exact in a float, becomes an int."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def _dtype(owner: dict[str, Any]) -> np.dtype:
    if (code := field(owner, "componentType", int)) not in COMPONENTS:
        raise JaxikError(f"{code} is no component type of glTF")
    return np.dtype(COMPONENTS[code])


def _chunks(content: bytes) -> tuple[bytes, bytes]:
    """The JSON and the binary chunk of a GLB."""
    if content[4:8] != struct.pack("<I", 2):
        raise JaxikError("this GLB is not of version 2; export it as glTF 2.0")
    chunks: list[bytes] = []
    position = 12
    for kind in b"JSON", b"BIN\0":
        present = content[position + 4 : position + 8] == kind
        start = position + 8
        position = start + int.from_bytes(content[position : position + 4], "little") * present
        if (present and position > len(content)) or not (present or chunks):
            raise JaxikError("the GLB is damaged or cut short")
        chunks.append(content[start:position])
    return chunks[0], chunks[1]


def packed(description: dict[str, Any], buffer: bytes, binary: bool) -> bytes:
    """One self-contained file of a description whose views all lie in `buffer`: a GLB, or JSON with it embedded."""
    buffer += bytes(-len(buffer) % 4)
    uri = {} if binary else {"uri": "data:application/octet-stream;base64," + base64.b64encode(buffer).decode()}
    text = json.dumps(description | {"buffers": [{"byteLength": len(buffer), **uri}]}, indent=None if binary else 1)
    if not binary:
        return text.encode()
    text += " " * (-len(text) % 4)
    head = struct.pack("<4sIII4s", b"glTF", 2, 28 + len(text) + len(buffer), len(text), b"JSON")
    return head + text.encode() + struct.pack("<I4s", len(buffer), b"BIN\0") + buffer
