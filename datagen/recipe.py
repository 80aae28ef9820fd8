"""The recipe: all settings that decide a dataset's content. docs/generating.md explains each key.

Field names are stored TOML and JSON keys. A new key needs a default that gives the scenes of a recipe without it.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from transnormal2_core.dataset.fields import VARIANT_FIELDS
from transnormal2_core.errors import UserError, raise_first_violation
from transnormal2_core.runtime import settings
from transnormal2_core.runtime.settings import bounded_field, choice_field
from transnormal2_core.runtime.versions import check_format_version

from .quality import QUALITIES, Quality

FORMAT_VERSION = 1
MAX_SIDE = 8192
MAX_SAMPLE_COUNT = 10_000_000
MAX_VIEW_COUNT = 10_000
MAX_FRAME = 1_048_574  # Blender's limit.
METRES_PER_UNIT = {"mm": 0.001, "cm": 0.01, "m": 1.0, "in": 0.0254}
UP_AXES = ("y", "z")
Range = tuple[float, float]

PRESETS: dict[str, dict[str, object]] = {
    "mixed": {},
    "tn-syn": {
        "width": 800,
        "height": 800,
        "variants": ["changed", "without"],
        "stages": {"lab": 1, "tabletop": 0, "floor": 0, "bin": 0, "room": 0},
        "camera": {"distance": [0.5, 2.2], "focal_length": [35, 60], "roll": 0, "glass_share": [0.01, 0.6]},
        "objects": {"glass": [4, 12], "clutter": [0, 2], "lying": 0.03},
        "light": {"exposure": [-0.3, 2.0]},
    },
    "tabletop": {"stages": {"lab": 0, "tabletop": 1, "floor": 0, "bin": 0, "room": 0}},
    "bin": {"stages": {"lab": 0, "tabletop": 0, "floor": 0, "bin": 1, "room": 0}},
    "room": {"stages": {"lab": 0, "tabletop": 0, "floor": 0, "bin": 0, "room": 1}},
    "interior": {"stages": {"lab": 0, "tabletop": 0, "floor": 0, "bin": 0, "room": 0, "interior": 1}},
    "isolated": {
        "stages": {"lab": 0, "tabletop": 0, "floor": 0, "bin": 0, "room": 0, "isolated": 1},
        "objects": {"freeform": 0.4},
    },
    "wide": {
        "stages": {"lab": 16, "tabletop": 22, "floor": 16, "bin": 21, "room": 2, "interior": 18, "isolated": 5},
        "objects": {"glass": [4, 11], "furniture": [1, 6], "scale": [0.8, 1.35], "lying": 0.3, "freeform": 0.36},
        "materials": {"ior": [1.33, 1.62], "pictures": 0.2, "bump": 0.25},
        "light": {"true_shadows": 0.3, "bounces": [10, 24]},
        "camera": {"focal_length": [20, 62], "glass_share": [0.05, 0.75]},
    },
}


@dataclass(frozen=True)
class Stages:
    """The relative weight of each environment. The order of the fields decides which one a seed draws."""

    lab: float = bounded_field(0.22, 0, 1000)
    tabletop: float = bounded_field(0.36, 0, 1000)
    floor: float = bounded_field(0.16, 0, 1000)
    bin: float = bounded_field(0.18, 0, 1000)
    room: float = bounded_field(0.08, 0, 1000)
    interior: float = bounded_field(0.0, 0, 1000)
    isolated: float = bounded_field(0.0, 0, 1000)


@dataclass(frozen=True)
class Objects:
    glass: tuple[int, int] = bounded_field((3, 9), 0, 60)
    clutter: tuple[int, int] = bounded_field((1, 7), 0, 60)
    furniture: tuple[int, int] = bounded_field((5, 10), 0, 60)
    scale: Range = bounded_field((0.85, 1.25), 0.2, 3)
    families: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    lying: float = bounded_field(0.22, 0, 1)
    filled: float = bounded_field(0.3, 0, 1)
    labelled: float = bounded_field(0.35, 0, 1)
    from_assets: float = bounded_field(0.5, 0, 1)
    freeform: float = bounded_field(0.0, 0, 1)
    asset_scale: Range = bounded_field((1.0, 1.0), 0.001, 1000)


@dataclass(frozen=True)
class Materials:
    clear: float = bounded_field(0.62, 0, 1000)
    tinted: float = bounded_field(0.13, 0, 1000)
    frosted: float = bounded_field(0.08, 0, 1000)
    plastic: float = bounded_field(0.17, 0, 1000)
    ior: Range = bounded_field((1.42, 1.56), 1.01, 3)
    frost: Range = bounded_field((0.12, 0.35), 0, 1)
    smudged: float = bounded_field(0.25, 0, 1)
    clay: float = bounded_field(0.25, 0, 1)
    pictures: float = bounded_field(0.0, 0, 1)
    bump: float = bounded_field(0.0, 0, 1)

    @property
    def glass_weights(self) -> tuple[float, float, float, float]:
        return self.clear, self.tinted, self.frosted, self.plastic


@dataclass(frozen=True)
class Light:
    lamps: tuple[int, int] = bounded_field((0, 2), 0, 16)
    hdri_rotation: Range = bounded_field((0.0, 360.0), -360, 360)
    exposure: Range = bounded_field((-2.2, 1.8), -10, 10)
    view_transforms: tuple[str, ...] = choice_field(
        ("Standard", "Standard", "AgX", "Filmic"),
        ("Standard", "AgX", "Filmic", "Khronos PBR Neutral"),
        "view transform",
    )
    true_shadows: float = bounded_field(0.0, 0, 1)
    caustics: float = bounded_field(0.0, 0, 1)
    bounces: tuple[int, int] = bounded_field((32, 32), 1, 128)


@dataclass(frozen=True)
class Camera:
    focal_length: Range = bounded_field((24.0, 70.0), 5, 1000)
    distance: Range = bounded_field((0.24, 1.15), 0.05, 1000)
    room_distance: Range = bounded_field((1.5, 3.5), 0.05, 1000)
    elevation: Range = bounded_field((2.0, 90.0), -90, 90)
    azimuth: Range = bounded_field((0.0, 360.0), -360, 360)
    roll: Range = bounded_field((-15.0, 15.0), -180, 180)
    glass_share: Range = bounded_field((0.04, 0.6), 0, 1)
    intrinsics: tuple[float, ...] = ()  # fx, fy, cx, cy in pixels
    path: bool = False
    path_arc: Range = bounded_field((40.0, 120.0), 0, 360)
    path_step: Range = bounded_field((1.0, 3.0), 0.001, 30)


@dataclass(frozen=True)
class Scatter:
    """How objects fall onto the `surface` of a .blend."""

    upright: float = bounded_field(0.5, 0, 1)
    spread: Range = bounded_field((0.07, 0.17), 0.001, 100)


@dataclass(frozen=True)
class Sensor:
    """The active-stereo camera of the variant `sensor`. Lengths are metres."""

    baseline: float = bounded_field(0.05, 0.001, 10)
    range: Range = bounded_field((0.15, 10.0), 0.01, 1000)


@dataclass(frozen=True)
class Splits:
    val: float = bounded_field(0.05, 0, 1)
    test: float = bounded_field(0.05, 0, 1)


@dataclass(frozen=True)
class Recipe:
    format_version: int = FORMAT_VERSION
    preset: str = choice_field("mixed", PRESETS, "preset")
    seed: int = bounded_field(0, 0, 2**63 - 1)
    scenes: int = bounded_field(10, 1, 1_000_000)
    scene_indices: tuple[int, ...] = bounded_field((), 0, MAX_SAMPLE_COUNT)
    views: int = bounded_field(4, 1, MAX_VIEW_COUNT)
    width: int = bounded_field(512, 16, MAX_SIDE)
    height: int = bounded_field(512, 16, MAX_SIDE)
    quality: str = choice_field("standard", QUALITIES, "quality")
    samples: int = bounded_field(0, 0, 65536)
    variants: tuple[str, ...] = choice_field((), VARIANT_FIELDS, "variant")
    assets: str = ""
    units: str = choice_field("auto", ("auto", *METRES_PER_UNIT), "unit")
    up: str = choice_field("auto", ("auto", *UP_AXES), "up axis")
    fit_assets: bool = False
    asset_materials: str = choice_field("own", ("own", "random"), "value of asset_materials")
    blend: str = ""
    surface: str = ""
    allow_missing: bool = False
    own_camera: bool = False
    own_size: bool = False
    first_frame: int | None = bounded_field(None, -MAX_FRAME, MAX_FRAME)
    stages: Stages = field(default_factory=Stages)
    objects: Objects = field(default_factory=Objects)
    materials: Materials = field(default_factory=Materials)
    light: Light = field(default_factory=Light)
    camera: Camera = field(default_factory=Camera)
    scatter: Scatter = field(default_factory=Scatter)
    sensor: Sensor = field(default_factory=Sensor)
    splits: Splits = field(default_factory=Splits)

    @property
    def is_sequence(self) -> bool:
        """Whether a scene's successive views are successive frames of a video."""
        return self.camera.path or self.first_frame is not None

    def list_scene_indices(self) -> Sequence[int]:
        return self.scene_indices[: self.scenes] or range(self.scenes)

    def get_frame_number(self, view_index: int) -> int | None:
        """Return the frame of the .blend's animation that a view shows, or None for the file's current frame."""
        return None if self.first_frame is None else self.first_frame + view_index

    def keeps_asset_materials(self, is_glass: bool) -> bool:
        """Return whether an asset keeps the materials of its file."""
        return not is_glass and self.asset_materials == "own"

    def get_quality(self) -> Quality:
        """Return the settings of `quality`, with the sample counts replaced by `samples` if that is not 0."""
        quality = QUALITIES[self.quality]
        if not self.samples:
            return quality
        return dataclasses.replace(
            quality, samples_per_pixel=self.samples, glass_samples_per_pixel=self.samples, scales_with_size=False
        )


