"""The panel "Estimate Normals", in the 3D Viewport and in the Image Editor."""

import bpy

from datagen.blender import transparency
from transnormal2_core.service.messages import LayerName, RegionScores

from .. import preferences, widgets, worker_client
from ..properties import SceneSettings, get_scene_settings, get_view_settings
from ..widgets import SidebarPanel
from . import operators, results, video

_REGION_TITLES = {"all": "All", "transparent": "Transparent", "edge": "Edges"}
_THUMBNAIL_LAYERS: tuple[LayerName, ...] = ("input", "prediction", "truth", "error", "confidence", "boundary")
_MAX_THUMBNAIL_COUNT = 4


def _draw_estimate_button(layout: bpy.types.UILayout, context: bpy.types.Context, source: str) -> None:
    row = layout.row(align=True)
    row.scale_y = 1.5
    row.operator(operators.TRANSNORMAL2_OT_estimate_normals.bl_idname, icon="NORMALS_FACE").source = source
    widgets.draw_job_status(layout, context, "estimate")


def _draw_export_button(layout: bpy.types.UILayout) -> None:
    layout.operator(operators.TRANSNORMAL2_OT_export.bl_idname, text="Export...", icon="EXPORT")


def _draw_thumbnails(layout: bpy.types.UILayout, context: bpy.types.Context) -> None:
    grid = layout.grid_flow(row_major=True, columns=2, even_columns=True, align=True)
    icon_scale = min(widgets.get_unscaled_width(context) / 46, 9)
    layers = [layer for layer in _THUMBNAIL_LAYERS if results.get_layer_image(layer)]
    for layer in layers[:_MAX_THUMBNAIL_COUNT]:
        if (image := results.get_layer_image(layer)) and image.preview:
            cell = grid.column(align=True)
            cell.template_icon(image.preview.icon_id, scale=icon_scale)
            caption = cell.row()
            caption.alignment = "CENTER"
            caption.label(text=results.get_layer_title(layer))


def _draw_error_table(layout: bpy.types.UILayout, regions: RegionScores | None) -> None:
    if not regions or not regions["all"]["pixels"]:
        return
    rows = [("", "Mean", "Median")]
    for region, title in _REGION_TITLES.items():
        if regions[region]["pixels"]:
            rows.append((title, f"{regions[region]['mean']:.1f}°", f"{regions[region]['median']:.1f}°"))
    table = layout.box().column(align=True)
    for row in rows:
        split = table.split(factor=0.45)
        for text in row:
            split.label(text=text)


def _draw_clip_settings(layout: bpy.types.UILayout, settings: SceneSettings) -> None:
    layout.template_ID(settings, "clip", open="clip.open")
    for name in ("frames_folder", "clip_format", "deflicker"):
        layout.prop(settings, name)
    if not video.has_codecs():
        layout.operator(operators.TRANSNORMAL2_OT_install_codecs.bl_idname, icon="IMPORT")


class TRANSNORMAL2_PT_estimate(SidebarPanel):
    bl_idname = "TRANSNORMAL2_PT_estimate"
    bl_label = "Estimate Normals"

    def draw(self, context: bpy.types.Context) -> None:
        _draw_estimate_button(self.layout, context, "PANEL")
        layout = self.get_form_layout()
        settings = get_scene_settings(context.scene)
        layout.prop(settings, "source")
        if settings.source == "IMAGE":
            layout.template_ID(settings, "image", open="image.open")
            return
        if settings.source == "CLIP":
            _draw_clip_settings(layout, settings)
            return
        if settings.source == "VIEWPORT":
            layout.prop(settings, "viewport_size")
            layout.prop(get_view_settings(context), "live")
        else:
            layout.prop(settings, "quality")
        if settings.source == "FRAMES":
            layout.prop(settings, "frames_folder")
        layout.prop(settings, "allow_missing")


