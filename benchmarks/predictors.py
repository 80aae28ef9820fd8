"""The time of a warm prediction for each model on each device, and how far each device is from the first."""

import argparse
import functools
import time

import numpy as np

from transnormal2_core import load_predictor
from transnormal2_core.imaging import image_io, metrics
from transnormal2_core.predictors.base import convert_to_rgb_image

from .timing import measure_median_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["lite"])
    parser.add_argument("--devices", nargs="+", default=["cpu", "webgpu"])
    parser.add_argument("--image", default="docs/images/panel.jpg")
    parser.add_argument("--size", type=int, default=800)
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()
    image = image_io.to_uint8(image_io.resize_image(convert_to_rgb_image(options.image), options.size, options.size))
    for model in options.models:
        normals = []
        for device in options.devices:
            start_time = time.perf_counter()
            predictor = load_predictor(model, device=device)
            normals.append(predictor(image).normal)
            cold_seconds = time.perf_counter() - start_time
            (warm_seconds,) = measure_median_seconds([functools.partial(predictor, image)], options.repeats)
            difference = np.mean(metrics.compute_angular_errors(normals[-1], normals[0]))
            print(
                f"{predictor.description}: median {1000 * warm_seconds:.0f} ms warm, "
                f"{cold_seconds:.1f} s to load and run once, "
                f"{difference:.4f} degrees from {options.devices[0]}",
                flush=True,
            )


if __name__ == "__main__":
    main()
