"""The differences between the supported versions and builds of Blender, and between Blender and its type stubs."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, cast

import bpy

from .undo_stack import UndoStack

ShaderTarget = Literal["CYCLES", "EEVEE"]  # The engine that a Material Output node is for.
FileFormat = Literal["OPEN_EXR_MULTILAYER", "TARGA_RAW"]

_IS_VERSION_5 = bpy.app.version >= (5, 0, 0)
OBJECT_INDEX = "Object Index" if _IS_VERSION_5 else "IndexOB"
DIFFUSE_COLOR = "Diffuse Color" if _IS_VERSION_5 else "DiffCol"
TRANSMISSION_COLOR = "Transmission Color" if _IS_VERSION_5 else "TransCol"
EEVEE = "BLENDER_EEVEE" if _IS_VERSION_5 else "BLENDER_EEVEE_NEXT"
# In Blender 4.5, the Vector pass projects in perspective if an orthographic camera moves. 5.0 to 5.2 are untested.
HAS_ORTHOGRAPHIC_MOTION_VECTORS = bpy.app.version >= (5, 3, 0)
WORKBENCH = "BLENDER_WORKBENCH"
GREASE_PENCIL_TYPES = ("GPENCIL", "GREASEPENCIL")


def set_file_format(undo_stack: UndoStack, settings: bpy.types.ImageFormatSettings, file_format: FileFormat) -> None:
    undo_stack.restore_on_exit(settings, "color_depth", "color_mode", "file_format")
    if _IS_VERSION_5:
        undo_stack.set_properties(
            settings, media_type="MULTI_LAYER_IMAGE" if file_format == "OPEN_EXR_MULTILAYER" else "IMAGE"
        )
    settings.file_format = file_format


def get_node_tree(owner: bpy.types.Material | bpy.types.World) -> bpy.types.ShaderNodeTree | None:
    """Return the shader tree that a material or world renders with, or None."""
    return owner.node_tree if _IS_VERSION_5 or owner.use_nodes else None


def enable_nodes(undo_stack: UndoStack, material: bpy.types.Material) -> bpy.types.ShaderNodeTree:
    """Make `material` render with its shader tree, and return that."""
    if not _IS_VERSION_5:
        undo_stack.set_properties(material, use_nodes=True)
    return cast(bpy.types.ShaderNodeTree, material.node_tree)


def get_shader_target(scene: bpy.types.Scene) -> ShaderTarget:
    """Return the target of the Material Output nodes that describe the scene's materials."""
    return "CYCLES" if scene.render.engine == "CYCLES" else "EEVEE"


def supports_material_override(engine: str) -> bool:
    panel = getattr(bpy.types, "VIEWLAYER_PT_override", None)
    return engine == "CYCLES" or engine in getattr(panel, "COMPAT_ENGINES", ())


def hide_grease_pencil(undo_stack: UndoStack, view_layer: bpy.types.ViewLayer) -> None:
    """Grease Pencil is drawn over a finished render, and overwrites its Z pass."""
    if hasattr(view_layer, "use_grease_pencil"):
        undo_stack.set_properties(view_layer, use_grease_pencil=False)
        return
    for obj in bpy.data.objects:
        if obj.type in GREASE_PENCIL_TYPES:
            undo_stack.set_properties(obj, hide_render=True)


def remove_world(undo_stack: UndoStack, scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer) -> None:
    undo_stack.set_properties(scene, world=None)
    if hasattr(view_layer, "world_override"):
        undo_stack.set_properties(view_layer, world_override=None)


def reset_node_tree(owner: bpy.types.Material | bpy.types.World | bpy.types.Light) -> bpy.types.ShaderNodeTree:
    """Make a new material, world or light render with an empty shader tree, and return that."""
    if not _IS_VERSION_5 or owner.node_tree is None:  # A new light has no tree in Blender 5.0.
        owner.use_nodes = True
    owner.node_tree.nodes.clear()
    return cast(bpy.types.ShaderNodeTree, owner.node_tree)


def get_cycles_settings(owner: bpy.types.Scene | bpy.types.ViewLayer | bpy.types.World | bpy.types.Material) -> Any:
    """Return `owner.cycles`. The Cycles add-on registers it at run time, so the stubs have no type for it."""
    return owner.cycles


def get_attribute_data(attribute: bpy.types.Attribute) -> bpy.types.bpy_prop_collection:
    """Return `attribute.data`, which the stubs declare on each subclass only."""
    return cast(bpy.types.FloatAttribute, attribute).data


def get_diffuse_color(material: bpy.types.Material) -> tuple[float, ...]:
    """Return the RGBA colour that `material` has without a shader tree."""
    return tuple(cast(Iterable[float], material.diffuse_color))


def has_denoiser() -> bool:
    import _cycles

    return bool(_cycles.with_openimagedenoise)


def get_bundled_hdri_path(name: str) -> Path:
    directory = bpy.utils.system_resource("DATAFILES", path="studiolights/world")  # type: ignore[attr-defined]
    return Path(directory, f"{name}.exr")
