"""Score models, or any model's saved predictions, on a dataset.

examples:
  transnormal2 evaluate data --report report
  transnormal2 evaluate data --split test --model lite --model my-model --report report
  transnormal2 evaluate data --depth
  transnormal2 evaluate cleargrasp --predictions dsine-results --axes transnormal --json scores.json
"""

import argparse
import logging
from pathlib import Path

from ..errors import UserError
from .model_options import AXIS_CONVENTIONS, add_model_arguments, load_model

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, metavar="DATASET", help="its root, a subdirectory, or a shard")
    parser.add_argument(
        "--split", choices=("all", "train", "val", "test"), help="default: all, but training images are left out"
    )
    parser.add_argument("--keys", type=Path, metavar="FILE", help="score only the samples listed here, one per line")
    parser.add_argument(
        "--predictions", type=Path, action="append", default=[], metavar="DIR", help="saved normals; may be repeated"
    )
    parser.add_argument(
        "--axes",
        choices=AXIS_CONVENTIONS,
        action="append",
        help="of the saved normals (default: opengl); once, or once for each --predictions",
    )
    parser.add_argument("--true-mask", action="store_true", help="give the model the ground-truth transparent mask")
    parser.add_argument(
        "--depth",
        action=argparse.BooleanOptionalAction,
        help="score depth completion, also on generated data (default: only where a sensor's depth is stored)",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the scores to this file")
    parser.add_argument(
        "--report", type=Path, metavar="DIR", help="write report.html, metrics.json, metrics.csv and images.csv here"
    )
    add_model_arguments(parser, allow_multiple=True)


def _pair_predictions_with_axes(directories: list[Path], axis_conventions: list[str]) -> list[tuple[Path, str]]:
    if len(axis_conventions) == 1:
        return [(directory, axis_conventions[0]) for directory in directories]
    if len(axis_conventions) != len(directories):
        raise UserError(
            f"Got {len(axis_conventions)} --axes for {len(directories)} --predictions. "
            "Give --axes once, or once for each --predictions."
        )
    return list(zip(directories, axis_conventions, strict=True))


def run(options: argparse.Namespace) -> int:
    from ..evaluation import report, sources, tables
    from ..evaluation.run import DepthMode, score_dataset
    from ..evaluation.selection import select_samples
    from ..runtime.files import write_json

    saved_predictions = _pair_predictions_with_axes(options.predictions, options.axes or ["opengl"])
    if options.report:
        report.check_report_directory(options.report)
    model_names = options.model or ([] if options.predictions else ["lite"])
    dataset, notes = select_samples(options.dataset, options.split, options.keys, model_names)
    # Missing files are reported before any model is loaded, and only one model is in memory at a time.
    file_sources = [sources.create_file_source(directory, axes, dataset) for directory, axes in saved_predictions]
    depth_mode: DepthMode = "stored" if options.depth is None else "all" if options.depth else "none"
    all_scores = [
        score_dataset(dataset, sources.create_model_source(load_model(options, name), options.true_mask), depth_mode)
        for name in model_names
    ]
    all_scores += [score_dataset(dataset, source, depth_mode) for source in file_sources]
    all_scores[0].notes += notes

    title = f"{dataset.root.name}: {len(dataset.entries)} image(s), {dataset.layout}, split: {options.split or 'all'}"
    print(f"{title}\n{tables.format_table(tables.build_region_table(all_scores))}")
    if depth_table := tables.build_depth_table(all_scores):
        print(f"\n{tables.format_table(depth_table)}")
    for warning in report.list_warnings(all_scores):
        logger.warning(warning)
    if options.json:
        write_json(options.json, report.build_metrics_json(all_scores))
    if options.report:
        report.write_report(options.report, title, all_scores)
        print(f"Report: {options.report / report.PAGE_NAME}")
    return 0
