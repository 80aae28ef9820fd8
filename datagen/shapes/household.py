"""Drinking glasses, jars, bottles and other clear containers."""

from random import Random

import numpy as np

from . import curves, mesh
from .family import Part, Shape, family
from .vessel import Vessel, cup, make_bottle_cavity, make_lid, make_thick_base


def _make_tumbler(rng: Random, section: np.ndarray | None, has_round_top: bool = False) -> Shape:
    radius = rng.uniform(0.026, 0.045)
    thickness = rng.uniform(0.0018, 0.0035)
    height = radius * rng.uniform(1.9, 4)
    base_height = rng.uniform(0.005, 0.016)
    cavity = cup(radius, height, thickness, 0.006, rng.uniform(0.68, 1), base_height)
    section_top = height * rng.uniform(0.45, 0.7) if has_round_top else None
    vessel = Vessel(cavity, thickness, make_thick_base(cavity, thickness, base_height + 0.009), section, section_top)
    return Shape([vessel.wall(), vessel.liquid(rng)])


@family("household")
def tumbler(rng: Random) -> Shape:
    return _make_tumbler(rng, None)


@family("household")
def ribbed_tumbler(rng: Random) -> Shape:
    section = curves.make_ribbed_circle(rng.randint(12, 24), rng.uniform(0.008, 0.02))
    return _make_tumbler(rng, section, has_round_top=rng.random() >= 0.5)


@family("household")
def faceted_tumbler(rng: Random) -> Shape:
    return _make_tumbler(rng, curves.make_polygon(rng.choice([4, 6, 8, 10]), rng.uniform(0.15, 0.4)))


@family("household")
def plastic_cup(rng: Random) -> Shape:
    radius = rng.uniform(0.032, 0.048)
    thickness = 0.0006
    height = radius * rng.uniform(1.5, 3.2)
    cavity = cup(radius, height, thickness, 0.003, rng.uniform(0.6, 0.78))
    lip = curves.fillet_corners([cavity[-2], cavity[-1], (radius + 0.004, height + 0.001)], 0.002)
    vessel = Vessel(np.vstack([cavity[:-2], lip]), thickness)
    return Shape([vessel.wall(), vessel.liquid(rng)])


@family("household")
def stemware(rng: Random) -> Shape:
    thickness = 0.0013
    stem_radius = rng.uniform(0.003, 0.005)
    stem_length = rng.uniform(0.03, 0.09)
    style = rng.choice(["wine", "wine", "flute", "cocktail"])
    radius = rng.uniform(0.022, 0.03) if style == "flute" else rng.uniform(0.034, 0.05)
    depth = radius * {"wine": rng.uniform(1.8, 2.6), "flute": rng.uniform(3.8, 5), "cocktail": 1.2}[style]
    if style == "cocktail":
        bowl = curves.fillet_corners([(0, 0), (0.006, 0), (radius, depth)], 0.008)
    else:
        corners = [(0, 0), (0.3 * radius, 0), (1.1 * radius, 0.35 * depth), (radius * rng.uniform(0.7, 0.95), depth)]
        bowl = curves.fillet_corners(corners, [0.6 * radius, 1.6 * radius])
    bowl = bowl + np.array([0, stem_length])
    outer_profile = bowl - thickness * curves.compute_left_normals(bowl)
    # The stem meets the outside of the bowl at `joint`.
    if style == "cocktail":
        joint = outer_profile[-2] + curves.normalize_vectors(outer_profile[-1] - outer_profile[-2]) * 0.004
    else:
        index = int(np.argmax((outer_profile > (2.6 * stem_radius, stem_length + 0.001)).all(axis=1)))
        tangent = outer_profile[min(index + 1, len(outer_profile) - 1)] - outer_profile[index - 1]
        joint = outer_profile[index] - curves.normalize_vectors(tangent) * 1e-3
    foot_radius = max(0.028, 0.8 * radius)
    corners = [
        (0, 0),
        (foot_radius, 0),
        (foot_radius, 0.002),
        (stem_radius, 0.007),
        (stem_radius, joint[1] - 0.8 * (joint[0] - stem_radius)),
        joint,
    ]
    vessel = Vessel(bowl, thickness, curves.fillet_corners(corners, [0.001, 0.001, 0.008, 0.012]))
    return Shape([vessel.wall(), vessel.liquid(rng, 0.65)])


