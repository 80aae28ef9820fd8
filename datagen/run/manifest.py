"""Create and verify `dataset.json`, which records a dataset's recipe and inputs so that no other recipe extends it."""

import dataclasses
import hashlib
import re
from pathlib import Path

from transnormal2_core.dataset import storage
from transnormal2_core.dataset.schema import Manifest
from transnormal2_core.errors import UserError
from transnormal2_core.runtime import settings
from transnormal2_core.runtime.files import check_output_directory, hash_file, write_json
from transnormal2_core.runtime.privacy import relativize_path
from transnormal2_core.version import __version__

from .. import asset_library
from ..plan.family_selection import check_families
from ..recipe import Recipe, recipe_from_dict
from .messages import DescribeReply

# The version of the rules for a .blend and for assets. Release 0.3.0 had version 1, and did not record it.
INPUT_RULES_VERSION = 2
# These may differ between runs: more scenes or views only add samples, and inputs are identified by their content.
_RESUME_IGNORED_KEYS = ("scenes", "scene_indices", "views", "blend", "assets", "allow_missing")
_CONFLICT_ADVICE = "Restore the originals, or generate into another --out."
# The directories of an absolute POSIX, drive or UNC path that follows a space.
_DIRECTORY_PATTERN = re.compile(r" (?:/|[A-Za-z]:\\|\\\\)(?:.*[/\\])?")


def _hash_inputs(recipe: Recipe) -> str:
    if recipe.blend and not Path(recipe.blend).is_file():
        raise UserError(f"{recipe.blend} does not exist.")
    paths = [Path(recipe.blend)] if recipe.blend else []
    paths += asset_library.scan_assets(recipe.assets).list_files()
    return hashlib.sha256(bytes.fromhex("".join(map(hash_file, paths)))).hexdigest()


def _compute_recipe_id(recipe: Recipe, inputs_digest: str) -> str:
    """Return an id that all shards of a recipe share. Keys at their defaults are omitted, so new keys keep it."""
    defaults = Recipe()
    normalized = dataclasses.replace(recipe, **{key: getattr(defaults, key) for key in _RESUME_IGNORED_KEYS})
    return hashlib.sha256(f"{settings.format_toml(normalized, defaults)}{inputs_digest}".encode()).hexdigest()[:16]


def _find_changed_input_rule(stored: Manifest, recipe: Recipe, inputs_digest: str) -> str | None:
    """Return why this release renders other samples than the release that wrote `stored`, or None if it does not."""
    if stored.get("input_rules_version", 1) == INPUT_RULES_VERSION:
        return None
    if stored["recipe"].get("blend"):
        return "a .blend's visibility, glass and units are now labelled by other rules"
    if not stored["recipe"].get("assets"):
        return None
    library = asset_library.scan_assets(recipe.assets)
    if library.glass or library.opaque:
        return "assets now keep their own size, normals and materials"
    if library.unused_images:
        return "data maps and images that are not panoramas are no longer used as textures and HDRIs"
    if inputs_digest != stored["inputs_sha256"]:
        return "its textures and HDRIs differ, or are now classified by other rules"
    return None


def _merge_with_stored_recipe(
    recipe: Recipe, inputs_digest: str, root: Path, stored: Manifest, adopt_seed: bool
) -> Recipe:
    """Return `recipe` with the larger of its own and the stored scene and view counts. Raise if they conflict."""
    if "packed_as" in stored:
        raise UserError(f"{root} holds a packed dataset. Choose another --out.")
    if reason := _find_changed_input_rule(stored, recipe, inputs_digest):
        release = stored.get("versions", {}).get("transnormal2", "unknown")
        raise UserError(
            f"{root} was created with version {release}, and cannot be extended or rebuilt: {reason}. "
            "It still opens, checks, trains, and packs as shards or COCO. Generate new samples in another directory."
        )
    stored_recipe = recipe_from_dict(stored["recipe"])
    if adopt_seed:
        recipe = dataclasses.replace(recipe, seed=stored_recipe.seed)
    conflicts = [
        f"{key} was {old!r} and is now {new!r}"
        for key, old, new in settings.iter_differences(dataclasses.asdict(stored_recipe), dataclasses.asdict(recipe))
        if key not in _RESUME_IGNORED_KEYS
    ]
    if inputs_digest != stored["inputs_sha256"]:
        conflicts.append("the .blend or the assets differ")
    given_indices = recipe.scene_indices
    stored_indices = stored_recipe.scene_indices
    shared_count = min(len(given_indices), len(stored_indices))
    if given_indices and (not stored_indices or given_indices[:shared_count] != stored_indices[:shared_count]):
        conflicts.append("it has other scene_indices")
    if conflicts:
        has_samples = bool(storage.list_sample_keys(root))
        advice = "" if has_samples else f" If no run is using it, delete its {storage.MANIFEST_NAME}."
        raise UserError(f"{root} was made with another recipe: {'; '.join(conflicts)}. {_CONFLICT_ADVICE}{advice}")
    return dataclasses.replace(
        recipe,
        scenes=max(recipe.scenes, stored_recipe.scenes),
        scene_indices=max(given_indices, stored_indices, key=len),
        views=max(recipe.views, stored_recipe.views),
    )


