"""Live mode: estimate again when the view, or the scene in it, has changed and then stopped changing."""

from dataclasses import dataclass, field

import bpy
from mathutils import Matrix

from .. import jobs, viewports
from ..properties import get_scene_settings, get_view_settings
from . import pipeline

_POLL_INTERVAL_SECONDS = 0.3  # The view must stay unchanged for one interval.

_ViewState = tuple[Matrix, str]  # The perspective matrix and the shading type.


@dataclass
class _LiveState:
    moved_area_address: int = 0  # Of the viewport that moved last.
    views: dict[int, _ViewState] = field(default_factory=dict)  # At the last poll, by the area's address.
    edit_count: int = 0
    # At the last poll. None after a job has started, because copying a mesh in Edit Mode counts as an edit.
    polled_edit_count: int | None = 0
    is_estimate_due: bool = True


_state = _LiveState()


@bpy.app.handlers.persistent
def _count_edits(_scene: bpy.types.Scene, depsgraph: bpy.types.Depsgraph) -> None:
    if not get_view_settings(bpy.context).live:
        return
    has_moved = any(update.is_updated_geometry or update.is_updated_transform for update in depsgraph.updates)
    if has_moved or depsgraph.id_type_updated("MATERIAL"):
        _state.edit_count += 1


def _get_view_state(area: bpy.types.Area) -> _ViewState:
    space = viewports.get_space(area)
    return space.region_3d.perspective_matrix.copy(), space.shading.type


def _detect_change(areas: dict[int, bpy.types.Area]) -> bool:
    """Return whether a view or the scene has changed since the last call."""
    views = {address: _get_view_state(area) for address, area in areas.items()}
    moved_addresses = [address for address in views if _state.views and views[address] != _state.views.get(address)]
    was_edited = _state.polled_edit_count not in (None, _state.edit_count)
    _state.views = views
    _state.polled_edit_count = _state.edit_count
    if moved_addresses:
        _state.moved_area_address = moved_addresses[0]
    return bool(moved_addresses) or was_edited


def _poll_viewports() -> float:
    context = bpy.context
    if not get_view_settings(context).live or get_scene_settings(context.scene).source != "VIEWPORT":
        _state.is_estimate_due = True
        return _POLL_INTERVAL_SECONDS
    areas = {area.as_pointer(): area for area in viewports.list_viewports(context)}
    if _detect_change(areas):
        _state.is_estimate_due = True
    elif _state.is_estimate_due and areas and "estimate" not in jobs.running_jobs:
        _state.is_estimate_due = False
        _state.polled_edit_count = None
        area = areas.get(_state.moved_area_address)
        jobs.start_job("estimate", pipeline.estimate_normals(context, "VIEWPORT", area=area))
    return _POLL_INTERVAL_SECONDS


def register() -> None:
    bpy.app.timers.register(_poll_viewports, persistent=True)
    bpy.app.handlers.depsgraph_update_post.append(_count_edits)


def unregister() -> None:
    if bpy.app.timers.is_registered(_poll_viewports):
        bpy.app.timers.unregister(_poll_viewports)
    bpy.app.handlers.depsgraph_update_post.remove(_count_edits)