def make_cup_with_handle(rng: Random, radius: float, height: float, thickness: float) -> tuple[Vessel, Part]:
    """Return a cylindrical cup, and its wall with a handle."""
    cavity = cup(radius, height, thickness, 0.007)
    vessel = Vessel(cavity, thickness, section=curves.make_circle(96), max_segment_length=0.003)
    outer_radius = radius + thickness
    handle_length = rng.uniform(0.024, 0.036)
    bottom_z = height * rng.uniform(0.27, 0.33)
    top_z = height * rng.uniform(0.76, 0.82)
    corners = [
        (outer_radius, bottom_z),
        (outer_radius + handle_length, bottom_z + 0.004),
        (outer_radius + handle_length, top_z),
        (outer_radius, top_z),
    ]
    path = curves.subdivide_curve(curves.fillet_corners(corners, 0.017), 0.002)
    return vessel, vessel.make_wall_with_handle(path, rng.uniform(0.004, 0.006))


@family("household")
def mug(rng: Random) -> Shape:
    radius = rng.uniform(0.032, 0.045)
    height = rng.uniform(0.085, 0.14)
    vessel, wall = make_cup_with_handle(rng, radius, height, thickness=rng.uniform(0.003, 0.0045))
    return Shape([wall, vessel.liquid(rng)])


@family("household")
def jar(rng: Random) -> Shape:
    radius = rng.uniform(0.028, 0.055)
    thickness = 0.0025
    body_height = radius * rng.uniform(1.4, 3)
    section = curves.make_polygon(rng.choice([4, 6]), 0.4) if rng.random() < 0.35 else None
    neck_radius = radius * rng.uniform(0.7, 0.85)
    cavity = make_bottle_cavity(radius, body_height, neck_radius, 0.012, body_height + 0.034, thickness, 0.012)
    vessel = Vessel(cavity, thickness, section=section, section_top=body_height - 0.004)
    parts = [vessel.wall(), vessel.liquid(rng, 0.6), vessel.make_label(rng, 0.3 * radius, body_height - 0.006)]
    return Shape([*parts, *([vessel.make_cap(rng, 0.012)] if rng.random() < 0.55 else [])])


def _make_bottle(rng: Random, section: np.ndarray | None, thickness: float, neck_length: float) -> Shape:
    radius = rng.uniform(0.022, 0.042)
    body_height = radius * rng.uniform(2.4, 4.6)
    shoulder_height = max(radius * rng.uniform(0.5, 1.6 if section is None else 0.9), 0.018)
    neck_radius = rng.uniform(0.009, 0.014)
    height = body_height + shoulder_height + neck_length
    fillet_radius = 0.7 * shoulder_height
    cavity = make_bottle_cavity(radius, body_height, neck_radius, shoulder_height, height, thickness, fillet_radius)
    vessel = Vessel(cavity, thickness, section=section, section_top=body_height - 0.004)
    parts = [
        vessel.wall(),
        vessel.liquid(rng, 0.6),
        vessel.make_label(rng, 0.3 * radius, body_height - 0.4 * shoulder_height),
    ]
    return Shape([*parts, *([vessel.make_cap(rng, 0.012)] if rng.random() < 0.65 else [])])


@family("household")
def round_bottle(rng: Random) -> Shape:
    return _make_bottle(rng, None, 0.0025, rng.uniform(0.025, 0.08))


@family("household")
def square_bottle(rng: Random) -> Shape:
    return _make_bottle(rng, curves.make_polygon(4, rng.uniform(0.2, 0.5)), rng.choice([0.0008, 0.0025]), 0.026)


@family("household")
def water_bottle(rng: Random) -> Shape:
    radius = rng.uniform(0.026, 0.04)
    thickness = 0.0005
    body_height = radius * rng.uniform(3.8, 5)
    shoulder_height = 1.2 * radius
    height = body_height + shoulder_height + 0.022
    cavity = make_bottle_cavity(radius, body_height, 0.012, shoulder_height, height, thickness, radius)
    cavity = curves.subdivide_curve(cavity, 0.002)
    z = cavity[:, 1]
    rib_weights = curves.smoothstep(z, 0.01, 0.025) - curves.smoothstep(z, 0.75 * body_height, 0.9 * body_height)
    waist_depths = rng.uniform(0, 0.004) * np.exp(-(((z - 0.55 * body_height) / 0.02) ** 2))
    rib_depths = rng.uniform(0.0003, 0.001) * (1 + np.sin(z / rng.uniform(0.002, 0.004)))
    cavity[:, 0] -= rib_weights * (rib_depths + waist_depths)
    vessel = Vessel(cavity, thickness)
    return Shape([vessel.wall(), vessel.liquid(rng), vessel.make_cap(rng, 0.012)])


