"""The types of `dataset.json` and of a sample's `meta.json`. docs/dataset.md describes each key."""

from typing import Any, Literal, NotRequired, TypedDict

Split = Literal["train", "val", "test"]
ShardFormat = Literal["webdataset", "tn-syn"]
PackFormat = Literal[ShardFormat, "coco", "bop"]
BopObjects = Literal["all", "transparent", "assets"]
Matrix = list[list[float]]  # A list of rows.
RecipeTable = dict[str, Any]  # `dataclasses.asdict` of a `datagen.recipe.Recipe`, which the core cannot import.


class Manifest(TypedDict):
    """The content of `dataset.json`."""

    format_version: int
    axes: str
    seed: int
    recipe: RecipeTable
    inputs_sha256: str  # Of the .blend, or of all asset files.
    recipe_id: NotRequired[str]  # Absent in release 0.3.0.
    versions: NotRequired[dict[str, str]]  # This and `denoiser` are absent until a worker has started.
    denoiser: NotRequired[bool]
    input_rules_version: NotRequired[int]  # This and the next two are present with a .blend or assets.
    dependencies: NotRequired[list[str]]  # "<file name> <SHA-256>" for each linked file.
    missing: NotRequired[list[str]]
    packed_as: NotRequired[PackFormat]
    shards: NotRequired[dict[str, list[str]]]  # The sample keys, by shard file name.
    bop_objects: NotRequired[BopObjects]  # The value of `pack --objects`.


class AssetRecord(TypedDict):
    """The file that an object was imported from."""

    file: str
    units: str
    scale: float  # Relative to the modelled size.
    # These two are absent before release 0.5.0. A point of the file, converted to metres and rotated from `up` to z,
    # is at `scale * (point + offset)` in the object's coordinates.
    up: NotRequired[Literal["y", "z"]]
    offset: NotRequired[list[float]]


class ObjectRecord(TypedDict):
    """An object or instance of a scene."""

    id: int  # Its value in `instance.png`.
    name: str
    kind: str
    material: str
    transparent: bool
    pose: Matrix  # 4 x 4, object to world, in metres.
    pixels: NotRequired[int]  # The visible pixel count. Always present in `meta.json`.
    asset: NotRequired[AssetRecord]


class SampleMeta(TypedDict):
    """The content of `meta.json`."""

    scene: int
    view: int
    recipe_id: NotRequired[str]  # Absent in release 0.3.0.
    split: Split
    stage: str
    width: int
    height: int
    projection: Literal["perspective", "orthographic"]
    intrinsics: Matrix  # 3 x 3. The first pixel's centre is (0.5, 0.5).
    camera_to_world: Matrix  # 4 x 4. The camera looks along its -z axis.
    exposure: float | None
    view_transform: str | None
    device: str
    glass_share: float
    objects: list[ObjectRecord]
    frame: NotRequired[int]  # Of the .blend's animation, with --frames.
    render_mismatch: NotRequired[dict[str, float]]
