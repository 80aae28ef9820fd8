"""Reading and writing depth maps. In memory, depth is H x W float32 in meters, and 0 where there is no reading."""

from pathlib import Path

import numpy as np

from ..errors import UserError
from ..runtime.files import atomic_write
from . import image_io

DEPTH_SUFFIXES = (".exr", ".npy", ".png", ".tif", ".tiff", ".pgm")
MEDIAN_RANGE_METERS = 0.01, 150.0  # A median outside this range means that the unit is wrong.
_MAX_DEPTH_METERS = 1e6  # Blender writes 1e10 for the background.
_MILLIMETER = 0.001
_PIXEL_TYPES: dict[str, image_io.PixelType] = {"uint8": "uint8", "uint16": "uint16", "half": "float", "float": "float"}


def clean_depth(depth: np.ndarray) -> np.ndarray:
    """Return a float32 copy with 0 in place of NaN, infinite, negative and background values."""
    with np.errstate(invalid="ignore"):
        return np.where((depth > 0) & (depth < _MAX_DEPTH_METERS), depth, 0).astype(np.float32)


def _select_channel(values: np.ndarray, name: str) -> np.ndarray:
    """Return H x W values from an array with one channel, or with equal color channels."""
    if values.ndim == 3 and len(values) == 1:
        values = values[0]
    if values.ndim == 3 and 1 <= values.shape[2] <= 4:
        color_count = 3 if values.shape[2] > 2 else 1
        if all(np.array_equal(values[..., 0], values[..., index], equal_nan=True) for index in range(1, color_count)):
            return values[..., 0]
        raise UserError(f"{name} is a color image, not a depth map. Use the sensor's raw 16-bit or float depth.")
    if values.ndim != 2 or not values.size:
        raise UserError(f"{name} has the shape {values.shape}; a depth map is H x W.")
    return values


def _read_exr_depth(path: Path) -> np.ndarray:
    channels = image_io.read_channels(path)
    names = [name for name in channels if name == "Z" or "depth" in name.lower()]
    if len(names) == 1:
        return channels[names[0]]
    names = names or list(channels)
    if len(names) > 4:
        raise UserError(f"{path} has no single depth channel; its channels are {', '.join(channels)}.")
    return np.dstack([channels[name] for name in names])


def _read_stored_values(path: Path) -> np.ndarray:
    """Return the file's values, as integers if it stores integers."""
    if path.suffix.lower() == ".exr":
        return _read_exr_depth(path)
    if path.suffix.lower() == ".npy":
        return image_io.read_array(path)
    with image_io.open_image(path) as file:
        stored_type = str(file.spec().format)
        if stored_type not in _PIXEL_TYPES:
            raise UserError(f"{path} has {stored_type} values; expected uint16 or float.")
        return image_io.read_pixels(file, path, _PIXEL_TYPES[stored_type])


def _convert_to_meters(values: np.ndarray, name: str, scale: float | None, integer_scale: float | None) -> np.ndarray:
    if values.dtype.kind not in "uif" or values.dtype.itemsize == 1:
        raise UserError(
            f"{name} has {values.dtype} values, which cannot hold depth. Use the sensor's raw 16-bit or float depth."
        )
    values = _select_channel(values, name)
    is_integer = values.dtype.kind != "f"
    if is_integer:
        values = np.where(values == np.iinfo(values.dtype).max, 0, values)
    if scale is None:
        scale = (integer_scale or _MILLIMETER) if is_integer else 1.0
    depth = clean_depth(values)
    if len(readings := depth[depth > 0]):
        median = float(np.median(readings[:: 1 + len(readings) // 10_000])) * scale
        if not MEDIAN_RANGE_METERS[0] <= median <= MEDIAN_RANGE_METERS[1]:
            raise UserError(
                f"{name} has a median depth of {median:.4g} m at {scale:g} m per unit; expected "
                f"{MEDIAN_RANGE_METERS[0]:g} to {MEDIAN_RANGE_METERS[1]:g} m. Convert it to meters, or set "
                "--depth-scale to the meters per stored unit, such as 0.001 for millimeters."
            )
    return depth * np.float32(scale)


def read_depth(path: Path, scale: float | None = None, integer_scale: float | None = None) -> np.ndarray:
    """Read a depth map along the optical axis.

    Args:
        path: An EXR, `.npy`, TIFF, or 16-bit PNG or PGM file.
        scale: Meters per stored unit. The default is 1 for floats, and `integer_scale` for integers.
        integer_scale: The default is 0.001.

    Returns:
        H x W float32 meters, with 0 where the file has zero, NaN, infinity or a saturated integer.

    Raises:
        UserError: The file is not a depth map, or its median is outside `MEDIAN_RANGE_METERS`.
    """
    return _convert_to_meters(_read_stored_values(path), str(path), scale, integer_scale)


def load_depth(source: np.ndarray | str | Path, integer_scale: float | None = None) -> np.ndarray:
    """Return the depth in a file or in an array of stored values, as `read_depth` does."""
    if isinstance(source, str | Path):
        return read_depth(Path(source), None, integer_scale)
    return _convert_to_meters(np.asarray(source), "The depth array", None, integer_scale)


def have_equal_aspect_ratios(size: tuple[int, ...], other_size: tuple[int, ...]) -> bool:
    """Compare two (height, width) pairs, with a tolerance of 1 %: 848 x 480 is a sensor's 16:9 mode."""
    return abs(size[0] * other_size[1] / (size[1] * other_size[0]) - 1) <= 0.01


def resample_depth(depth: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Return `depth` at `size` (height, width), from the nearest pixels, so that no step or hole is blended."""
    if depth.shape == size:
        return depth
    if not have_equal_aspect_ratios(depth.shape, size):
        raise UserError(
            f"The depth map is {depth.shape[1]} x {depth.shape[0]} and the image is {size[1]} x {size[0]}: their "
            "aspect ratios differ. Align the depth to the color camera first."
        )
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(depth.shape, size, strict=True)
    )
    return depth[np.ix_(rows, columns)]


def write_float_map(path: Path, values: np.ndarray) -> None:
    """Write H x W `values` as float32 to `.npy`, or else to the channel Y of an image such as `.exr`."""
    if path.suffix.lower() == ".npy":
        with atomic_write(path) as partial_path, partial_path.open("wb") as file:
            np.save(file, values.astype(np.float32))
    else:
        image_io.write_image(path, values.astype(np.float32), ["Y"])


def write_depth(path: Path, depth: np.ndarray) -> None:
    """Write float32 meters to `.exr` or `.npy`, or 16-bit millimeters to `.png`, with 0 from 65.535 m."""
    if path.suffix.lower() == ".png":
        millimeters = np.round(depth / _MILLIMETER)
        image_io.write_image(path, np.where(millimeters < 65535, millimeters, 0).astype(np.uint16))
    elif path.suffix.lower() in (".exr", ".npy"):
        write_float_map(path, depth)
    else:
        raise UserError(f"Cannot write depth to {path}: the suffix must be .exr, .npy or .png.")
