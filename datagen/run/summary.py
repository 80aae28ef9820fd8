"""The contact sheet and the statistics of a dataset."""

import logging
import math
from collections import Counter
from pathlib import Path

import numpy as np

from transnormal2_core.dataset import storage
from transnormal2_core.dataset.fields import FIELD_TYPES, list_variant_fields
from transnormal2_core.dataset.integrity import find_render_mismatches
from transnormal2_core.imaging import axes, image_io
from transnormal2_core.imaging.thumbnails import create_thumbnail, subsample_image
from transnormal2_core.runtime.files import write_json

logger = logging.getLogger(__name__)

CONTACT_SHEET_NAME = "contact_sheet.jpg"
STATISTICS_NAME = "statistics.json"
_TILE_SIZE = 200
_TARGET_COLUMN_COUNT = 8  # A row holds as many samples as fit, and at least one.
_BACKGROUND_GRAY = 32
_MAX_PREVIEW_COUNT = 32  # The number of samples whose images are read.
_MAX_META_COUNT = 20_000  # The number of samples whose meta.json is read.
_TILT_BIN_COUNT = 9


def _select_evenly(keys: list[str], max_count: int) -> list[str]:
    return [keys[index] for index in np.linspace(0, len(keys) - 1, min(max_count, len(keys))).astype(int)]


def _read_subsampled(root: Path, key: str, field: str) -> np.ndarray:
    return subsample_image(storage.read_sample_field(root, key, field), 2 * _TILE_SIZE)


def write_contact_sheet(root: Path, keys: list[str]) -> None:
    """Write a grid with a tile for the image, the normals and each variant field of evenly spaced samples."""
    fields = ["rgb.png", "normal.exr", *list_variant_fields(storage.read_manifest(root)["recipe"]["variants"])]
    tiles = [
        create_thumbnail(FIELD_TYPES[field].create_preview(_read_subsampled(root, key, field)), _TILE_SIZE)
        for key in _select_evenly(keys, _MAX_PREVIEW_COUNT)
        for field in fields
    ]
    column_count = min(len(tiles), max(1, _TARGET_COLUMN_COUNT // len(fields)) * len(fields))
    row_count = math.ceil(len(tiles) / column_count)
    sheet = np.full((row_count * _TILE_SIZE, column_count * _TILE_SIZE, 3), _BACKGROUND_GRAY, np.uint8)
    for index, tile in enumerate(tiles):
        row, column = divmod(index, column_count)
        sheet[row * _TILE_SIZE :, column * _TILE_SIZE :][: tile.shape[0], : tile.shape[1]] = tile
    image_io.write_image(root / CONTACT_SHEET_NAME, sheet)


def _compute_tilt_percentages(root: Path, keys: list[str]) -> dict[str, list[float]]:
    """Return histograms of the angle between the normals and the optical axis, for all surfaces and for glass."""
    histograms = {"all": np.zeros(_TILT_BIN_COUNT), "transparent": np.zeros(_TILT_BIN_COUNT)}
    for key in keys:
        normal = _read_subsampled(root, key, "normal.exr")
        masks = {"all": axes.has_surface(normal), "transparent": _read_subsampled(root, key, "transparent.png")}
        tilt_degrees = np.degrees(np.arccos(normal[..., 2].clip(0, 1)))
        for region, mask in masks.items():
            histograms[region] += np.histogram(tilt_degrees[mask], bins=_TILT_BIN_COUNT, range=(0, 90.001))[0]
    return {region: (100 * counts / max(counts.sum(), 1)).round(1).tolist() for region, counts in histograms.items()}


def write_statistics(root: Path, keys: list[str]) -> None:
    """Write `STATISTICS_NAME`, and warn of the samples that `check` would reject for their `render_mismatch`."""
    counters: dict[str, Counter[str]] = {name: Counter() for name in ("splits", "stages", "families", "materials")}
    glass_percentages = []
    for key in _select_evenly(keys, _MAX_META_COUNT):
        meta = storage.read_meta(root, key)
        for mismatch in find_render_mismatches(meta):
            logger.warning("%s: %s. `transnormal2 check` rejects this sample.", key, mismatch)
        visible_glass = [record for record in meta["objects"] if record["transparent"] and record["pixels"]]
        counters["splits"][meta["split"]] += 1
        counters["stages"][meta["stage"]] += 1
        counters["families"].update(record["kind"] for record in visible_glass)
        counters["materials"].update(record["material"] for record in visible_glass)
        glass_percentages.append(100 * meta["glass_share"])
    minimum, median, maximum = np.percentile(glass_percentages, (0, 50, 100)).round(2)
    statistics = {
        "samples": len(keys),
        "samples_counted": len(glass_percentages),
        "glass_coverage_percent": {"min": minimum, "median": median, "max": maximum},
        **{name: dict(counter.most_common()) for name, counter in counters.items()},
        "normal_tilt_percent_per_10_degrees": _compute_tilt_percentages(root, _select_evenly(keys, _MAX_PREVIEW_COUNT)),
    }
    write_json(root / STATISTICS_NAME, statistics)


def write_summary(root: Path) -> None:
    if keys := storage.list_sample_keys(root):
        write_contact_sheet(root, keys)
        write_statistics(root, keys)
