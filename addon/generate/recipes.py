"""Conversion between the panel's settings and a `Recipe`."""

import dataclasses
import secrets
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import bpy

from datagen.blender import snapshot
from datagen.recipe import Recipe, convert_frame_range, load_recipe, resolve_recipe
from datagen.run import manifest
from transnormal2_core.dataset import storage
from transnormal2_core.errors import UserError
from transnormal2_core.runtime.files import check_output_directory, write_text
from transnormal2_core.runtime.settings import format_toml, read_toml

from ..properties import DatasetSettings, get_asset_role, get_dataset_settings

PANEL_VARIANTS = ("changed", "without", "layers", "sensor")  # The variants that have a checkbox.
_SHARED_FIELDS = ("scenes", "views", "quality", "fit_assets", "allow_missing")  # Of `DatasetSettings` and `Recipe`.
_SEED_LIMIT = 2**31  # An IntProperty has 32 bits.
# In a dataset's directory: the scene or the assets that it was begun with.
_INPUTS_DIRECTORY = ".inputs"
_SCENE_FILE = "scene.blend"
_ASSET_PATTERN = "assets/*/*.blend"


def has_samples(directory: Path) -> bool:
    return (directory / storage.MANIFEST_NAME).exists() and next(directory.glob("scene_*"), None) is not None


def _write_assets(scene: bpy.types.Scene, inputs_directory: Path) -> None:
    for stale_path in inputs_directory.glob(_ASSET_PATTERN):
        stale_path.unlink()
    assets = [obj for obj in bpy.data.objects if get_asset_role(obj) != "NONE"]
    for index, obj in enumerate(assets):
        path = inputs_directory / "assets" / get_asset_role(obj).lower() / f"{bpy.path.clean_name(obj.name)}.blend"
        path.parent.mkdir(parents=True, exist_ok=True)
        snapshot.write_asset(path.with_stem(f"{path.stem}_{index}") if path.exists() else path, obj, scene)


def get_camera_mode(settings: DatasetSettings) -> str:
    """Return `settings.camera`, or "random" if that needs the open scene and another preset is selected."""
    return settings.camera if settings.preset == "open" or settings.camera == "path" else "random"


def _build_camera_options(settings: DatasetSettings) -> dict[str, object]:
    mode = get_camera_mode(settings)
    options: dict[str, object] = {"camera": {"path": mode == "path"}, "own_camera": mode == "scene"}
    return options | convert_frame_range(*settings.frames) if mode == "animation" else options


def _build_recipe(settings: DatasetSettings, blend_path: str, assets_path: str | None = None) -> Recipe:
    """Return the loaded recipe's keys, overridden by the panel's. `blend_path` is used only for the open scene."""
    table = tomllib.loads(settings.recipe)
    table.pop("first_frame", None)  # An option of None would not override it.
    # `resolve_recipe` adds "flow" if the panel's camera makes a sequence.
    other_variants = [name for name in table.get("variants", ()) if name not in (*PANEL_VARIANTS, "flow")]
    options = {
        **{name: getattr(settings, name) for name in _SHARED_FIELDS},
        "seed": secrets.randbelow(_SEED_LIMIT) if settings.use_random_seed else settings.seed,
        "width": settings.size[0],
        "height": settings.size[1],
        "variants": [*other_variants, *(name for name in PANEL_VARIANTS if getattr(settings, name))],
        "surface": settings.surface if settings.preset == "open" else "",
        **_build_camera_options(settings),
        "own_size": False,
    }
    if settings.preset != "open":
        options |= {"preset": settings.preset, "blend": "", "assets": assets_path}
    elif blend_path and settings.surface:
        options |= {"blend": blend_path, "assets": assets_path}
    elif blend_path:
        options |= {"scenes": 1, "blend": blend_path, "assets": "", "units": "auto", "up": "auto", "fit_assets": False}
    else:
        raise UserError("Save this file first, so that the recipe can name it.")
    return resolve_recipe(table, Path(), options)


