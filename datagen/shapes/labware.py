"""Laboratory glassware."""

from random import Random

import numpy as np

from . import curves, mesh
from .family import Part, Shape, family
from .vessel import Vessel, cup, make_bottle_cavity, make_bulb_cavity

WALL_THICKNESS = 0.0016


def _add_flared_lip(cavity: np.ndarray, lip_size: float = 0.003) -> np.ndarray:
    """Return `cavity` with a mouth that curves outward."""
    lip = curves.make_arc((cavity[-1, 0] + 2 * lip_size, cavity[-1, 1]), 2 * lip_size, 180, 135)
    return np.vstack([cavity, lip[1:]])


def _make_cork_ring(radius: float) -> tuple[Part, float]:
    """Return a ring for a round-bottomed flask of the outer `radius`, and the z of the flask's bottom on it."""
    major_radius = 0.75 * radius
    minor_radius = 0.22 * radius
    flask_z = minor_radius + np.sqrt((radius + minor_radius) ** 2 - major_radius**2) - radius
    return Part(mesh.make_torus(major_radius, minor_radius).place_on_ground(), "opaque"), float(flask_z) + 1e-4


def _translate_parts(parts: list[Part], x: float = 0, y: float = 0, z: float = 0) -> list[Part]:
    return [Part(part.mesh.translate(x, y, z), part.role) for part in parts]


@family("labware")
def beaker(rng: Random) -> Shape:
    radius = rng.uniform(0.022, 0.05)
    height = radius * rng.uniform(2.4, 3.6)
    cavity = _add_flared_lip(cup(radius, height, WALL_THICKNESS, 0.005))
    vessel = Vessel(cavity, WALL_THICKNESS, section=curves.make_circle(96), max_segment_length=0.004)
    return Shape([vessel.make_wall_with_spout(0.2 * radius), vessel.liquid(rng)], graduated=True)


@family("labware")
def conical_flask(rng: Random) -> Shape:
    radius = rng.uniform(0.035, 0.062)
    neck_radius = radius * rng.uniform(0.24, 0.4)
    height = radius * rng.uniform(2.6, 3.3)
    corners = [
        (0, WALL_THICKNESS),
        (radius, WALL_THICKNESS),
        (neck_radius, height * rng.uniform(0.7, 0.8)),
        (neck_radius, height),
    ]
    vessel = Vessel(_add_flared_lip(curves.fillet_corners(corners, [0.2 * radius, 0.02])), WALL_THICKNESS)
    return Shape([vessel.wall(), vessel.liquid(rng, 0.55)], graduated=True)


@family("labware")
def flat_bottom_flask(rng: Random) -> Shape:
    radius = rng.uniform(0.03, 0.055)
    cavity = make_bulb_cavity(radius, rng.uniform(0.22, 0.35) * radius, 3.2 * radius, WALL_THICKNESS, 0.55)
    vessel = Vessel(_add_flared_lip(cavity), WALL_THICKNESS)
    return Shape([vessel.wall(), vessel.liquid(rng, 0.45)])


@family("labware", can_topple=False)
def round_flask(rng: Random) -> Shape:
    radius = rng.uniform(0.03, 0.058)
    neck_radius = rng.uniform(0.2, 0.32) * radius
    height = rng.uniform(2.7, 3.5) * radius
    vessel = Vessel(_add_flared_lip(make_bulb_cavity(radius, neck_radius, height, WALL_THICKNESS, 0)), WALL_THICKNESS)
    ring, flask_z = _make_cork_ring(radius + WALL_THICKNESS)
    return Shape(_translate_parts([vessel.wall(), vessel.liquid(rng, 0.45)], z=flask_z), [ring])


@family("labware", can_topple=False)
def multi_neck_flask(rng: Random) -> Shape:
    radius = rng.uniform(0.045, 0.065)
    cavity = make_bulb_cavity(radius, 0.2 * radius, 2.9 * radius, WALL_THICKNESS, 0)
    vessel = Vessel(cavity, WALL_THICKNESS, section=curves.make_circle(96), max_segment_length=0.003)
    tilt = np.radians(rng.uniform(50, 56))
    neck_count = rng.choice([1, 2, 2, 3])
    necks = []
    for azimuth in np.arange(neck_count) * 2 * np.pi / neck_count:
        direction = np.array([np.sin(tilt) * np.cos(azimuth), np.sin(tilt) * np.sin(azimuth), np.cos(tilt)])
        necks.append(((radius + WALL_THICKNESS) * (direction + np.array([0, 0, 1])), direction))
    wall = vessel.make_wall_with_necks(necks, 0.18 * radius, rng.uniform(0.6, 0.9) * radius)
    ring, flask_z = _make_cork_ring(radius + WALL_THICKNESS)
    return Shape(_translate_parts([wall, vessel.liquid(rng, 0.38)], z=flask_z), [ring])


