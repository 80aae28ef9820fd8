"""Pairing the input images of `predict` with the sensor's depth files."""

import re
from collections.abc import Mapping
from pathlib import Path

from ..errors import UserError
from ..imaging.depth_files import DEPTH_SUFFIXES
from ..runtime.files import iter_files


def _list_depth_names(name: Path) -> list[str]:
    """Return the lower-case names, without a suffix, that the depth of the image `name` may have, the best first."""
    image_name = name.as_posix().lower()
    names = [re.sub("rgb|colou?r", word, image_name) for word in ("sensor_depth", "depth")]
    names += [f"{image_name}{separator}depth" for separator in "_-."]
    return [other for other in names if other != image_name] + [image_name]


def pair_depth_files(names: Mapping[Path, Path], depth_source: Path) -> dict[Path, Path | None]:
    """Return each image's depth file, or None if it has none. Inputs that are depth files are left out.

    `names` maps each image's path to its relative name without a suffix. `depth_source` is the value of --depth.
    """
    if not depth_source.exists():
        raise UserError(f"{depth_source} does not exist.")
    if depth_source.is_file():
        image_paths = [path for path in names if not path.samefile(depth_source)]
        if len(image_paths) != 1:
            raise UserError(f"--depth is one file, but there are {len(image_paths)} images. Give a directory.")
        return {image_paths[0]: depth_source.resolve()}

    directory = depth_source.resolve()
    paths_by_name: dict[str, list[Path]] = {}
    for path in sorted(
        iter_files(directory, DEPTH_SUFFIXES), key=lambda path: DEPTH_SUFFIXES.index(path.suffix.lower())
    ):
        paths_by_name.setdefault(path.relative_to(directory).with_suffix("").as_posix().lower(), []).append(path)
    pairs: dict[Path, Path | None] = {}
    for image_path, name in names.items():
        candidates = (path for depth_name in _list_depth_names(name) for path in paths_by_name.get(depth_name, []))
        pairs[image_path] = next((path for path in candidates if not path.samefile(image_path)), None)
    depth_paths = set(pairs.values())
    if depth_paths == {None}:
        name = next(iter(names.values()))
        raise UserError(f"{depth_source} has no depth for any image, such as {name}.png or {name}_depth.png.")
    return {path: depth_path for path, depth_path in pairs.items() if depth_path or path not in depth_paths}
