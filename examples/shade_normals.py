"""Render a photograph's geometry as gray clay under a directional light.

Usage: python examples/shade_normals.py photo.png shaded.png --light -1 1 1
"""

import argparse
import logging
from pathlib import Path

import numpy as np
from PIL import Image

from transnormal2_core import load_predictor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--light", type=float, nargs=3, default=(-1, 1, 1), help="x right, y up, z toward the viewer")
    options = parser.parse_args()

    logging.getLogger("transnormal2_core").setLevel(logging.ERROR)  # No status messages.
    normals = load_predictor("lite")(options.image).normal

    light_direction = np.array(options.light) / np.linalg.norm(options.light)
    irradiance = 0.05 + 0.95 * np.clip(normals @ light_direction, 0, 1)
    Image.fromarray((255 * irradiance ** (1 / 2.2)).astype(np.uint8)).save(options.output)
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()