@family("labware")
def volumetric_flask(rng: Random) -> Shape:
    radius = rng.uniform(0.03, 0.05)
    neck_radius = radius * rng.uniform(0.15, 0.22)
    height = radius * rng.uniform(4.2, 5.4)
    corners = [
        (0, WALL_THICKNESS),
        (0.75 * radius, WALL_THICKNESS),
        (1.1 * radius, 0.7 * radius),
        (neck_radius, 2.2 * radius),
        (neck_radius, height),
    ]
    vessel = Vessel(curves.fillet_corners(corners, [0.006, 0.7 * radius, 0.8 * radius]), WALL_THICKNESS)
    return Shape([vessel.wall(), vessel.liquid(rng), *([vessel.make_stopper(rng)] if rng.random() < 0.7 else [])])


def _make_test_tube(radius: float, height: float) -> Vessel:
    bottom = curves.make_arc((0, radius + 0.001), radius, -90, 0)
    bottom[0, 0] = 0
    return Vessel(np.vstack([bottom, (radius, height)]), 0.001, section=curves.make_circle(40))


@family("labware", can_topple=False)
def test_tubes(rng: Random) -> Shape:
    radius = rng.uniform(0.007, 0.012)
    height = rng.uniform(0.09, 0.16)
    slot_count = rng.randint(3, 7)
    vessel = _make_test_tube(radius, height)
    pitch = 2 * radius + 0.012
    plate_thickness = 0.004
    length = slot_count * pitch
    width = pitch + 0.016
    shelf_z = 0.55 * height
    positions = [(slot - (slot_count - 1) / 2) * pitch for slot in range(slot_count)]
    # Each cell of the shelf is a square plate with a round hole.
    square = curves.make_circle(48) / np.abs(curves.make_circle(48)).max(axis=1, keepdims=True) * (pitch / 2, width / 2)
    hole = curves.make_circle(48) * (radius + 0.0015)
    rings = [
        np.insert(outline, 2, z, axis=1)
        for outline, z in ((hole, 0), (square, 0), (square, plate_thickness), (hole, plate_thickness))
    ]
    cells = [mesh.loft_rings(np.array(rings), is_cyclic=True).translate(x, 0, shelf_z) for x in positions]
    end_plate = mesh.make_box(plate_thickness, width + 0.002, shelf_z + 2 * plate_thickness)
    end_plates = [end_plate.translate(side * (length + plate_thickness) / 2) for side in (-1, 1)]
    base_plate = mesh.make_box(length + 0.002, width, plate_thickness)
    rack = Part(mesh.join_meshes([base_plate, *cells, *end_plates]), rng.choice(["wood", "cap"]))
    tube_positions = rng.sample(positions, rng.randint(2, slot_count))
    tubes = [
        _translate_parts([vessel.wall(), vessel.liquid(rng)], x, 0, plate_thickness + 1e-4) for x in tube_positions
    ]
    return Shape(tubes[0], [rack], tubes[1:])


@family("labware")
def graduated_cylinder(rng: Random) -> Shape:
    radius = rng.uniform(0.01, 0.022)
    height = radius * rng.uniform(10, 14)
    foot_radius = radius * rng.uniform(2, 2.6)
    outer_radius = radius + WALL_THICKNESS
    corners = [(0, 0), (foot_radius, 0), (foot_radius, 0.005), (outer_radius, 0.007), (outer_radius, 0.018)]
    foot = curves.fillet_corners(corners, [0.001, 0.002, 0.004])
    cavity = cup(radius, height, WALL_THICKNESS, 0.003, base_height=0.009)
    vessel = Vessel(cavity, WALL_THICKNESS, foot, max_segment_length=0.004)
    return Shape([vessel.make_wall_with_spout(0.3 * radius), vessel.liquid(rng)], graduated=True)