def make_bowl_vessel(rng: Random, thickness: float) -> Vessel:
    radius = rng.uniform(0.05, 0.11)
    depth = radius * rng.uniform(0.35, 0.9)
    corners = [(0, thickness), (radius * rng.uniform(0.6, 0.9), thickness), (radius, depth)]
    cavity = curves.fillet_corners(corners, depth * rng.uniform(0.4, 0.9))
    return Vessel(cavity, thickness, section=curves.make_circle(96))


@family("household")
def bowl(rng: Random) -> Shape:
    vessel = make_bowl_vessel(rng, rng.uniform(0.002, 0.005))
    return Shape([vessel.wall(), vessel.liquid(rng, 0.6)])


def make_vase_vessel(rng: Random) -> Vessel:
    radius = rng.uniform(0.03, 0.06)
    height = rng.uniform(0.1, 0.22)
    thickness = 0.003
    radii = [radius * rng.uniform(low, high) for low, high in ((0.55, 0.9), (0.9, 1.2), (0.35, 0.8), (0.45, 0.9))]
    heights = (thickness, height * rng.uniform(0.25, 0.5), 0.8 * height, height)
    corners = [(0, thickness), *zip(radii, heights, strict=True)]
    section = curves.make_ribbed_circle(rng.randint(5, 12), 0.025) if rng.random() < 0.3 else None
    return Vessel(curves.fillet_corners(corners, [0.008, 0.08, 0.04]), thickness, section=section)


@family("household")
def vase(rng: Random) -> Shape:
    vessel = make_vase_vessel(rng)
    return Shape([vessel.wall(), vessel.liquid(rng, 0.6)])


@family("household")
def double_walled_glass(rng: Random) -> Shape:
    radius = rng.uniform(0.03, 0.042)
    thickness = 0.0012
    height = radius * rng.uniform(2, 3)
    corners = [(0, 0.016), (0.62 * radius, 0.016), (radius, height)]
    inner_vessel = Vessel(curves.fillet_corners(corners, 0.5 * radius), thickness)
    corners = [(0, 0), (0.75 * radius, 0), (1.25 * radius, 0.5 * height), (radius + 0.005, height)]
    outer_profile = curves.fillet_corners(corners, [0.008, 0.1])
    rim = curves.make_arc((radius + 0.0025, height), 0.0025, 0, 180)[2:-2:2]
    solid = mesh.lathe_profile(np.vstack([outer_profile, rim, inner_vessel.inner_profile[::-1]]))
    gap_outer_profile = outer_profile + thickness * curves.compute_left_normals(outer_profile)
    gap_profile = np.vstack([gap_outer_profile, inner_vessel.outer_profile[::-1]])
    gap_profile[:, 1] = np.minimum(gap_profile[:, 1], height - 5e-4)
    air_gap = mesh.lathe_profile(gap_profile).flip_faces()
    return Shape([Part(mesh.join_meshes([solid, air_gap])), inner_vessel.liquid(rng)])


@family("household")
def clear_box(rng: Random) -> Shape:
    radius = rng.uniform(0.03, 0.065)
    thickness = rng.uniform(0.0012, 0.003)
    cavity = cup(radius, radius * rng.uniform(0.7, 2), thickness, 0.004, rng.uniform(0.85, 1))
    vessel = Vessel(cavity, thickness, section=curves.make_polygon(4, rng.uniform(0.06, 0.35)))
    parts = [vessel.wall()]
    if rng.random() < 0.4:
        parts.append(Part(make_lid(vessel, 0.005), rng.choice(["cap", "glass"])))
    extra_length = radius * rng.uniform(0, 1.3)
    return Shape([Part(mesh.elongate_mesh(part.mesh, extra_length, 0), part.role) for part in parts])


@family("household")
def novelty_mould(rng: Random) -> Shape:
    """A shallow dish shaped like a star, a flower or a heart."""
    angles = np.arange(160) * 2 * np.pi / 160
    lobe_count = rng.choice([2, 3, 4, 5, 5, 6])
    radii = (
        1
        + rng.uniform(0.08, 0.22) * np.cos(lobe_count * angles)
        + rng.uniform(0, 0.1) * np.cos((lobe_count + 1) * angles)
    )
    radius = rng.uniform(0.03, 0.055)
    cavity = cup(radius, radius * rng.uniform(0.5, 1.1), 0.001, radius * rng.uniform(0.1, 0.4), 0.92)
    return Shape([Vessel(cavity, 0.001, section=curves.make_circle(160) * radii[:, None]).wall()])
