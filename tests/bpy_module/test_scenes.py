"""Generated scenes, against Blender's own ray casts and intersection tests."""

import dataclasses
import itertools
from random import Random

import bpy
import numpy as np
import pytest
from mathutils import Vector
from mathutils.bvhtree import BVHTree
from support.scenes import add_white_world
from support.synthetic import compute_angle_degrees, compute_reference_rays

from datagen.asset_library import AssetLibrary
from datagen.blender.capture import capture_views
from datagen.blender.evaluation import get_viewport_depsgraph
from datagen.blender.physics import settle_objects
from datagen.blender.scene_builder import build_scene
from datagen.blender.scene_context import create_generated_context
from datagen.blender.undo_stack import UndoStack
from datagen.plan.poses import make_orbit_pose, make_pose
from datagen.plan.scene import plan_scene
from datagen.plan.schema import CameraSpec, LightingSpec, MaterialSpec, ObjectSpec, ScenePlan
from datagen.quality import Quality
from datagen.recipe import load_recipe
from datagen.shapes.family import GLASS_GROUPS
from datagen.shapes.mesh import join_meshes
from datagen.shapes.registry import list_family_names, load_families


def create_bvh(mesh, pose=None):
    points = mesh.vertices if pose is None else mesh.vertices @ pose[:3, :3].T + pose[:3, 3]
    return BVHTree.FromPolygons(points.tolist(), mesh.faces.tolist())


def create_test_context(undo_stack, scene_index=0, **options):
    return create_generated_context(undo_stack, load_recipe(**options), scene_index, AssetLibrary())


