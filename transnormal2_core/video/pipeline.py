"""Predicting the frames of a video in order, in constant memory, and resuming after an interruption."""

import dataclasses
import hashlib
import importlib.util
import itertools
import logging
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..batch.inputs import PredictionJob
from ..batch.output_manifest import OutputManifest, check_no_conflicts
from ..batch.outputs import JobResult, Output, create_outputs
from ..batch.runner import write_outputs
from ..errors import UserError, get_install_advice
from ..model_store import resolver
from ..predictors.base import Predictor
from ..runtime.files import hash_file, remove_partial_files
from ..runtime.locking import lock_directory
from ..runtime.prefetch import prefetch_items, prefetch_map
from ..runtime.progress import ProgressBar
from ..version import __version__
from .checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from .frame_source import FrameSource
from .preview import write_preview
from .temporal_filter import TemporalFilter

logger = logging.getLogger(__name__)

CHECKPOINT_INTERVAL_SECONDS = 5.0
_MODEL_FILE_SUFFIXES = (".safetensors", ".onnx")
# These options select where a model runs, not what it computes, so a run may resume with other values.
_RESUME_IGNORED_OPTIONS = ("model", "device", "offload", "compile")


@dataclass(frozen=True)
class VideoOptions:
    formats: tuple[str, ...] = ("png",)  # Of the normals: png, exr or npy.
    axis_convention: str = "opengl"
    save_mask: bool = False
    deflicker: bool = True
    overwrite: bool = False  # Whether to replace files that were not written from the same input.


@dataclass(frozen=True)
class VideoResult:
    frame_count: int
    resumed_count: int  # The frames that an earlier run had completed.
    first_frame_path: Path
    preview_path: Path | None  # None if PyAV is not installed.

    def format_summary(self) -> str:
        resumed = f" ({self.resumed_count} from an earlier run)" if self.resumed_count else ""
        preview = f" Preview: {self.preview_path}" if self.preview_path else ""
        return f"Wrote {self.frame_count} frame(s){resumed} to {self.first_frame_path.parent}.{preview}"


def _describe_model(predictor: Predictor) -> list[object]:
    """Return values that change whenever the predictor's output would, also if a model is retrained in place."""
    model = resolver.resolve_model(predictor.options.model)
    digests = [hash_file(path) for path in sorted(model.directory.iterdir()) if path.suffix in _MODEL_FILE_SUFFIXES]
    options = dataclasses.asdict(predictor.options)
    return [model.config, digests, {name: options[name] for name in options if name not in _RESUME_IGNORED_OPTIONS}]


