"""Repeat one of the paper's studies, giving a table and, where it helps, a plot.

examples:
  transnormal2 study refiners data --out studies/refiners
  transnormal2 study vae data --out studies/vae --base-model black-forest-labs/FLUX.2-klein-base-4B
  transnormal2 study losses data --out studies/losses --model facebook/dinov2-small --config my.toml

vae, refiners, edges and spectrum score a model. losses, grm-size and lora-rank train one for each row, on the
dataset's training split, and resume when run again.
"""

import argparse
from pathlib import Path

from .model_options import add_model_arguments, load_model

# The names are listed here because the modules that implement them would slow --help down.
_REFINEMENT_STUDIES = ("refiners", "edges", "spectrum")
_ABLATION_STUDIES = ("losses", "grm-size", "lora-rank")
_MARKER_FILE_NAME = "study.txt"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("study", choices=("vae", *_REFINEMENT_STUDIES, *_ABLATION_STUDIES))
    add("dataset", type=Path, metavar="DATASET")
    add("--out", type=Path, required=True, metavar="DIR")
    add("--split", choices=("all", "train", "val", "test"), default="all", help="the split to score (default: all)")
    add(
        "--test",
        type=Path,
        metavar="DATASET",
        help="the dataset to score trained models on (default: the validation samples)",
    )
    add("--config", type=Path, metavar="FILE.toml", help="the training settings that all rows share")
    add_model_arguments(parser)


def run(options: argparse.Namespace) -> int:
    from ..evaluation import tables
    from ..readers import open_dataset
    from ..runtime.files import check_output_directory, write_text

    check_output_directory(options.out, _MARKER_FILE_NAME, "a study")
    write_text(options.out / _MARKER_FILE_NAME, "Run `transnormal2 study` again to finish or to repeat a study here.\n")
    if options.study in _ABLATION_STUDIES:
        from ..model_store.options import ModelOptions
        from ..studies import ablations

        model_options = ModelOptions(options.model, options.base_model, options.domain, device=options.device)
        test_dataset = options.test and open_dataset(options.test, options.split)
        table = ablations.run_ablation(
            options.study, options.dataset, test_dataset, options.out, model_options, options.config
        )
    elif options.study == "vae":
        from ..studies import vae

        table = vae.score_vae_round_trip(
            open_dataset(options.dataset, options.split), options.base_model, options.device
        )
    else:
        from ..studies import refinement

        dataset = open_dataset(options.dataset, options.split)
        table = refinement.STUDIES[options.study](dataset, load_model(options, options.model), options.out)
    print(tables.format_table(table))
    tables.write_csv(options.out / f"{options.study}.csv", table)
    return 0
