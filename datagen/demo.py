"""Render a few unseen scenes, predict their normals, and write a report.

example:
  transnormal2 demo --out demo
"""

import argparse
from pathlib import Path

# The bundled model was not trained on this seed.
_GENERATE_OPTIONS = ("--seed", "2026", "--scenes", "4", "--views", "1", "--size", "448x448", "--quality", "draft")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("demo"), metavar="DIR", help="default: demo")


def run(options: argparse.Namespace) -> int:
    from transnormal2_core import cli
    from transnormal2_core.evaluation import report

    report.check_report_directory(options.out)
    dataset_directory = str(options.out / "scenes")
    generate_status = cli.main(["generate", "--out", dataset_directory, *_GENERATE_OPTIONS])
    return generate_status or cli.main(["evaluate", dataset_directory, "--report", str(options.out)])
