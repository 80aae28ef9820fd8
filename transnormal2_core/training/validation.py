"""Scoring a network during training, through the same predictor that users call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NotRequired, TypedDict

import numpy as np

from ..imaging import axes, colormap, image_io, metrics
from ..imaging.thumbnails import create_thumbnail
from ..predictors.base import Predictor
from ..readers import Entry, Sample

_MAX_PREVIEW_COUNT = 4
_THUMBNAIL_SIDE = 256
# For the regions `all` and `transparent`, if an image has them: the sum of its errors in degrees, and its pixel count.
ImageErrors = dict[str, tuple[float, int]]


class ValidationScores(TypedDict):
    """Mean angular errors in degrees. A region without pixels has no key."""

    all: NotRequired[float]
    transparent: NotRequired[float]
    score: float  # Over all pixels, with glass weighted as in the loss. It selects the best weights.


@dataclass(frozen=True)
class ValidationResult:
    scores: ValidationScores
    image_errors: list[ImageErrors]
    previews: list[np.ndarray]  # H x W x 3 uint8: the input, prediction, ground truth and error, side by side.


def _create_preview(sample: Sample, normal: np.ndarray, errors: np.ndarray) -> np.ndarray:
    images = (
        image_io.to_uint8(sample.get_aligned_rgb()),
        axes.encode_normals(normal),
        axes.encode_normals(sample.normal),
        colormap.colorize_errors(errors, axes.has_surface(sample.normal)),
    )
    return np.hstack([create_thumbnail(image, _THUMBNAIL_SIDE) for image in images])


def _compute_scores(image_errors: Sequence[ImageErrors], glass_weight: float) -> ValidationScores:
    error_sum, pixel_count = np.sum([errors.get("all", (0, 0)) for errors in image_errors], axis=0)
    glass_sum, glass_count = np.sum([errors.get("transparent", (0, 0)) for errors in image_errors], axis=0)
    extra_weight = glass_weight - 1
    score = (error_sum + extra_weight * glass_sum) / max(pixel_count + extra_weight * glass_count, 1)
    scores = ValidationScores(score=float(score))
    if pixel_count:
        scores["all"] = float(error_sum / pixel_count)
    if glass_count:
        scores["transparent"] = float(glass_sum / glass_count)
    return scores


def validate_predictor(predictor: Predictor, entries: Sequence[Entry], glass_weight: float) -> ValidationResult:
    image_errors: list[ImageErrors] = []
    previews: list[np.ndarray] = []
    for entry in entries:
        sample = entry.read()
        normal = predictor(sample.get_aligned_rgb()).normal
        errors = metrics.compute_angular_errors(normal, sample.normal)
        valid = axes.has_surface(sample.normal)
        masks = {"all": valid, "transparent": valid & (False if sample.transparent is None else sample.transparent)}
        image_errors.append(
            {region: (float(errors[mask].sum()), int(mask.sum())) for region, mask in masks.items() if mask.any()}
        )
        if len(previews) < _MAX_PREVIEW_COUNT:
            previews.append(_create_preview(sample, normal, errors))
    return ValidationResult(_compute_scores(image_errors, glass_weight), image_errors, previews)
