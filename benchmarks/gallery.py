"""Draw the model card's gallery: evenly spaced scenes of `benchmarks.lite`, so that none is picked by its result."""

import argparse
from pathlib import Path

import numpy as np

from transnormal2_core import load_predictor
from transnormal2_core.imaging import axes, colormap, image_io, metrics, thumbnails
from transnormal2_core.predictors.base import Predictor
from transnormal2_core.readers import Sample

from .lite import add_model_arguments, iter_scene_sets

_ROW_COUNTS = {"mixed": 4, "benches": 1, "suzanne": 1, "interiors": 1}
_TILE_SIZE = 224


def draw_row(predictor: Predictor, sample: Sample) -> np.ndarray:
    """Return the input, normals, ground truth, error, expected error, and depth with boundaries, in a row."""
    prediction = predictor(sample.rgb)
    valid_mask = sample.get_valid_mask()
    tiles = [
        image_io.to_uint8(sample.rgb),
        axes.encode_normals(prediction.normal),
        axes.encode_normals(sample.normal),
        colormap.colorize_errors(metrics.compute_angular_errors(prediction.normal, sample.normal), valid_mask),
    ]
    if prediction.expected_error is not None:
        assert prediction.relative_depth is not None and prediction.boundary is not None
        depth_shade = (0.5 - 0.6 * np.log(prediction.relative_depth))[..., None]
        boundary = prediction.boundary[..., None]
        tiles.append(colormap.colorize_errors(prediction.expected_error, valid_mask))
        tiles.append(image_io.to_uint8(depth_shade * (1 - boundary) + boundary * np.array([1, 0.3, 0])))
    return np.hstack([thumbnails.create_thumbnail(tile, _TILE_SIZE) for tile in tiles])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    parser.add_argument("--out", type=Path, default=Path("docs/images/gallery.jpg"))
    options = parser.parse_args()
    predictor = load_predictor(options.model, device=options.device)
    rows = [
        draw_row(predictor, entry.read())
        for name, entries in iter_scene_sets()
        for entry in entries[:: len(entries) // _ROW_COUNTS[name]]
    ]
    image_io.write_image(options.out, np.vstack(rows))


if __name__ == "__main__":
    main()
