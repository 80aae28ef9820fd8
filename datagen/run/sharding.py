"""Which views belong to a shard (`--shard I/N`), and which of them are still missing."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from transnormal2_core.dataset import storage
from transnormal2_core.dataset.fields import list_fields
from transnormal2_core.errors import UserError
from transnormal2_core.runtime.files import remove_partial_files

from ..recipe import Recipe


@dataclass(frozen=True)
class Shard:
    """Part `index` of `count`. The default is the entire dataset."""

    index: int = 0
    count: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.index < self.count:
            raise UserError(f"--shard {self.index}/{self.count} does not exist: I/N requires 0 <= I < N.")

    def iter_views(self, recipe: Recipe) -> Iterator[tuple[int, range]]:
        """Yield each scene's index with its view indices. With fewer scenes than shards, the views are divided."""
        scene_indices = recipe.list_scene_indices()
        if recipe.scenes >= self.count:
            for scene_index in scene_indices[self.index :: self.count]:
                yield scene_index, range(recipe.views)
        else:
            for position, scene_index in enumerate(scene_indices):
                first_view_index = (self.index - position * recipe.views) % self.count
                yield scene_index, range(first_view_index, recipe.views, self.count)

    def count_views(self, recipe: Recipe) -> int:
        return sum(len(view_indices) for _, view_indices in self.iter_views(recipe))


def _get_scene_directory(root: Path, scene_index: int) -> Path:
    return (root / storage.format_sample_key(scene_index, 0)).parent


def find_missing_views(recipe: Recipe, root: Path, shard: Shard) -> dict[int, list[int]]:
    """Return the indices of the shard's views that lack a file, by scene index."""
    fields = [storage.META_FIELD, *list_fields(recipe.variants)]
    missing_views: dict[int, list[int]] = {}
    for scene_index, view_indices in shard.iter_views(recipe):
        directory = _get_scene_directory(root, scene_index)
        files = {f"{directory.name}/{entry.name}" for entry in os.scandir(directory)} if directory.is_dir() else set()
        for view_index in view_indices:
            key = storage.format_sample_key(scene_index, view_index)
            if any(f"{key}.{field}" not in files for field in fields):
                missing_views.setdefault(scene_index, []).append(view_index)
    return missing_views


def remove_shard_partial_files(recipe: Recipe, root: Path, shard: Shard) -> None:
    """Remove an interrupted run's temporary files from the directories that no other shard writes to."""
    if shard.count == 1:
        remove_partial_files(root)
    for scene_index, view_indices in shard.iter_views(recipe):
        if len(view_indices) == recipe.views:
            remove_partial_files(_get_scene_directory(root, scene_index))
