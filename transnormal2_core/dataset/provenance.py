"""Record which generated scenes a checkpoint trained on, so that `evaluate` can exclude them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Final, Protocol, TypedDict

from ..runtime.privacy import remove_private_paths
from . import storage
from .schema import Manifest, RecipeTable

CONFIG_KEY: Final = "trained_on"


@dataclass(frozen=True)
class Origin:
    """The dataset, scene and view of a generated sample."""

    manifest: Manifest = field(hash=False)
    scene_index: int
    view_index: int


class HasOrigin(Protocol):
    """The part of `readers.Entry` that this lower layer uses."""

    @property
    def origin(self) -> Origin | None: ...


class TrainingRecord(TypedDict):
    """The train split of a dataset's first `scene_count` scenes. For a .blend, its first `view_count` views."""

    recipe: RecipeTable
    inputs_sha256: str
    scene_count: int
    view_count: int


def create_records(datasets: Iterable[Iterable[HasOrigin]]) -> list[TrainingRecord]:
    """Return a record for each generated dataset among `datasets`, which are lists of training entries."""
    records: dict[int, TrainingRecord] = {}
    for origin in (entry.origin for entries in datasets for entry in entries if entry.origin):
        manifest = origin.manifest
        if id(manifest) not in records:
            records[id(manifest)] = TrainingRecord(
                recipe=remove_private_paths(manifest["recipe"]),
                inputs_sha256=manifest["inputs_sha256"],
                scene_count=0,
                view_count=0,
            )
        record = records[id(manifest)]
        record["scene_count"] = max(record["scene_count"], origin.scene_index + 1)
        record["view_count"] = max(record["view_count"], origin.view_index + 1)
    return list(records.values())


def _get_scene_source(dataset: Manifest | TrainingRecord) -> tuple[int, str, dict[str, float]]:
    """Return what identifies a dataset's scenes, regardless of image size, quality, cameras and object counts."""
    recipe = dataset["recipe"]
    stage_weights = {stage: weight for stage, weight in recipe["stages"].items() if weight}
    return recipe["seed"], dataset["inputs_sha256"], stage_weights


def _has_one_scene(recipe: RecipeTable) -> bool:
    """Return whether the recipe renders a .blend as it is. With a `surface`, each scene has other objects."""
    return bool(recipe["blend"]) and not recipe.get("surface")


def was_trained_on(entry: HasOrigin, records: Iterable[TrainingRecord]) -> bool:
    if (origin := entry.origin) is None:
        return False
    return any(
        _get_scene_source(origin.manifest) == _get_scene_source(record)
        and origin.scene_index < record["scene_count"]
        and storage.assign_split(origin.scene_index, **record["recipe"]["splits"]) == "train"
        and (not _has_one_scene(record["recipe"]) or origin.view_index < record["view_count"])
        for record in records
    )
