"""Shaders for the label render: they stop a camera ray at the first visible surface and describe it in an AOV.

A label shader has no bump, because labels describe geometry. It keeps true displacement, which moves the geometry.
"""

from dataclasses import dataclass

import bpy
import numpy as np

from . import compat
from .images import create_image
from .material_editing import MaterialEditor, list_materials, update_animated_materials
from .nodes import Scalar, add_math, add_node, fold_math
from .rendering import Passes
from .shader_graph import get_owner_tree, iterate_nodes, remove_new_nodes_on_exit
from .transparency import Classification, has_glass
from .undo_stack import UndoStack

AOV_NAME = "transnormal2_surface"
DEPTH_TOLERANCE = 1e-5  # Relative. A depth test cannot tell closer surfaces apart.
_PASS_INDEX_PROPERTY = "transnormal2_pass_index"
_HAS_MATERIAL = 1  # The flags in the AOV's green channel.
_IS_GLASS = 2
_IS_BACK_FACE = 4


@dataclass
class SurfaceAov:
    """H x W arrays."""

    instance_key: np.ndarray  # Cycles' random number for the object or instance.
    has_material: np.ndarray  # False for Cycles' default surface, which writes no AOV.
    is_glass: np.ndarray
    is_back_face: np.ndarray
    is_approximate: np.ndarray  # See `MaterialEditor.is_approximate`. It covers every surface along the ray.


def decode_aov(passes: Passes) -> SurfaceAov:
    red, green, blue = (passes[f"{AOV_NAME}.{channel}"] for channel in "RGB")
    flags = np.rint(green).astype(np.int8)
    has_material, is_glass, is_back_face = ((flags & flag) > 0 for flag in (_HAS_MATERIAL, _IS_GLASS, _IS_BACK_FACE))
    return SurfaceAov(red, has_material, is_glass, is_back_face, blue > 0.5)


def _build_label_shader(
    editor: MaterialEditor, classification: Classification, displacement: bpy.types.NodeSocket | None = None
) -> None:
    tree = editor.tree
    shader = add_node(tree, "BsdfDiffuse", {"Color": (0, 0, 0, 1)})[0]
    editor.set_output(editor.mask_shader(shader, classification), displacement=displacement)
    if displacement:
        editor.undo_stack.set_properties(editor.material, displacement_method="DISPLACEMENT")
    # An AOV is summed over every surface that a ray crosses, so only the surface that stops the ray may write these.
    instance_key = fold_math(tree, "MULTIPLY", classification.is_visible, add_node(tree, "ObjectInfo")["Random"])
    flags = add_math(tree, "MULTIPLY_ADD", add_node(tree, "NewGeometry")["Backfacing"], _IS_BACK_FACE, _HAS_MATERIAL)
    flags = add_math(tree, "MULTIPLY_ADD", classification.is_glass, _IS_GLASS, flags)
    visible_flags = fold_math(tree, "MULTIPLY", classification.is_visible, flags)
    values = add_node(tree, "CombineXYZ", {0: instance_key, 1: visible_flags, 2: float(editor.is_approximate)})[0]
    add_node(tree, "OutputAOV", {"Color": values}, aov_name=AOV_NAME)


def _add_depth_test(tree: bpy.types.ShaderNodeTree, min_depth: bpy.types.Image) -> bpy.types.NodeSocket:
    """Return 1 where a surface is behind its pixel's value in `min_depth`, and 0 elsewhere."""
    position = add_node(tree, "TexCoord")["Window"]
    color = add_node(tree, "TexImage", {"Vector": position}, image=min_depth, interpolation="Closest")["Color"]
    threshold = add_node(tree, "SeparateXYZ", {0: color})[0]
    return add_math(tree, "GREATER_THAN", add_node(tree, "CameraData")["View Z Depth"], threshold)


def _restrict_visibility(editor: MaterialEditor, classification: Classification, condition: Scalar) -> Classification:
    return classification._replace(is_visible=fold_math(editor.tree, "MULTIPLY", classification.is_visible, condition))


def create_key_material(undo_stack: UndoStack, depth: np.ndarray) -> bpy.types.Material:
    """Return an override material that writes the AOV. It is invisible in front of `depth`, a whole frame's Z pass."""
    min_depth = create_image(undo_stack, "Depth", depth * (1 - DEPTH_TOLERANCE), is_data=True)
    material = undo_stack.remove_on_exit(bpy.data.materials, bpy.data.materials.new("Instance key"))
    editor = MaterialEditor(undo_stack, material)
    _build_label_shader(editor, Classification(_add_depth_test(editor.tree, min_depth), 0.0, 0.0))
    return material


def _preserve_object_indices(undo_stack: UndoStack, materials: list[bpy.types.Material]) -> None:
    """Make shaders read the user's pass indices from a custom property, because the label render renumbers them."""
    trees = filter(None, map(compat.get_node_tree, materials))
    nodes = {node for tree in trees for node, _ in iterate_nodes(tree) if node.type == "OBJECT_INFO"}
    sockets = [node.outputs["Object Index"] for node in nodes if node.outputs["Object Index"].is_linked]
    for socket in sockets:
        tree = get_owner_tree(socket)
        remove_new_nodes_on_exit(undo_stack, tree)
        attribute = add_node(tree, "Attribute", attribute_type="OBJECT", attribute_name=_PASS_INDEX_PROPERTY)[2]
        for destination in [link.to_socket for link in socket.links if link.to_socket and not link.is_muted]:
            tree.links.new(attribute, destination)
            undo_stack.callback(tree.links.new, socket, destination)
    for obj in bpy.data.objects if sockets else ():
        obj[_PASS_INDEX_PROPERTY] = float(obj.pass_index)
        undo_stack.callback(obj.pop, _PASS_INDEX_PROPERTY)


def apply_label_shaders(
    undo_stack: UndoStack,
    scene: bpy.types.Scene,
    view_layer: bpy.types.ViewLayer,
    min_depth: bpy.types.Image | None = None,
) -> set[bpy.types.Material]:
    """Give every material the label shader for how the scene's engine draws it, and return those that have glass.

    Call this before numbering the objects. `min_depth` holds a Z value for each pixel of the whole frame: surfaces
    up to that depth are invisible.
    """
    engine = scene.render.engine
    is_workbench = engine == compat.WORKBENCH
    update_animated_materials(scene, view_layer)
    materials = list_materials()
    glass_materials = set()
    _preserve_object_indices(undo_stack, materials)
    for material in materials:
        editor = MaterialEditor(undo_stack, material, compat.get_shader_target(scene))
        if has_glass(editor.closure):
            glass_materials.add(material)
        classification = editor.classify()
        is_culled = engine == compat.EEVEE and material.use_backface_culling
        if is_workbench:  # It draws neither holes nor displacement.
            classification = Classification(1.0, classification.is_glass, 0.0)
            is_culled = scene.display.shading.show_backface_culling
        if is_culled:
            is_front = fold_math(editor.tree, "SUBTRACT", 1.0, add_node(editor.tree, "NewGeometry")["Backfacing"])
            classification = _restrict_visibility(editor, classification, is_front)
        if min_depth:
            classification = _restrict_visibility(editor, classification, _add_depth_test(editor.tree, min_depth))
        _build_label_shader(editor, classification, None if is_workbench else editor.get_true_displacement())
    aov = undo_stack.remove_on_exit(view_layer.aovs, view_layer.aovs.add())
    aov.name = AOV_NAME
    aov.type = "COLOR"
    return glass_materials
