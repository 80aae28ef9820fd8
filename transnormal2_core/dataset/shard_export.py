"""Export a generated dataset as WebDataset shards, with our field names or with TN-Syn's names and axes."""

import io
import itertools
import json
import tarfile
from pathlib import Path

import numpy as np

from ..imaging import axes, image_io
from ..runtime.files import atomic_write
from ..runtime.progress import ProgressBar
from . import storage
from .fields import list_fields
from .packing import read_verified_bytes, write_packed_manifest
from .schema import Manifest, ShardFormat

Members = dict[str, bytes]  # The content of a sample's files, by field name.

# Fields that neither table names keep our name and encoding.
_TN_SYN_COPIED_FIELDS = {
    "rgb.png": "with_rgb.png",
    "transparent.png": "with_mask_transparent.png",
    "changed_rgb.png": "change_rgb.png",
}
_TN_SYN_NORMAL_FIELDS = {"normal.exr": "with_normal.png", "without_normal.exr": "without_normal.png"}


def _read_members(root: Path, key: str, fields: list[str]) -> Members:
    return {field: read_verified_bytes(root, key, field) for field in (*fields, storage.META_FIELD)}


def _convert_to_tn_syn(root: Path, key: str, fields: list[str]) -> Members:
    members = {
        _TN_SYN_COPIED_FIELDS.get(field, field): read_verified_bytes(root, key, field)
        for field in fields
        if field not in _TN_SYN_NORMAL_FIELDS
    }
    normals = {field: storage.read_sample_field(root, key, field) for field in fields if field in _TN_SYN_NORMAL_FIELDS}
    for field, normal in normals.items():
        colors = axes.encode_normals(axes.convert_axes(normal, "transnormal"))
        members[_TN_SYN_NORMAL_FIELDS[field]] = image_io.encode_image(colors, ".png")
    surface_mask = axes.has_surface(normals["normal.exr"]).astype(np.uint8) * 255
    members["with_mask_all.png"] = image_io.encode_image(surface_mask, ".png")
    meta = storage.read_meta(root, key)
    tn_syn_meta = {**meta, "scene_name": key.partition("/")[0], "view_id": meta["view"]}
    members[storage.META_FIELD] = json.dumps(tn_syn_meta).encode()
    return members


def _assign_shards(manifest: Manifest, keys: list[str], samples_per_shard: int) -> dict[str, list[str]]:
    """Return the sample keys by shard file name. A shard holds samples of one split."""
    shards = {}
    for split in storage.SPLITS:
        split_keys = [key for key in keys if storage.get_sample_split(manifest, key) == split]
        for shard_index, start in enumerate(range(0, len(split_keys), samples_per_shard)):
            shards[f"{split}-{shard_index:06d}.tar"] = split_keys[start : start + samples_per_shard]
    return shards


def _remove_outdated_shards(output_directory: Path, shards: dict[str, list[str]]) -> None:
    """Remove the shards of an earlier run whose sample keys differ from those in `shards`."""
    if (output_directory / storage.MANIFEST_NAME).exists():
        for name, keys in storage.read_manifest(output_directory).get("shards", {}).items():
            if keys != shards.get(name):
                (output_directory / Path(name).name).unlink(missing_ok=True)


def _add_members(archive: tarfile.TarFile, key: str, members: Members) -> None:
    for field, content in members.items():
        header = tarfile.TarInfo(f"{key}.{field}")
        header.size = len(content)
        archive.addfile(header, io.BytesIO(content))


def export_shards(root: Path, output_directory: Path, shard_format: ShardFormat, samples_per_shard: int) -> int:
    """Write the shards that `output_directory` lacks, and return the total shard count."""
    manifest = storage.read_manifest(root)
    keys = storage.list_sample_keys(root)
    shards = _assign_shards(manifest, keys, samples_per_shard)
    _remove_outdated_shards(output_directory, shards)
    axis_convention = "transnormal" if shard_format == "tn-syn" else "opengl"
    write_packed_manifest(output_directory, {**manifest, "axes": axis_convention, "shards": shards}, shard_format)

    pending_shards = {name: shard_keys for name, shard_keys in shards.items() if not (output_directory / name).exists()}
    pending_keys = list(itertools.chain.from_iterable(pending_shards.values()))
    fields = list_fields(manifest["recipe"]["variants"])
    create_members = _convert_to_tn_syn if shard_format == "tn-syn" else _read_members
    samples = storage.map_samples(lambda key: create_members(root, key, fields), pending_keys)
    progress = ProgressBar("Packing", len(keys), len(keys) - len(pending_keys))
    for name, shard_keys in pending_shards.items():
        with atomic_write(output_directory / name) as partial_path, tarfile.open(partial_path, "w") as archive:
            for key in shard_keys:
                _add_members(archive, key, next(samples))
                progress.advance()
    return len(shards)
