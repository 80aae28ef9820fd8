"""Keeping an imported material's Object and Generated coordinates after its mesh is transformed and joined."""

import bpy
import numpy as np

from . import compat
from .nodes import add_node
from .shader_graph import get_owner_tree, iterate_nodes

_ATTRIBUTE_NAMES = {"Object": "transnormal2_object", "Generated": "transnormal2_generated"}
_UV_TEXTURE_TYPES = ("TEX_IMAGE", "TEX_ENVIRONMENT", "TEX_SKY", "TEX_IES", "TEX_WHITE_NOISE")


def compute_coordinates(data: bpy.types.Mesh, positions: np.ndarray) -> dict[str, np.ndarray]:
    """Return both coordinates, by attribute name, for `positions` in the frame of the mesh `data`."""
    size = np.array(data.texspace_size, np.float32)
    generated = (positions - np.array(data.texspace_location, np.float32)) / (2 * np.where(size, size, 1)) + 0.5
    return {_ATTRIBUTE_NAMES["Object"]: positions, _ATTRIBUTE_NAMES["Generated"]: generated.astype(np.float32)}


def _list_coordinate_inputs(node: bpy.types.Node) -> list[tuple[str, bpy.types.NodeSocket]]:
    """Return the inputs that `node` feeds a coordinate to, each with that coordinate's name."""
    if isinstance(node, bpy.types.ShaderNodeTexCoord):
        names = ["Generated"] if node.object else ["Generated", "Object"]
        outputs = [output for output in node.outputs if output.identifier in names]
        return [(output.identifier, link.to_socket) for output in outputs for link in output.links if link.to_socket]
    vector = node.inputs.get("Vector")
    is_procedural = node.type.startswith("TEX_") and node.type not in _UV_TEXTURE_TYPES
    return [("Generated", vector)] if is_procedural and vector and not vector.is_linked else []


def redirect_coordinates(material: bpy.types.Material) -> None:
    """Make `material` read the attributes of `compute_coordinates`."""
    material_tree = compat.get_node_tree(material)
    for node in {node for node, _ in iterate_nodes(material_tree)} if material_tree else ():
        tree = get_owner_tree(node)
        for name, socket in _list_coordinate_inputs(node):
            tree.links.new(add_node(tree, "Attribute", attribute_name=_ATTRIBUTE_NAMES[name])["Vector"], socket)