class TRANSNORMAL2_PT_result(SidebarPanel):
    bl_idname = "TRANSNORMAL2_PT_result"
    bl_label = "Result"
    bl_parent_id = TRANSNORMAL2_PT_estimate.bl_idname

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return results.get_result_summary() is not None

    def draw_header(self, context: bpy.types.Context) -> None:
        self.layout.prop(get_view_settings(context), "show", text="")

    def draw(self, context: bpy.types.Context) -> None:
        layout = self.layout
        summary = results.require_result_summary()
        view_settings = get_view_settings(context)
        _draw_thumbnails(layout, context)
        column = layout.column(align=True)
        row = column.row(align=True)
        row.prop(view_settings, "left", text="")
        row.prop(view_settings, "right", text="")
        column.prop(view_settings, "wipe")
        for layer in dict.fromkeys((view_settings.left, view_settings.right)):
            if not results.get_layer_image(layer):
                widgets.draw_wrapped_text(layout, context, f"This result has no {results.get_layer_title(layer)}.")
        widgets.draw_wrapped_text(layout, context, summary["model"])
        _draw_error_table(layout, summary.get("regions"))
        if comparison := summary.get("comparison"):
            widgets.draw_wrapped_text(layout, context, f"Comparison: {comparison['model']}")
            _draw_error_table(layout, comparison.get("regions"))
        if summary.get("frames", 1) > 1:
            layout.label(text=f"Errors over {summary['frames']} frames")
        _draw_export_button(layout)


class TRANSNORMAL2_PT_objects(SidebarPanel):
    bl_idname = "TRANSNORMAL2_PT_objects"
    bl_label = "Objects"
    bl_order = 2
    bl_parent_id = TRANSNORMAL2_PT_estimate.bl_idname

    def draw(self, context: bpy.types.Context) -> None:
        if obj := context.active_object:
            classification = "transparent" if transparency.is_transparent(obj) else "opaque"
            self.layout.label(text=f"{obj.name} is {classification}", icon="OBJECT_DATA", translate=False)
            self.layout.prop(obj, "transnormal2_counts_as", text="")
        summary = results.get_result_summary()
        column = self.layout.column(align=True)
        for score in summary.get("objects", ()) if summary else ():
            split = column.split(factor=0.75, align=True)
            split.operator(
                operators.TRANSNORMAL2_OT_select_object.bl_idname,
                text=score["name"],
                icon="SHADING_RENDERED" if score["transparent"] else "SHADING_SOLID",
                depress=obj is not None and obj.name == score["name"],
                translate=False,
            ).name = score["name"]
            split.label(text=f" {score['mean']:.1f}°")


class TRANSNORMAL2_PT_model(SidebarPanel):
    bl_idname = "TRANSNORMAL2_PT_model"
    bl_label = "Model"
    bl_order = 3
    bl_parent_id = TRANSNORMAL2_PT_estimate.bl_idname
    bl_options = {"DEFAULT_CLOSED"}

    def draw(self, context: bpy.types.Context) -> None:
        layout = self.get_form_layout()
        preferences.draw_model_settings(layout, context)
        layout.prop(get_scene_settings(context.scene), "domain")
        row = layout.row()
        row.enabled = worker_client.has_workers()
        row.operator(operators.TRANSNORMAL2_OT_unload.bl_idname, icon="QUIT")


class TRANSNORMAL2_PT_image(SidebarPanel):
    bl_idname = "TRANSNORMAL2_PT_image"
    bl_label = "Estimate Normals"
    bl_space_type = "IMAGE_EDITOR"  # type: ignore[assignment]

    def draw(self, context: bpy.types.Context) -> None:
        _draw_estimate_button(self.layout, context, "IMAGE")
        if results.get_result_summary():
            _draw_thumbnails(self.layout, context)
            properties = self.layout.operator("wm.context_set_id", text="Show the Prediction", icon="IMAGE_DATA")
            properties.data_path = "space_data.image"
            properties.value = results.IMAGE_NAMES["prediction"]
            _draw_export_button(self.layout)


CLASSES = (
    TRANSNORMAL2_PT_estimate,
    TRANSNORMAL2_PT_result,
    TRANSNORMAL2_PT_objects,
    TRANSNORMAL2_PT_model,
    TRANSNORMAL2_PT_image,
)
