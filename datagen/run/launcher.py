"""Turn a recipe into a dataset: find the missing views, distribute them to workers, and report the result."""

import dataclasses
import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from transnormal2_core.dataset import storage
from transnormal2_core.dataset.schema import Manifest
from transnormal2_core.errors import UserError
from transnormal2_core.runtime.progress import ProgressBar
from transnormal2_core.runtime.system import get_cpu_count
from transnormal2_core.runtime.worker_process import Message

from .. import stereo
from ..recipe import Recipe
from . import summary
from .manifest import add_dependencies, build_manifest, remove_manifest_if_empty, write_manifest
from .messages import DescribeReply, InspectReply, InspectRequest, RenderRequest
from .pool import DEFAULT_TIMEOUT_SECONDS, WorkerPool
from .sharding import Shard, find_missing_views, remove_shard_partial_files

logger = logging.getLogger(__name__)

_MAX_WORKER_COUNT = 256
_MAX_DEFAULT_WORKER_COUNT = 16  # Each needs about 1 GB. With more cores, each worker gets more threads.
# A worker builds scenes and writes files on the CPU, so one alone leaves its GPU idle for much of each sample.
_DEFAULT_WORKERS_PER_GPU = 4
# A run's final jobs get more threads than their share, to use the cores of the workers that have finished.
_FINAL_JOBS_PER_WORKER = 2
_FINAL_THREAD_FACTOR = 4
# These two bound a job's memory, and the work that a crash loses.
_MAX_JOB_VIEW_COUNT = 8
_MAX_JOB_PIXEL_COUNT = 8_000_000
_MAX_CONSECUTIVE_FAILURES = 3
_MAX_LISTED_FAILURES = 10
_ENTIRE_DATASET = Shard()


@dataclass(frozen=True)
class WorkerOptions:
    """How to render. None of these options changes the labels."""

    device: str = "auto"
    worker_count: int | None = None  # None starts several for each GPU, or one for each core.
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS

    def __post_init__(self) -> None:
        if self.worker_count is not None and not 1 <= self.worker_count <= _MAX_WORKER_COUNT:
            raise UserError(f"--workers must be between 1 and {_MAX_WORKER_COUNT}, got {self.worker_count}.")
        if not self.timeout_seconds > 0:
            raise UserError(f"--timeout must be greater than 0 seconds, got {self.timeout_seconds}.")


def make_missing_dependencies_error(source: str, missing: Iterable[str]) -> UserError:
    heading = f"{source} cannot be rendered as it was saved. These dependencies are not available:"
    advice = (
        "Restore the files and bake the drivers and simulations, or pass --allow-missing (Allow Missing in the panel)."
    )
    return UserError("\n  ".join([heading, *missing]) + f"\n{advice}")


def verify_inputs(pool: WorkerPool, recipe: Recipe, root: Path, manifest: Manifest) -> Manifest:
    """Return `manifest` with the digests of the inputs' dependencies. Raise if any is missing or has changed."""
    if "sensor" in recipe.variants:
        stereo.require_opencv()
    if not (recipe.blend or recipe.assets):
        return manifest
    report = cast(InspectReply, pool.send_request(InspectRequest(command="inspect", recipe=dataclasses.asdict(recipe))))
    if report["missing"] and not recipe.allow_missing:
        raise make_missing_dependencies_error(recipe.blend or recipe.assets, report["missing"])
    manifest = add_dependencies(manifest, root, report["files"], report["missing"])
    for note in report["notes"]:
        logger.info(note)
    for dependency in report["missing"]:
        logger.warning("Rendering without the %s", dependency)
    return manifest


