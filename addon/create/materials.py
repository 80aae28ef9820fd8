"""Materials with their own copies of the result's images, which the next estimate therefore leaves unchanged."""

from pathlib import Path

import bpy

from datagen.blender import compat
from datagen.blender.nodes import add_node
from datagen.blender.undo_stack import UndoStack
from transnormal2_core.service.exchange_files import LAYER_FILES, NORMAL_LAYERS
from transnormal2_core.service.messages import LayerName

from .. import images
from ..estimate import results


def _add_texture(
    undo_stack: UndoStack, tree: bpy.types.ShaderNodeTree, layer: LayerName, name: str, location: tuple[int, int]
) -> bpy.types.NodeSocket:
    """Add an Image Texture node with a packed copy of `layer`, and return its colour output."""
    content = results.read_layer_file(layer)
    image = undo_stack.remove_on_exit(bpy.data.images, bpy.data.images.new(name, 1, 1))
    images.pack_file_content(image, content, Path(LAYER_FILES[layer]).suffix, is_data=layer in NORMAL_LAYERS)
    return add_node(tree, "TexImage", image=image, extension="EXTEND", location=location)["Color"]


def create_material(undo_stack: UndoStack, name: str, use_normal_map: bool) -> bpy.types.Material:
    """Return a Principled material whose base colour is the input, optionally with the prediction as its normal map."""
    material = undo_stack.remove_on_exit(bpy.data.materials, bpy.data.materials.new(name))
    tree = compat.reset_node_tree(material)
    color = _add_texture(undo_stack, tree, "input", f"{name} Color", (-520, 300))
    inputs: dict[str | int, bpy.types.NodeSocket] = {"Base Color": color}
    if use_normal_map:
        # With u to the right and v up, a plane's tangent space is the `opengl` frame.
        encoded_normal = _add_texture(undo_stack, tree, "prediction", f"{name} Normal", (-520, 0))
        inputs["Normal"] = add_node(tree, "NormalMap", {"Color": encoded_normal}, location=(-200, 0))["Normal"]
        # The correction bends and darkens normals that are far from the plane's own.
        compat.get_cycles_settings(material).use_bump_map_correction = False
    shader = add_node(tree, "BsdfPrincipled", inputs, location=(0, 300))["BSDF"]
    add_node(tree, "OutputMaterial", {"Surface": shader}, location=(300, 300))
    tree.nodes.active = color.node  # Solid shading shows the active texture.
    return material
