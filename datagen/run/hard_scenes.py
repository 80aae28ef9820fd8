"""`generate --hard-for`: selecting the scenes whose glass a model gets most wrong, from cheap previews."""

import dataclasses
import logging
import math
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import cast

from transnormal2_core.dataset import storage
from transnormal2_core.errors import UserError
from transnormal2_core.runtime.worker_process import Message, WorkerProcess, is_final_reply, send_status
from transnormal2_core.service.messages import (
    MODEL_WORKER_ARGUMENTS,
    LoadRequest,
    ModelWorker,
    PredictorOptions,
    ScoreReply,
    ScoreRequest,
)
from transnormal2_core.version import __version__

from ..recipe import Recipe
from . import launcher
from .manifest import build_manifest

logger = logging.getLogger(__name__)

CANDIDATES_PER_SCENE = 3
_PREVIEW_DIRECTORY = ".previews"  # In the dataset's directory, so that an interrupted selection resumes.
_PREVIEW_SIDE = 160  # By area.
_PREVIEW_SAMPLES_PER_PIXEL = 4
_MIN_SIDE = 16
_POLL_INTERVAL_SECONDS = 0.05


def describe_model_worker(model: str, render_device: str) -> ModelWorker:
    """Return a worker on this Python. It uses a GPU if it can, unless `render_device` is "cpu"."""
    options = PredictorOptions(model=model, device="cpu" if render_device == "cpu" else "auto", domain="auto")
    return ModelWorker(arguments=[sys.executable, *MODEL_WORKER_ARGUMENTS], environment={}, options=options)


def create_preview_recipe(recipe: Recipe, scene_indices: Sequence[int]) -> Recipe:
    """Return the recipe of a small, noisy copy of each scene's first view."""
    scale = 1 if recipe.own_size else min(1, _PREVIEW_SIDE / math.sqrt(recipe.width * recipe.height))
    width, height = (max(_MIN_SIDE, round(side * scale)) for side in (recipe.width, recipe.height))
    intrinsics = tuple(value * scale for value in recipe.camera.intrinsics)
    return dataclasses.replace(
        recipe,
        scenes=len(scene_indices),
        scene_indices=tuple(scene_indices),
        views=1,
        width=width,
        height=height,
        quality="draft",
        samples=_PREVIEW_SAMPLES_PER_PIXEL,
        variants=(),
        camera=dataclasses.replace(recipe.camera, intrinsics=intrinsics),
    )


def rank_scenes(errors: Mapping[int, float], stages: Mapping[int, str]) -> list[int]:
    """Return the scene indices, worst first within each stage. Any prefix has about the stages' own proportions."""
    indices_by_stage = defaultdict(list)
    for scene_index in sorted(errors, key=lambda index: -errors[index]):
        indices_by_stage[stages[scene_index]].append(scene_index)
    quantiles = {
        scene_index: (rank + 0.5) / len(indices)
        for indices in indices_by_stage.values()
        for rank, scene_index in enumerate(indices)
    }
    return sorted(quantiles, key=lambda index: (quantiles[index], index))


def _call_model_worker(model_worker: ModelWorker, request: Mapping[str, object]) -> Message:
    """Return the reply of a new worker. It then exits, so that the model holds no memory while Cycles renders."""
    with closing(WorkerProcess(model_worker["arguments"], model_worker["environment"])) as worker:
        worker.send_request({**request, "version": __version__})
        while True:
            for message in worker.poll_messages(math.inf):
                if "error" in message:
                    raise UserError(f"--hard-for {model_worker['options']['model']}: {message['error']}")
                if is_final_reply(message):
                    return message
                send_status(message["status"], message.get("progress"))
            time.sleep(_POLL_INTERVAL_SECONDS)


def _rank_candidates(
    recipe: Recipe, directory: Path, options: launcher.WorkerOptions, model_worker: ModelWorker, adopt_seed: bool
) -> list[int]:
    """Render the previews that `recipe` describes into `directory`, and return its scene indices, hardest first."""
    _call_model_worker(model_worker, LoadRequest(command="load", options=model_worker["options"]))
    try:
        build_manifest(recipe, directory, adopt_seed)
    except UserError:  # An interrupted run with other settings left its previews.
        shutil.rmtree(directory, ignore_errors=True)
    logger.info("Rendering previews of %d candidate scenes.", recipe.scenes)
    launcher.render_missing_samples(recipe, directory, options, adopt_seed=adopt_seed)
    logger.info("Scoring the previews.")
    request = ScoreRequest(command="score", options=model_worker["options"], dataset_directory=str(directory))
    errors = dict(cast(ScoreReply, _call_model_worker(model_worker, request))["glass_errors"])
    stages = {
        index: storage.read_meta(directory, storage.format_sample_key(index, 0))["stage"]
        for index in recipe.scene_indices
    }
    return rank_scenes({index: errors[index] for index in stages}, stages)


@contextmanager
def select_hard_scenes(
    recipe: Recipe, root: Path, options: launcher.WorkerOptions, model_worker: ModelWorker, adopt_seed: bool
) -> Iterator[Recipe]:
    """Yield `recipe` with its seed and its `scene_indices` set. Scenes that `root` has already selected are kept.

    The previews are deleted if the block succeeds.
    """
    if recipe.blend and not recipe.surface:
        raise UserError("--hard-for selects among scenes, but a .blend without --surface is one scene.")
    if recipe.scene_indices:
        raise UserError("--hard-for selects the scenes, so the recipe cannot set 'scene_indices'.")
    manifest = build_manifest(dataclasses.replace(recipe, scenes=1), root, adopt_seed)
    selected = tuple(manifest["recipe"]["scene_indices"])
    has_dataset = (root / storage.MANIFEST_NAME).exists()
    if has_dataset and not selected:
        raise UserError(f"{root} was made without --hard-for. Generate into another --out.")
    recipe = dataclasses.replace(recipe, seed=manifest["seed"])
    directory = root / _PREVIEW_DIRECTORY
    if (missing_count := recipe.scenes - len(selected)) > 0:
        first_index = max([CANDIDATES_PER_SCENE * len(selected), *(index + 1 for index in selected)])
        candidates = range(first_index, first_index + CANDIDATES_PER_SCENE * missing_count)
        preview_recipe = create_preview_recipe(recipe, candidates)
        ranking = _rank_candidates(preview_recipe, directory, options, model_worker, adopt_seed and not has_dataset)
        selected += tuple(sorted(ranking[:missing_count]))
        recipe = dataclasses.replace(recipe, seed=storage.read_manifest(directory)["seed"])
    yield dataclasses.replace(recipe, scene_indices=selected)
    shutil.rmtree(directory, ignore_errors=True)
