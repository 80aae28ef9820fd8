"""Train or fine-tune a model on one or more datasets.

examples:
  transnormal2 train --data data --out my-model
  transnormal2 train --data data cleargrasp --out my-model --config my.toml --steps 2000
  accelerate launch -m transnormal2_core.cli train --data data --out big --model black-forest-labs/FLUX.2-klein-base-4B

It ends with the validation error before and after. Run the same command again to resume.
--out always holds the best weights so far.
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--data",
        type=Path,
        nargs="+",
        action="extend",
        required=True,
        metavar="DIR",
        help="datasets in any known layout",
    )
    add("--out", type=Path, required=True, metavar="DIR", help="the output directory, for the checkpoint")
    add("--model", default="lite", metavar="M", help="the starting model: lite (default), a checkpoint or a base model")
    add("--base-model", metavar="B", help="replaces the base model that the checkpoint names")
    add("--config", type=Path, metavar="FILE.toml", help="overrides the default settings; see docs/training.md")
    add("--steps", type=int, metavar="N", help="the predictor's step count; overrides the config")
    add("--overwrite", action="store_true", help="start from step 0, and replace the run or checkpoint in --out")
    add("--device", default="auto", metavar="D", help="auto (default), cpu, cuda or mps")


def run(options: argparse.Namespace) -> int:
    from ..model_store.options import ModelOptions
    from ..training.api import run_training

    model_options = ModelOptions(options.model, options.base_model, device=options.device)
    result = run_training(
        options.data,
        options.out,
        model_options,
        config_path=options.config,
        steps=options.steps,
        overwrite=options.overwrite,
    )
    if result.image_count:
        print(result.format_report())
        print(f"The best weights are in {options.out}. Use them with --model {options.out}")
    return 0
