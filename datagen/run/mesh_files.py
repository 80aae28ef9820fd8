"""Pass meshes from a worker to its parent as a .npz file. The two processes may have different versions of numpy."""

import json
from pathlib import Path

import numpy as np

from transnormal2_core.dataset.bop.meshes import ObjectMesh

_ARRAY_NAMES = ("vertices", "normals", "faces")


def write_meshes(path: Path, meshes: dict[int, ObjectMesh]) -> None:
    """Write `meshes`, which are indexed by instance id. Arrays that instances share are stored once."""
    arrays: dict[str, np.ndarray] = {}
    descriptions = []
    for instance_id, mesh in meshes.items():
        prefix = f"{id(mesh.vertices)}_"
        arrays |= {prefix + name: getattr(mesh, name) for name in _ARRAY_NAMES}
        descriptions.append((instance_id, mesh.name, mesh.category, prefix, mesh.file_to_object.tolist()))
    # Before numpy 2.2, `allow_pickle` is stored as one more array, which `read_meshes` ignores.
    np.savez(path, allow_pickle=False, descriptions=json.dumps(descriptions), **arrays)


def read_meshes(path: Path) -> dict[int, ObjectMesh]:
    with np.load(path) as file:
        arrays = dict(file)
    return {
        instance_id: ObjectMesh(
            name,
            category,
            file_to_object=np.array(transform),
            **{array_name: arrays[prefix + array_name] for array_name in _ARRAY_NAMES},
        )
        for instance_id, name, category, prefix, transform in json.loads(arrays["descriptions"].item())
    }
