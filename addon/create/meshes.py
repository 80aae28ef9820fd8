"""Mesh data-blocks from arrays."""

import bpy
import numpy as np

from datagen.blender.undo_stack import UndoStack


def create_textured_mesh(
    undo_stack: UndoStack, vertices: np.ndarray, faces: np.ndarray, uv: np.ndarray, material: bpy.types.Material
) -> bpy.types.Mesh:
    """Return a mesh that is named after `material`. `vertices` is N x 3, `faces` M x 4 indices, and `uv` N x 2."""
    mesh = undo_stack.remove_on_exit(bpy.data.meshes, bpy.data.meshes.new(material.name))
    mesh.from_pydata(vertices.tolist(), [], faces.tolist())
    mesh.uv_layers.new(do_init=False).uv.foreach_set("vector", uv[faces].astype(np.float32).ravel())
    mesh.materials.append(material)
    return mesh
