"""The operators of the panel "Estimate Normals"."""

import bpy
from bpy.props import EnumProperty, StringProperty

from .. import jobs, paths, viewports, worker_client
from ..jobs import OperatorResult
from ..properties import get_scene_settings, get_view_settings
from . import pipeline, results, snapshot_cache, video


class TRANSNORMAL2_OT_estimate_normals(bpy.types.Operator):
    """Predict normals and compare them with the scene's own. Esc cancels"""

    bl_idname = "transnormal2.estimate_normals"
    bl_label = "Estimate Normals"

    source: EnumProperty(
        name="Source",
        items=[(name, name.title(), "") for name in ("PANEL", "CAMERA", "VIEWPORT", "IMAGE", "FRAMES", "CLIP")],
        options={"SKIP_SAVE"},
    )

    def execute(self, context: bpy.types.Context) -> OperatorResult:
        settings = get_scene_settings(context.scene)
        source = settings.source if self.source == "PANEL" else self.source
        if source == "CLIP":
            return jobs.start_and_report(self, "estimate", video.estimate_clip(settings))
        space = context.space_data
        image = space.image if isinstance(space, bpy.types.SpaceImageEditor) else settings.image
        view_settings = get_view_settings(context)
        if not view_settings.show:  # Any assignment restarts the viewport's anti-aliasing.
            view_settings.show = True
        return jobs.start_and_report(self, "estimate", pipeline.estimate_normals(context, source, image))

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> OperatorResult:
        result = self.execute(context)
        if "estimate" not in jobs.running_jobs:
            return result
        self.job = jobs.running_jobs["estimate"]
        context.window_manager.modal_handler_add(self)
        return {"RUNNING_MODAL"}

    def modal(self, context: bpy.types.Context, event: bpy.types.Event) -> OperatorResult:
        """Only handles Esc. The scheduler's timer advances the job."""
        if jobs.running_jobs.get("estimate") is not self.job:
            return {"FINISHED", "PASS_THROUGH"}
        if event.type != "ESC":
            return {"PASS_THROUGH"}
        jobs.cancel_job("estimate")
        jobs.request_redraw()
        return {"CANCELLED"}


class TRANSNORMAL2_OT_install_codecs(bpy.types.Operator):
    """Download PyAV with FFmpeg (about 35 MB), which reads movies and writes the preview video"""

    bl_idname = "transnormal2.install_codecs"
    bl_label = "Download Video Codecs"

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        cls.poll_message_set("This needs online access (Preferences > System > Network) and no running estimate")
        is_idle = "estimate" not in jobs.running_jobs
        return bpy.app.online_access and is_idle and paths.get_codecs_directory() is not None

    def execute(self, context: bpy.types.Context) -> OperatorResult:
        directory = paths.get_codecs_directory()
        assert directory is not None
        return jobs.start_and_report(self, "estimate", video.install_codecs(directory))


class TRANSNORMAL2_OT_export(bpy.types.Operator):
    """Save the result's images and its report in a new folder"""

    bl_idname = "transnormal2.export"
    bl_label = "Export"

    directory: StringProperty(subtype="DIR_PATH")
    format: EnumProperty(
        name="Format", items=[("PNG", "PNG", "(n + 1) / 2 in 8 bits"), ("EXR", "EXR", "Signed unit vectors")]
    )
    axes: EnumProperty(
        name="Axes",
        items=[
            ("opengl", "OpenGL", "X right, Y up, Z toward the viewer"),
            ("transnormal", "TransNormal", "X left, Y up, Z toward the viewer"),
            ("opencv", "OpenCV", "X right, Y down, Z away from the viewer"),
        ],
    )

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return results.get_result_summary() is not None and "estimate" not in jobs.running_jobs

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> OperatorResult:
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    def execute(self, context: bpy.types.Context) -> OperatorResult:
        job = pipeline.export_result(self.directory, f".{self.format.lower()}", self.axes)
        return jobs.start_and_report(self, "estimate", job)


class TRANSNORMAL2_OT_select_object(bpy.types.Operator):
    """Select this object"""

    bl_idname = "transnormal2.select_object"
    bl_label = "Select Object"
    bl_options = {"UNDO", "INTERNAL"}

    name: StringProperty()

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        cls.poll_message_set("Objects are selected in Object Mode")
        return context.mode == "OBJECT"

    def execute(self, context: bpy.types.Context) -> OperatorResult:
        objects = context.view_layer.objects
        if self.name not in objects:
            self.report({"WARNING"}, f"'{self.name}' is no longer in this view layer.")
            return {"CANCELLED"}
        viewports.select_only(context, objects[self.name])
        return {"FINISHED"}


class TRANSNORMAL2_OT_unload(bpy.types.Operator):
    """Stop the workers and free their memory. The next estimate starts them again"""

    bl_idname = "transnormal2.unload"
    bl_label = "Unload"

    def execute(self, context: bpy.types.Context) -> OperatorResult:
        get_view_settings(context).live = False
        jobs.cancel_job("estimate")
        worker_client.stop_workers()
        results.clear_pixel_cache()
        snapshot_cache.clear_cache()
        return {"FINISHED"}


CLASSES = (
    TRANSNORMAL2_OT_estimate_normals,
    TRANSNORMAL2_OT_install_codecs,
    TRANSNORMAL2_OT_export,
    TRANSNORMAL2_OT_select_object,
    TRANSNORMAL2_OT_unload,
)
