"""Virtual KITTI 2 (Cabon et al., 2020). It has no normal maps, so planes are fitted to its depth."""

import functools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ..errors import UserError
from ..imaging import camera, image_io, photos
from .sample import Entry, Layout, Sample

_MAX_DEPTH_METRES = 80
_IMAGE_PATTERN = re.compile(r"/[^/]+/[^/]+/frames/rgb/Camera_(?P<camera>\d+)/rgb_(?P<frame>\d+)\.jpg$")


def _read_intrinsics(path: Path, frame_number: int, camera_index: int) -> np.ndarray:
    rows = np.loadtxt(path, skiprows=1, ndmin=2)
    rows = rows[(rows[:, 0] == frame_number) & (rows[:, 1] == camera_index)]
    if not len(rows):
        raise UserError(f"{path} has no row for frame {frame_number} of camera {camera_index}.")
    fx, fy, cx, cy = rows[0, 2:]
    # In this dataset the first pixel's centre is (0, 0). In our convention it is (0.5, 0.5).
    return np.array([[fx, 0, cx + 0.5], [0, fy, cy + 0.5]])


def _load_sample(image_path: Path, frame_id: str, camera_index: int) -> Sample:
    intrinsics = _read_intrinsics(image_path.parents[3] / "intrinsic.txt", int(frame_id), camera_index)
    depth_path = image_path.parents[2] / "depth" / image_path.parent.name / f"depth_{frame_id}.png"
    depth_centimetres = image_io.read_image(depth_path, "uint16")[..., 0]
    depth = depth_centimetres.astype(np.float32) / 100
    normal = camera.fit_normals(depth, intrinsics) * (depth < _MAX_DEPTH_METRES)[..., None]
    return Sample(photos.read_photo(image_path), normal)


def _find_entries(image_paths: Iterable[Path]) -> Iterator[Entry]:
    for image_path in image_paths:
        if match := _IMAGE_PATTERN.search(image_path.as_posix()):
            load = functools.partial(_load_sample, image_path, match["frame"], int(match["camera"]))
            yield Entry(image_path, load, str(image_path.parents[4]))


LAYOUTS = (Layout("Virtual KITTI 2", (".jpg",), _find_entries),)
