"""ClearGrasp (Sajjan et al., 2020), synthetic and real. Only the transparent objects are scored."""

import functools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..dataset.schema import Split
from ..dataset.storage import SPLITS
from ..imaging import axes, image_io, photos
from ..imaging.camera_files import CalibrationSource
from ..imaging.depth_files import read_depth, resample_depth
from .sample import Entry, Layout, Sample, SensorFrame, replace_name_suffix

_SYNTHETIC_IMAGE_SUFFIX = "-rgb.jpg"
_REAL_IMAGE_SUFFIX = "-transparent-rgb-img.jpg"


def _load_sensor_frame(sensor_path: Path, true_path: Path, camera_path: Path, size: tuple[int, ...]) -> SensorFrame:
    return SensorFrame(
        sensor_depth=resample_depth(read_depth(sensor_path), size),
        true_depth=resample_depth(read_depth(true_path), size),  # Of the same objects, spray-painted.
        intrinsics=CalibrationSource(camera_path).get_calibration().create_matrix(size),
    )


def _load_sample(image_path: Path, normal_path: Path, mask_path: Path) -> Sample:
    vectors = image_io.read_image(normal_path)[..., :3]
    vectors[(vectors == -1).all(axis=-1)] = 0  # The real frames store (-1, -1, -1) where the sensor has no depth.
    normal = axes.normalize_vectors(vectors)
    sample = Sample(photos.read_photo(image_path), normal, image_io.read_mask(mask_path), glass_only=True)
    if image_path.name.lower().endswith(_REAL_IMAGE_SUFFIX):
        sensor_path = replace_name_suffix(image_path, _REAL_IMAGE_SUFFIX, "-transparent-depth-img.exr")
        true_path = replace_name_suffix(image_path, _REAL_IMAGE_SUFFIX, "-opaque-depth-img.exr")
        camera_path = image_path.with_name("camera_intrinsics.yaml")
        if sensor_path.is_file() and true_path.is_file() and camera_path.is_file():
            sample.load_sensor_frame = functools.partial(
                _load_sensor_frame, sensor_path, true_path, camera_path, normal.shape[:2]
            )
    return sample


def _get_split(directory: Path) -> Split | None:
    """Return the split of an object's or a camera's `directory`, such as `cup-with-waves-train` or `real-val/d435`."""
    for split in SPLITS:
        if re.fullmatch(rf"(synthetic|real|cleargrasp-dataset)-{split}", directory.parent.name):
            return split
    is_object_directory = (directory / "rgb-imgs").is_dir()
    return next((split for split in SPLITS if is_object_directory and directory.name.endswith(f"-{split}")), None)


def _create_entry(image_path: Path, normal_path: Path, mask_path: Path, split: Split | None) -> Entry:
    load = functools.partial(_load_sample, image_path, normal_path, mask_path)
    # The paper scores both `val` (objects seen in training) and `test` (novel objects).
    return Entry(image_path, load, str(image_path), split, is_public_test=split in ("val", "test"))


def _find_synthetic_entries(image_paths: Iterable[Path]) -> Iterator[Entry]:
    get_split = functools.cache(_get_split)
    for image_path in image_paths:
        if image_path.parent.name == "rgb-imgs":
            directory = image_path.parents[1]
            frame_id = image_path.name[: -len(_SYNTHETIC_IMAGE_SUFFIX)]
            normal_path = directory / "camera-normals" / f"{frame_id}-cameraNormals.exr"
            mask_path = directory / "segmentation-masks" / f"{frame_id}-segmentation-mask.png"
            yield _create_entry(image_path, normal_path, mask_path, get_split(directory))


def _find_real_entries(image_paths: Iterable[Path]) -> Iterator[Entry]:
    for image_path in image_paths:
        normal_path = replace_name_suffix(image_path, _REAL_IMAGE_SUFFIX, "-normals.exr")
        mask_path = replace_name_suffix(image_path, _REAL_IMAGE_SUFFIX, "-mask.png")
        yield _create_entry(image_path, normal_path, mask_path, _get_split(image_path.parent))


LAYOUTS = (
    Layout(
        "ClearGrasp synthetic",
        (_SYNTHETIC_IMAGE_SUFFIX,),
        _find_synthetic_entries,
        label_directory_pattern="camera-normals|segmentation-masks",
    ),
    Layout("ClearGrasp real", (_REAL_IMAGE_SUFFIX,), _find_real_entries),
)
