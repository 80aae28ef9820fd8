"""Hollow vessels, and their liquids, labels, caps, spouts, handles and side necks.

A profile is an N x 2 array of (radius, z) points in metres, which is revolved about the z axis.
"""

import math
from collections.abc import Sequence
from random import Random

import numpy as np

from . import curves
from .bridging import bridge_patches
from .curves import Points
from .family import Part
from .mesh import Mesh, lathe_profile, loft_rings, make_cylinder, revolve_profile, sweep_section

_SECTION_BLEND_HEIGHT = 0.02  # Over this height above `section_top`, the cross-section becomes a circle.
_MAX_BLEND_SEGMENT_LENGTH = 0.005


class Vessel:
    """A wall of constant thickness with a round rim.

    Args:
        cavity: The profile of the inside, from the axis up to the mouth, with filleted corners.
        thickness: Of the wall.
        foot: A profile that replaces the outside below its last point, for thick bases and stems.
        section: The N x 2 cross-section at a radius of 1. The default is a circle.
        section_top: The z above which `section` blends into a circle, as at a square bottle's neck.
        max_segment_length: Longer segments of the profile are subdivided. Spouts, handles and necks need about 0.004.
    """

    def __init__(
        self,
        cavity: Points,
        thickness: float,
        foot: Points | None = None,
        section: np.ndarray | None = None,
        section_top: float | None = None,
        max_segment_length: float = math.inf,
    ) -> None:
        self.thickness = thickness
        self.section = curves.make_circle() if section is None else section
        self.section_top = section_top
        if section_top is not None:
            max_segment_length = min(max_segment_length, _MAX_BLEND_SEGMENT_LENGTH)

        def refine_profile(profile: Points) -> np.ndarray:
            return curves.subdivide_curve(curves.add_support_points(np.asarray(profile, float)), max_segment_length)

        self.inner_profile = refine_profile(cavity)
        self.outward_normals = -curves.compute_left_normals(self.inner_profile)
        self.outer_profile = self.inner_profile + thickness * self.outward_normals
        if foot is not None:
            is_above_foot = self.outer_profile[:, 1] > foot[-1][1] + 1e-5
            self.outer_profile = refine_profile(np.vstack([foot, self.outer_profile[is_above_foot]]))
        rim = self._make_rim_profile()
        profile = np.vstack([self.outer_profile, rim, self.inner_profile[::-1]])
        self.profile = profile[profile[:, 0] > 1e-9]  # Up the outside and down the inside, without points on the axis.
        self.top_z = float(rim[:, 1].max())
        self.mouth_radius = float(self.outer_profile[-1, 0])  # Of the outside.
        self.rings = self.revolve_profile(self.profile)

    def _make_rim_profile(self) -> np.ndarray:
        normal = self.outward_normals[-1]
        center = self.inner_profile[-1] + normal * self.thickness / 2
        start_angle = np.degrees(np.arctan2(normal[1], normal[0]))
        return curves.make_arc(tuple(center), self.thickness / 2, start_angle, start_angle + 180)[2:-2:3]

    def revolve_profile(self, profile: np.ndarray) -> np.ndarray:
        """Return the R x N x 3 rings of `profile` with this vessel's cross-section."""
        if self.section_top is None:
            return revolve_profile(profile, self.section)
        blend = curves.smoothstep(profile[:, 1], self.section_top, self.section_top + _SECTION_BLEND_HEIGHT)
        weight = (1 - blend)[:, None, None]
        return revolve_profile(profile, weight * self.section + (1 - weight) * curves.normalize_vectors(self.section))

    def wall(self) -> Part:
        """Return the vessel's glass."""
        return Part(loft_rings(self.rings))

    def liquid(self, rng: Random, max_fill_fraction: float = 0.75) -> Part:
        """Return a liquid that fills up to `max_fill_fraction` of the cavity's depth.

        It overlaps the wall, so that no layer of air lies between them.
        """
        profile = self.inner_profile + 0.4 * self.thickness * self.outward_normals
        level = profile[0, 1] + rng.uniform(0.2, 1) * max_fill_fraction * (profile[-1, 1] - profile[0, 1])
        above_index = int(np.argmax(profile[:, 1] > level - 1e-5))
        segment = profile[above_index - 1 : above_index + 1]
        surface_radius = np.interp(level, segment[:, 1], segment[:, 0])
        rings = self.revolve_profile(np.vstack([profile[1:above_index], (surface_radius, level)]))
        return Part(loft_rings(np.concatenate([rings, rings[-1:] * (0.99, 0.99, 1)])), "liquid")

    def make_label(self, rng: Random, min_z: float, max_z: float) -> Part:
        """Return a paper label on part of the outside, between `min_z` and `max_z`."""
        label_height = rng.uniform(0.3, 0.7) * (max_z - min_z)
        heights = rng.uniform(min_z, max_z - label_height) + np.linspace(0, label_height, 10)
        radii = np.interp(heights, self.outer_profile[:, 1], self.outer_profile[:, 0])
        front = np.column_stack([radii + 3e-4, heights])
        back = np.column_stack([radii + 1e-4, heights])
        rings = self.revolve_profile(np.vstack([front, back[::-1]]))
        column_count = int(rings.shape[1] * rng.uniform(0.25, 0.6))
        return Part(loft_rings(rings[:, :column_count].swapaxes(0, 1)), "label")

    def make_cap(self, rng: Random, depth: float) -> Part:
        """Return a screw cap that rests on the rim and extends `depth` below it."""
        inner = self.mouth_radius + 2e-4
        outer = inner + 0.0015
        top = self.top_z + 5e-5
        bottom = top - depth
        corners = [(0, top), (inner, top), (inner, bottom), (outer, bottom), (outer, top + 0.002), (0, top + 0.002)]
        profile = curves.fillet_corners(corners, [0, 0, 0.0005, 0.0015], 2 * curves.FILLET_STEP)
        section = curves.make_ribbed_circle(24, 0.008) if rng.random() < 0.4 else None
        return Part(lathe_profile(profile, section), "cap")

    def make_stopper(self, rng: Random) -> Part:
        """Return an opaque or glass stopper that sits in the mouth."""
        plug_radius = float(self.inner_profile[-1, 0]) - 1e-4
        head_radius = rng.uniform(1.3, 1.8) * self.mouth_radius
        heights = self.top_z + np.array([-0.008, 5e-5, rng.uniform(0.006, 0.014)])
        radii = [0, plug_radius * 0.9, plug_radius, head_radius, head_radius, 0]
        profile = curves.fillet_corners(np.column_stack([radii, np.repeat(heights, 2)]), [0.001, 0, 0.001, 0.002])
        return Part(lathe_profile(profile), rng.choice(["cap", "glass"]))

    def make_wall_with_spout(self, length: float) -> Part:
        """Return the wall with a pouring lip that protrudes by `length` toward +x."""
        angles = np.arctan2(self.rings[..., 1], self.rings[..., 0])
        height_weights = np.clip(1 - (self.top_z - self.rings[..., 2]) / (2.5 * length), 0, 1) ** 2
        weights = np.exp(-((angles / 0.25) ** 2)) * height_weights
        return Part(loft_rings(self.rings + weights[..., None] * (length, 0, -0.15 * length)))

    def make_wall_with_handle(self, path: np.ndarray, radius: float) -> Part:
        """Return the wall with a solid handle of `radius`, along an (x, z) `path` whose ends lie on the outside."""
        ends = path[[0, -1]]
        first_patch, second_patch = (self._find_patch_indices(np.insert(end, 1, 0), 1.25 * radius) for end in ends)
        is_clear_of_wall = np.minimum(*(np.linalg.norm(path - end, axis=1) for end in ends)) > 0.8 * radius
        rings = sweep_section(path[is_clear_of_wall], radius, curves.make_circle(24))
        return Part(bridge_patches(loft_rings(self.rings), first_patch, second_patch, rings).remove_unused_vertices())

    def make_wall_with_necks(
        self, necks: Sequence[tuple[np.ndarray, np.ndarray]], radius: float, length: float
    ) -> Part:
        """Return the wall with open side necks. Each of `necks` is a point on the outside and a unit direction."""
        mesh = loft_rings(self.rings)
        bore = radius - self.thickness
        rim = curves.make_arc((radius - self.thickness / 2, length), self.thickness / 2, 0, 180)[::4]
        profile = np.vstack([(radius, 0.002), (radius, 0.004), (radius, length - 5e-4), rim])
        profile = np.vstack([profile, (bore, length - 5e-4), (bore, 0.004), (bore, 0.001)])
        for center, direction in necks:
            tangent = curves.normalize_vectors(np.cross(direction, (0, 0, 1)))
            basis = np.array([tangent, np.cross(direction, tangent), direction])
            rings = center + revolve_profile(profile, curves.make_circle(48)) @ basis
            outer_patch = self._find_patch_indices(center, 1.1 * radius)
            inner_patch = self._find_patch_indices(center - direction * self.thickness, 1.1 * radius, is_inner=True)
            mesh = bridge_patches(mesh, outer_patch, inner_patch, rings)
        return Part(mesh.remove_unused_vertices())

    def _find_patch_indices(self, center: np.ndarray, radius: float, is_inner: bool = False) -> np.ndarray:
        """Return the rows x columns vertex indices of the outer or inner wall within about `radius` of `center`."""
        column_count = self.rings.shape[1]
        if is_inner:
            rows = np.arange(len(self.profile) - len(self.inner_profile) + 1, len(self.profile))
        else:
            rows = np.arange(len(self.outer_profile) - 1)
        axis_distance = np.hypot(center[0], center[1])
        rows = rows[np.linalg.norm(self.profile[rows] - (axis_distance, center[2]), axis=1) < radius]
        center_column = round(np.arctan2(center[1], center[0]) / (2 * np.pi) * column_count)
        half_width = int(np.ceil(radius / axis_distance / (2 * np.pi) * column_count))
        columns = np.arange(center_column - half_width, center_column + half_width + 1) % column_count
        return rows[:, None] * column_count + columns


