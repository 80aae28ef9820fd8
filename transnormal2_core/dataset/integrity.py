"""Check that every sample of a generated dataset is complete and consistent."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from ..errors import UserError
from ..imaging import axes, camera
from ..runtime.progress import ProgressBar
from . import fields, storage
from .schema import Manifest, SampleMeta

Images = dict[str, np.ndarray]  # A sample's values, by field name.

MAX_RENDER_MISMATCH = 0.005  # A fraction of the frame. Coincident faces and silhouettes account for single pixels.
_MISMATCH_MESSAGES = {
    "depth": "the image shows another surface than the labels",
    "transparent": "the image shows refraction that transparent.png does not mark",
    "opaque": "transparent.png marks a surface that is opaque in the image",
}
_SQUARED_LENGTH_TOLERANCE = 2e-3
_MAX_MEDIAN_SLOPE = 0.25  # The sine of the angle to the tangent plane. Smooth shading stays below it.
_MIN_SLOPE_COUNT = 100


def find_render_mismatches(meta: SampleMeta) -> Iterator[str]:
    """Yield a message for each render pass that contradicted the labels, if they were compared."""
    for name, fraction in meta.get("render_mismatch", {}).items():
        if fraction > MAX_RENDER_MISMATCH:
            yield f"{_MISMATCH_MESSAGES[name]} on {fraction:.1%} of the frame"


def _find_encoding_errors(field: str, pixels: np.ndarray, meta: SampleMeta) -> Iterator[str]:
    """Compare a file's H x W x C `pixels` with the type of `field`."""
    field_type = fields.FIELD_TYPES[field]
    expected_shape = (meta["height"], meta["width"], len(field_type.channel_names) or field_type.channel_count)
    # Release 0.3.0 stored depth in one channel.
    if pixels.shape not in (expected_shape, (*expected_shape[:2], field_type.channel_count)):
        yield f"{field} has the shape {pixels.shape}, not {expected_shape}"
    elif not np.isfinite(pixels).all():
        yield f"{field} has values that are not finite"
    elif field_type.dtype == "bool" and ((pixels != 0) & (pixels != 255)).any():
        yield f"{field} has values other than 0 and 255"
    elif field_type.channel_count == 1 and (pixels != pixels[..., :1]).any():
        yield f"the channels {' and '.join(field_type.channel_names)} of {field} differ"


def _are_normals_perpendicular(normal: np.ndarray, depth: np.ndarray, meta: SampleMeta) -> bool:
    """Return whether the steps between adjacent surface points lie in the tangent planes. The median ignores edges."""
    is_orthographic = meta["projection"] == "orthographic"
    points = camera.unproject_depth(depth, np.array(meta["intrinsics"]), is_orthographic).astype(np.float32)
    centres = np.s_[:-1:3, :-1:3]
    for neighbours in (np.s_[1::3, :-1:3], np.s_[:-1:3, 1::3]):
        is_valid = (depth[centres] > 0) & (depth[neighbours] > 0)
        steps = axes.normalize_vectors((points[neighbours] - points[centres])[is_valid], 0)
        slopes = np.abs(axes.dot_product(steps, normal[centres][is_valid]))
        if len(slopes) > _MIN_SLOPE_COUNT and np.median(slopes) > _MAX_MEDIAN_SLOPE:
            return False
    return True


def _find_surface_errors(normal: np.ndarray, depth: np.ndarray, meta: SampleMeta) -> Iterator[str]:
    squared_lengths = axes.dot_product(normal, normal)
    has_normal = squared_lengths > 0
    if (np.abs(squared_lengths[has_normal] - 1) > _SQUARED_LENGTH_TOLERANCE).any():
        yield "normals are not of unit length"
    if (has_normal != (depth > 0)).any():
        yield "normals and depth cover different pixels"
    elif not _are_normals_perpendicular(normal, depth, meta):
        yield "normals disagree with the depth and the intrinsics"


def _find_mask_errors(images: Images, meta: SampleMeta) -> Iterator[str]:
    instance = images["instance.png"]
    transparent = images["transparent.png"]
    has_surface = images["depth.exr"] != 0
    expected_counts = {record["id"]: record["pixels"] for record in meta["objects"] if record["pixels"]}
    counts = np.bincount(instance.ravel())
    if expected_counts != {instance_id: count for instance_id, count in enumerate(counts) if instance_id and count}:
        yield f"instance.png and the objects of {storage.META_FIELD} disagree"
    opaque_ids = [record["id"] for record in meta["objects"] if not record["transparent"]]
    if np.isin(instance[transparent], opaque_ids).any():
        yield "transparent.png marks an opaque object"
    if "render_mismatch" in meta and not instance[has_surface].all():
        yield "instance.png has no id for some surfaces"
    if instance[~has_surface].any() or transparent[~has_surface].any():
        yield "a mask marks pixels that have no surface"
    if abs(transparent.mean() - meta["glass_share"]) > 1e-9:
        yield f"transparent.png is not the mask that {storage.META_FIELD} describes"


