"""Temporarily giving a material another output.

Materials are edited in place, so an edit applies wherever the material is used: in linked libraries, object-level
slots, geometry nodes and view layer overrides.
"""

import bpy

from . import compat, transparency
from .closures import Closure, Factor, Lobe, Operation, Sampled, Sum, ViewDependent
from .evaluation import get_viewport_depsgraph
from .nodes import Scalar, add_math, add_node, fold_math, mix_shaders, select_shader
from .shader_graph import expose_output, find_source, find_surface_input, iterate_nodes, remove_new_nodes_on_exit
from .undo_stack import UndoStack

_OUTPUT_TYPES = {"Surface": "NodeSocketShader", "Volume": "NodeSocketShader", "Displacement": "NodeSocketVector"}


def list_materials() -> list[bpy.types.Material]:
    return [material for material in bpy.data.materials if material.users and not material.is_grease_pencil]


def update_animated_materials(scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer) -> None:
    """Write the current frame's values to animated shader inputs, also for objects that are disabled in viewports."""
    trees = (getattr(block, "node_tree", block) for block in (*bpy.data.materials, *bpy.data.node_groups))
    if not any(tree and tree.type == "SHADER" and tree.animation_data for tree in trees):
        return
    with UndoStack() as undo_stack:
        mesh = undo_stack.remove_on_exit(bpy.data.meshes, bpy.data.meshes.new("Materials"))
        for material in list_materials():
            mesh.materials.append(material)
        scene.collection.objects.link(
            undo_stack.remove_on_exit(bpy.data.objects, bpy.data.objects.new("Materials", mesh))
        )
        get_viewport_depsgraph(scene, view_layer)  # Only an active dependency graph writes values back.
        scene.frame_set(scene.frame_current, subframe=scene.frame_subframe)


class MaterialEditor:
    """Reads `material` as the engine `target` renders it. `undo_stack` undoes every edit."""

    def __init__(
        self, undo_stack: UndoStack, material: bpy.types.Material, target: compat.ShaderTarget = "CYCLES"
    ) -> None:
        self.undo_stack = undo_stack
        self.material = material
        self.closure = transparency.parse_material(material, target)
        # Whether the classification departs from the weights that Cycles computes.
        self.is_approximate = bool(material.get(transparency.OVERRIDE_PROPERTY))
        had_nodes = compat.get_node_tree(material) is not None
        self.tree = compat.enable_nodes(undo_stack, material)
        self._surface = find_surface_input(self.tree, target) if had_nodes else None
        remove_new_nodes_on_exit(undo_stack, self.tree)

    def get_original(self, name: str) -> bpy.types.NodeSocket | None:
        """Return the socket that feeds the input `name` of the Material Output, or None."""
        if self._surface is None:
            return None
        source = find_source(self._surface.get_input(name))
        return expose_output(self.undo_stack, source, _OUTPUT_TYPES[name]) if source.socket.is_output else None

    def get_true_displacement(self) -> bpy.types.NodeSocket | None:
        return None if self.material.displacement_method == "BUMP" else self.get_original("Displacement")

    def set_output(
        self,
        surface: bpy.types.NodeSocket | None,
        volume: bpy.types.NodeSocket | None = None,
        displacement: bpy.types.NodeSocket | None = None,
    ) -> None:
        """Make Cycles render these sockets. It prefers an output whose target is CYCLES to one for all engines."""
        for node, groups in list(iterate_nodes(self.tree)):
            if isinstance(node, bpy.types.ShaderNodeOutputMaterial) and (groups or node.target == "CYCLES"):
                self.undo_stack.set_properties(node, target="EEVEE")
        sockets = {"Surface": surface, "Volume": volume, "Displacement": displacement}
        add_node(
            self.tree, "OutputMaterial", {name: value for name, value in sockets.items() if value}, target="CYCLES"
        )

    def classify(self) -> transparency.Classification:
        """Add nodes that classify each point of the original surface, as a camera ray meets it."""
        return transparency.classify_weights(self.tree, self._build_weights(self.closure))

    def mask_shader(
        self, shader: bpy.types.NodeSocket, classification: transparency.Classification
    ) -> bpy.types.NodeSocket:
        """Return `shader` with the holes and the holdout areas of the original surface."""
        if classification.is_holdout != 0.0:
            shader = select_shader(self.tree, classification.is_holdout, shader, add_node(self.tree, "Holdout")[0])
        if classification.is_visible != 1.0:
            shader = select_shader(
                self.tree, classification.is_visible, add_node(self.tree, "BsdfTransparent")[0], shader
            )
        return shader

    def _build_weights(self, closure: Closure) -> transparency.Weights:
        if isinstance(closure, Lobe):
            return {closure: 1.0}
        first = self._build_weights(closure.first)
        second = self._build_weights(closure.second)
        if isinstance(closure, Sum):
            weights = transparency.combine_weights(self.tree, first, second)
            self.is_approximate |= weights[Lobe.TRANSPARENT] != 0.0
            return weights
        return transparency.combine_weights(self.tree, first, second, self._build_factor(closure.factor))

    def _build_factor(self, factor: Factor) -> Scalar:
        match factor:
            case ViewDependent(value):
                self.is_approximate = True
                return value
            case Sampled(output, distribution):
                socket = expose_output(self.undo_stack, output)
                self.is_approximate |= distribution.is_mask
                return add_math(self.tree, "GREATER_THAN", socket, 0.5) if distribution.is_mask else socket
            case Operation(name, operands):
                return fold_math(self.tree, name, *map(self._build_factor, operands))
        return factor


def switch_to_cycles(undo_stack: UndoStack, scene: bpy.types.Scene) -> None:
    """Render `scene` in Cycles. An EEVEE scene keeps its material outputs and its Backface Culling."""
    if scene.render.engine == compat.EEVEE:
        for material in list_materials():
            tree = compat.get_node_tree(material)
            has_eevee_output = tree and not tree.get_output_node("CYCLES") and tree.get_output_node("EEVEE")
            if material.use_backface_culling or has_eevee_output:
                _convert_eevee_material(MaterialEditor(undo_stack, material, "EEVEE"))
    undo_stack.set_properties(scene.render, engine="CYCLES")


def _convert_eevee_material(editor: MaterialEditor) -> None:
    tree = editor.tree
    surface = editor.get_original("Surface")
    volume = editor.get_original("Volume")
    if not surface and not volume:
        surface = add_node(tree, "BsdfDiffuse", {"Color": compat.get_diffuse_color(editor.material)})[0]
    if surface and editor.material.use_backface_culling:
        is_backfacing = add_node(tree, "NewGeometry")["Backfacing"]
        is_culled = add_math(tree, "MULTIPLY", is_backfacing, add_node(tree, "LightPath")["Is Camera Ray"])
        surface = mix_shaders(tree, is_culled, surface, add_node(tree, "BsdfTransparent")[0])
    editor.set_output(surface, volume, editor.get_original("Displacement"))
