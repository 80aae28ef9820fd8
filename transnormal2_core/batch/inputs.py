"""Finding the input images of `predict`, and a unique output name for each."""

import functools
import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..dataset import storage
from ..errors import UserError
from ..imaging.photo_formats import PHOTO_SUFFIXES, UNSUPPORTED_SUFFIXES, VIDEO_SUFFIXES, is_video_file
from ..runtime.files import hash_file, iter_files
from .depth_pairing import pair_depth_files
from .output_manifest import OutputManifest

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PredictionJob:
    image_path: Path
    output_stem: Path  # The outputs' path without a suffix such as `_normal.png`.
    mask_path: Path | None
    depth_path: Path | None = None

    @functools.cached_property
    def input_digest(self) -> str:
        return hash_file(self.image_path)

    def get_output_path(self, suffix: str) -> Path:
        return self.output_stem.with_name(self.output_stem.name + suffix)


def is_supported_image(path: Path) -> bool:
    return path.suffix.lower() not in UNSUPPORTED_SUFFIXES


def _is_generated_directory(directory: Path) -> bool:
    """Return whether `directory` is a generated dataset's root or one of its scene directories."""
    if storage.is_scene_directory(directory):
        return True
    return (directory / storage.MANIFEST_NAME).is_file() and bool(storage.list_scene_directories(directory))


def _iter_input_files(directory: Path, manifest: OutputManifest) -> Iterator[Path]:
    """Yield the images and videos under `directory`, except earlier outputs and a generated dataset's labels."""
    is_generated_directory = functools.cache(_is_generated_directory)
    read_manifest = functools.cache(OutputManifest)
    for path in iter_files(directory, tuple(PHOTO_SUFFIXES | UNSUPPORTED_SUFFIXES | VIDEO_SUFFIXES)):
        has_label_name = path.name == "contact_sheet.jpg" or re.match(r"view_\d+\.(?!rgb\.png$)", path.name)
        if has_label_name and is_generated_directory(path.parent):
            continue
        subdirectories = [parent for parent in path.parents if parent.is_relative_to(directory) and parent != directory]
        if not any(other.contains_output(path) for other in (manifest, *map(read_manifest, subdirectories))):
            yield path


def _fold_name(name: Path) -> str:
    """Return a key that is equal for names that a case-insensitive file system treats as one."""
    return unicodedata.normalize("NFC", str(name)).casefold()


def _qualify_collisions(names: list[Path], qualified_names: list[Path]) -> list[Path]:
    """Replace `names[i]` with `qualified_names[i]` where that reduces its collision count."""
    counts = Counter(map(_fold_name, names))
    qualified_counts = Counter(map(_fold_name, qualified_names))
    return [
        qualified if qualified_counts[_fold_name(qualified)] < counts[_fold_name(name)] else name
        for name, qualified in zip(names, qualified_names, strict=True)
    ]


def make_names_unique(names: list[Path], paths: list[Path]) -> list[Path]:
    """Qualify colliding `names` with the suffix of their input path, then its directory, and then a number."""
    with_suffix = [name.with_name(path.name) for name, path in zip(names, paths, strict=True)]
    names = _qualify_collisions(names, with_suffix)
    with_directory = [name.parent / path.parent.name / name.name for name, path in zip(names, paths, strict=True)]
    names = _qualify_collisions(names, with_directory)
    with_number = [name.with_name(f"{name.name}.{number}") for number, name in enumerate(names, 1)]
    return _qualify_collisions(names, with_number)


def _find_mask(image_path: Path, name: Path, mask_source: Path | None) -> Path | None:
    """Return the mask for the image with this relative `name`. `mask_source` is the value of --mask."""
    if mask_source is None or mask_source.is_file():
        return mask_source
    candidates = [
        *(mask_source / f"{name}{suffix}" for suffix in ("_mask.png", "_transparent.png", ".png")),
        mask_source / f"{str(name).removesuffix('.rgb')}.transparent.png",
    ]
    if name.suffix == ".rgb":  # A generated dataset's own mask takes precedence.
        candidates.reverse()
    for candidate in candidates:
        if candidate.is_file() and not candidate.samefile(image_path):
            return candidate
    raise UserError(f"{mask_source} has no mask for '{name}': expected {mask_source / f'{name}_mask.png'}.")


def _find_images(input_paths: Sequence[Path], manifest: OutputManifest) -> dict[Path, Path]:
    """Return `{absolute image path: name relative to its input path, without the suffix}`."""
    names: dict[Path, Path] = {}
    for input_path in input_paths:
        if not input_path.exists():
            raise UserError(f"{input_path} does not exist.")
        if input_path.is_dir():
            root = input_path.resolve()
            names |= {path: path.relative_to(root).with_suffix("") for path in _iter_input_files(root, manifest)}
        else:
            names.setdefault(input_path.parent.resolve() / input_path.name, Path(input_path.stem))
    # A phone stores a short video beside many photographs, and predicting those unasked would take hours.
    if video_paths := list(filter(is_video_file, names)):
        logger.warning("Skipped %d video(s), such as %s. Give a video by name.", len(video_paths), video_paths[0])
    return {path: name for path, name in names.items() if not is_video_file(path)}


def find_jobs(
    input_paths: Sequence[Path], mask_source: Path | None, manifest: OutputManifest, depth_source: Path | None = None
) -> list[PredictionJob]:
    """Return a job for each image in the files and directories `input_paths`, with outputs in `manifest.directory`."""
    names = _find_images(input_paths, manifest)
    if mask_source and mask_source.is_dir():
        mask_directory = mask_source.resolve()
        mask_paths = {path for path in names if path.is_relative_to(mask_directory) and path.stem.endswith("_mask")}
        names = {path: name for path, name in names.items() if path not in mask_paths}
    if not names:
        raise UserError(
            f"No images in {', '.join(map(os.fspath, input_paths))}. "
            f"Supported suffixes: {' '.join(sorted(PHOTO_SUFFIXES))}"
        )
    # An unsupported file fails when it is read. Until then, a camera's raw file must not rename its JPEG's output.
    jobs = [
        PredictionJob(path, manifest.directory / names[path], None) for path in names if not is_supported_image(path)
    ]
    paths = list(filter(is_supported_image, names))
    depth_paths = {}
    if depth_source and paths:
        depth_paths = pair_depth_files({path: names[path] for path in paths}, depth_source)
        paths = list(depth_paths)
    for path, unique_name in zip(paths, make_names_unique([names[path] for path in paths], paths), strict=True):
        mask_path = _find_mask(path, names[path], mask_source)
        jobs.append(PredictionJob(path, manifest.directory / unique_name, mask_path, depth_paths.get(path)))
    return jobs
