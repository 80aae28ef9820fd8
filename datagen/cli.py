"""Render scenes of transparent objects with exact normals.

examples:
  transnormal2 generate --out data/mixed --scenes 100
  transnormal2 generate --out data/bins --preset bin --size 640x480 --variants changed,without
  transnormal2 generate --out data/mine --blend kitchen.blend --views 50
  transnormal2 generate --out data/cell --blend cell.blend --surface Tray --assets parts --scenes 100

Run the same command again to resume, or with more --scenes to extend the dataset.
"""

from __future__ import annotations

import argparse
import contextlib
import logging
import re
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from transnormal2_core.errors import UserError
from transnormal2_core.runtime import settings

if TYPE_CHECKING:
    from transnormal2_core.dataset.bop.meshes import MeshSource

    from .recipe import Recipe

logger = logging.getLogger(__name__)

DEVICES = ("auto", "cpu", "gpu", "optix", "cuda", "hip", "metal", "oneapi")
# The options that override the recipe key of the same name.
_RECIPE_OPTIONS = (
    "scenes",
    "views",
    "seed",
    "preset",
    "quality",
    "variants",
    "blend",
    "surface",
    "assets",
    "units",
    "up",
    "fit_assets",
    "allow_missing",
)
_MAX_DRAWN_SEED = 2**31 - 1  # The largest value of an integer property in the panel.


def _make_pair_parser(separator_pattern: str, example: str, sign_pattern: str = "") -> Callable[[str], tuple[int, int]]:
    def parse_pair(text: str) -> tuple[int, int]:
        if not (match := re.fullmatch(rf"\s*({sign_pattern}\d+)\s*{separator_pattern}\s*({sign_pattern}\d+)\s*", text)):
            raise argparse.ArgumentTypeError(f"expected two integers as in {example}, got '{text}'")
        return int(match[1]), int(match[2])

    return parse_pair


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="the dataset's directory")
    add("--scenes", type=int, metavar="N", help="default: 10")
    add("--views", type=int, metavar="N", help="for each scene (default: 4; with --blend, the file's own camera)")
    add("--size", type=_make_pair_parser("[xX\u00d7*]", "640x480"), metavar="WxH", help="default: 512x512")
    add("--seed", type=int, metavar="N", help="default: the dataset's own, or a random one for a new dataset")
    add("--preset", metavar="NAME", help="mixed (default), tn-syn, tabletop, bin, room, interior, isolated or wide")
    add("--recipe", type=Path, metavar="FILE.toml", help="sets every range; other options override it")
    add("--quality", metavar="NAME", help="draft, standard (default) or reference")
    add(
        "--variants",
        type=_parse_variants,
        metavar="LIST",
        help="a comma-separated list of changed, without, layers and sensor, or none",
    )
    add("--blend", metavar="FILE", help="render this scene instead of generated ones")
    add("--surface", metavar="OBJECT", help="drop glass and --assets onto this object of --blend, anew in each scene")
    add(
        "--frames",
        type=_make_pair_parser(":", "1:100", "-?"),
        metavar="A:B",
        help="of the animation in --blend, with B",
    )
    add("--camera-path", action="store_true", help="make each scene's views a smooth camera path")
    add("--assets", metavar="DIR", help="your own meshes, HDRIs and textures")
    add("--units", metavar="mm|cm|m|in", help="of STL, PLY and OBJ assets (default: m, or mm if over 3 units across)")
    add("--up", metavar="y|z", help="the up axis of STL, PLY and OBJ assets (default: y for OBJ, otherwise z)")
    add("--fit-assets", action="store_true", default=None, help="scale assets outside 2 to 35 cm to suit a table")
    add("--allow-missing", action="store_true", default=None, help="render despite missing files and Python drivers")
    add(
        "--hard-for",
        metavar="MODEL",
        help="preview three times as many scenes, and render those that it gets most wrong",
    )
    add("--device", choices=DEVICES, default="auto", help="gpu takes the best backend; a backend's name takes that one")
    add("--workers", type=int, metavar="N", help="Blender processes (default: four for each GPU, or one for each core)")
    add("--shard", type=_make_pair_parser("/", "0/4"), default=(0, 1), metavar="I/N", help="render part I of N, from 0")
    add("--timeout", type=float, default=900, metavar="SECONDS", help="restart a worker that is silent for this long")
    add("--save-blend", metavar="KEY", help="save the scene of a sample such as scene_000003/view_0001 from --out")
    add("--slurm", nargs="*", metavar="KEY=VALUE", help="submit an array: tasks=8 partition=gpu gpus_per_node=1 wait=1")


