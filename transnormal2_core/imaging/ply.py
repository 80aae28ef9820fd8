"""Binary PLY files of point clouds and meshes."""

from pathlib import Path

import numpy as np

from ..runtime.files import atomic_write

_GEOMETRY_FIELDS = [("position", "<f4", 3), ("normal", "<f4", 3)]
_COLOR_FIELDS = [("color", "u1", 3)]
_TRIANGLE_DTYPE = np.dtype([("vertex_count", "u1"), ("indices", "<i4", 3)])


def write_ply(
    path: Path,
    positions: np.ndarray,
    normals: np.ndarray,
    colors: np.ndarray | None = None,
    triangles: np.ndarray | None = None,
    comment: str = "",
) -> None:
    """Write N x 3 `positions`, `normals` and uint8 `colors`, and for a mesh M x 3 vertex indices, atomically.

    `comment` is one line of ASCII, which becomes the header's third line.
    """
    vertices = np.empty(len(positions), _GEOMETRY_FIELDS + ([] if colors is None else _COLOR_FIELDS))
    vertices["position"] = positions
    vertices["normal"] = normals
    header = ["ply", "format binary_little_endian 1.0"]
    if comment:
        header.append(f"comment {comment}")
    header.append(f"element vertex {len(vertices)}")
    header += [f"property float {name}" for name in ("x", "y", "z", "nx", "ny", "nz")]
    if colors is not None:
        vertices["color"] = colors
        header += [f"property uchar {name}" for name in ("red", "green", "blue")]
    elements = [vertices]
    if triangles is not None:
        faces = np.empty(len(triangles), _TRIANGLE_DTYPE)
        faces["vertex_count"] = 3
        faces["indices"] = triangles
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
        elements.append(faces)
    with atomic_write(path) as partial_path, partial_path.open("wb") as file:
        file.write("\n".join([*header, "end_header\n"]).encode("ascii"))
        for element in elements:
            file.write(element.data)
