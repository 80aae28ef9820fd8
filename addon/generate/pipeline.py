"""The jobs that generate a dataset and fine-tune a model on it."""

import dataclasses
import functools
from contextlib import closing
from pathlib import Path

import bpy

from datagen.run.pool import start_worker
from transnormal2_core.dataset import storage
from transnormal2_core.service.messages import GenerateRequest, ModelWorker, PredictorOptions, TrainReply, TrainRequest

from .. import paths, preferences, worker_client
from ..jobs import JobGenerator
from ..properties import DatasetSettings, get_dataset_settings
from . import recipes, thumbnail


def _describe_model_worker() -> ModelWorker:
    selection = preferences.get_model_selection()
    arguments, environment = worker_client.build_service_command(selection.interpreter)
    options = PredictorOptions(model=selection.model, device=preferences.get_device(), domain="auto")
    return ModelWorker(arguments=arguments, environment=environment, options=options)


def generate_dataset(scene: bpy.types.Scene, selects_hard_scenes: bool = False) -> JobGenerator:
    settings = get_dataset_settings(scene)
    directory = paths.resolve_directory(settings.folder)
    recipe = recipes.prepare_dataset(scene, directory)
    request = GenerateRequest(
        command="generate",
        recipe=dataclasses.asdict(recipe),
        output_directory=str(directory),
        device=settings.device,
        has_random_seed=settings.use_random_seed,
    )
    if selects_hard_scenes:
        request["hard_for"] = _describe_model_worker()
    start_process = functools.partial(start_worker, opencv_interpreter=preferences.find_engine_interpreter())
    with closing(worker_client.run_in_new_worker(start_process, request)) as pending_reply:
        for status_update in pending_reply:
            if status_update and (sample_key := status_update.pop("note", "")):
                thumbnail.load_thumbnail(storage.get_field_path(directory, sample_key, "rgb.png"))
            yield status_update
    seed = storage.read_manifest(directory)["seed"]
    return f"{recipe.scenes * recipe.views} samples are in {directory} (seed {seed})"


def get_model_directory(settings: DatasetSettings) -> Path:
    """Return where Fine-Tune writes: beside the dataset, with the step count in the name."""
    directory = paths.resolve_directory(settings.folder)
    return directory.with_name(f"{directory.name}-model-{settings.steps}")


def fine_tune_model(settings: DatasetSettings) -> JobGenerator:
    selection = preferences.get_model_selection(for_training=True)
    output_directory = get_model_directory(settings)
    request = TrainRequest(
        command="train",
        dataset_directory=str(paths.resolve_directory(settings.folder)),
        output_directory=str(output_directory),
        # After Use This Model, the selected model is this run's own output, and cannot also be its starting point.
        model="lite" if Path(selection.model) == output_directory else selection.model,
        step_count=settings.steps,
    )
    start_process = functools.partial(worker_client.start_service, selection.interpreter)
    reply: TrainReply = yield from worker_client.run_in_new_worker(start_process, request)
    return " ".join([*reply["summary"], f"The model is in {output_directory}"])
