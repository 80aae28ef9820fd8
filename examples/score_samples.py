"""Read a dataset in any supported layout, and print the model's error on the glass of each sample.

Usage: python examples/score_samples.py data --limit 2
"""

import argparse
from pathlib import Path

from transnormal2_core import load_predictor
from transnormal2_core.imaging.metrics import compute_angular_errors
from transnormal2_core.readers import open_dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--limit", type=int, help="the number of samples to score (default: all)")
    options = parser.parse_args()

    dataset = open_dataset(options.dataset)
    predictor = load_predictor("lite")
    for entry in dataset.entries[: options.limit]:
        sample = entry.read()
        errors = compute_angular_errors(predictor(sample.get_aligned_rgb()).normal, sample.normal)
        if sample.transparent is not None and (glass_mask := sample.transparent & sample.get_valid_mask()).any():
            print(f"{dataset.get_entry_name(entry)}: {errors[glass_mask].mean():.1f} degrees on glass")


if __name__ == "__main__":
    main()
