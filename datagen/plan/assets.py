"""A user's mesh as plain data, with everything that its file says about its shading."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from random import Random
from typing import TYPE_CHECKING

import numpy as np

from ..shapes.mesh import Mesh, join_meshes

if TYPE_CHECKING:
    import bpy

UV_ATTRIBUTE = "transnormal2_uv"  # The UV map that shaders use by default.
COLOR_ATTRIBUTE = "transnormal2_color"  # The colour attribute that shaders use by default.
_ACCEPTED_SIZE_RANGE = (0.02, 0.35)  # Metres. `fit_assets` scales a mesh whose longest side is outside this range,
_FITTED_SIZE_RANGE = (0.08, 0.18)  # to a size in this one.


@dataclass
class AssetMesh(Mesh):
    normals: np.ndarray  # M x 3 x 3: one for each corner of each face.
    material_indices: np.ndarray  # M
    materials: list[bpy.types.Material | None]  # None selects the object's sampled material.
    attributes: dict[str, np.ndarray]  # M x 3 x 2 UV maps, M x 3 x 3 texture coordinates and M x 3 x 4 colours.
    record: dict[str, object] = field(default_factory=dict)  # For `meta.json`.
    scale_factor: float = 1.0  # Relative to the modelled size.

    def scale(self, x: float, y: float, z: float) -> AssetMesh:
        if not x == y == z:
            raise ValueError(f"An asset's normals need a uniform scale, not {(x, y, z)}.")
        return dataclasses.replace(self, vertices=self.vertices * x, scale_factor=self.scale_factor * x)

    def remove_materials(self) -> AssetMesh:
        """Return the mesh with one material slot, which takes the object's sampled material."""
        indices = np.zeros_like(self.material_indices)
        return dataclasses.replace(self, material_indices=indices, materials=[None], attributes={})

    def fit_to_table(self, rng: Random) -> AssetMesh:
        """Return the mesh at the size of an object on a table, or unchanged if it has such a size."""
        size = float(np.ptp(self.vertices, axis=0).max())
        if _ACCEPTED_SIZE_RANGE[0] <= size <= _ACCEPTED_SIZE_RANGE[1]:
            return self
        factor = rng.uniform(*_FITTED_SIZE_RANGE) / size
        return self.scale(factor, factor, factor)


def join_asset_meshes(meshes: list[AssetMesh]) -> AssetMesh:
    """Return one mesh with the materials and attributes of all `meshes`."""
    geometry = join_meshes(meshes)
    materials = list(dict.fromkeys(material for mesh in meshes for material in mesh.materials))
    indices = [
        np.array([materials.index(material) for material in mesh.materials])[mesh.material_indices] for mesh in meshes
    ]
    widths = {name: values.shape[2] for mesh in meshes for name, values in mesh.attributes.items()}
    attributes = {
        name: np.concatenate([_get_attribute(mesh, name, width) for mesh in meshes]) for name, width in widths.items()
    }
    normals = np.concatenate([mesh.normals for mesh in meshes])
    return AssetMesh(geometry.vertices, geometry.faces, normals, np.concatenate(indices), materials, attributes)


def _get_attribute(mesh: AssetMesh, name: str, width: int) -> np.ndarray:
    """Return the attribute `name` with `width` components, or ones if `mesh` has no such attribute."""
    values = mesh.attributes.get(name)
    if values is None or values.shape[2] != width:
        return np.ones((len(mesh.faces), 3, width), np.float32)
    return values
