"""3D Viewports, their parts, and the selection that they show."""

from typing import cast

import bpy

from transnormal2_core.errors import UserError


def list_viewports(context: bpy.types.Context) -> list[bpy.types.Area]:
    return [area for window in context.window_manager.windows for area in window.screen.areas if area.type == "VIEW_3D"]


def find_viewport(context: bpy.types.Context) -> bpy.types.Area:
    """Return the area of the context if it is a 3D Viewport, otherwise the largest 3D Viewport."""
    viewports = [] if bpy.app.background else list_viewports(context)
    if not viewports:
        raise UserError("There is no 3D Viewport. Use the camera as the source.")
    if context.area and context.area in viewports:
        return context.area
    return max(viewports, key=lambda area: area.width * area.height)


def get_space(viewport: bpy.types.Area) -> bpy.types.SpaceView3D:
    return cast(bpy.types.SpaceView3D, viewport.spaces.active)


def get_main_region(viewport: bpy.types.Area) -> bpy.types.Region:
    """Quad View has four. The last is the one that the space's `region_3d` describes."""
    return [region for region in viewport.regions if region.type == "WINDOW"][-1]


def select_only(context: bpy.types.Context, obj: bpy.types.Object) -> None:
    """Make `obj` the active and the only selected object."""
    objects = context.view_layer.objects
    for selected in list(objects.selected):
        selected.select_set(False)
    obj.select_set(True)
    objects.active = obj
