"""Plane curves, as N x 2 arrays: the profiles and cross-sections that meshes are lofted from."""

from collections.abc import Sequence

import numpy as np

Points = Sequence[Sequence[float]] | np.ndarray
FILLET_STEP = np.radians(9)  # The largest angle between successive segments of a fillet.


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` with unit length along the last axis."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def fillet_corners(corners: Points, radius: float | Sequence[float], step: float = FILLET_STEP) -> np.ndarray:
    """Return the open polyline `corners` with each inner corner replaced by an arc.

    `radius` is one number, or one for each inner corner. An arc shrinks if the adjacent segments are too short.
    """
    points = np.asarray(corners, float)
    radii = np.broadcast_to(radius, len(points) - 2)
    segments = np.diff(points, axis=0)
    lengths = np.linalg.norm(segments, axis=1)
    directions = normalize_vectors(segments)
    headings = np.unwrap(np.arctan2(directions[:, 1], directions[:, 0]))
    turn_angles = np.diff(headings)
    half_tangents = np.tan(np.abs(turn_angles) / 2)
    setbacks = np.concatenate([[0], radii * half_tangents, [0]])
    required_lengths = setbacks[:-1] + setbacks[1:]
    fit_factors = np.minimum(1, 0.94 * lengths / required_lengths.clip(min=1e-12))
    pieces = [points[:1]]
    for index, turn_angle in enumerate(turn_angles):
        setback = setbacks[index + 1] * min(fit_factors[index], fit_factors[index + 1])
        if setback < 1e-7:
            pieces.append(points[index + 1 : index + 2])
            continue
        angles = headings[index] + np.linspace(0, turn_angle, int(abs(turn_angle) / step) + 2)
        unit_arc = np.column_stack([np.sin(angles), -np.cos(angles)])
        arc = unit_arc * np.sign(turn_angle) * setback / half_tangents[index]
        pieces.append(arc - arc[0] + points[index + 1] - directions[index] * setback)
    return np.concatenate([*pieces, points[-1:]])


def add_support_points(curve: np.ndarray) -> np.ndarray:
    """Return `curve` with a point near each end of a long segment, so that smooth shading leaves it flat."""
    lengths = np.linalg.norm(np.diff(curve, axis=0), axis=1)
    padded_lengths = np.pad(lengths, 1, constant_values=np.inf)
    pieces = [curve[0]]
    for index, length in enumerate(lengths):
        start = curve[index]
        end = curve[index + 1]
        if length > 3 * padded_lengths[index]:
            pieces.append(start + (end - start) * min(padded_lengths[index] / length / 2, 0.02))
        if length > 3 * padded_lengths[index + 2]:
            pieces.append(end - (end - start) * min(padded_lengths[index + 2] / length / 2, 0.02))
        pieces.append(end)
    return np.array(pieces)


def subdivide_curve(curve: np.ndarray, max_length: float) -> np.ndarray:
    """Return `curve` with no segment longer than `max_length`, which may be infinite, and none of length 0."""
    lengths = np.linalg.norm(np.diff(curve, axis=0), axis=1)
    counts = np.maximum(np.ceil(lengths / max_length), lengths > 0).astype(int)
    pieces = [np.linspace(a, b, count, endpoint=False) for a, b, count in zip(curve, curve[1:], counts, strict=False)]
    return np.concatenate([*pieces, curve[-1:]])


def make_arc(center: tuple[float, float], radius: float, start_angle: float, end_angle: float) -> np.ndarray:
    """Return points on a circle from `start_angle` to `end_angle`, in degrees anticlockwise from +x."""
    angles = np.radians(np.linspace(start_angle, end_angle, int(abs(end_angle - start_angle) / 6) + 2))
    return np.array(center) + radius * np.column_stack([np.cos(angles), np.sin(angles)])


def compute_left_normals(curve: np.ndarray) -> np.ndarray:
    """Return the unit normal at each point of `curve` that points to the left of its direction."""
    directions = normalize_vectors(np.diff(curve, axis=0))
    bisectors = directions[:-1] + directions[1:]
    tangents = normalize_vectors(np.concatenate([directions[:1], bisectors, directions[-1:]]))
    return tangents[:, ::-1] * (-1, 1)


def make_circle(point_count: int = 64) -> np.ndarray:
    """Return the unit circle, anticlockwise from +x."""
    angles = np.arange(point_count) * 2 * np.pi / point_count
    return np.column_stack([np.cos(angles), np.sin(angles)])


def make_polygon(side_count: int, fillet_radius: float) -> np.ndarray:
    """Return a regular polygon whose sides touch the unit circle."""
    angles = (np.arange(side_count) + 0.5) * 2 * np.pi / side_count
    corners = np.column_stack([np.cos(angles), np.sin(angles)]) / np.cos(np.pi / side_count)
    return add_support_points(fillet_corners([(1, 0), *corners, (1, 0)], fillet_radius, 1.5 * FILLET_STEP))[:-1]


def make_ribbed_circle(rib_count: int, amplitude: float) -> np.ndarray:
    """Return the unit circle with sinusoidal ribs that protrude by twice `amplitude`."""
    point_count = rib_count * 10
    phases = np.arange(point_count) * 2 * np.pi / 10
    profile = 1 + np.cos(phases)
    radii = 1 + amplitude * profile
    return make_circle(point_count) * radii[:, None]


def smoothstep(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return 0 for `values` below `low`, 1 above `high`, and a cubic ramp in between."""
    t = np.clip((values - low) / (high - low), 0, 1)
    return t * t * (3 - 2 * t)
