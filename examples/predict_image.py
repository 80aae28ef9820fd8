"""Predict the normals of one image, save them, and print what the model reports about the image.

Usage: python examples/predict_image.py photo.png normals.png
"""

import argparse
from pathlib import Path

from transnormal2_core import load_predictor
from transnormal2_core.imaging.image_io import write_normals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path)
    parser.add_argument("output", type=Path, help=".png, .exr or .npy")
    options = parser.parse_args()

    predictor = load_predictor("lite")
    prediction = predictor(options.image)
    write_normals(options.output, prediction.normal)

    if prediction.transparent is not None and prediction.expected_error is not None:
        print(f"Glass: {prediction.transparent.mean():.1%} of the pixels")
        print(f"Expected error: {prediction.expected_error.mean():.1f} degrees")


if __name__ == "__main__":
    main()
