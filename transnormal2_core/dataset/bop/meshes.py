"""How the export obtains meshes. A dataset stores none, so the generator builds its scenes again."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np

MeshCategory = Literal["asset", "generated", "environment", "blend"]


@dataclass(frozen=True, eq=False)
class ObjectMesh:
    """An object's triangles, in the coordinates that its `pose` in `meta.json` applies to."""

    name: str  # The object's `name` in `meta.json`.
    category: MeshCategory
    vertices: np.ndarray  # N x 3, in metres
    normals: np.ndarray  # N x 3
    faces: np.ndarray  # M x 3 vertex indices
    file_to_object: np.ndarray  # 4 x 4 rigid transform in metres, from an asset file's coordinates. Else the identity.


class MeshRequest(NamedTuple):
    scene_index: int
    view_index: int
    instance_ids: list[int]


class MeshSource(Protocol):
    """`datagen.run.rebuild.SceneMeshSource` implements this."""

    def list_asset_names(self) -> list[str]:
        """Return the file names of the recipe's mesh assets."""

    def iter_meshes(self, requests: Iterable[MeshRequest]) -> Generator[dict[int, ObjectMesh], None, None]:
        """Yield the meshes by instance id for each request, in order. An object that is not a mesh is omitted."""
