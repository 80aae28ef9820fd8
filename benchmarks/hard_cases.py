"""Whether fine-tuning gains more from the scenes that the model gets most wrong than from random ones.

Both sets have as many scenes. Each is fine-tuned on with two seeds, and scored on other scenes.
"""

import argparse
import itertools
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from datagen.recipe import Recipe, load_recipe
from datagen.run import hard_scenes, launcher
from transnormal2_core.evaluation.tables import Table, format_table
from transnormal2_core.model_store.options import ModelOptions
from transnormal2_core.readers import open_dataset
from transnormal2_core.training.config import load_train_config
from transnormal2_core.training.trainer import Trainer

from .fine_tuning import measure_errors
from .timing import measure_seconds

_CANDIDATE_SEED = 811
_TEST_SEED = 812
_TRAINING_SEEDS = (0, 1)
_TEST_SCENE_COUNT = 24
_SIDE = 320


def create_recipe(seed: int, scene_count: int) -> Recipe:
    """A camera at any roll, as on a robot's wrist, gives the bundled model both easy and hard views."""
    settings = {"camera": {"roll": [-180, 180]}, "splits": {"val": 0, "test": 0}, "quality": "draft", "samples": 4}
    return load_recipe(None, seed=seed, scenes=scene_count, views=1, width=_SIDE, height=_SIDE, **settings)


def render_training_set(directory: Path, count: int, is_hard: bool) -> None:
    options = launcher.WorkerOptions("cpu")
    recipe = create_recipe(_CANDIDATE_SEED, count)
    with ExitStack() as cleanup:
        if is_hard:
            model_worker = hard_scenes.describe_model_worker("lite", options.device)
            recipe = cleanup.enter_context(
                hard_scenes.select_hard_scenes(recipe, directory, options, model_worker, False)
            )
        launcher.generate_dataset(recipe, directory, options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=30)
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        test_recipe = create_recipe(_TEST_SEED, _TEST_SCENE_COUNT)
        launcher.generate_dataset(test_recipe, directory / "test", launcher.WorkerOptions("cpu"))
        test_set = open_dataset(directory / "test")
        table: Table = [["scenes", "seed", "glass", "all", "data seconds", "training seconds"]]
        table.append(["none", None, *measure_errors("lite", test_set, "cpu"), None, None])
        data_seconds = {}
        for name, seed in itertools.product(("random", "hard"), _TRAINING_SEEDS):
            if name not in data_seconds:
                start_time = time.perf_counter()
                render_training_set(directory / name, options.samples, is_hard=name == "hard")
                data_seconds[name] = time.perf_counter() - start_time
            overrides = {"steps": options.steps, "seed": seed, "replay_batch_size": 0}
            config = load_train_config(True, None, overrides, is_fine_tuning=True)
            checkpoint = directory / f"{name}-{seed}"
            seconds = measure_seconds(Trainer([directory / name], checkpoint, ModelOptions(), config).run)
            table.append([name, seed, *measure_errors(str(checkpoint), test_set, "cpu"), data_seconds[name], seconds])
    print(format_table(table))


if __name__ == "__main__":
    main()
