"""Hypersim (Roberts et al., 2021)."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ..errors import UserError
from ..imaging import axes, camera, photos
from .sample import Entry, Layout, Sample, replace_name_suffix

_IMAGE_SUFFIX = ".tonemap.jpg"
_RELATIVE_FOCAL_LENGTH = 886.81 / 1024  # In image widths.


def _load_sample(image_path: Path) -> Sample:
    import h5py

    label_directory = image_path.parents[1] / image_path.parent.name.replace("final_preview", "geometry_hdf5")
    normal_path = label_directory / replace_name_suffix(image_path, _IMAGE_SUFFIX, ".normal_cam.hdf5").name
    try:
        with h5py.File(normal_path) as file:
            normal = axes.normalize_vectors(file["dataset"][()])
    except (OSError, KeyError) as error:
        raise UserError(f"{normal_path} is missing or damaged: {error}") from error
    height, width = normal.shape[:2]
    focal_length = _RELATIVE_FOCAL_LENGTH * width
    intrinsics = np.array([[focal_length, 0, width / 2], [0, focal_length, height / 2]])
    # Some of Hypersim's normals point away from the camera.
    normal = camera.orient_toward_camera(normal, camera.compute_pixel_rays(intrinsics, height, width))
    return Sample(photos.read_photo(image_path), normal)


def _find_entries(image_paths: Iterable[Path]) -> Iterator[Entry]:
    for image_path in image_paths:
        if image_path.parent.name.endswith("_final_preview"):
            yield Entry(image_path, functools.partial(_load_sample, image_path), str(image_path.parents[1]))


LAYOUTS = (Layout("Hypersim", (_IMAGE_SUFFIX,), _find_entries, label_directory_pattern=r"scene_cam_\d+_geometry_hdf5"),)