def _create_manifest(recipe: Recipe, inputs_digest: str, root: Path, adopt_seed: bool) -> Manifest:
    stored = storage.read_manifest(root) if (root / storage.MANIFEST_NAME).exists() else None
    if stored:
        recipe = _merge_with_stored_recipe(recipe, inputs_digest, root, stored, adopt_seed)
    if 0 < len(recipe.scene_indices) < recipe.scenes:
        raise UserError(
            f"--scenes is {recipe.scenes}, but only {len(recipe.scene_indices)} scenes are selected ('scene_indices'). "
            "Ask for fewer, or select more with --hard-for."
        )
    input_paths = {key: relativize_path(getattr(recipe, key), root.resolve()) for key in ("assets", "blend")}
    manifest = Manifest(
        format_version=storage.FORMAT_VERSION,
        axes="opengl",
        seed=recipe.seed,
        inputs_sha256=inputs_digest,
        recipe=dataclasses.asdict(recipe) | input_paths,
    )
    if recipe.blend or recipe.assets:
        manifest["input_rules_version"] = INPUT_RULES_VERSION
    if stored:
        manifest = stored | manifest
    manifest.setdefault("recipe_id", _compute_recipe_id(recipe, inputs_digest))
    return manifest


def build_manifest(recipe: Recipe, root: Path, adopt_seed: bool = False) -> Manifest:
    """Return the manifest that `root` will have. Raise if `root` holds anything but a dataset of this recipe.

    With `adopt_seed`, a seed that is stored in `root` replaces the recipe's.
    """
    check_families(recipe)
    check_output_directory(root, storage.MANIFEST_NAME, "a generated dataset")
    return _create_manifest(recipe, _hash_inputs(recipe), root, adopt_seed)


def add_dependencies(manifest: Manifest, root: Path, files: list[str], missing: list[str]) -> Manifest:
    """Return `manifest` with the digests of `files`. Raise if it has other digests from an earlier run.

    Files are identified by name and content, so the inputs may move to another directory.
    """
    digests = sorted({f"{Path(path).name} {hash_file(Path(path))}" for path in files})
    if changed_digests := set(digests).symmetric_difference(manifest.get("dependencies", digests)):
        names = ", ".join(sorted({digest.rpartition(" ")[0] for digest in changed_digests}))
        raise UserError(f"{root} was made with other linked files or textures: {names} changed. {_CONFLICT_ADVICE}")
    missing_names = [_DIRECTORY_PATTERN.sub(" ", description) for description in missing]
    return {**manifest, "dependencies": digests, "missing": missing_names}


def _add_versions(manifest: Manifest, capabilities: DescribeReply | None) -> Manifest:
    """Keep the versions of the first run that started a worker."""
    if capabilities is None or "versions" in manifest:
        return manifest
    versions = {"transnormal2": __version__, "blender": capabilities["blender_version"]}
    return {**manifest, "versions": versions, "denoiser": capabilities["has_denoiser"]}


def write_manifest(
    root: Path, recipe: Recipe, manifest: Manifest, capabilities: DescribeReply | None, adopt_seed: bool
) -> Manifest:
    """Store and return `manifest`. If `root` has one, which another run may just have created, the two must agree.

    `capabilities` describes the Blender that will render, and is None if that is not known yet.
    """
    path = root / storage.MANIFEST_NAME
    try:
        write_json(path, _add_versions(manifest, capabilities), exclusive=True)
    except FileExistsError:
        manifest = manifest | _create_manifest(recipe, manifest["inputs_sha256"], root, adopt_seed)
        write_json(path, _add_versions(manifest, capabilities))
    return manifest


def remove_manifest_if_empty(root: Path) -> None:
    """Free `root` for another recipe after a run that wrote no sample."""
    if not any(any(directory.glob("view_*")) for directory in storage.list_scene_directories(root)):
        (root / storage.MANIFEST_NAME).unlink(missing_ok=True)
