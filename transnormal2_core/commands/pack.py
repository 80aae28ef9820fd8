"""Convert a generated dataset to WebDataset shards, COCO or BOP.

examples:
  transnormal2 pack data --out shards
  transnormal2 pack data --out shards-tn --format tn-syn
  transnormal2 pack data --out coco --format coco
  transnormal2 pack data --out bop --format bop --objects assets

Run the same command again to resume.
"""

import argparse
import functools
import logging
from collections.abc import Callable
from importlib.metadata import entry_points
from pathlib import Path
from typing import get_args

from ..dataset.schema import BopObjects, PackFormat
from ..errors import UserError

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("dataset", type=Path, metavar="DIR")
    add("--out", type=Path, required=True, metavar="DIR")
    add("--format", choices=get_args(PackFormat), default="webdataset")
    add("--per-shard", type=int, default=500, metavar="N", help="samples in each shard (default: 500)")
    add = parser.add_argument_group("options of --format bop").add_argument
    add("--objects", choices=get_args(BopObjects), help="which get models and poses (default: all but the environment)")
    add("--assets", metavar="DIR", help="the dataset's assets, if they have moved")
    add("--blend", metavar="FILE", help="the dataset's .blend, if it has moved")


def _prepare_bop_export(options: argparse.Namespace) -> Callable[[], str]:
    from ..dataset.bop import export

    objects: BopObjects = options.objects or "all"
    export.check_exportable(options.dataset, objects)
    # The core cannot import the generator, so it finds it as the command line does.
    generator = entry_points(group="transnormal2.commands")["generate"].load()
    mesh_source = generator.open_mesh_source(options.dataset, options.assets, options.blend)
    return lambda: f"{export.export_bop(options.dataset, options.out, mesh_source, objects)} model(s)"


def _export_images(options: argparse.Namespace) -> str:
    from ..dataset import coco_export, shard_export

    if options.format == "coco":
        coco_export.export_coco(options.dataset, options.out)
        return coco_export.ANNOTATIONS_NAME
    shard_count = shard_export.export_shards(options.dataset, options.out, options.format, options.per_shard)
    return f"{shard_count} shard(s)"


def _prepare_export(options: argparse.Namespace) -> Callable[[], str]:
    """Check the options of `options.format`. Return a function that writes the output and describes it."""
    if options.format == "bop":
        return _prepare_bop_export(options)
    if options.objects or options.assets or options.blend:
        raise UserError(f"--objects, --assets and --blend apply to --format bop, but the format is {options.format}.")
    return functools.partial(_export_images, options)


def run(options: argparse.Namespace) -> int:
    from ..dataset import packing, storage
    from ..runtime.locking import lock_directory

    # These checks precede the lock, which creates the output directory.
    manifest = storage.read_manifest(options.dataset)
    if options.per_shard < 1:
        raise UserError(f"--per-shard must be at least 1, got {options.per_shard}.")
    if not (sample_count := len(storage.list_sample_keys(options.dataset))):
        raise UserError(f"{options.dataset} has no complete samples.")
    export_dataset = _prepare_export(options)
    with lock_directory(options.out):
        packing.prepare_output_directory(options.out, manifest, options.format)
        description = export_dataset()
    print(f"Wrote {sample_count} samples to {options.out}: {description}.")
    missing_count = manifest["recipe"]["scenes"] * manifest["recipe"]["views"] - sample_count
    if missing_count > 0:
        logger.warning("%d samples of the recipe are not rendered yet. Pack again when they are.", missing_count)
    return 0
