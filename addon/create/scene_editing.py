"""Adding objects to the user's scene: all of them or none, at the 3D cursor, as one undo step."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import bpy
import numpy as np
from mathutils import Matrix

from datagen.blender.undo_stack import UndoStack

from ..estimate import results
from ..properties import get_view_settings

IMAGE_SIDE = 2.0  # The longer side of an image without a scale, in Blender units. The default plane has this size.

_undoable_result_ids: set[str] = set()


def compute_upright_pose(scene: bpy.types.Scene) -> np.ndarray:
    """Return the 4 x 4 matrix that puts the `opengl` frame at the 3D cursor, facing the front view."""
    return np.array(Matrix.Translation(scene.cursor.location.to_tuple()) @ Matrix.Rotation(math.pi / 2, 4, "X"))


def _push_undo_step(name: str) -> None:
    if not bpy.app.background:
        window = bpy.context.window or bpy.context.window_manager.windows[0]  # A timer has no window.
        with bpy.context.temp_override(window=window):
            bpy.ops.ed.undo_push(message=name)


@contextmanager
def record_undo_step(name: str) -> Iterator[UndoStack]:
    """Record the block as one undo step. If it raises, the data-blocks on the yielded stack are removed."""
    # An estimate records no step, since Live mode would fill the history. Without one, undo would also drop the result.
    result_id = results.require_result_summary()["id"]
    if result_id not in _undoable_result_ids:
        _undoable_result_ids.add(result_id)
        _push_undo_step("Estimate Normals")
    with UndoStack() as undo_stack:
        yield undo_stack
        undo_stack.pop_all()
    get_view_settings(bpy.context).show = False  # The overlay would cover the new objects.
    _push_undo_step(name)
