"""The choice of model and the GPU engine. These are preferences, so that no .blend can name a program to run."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import bpy
from bpy.props import BoolProperty, EnumProperty, StringProperty

from transnormal2_core.errors import UserError
from transnormal2_core.model_store import catalog
from transnormal2_core.service import engine, installation
from transnormal2_core.service.messages import InstallRequest

from . import jobs, paths, widgets, worker_client
from .properties import get_view_settings

_PACKAGE = str(__package__)
_ADDON_DIRECTORY = Path(__file__).parent
_ONNX_MODEL_DIRECTORY = _ADDON_DIRECTORY / "lite"  # Exists only in the built extension.
_ENGINE_LOG_FILE = "engine.log"
_DOWNLOAD_TIMEOUT_SECONDS = 24 * 3600  # A worker sends no message while it downloads a model.
_MODEL_ITEMS = [
    ("LITE", "Lite", "This add-on's own model. It runs offline, on any GPU or on the CPU", 0),
    ("RELEASE", "TransNormal-2", "The paper's model. It needs the engine and a large GPU", 1),
    ("FOLDER", "Checkpoint", "A folder that training wrote. A fine-tuned Lite needs no engine", 2),
]
_ENGINE_DESCRIPTION = (
    "The engine trains models and runs the paper's model. Lite uses the GPU without it. It is PyTorch (BSD) with "
    "diffusers and peft (Apache-2.0): a download of up to 4 GB into a separate folder, not into Blender."
)


@dataclass(frozen=True)
class ModelSelection:
    interpreter: str | None  # None selects Blender's Python.
    model: str  # As for `--model`.
    load_timeout_seconds: float | None = None


def get_preferences() -> "Preferences | None":
    """Return None if a script registered the add-on without enabling it."""
    addon = bpy.context.preferences.addons.get(_PACKAGE)
    return cast(Preferences, addon.preferences) if addon else None


def find_engine_interpreter() -> str | None:
    if (preferences := get_preferences()) and preferences.interpreter:
        return str(Path(preferences.interpreter).expanduser())
    user_directory = paths.get_user_directory()
    interpreter = engine.find_interpreter(engine.get_directory(user_directory)) if user_directory else None
    return str(interpreter) if interpreter else None


def get_device() -> str:
    preferences = get_preferences()
    return preferences.device.lower() if preferences else "auto"


def _require_engine() -> str | None:
    """Return the interpreter that has torch. None selects the running Python, as used from the source tree."""
    interpreter = find_engine_interpreter()
    if interpreter and not (Path(interpreter).is_absolute() and Path(interpreter).is_file()):
        raise UserError(f"The engine's interpreter, {interpreter}, is not a file. Correct it in the preferences.")
    if not interpreter and _ONNX_MODEL_DIRECTORY.is_dir():
        raise UserError("This needs the GPU engine, which also runs on a CPU. Set it up in the add-on's preferences.")
    return interpreter


def _select_checkpoint(directory: str, for_training: bool) -> ModelSelection:
    if not directory or not Path(directory, catalog.CONFIG_FILE).is_file():
        raise UserError(f"Choose a checkpoint folder that training wrote: '{directory}' has no {catalog.CONFIG_FILE}.")
    model = str(Path(directory))
    if not (for_training or find_engine_interpreter()) and catalog.has_onnx_export(
        catalog.read_model_info(Path(model))
    ):
        return ModelSelection(None, model)
    return ModelSelection(_require_engine(), model, _DOWNLOAD_TIMEOUT_SECONDS)


def _select_model(choice: str, checkpoint_directory: str, for_training: bool = False) -> ModelSelection:
    """`choice` is an identifier of `_MODEL_ITEMS`."""
    if choice == "RELEASE":
        interpreter = _require_engine()
        if not get_preferences().accept_licence:
            raise UserError(f"Accept the licence of TransNormal-2 first. {catalog.RELEASE_NOTICE}")
        return ModelSelection(interpreter, "transnormal2", _DOWNLOAD_TIMEOUT_SECONDS)
    if choice == "FOLDER":
        return _select_checkpoint(checkpoint_directory, for_training)
    if for_training or not _ONNX_MODEL_DIRECTORY.is_dir():
        return ModelSelection(_require_engine(), "lite")
    return ModelSelection(None, str(_ONNX_MODEL_DIRECTORY))


def get_model_selection(for_training: bool = False) -> ModelSelection:
    """Return the model that the preferences name, and the interpreter that can run or train it."""
    if preferences := get_preferences():
        return _select_model(preferences.model, preferences.folder, for_training)
    return _select_model("LITE", "", for_training)


def get_comparison_selection() -> ModelSelection | None:
    """Return the second model, which each estimate also runs, if there is one."""
    preferences = get_preferences()
    if not preferences or preferences.comparison_model == "NONE":
        return None
    return _select_model(preferences.comparison_model, preferences.comparison_folder)


def _show_comparison(preferences: "Preferences", context: bpy.types.Context) -> None:
    view_settings = get_view_settings(context)
    view_settings.left = "prediction"
    view_settings.right = "truth" if preferences.comparison_model == "NONE" else "comparison"


def _make_paths_absolute(preferences: "Preferences", _context: bpy.types.Context) -> None:
    """A path relative to the open .blend would let that file choose which program runs."""
    for name in ("interpreter", "folder", "comparison_folder"):
        if getattr(preferences, name).startswith("//"):
            setattr(preferences, name, bpy.path.abspath(getattr(preferences, name)))


def draw_model_settings(layout: bpy.types.UILayout, context: bpy.types.Context) -> None:
    if not (preferences := get_preferences()):
        return
    layout.prop(preferences, "model")
    if preferences.model == "FOLDER":
        layout.prop(preferences, "folder")
    layout.prop(preferences, "comparison_model")
    if preferences.comparison_model == "FOLDER":
        layout.prop(preferences, "comparison_folder")
    if "RELEASE" in (preferences.model, preferences.comparison_model):
        widgets.draw_wrapped_text(layout.box(), context, catalog.RELEASE_NOTICE, "INFO")
        layout.prop(preferences, "accept_licence")
        if not find_engine_interpreter():
            draw_engine_link(layout)
    layout.prop(preferences, "device")


def draw_engine_link(layout: bpy.types.UILayout) -> None:
    layout.operator("preferences.addon_show", text="Set Up the GPU Engine...", icon="PREFERENCES").module = _PACKAGE


def _draw_engine_status(layout: bpy.types.UILayout, context: bpy.types.Context) -> None:
    layout.label(text="GPU engine: " + ("ready" if find_engine_interpreter() else "not set up"), icon="SYSTEM")
    widgets.draw_wrapped_text(layout, context, _ENGINE_DESCRIPTION)
    if not bpy.app.background:
        import gpu

        layout.label(text=f"This machine's graphics: {gpu.platform.renderer_get()}")
    if not bpy.app.online_access:
        layout.label(text="Online access is off. Allow it under System > Network.", icon="INTERNET_OFFLINE")
    row = layout.row()
    row.operator(TRANSNORMAL2_OT_install_engine.bl_idname, icon="IMPORT")
    if (user_directory := paths.get_user_directory()) and (log_path := user_directory / _ENGINE_LOG_FILE).exists():
        row.operator("wm.path_open", text="Open the Log", icon="TEXT").filepath = str(log_path)
    widgets.draw_job_status(layout, context, "engine")


class Preferences(bpy.types.AddonPreferences):
    bl_idname = _PACKAGE

    model: EnumProperty(name="Model", items=_MODEL_ITEMS)
    comparison_model: EnumProperty(
        name="Compare With",
        description="A second model that each estimate also runs and scores",
        items=[("NONE", "Nothing", "Run one model", 3), *_MODEL_ITEMS],
        default="NONE",
        update=_show_comparison,
    )
    device: EnumProperty(
        name="Device",
        items=[
            ("AUTO", "Auto", "A GPU if a usable one is found, otherwise the CPU"),
            ("GPU", "GPU", "A GPU of any vendor. Without a usable one, the estimate fails"),
            ("CPU", "CPU", "The CPU"),
        ],
    )
    folder: StringProperty(name="Folder", subtype="DIR_PATH", update=_make_paths_absolute)
    comparison_folder: StringProperty(name="Folder", subtype="DIR_PATH", update=_make_paths_absolute)
    accept_licence: BoolProperty(name="I accept the non-commercial licences")
    interpreter: StringProperty(
        name="Own Python",
        description="An interpreter that has transnormal2-blender[flux,train], used instead of the one-click engine",
        subtype="FILE_PATH",
        update=_make_paths_absolute,
    )

    def draw(self, context: bpy.types.Context) -> None:
        self.layout.use_property_split = True
        draw_model_settings(self.layout, context)
        box = self.layout.box()
        _draw_engine_status(box, context)
        box.prop(self, "interpreter")


def _install_engine(user_directory: Path) -> jobs.JobGenerator:
    log_path = user_directory / _ENGINE_LOG_FILE
    request = InstallRequest(
        command="install",
        engine_directory=str(engine.get_directory(user_directory)),
        package=str(next((_ADDON_DIRECTORY / "wheels").glob("transnormal2_blender-*.whl"))),
        log_path=str(log_path),
    )
    yield from worker_client.run_in_new_worker(worker_client.start_service, request)
    return f"The engine is ready: {installation.read_last_line(log_path)}"


class TRANSNORMAL2_OT_install_engine(bpy.types.Operator):
    """Download PyTorch and the model libraries into a separate virtual environment"""

    bl_idname = "transnormal2.install_engine"
    bl_label = "Set Up the GPU Engine"

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        cls.poll_message_set("This needs online access, and the installed extension")
        return bpy.app.online_access and paths.get_user_directory() is not None and "engine" not in jobs.running_jobs

    def execute(self, context: bpy.types.Context) -> jobs.OperatorResult:
        user_directory = paths.get_user_directory()
        assert user_directory is not None
        return jobs.start_and_report(self, "engine", _install_engine(user_directory))


CLASSES = (TRANSNORMAL2_OT_install_engine, Preferences)
