"""Submit a recipe to Slurm as a job array, with one shard for each task."""

import dataclasses
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from transnormal2_core.dataset import storage
from transnormal2_core.errors import UserError
from transnormal2_core.runtime.logs import log_to_terminal

from ..recipe import Recipe
from . import launcher, summary
from .launcher import WorkerOptions
from .manifest import build_manifest, remove_manifest_if_empty, write_manifest
from .pool import WorkerPool
from .sharding import Shard

_DEFAULTS: dict[str, int | str] = {"tasks": 4, "wait": 0, "job_name": "transnormal2", "cpus_per_task": 4, "time": 240}
_MAX_TASK_COUNT = 10_000


@dataclass(frozen=True)
class SlurmOptions:
    task_count: int
    wait: bool
    executor_parameters: dict[str, int | str]  # For submitit's `SlurmExecutor.update_parameters`.


def parse_slurm_options(assignments: Iterable[str]) -> SlurmOptions:
    """Parse the KEY=VALUE arguments of --slurm."""
    parameters = dict(_DEFAULTS)
    for assignment in assignments:
        key, separator, value = assignment.partition("=")
        if not separator:
            raise UserError(f"--slurm takes KEY=VALUE, as in partition=gpu, got '{assignment}'.")
        parameters[key.replace("-", "_")] = int(value) if value.isdecimal() else value
    task_count = parameters.pop("tasks")
    if not isinstance(task_count, int) or not 1 <= task_count <= _MAX_TASK_COUNT:
        raise UserError(f"--slurm tasks=N must be an integer from 1 to {_MAX_TASK_COUNT:,}, got {task_count}.")
    wait = parameters.pop("wait")
    return SlurmOptions(task_count, bool(wait), parameters)


def _create_dataset(recipe: Recipe, root: Path, timeout_seconds: float, adopt_seed: bool) -> Recipe:
    """Verify the inputs and write the manifest before the job is queued. Return `recipe` with the dataset's seed."""
    manifest = build_manifest(recipe, root, adopt_seed)
    with closing(WorkerPool(timeout_seconds, use_bundled_ocio=not recipe.blend)) as pool:
        launcher.verify_inputs(pool, recipe, root, manifest)
    return dataclasses.replace(recipe, seed=write_manifest(root, recipe, manifest, None, adopt_seed)["seed"])


def _run_task(recipe: Recipe, root: Path, worker_options: WorkerOptions, shard: Shard) -> None:
    with log_to_terminal():
        launcher.generate_dataset(recipe, root, worker_options, shard)


def submit_job_array(
    recipe: Recipe, root: Path, worker_options: WorkerOptions, options: SlurmOptions, adopt_seed: bool = False
) -> None:
    import submitit
    from submitit.core.utils import FailedJobError, UncompletedJobError

    root = root.resolve()
    is_new_dataset = not (root / storage.MANIFEST_NAME).exists()
    recipe = _create_dataset(recipe, root, worker_options.timeout_seconds, adopt_seed)
    log_directory = root / ".slurm"
    shards = [Shard(index, options.task_count) for index in range(options.task_count)]
    try:
        executor = submitit.SlurmExecutor(folder=log_directory)
        executor.update_parameters(**options.executor_parameters)
        with executor.batch():
            jobs = [executor.submit(_run_task, recipe, root, worker_options, shard) for shard in shards]
    except (RuntimeError, ValueError, FailedJobError) as error:
        if is_new_dataset:
            remove_manifest_if_empty(root)
        raise UserError(f"Slurm rejected the job: {error}") from error
    job_id = jobs[0].job_id.partition("_")[0]
    print(f"Submitted job {job_id} with {len(jobs)} task(s) and seed {recipe.seed}. Logs: {log_directory}", flush=True)
    if options.wait:
        try:
            for job in jobs:
                job.result()
        except UncompletedJobError as error:
            raise UserError(f"A task failed. Submit the same command again to resume.\n{error}") from error
        summary.write_summary(root)
