"""The directory layout of a generated dataset, and reading and writing its samples. See docs/dataset.md."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Final, TypeVar, cast, get_args

import numpy as np

from ..errors import UserError
from ..runtime.files import read_json, write_json
from ..runtime.prefetch import prefetch_map
from ..runtime.system import get_cpu_count
from ..runtime.versions import check_format_version
from .fields import read_field, write_field
from .schema import Manifest, SampleMeta, Split

FORMAT_VERSION = 1
MANIFEST_NAME = "dataset.json"
META_FIELD = "meta.json"
RECIPE_ID_KEY: Final = "recipe_id"  # A key of the manifest, which each sample's meta.json repeats.
SPLITS: tuple[Split, ...] = get_args(Split)
_SCENE_PATTERN = re.compile(r"scene_(\d+)")
_VIEW_PATTERN = re.compile(r"view_(\d+)")
_KEY_PATTERN = re.compile(rf"{_SCENE_PATTERN.pattern}[/\\]{_VIEW_PATTERN.pattern}")
_GOLDEN_RATIO_CONJUGATE = 0.6180339887498949
_MAX_IO_THREAD_COUNT = 8

Result = TypeVar("Result")


@dataclass
class Labels:
    """The first surface on the ray through each pixel's centre. Every array is zero where there is none."""

    normal: np.ndarray  # H x W x 3 float32, `opengl` axes
    depth: np.ndarray  # H x W float32, metres along the optical axis
    instance: np.ndarray  # H x W uint16
    transparent: np.ndarray  # H x W bool


def format_sample_key(scene_index: int, view_index: int) -> str:
    return f"scene_{scene_index:06d}/view_{view_index:04d}"


def parse_sample_key(text: str) -> tuple[int, int]:
    """Return the scene index and the view index of the sample key in `text`, which may be a file's path."""
    if not (match := _KEY_PATTERN.search(text)):
        raise UserError(f"'{text}' is not a sample key such as {format_sample_key(0, 0)}.")
    return int(match[1]), int(match[2])


def is_scene_directory(path: Path) -> bool:
    """Return whether `path` has the name of a scene's directory."""
    return _SCENE_PATTERN.fullmatch(path.name) is not None


def get_view_name(file_name: str, field: str = META_FIELD) -> str | None:
    """Return `view_NNNN` if `file_name` is the file of that view's `field`, and None otherwise."""
    view_name, _, actual_field = file_name.partition(".")
    return view_name if actual_field == field and _VIEW_PATTERN.fullmatch(view_name) else None


def list_scene_directories(root: Path) -> list[Path]:
    """Return the scene directories of `root` in name order. The list is empty if `root` does not exist."""
    return sorted(filter(is_scene_directory, root.iterdir()), key=lambda path: path.name) if root.is_dir() else []


def list_sample_keys(root: Path, field: str = META_FIELD) -> list[str]:
    """Return the keys of the samples that have `field`, in order. A sample that has `meta.json` is complete."""
    return [
        f"{directory.name}/{view_name}"
        for directory in list_scene_directories(root)
        for file_name in sorted(entry.name for entry in os.scandir(directory))
        if (view_name := get_view_name(file_name, field))
    ]


def map_samples(process_sample: Callable[[str], Result], keys: Iterable[str]) -> Iterator[Result]:
    """Yield `process_sample(key)` for each key in order. The calls run on several threads."""
    return prefetch_map(process_sample, keys, min(get_cpu_count(), _MAX_IO_THREAD_COUNT))


def get_field_path(root: Path, key: str, field: str) -> Path:
    return root / f"{key}.{field}"


def assign_split(scene_index: int, val: float, test: float) -> Split:
    """Return the split of a scene, where `val` and `test` are the fractions of scenes in those splits.

    A golden-ratio sequence approximates the fractions over any range of consecutive scenes.
    """
    position = (scene_index * _GOLDEN_RATIO_CONJUGATE) % 1
    if position >= 1 - test:
        return "test"
    return "val" if position >= 1 - test - val else "train"


def get_sample_split(manifest: Manifest, key: str) -> Split:
    scene_index, _ = parse_sample_key(key)
    return assign_split(scene_index, **manifest["recipe"]["splits"])


def read_manifest(root: Path) -> Manifest:
    path = root / MANIFEST_NAME
    if not path.is_file():
        raise UserError(f"{root} is not a generated dataset: it has no {MANIFEST_NAME}.")
    manifest = read_json(path)
    check_format_version(manifest.get("format_version") if isinstance(manifest, dict) else None, FORMAT_VERSION, path)
    return cast(Manifest, manifest)


def read_meta(root: Path, key: str) -> SampleMeta:
    return cast(SampleMeta, read_json(get_field_path(root, key, META_FIELD)))


def read_sample_field(root: Path, key: str, field: str) -> np.ndarray:
    """Return one image of a sample, with the shape and dtype that `fields.FIELD_TYPES` gives."""
    return read_field(get_field_path(root, key, field), field)


def read_labels(root: Path, key: str) -> Labels:
    return Labels(
        normal=read_sample_field(root, key, "normal.exr"),
        depth=read_sample_field(root, key, "depth.exr"),
        instance=read_sample_field(root, key, "instance.png"),
        transparent=read_sample_field(root, key, "transparent.png"),
    )


def write_sample(
    root: Path,
    key: str,
    rgb: np.ndarray,
    labels: Labels,
    meta: SampleMeta,
    variant_images: Mapping[str, np.ndarray] | None = None,
) -> None:
    """Write a sample. `variant_images` holds the values of its variants' fields, by field name.

    `meta.json` is written last, so an interrupted call leaves no sample that counts as complete.
    """
    images = {
        "rgb.png": rgb,
        "normal.exr": labels.normal,
        "depth.exr": labels.depth,
        "instance.png": labels.instance,
        "transparent.png": labels.transparent,
        **(variant_images or {}),
    }
    for field, values in images.items():
        write_field(get_field_path(root, key, field), field, values)
    write_json(get_field_path(root, key, META_FIELD), meta)
