"""The panel "Create" and its mesh settings."""

import bpy

from ..estimate import results
from ..estimate.panels import TRANSNORMAL2_PT_estimate
from ..properties import get_scene_settings
from ..widgets import SidebarPanel
from . import operators


class TRANSNORMAL2_PT_create(SidebarPanel):
    bl_idname = "TRANSNORMAL2_PT_create"
    bl_label = "Create"
    bl_parent_id = TRANSNORMAL2_PT_estimate.bl_idname
    bl_order = 1

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return results.get_result_summary() is not None

    def draw(self, context: bpy.types.Context) -> None:
        column = self.layout.column(align=True)
        column.operator(operators.TRANSNORMAL2_OT_create_plane.bl_idname, icon="LIGHT")
        column.operator(operators.TRANSNORMAL2_OT_create_mesh.bl_idname, icon="MESH_GRID")


class TRANSNORMAL2_PT_mesh_settings(SidebarPanel):
    bl_idname = "TRANSNORMAL2_PT_mesh_settings"
    bl_label = "Mesh Settings"
    bl_parent_id = TRANSNORMAL2_PT_create.bl_idname
    bl_options = {"DEFAULT_CLOSED"}

    def draw(self, context: bpy.types.Context) -> None:
        layout = self.get_form_layout()
        settings = get_scene_settings(context.scene).mesh
        layout.prop(settings, "resolution")
        layout.prop(settings, "intrinsics", placeholder="Automatic")
        layout.prop(settings, "depth_path")
        if settings.depth_path:
            layout.prop(settings, "depth_scale")


CLASSES = (TRANSNORMAL2_PT_create, TRANSNORMAL2_PT_mesh_settings)