def recipe_from_dict(table: Mapping[str, object]) -> Recipe:
    """Return the recipe that `dataclasses.asdict` converted to `table`. Missing keys get their defaults."""
    return settings.apply_overrides(Recipe(), table)


def load_recipe(file: Path | None = None, **options: object) -> Recipe:
    """Return the defaults, overridden by the preset, then by the TOML `file`, then by `options` that are not None."""
    return resolve_recipe(settings.read_toml(file) if file else {}, file.parent if file else Path(), options)


def resolve_recipe(table: Mapping[str, object], directory: Path, options: Mapping[str, object]) -> Recipe:
    """Do what `load_recipe` does, for the parsed `table` of a file whose paths are relative to `directory`."""
    check_format_version(table.get("format_version", FORMAT_VERSION), FORMAT_VERSION, "The recipe")
    options = {name: value for name, value in options.items() if value is not None}

    def apply_user_values(base: Recipe) -> Recipe:
        return settings.apply_overrides(settings.apply_overrides(base, table), options)

    recipe = apply_user_values(recipe_from_dict(PRESETS[apply_user_values(Recipe()).preset]))
    implied_variants = ["flow"] if recipe.is_sequence else []
    recipe = dataclasses.replace(
        recipe,
        variants=tuple(sorted({*recipe.variants, *implied_variants})),
        assets=_resolve_path(recipe.assets, Path() if "assets" in options else directory),
        blend=_resolve_path(recipe.blend, Path() if "blend" in options else directory),
    )
    given_keys = {*map(str.lower, table), *options}
    if recipe.scene_indices and "scenes" not in given_keys:
        recipe = dataclasses.replace(recipe, scenes=len(recipe.scene_indices))
    if recipe.blend:
        recipe = _apply_blend_defaults(recipe, given_keys)
    _validate_recipe(recipe)
    _validate_inputs(recipe)
    return recipe


