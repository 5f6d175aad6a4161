"""Reading and writing the skeletons and animations of glTF 2.0, packed (GLB) or not."""

from jaxik.io.gltf.reading import GltfSource, animations, read
from jaxik.io.gltf.writing import write

__all__ = ["GltfSource", "animations", "read", "write"]
