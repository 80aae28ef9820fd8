"""Check that every sample of a generated dataset is complete and consistent.

example:
  transnormal2 check data
"""

import argparse
from pathlib import Path

from ..errors import UserError

_MAX_PRINTED_ERRORS = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, metavar="DIR")


def run(options: argparse.Namespace) -> int:
    from ..dataset.integrity import check_dataset

    sample_count, errors = check_dataset(options.dataset)
    if errors:
        print("\n".join(errors[:_MAX_PRINTED_ERRORS]))
        advice = "Delete the meta.json of each listed sample, then run the same generate command again."
        raise UserError(f"{len(errors)} error(s) in {sample_count} samples. {advice}")
    print(f"All {sample_count} samples are complete and consistent.")
    return 0