def convert_frame_range(first_frame: int, last_frame: int) -> dict[str, object]:
    """Return the recipe keys for an inclusive range. A later `last_frame` only adds views, so it extends a dataset."""
    frame_count = last_frame - first_frame + 1
    if not 1 <= frame_count <= MAX_VIEW_COUNT:
        raise UserError(
            f"The frames {first_frame}:{last_frame} must be 1 to {MAX_VIEW_COUNT:,} frames in rising order."
        )
    return {"first_frame": first_frame, "views": frame_count, "own_camera": True}


def _resolve_path(path: str, directory: Path) -> str:
    return str((directory / Path(path).expanduser()).resolve()) if path else ""


def _apply_blend_defaults(recipe: Recipe, given_keys: set[str]) -> Recipe:
    """Return `recipe` with the defaults for a .blend: its own camera and size, and one scene without a `surface`."""
    defaults = {
        "scenes": recipe.scenes if recipe.surface else 1,
        "own_camera": recipe.first_frame is not None or not ("views" in given_keys or recipe.camera.path),
        "own_size": given_keys.isdisjoint({"width", "height"}),
    }
    recipe = settings.apply_overrides(recipe, {key: defaults[key] for key in defaults.keys() - given_keys})
    return dataclasses.replace(recipe, views=1) if recipe.own_camera and recipe.first_frame is None else recipe


