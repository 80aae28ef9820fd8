"""Temporary changes to a scene for the variants `without` and `changed`."""

from collections.abc import Sequence

import bpy

from ..plan.schema import TRANSPARENT_KINDS, MaterialSpec
from . import transparency
from .closures import Lobe
from .compat import get_cycles_settings
from .labels import MAX_TRANSPARENT_BOUNCES
from .material_editing import MaterialEditor
from .materials import build_shader, create_material
from .nodes import add_math, add_node, fold_math, select_shader
from .scene_builder import MATERIAL_PROPERTY
from .undo_stack import UndoStack


def _remove_glass_from_material(undo_stack: UndoStack, material: bpy.types.Material) -> None:
    editor = MaterialEditor(undo_stack, material)
    tree = editor.tree
    is_glass = editor.classify().is_glass
    if is_glass == 0.0:
        return
    override = add_node(tree, "Attribute", attribute_type="INSTANCER", attribute_name=transparency.OVERRIDE_PROPERTY)[2]
    is_removed = fold_math(tree, "MULTIPLY", is_glass, add_math(tree, "LESS_THAN", override, transparency.OPAQUE - 0.5))
    surface = editor.get_original("Surface") or add_node(tree, "BsdfDiffuse")[0]
    surface = select_shader(tree, is_removed, surface, add_node(tree, "BsdfTransparent")[0])
    if volume := editor.get_original("Volume"):
        volume = add_node(tree, "MixShader", {0: is_removed, 1: volume})[0]
    editor.set_output(surface, volume, editor.get_original("Displacement"))
    if material.get(transparency.OVERRIDE_PROPERTY) is not None:  # It would describe the edited material as glass.
        undo_stack.callback(
            material.__setitem__, transparency.OVERRIDE_PROPERTY, material.pop(transparency.OVERRIDE_PROPERTY)
        )


def remove_glass(undo_stack: UndoStack, scene: bpy.types.Scene, user_materials: Sequence[bpy.types.Material]) -> None:
    """Hide generated vessels and objects that are overridden as transparent, and the glass in `user_materials`."""
    for obj in bpy.data.objects:
        if (
            obj.get(MATERIAL_PROPERTY) in TRANSPARENT_KINDS
            or obj.get(transparency.OVERRIDE_PROPERTY) == transparency.TRANSPARENT
        ):
            undo_stack.set_properties(obj, hide_render=True)
    for material in user_materials:
        _remove_glass_from_material(undo_stack, material)
    if user_materials:
        undo_stack.set_properties(get_cycles_settings(scene), transparent_max_bounces=MAX_TRANSPARENT_BOUNCES)


def replace_shader(undo_stack: UndoStack, material: bpy.types.Material, material_spec: MaterialSpec) -> None:
    """Give `material` the shader of `material_spec`, but keep its holes and its displacement."""
    editor = MaterialEditor(undo_stack, material)
    if editor.closure is Lobe.TRANSPARENT:  # It may be a light that the camera does not see, or a volume.
        return
    shader = editor.mask_shader(build_shader(undo_stack, editor.tree, material_spec), editor.classify())
    displacement = editor.get_true_displacement()
    editor.set_output(shader, displacement=displacement)
    if displacement:
        undo_stack.set_properties(material, displacement_method="DISPLACEMENT")


def fill_empty_slots(undo_stack: UndoStack, material_spec: MaterialSpec) -> None:
    """Give `material_spec` to the objects' faces that have no material."""
    material = create_material(undo_stack, material_spec)
    for data in {obj.data for obj in bpy.data.objects if obj.type in ("MESH", "CURVE", "SURFACE", "FONT", "META")}:
        if not data.materials:
            data.materials.append(material)
            undo_stack.callback(data.materials.pop)
        for index in [index for index, assigned in enumerate(data.materials) if assigned is None]:
            data.materials[index] = material
            undo_stack.callback(data.materials.__setitem__, index, None)
