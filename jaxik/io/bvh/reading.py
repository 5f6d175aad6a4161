"""A clip from a BVH.

Position channels replace a joint's offset. Rotations are degrees, and multiply in the order that they are listed.
Scale channels apply before the rotation, and are folded into the offsets of the joints below.
"""

import contextlib
import dataclasses
import io
import re
from pathlib import Path
from typing import NoReturn

import numpy as np

from jaxik._core.errors import FileError, JaxikError, unknown
from jaxik.io import files, scales, skeleton
from jaxik.io.naming import distinct
from jaxik.io.skeleton import Bone
from jaxik.io.space import Space
from jaxik.model.clip import Clip
from jaxik.model.source import Source
from jaxik.spatial import Pose, rotations

CHANNELS = tuple(axis + kind for kind in ("position", "rotation", "scale") for axis in "XYZ")
POSITIONS = (0, 1, 2)
SCALES = (6, 7, 8)
_LONGEST_NAME = 2000  # so that a missing brace is found near its place, and a message stays short


@dataclasses.dataclass(frozen=True)
class BvhSource(Source):
    """What writing a clip back needs: each joint's channels, as indices into `CHANNELS`, and how it was loaded."""

    channels: tuple[tuple[str, tuple[int, ...]], ...]
    space: Space


@dataclasses.dataclass
class _Entry:
    """A ROOT, JOINT or End Site."""

    name: str
    parent: int
    offset: tuple[float, ...] | None = None
    channels: tuple[int, ...] = ()


class _Words:
    """The words of a hierarchy, one at a time."""

    _word = re.compile(r"[{}:]|[^\s{}:]+")

    def __init__(self, text: str, path: files.PathLike) -> None:
        self.text = text
        self.path = path
        self.position = 0

    @property
    def line(self) -> int:
        return 1 + self.text.count("\n", 0, self.position)

    def refuse(self, message: str) -> NoReturn:
        raise FileError(message, self.path, self.line)

    def next(self, wanted: str) -> str:
        while match := self._word.search(self.text, self.position):
            if match[0].startswith(("#", "//")):
                self.position = self.text.find("\n", match.end()) + 1 or len(self.text)
            else:
                self.position = match.end()
                if match[0] != ":":
                    return match[0]
        self.refuse(f"the file ends where {wanted} should follow; is it cut short?")

    def expect(self, *keywords: str) -> str:
        word = self.next(" or ".join(keywords))
        if word.upper() not in keywords:
            self.refuse(f'expected {" or ".join(keywords)}, not "{word:.40}"')
        return word.upper()

    def number(self, what: str) -> float:
        word = self.next(what)
        try:
            value = files.number(word)
        except JaxikError as error:
            self.refuse(f"{what}: {error}")
        return value if np.isfinite(value) else self.refuse(f"{what} must be finite, not {word:.40}")

    def name(self) -> str:
        """The text up to the next brace, since names may hold spaces and colons."""
        end = self.text.find("{", self.position, self.position + _LONGEST_NAME)
        name = self.text[self.position : end].strip()
        if end < 0 or "\n" in name:
            self.refuse('expected "{" after the name of a joint')
        self.position = end + 1
        return name


def read(path: files.PathLike, space: Space) -> Clip:
    """The clip in a BVH file. The end site of a joint is the frame `<joint>_end`."""
    words = _Words(files.read_text(path, files.MAX_MOTION_BYTES), path)
    entries = _hierarchy(words)
    words.expect("FRAMES")
    declared = words.number("the number of frames")
    words.expect("FRAME"), words.expect("TIME")
    interval = words.number("the frame time")
    values = _rows(words, sum(len(entry.channels) for entry in entries), declared)
    if not 1e-9 < interval < 1e9 and len(values) > 1:
        words.refuse(f"the frame time must be a positive number of seconds, not {interval:g}")
    skeleton.check_size(len(values), len(entries))

    names = distinct([entry.name for entry in entries])
    parents = [entry.parent for entry in entries]
    offsets = np.array([entry.offset for entry in entries])
    pos, quat, scale = _transforms(entries, offsets, values)
    uneven: tuple[str, ...] = ()
    if (scale != 1).any():
        signs = scales.mirror_signs(parents, scale[0])
        quat *= signs["rotation"]
        scale *= signs["scale"]
        pos = np.einsum("tbij,tbj->tbi", scales.stretches(parents, quat, scale), pos * signs["translation"])
        at_rest = scales.stretches(parents, np.tile(rotations.IDENTITY, (len(entries), 1)), scale[0])
        offsets = np.einsum("bij,bj->bi", at_rest, offsets * signs["translation"])
        uneven = scales.uneven(names, scale[0])

    bones = [Bone(name, entry.parent, bool(entry.channels)) for name, entry in zip(names, entries, strict=True)]
    channels = [tuple(channel for channel in entry.channels if channel not in SCALES) for entry in entries]
    source = BvhSource(tuple(zip(names, channels, strict=True)), space, skeleton_up=space.customary_up, uneven=uneven)
    rest = space.entered(Pose(offsets, np.tile(rotations.IDENTITY, (len(entries), 1))), parents)
    local = space.entered(Pose(pos, skeleton.continuous(quat)), parents)
    model, q = skeleton.build(bones, rest, local, 0.0, source)
    return Clip(model, np.arange(len(q)) * interval, q, Path(path).stem)


