"""Datasets of a sphere in front of a wall, ray-cast analytically. They need no Blender."""

import dataclasses

import numpy as np

from datagen.recipe import load_recipe
from transnormal2_core.dataset import storage
from transnormal2_core.runtime.files import write_json

_LIGHT_DIRECTIONS = np.array([[0.8, 0.1, 0.6], [-0.3, 0.8, 0.5], [-0.5, -0.5, 0.7]])  # One for each colour channel.
_WALL_DEPTH = 5
_SKY_ROW_COUNT = 2  # The top rows have no surface.


def compute_reference_rays(width, height, fx, fy, cx, cy):
    """Return H x W x 3 directions through the pixel centres, in the `opengl` axes with z = -1."""
    u, v = np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5)
    return np.dstack([(u - cx) / fx, (cy - v) / fy, -np.ones_like(u)])


def intersect_sphere(origins, rays, centre, radius):
    """Return the ray parameter of the first intersection, which is NaN for a miss, and the normals there."""
    offset = origins - centre
    a = (rays**2).sum(-1)
    half_b = (rays * offset).sum(-1)
    c = (offset**2).sum(-1) - radius**2
    with np.errstate(invalid="ignore"):
        t = (-half_b - np.sqrt(half_b * half_b - a * c)) / a
    return t, (offset + t[..., None] * rays) / radius


def compute_angle_degrees(a, b):
    a = np.asarray(a, float)
    b = np.asarray(b, float)
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(a, b), axis=-1), (a * b).sum(-1)))


def render_sphere_sample(rng, width, height):
    """Return the uint8 image and the labels of a random transparent sphere (id 2) in front of a wall (id 1)."""
    rays = compute_reference_rays(width, height, width, width, width / 2, height / 2)
    centre = np.array([*rng.uniform(-0.5, 0.5, 2), -3])
    sphere_depth, sphere_normal = intersect_sphere(np.zeros(3), rays, centre, rng.uniform(0.7, 1.1))
    is_sphere = np.isfinite(sphere_depth)
    labels = storage.Labels(
        normal=np.where(is_sphere[..., None], sphere_normal, (0, 0, 1)).astype(np.float32),
        depth=np.where(is_sphere, sphere_depth, _WALL_DEPTH).astype(np.float32),
        instance=(is_sphere + 1).astype(np.uint16),
        transparent=is_sphere,
    )
    for label in vars(labels).values():
        label[:_SKY_ROW_COUNT] = 0
    rgb = ((labels.normal @ _LIGHT_DIRECTIONS.T * 0.45 + 0.5) * 255).astype(np.uint8)
    return rgb, labels


def _create_meta(scene_index, view_index, labels):
    height, width = labels.depth.shape
    objects = [
        {
            "id": instance_id,
            "name": kind,
            "kind": kind,
            "material": material,
            "transparent": material == "clear",
            "pose": np.eye(4).tolist(),
            "pixels": int((labels.instance == instance_id).sum()),
        }
        for instance_id, kind, material in ((1, "wall", "opaque"), (2, "ball", "clear"))
    ]
    return {
        "scene": scene_index,
        "view": view_index,
        "split": storage.assign_split(scene_index, 0.05, 0.05),
        "width": width,
        "height": height,
        "projection": "perspective",
        "intrinsics": [[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]],
        "camera_to_world": np.eye(4).tolist(),
        "glass_share": float(labels.transparent.mean()),
        "objects": objects,
    }


def write_sphere_dataset(root, scene_count, view_count=1, width=64, height=48, seed=0):
    """Write a dataset with the variant `changed`, and return `root`."""
    recipe = load_recipe(
        scenes=scene_count, views=view_count, width=width, height=height, seed=seed, variants=["changed"]
    )
    manifest = {"format_version": 1, "recipe": dataclasses.asdict(recipe), "inputs_sha256": "", "versions": {}}
    write_json(root / storage.MANIFEST_NAME, manifest)
    rng = np.random.default_rng(seed)
    for scene_index, view_index in np.ndindex(scene_count, view_count):
        rgb, labels = render_sphere_sample(rng, width, height)
        key = storage.format_sample_key(scene_index, view_index)
        meta = _create_meta(scene_index, view_index, labels)
        storage.write_sample(root, key, rgb, labels, meta, variant_images={"changed_rgb.png": rgb // 2 + 60})
    return root
