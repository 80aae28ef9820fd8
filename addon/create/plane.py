"""The relightable plane: the input image on a rectangle, with the predicted normals as its normal map."""

import bpy
import numpy as np

from datagen.blender.scene_builder import create_object

from .. import viewports
from ..estimate import results
from ..properties import get_scene
from . import materials, meshes, scene_editing

_NAME = "TN2 Plane"
_CORNER_UV = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], np.float32)


def create_plane(context: bpy.types.Context) -> str:
    """Add the plane at the 3D cursor, and return the message for the user."""
    scene = get_scene(context)
    size = np.array(results.require_result_summary()["size"])
    vertices = np.zeros((4, 3))
    vertices[:, :2] = (_CORNER_UV - 0.5) * size * scene_editing.IMAGE_SIDE / size.max()
    with scene_editing.record_undo_step("Create Relightable Plane") as undo_stack:
        material = materials.create_material(undo_stack, _NAME, use_normal_map=True)
        mesh = meshes.create_textured_mesh(undo_stack, vertices, np.arange(4)[None], _CORNER_UV, material)
        obj = create_object(undo_stack, scene, _NAME, mesh, scene_editing.compute_upright_pose(scene))
        viewports.select_only(context, obj)
    return f"Added '{obj.name}'. Use Rendered shading to relight it with the scene's lamps."