class VideoRun:
    """Writes one source's frames to `<name>/` and its preview to `<name>_preview.mp4`, in the manifest's directory.

    The caller holds that directory's lock. The constructor raises if a file of another origin would be replaced.
    """

    def __init__(self, source: FrameSource, manifest: OutputManifest, options: VideoOptions) -> None:
        self._source = source
        self._manifest = manifest
        self._options = options
        output_names = ("normal", "mask") if options.save_mask else ("normal",)
        self._outputs = create_outputs(output_names, options.formats, options.axis_convention)
        self._directory = manifest.directory / source.name
        self._preview_path = manifest.directory / f"{source.name}_preview.mp4"
        self._settings = ""
        if not options.overwrite:
            files = itertools.chain(
                self._iter_output_files(source.frame_count), [(self._preview_path, source.get_frame_info(0).digest)]
            )
            check_no_conflicts(
                [path for path, digest in files if path.exists() and not self._is_output_of(path, digest)]
            )

    def _get_output_path(self, index: int, output: Output) -> Path:
        return self._directory / f"{self._source.get_frame_info(index).stem}{output.suffix}"

    def _iter_output_files(self, frame_count: int) -> Iterator[tuple[Path, str]]:
        """Yield the path of each output of the first `frame_count` frames, and the digest of its input."""
        for index, output in itertools.product(range(frame_count), self._outputs):
            yield self._get_output_path(index, output), self._source.get_frame_info(index).digest

    def _is_output_of(self, path: Path, input_digest: str) -> bool:
        return path.exists() and self._manifest.get_input_digest(path) == input_digest

    def _compute_fingerprint(self, frame_count: int) -> str:
        fingerprint = hashlib.sha256(self._settings.encode())
        for index in range(frame_count):
            fingerprint.update(self._source.get_frame_info(index).digest.encode())
        return fingerprint.hexdigest()

    def _load_checkpoint(self) -> Checkpoint:
        """Return the stored checkpoint if its settings, inputs and outputs still hold. Otherwise reset it."""
        checkpoint = read_checkpoint(self._directory)
        if not (
            checkpoint.frame_count <= self._source.frame_count
            and checkpoint.fingerprint == self._compute_fingerprint(checkpoint.frame_count)
            and all(self._is_output_of(*file) for file in self._iter_output_files(checkpoint.frame_count))
        ):
            if checkpoint.frame_count:
                logger.info("The input, settings or outputs of %s have changed. Starting again.", self._source.name)
            checkpoint = Checkpoint()
            write_checkpoint(self._directory, checkpoint)  # The frames that the old one describes will be replaced.
        return checkpoint

    def _iter_results(self, predictor: Predictor, start: Checkpoint) -> Iterator[tuple[JobResult, Checkpoint]]:
        """Yield each remaining frame's result, and the checkpoint that holds once that result is written."""
        temporal_filter = TemporalFilter(start.filter_state)
        frames = prefetch_items(self._source.iter_frames(start.frame_count))
        for index, image in enumerate(frames, start.frame_count):
            prediction = predictor.predict_batch([image], [None])[0]
            if self._options.deflicker:
                prediction = temporal_filter.filter_frame(image, prediction)
            frame = self._source.get_frame_info(index)
            job = PredictionJob(frame.path, self._directory / frame.stem, None)
            yield JobResult(job, image, prediction), Checkpoint(index + 1, temporal_filter.state)

    def _write_frame(self, item: tuple[JobResult, Checkpoint]) -> Checkpoint:
        result, checkpoint = item
        write_outputs(
            result, self._outputs, self._manifest, self._source.get_frame_info(checkpoint.frame_count - 1).digest
        )
        return checkpoint

    def _save_checkpoint(self, checkpoint: Checkpoint) -> None:
        checkpoint.fingerprint = self._compute_fingerprint(checkpoint.frame_count)
        write_checkpoint(self._directory, checkpoint)

    def _write_frames(self, predictor: Predictor, start: Checkpoint) -> Checkpoint:
        progress = ProgressBar(f"Predicting {self._source.name}", self._source.frame_count, start.frame_count)
        checkpoint = start
        last_save_time = time.monotonic()
        try:
            for checkpoint in prefetch_map(self._write_frame, self._iter_results(predictor, start)):
                if time.monotonic() - last_save_time >= CHECKPOINT_INTERVAL_SECONDS:
                    self._save_checkpoint(checkpoint)
                    last_save_time = time.monotonic()
                progress.advance()
        finally:
            self._save_checkpoint(checkpoint)
        return checkpoint

    def _write_preview(self, frame_count: int) -> None:
        self._manifest.record_output(self._preview_path, self._source.get_frame_info(0).digest)
        normal_paths = [self._get_output_path(index, self._outputs[0]) for index in range(frame_count)]
        write_preview(self._preview_path, self._source, normal_paths, self._options.axis_convention)

    def _remove_stale_frames(self, frame_count: int) -> None:
        """Delete what a longer input of the same name left, which would otherwise continue the new sequence."""
        current_paths = {path for path, _ in self._iter_output_files(frame_count)}
        first_stem = self._source.get_frame_info(0).stem
        patterns = {re.sub(r"\d+", "#", first_stem + output.suffix) for output in self._outputs}
        for path in set(self._directory.iterdir()) - current_paths:
            if re.sub(r"\d+", "#", path.name) in patterns and self._manifest.contains_output(path):
                path.unlink()

    def predict_frames(self, predictor: Predictor) -> VideoResult:
        """Write the frames that an earlier run has not completed, and then the preview."""
        options = dataclasses.replace(self._options, overwrite=False)
        self._settings = repr([__version__, options, _describe_model(predictor)])
        remove_partial_files(self._manifest.directory)
        remove_partial_files(self._directory)
        start = self._load_checkpoint()
        preview_key = f"{self._source.frame_count} {self._source.frame_rate}"
        is_finished = start.preview_key == preview_key
        checkpoint = start if is_finished else self._write_frames(predictor, start)
        if not checkpoint.frame_count:
            raise UserError(f"No frame of {self._source.get_frame_info(0).path} could be decoded.")
        if self._options.overwrite:
            self._remove_stale_frames(checkpoint.frame_count)
        has_codecs = importlib.util.find_spec("av") is not None
        if not has_codecs:
            logger.warning("No preview video was written: %s", get_install_advice("av"))
        elif not (is_finished and self._preview_path.exists()):
            self._write_preview(checkpoint.frame_count)
            self._save_checkpoint(dataclasses.replace(checkpoint, preview_key=preview_key))
        if self._source.truncation_error:
            raise UserError(f"{self._source.truncation_error} Its first {checkpoint.frame_count} frames were written.")
        first_frame_path = self._get_output_path(0, self._outputs[0])
        preview_path = self._preview_path if has_codecs else None
        return VideoResult(checkpoint.frame_count, start.frame_count, first_frame_path, preview_path)


def run_videos(predictor: Predictor, runs: Sequence[VideoRun], failures: list[str]) -> Iterator[VideoResult]:
    """Yield the result of each run that succeeds, and append the error of each other one to `failures`."""
    for run in runs:
        try:
            yield run.predict_frames(predictor)
        except UserError as error:
            failures.append(str(error))


def predict_video(
    predictor: Predictor, source: FrameSource, output_directory: Path, options: VideoOptions | None = None
) -> VideoResult:
    """Write numbered normal maps and a preview video. If an earlier call was interrupted, continue it.

    Args:
        predictor: The result of `load_predictor`.
        source: The result of `open_frame_source`.
        output_directory: Receives the directory `<source.name>` and the file `<source.name>_preview.mp4`.
        options: The output formats, and whether to reduce flicker.

    Returns:
        The frame count and the paths of the outputs.

    Raises:
        UserError: A frame cannot be read, a file of another origin would be replaced, or another run holds the lock.
    """
    with lock_directory(output_directory):
        run = VideoRun(source, OutputManifest(output_directory), options or VideoOptions())
        return run.predict_frames(predictor)
