"""Telling a two-level mask with soft edges, such as a leaf's outline, from a texture of partial opacity."""

import itertools
from dataclasses import dataclass

import bpy
import numpy as np

from .images import get_pixels, get_size
from .shader_graph import SocketPath, find_source, find_upstream_outputs

_LEVEL_TOLERANCE = 0.05  # A value this near to 0 or 1 belongs to one of a mask's two levels.
_MIN_LEVEL_FRACTION = 0.002  # Of an image's texels, for each level.
_MAX_PLATEAU_FRACTION = 0.02  # Of an image's texels, for areas of even, intermediate value.
_PLATEAU_RANGE = 1.5 / 255  # Within 3 x 3 texels.
_MAX_RAMP_WIDTH = 0.5  # A narrower transition from black to white is an edge.
_CONVERTER_TYPES = ("INVERT", "RGBTOBW", "SEPARATE_COLOR", "SEPXYZ", "GAMMA", "CLAMP")
_MAX_CACHE_ENTRIES = 4096


@dataclass(frozen=True)
class ValueDistribution:
    is_mask: bool = False
    typical_values: tuple[float, ...] = (0.0, 1.0)


_MASK = ValueDistribution(is_mask=True)
_image_cache: dict[tuple[int, str], ValueDistribution] = {}


def _measure_texels(values: np.ndarray) -> ValueDistribution:
    is_low = values < _LEVEL_TOLERANCE
    is_high = values > 1 - _LEVEL_TOLERANCE
    rows, columns = np.nonzero(~is_low & ~is_high)
    stride = len(rows) // 100_000 + 1
    padded = np.pad(values, 1, mode="edge")
    windows = np.array([padded[rows[::stride] + y, columns[::stride] + x] for y, x in np.ndindex(3, 3)])
    plateau_fraction = stride * np.count_nonzero(np.ptp(windows, axis=0) < _PLATEAU_RANGE) / values.size
    if min(is_low.mean(), is_high.mean()) >= _MIN_LEVEL_FRACTION and plateau_fraction < _MAX_PLATEAU_FRACTION:
        return _MASK
    percentiles = np.percentile(values.ravel()[:: values.size // 100_000 + 1], (5, 50, 95), method="nearest")
    return ValueDistribution(typical_values=tuple(percentiles.tolist()))


def _measure_image(image: bpy.types.Image, channel: str) -> ValueDistribution:
    key = (image.session_uid, channel)
    if key not in _image_cache:
        width, height = get_size(image)
        if not width:
            return ValueDistribution()
        pixels = get_pixels(image).reshape(height, width, -1)
        if len(_image_cache) >= _MAX_CACHE_ENTRIES:
            _image_cache.clear()
        _image_cache[key] = _measure_texels(pixels[..., -1] if channel == "Alpha" else pixels[..., :3].mean(axis=2))
    return _image_cache[key]


def _is_binary(value: float) -> bool:
    return min(abs(value), abs(1 - value)) < _LEVEL_TOLERANCE


def _measure_transition_width(output: SocketPath) -> float | None:
    """Return the input range over which a Color Ramp or Map Range goes between 0 and 1, or None for other levels."""
    node = output.socket.node
    if node.type == "VALTORGB":
        stops = [(stop.position, sum(stop.color[:3]) / 3) for stop in node.color_ramp.elements]
    elif node.clamp and not any(node.inputs[index].is_linked for index in range(1, 5)):
        stops = [(node.inputs[index].default_value, node.inputs[index + 2].default_value) for index in (1, 2)]
    else:
        return None
    if not all(_is_binary(value) for _, value in stops):
        return None
    pairs = itertools.pairwise(stops)
    return max((abs(end[0] - start[0]) for start, end in pairs if abs(end[1] - start[1]) > 0.5), default=None)


def describe_output(output: SocketPath) -> ValueDistribution:
    """Return what is known, without rendering, about the values of a node's output across a surface."""
    node = output.socket.node
    if node.type == "TEX_IMAGE" and node.image:
        return _measure_image(node.image, output.socket.identifier)
    if node.type == "TEX_BRICK" and output.socket.type == "VALUE":
        return _MASK
    if node.type in ("VALTORGB", "MAP_RANGE"):
        width = _measure_transition_width(output)
        if width is None:
            return ValueDistribution()
        upstream_types = {path.socket.node.type for path in find_upstream_outputs(output)}
        if width < _MAX_RAMP_WIDTH and "TEX_IMAGE" not in upstream_types:
            return _MASK
    elif node.type not in _CONVERTER_TYPES:
        return ValueDistribution()
    source = find_source(output.get_input("Color" if node.type == "INVERT" else 0))
    return _MASK if source.socket.is_output and describe_output(source).is_mask else ValueDistribution()