def _transforms(
    entries: list[_Entry], offsets: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The joints' positions, quaternions and scales (frames, joints, 3 or 4). Without `values`, one frame at rest."""
    shape = max(1, len(values)), len(entries), 1
    pos = np.tile(offsets, (shape[0], 1, 1))
    quat = np.tile(rotations.IDENTITY, shape)
    scale = np.tile(np.ones(3), shape)
    columns = iter(values.T)
    for i, entry in enumerate(entries if len(values) else ()):
        for channel in entry.channels:
            if channel in POSITIONS:
                pos[:, i, channel] = next(columns)
            elif channel in SCALES:
                scale[:, i, channel % 3] = next(columns)
            else:
                turn = rotations.about(np.eye(3)[channel % 3], np.radians(next(columns)))
                quat[:, i] = rotations.multiply(quat[:, i], turn)
    return pos, quat, scale


def _hierarchy(words: _Words) -> list[_Entry]:
    entries: list[_Entry] = []
    words.expect("HIERARCHY")
    current = -1
    while True:
        outside = ("ROOT", "MOTION") if entries else ("ROOT",)
        match words.expect(*(outside if current < 0 else ("OFFSET", "CHANNELS", "JOINT", "END", "}"))):
            case "MOTION":
                return entries
            case "ROOT" | "JOINT" | "END" as keyword:
                name = words.name() or f"joint_{len(entries)}"
                entries.append(
                    _Entry(f"{entries[current].name[:_LONGEST_NAME]}_end" if keyword == "END" else name, current)
                )
                current = len(entries) - 1
                files.check_count(len(entries), files.MAX_LINKS, "joints")
            case "OFFSET":
                entries[current].offset = tuple(words.number("an OFFSET's x, y and z") for _ in range(3))
            case "CHANNELS":
                entries[current].channels = _channels(words)
            case _:
                if entries[current].offset is None:
                    words.refuse(f'joint "{entries[current].name}" has no OFFSET')
                current = entries[current].parent


def _channels(words: _Words) -> tuple[int, ...]:
    count = words.number("the number of channels")
    if count not in range(len(CHANNELS) + 1):
        words.refuse(f"a joint has at most 9 channels, of position, rotation and scale, not {count:g}")
    names = [words.next("a channel").capitalize() for _ in range(int(count))]
    for name in names:
        if name not in CHANNELS:
            words.refuse(str(unknown("channel", name[:40], CHANNELS)))
    return tuple(map(CHANNELS.index, names))


def _rows(words: _Words, width: int, declared: float) -> np.ndarray:
    """The motion (frames, width)."""
    text = words.text[words.position :]
    values = None
    if width == 0 or not text.strip():
        values = np.zeros((0, width))
    else:
        with contextlib.suppress(ValueError):
            values = np.loadtxt(io.StringIO(text), ndmin=2)
        if values is None or values.shape[1] != width or not np.isfinite(values).all():
            values = _rows_by_line(text, words.path, words.line, width, declared)
    if width and len(values) != declared:
        files.warn(words.path, f"it announces {declared:g} frames but holds {len(values)}, which are all used")
    return values


def _rows_by_line(text: str, path: files.PathLike, first: int, width: int, declared: float) -> np.ndarray:
    """The slow way, which can say where a fault is and takes frames that are wrapped over several lines."""
    values: list[float] = []
    ragged = None
    for line, row in enumerate(text.split("\n"), first):
        with files.blame(path, line):
            numbers = [files.number(word) for word in row.partition("#")[0].split()]
            if not np.isfinite(numbers).all():
                raise JaxikError("this frame holds a number that is not finite")
        if len(numbers) not in (0, width) and ragged is None:
            ragged = FileError(f"this frame has {len(numbers)} numbers, but there are {width} channels", path, line)
        values += numbers
    if ragged and len(values) != declared * width:
        raise ragged
    return np.reshape(values, (-1, width))
