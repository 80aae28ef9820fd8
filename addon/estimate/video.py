"""The jobs that estimate the frames of a movie clip or an image sequence, and download the codecs for movies."""

import importlib.util
from pathlib import Path

import bpy

from transnormal2_core.errors import UserError
from transnormal2_core.imaging.photo_formats import VIDEO_SUFFIXES
from transnormal2_core.service.messages import InstallCodecsRequest

from .. import paths, preferences, worker_client
from ..jobs import JobGenerator
from ..properties import SceneSettings
from .model_session import ModelSession

_OUTPUT_DIRECTORY = "normals"  # Not numbered, unlike that of a frame range, so that a second click resumes.


def has_codecs() -> bool:
    """Return whether a worker on Blender's Python can import PyAV. The engine always can."""
    return bool(paths.find_codec_packages() or importlib.util.find_spec("av"))


def _load_sequence(first_frame_path: str) -> str:
    """Load the written normals as a Non-Color image sequence, and return the image's name."""
    image = bpy.data.images.load(first_frame_path, check_existing=True)
    image.source = "SEQUENCE"
    image.colorspace_settings.is_data = True
    image.reload()  # An earlier run's frames may be cached.
    return image.name


def estimate_clip(settings: SceneSettings) -> JobGenerator:
    if not (clip := settings.clip):
        raise UserError("Choose a movie clip first. To open an image sequence, select its first frame.")
    path = Path(bpy.path.abspath(clip.filepath, library=clip.library))
    output_directory = paths.resolve_directory(settings.frames_folder) / _OUTPUT_DIRECTORY
    selection = preferences.get_model_selection()
    if path.suffix.lower() in VIDEO_SUFFIXES and not (selection.interpreter or has_codecs()):
        raise UserError(f"Reading {path.name} needs the video codecs. Click Download Video Codecs.")
    model = ModelSession("main", selection, settings.domain)
    reply = yield from model.predict_video(path, output_directory, settings.clip_format, settings.deflicker)
    summary = reply["summary"].removesuffix(".")
    sentences = [f"{summary}.", f"The frames are loaded as the image '{_load_sequence(reply['first_frame_path'])}'."]
    if not reply["has_preview"]:
        sentences.append("For a preview video, download the video codecs and estimate again.")
    return " ".join(sentences)


def install_codecs(directory: Path) -> JobGenerator:
    log_path = directory.with_name("codecs.log")
    request = InstallCodecsRequest(command="install_codecs", directory=str(directory), log_path=str(log_path))
    yield from worker_client.run_in_new_worker(worker_client.start_service, request)
    return "The video codecs are ready."