def cup(
    radius: float, height: float, thickness: float, fillet_radius: float, taper: float = 1, base_height: float = 0
) -> np.ndarray:
    """Return the cavity of a flat-bottomed cup whose bottom is `taper` times as wide as its mouth.

    The cavity's floor is at z = `thickness`, or at `base_height` if that is higher.
    """
    floor_z = max(base_height, thickness)
    return curves.fillet_corners([(0, floor_z), (radius * taper, floor_z), (radius, height)], fillet_radius)


def make_bottle_cavity(
    radius: float,
    body_height: float,
    neck_radius: float,
    shoulder_height: float,
    height: float,
    thickness: float,
    fillet_radius: float,
) -> np.ndarray:
    """Return the cavity of a bottle: a body, a shoulder with `fillet_radius` above it, and a neck up to `height`."""
    corners = [(0, thickness), (radius, thickness), (radius, body_height)]
    corners += [(neck_radius, body_height + shoulder_height), (neck_radius, height)]
    return curves.fillet_corners(corners, [0.2 * radius, fillet_radius, max(0.6 * fillet_radius, 2.5 * thickness)])


def make_bulb_cavity(
    radius: float, neck_radius: float, height: float, thickness: float, base_fraction: float
) -> np.ndarray:
    """Return the cavity of a sphere with a neck. Its flat bottom is `base_fraction` times as wide as the sphere."""
    fillet_radius = 0.25 * radius
    start_angle = -np.degrees(np.arccos(base_fraction))
    end_angle = np.degrees(np.arccos((neck_radius + fillet_radius) / (radius + fillet_radius)))
    bulb = curves.make_arc((0, 0), radius, start_angle, end_angle)
    fillet_center = (neck_radius + fillet_radius, (radius + fillet_radius) * np.sin(np.radians(end_angle)))
    fillet = curves.make_arc(fillet_center, fillet_radius, 180 + end_angle, 180)
    if base_fraction:
        bulb = np.vstack([curves.fillet_corners([(0, bulb[0, 1]), bulb[0], bulb[1]], 0.1 * radius)[:-1], bulb[1:]])
    else:
        bulb[0, 0] = 0
    profile = np.vstack([bulb, fillet[1:]]) + np.array([0, thickness - bulb[0, 1]])
    return np.vstack([profile, (neck_radius, max(height, profile[-1, 1] + 0.012))])


def make_thick_base(cavity: np.ndarray, thickness: float, top_z: float) -> np.ndarray:
    """Return a `foot` for `Vessel` that continues the outside of a cup in a straight line from `top_z` to z = 0."""
    direction = curves.normalize_vectors(cavity[-1] - cavity[-2])
    slope = direction[0] / direction[1]
    radius = cavity[-1, 0] + thickness / direction[1]
    corners = [(0, 0), *((radius - slope * (cavity[-1, 1] - z), z) for z in (0, top_z))]
    return curves.fillet_corners(corners, 0.002)


def make_lid(vessel: Vessel, height: float) -> Mesh:
    """Return a flat lid that rests on the rim of `vessel`."""
    return make_cylinder(vessel.mouth_radius + 0.002, height, 0.002, vessel.section).translate(z=vessel.top_z + 5e-5)