def choose_worker_count(options: WorkerOptions, gpu_count: int, view_count: int) -> int:
    if gpu_count:
        default_count = gpu_count * max(1, min(_DEFAULT_WORKERS_PER_GPU, get_cpu_count() // gpu_count))
    else:
        default_count = min(get_cpu_count(), _MAX_DEFAULT_WORKER_COUNT)
    return max(1, min(view_count, options.worker_count or default_count))


def _log_configuration(capabilities: DescribeReply, worker_count: int, seed: int) -> None:
    devices = f"{capabilities['gpu_count']} GPU(s)" if capabilities["gpu_count"] else "the CPU"
    logger.info(
        "Blender %s on %s, %d worker(s), seed %d.", capabilities["blender_version"], devices, worker_count, seed
    )
    if not capabilities["has_denoiser"]:
        logger.info("This Blender has no denoiser, so it renders several times as many samples per pixel.")


def plan_jobs(
    missing_views: dict[int, list[int]], pixel_count: int, worker_count: int
) -> Iterator[tuple[int, list[int], int]]:
    """Yield each job's scene index, view indices and thread count. The jobs are small enough to occupy all workers."""
    views_per_worker = math.ceil(sum(map(len, missing_views.values())) / worker_count)
    job_size = max(1, min(_MAX_JOB_VIEW_COUNT, _MAX_JOB_PIXEL_COUNT // pixel_count, views_per_worker))
    remaining_count = sum(math.ceil(len(view_indices) / job_size) for view_indices in missing_views.values())
    cpu_count = get_cpu_count()
    for scene_index, view_indices in missing_views.items():
        for start in range(0, len(view_indices), job_size):
            is_final = remaining_count <= _FINAL_JOBS_PER_WORKER * worker_count
            thread_count = min(
                cpu_count, math.ceil(cpu_count / worker_count) * (_FINAL_THREAD_FACTOR if is_final else 1)
            )
            yield scene_index, view_indices[start : start + job_size], thread_count
            remaining_count -= 1


def _report_results(results: Iterable[tuple[RenderRequest, Message]], progress: ProgressBar) -> None:
    """Raise at the end if any job failed, or as soon as `_MAX_CONSECUTIVE_FAILURES` have."""
    failures = []
    consecutive_failure_count = 0
    progress.advance(0)
    for job, reply in results:
        if "error" in reply:
            failures.append(f"scene {job['scene']}: {reply['error']}")
            consecutive_failure_count += 1
            if consecutive_failure_count >= _MAX_CONSECUTIVE_FAILURES:
                break
        else:
            consecutive_failure_count = 0
            progress.advance(len(job["views"]), storage.format_sample_key(job["scene"], job["views"][-1]))
    if failures:
        heading = f"{progress.total_count - progress.completed_count} samples are missing. Run again to resume."
        raise UserError("\n  ".join([heading, *failures[:_MAX_LISTED_FAILURES]]))


def render_missing_samples(
    recipe: Recipe, root: Path, options: WorkerOptions, shard: Shard = _ENTIRE_DATASET, adopt_seed: bool = False
) -> tuple[int, int]:
    """Return the number of samples in `shard`, and how many of them `root` lacked.

    With `adopt_seed`, a stored seed replaces the recipe's.
    """
    root = root.resolve()
    manifest = build_manifest(recipe, root, adopt_seed)
    recipe = dataclasses.replace(recipe, scene_indices=tuple(manifest["recipe"]["scene_indices"]))
    missing_views = find_missing_views(recipe, root, shard)
    missing_count = sum(map(len, missing_views.values()))
    total_count = shard.count_views(recipe)
    with ExitStack() as cleanup:
        pool = cleanup.enter_context(closing(WorkerPool(options.timeout_seconds, use_bundled_ocio=not recipe.blend)))
        manifest = verify_inputs(pool, recipe, root, manifest)
        capabilities = pool.query_capabilities(options.device)
        manifest = write_manifest(root, recipe, manifest, capabilities, adopt_seed)
        recipe = dataclasses.replace(recipe, seed=manifest["seed"])
        remove_shard_partial_files(recipe, root, shard)
        if shard.count == 1:
            cleanup.callback(remove_manifest_if_empty, root)
        worker_count = choose_worker_count(options, capabilities["gpu_count"], missing_count)
        device_count = max(1, capabilities["gpu_count"])
        _log_configuration(capabilities, worker_count, recipe.seed)
        recipe_table = dataclasses.asdict(dataclasses.replace(recipe, scene_indices=()))  # A job names its scene.
        jobs = (
            RenderRequest(
                command="render",
                recipe=recipe_table,
                scene=scene_index,
                views=views,
                device=options.device,
                threads=threads,
                workers_per_device=math.ceil(worker_count / device_count),
                output_directory=str(root),
                recipe_id=manifest["recipe_id"],
            )
            for scene_index, views, threads in plan_jobs(missing_views, recipe.width * recipe.height, worker_count)
        )
        progress = ProgressBar("Rendering", total_count, total_count - missing_count)
        _report_results(pool.run_jobs(jobs, worker_count, device_count), progress)
    return total_count, missing_count


def generate_dataset(
    recipe: Recipe, root: Path, options: WorkerOptions, shard: Shard = _ENTIRE_DATASET, adopt_seed: bool = False
) -> None:
    """Call `render_missing_samples`, then write the dataset's summary and print the result."""
    root = root.resolve()
    total_count, missing_count = render_missing_samples(recipe, root, options, shard, adopt_seed)
    summary.write_summary(root)
    summary_files = f"{summary.CONTACT_SHEET_NAME} and {summary.STATISTICS_NAME}"
    print(f"{total_count} samples in {root} ({missing_count} new). See {summary_files} there.")
