"""Dataset readers. A dataset's layout is recognised from its file names.

To add a reader, add one module with a `LAYOUTS` tuple to this package. `clearpose.py` is the shortest example, and
`sample.py` documents the types. No other file needs to change.
"""

import importlib
import pkgutil
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..dataset.schema import Split
from ..errors import UserError
from ..runtime.files import iter_files
from .sample import Entry, Layout, Sample

__all__ = ["Dataset", "Entry", "Sample", "SplitSelection", "list_layouts", "open_dataset", "select_keys"]

SplitSelection = Literal[Split, "all"]


@dataclass(frozen=True)
class Dataset:
    root: Path
    layout: str  # The names of the layouts that were found.
    entries: list[Entry]

    def get_entry_name(self, entry: Entry) -> str:
        """Return the path of the entry's image relative to `root`, without its suffix."""
        return entry.image.relative_to(self.root).with_suffix("").as_posix()


def list_layouts() -> list[Layout]:
    modules = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return [layout for module in modules for layout in getattr(module, "LAYOUTS", ())]


def _find_search_root(path: Path, layouts: list[Layout]) -> Path:
    """Return `path`, or the directory above a label directory that `path` is or lies in."""
    patterns = [layout.label_directory_pattern for layout in layouts if layout.label_directory_pattern]
    for directory in (path.parent, path):
        if any(re.fullmatch(pattern, directory.name) for pattern in patterns):
            return directory.parent
    return path


def _find_entries_by_layout(root: Path, layouts: list[Layout]) -> dict[str, list[Entry]]:
    suffixes = tuple(suffix for layout in layouts for suffix in layout.suffixes)
    files = [root] if root.is_file() else list(iter_files(root, suffixes))
    file_names = [file.name.lower() for file in files]
    entries_by_layout = {}
    for layout in layouts:
        candidates = (file for file, name in zip(files, file_names, strict=True) if name.endswith(layout.suffixes))
        if entries := list(layout.find_entries(candidates)):
            entries_by_layout[layout.name] = entries
    return entries_by_layout


def _make_unknown_layout_error(path: Path, layouts: list[Layout]) -> UserError:
    for layout in layouts:
        for suffix, advice in layout.advice_by_suffix.items():
            if path.is_dir() and next(iter_files(path, (suffix,)), None):
                return UserError(f"{path} has files that end in {suffix}, but no sample. {advice}")
    return UserError(f"{path} holds no dataset in a known layout: {', '.join(layout.name for layout in layouts)}.")


def open_dataset(path: str | Path, split: SplitSelection = "all") -> Dataset:
    """List the samples of `split` under `path`, which is a dataset's root, a directory inside it, or one shard."""
    path = Path(path)
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    layouts = list_layouts()
    root = _find_search_root(path.resolve(), layouts)
    entries_by_layout = _find_entries_by_layout(root, layouts)
    if not entries_by_layout:
        raise _make_unknown_layout_error(path, layouts)
    entries = [entry for group in entries_by_layout.values() for entry in group if split in ("all", entry.split)]
    if not entries:
        raise UserError(f"{path} has no samples in the split '{split}'.")
    return Dataset(root.parent if root.is_file() else root, " + ".join(entries_by_layout), entries)


def _normalize_key(name: str) -> str:
    """Return the key of the file `name`: its path, with forward slashes, up to the first dot of its last component."""
    directory, _, file_name = name.strip().replace("\\", "/").removeprefix("./").rpartition("/")
    return f"{directory}/{file_name.partition('.')[0]}".lstrip("/")


def select_keys(dataset: Dataset, keys_path: Path) -> Dataset:
    """Return the samples that `keys_path` lists, one on each line, by key or by the name of any of their files."""
    try:
        lines = keys_path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise UserError(f"{keys_path} is not UTF-8 text. Save it as UTF-8.") from error
    requested_keys = {_normalize_key(line) for line in lines if line.strip()}
    if not requested_keys:
        raise UserError(f"{keys_path} lists no sample.")
    keys = [_normalize_key(dataset.get_entry_name(entry)) for entry in dataset.entries]
    if missing_keys := sorted(requested_keys.difference(keys)):
        raise UserError(
            f"{len(missing_keys)} key(s) of {keys_path} are not in the dataset, such as '{missing_keys[0]}'. "
            f"Keys look like '{keys[0]}'."
        )
    entries = [entry for entry, key in zip(dataset.entries, keys, strict=True) if key in requested_keys]
    return Dataset(dataset.root, dataset.layout, entries)