@family("labware", can_topple=False)
def funnel(rng: Random) -> Shape:
    radius = rng.uniform(0.03, 0.055)
    stem_radius = rng.uniform(0.003, 0.005)
    stem_length = rng.uniform(0.04, 0.08)
    cone_height = (radius - stem_radius) * 1.6
    corners = [(stem_radius, 0), (stem_radius, stem_length), (radius, stem_length + cone_height)]
    inner_profile = curves.add_support_points(curves.fillet_corners(corners, 0.012))
    outer_profile = inner_profile - WALL_THICKNESS * curves.compute_left_normals(inner_profile)
    tip_z = rng.uniform(0.03, 0.1)
    glass = mesh.lathe_profile(np.vstack([outer_profile, inner_profile[::-1]]), is_cyclic=True).translate(z=tip_z)
    wire_radius = 0.0025
    post_x = -radius - 0.025
    normal = curves.compute_left_normals(inner_profile)[-1]
    contact = np.array([stem_radius + 0.6 * (radius - stem_radius), stem_length + 0.6 * cone_height + tip_z])
    ring_radius, ring_z = contact - normal * (WALL_THICKNESS + wire_radius + 1e-4)
    stand = [
        mesh.make_box(2 * radius + 0.06, 2 * radius, 0.008, 0.003).translate(-0.015),
        mesh.make_cylinder(0.005, ring_z + rng.uniform(0.06, 0.14)).translate(post_x, 0, 0.004),
        mesh.make_torus(ring_radius, wire_radius).translate(z=ring_z),
        mesh.make_tube([(post_x, ring_z), (-ring_radius - 0.001, ring_z)], 0.9 * wire_radius),
        mesh.make_box(0.018, 0.016, 0.018, 0.003).translate(post_x, 0, ring_z - 0.009),
    ]
    return Shape([Part(glass)], [Part(mesh.join_meshes(stand), "metal")])


@family("labware")
def petri_dish(rng: Random) -> Shape:
    radius = rng.uniform(0.03, 0.06)
    height = rng.uniform(0.012, 0.02)
    dish = Vessel(cup(radius, height, WALL_THICKNESS, 0.002), WALL_THICKNESS)
    parts = [dish.wall(), dish.liquid(rng, 0.5)]
    if rng.random() < 0.5:
        cover_cavity = cup(radius + 2 * WALL_THICKNESS, 0.7 * height, WALL_THICKNESS, 0.001)
        cover = Vessel(cover_cavity, WALL_THICKNESS).wall().mesh
        parts.append(Part(cover.rotate("x", 180).translate(z=dish.top_z + WALL_THICKNESS + 1e-4)))
    return Shape(parts)


@family("labware")
def pipette(rng: Random) -> Shape:
    bore_radius = rng.uniform(0.002, 0.0035)
    bulb_radius = rng.uniform(0.006, 0.011)
    length = rng.uniform(0.16, 0.26)
    radii = [0.0006, bore_radius, bore_radius, bulb_radius, bulb_radius, bore_radius, bore_radius]
    heights = np.array([0, 0.12, 0.35, 0.42, 0.6, 0.67, 1])
    inner_profile = curves.add_support_points(curves.fillet_corners(np.column_stack([radii, heights * length]), 0.012))
    outer_profile = inner_profile - 0.001 * curves.compute_left_normals(inner_profile)
    glass = mesh.lathe_profile(np.vstack([outer_profile, inner_profile[::-1]]), curves.make_circle(32), is_cyclic=True)
    return Shape([Part(glass.translate(z=-length / 2).rotate("y", 90).place_on_ground())])


@family("labware")
def vial(rng: Random) -> Shape:
    radius = rng.uniform(0.01, 0.018)
    body_height = radius * rng.uniform(2.6, 4.5)
    cavity = make_bottle_cavity(radius, body_height, 0.65 * radius, 0.004, body_height + 0.016, 0.001, 0.004)
    vessel = Vessel(cavity, 0.001)
    parts = [vessel.wall(), vessel.liquid(rng, 0.65), vessel.make_label(rng, 0.006, body_height - 0.004)]
    return Shape([*parts, vessel.make_cap(rng, 0.008)])


@family("labware")
def reagent_bottle(rng: Random) -> Shape:
    radius = rng.uniform(0.026, 0.048)
    body_height = radius * rng.uniform(2.2, 2.9)
    neck_radius = radius * rng.uniform(0.35, 0.55)
    shoulder_height = 0.6 * radius
    height = body_height + shoulder_height + 0.028
    thickness = 0.0025
    cavity = make_bottle_cavity(radius, body_height, neck_radius, shoulder_height, height, thickness, 0.5 * radius)
    vessel = Vessel(cavity, thickness)
    closure = vessel.make_cap(rng, 0.017) if rng.random() < 0.6 else vessel.make_stopper(rng)
    label = vessel.make_label(rng, 0.3 * radius, body_height - 0.3 * radius)
    return Shape([vessel.wall(), vessel.liquid(rng, 0.6), label, closure], graduated=True)
