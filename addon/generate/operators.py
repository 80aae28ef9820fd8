"""The operators of the panel "Generate Dataset"."""

from pathlib import Path

import bpy
from bpy.props import BoolProperty, StringProperty
from bpy_extras.io_utils import ExportHelper, ImportHelper

from transnormal2_core.errors import UserError

from .. import jobs, paths, preferences
from ..jobs import OperatorResult
from ..properties import get_dataset_settings, get_scene
from . import pipeline, preview, recipes


class _DatasetJobOperator(bpy.types.Operator):
    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return "dataset" not in jobs.running_jobs


class TRANSNORMAL2_OT_generate(_DatasetJobOperator):
    """Render the dataset in the background. A dataset that has begun keeps its original scene and assets"""

    bl_idname = "transnormal2.generate"
    bl_label = "Generate"

    def execute(self, context: bpy.types.Context) -> OperatorResult:
        return jobs.start_and_report(self, "dataset", pipeline.generate_dataset(get_scene(context)))


class TRANSNORMAL2_OT_generate_hard_cases(_DatasetJobOperator):
    """Generate the dataset from the scenes that the chosen model gets most wrong, among three times as many"""

    bl_idname = "transnormal2.generate_hard_cases"
    bl_label = "Generate Hard Cases"

    def execute(self, context: bpy.types.Context) -> OperatorResult:
        job = pipeline.generate_dataset(get_scene(context), selects_hard_scenes=True)
        return jobs.start_and_report(self, "dataset", job)


class TRANSNORMAL2_OT_preview(bpy.types.Operator):
    """Open a random scene of this recipe as a new scene. In a preview, replace it with another"""

    bl_idname = "transnormal2.preview"
    bl_label = "Preview a Scene"

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return get_dataset_settings(context.scene).preset != "open" and context.mode == "OBJECT"

    def execute(self, context: bpy.types.Context) -> OperatorResult:
        return jobs.start_and_report(self, "estimate", preview.open_preview(get_scene(context)))


class TRANSNORMAL2_OT_fine_tune(_DatasetJobOperator):
    """Train the chosen model further on this dataset. Click again to resume"""

    bl_idname = "transnormal2.fine_tune"
    bl_label = "Fine-Tune"

    def execute(self, context: bpy.types.Context) -> OperatorResult:
        return jobs.start_and_report(self, "dataset", pipeline.fine_tune_model(get_dataset_settings(context.scene)))


class TRANSNORMAL2_OT_use_model(bpy.types.Operator):
    """Estimate normals with the fine-tuned model from now on"""

    bl_idname = "transnormal2.use_model"
    bl_label = "Use This Model"

    compare: BoolProperty(name="Compare", description="Keep the current model as the comparison", options={"SKIP_SAVE"})

    def execute(self, context: bpy.types.Context) -> OperatorResult:
        def select_model() -> str:
            if not (addon_preferences := preferences.get_preferences()):
                raise UserError("The add-on is not enabled in the preferences, so it cannot store a model.")
            directory = pipeline.get_model_directory(get_dataset_settings(context.scene))
            if self.compare:
                is_selected = addon_preferences.model == "FOLDER" and Path(addon_preferences.folder) == directory
                addon_preferences.comparison_folder = addon_preferences.folder
                addon_preferences.comparison_model = "LITE" if is_selected else addon_preferences.model
            addon_preferences.folder = str(directory)
            addon_preferences.model = "FOLDER"
            context.preferences.is_dirty = True
            return f"The model is now {addon_preferences.folder}"

        return jobs.run_and_report(self, select_model)


class TRANSNORMAL2_OT_save_recipe(bpy.types.Operator, ExportHelper):  # type: ignore[misc]
    """Save these settings, with every other key of a recipe, as TOML"""

    bl_idname = "transnormal2.save_recipe"
    bl_label = "Save Recipe"
    filename_ext = ".toml"

    filepath: StringProperty(name="File Path", subtype="FILE_PATH")
    filter_glob: StringProperty(default="*.toml", options={"HIDDEN"})

    def execute(self, context: bpy.types.Context) -> OperatorResult:
        def save_recipe() -> str:
            recipes.save_recipe(get_scene(context), Path(self.filepath))
            return f"Saved {self.filepath}"

        return jobs.run_and_report(self, save_recipe)


class TRANSNORMAL2_OT_load_recipe(bpy.types.Operator, ImportHelper):  # type: ignore[misc]
    """Take the settings from a TOML recipe"""

    bl_idname = "transnormal2.load_recipe"
    bl_label = "Load Recipe"
    bl_options = {"UNDO"}

    filepath: StringProperty(name="File Path", subtype="FILE_PATH")
    filter_glob: StringProperty(default="*.toml", options={"HIDDEN"})

    def execute(self, context: bpy.types.Context) -> OperatorResult:
        def load_recipe() -> str:
            recipes.load_into_settings(Path(self.filepath), get_dataset_settings(context.scene))
            return f"Loaded {self.filepath}"

        return jobs.run_and_report(self, load_recipe)


class TRANSNORMAL2_OT_copy_command(_DatasetJobOperator):
    """Copy the command line that renders the same dataset"""

    bl_idname = "transnormal2.copy_command"
    bl_label = "Copy Command"

    def execute(self, context: bpy.types.Context) -> OperatorResult:
        def copy_command() -> str:
            directory = paths.resolve_directory(get_dataset_settings(context.scene).folder)
            command = recipes.build_command_line(get_scene(context), directory)
            context.window_manager.clipboard = command
            return command

        return jobs.run_and_report(self, copy_command)


CLASSES = (
    TRANSNORMAL2_OT_generate,
    TRANSNORMAL2_OT_generate_hard_cases,
    TRANSNORMAL2_OT_preview,
    TRANSNORMAL2_OT_fine_tune,
    TRANSNORMAL2_OT_use_model,
    TRANSNORMAL2_OT_save_recipe,
    TRANSNORMAL2_OT_load_recipe,
    TRANSNORMAL2_OT_copy_command,
)
