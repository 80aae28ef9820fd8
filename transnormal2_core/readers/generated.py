"""Datasets that `transnormal2 generate` wrote, as directories."""

import functools
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import cast

import numpy as np

from ..dataset import storage
from ..dataset.fields import read_field
from ..dataset.provenance import Origin
from ..dataset.schema import Manifest, SampleMeta
from ..imaging import image_io, photos
from ..runtime.files import read_json
from .sample import Entry, FieldLocator, Layout, Sample, SensorFrame


def read_generated_sample(locate_field: FieldLocator) -> Sample:
    changed_path = locate_field("changed_rgb.png")
    depth_path = locate_field("depth.exr")
    meta = cast(SampleMeta, read_json(locate_field(storage.META_FIELD)))
    intrinsics = meta["intrinsics"]
    sample = Sample(
        rgb=photos.read_photo(locate_field("rgb.png")),
        normal=image_io.read_normals(locate_field("normal.exr")),
        transparent=image_io.read_mask(locate_field("transparent.png")),
        changed=photos.read_photo(changed_path) if changed_path.exists() else None,
        instance=read_field(locate_field("instance.png"), "instance.png"),
        objects=meta["objects"],
        depth=read_field(depth_path, "depth.exr") if depth_path.exists() else None,
        focal_length=(intrinsics[0][0], intrinsics[1][1]) if meta["projection"] == "perspective" else None,
        intrinsics=np.array(intrinsics) if meta["projection"] == "perspective" else None,
    )
    sensor_path = locate_field("sensor_depth.exr")
    if sensor_path.exists() and sample.depth is not None and sample.intrinsics is not None:
        sensor_depth = read_field(sensor_path, "sensor_depth.exr")  # A shard's files exist only during this call.
        sample.load_sensor_frame = functools.partial(SensorFrame, sensor_depth, sample.depth, sample.intrinsics)
    return sample


def _open_fields(locate_field: FieldLocator) -> AbstractContextManager[FieldLocator]:
    return nullcontext(locate_field)


def _find_entries(meta_paths: Iterable[Path]) -> Iterator[Entry]:
    read_manifest = functools.cache(storage.read_manifest)

    @functools.cache
    def find_manifest(scene_directory: Path) -> Manifest | None:
        """Return None for a scene that was copied out of its dataset."""
        root = scene_directory.parent
        is_in_dataset = storage.is_scene_directory(scene_directory) and (root / storage.MANIFEST_NAME).is_file()
        return read_manifest(root) if is_in_dataset else None

    for meta_path in meta_paths:
        if view_name := storage.get_view_name(meta_path.name):
            scene_directory = meta_path.parent
            key = f"{scene_directory.name}/{view_name}"
            manifest = find_manifest(scene_directory)
            locate_field = functools.partial(storage.get_field_path, scene_directory, view_name)
            yield Entry(
                image=locate_field("rgb.png"),
                load=functools.partial(read_generated_sample, locate_field),
                open_fields=functools.partial(_open_fields, locate_field),
                scene=str(scene_directory),
                split=storage.get_sample_split(manifest, key) if manifest else None,
                origin=Origin(manifest, *storage.parse_sample_key(key)) if manifest else None,
            )


LAYOUTS = (Layout("generated", (f".{storage.META_FIELD}",), _find_entries),)
