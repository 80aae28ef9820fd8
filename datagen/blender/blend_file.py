"""Opening a user's .blend without running its code.

Blender then skips the Python drivers that it cannot prove safe, and sets their properties to 0. Here those properties
keep the values that the file was saved with.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import bpy

from transnormal2_core.errors import UserError

from . import snapshot
from .evaluation import get_active_scene, inspect_render_scene
from .undo_stack import UndoStack

_BLOCKED_DRIVERS = "transnormal2_blocked_drivers"  # A custom property of the scene.


def _resolve_path(owner: bpy.types.ID, data_path: str) -> Any:
    """Return the struct, array or number at `data_path`, or `owner` for an empty path."""
    return owner.path_resolve(data_path) if data_path else owner


@dataclass
class PythonDriver:
    block: bpy.types.ID
    owner: bpy.types.ID  # `block`, or the node tree that is embedded in it.
    fcurve: bpy.types.FCurve
    saved_value: float

    def is_blocked(self, depsgraph: bpy.types.Depsgraph) -> bool:
        """Return whether evaluating the expression failed. False if the render does not use the driver."""
        evaluated = self.block.evaluated_get(depsgraph)
        owner = evaluated if self.owner == self.block else cast(bpy.types.Material, evaluated).node_tree
        fcurve = owner.animation_data.drivers.find(self.fcurve.data_path, index=self.fcurve.array_index)
        return not fcurve.driver.is_valid

    def restore_saved_value(self) -> None:
        self.fcurve.mute = True
        data_path = self.fcurve.data_path
        target = _resolve_path(self.owner, data_path)
        if hasattr(target, "__setitem__"):
            target[self.fcurve.array_index] = self.saved_value
        elif data_path.endswith('"]'):
            parent_path, _, name = data_path[:-2].rpartition('["')
            _resolve_path(self.owner, parent_path)[name] = self.saved_value
        else:
            parent_path, _, name = data_path.rpartition(".")
            setattr(_resolve_path(self.owner, parent_path), name, self.saved_value)
        self.block.update_tag()


def iterate_python_drivers() -> Iterator[PythonDriver]:
    for block in bpy.data.user_map():
        for owner in filter(None, (block, getattr(block, "node_tree", None))):
            for fcurve in getattr(getattr(owner, "animation_data", None), "drivers", ()):
                if fcurve.mute or fcurve.driver.type != "SCRIPTED" or fcurve.driver.is_simple_expression:
                    continue
                with contextlib.suppress(ValueError):  # The driven property no longer exists.
                    value = _resolve_path(owner, fcurve.data_path)
                    is_array = hasattr(value, "__setitem__")
                    yield PythonDriver(block, owner, fcurve, value[fcurve.array_index] if is_array else value)


def freeze_blocked_drivers(
    scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer, drivers: list[PythonDriver]
) -> list[str]:
    """Give the `drivers` that cannot run in a render of `view_layer` their saved values, and describe them."""
    if not drivers:
        return []
    blocked = inspect_render_scene(
        scene, view_layer, lambda depsgraph: [driver for driver in drivers if driver.is_blocked(depsgraph)]
    )
    for driver in blocked:
        driver.restore_saved_value()
    return [
        f"Python driver on {driver.fcurve.data_path} of '{driver.block.name}': {driver.fcurve.driver.expression}"
        for driver in blocked
    ]


def open_blend(path: str) -> None:
    drivers: list[PythonDriver] = []

    @bpy.app.handlers.persistent
    def collect_drivers(*_: object) -> None:
        """Blender calls this before it first evaluates the file."""
        drivers.extend(iterate_python_drivers())

    with UndoStack() as undo_stack:
        bpy.app.handlers.load_post.append(undo_stack.remove_on_exit(bpy.app.handlers.load_post, collect_drivers))
        try:
            bpy.ops.wm.open_mainfile(filepath=path, load_ui=False, use_scripts=False)
        except RuntimeError as error:
            raise UserError(f"{path} could not be opened: {error}") from error
    snapshot.restore_painted_images(Path(path))
    scene, view_layer = get_active_scene()
    scene[_BLOCKED_DRIVERS] = "\n".join(freeze_blocked_drivers(scene, view_layer, drivers))


def list_blocked_drivers(scene: bpy.types.Scene) -> list[str]:
    """Describe each driver of `scene` that `open_blend` could not run."""
    return scene.get(_BLOCKED_DRIVERS, "").splitlines()
