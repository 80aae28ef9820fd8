"""Access to the evaluated scene.

The dependency graph of a render differs from the viewport's in visibility, modifiers and instances. Blender gives it
to handlers only, while the render runs.
"""

from collections.abc import Callable, Iterator
from typing import TypeVar, cast

import bpy

from transnormal2_core.errors import UserError

from .undo_stack import UndoStack

Block = TypeVar("Block", bound=bpy.types.ID)
Result = TypeVar("Result")


class _NullEngine(bpy.types.RenderEngine):
    bl_idname = "TRANSNORMAL2_NULL"
    bl_label = "Evaluation only"

    def render(self, depsgraph: bpy.types.Depsgraph) -> None:  # type: ignore[override]
        """Draw nothing."""


def get_active_scene() -> tuple[bpy.types.Scene, bpy.types.ViewLayer]:
    scene = bpy.context.scene
    view_layer = bpy.context.view_layer
    assert scene is not None and view_layer is not None
    return scene, view_layer


def get_original(block: Block) -> Block:
    """Return the data-block that the evaluated `block` is a copy of."""
    return cast(Block, block.original)


def iter_mesh_instances(
    depsgraph: bpy.types.Depsgraph,
) -> Iterator[tuple[bpy.types.DepsgraphObjectInstance, bpy.types.Object]]:
    """Yield each shown instance that has faces, and its evaluated object. Both are valid only until the next one."""
    for entry in depsgraph.object_instances:
        obj = cast(bpy.types.Object, entry.object)
        # Curves and text are listed again as the meshes that they evaluate to.
        if obj.type == "MESH" and entry.show_self and obj.data.polygons:
            yield entry, obj


def get_viewport_depsgraph(scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer) -> bpy.types.Depsgraph:
    with bpy.context.temp_override(scene=scene, view_layer=view_layer):
        return bpy.context.evaluated_depsgraph_get()


def run_render(scene: bpy.types.Scene) -> bpy.types.Image:
    """Render `scene`, and return the Render Result image."""
    try:
        bpy.ops.render.render(scene=scene.name)
    except RuntimeError as error:
        raise UserError(f"Blender could not render the scene: {error}") from error
    return next(image for image in bpy.data.images if image.type == "RENDER_RESULT")


def render_and_inspect(
    scene: bpy.types.Scene, inspect: Callable[[bpy.types.Depsgraph], Result]
) -> tuple[bpy.types.Image, Result]:
    """Render `scene`, and return the Render Result image and what `inspect` returns for the dependency graph."""
    outcomes: list[Result | Exception] = []

    def handle_frame_change(_scene: bpy.types.Scene, depsgraph: bpy.types.Depsgraph) -> None:
        if depsgraph.mode == "RENDER" and not outcomes:
            try:
                outcomes.append(inspect(depsgraph))
            except Exception as error:  # Blender would print it and continue.
                outcomes.append(error)

    handlers = cast(list[Callable[..., None]], bpy.app.handlers.frame_change_post)
    with UndoStack() as undo_stack:
        handlers.append(undo_stack.remove_on_exit(handlers, handle_frame_change))
        image = run_render(scene)
    (outcome,) = outcomes
    if isinstance(outcome, Exception):
        raise outcome
    return image, outcome


def select_view_layer(undo_stack: UndoStack, scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer) -> None:
    """Render one view layer and nothing else: a compositor could warp the image, or write the user's files."""
    undo_stack.set_properties(
        scene.render, use_compositing=False, use_sequencer=False, use_multiview=False, use_stamp=False
    )
    undo_stack.set_properties(scene.render, use_single_layer=False)
    undo_stack.set_properties(view_layer, use=True)
    for other in scene.view_layers:
        undo_stack.set_properties(other, use=other == view_layer)


def inspect_render_scene(
    scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer, inspect: Callable[[bpy.types.Depsgraph], Result]
) -> Result:
    """Return what `inspect` returns for the dependency graph of a render of `view_layer`, without rendering a pixel."""
    with UndoStack() as undo_stack:
        bpy.utils.register_class(_NullEngine)
        undo_stack.callback(bpy.utils.unregister_class, _NullEngine)
        select_view_layer(undo_stack, scene, view_layer)
        undo_stack.set_properties(scene.render, engine=_NullEngine.bl_idname, use_freestyle=False, use_border=False)
        undo_stack.set_properties(
            scene.render, use_persistent_data=False, resolution_x=4, resolution_y=4, resolution_percentage=100
        )
        if scene.camera is None:
            data = undo_stack.remove_on_exit(bpy.data.cameras, bpy.data.cameras.new("Camera"))
            camera = undo_stack.remove_on_exit(bpy.data.objects, bpy.data.objects.new("Camera", data))
            scene.collection.objects.link(camera)
            undo_stack.set_properties(scene, camera=camera)
        return render_and_inspect(scene, inspect)[1]
