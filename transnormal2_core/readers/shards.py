"""WebDataset shards, with our field names or TN-Syn's. A member is never extracted under its own name."""

import functools
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import numpy as np

from ..dataset import storage
from ..dataset.provenance import Origin
from ..dataset.schema import Manifest
from ..errors import UserError
from ..imaging import image_io
from .generated import read_generated_sample
from .sample import Entry, FieldLocator, Layout, Sample

MAX_MEMBERS = 1_000_000  # In one shard.
MAX_MEMBER_BYTES = 2**30
TN_SYN_IMAGE_FIELD = "with_rgb.png"
_IMAGE_FIELD = "rgb.png"

ShardIndex = dict[str, dict[str, tuple[int, int]]]  # Each member's offset and size in bytes, by key and field.


def _check_member(shard_path: Path, member: tarfile.TarInfo, member_index: int) -> None:
    if member_index >= MAX_MEMBERS:
        raise UserError(f"{shard_path} has more than the maximum of {MAX_MEMBERS:,} members.")
    if member.size > MAX_MEMBER_BYTES:
        raise UserError(
            f"{shard_path}: member {member.name} has {member.size:,} bytes; the maximum is {MAX_MEMBER_BYTES:,}."
        )
    member_path = PurePosixPath(member.name)
    if member_path.is_absolute() or ".." in member_path.parts:
        raise UserError(f"{shard_path}: member {member.name} points outside the archive.")


@functools.cache
def _read_shard_index(shard_path: Path, _modification_time: int) -> ShardIndex:
    """`_modification_time` is only part of the cache key."""
    index: ShardIndex = {}
    try:
        with shard_path.open("rb") as file, tarfile.open(fileobj=file, mode="r:") as archive:
            for member_index, member in enumerate(archive):
                _check_member(shard_path, member, member_index)
                member_path = PurePosixPath(member.name)
                if member.isfile() and not member_path.name.startswith("."):
                    stem, _, field = member_path.name.partition(".")
                    index.setdefault(str(member_path.with_name(stem)), {})[field] = (member.offset_data, member.size)
            file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it has no end marker")
    except tarfile.TarError as error:
        raise UserError(f"{shard_path} is truncated, or is not an uncompressed tar file: {error}") from error
    return index


def get_shard_index(shard_path: Path) -> ShardIndex:
    return _read_shard_index(shard_path, shard_path.stat().st_mtime_ns)


def _read_tn_syn_sample(locate_field: FieldLocator) -> Sample:
    """Follow TN-Syn's own protocol: drop alpha, and threshold the antialiased masks at 0.5."""

    def read_mask(field: str) -> np.ndarray:
        return image_io.read_image(locate_field(field))[..., 0] > 0.5

    normal = image_io.read_normals(locate_field("with_normal.png"), "transnormal")
    changed_path = locate_field("change_rgb.png")
    return Sample(
        rgb=image_io.read_image(locate_field(TN_SYN_IMAGE_FIELD))[..., :3],
        normal=normal * read_mask("with_mask_all.png")[..., None],
        transparent=read_mask("with_mask_transparent.png"),
        changed=image_io.read_image(changed_path)[..., :3] if changed_path.exists() else None,
    )


@contextmanager
def _open_fields(shard_path: Path, key: str) -> Iterator[FieldLocator]:
    """Yield a function that extracts one field of the sample `key` to a temporary file."""
    members = get_shard_index(shard_path).get(key, {})
    with tempfile.TemporaryDirectory() as directory, shard_path.open("rb") as archive:

        def extract_field(field: str) -> Path:
            path = Path(directory, field)
            if field in members:
                offset, size = members[field]
                archive.seek(offset)
                path.write_bytes(archive.read(size))
            return path

        yield extract_field


def _load_sample(shard_path: Path, key: str, image_field: str) -> Sample:
    read_sample = _read_tn_syn_sample if image_field == TN_SYN_IMAGE_FIELD else read_generated_sample
    with _open_fields(shard_path, key) as locate_field:
        return read_sample(locate_field)


def _create_entry(shard_path: Path, key: str, image_field: str, manifest: Manifest | None) -> Entry:
    return Entry(
        image=storage.get_field_path(shard_path.parent, key, image_field),
        load=functools.partial(_load_sample, shard_path, key, image_field),
        open_fields=functools.partial(_open_fields, shard_path, key) if image_field == _IMAGE_FIELD else None,
        scene=key.partition("view")[0].rstrip("/_") or key,
        split=storage.get_sample_split(manifest, key) if manifest else None,
        origin=Origin(manifest, *storage.parse_sample_key(key)) if manifest else None,
    )


def _find_entries(shard_paths: Iterable[Path]) -> Iterator[Entry]:
    read_manifest = functools.cache(storage.read_manifest)
    for shard_path in shard_paths:
        has_manifest = shard_path.with_name(storage.MANIFEST_NAME).is_file()
        manifest = read_manifest(shard_path.parent) if has_manifest else None
        # `pack` lists each shard's keys in the manifest, so a large dataset opens without reading its shards.
        if manifest and (keys := manifest.get("shards", {}).get(shard_path.name)):
            image_field = TN_SYN_IMAGE_FIELD if manifest["packed_as"] == "tn-syn" else _IMAGE_FIELD
            yield from (_create_entry(shard_path, key, image_field, manifest) for key in keys)
            continue
        for key, members in get_shard_index(shard_path).items():
            if image_fields := [field for field in (TN_SYN_IMAGE_FIELD, _IMAGE_FIELD) if field in members]:
                yield _create_entry(shard_path, key, image_fields[0], None)


LAYOUTS = (Layout("WebDataset shards (ours or TN-Syn)", (".tar",), _find_entries),)
