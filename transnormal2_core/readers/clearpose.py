"""ClearPose (Chen et al., 2022), with normals rasterised from its posed CAD models, as the paper prepares it."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..imaging import image_io, photos
from .sample import Entry, Layout, Sample, replace_name_suffix

_NORMAL_SUFFIX = "-rendered_normal.png"
_UNPREPARED_ADVICE = (
    "This is ClearPose as it is published. Render its normals first, with scripts/prepare_clearpose.py from the "
    "TransNormal authors' repository."
)


def _load_sample(image_path: Path, normal_path: Path) -> Sample:
    return Sample(
        rgb=photos.read_photo(image_path),
        normal=image_io.read_normals(normal_path, "transnormal"),
        transparent=image_io.read_mask(replace_name_suffix(normal_path, _NORMAL_SUFFIX, "-rendered_mask.png")),
        glass_only=True,
    )


def _find_entries(normal_paths: Iterable[Path]) -> Iterator[Entry]:
    # Only some frames have rendered normals, so the normal maps define the samples.
    for normal_path in normal_paths:
        image_path = replace_name_suffix(normal_path, _NORMAL_SUFFIX, "-color.png")
        yield Entry(image_path, functools.partial(_load_sample, image_path, normal_path), str(normal_path.parent))


LAYOUTS = (
    Layout("ClearPose", (_NORMAL_SUFFIX,), _find_entries, advice_by_suffix={"-normal_true.png": _UNPREPARED_ADVICE}),
)
