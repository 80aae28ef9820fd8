"""Render the training set, and train and score both candidates for the bundled model. Run it again to resume.

It is sized for a large GPU. docs/model-card.md explains the recipes.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import tomli_w

from transnormal2_core.runtime import settings
from transnormal2_core.runtime.files import write_text

PROJECT_DIRECTORY = Path(__file__).resolve().parents[1]
RECIPE_DIRECTORY = PROJECT_DIRECTORY / "recipes"
BACKBONES = {"lite-small": "facebook/dinov2-small", "lite": "facebook/dinov2-base"}  # By the name of the recipe.


def run_module(module: str, *arguments: object) -> None:
    command = [sys.executable, "-m", module, *map(str, arguments)]
    if status := subprocess.run(command, cwd=PROJECT_DIRECTORY, check=False).returncode:
        sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--models", nargs="+", choices=BACKBONES, default=list(BACKBONES))
    parser.add_argument("--scenes", type=int, metavar="N", help="default: the recipe's")
    parser.add_argument("--overrides", type=Path, metavar="FILE.toml", help="top-level training keys, as max_minutes")
    parser.add_argument("--no-scores", action="store_true", help="do not render and score the model card's scenes")
    options = parser.parse_args()
    output_directory = options.out.resolve()
    dataset = output_directory / "data"
    overrides = settings.read_toml(options.overrides) if options.overrides else {}
    data_options = ["--recipe", RECIPE_DIRECTORY / "lite-data.toml"]
    data_options += ["--scenes", options.scenes] if options.scenes else []
    run_module("transnormal2_core.cli", "generate", "--out", dataset, *data_options)
    for name in options.models:
        checkpoint = output_directory / name
        config_path = checkpoint.with_suffix(".toml")
        write_text(config_path, tomli_w.dumps(settings.read_toml(RECIPE_DIRECTORY / f"{name}.toml") | overrides))
        training_options = ["--model", BACKBONES[name], "--config", config_path]
        run_module("transnormal2_core.cli", "train", "--data", dataset, "--out", checkpoint, *training_options)
        if not options.no_scores:
            run_module("benchmarks.lite", "--model", checkpoint)


if __name__ == "__main__":
    main()