def _parse_variants(text: str) -> list[str]:
    return [name for name in re.split(r"[,;\s]+", text) if name.lower() not in ("", "none")]


def _read_recipe_keys(path: Path | None) -> set[str]:
    """Return the top-level keys of the recipe file `path`."""
    keys = {key.strip().lower() for key in settings.read_toml(path)} if path else set()
    if path and not keys:
        logger.warning("The recipe %s sets no key, so the defaults apply.", path)
    return keys


def _load_recipe(options: argparse.Namespace, draw_seed: bool) -> Recipe:
    from .recipe import convert_frame_range, load_recipe

    overrides = {name: getattr(options, name) for name in _RECIPE_OPTIONS}
    if draw_seed:
        overrides["seed"] = secrets.randbelow(_MAX_DRAWN_SEED + 1)
    if options.camera_path:
        overrides["camera"] = {"path": True}
    if options.frames:
        if options.views is not None:
            raise UserError("--frames sets the number of views, so it cannot be combined with --views.")
        overrides |= convert_frame_range(*options.frames)
    width, height = options.size or (None, None)
    return load_recipe(options.recipe, width=width, height=height, **overrides)


def run(options: argparse.Namespace) -> int:
    from .run import hard_scenes, launcher, rebuild, slurm
    from .run.sharding import Shard

    worker_options = launcher.WorkerOptions(options.device, options.workers, options.timeout)
    if options.save_blend:
        stored_recipe = rebuild.load_stored_recipe(options.out, options.assets, options.blend)
        print(rebuild.save_blend(options.out, stored_recipe, options.save_blend))
        return 0
    shard = Shard(*options.shard)
    adopt_seed = "seed" not in _read_recipe_keys(options.recipe) and options.seed is None
    recipe = _load_recipe(options, draw_seed=adopt_seed)
    slurm_options = None if options.slurm is None else slurm.parse_slurm_options(options.slurm)
    if shard.count > 1 and slurm_options:
        raise UserError("--slurm creates its own shards. Give it tasks=N instead of --shard.")
    if shard.count > 1 and options.hard_for:
        raise UserError("--hard-for selects the scenes once, so it cannot be combined with --shard. Use --slurm.")
    with contextlib.ExitStack() as cleanup:
        if options.hard_for:
            model_worker = hard_scenes.describe_model_worker(options.hard_for, options.device)
            selection = hard_scenes.select_hard_scenes(recipe, options.out, worker_options, model_worker, adopt_seed)
            recipe = cleanup.enter_context(selection)
        if slurm_options:
            slurm.submit_job_array(recipe, options.out, worker_options, slurm_options, adopt_seed)
        else:
            launcher.generate_dataset(recipe, options.out, worker_options, shard, adopt_seed)
    return 0


def open_mesh_source(root: Path, assets: str | None, blend: str | None) -> MeshSource:
    """Return the meshes of the dataset `root`. `transnormal2 pack` calls this through the command's entry point."""
    from .run import rebuild

    return rebuild.SceneMeshSource(root, rebuild.load_stored_recipe(root, assets, blend))


def main(arguments: list[str], open_blend_path: str) -> int:
    """Run the command inside Blender. `open_blend_path`, the file that Blender has open, is the default of --blend."""
    parser = argparse.ArgumentParser(
        "blender -b -P datagen/render.py --", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_arguments(parser)
    parser.set_defaults(blend=open_blend_path or None)
    return run(parser.parse_args(arguments))
