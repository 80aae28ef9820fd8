"""Predict the normals of images, directories of images, videos or image sequences.

examples:
  transnormal2 predict photo.jpg --out normals
  transnormal2 predict photos --out normals --format png,exr --save-mask
  transnormal2 predict photos --out normals --model transnormal2 --domain transparent
  transnormal2 predict rgb.png --depth depth.png --intrinsics 615,615,320,240 --outputs depth,points --out result
  transnormal2 predict clip.mp4 --out normals

Each output is <stem>_normal.<format>, in directories that mirror the input's. A video gives numbered frames in
<stem>/, and <stem>_preview.mp4. Run the same command again to resume an interrupted video.
"""

import argparse
import logging
from pathlib import Path

from ..errors import UserError
from .model_options import AXIS_CONVENTIONS, add_model_arguments, load_model
from .output_options import FORMATS, GEOMETRY_OUTPUT_NAMES, add_output_arguments, parse_choices, select_output_names
from .video_options import add_video_arguments, split_inputs

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", type=Path, nargs="+", metavar="FILE_OR_DIR")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the output directory")
    parser.add_argument("--format", default="png", metavar="LIST", help="png (default), exr or npy, comma-separated")
    parser.add_argument(
        "--axes",
        choices=AXIS_CONVENTIONS,
        default="opengl",
        help="default: opengl (x right, y up, z toward the viewer)",
    )
    parser.add_argument(
        "--mask", type=Path, metavar="FILE_OR_DIR", help="the glass mask: an image, or a directory of <stem>_mask.png"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace files in --out that predict did not write for the same inputs"
    )
    add_output_arguments(parser)
    add_video_arguments(parser)
    add_model_arguments(parser)


def _check_no_mask_needed(options: argparse.Namespace, save_mask: bool) -> None:
    cause = f"{options.model} does not predict a transparent mask."
    if save_mask:
        raise UserError(f"{cause} Leave out --save-mask and the output mask, or use lite.")
    if options.depth and not options.mask:
        raise UserError(f"{cause} --depth needs one: give --mask, or use lite.")


def run(options: argparse.Namespace) -> int:
    from ..batch import inputs, runner
    from ..batch.geometry import GeometryOptions
    from ..batch.output_manifest import OutputManifest
    from ..batch.outputs import create_outputs
    from ..imaging.camera_files import CalibrationSource
    from ..predictors.loading import cache_export_for_next_start
    from ..runtime.locking import lock_directory
    from ..video.pipeline import VideoOptions, VideoRun, run_videos
    from ..video.sources import open_frame_sources

    formats = parse_choices(options.format, "format", FORMATS)
    image_paths, video_paths = split_inputs(options)
    output_names = select_output_names(options, has_videos=bool(video_paths))
    outputs = create_outputs(output_names, formats, options.axes, has_sensor=bool(options.depth))
    geometry_options = None
    if not GEOMETRY_OUTPUT_NAMES.isdisjoint(output_names):
        calibrations = CalibrationSource(options.intrinsics) if options.intrinsics else None
        geometry_options = GeometryOptions(bool(options.depth), calibrations, options.depth_scale)
    save_mask = "mask" in output_names
    video_options = VideoOptions(tuple(formats), options.axes, save_mask, options.deflicker, options.overwrite)
    failures: list[str] = []
    jobs = (
        inputs.find_jobs(image_paths, options.mask, OutputManifest(options.out), options.depth) if image_paths else []
    )
    runner.check_depth_files_kept(jobs, outputs)
    sources = open_frame_sources(video_paths, options.fps, failures)
    if not (jobs or sources):
        raise UserError(" ".join(failures))
    with lock_directory(options.out):
        manifest = OutputManifest(options.out)  # Another run may have extended it before the lock was acquired.
        if not options.overwrite:
            runner.check_replaceable(jobs, outputs, manifest)
        video_runs = [VideoRun(source, manifest, video_options) for source in sources]
        predictor = load_model(options, options.model)
        if not predictor.predicts_transparency:
            _check_no_mask_needed(options, save_mask)
        if jobs:
            image_failures = runner.run_jobs(predictor, jobs, outputs, manifest, geometry_options)
            failures += image_failures
            image_count = len(jobs) - len(image_failures)
            contents = "normals" if output_names == ["normal"] else f"outputs ({', '.join(output_names)})"
            print(f"Wrote the {contents} of {image_count} image(s) to {options.out}, in {options.axes} axes.")
        for result in run_videos(predictor, video_runs, failures):
            print(result.format_summary())
    for message in failures:
        logger.error(message)
    cache_export_for_next_start(predictor)
    return 1 if failures else 0