def _find_without_errors(images: Images, meta: SampleMeta) -> Iterator[str]:
    yield from _find_surface_errors(images["without_normal.exr"], images["without_depth.exr"], meta)


def _find_layer_errors(images: Images, meta: SampleMeta) -> Iterator[str]:
    previous_depth = images["depth.exr"] * images["transparent.png"]
    for prefix in fields.LAYER_PREFIXES:
        depth = images[f"{prefix}depth.exr"]
        instance = images[f"{prefix}instance.png"]
        yield from (f"{prefix}*: {error}" for error in _find_surface_errors(images[f"{prefix}normal.exr"], depth, meta))
        if ((depth != 0) & ((previous_depth == 0) | (depth <= previous_depth))).any():
            yield f"{prefix}depth.exr has surfaces that are not behind glass of the previous layer"
        if instance[depth == 0].any() or instance.max() > len(meta["objects"]):
            yield f"{prefix}instance.png has ids that belong to no surface or no object"
        previous_depth = depth
    thickness = images["thickness.exr"]
    if (thickness < 0).any() or thickness[images[f"{fields.LAYER_PREFIXES[0]}depth.exr"] == 0].any():
        yield "thickness.exr is negative, or positive on a ray that has no second surface"


def _find_sensor_errors(images: Images, meta: SampleMeta) -> Iterator[str]:
    """A sensor's depth may be far from the true depth at any pixel, so only its sign is checked."""
    if (images["sensor_depth.exr"] < 0).any():
        yield "sensor_depth.exr has negative values"


def _find_flow_errors(images: Images, meta: SampleMeta) -> Iterator[str]:
    if images["flow.exr"][images["depth.exr"] == 0].any():
        yield "flow.exr moves pixels that have no surface"


# What a variant must satisfy beyond the shapes and values that `fields.VARIANT_FIELDS` implies.
_VARIANT_CHECKS: dict[str, Callable[[Images, SampleMeta], Iterator[str]]] = {
    "without": _find_without_errors,
    "layers": _find_layer_errors,
    "sensor": _find_sensor_errors,
    "flow": _find_flow_errors,
}


def _find_sample_errors(root: Path, key: str, manifest: Manifest) -> Iterator[str]:
    meta = storage.read_meta(root, key)
    variants = manifest["recipe"]["variants"]
    if storage.RECIPE_ID_KEY in meta and meta[storage.RECIPE_ID_KEY] != manifest.get(storage.RECIPE_ID_KEY):
        yield f"it comes from another recipe or seed than {storage.MANIFEST_NAME} describes"
    images = {}
    for field in fields.list_fields(variants):
        pixels = fields.read_stored_pixels(storage.get_field_path(root, key, field), field)
        if error := next(_find_encoding_errors(field, pixels, meta), None):
            yield error
            return
        images[field] = fields.decode_field(field, pixels)
    if storage.format_sample_key(meta["scene"], meta["view"]) != key:
        yield f"{storage.META_FIELD} belongs to another sample"
    yield from find_render_mismatches(meta)
    yield from _find_surface_errors(images["normal.exr"], images["depth.exr"], meta)
    yield from _find_mask_errors(images, meta)
    for variant in filter(_VARIANT_CHECKS.__contains__, variants):
        yield from (f"{variant}: {error}" for error in _VARIANT_CHECKS[variant](images, meta))


def _check_sample(root: Path, key: str, manifest: Manifest) -> list[str]:
    try:
        return [f"{key}: {error}" for error in _find_sample_errors(root, key, manifest)]
    except UserError as error:
        return [f"{key}: {error}"]
    except (KeyError, TypeError, ValueError, IndexError) as error:
        return [f"{key}: {storage.META_FIELD} lacks a value, or has an invalid one ({error})"]


def check_dataset(root: Path) -> tuple[int, list[str]]:
    """Return the number of samples that the recipe specifies, and a message for each error."""
    manifest = storage.read_manifest(root)
    recipe = manifest["recipe"]
    keys = storage.list_sample_keys(root)
    errors = []
    progress = ProgressBar("Checking", len(keys))
    for sample_errors in storage.map_samples(lambda key: _check_sample(root, key, manifest), keys):
        errors += sample_errors
        progress.advance()
    complete_keys = set(keys)
    scene_indices = recipe.get("scene_indices", [])[: recipe["scenes"]] or range(recipe["scenes"])
    for scene_index, view_index in itertools.product(scene_indices, range(recipe["views"])):
        if (key := storage.format_sample_key(scene_index, view_index)) not in complete_keys:
            errors.append(f"{key}: missing or unfinished (it has no {storage.META_FIELD})")
    return recipe["scenes"] * recipe["views"], errors
