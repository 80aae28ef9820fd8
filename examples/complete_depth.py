"""Replace a sensor's depth on glass, and print the distance of the nearest glass.

Usage: python examples/complete_depth.py photo.png depth.exr 64,64,31.5,23.5 completed.npy
"""

import argparse
from pathlib import Path

from transnormal2_core import complete_depth, load_predictor
from transnormal2_core.imaging.depth_files import read_depth, write_depth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path)
    parser.add_argument("depth", type=Path, help="the sensor's depth, aligned to the image")
    parser.add_argument("intrinsics", help="fx,fy,cx,cy in pixels, or a camera file")
    parser.add_argument("output", type=Path, help=".npy or .exr in meters, or .png in millimeters")
    options = parser.parse_args()

    prediction = load_predictor("lite")(options.image)
    depth = complete_depth(prediction, read_depth(options.depth), options.intrinsics)
    write_depth(options.output, depth)

    glass_depth = depth[prediction.transparent]
    print(f"Nearest glass: {glass_depth.min():.3f} m" if glass_depth.size else "No glass was found.")


if __name__ == "__main__":
    main()
