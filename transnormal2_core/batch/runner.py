"""Running a predictor over many files, while other threads read the next image and write the last outputs."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import UserError
from ..imaging import image_io, photos
from ..predictors.base import Predictor
from ..predictors.prediction import Prediction
from ..runtime.prefetch import prefetch_map
from ..runtime.progress import ProgressBar
from .geometry import GeometryInputs, GeometryOptions
from .inputs import PredictionJob, is_supported_image
from .output_manifest import OutputManifest, check_no_conflicts
from .outputs import JobResult, Output


@dataclass
class _LoadedJob:
    job: PredictionJob
    image: np.ndarray
    mask: np.ndarray | None
    geometry_inputs: GeometryInputs | None


def check_replaceable(jobs: Iterable[PredictionJob], outputs: Sequence[Output], manifest: OutputManifest) -> None:
    """Raise if a job would replace a file that was not written from the same image."""
    conflicting_paths = [
        path
        for job in jobs
        if is_supported_image(job.image_path)
        for path in (job.get_output_path(output.suffix) for output in outputs)
        if path.exists() and manifest.get_input_digest(path) != job.input_digest
    ]
    check_no_conflicts(conflicting_paths)


def check_depth_files_kept(jobs: Sequence[PredictionJob], outputs: Sequence[Output]) -> None:
    """Raise if an output would replace a sensor's depth file, which --overwrite does not allow either."""
    depth_paths = {job.depth_path for job in jobs if job.depth_path}
    for job in jobs if depth_paths else []:
        for output in outputs:
            if (path := job.get_output_path(output.suffix)) in depth_paths:
                raise UserError(f"The output {path} would replace the sensor's depth. Choose another --out.")


def _load_job(job: PredictionJob, geometry_options: GeometryOptions | None, failures: list[str]) -> _LoadedJob | None:
    try:
        image = photos.read_photo(job.image_path)
        mask = image_io.read_mask(job.mask_path) if job.mask_path else None
        geometry_inputs = geometry_options.load_inputs(job, image.shape[:2]) if geometry_options else None
        return _LoadedJob(job, image, mask, geometry_inputs)
    except (UserError, OSError) as error:
        failures.append(str(error))
        return None


def _iter_batches(loaded_jobs: Iterable[_LoadedJob], max_pixel_count: int) -> Iterator[list[_LoadedJob]]:
    """Group consecutive images of one size. A batch of more than one image has at most `max_pixel_count` pixels."""
    batch: list[_LoadedJob] = []
    for loaded in loaded_jobs:
        pixel_count = (len(batch) + 1) * loaded.image.size // 3
        if batch and (loaded.image.shape != batch[0].image.shape or pixel_count > max_pixel_count):
            yield batch
            batch = []
        batch.append(loaded)
    if batch:
        yield batch


def _predict_batch(
    predictor: Predictor, batch: list[_LoadedJob], failures: list[str]
) -> Iterator[tuple[_LoadedJob, Prediction]]:
    try:
        predictions = predictor.predict_batch([loaded.image for loaded in batch], [loaded.mask for loaded in batch])
    except UserError as error:
        if len(batch) == 1:
            failures.append(f"{batch[0].job.image_path}: {error}")
        else:  # Single images need less memory, and isolate the one that fails.
            for loaded in batch:
                yield from _predict_batch(predictor, [loaded], failures)
    else:
        yield from zip(batch, predictions, strict=True)


def write_outputs(
    result: JobResult, outputs: Sequence[Output], manifest: OutputManifest, input_digest: str | None = None
) -> None:
    """`input_digest` replaces the job's own, for a caller that has already hashed the input."""
    for output in outputs:
        path = result.job.get_output_path(output.suffix)
        manifest.record_output(path, input_digest or result.job.input_digest)
        output.write(path, result)


def run_jobs(
    predictor: Predictor,
    jobs: Sequence[PredictionJob],
    outputs: Sequence[Output],
    manifest: OutputManifest,
    geometry_options: GeometryOptions | None = None,
) -> list[str]:
    """Write `outputs` for every job, and return an error message for each job that failed."""
    failures: list[str] = []

    def finish_job(item: tuple[_LoadedJob, Prediction]) -> None:
        loaded, prediction = item
        result = JobResult(loaded.job, loaded.image, prediction)
        try:
            if loaded.geometry_inputs:
                result.geometry = loaded.geometry_inputs.reconstruct(prediction, loaded.mask)
        except UserError as error:
            failures.append(f"{loaded.job.image_path}: {error}")
        else:
            write_outputs(result, outputs, manifest)

    load_job = functools.partial(_load_job, geometry_options=geometry_options, failures=failures)
    loaded_jobs = filter(None, prefetch_map(load_job, jobs))
    batches = _iter_batches(loaded_jobs, predictor.max_batch_pixels)
    results = (result for batch in batches for result in _predict_batch(predictor, batch, failures))
    progress = ProgressBar("Predicting", len(jobs))
    for _ in prefetch_map(finish_job, results):
        progress.advance()
    return failures
