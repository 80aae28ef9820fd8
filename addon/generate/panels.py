"""The panel "Generate Dataset"."""

import bpy

from transnormal2_core.errors import UserError
from transnormal2_core.model_store.catalog import CONFIG_FILE

from .. import jobs, paths, preferences, widgets
from ..properties import DatasetSettings, get_dataset_settings, get_scene
from ..widgets import SidebarPanel
from . import operators, pipeline, preview, recipes, thumbnail


def _has_dataset(settings: DatasetSettings) -> bool:
    try:
        return recipes.has_samples(paths.resolve_directory(settings.folder))
    except (UserError, OSError):
        return False


def _draw_camera_settings(layout: bpy.types.UILayout, settings: DatasetSettings) -> None:
    if settings.preset == "open":
        layout.prop(settings, "camera")
    else:
        row = layout.row(align=True)
        row.prop_enum(settings, "camera", "random", text="Random Views")
        row.prop_enum(settings, "camera", "path", text="Camera Path")
    mode = recipes.get_camera_mode(settings)
    if mode == "animation":
        layout.prop(settings, "frames")
    elif mode != "scene":
        layout.prop(settings, "views")


def _draw_recipe_settings(layout: bpy.types.UILayout, context: bpy.types.Context, settings: DatasetSettings) -> None:
    has_new_objects = settings.preset != "open" or settings.surface
    layout.prop(settings, "preset")
    if settings.preset == "open":
        layout.prop_search(settings, "surface", context.scene, "objects")
    if has_new_objects:
        layout.prop(settings, "scenes")
    _draw_camera_settings(layout, settings)
    layout.prop(settings, "size")
    layout.prop(settings, "use_random_seed")
    if not settings.use_random_seed:
        layout.prop(settings, "seed")
    layout.prop(settings, "quality")
    layout.prop(settings, "device")
    column = layout.column(heading="Also", align=True)
    for name in recipes.PANEL_VARIANTS:
        column.prop(settings, name)
    if has_new_objects:
        if obj := context.active_object:
            layout.prop(obj, "transnormal2_use_as", text=obj.name, translate=False)
        layout.prop(settings, "fit_assets")
    layout.prop(settings, "allow_missing")
    layout.prop(settings, "folder")


def _draw_recipe_buttons(layout: bpy.types.UILayout, settings: DatasetSettings) -> None:
    row = layout.row(align=True)
    row.operator(operators.TRANSNORMAL2_OT_load_recipe.bl_idname, text="Load", icon="FILEBROWSER")
    row.operator(operators.TRANSNORMAL2_OT_save_recipe.bl_idname, text="Save", icon="FILE_TICK")
    row.operator(operators.TRANSNORMAL2_OT_copy_command.bl_idname, text="Copy", icon="CONSOLE")
    if settings.recipe:
        row = layout.row()
        row.label(text="With a loaded recipe's ranges", icon="TEXT")
        properties = row.operator("wm.context_set_string", text="", icon="X")
        properties.data_path = "scene.transnormal2.dataset.recipe"
        properties.value = ""


class TRANSNORMAL2_PT_generate(SidebarPanel):
    bl_idname = "TRANSNORMAL2_PT_generate"
    bl_label = "Generate Dataset"
    bl_options = {"DEFAULT_CLOSED"}

    def draw(self, context: bpy.types.Context) -> None:
        layout = self.get_form_layout()
        settings = get_dataset_settings(context.scene)
        _draw_recipe_settings(layout, context, settings)
        preview_text = "Re-roll" if preview.is_preview(get_scene(context)) else "Preview a Scene"
        layout.operator(operators.TRANSNORMAL2_OT_preview.bl_idname, text=preview_text, icon="FILE_REFRESH")
        row = layout.row()
        row.scale_y = 1.5
        generate_text = "Resume" if _has_dataset(settings) else "Generate"
        row.operator(operators.TRANSNORMAL2_OT_generate.bl_idname, text=generate_text, icon="RENDER_ANIMATION")
        widgets.draw_job_status(layout, context, "dataset")
        if latest_sample := thumbnail.get_preview():
            layout.template_icon(latest_sample.icon_id, scale=8)
        _draw_recipe_buttons(layout, settings)


class TRANSNORMAL2_PT_fine_tune(SidebarPanel):
    bl_idname = "TRANSNORMAL2_PT_fine_tune"
    bl_label = "Fine-Tune"
    bl_parent_id = TRANSNORMAL2_PT_generate.bl_idname

    def draw(self, context: bpy.types.Context) -> None:
        layout = self.get_form_layout()
        settings = get_dataset_settings(context.scene)
        has_dataset = _has_dataset(settings)
        if not preferences.find_engine_interpreter():
            preferences.draw_engine_link(layout)
        layout.operator(operators.TRANSNORMAL2_OT_generate_hard_cases.bl_idname, icon="FILTER")
        column = layout.column()
        column.enabled = has_dataset
        column.prop(settings, "steps")
        column.operator(operators.TRANSNORMAL2_OT_fine_tune.bl_idname, icon="PLAY")
        # Only training passes its notes on: `generate_dataset` consumes those of a render.
        if (job := jobs.running_jobs.get("dataset")) and (note := job.status.get("note")):
            widgets.draw_wrapped_text(layout, context, note)
        if has_dataset and (pipeline.get_model_directory(settings) / CONFIG_FILE).exists():
            layout.operator(operators.TRANSNORMAL2_OT_use_model.bl_idname, icon="CHECKMARK")
            layout.operator(
                operators.TRANSNORMAL2_OT_use_model.bl_idname, text="Use and Compare", icon="ARROW_LEFTRIGHT"
            ).compare = True


CLASSES = (TRANSNORMAL2_PT_generate, TRANSNORMAL2_PT_fine_tune)
