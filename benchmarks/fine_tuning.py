"""The figures of docs/training.md: what fine-tuning with the default settings gains, forgets and costs.

For each task, `train` runs on 200 views of a .blend, and prints the errors on the 30 of them that it holds out. This
script adds the errors on the same parts in other positions, and on the model card's `mixed` scenes. Datasets are
rendered once and kept in the cache.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from datagen.recipe import load_recipe
from datagen.run import launcher
from transnormal2_core import load_predictor
from transnormal2_core.evaluation.run import score_dataset
from transnormal2_core.evaluation.sources import create_model_source
from transnormal2_core.evaluation.tables import Table, format_table
from transnormal2_core.readers import Dataset, open_dataset
from transnormal2_core.runtime.system import get_cache_directory

from . import lite

_SCENE_SCRIPT = Path(__file__).with_name("fine_tuning_scenes.py")
_RECIPE_PATH = Path(__file__).parents[1] / "recipes" / "walkthrough-parts-data.toml"
_TUNING_TASK = "gears"  # The default settings were chosen on this task alone.
_TEST_TASKS = ("chess", "conveyor")
_TRAINING_VIEW_COUNT = 200
_TEST_VIEW_COUNT = 16
_REGIONS = ("transparent", "all")


def render_task(task: str, arrangement: int, view_count: int, seed: int) -> Path:
    """Return the directory of a dataset of the task's scene."""
    directory = get_cache_directory() / "benchmarks" / "fine-tuning"
    blend_path = directory / f"{task}-{arrangement}.blend"
    if not blend_path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, str(_SCENE_SCRIPT), task, str(blend_path), f"--arrangement={arrangement}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    dataset_directory = directory / f"{task}-{arrangement}-seed-{seed}"
    recipe = load_recipe(_RECIPE_PATH, blend=str(blend_path), views=view_count, seed=seed)
    launcher.generate_dataset(recipe, dataset_directory, launcher.WorkerOptions("cpu"))
    return dataset_directory


def measure_errors(model: str, dataset: Dataset, device: str) -> list[float | None]:
    """Return the mean angular error in degrees for each of `_REGIONS`."""
    source = create_model_source(load_predictor(model, device=device))
    scores = score_dataset(dataset, source)
    return [scores.histograms[region].compute_summary()["mean"] for region in _REGIONS]


def run_train_command(dataset_directory: Path, output_directory: str, options: argparse.Namespace) -> None:
    """Run `train` with its defaults, and print its time, which includes start-up, validation and the export."""
    arguments = ["--data", str(dataset_directory), "--out", output_directory]
    arguments += ["--model", options.model, "--device", options.device]
    start = os.times()
    subprocess.run([sys.executable, "-m", "transnormal2_core.cli", "train", *arguments], check=True)
    end = os.times()
    cpu_seconds = end.children_user + end.children_system - start.children_user - start.children_system
    print(f"Training took {end.elapsed - start.elapsed:.0f} s, and {cpu_seconds:.0f} CPU seconds.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=(_TUNING_TASK, *_TEST_TASKS), default=_TEST_TASKS)
    parser.add_argument("--mixed-scenes", type=int, default=100, metavar="N", help="score the first N `mixed` scenes")
    lite.add_model_arguments(parser)
    options = parser.parse_args()
    mixed_entries = next(entries for name, entries in lite.iter_scene_sets() if name == "mixed")
    mixed = Dataset(mixed_entries[0].image.parents[1], "generated", mixed_entries[: options.mixed_scenes])
    for task in options.tasks:
        datasets = {"parts moved": open_dataset(render_task(task, 1, _TEST_VIEW_COUNT, seed=3)), "mixed": mixed}
        table: Table = [[task, "glass before", "glass after", "all before", "all after"]]
        with tempfile.TemporaryDirectory() as output_directory:
            run_train_command(render_task(task, 0, _TRAINING_VIEW_COUNT, seed=1), output_directory, options)
            for name, dataset in datasets.items():
                before = measure_errors(options.model, dataset, options.device)
                after = measure_errors(output_directory, dataset, options.device)
                table.append([name, *(error for pair in zip(before, after, strict=True) for error in pair)])
        print(format_table(table), flush=True)


if __name__ == "__main__":
    main()