def measure_gap(spec, other_trees):
    """Return the distance in metres from an object, or from its lowest points if it stands, to the other objects."""
    points = spec.compute_world_vertices()
    points = points[:: len(points) // 300 + 1] if spec.is_dynamic else points[np.argsort(points[:, 2])[:50]]
    return min(tree.find_nearest(point)[3] for tree in other_trees for point in points.tolist())


@pytest.mark.parametrize("preset", ["tn-syn", "tabletop", "bin", "room"])
def test_placed_objects_neither_intersect_nor_float(scene, preset):
    for scene_index in range(3):
        plan = plan_scene(load_recipe(preset=preset, seed=3), scene_index, AssetLibrary())
        settle_objects(plan)
        kinds = [spec.kind for spec in plan.objects]
        trees = [create_bvh(join_meshes(spec.meshes), spec.pose) for spec in plan.objects]
        placed_indices = [
            index for index, kind in enumerate(kinds) if kind in load_families() or kind.endswith("_holder")
        ]
        for first, second in itertools.combinations(range(len(trees)), 2):
            if first in placed_indices or second in placed_indices:
                assert not trees[first].overlap(trees[second]), (scene_index, kinds[first], kinds[second])
        for index in placed_indices:
            spec = plan.objects[index]
            if f"{spec.kind}_holder" not in kinds:
                gap = measure_gap(spec, trees[:index] + trees[index + 1 :])
                assert gap < (0.03 if spec.is_dynamic else 0.002), (scene_index, spec.kind)


def assert_labels_match_ray_casts(context, view, capture):
    labels = capture.labels
    depsgraph = get_viewport_depsgraph(context.scene, context.view_layer)
    origin = Vector(view.pose[:3, 3])
    rotation = view.pose[:3, :3]
    rays = compute_reference_rays(*labels.depth.shape[::-1], *view.intrinsics)
    names = [None, *(entry["name"] for entry in capture.objects)]
    matches = []
    angles = []
    for pixel in np.ndindex(labels.depth.shape):
        direction = Vector(rotation @ rays[pixel])
        is_hit, position, normal, _, obj, _ = context.scene.ray_cast(depsgraph, origin, direction.normalized())
        depth = (position - origin).length / direction.length if is_hit else 0
        is_same_object = names[labels.instance[pixel]] == (obj.name if is_hit else None)
        matches.append(is_same_object and abs(depth - labels.depth[pixel]) <= 0.002 * depth)
        if is_hit:
            angles.append(compute_angle_degrees(np.array(normal) @ rotation, labels.normal[pixel]))
    assert np.mean(matches) > 0.99
    assert np.median(angles) < 1
    assert np.percentile(angles, 95) < 10  # Smooth shading against the faces' own normals.


def test_labels_match_ray_casts_and_no_data_block_leaks(scene):
    collection_names = ("objects", "meshes", "materials", "images", "worlds", "lights", "cameras", "scenes")
    block_counts = []
    for scene_index in range(3):
        with UndoStack() as undo_stack:
            context = create_test_context(undo_stack, scene_index, seed=5, width=64, height=48)
            (view,) = context.find_views([0])
            (capture,) = capture_views(context.scene, None, [view], context.view_layer)
            assert_labels_match_ray_casts(context, view, capture)
        block_counts.append([len(getattr(bpy.data, name)) for name in collection_names])
    assert block_counts[0] == block_counts[-1]


def test_interior_views_are_inside_the_room_and_show_floor_and_ceiling(scene):
    with UndoStack() as undo_stack:
        context = create_test_context(undo_stack, preset="interior", width=48, height=48)
        room = context.camera_targets.room
        heights = []
        views = context.find_views(list(range(6)))
        for view, capture in zip(views, capture_views(context.scene, None, views, context.view_layer), strict=True):
            assert (abs(view.pose[:2, 3]) < (room.width / 2, room.length / 2)).all()
            points = compute_reference_rays(48, 48, *view.intrinsics) * capture.labels.depth[..., None]
            heights.append(points @ view.pose[2, :3] + view.pose[2, 3])
    assert (np.min(heights), np.max(heights)) == pytest.approx((room.floor_z, room.ceiling_z), abs=0.01)


def test_true_shadows_and_bump_change_the_image_but_not_the_labels(scene):
    captures = []
    view = None
    for options in ({}, {"light": {"true_shadows": 1}}, {"materials": {"bump": 1, "pictures": 1}}):
        with UndoStack() as undo_stack:
            context = create_test_context(undo_stack, preset="tabletop", width=32, height=32, **options)
            view = view or dataclasses.replace(context.find_views([0])[0], exposure=0)
            captures += capture_views(context.scene, Quality(8, 8, world_map_resolution=0), [view], context.view_layer)
    for capture in captures[1:]:
        assert np.array_equal(capture.labels.normal, captures[0].labels.normal)
        assert not np.array_equal(capture.rgb, captures[0].rgb)


def test_stacked_glass_in_a_white_world_stays_white(scene):
    mesh = load_families()["beaker"].make(Random(1)).parts[0].mesh
    poses = [make_pose((0.2 * index, 0, 0)) for index in range(5)]
    specs = [ObjectSpec("beaker", [mesh], ["glass"], [MaterialSpec("clear")], pose) for pose in poses]
    target = np.array([0.4, 0, 0.04])
    views = [CameraSpec(make_orbit_pose(target, 1, azimuth, 0), (400, 400, 80, 60)) for azimuth in (0, 90)]
    with UndoStack() as undo_stack:
        build_scene(undo_stack, scene, ScenePlan("lab", specs, LightingSpec("studio", 0, 1, 1, [])))
        add_white_world(scene)
        for capture in capture_views(scene, Quality(8, 8), views):
            assert capture.rgb[capture.labels.transparent].mean() > 235


@pytest.mark.parametrize("name", list_family_names(*GLASS_GROUPS))
def test_glass_has_no_self_intersection_and_contains_its_liquid(name):
    """Liquid reaches into the wall, so that there is no air gap, but never out of it."""
    parts = load_families()[name].make(Random(2)).parts
    glass = create_bvh(parts[0].mesh)
    for liquid in (part.mesh for part in parts if part.role == "liquid"):
        top = liquid.vertices[:, 2].max()
        assert top < parts[0].mesh.vertices[:, 2].max()
        for point in liquid.vertices[:: len(liquid.vertices) // 100 + 1]:
            outward = Vector((*(point[:2] - liquid.vertices[:, :2].mean(axis=0) + 1e-6), 0)).normalized()
            assert glass.ray_cast(Vector(point), outward)[0] is not None, point
    assert not [pair for pair in glass.overlap(glass) if len(set(parts[0].mesh.faces[list(pair)].ravel())) == 6]


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"preset": "tabletop"}, (7, 52)), ({"preset": "room"}, (21, 52)), ({"preset": "room", "samples": 5}, (5, 5))],
)
def test_rooms_get_more_samples_per_pixel_unless_the_recipe_sets_samples(scene, options, expected):
    with UndoStack() as undo_stack:
        quality = create_test_context(undo_stack, **options).get_quality()
    assert (quality.samples_per_pixel, quality.glass_samples_per_pixel) == expected