def prepare_dataset(scene: bpy.types.Scene, directory: Path) -> Recipe:
    """Return the recipe for `directory`. If that has no samples yet, save the scene or the marked assets into it."""
    settings = get_dataset_settings(scene)
    inputs_directory = directory / _INPUTS_DIRECTORY
    is_resuming = has_samples(directory)
    if not is_resuming:
        check_output_directory(directory, storage.MANIFEST_NAME, "a generated dataset")
        manifest.remove_manifest_if_empty(directory)  # Left by a run that was cancelled before its first sample.
        if settings.preset == "open":
            snapshot.write_scene(inputs_directory / _SCENE_FILE, scene)
        if settings.preset != "open" or settings.surface:
            _write_assets(scene, inputs_directory)
    assets_path = str(inputs_directory / "assets") if any(inputs_directory.glob(_ASSET_PATTERN)) else None
    recipe = _build_recipe(settings, str(inputs_directory / _SCENE_FILE), assets_path)
    if is_resuming and settings.use_random_seed:
        return dataclasses.replace(recipe, seed=storage.read_manifest(directory)["seed"])
    return recipe


def _write_recipe(path: Path, recipe: Recipe, include_seed: bool) -> None:
    """Without the key `seed`, `generate` draws a seed for a new dataset and keeps that of an existing one."""
    lines = format_toml(recipe).splitlines(keepends=True)
    write_text(path, "".join(line for line in lines if include_seed or not line.startswith("seed = ")))


def save_recipe(scene: bpy.types.Scene, path: Path) -> None:
    settings = get_dataset_settings(scene)
    _write_recipe(path, _build_recipe(settings, bpy.data.filepath), include_seed=not settings.use_random_seed)


def load_into_settings(path: Path, settings: DatasetSettings) -> None:
    recipe = load_recipe(path)
    if recipe.seed >= _SEED_LIMIT:
        raise UserError(
            f"The recipe's seed is {recipe.seed:,}, and the panel takes seeds below {_SEED_LIMIT:,}. "
            "Run this recipe from the command line."
        )
    settings.preset = "open" if recipe.blend else recipe.preset
    settings.size = (recipe.width, recipe.height)
    settings.surface = recipe.surface
    settings.camera = "path" if recipe.camera.path else "scene" if recipe.own_camera else "random"
    if recipe.first_frame is not None:
        settings.camera = "animation"
        settings.frames = (recipe.first_frame, recipe.first_frame + recipe.views - 1)
    settings.seed = recipe.seed
    settings.use_random_seed = "seed" not in {key.strip().lower() for key in read_toml(path)}
    for name in _SHARED_FIELDS:
        setattr(settings, name, getattr(recipe, name))
    for name in PANEL_VARIANTS:
        setattr(settings, name, name in recipe.variants)
    settings.recipe = format_toml(recipe, defaults=load_recipe(preset=recipe.preset))


def build_command_line(scene: bpy.types.Scene, directory: Path) -> str:
    """Return the `transnormal2 generate` command that renders the panel's dataset into `directory`."""
    settings = get_dataset_settings(scene)
    recipe = prepare_dataset(scene, directory)
    options = {
        "out": directory,
        "size": f"{recipe.width}x{recipe.height}",
        **{name: getattr(recipe, name) for name in ("preset", "scenes", "quality", "blend", "surface", "assets")},
        "views": "" if recipe.own_camera else recipe.views,
        "variants": ",".join(recipe.variants) or "none",
    }
    if not settings.use_random_seed:
        options["seed"] = recipe.seed
    if settings.device != "auto":
        options["device"] = settings.device
    if settings.recipe:
        options["recipe"] = recipe_path = directory / _INPUTS_DIRECTORY / "recipe.toml"
        _write_recipe(recipe_path, recipe, include_seed=False)
    arguments = ["transnormal2", "generate"]
    for name, value in options.items():
        if value != "":
            arguments += [f"--{name}", str(value)]
    if recipe.first_frame is not None:
        arguments.append(f"--frames={recipe.first_frame}:{recipe.first_frame + recipe.views - 1}")
    if recipe.camera.path:
        arguments.append("--camera-path")
    if recipe.fit_assets:
        arguments.append("--fit-assets")
    if recipe.allow_missing:
        arguments.append("--allow-missing")
    return subprocess.list2cmdline(arguments) if sys.platform == "win32" else shlex.join(arguments)