def _validate_recipe(recipe: Recipe) -> None:
    """Raise if keys that are valid by themselves contradict each other."""
    sample_count = recipe.scenes * recipe.views
    splits = recipe.splits
    intrinsics = recipe.camera.intrinsics
    raise_first_violation(
        {
            f"A dataset may hold {MAX_SAMPLE_COUNT:,} samples at most; 'scenes' times 'views' is {sample_count:,}.": (
                sample_count > MAX_SAMPLE_COUNT
            ),
            "'scene_indices' lists a scene twice.": len(set(recipe.scene_indices)) < len(recipe.scene_indices),
            "At least one weight in [stages] must be greater than 0.": not any(dataclasses.astuple(recipe.stages)),
            "One of 'materials.clear', '.tinted', '.frosted' and '.plastic' must be greater than 0.": (
                not any(recipe.materials.glass_weights)
            ),
            "'light.view_transforms' must not be empty.": not recipe.light.view_transforms,
            f"'splits.val' ({splits.val}) and 'splits.test' ({splits.test}) add up to more than 1.": (
                splits.val + splits.test > 1
            ),
            f"'camera.intrinsics' must be [fx, fy, cx, cy] in pixels with fx, fy > 0, got {list(intrinsics)}.": (
                len(intrinsics) not in (0, 4) or min(intrinsics[:2], default=1) <= 0
            ),
            "'objects.glass' may start at 0 only with --surface, and then 'objects.clutter' must not.": (
                recipe.objects.glass[0] == 0 and not (recipe.surface and recipe.objects.clutter[0])
            ),
        }
    )


def _validate_inputs(recipe: Recipe) -> None:
    """Raise if the keys that describe a .blend and assets contradict each other."""
    is_unchanged_blend = recipe.blend and not recipe.surface
    raise_first_violation(
        {
            "--surface names an object of a .blend, so it needs --blend.": recipe.surface and not recipe.blend,
            f"A .blend is one scene, but --scenes is {recipe.scenes}. Ask for more --views, or name a --surface.": (
                is_unchanged_blend and (recipe.scenes > 1 or recipe.scene_indices)
            ),
            "--blend with --assets needs --surface, the name of the object that the assets fall onto.": (
                is_unchanged_blend and recipe.assets
            ),
            f"--blend {recipe.blend} is inside --assets, where it would be an asset too. Move it elsewhere.": (
                recipe.blend and recipe.assets and Path(recipe.blend).is_relative_to(recipe.assets)
            ),
            "--units, --up and --fit-assets describe --assets. A .blend has its own Unit Scale and axes.": (
                is_unchanged_blend and (recipe.units != "auto" or recipe.up != "auto" or recipe.fit_assets)
            ),
            "--frames ('first_frame') renders an animation through its own camera, so it needs --blend.": (
                recipe.first_frame is not None and not (recipe.blend and recipe.own_camera)
            ),
            "The variant 'flow' needs a sequence: use --camera-path or --frames.": (
                "flow" in recipe.variants and not recipe.is_sequence
            ),
            f"The last frame must be below {MAX_FRAME:,}.": (recipe.first_frame or 0) + recipe.views > MAX_FRAME,
            "--camera-path ('camera.path') replaces the .blend's camera, which --frames and 'own_camera' select.": (
                recipe.camera.path and recipe.own_camera
            ),
            "'own_camera' and 'own_size' need 'blend'.": (recipe.own_camera or recipe.own_size) and not recipe.blend,
        }
    )
