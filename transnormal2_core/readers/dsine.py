"""DSINE's evaluation pack (Bae and Davison, 2024): NYUv2, ScanNet, iBims-1 and Sintel."""

import functools
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..dataset.storage import SPLITS
from ..imaging import axes, image_io, photos
from .sample import Entry, Layout, Sample, replace_name_suffix

logger = logging.getLogger(__name__)

_IMAGE_SUFFIX = "_img.png"


def _load_sample(image_path: Path) -> Sample:
    exr_path = replace_name_suffix(image_path, _IMAGE_SUFFIX, "_normal.exr")
    if exr_path.exists():
        vectors = axes.normalize_vectors(image_io.read_image(exr_path)[..., :3], min_length=0.5)
        normal = axes.convert_axes(vectors, "transnormal")
    else:
        normal = image_io.read_normals(replace_name_suffix(image_path, _IMAGE_SUFFIX, "_normal.png"), "transnormal")
    return Sample(photos.read_photo(image_path), normal)


def _find_entries(image_paths: Iterable[Path]) -> Iterator[Entry]:
    pickled_count = 0
    for image_path in image_paths:
        if replace_name_suffix(image_path, _IMAGE_SUFFIX, "_normal.pkl").exists():
            pickled_count += 1
            continue
        split = next((split for split in SPLITS if split == image_path.parent.name), None)
        load = functools.partial(_load_sample, image_path)
        yield Entry(image_path, load, str(image_path.parent), split, is_public_test=split == "test")
    if pickled_count:
        logger.warning(
            "%d sample(s) of OASIS are skipped: their normals are pickles, which can execute code.", pickled_count
        )


LAYOUTS = (Layout("DSINE's pack (NYUv2, ScanNet, iBims-1, Sintel)", (_IMAGE_SUFFIX,), _find_entries),)
