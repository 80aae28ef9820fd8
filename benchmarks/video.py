"""Flicker and angular error of `predict` on rendered camera moves, with and without flicker reduction.

The camera orbits the glass of a generated scene by 1 degree a frame. The fast move takes every third frame. Each clip
is compressed with H.264 before it is predicted. The renders are cached in the given directory.
"""

import argparse
import dataclasses
import hashlib
import os
import sys
import tempfile
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np

from datagen.recipe import load_recipe
from transnormal2_core import load_predictor
from transnormal2_core.evaluation.tables import Table, format_table
from transnormal2_core.imaging import axes, camera, edges, image_io
from transnormal2_core.imaging.metrics import compute_angular_errors
from transnormal2_core.predictors.base import Predictor
from transnormal2_core.video.optical_flow import warp_image
from transnormal2_core.video.pipeline import VideoOptions, predict_video
from transnormal2_core.video.sources import open_frame_source
from transnormal2_core.video.video_file import write_video

SEED = 5001
_SCENE_INDICES = (1, 2)  # The filter's constants were chosen on scene 0.
_FRAME_STEPS = {"slow": 1, "fast": 3}
_DEPTH_TOLERANCE = 0.01  # A larger relative difference means that the point is hidden in the previous frame.


class Clip(NamedTuple):
    """Each array has the frames on its first axis, except `intrinsics`."""

    rgb: np.ndarray
    normal: np.ndarray
    depth: np.ndarray
    transparent: np.ndarray
    poses: np.ndarray  # Camera to world.
    intrinsics: np.ndarray

    def select_frames(self, step: int) -> "Clip":
        return Clip._make([*(array[::step] for array in self[:-1]), self.intrinsics])


def _orbit_pose(pose: np.ndarray, pivot: np.ndarray, degrees: float) -> np.ndarray:
    """Rotate a camera-to-world `pose` about the vertical line through `pivot`."""
    angle = np.radians(degrees)
    motion = np.eye(4)
    motion[:2, :2] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    motion[:3, 3] = pivot - motion[:3, :3] @ pivot
    return motion @ pose


def render_clip(scene_index: int, frame_count: int, width: int) -> Clip:
    from datagen.asset_library import AssetLibrary
    from datagen.blender.capture import capture_views
    from datagen.blender.scene_context import create_generated_context
    from datagen.blender.undo_stack import UndoStack

    recipe = load_recipe(preset="mixed", seed=SEED, views=1, width=width, height=width * 3 // 4, quality="draft")
    with UndoStack() as undo_stack:
        context = create_generated_context(undo_stack, recipe, scene_index, AssetLibrary())
        (view,) = context.find_views([0])
        assert view is not None
        labels = capture_views(context.scene, None, [view])[0].labels
        pivot = view.pose[:3, 3] - view.pose[:3, 2] * np.median(labels.depth[labels.transparent])
        poses = np.array([_orbit_pose(view.pose, pivot, index - frame_count // 2) for index in range(frame_count)])
        views = [dataclasses.replace(view, pose=pose) for pose in poses]
        captures = capture_views(context.scene, context.get_quality(), views)
    return Clip(
        np.array([capture.get_rgb() for capture in captures]),
        np.array([capture.labels.normal for capture in captures]),
        np.array([capture.labels.depth for capture in captures]),
        np.array([capture.labels.transparent for capture in captures]),
        poses,
        captures[0].camera.intrinsics,
    )


def measure_flicker(clip: Clip, normals: np.ndarray, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the degrees by which each point's world-space normal changed since the previous frame, and their mask.

    Points are matched with the true depth and poses, not with the optical flow that the filter uses.
    """
    to_previous = np.linalg.inv(clip.poses[index - 1]) @ clip.poses[index]
    points = camera.unproject_depth(clip.depth[index], clip.intrinsics) @ to_previous[:3, :3].T + to_previous[:3, 3]
    projected = axes.convert_axes(points, "opencv") @ clip.intrinsics.T
    depth = np.maximum(projected[..., 2], 1e-6)
    rows, columns = np.indices(depth.shape) + 0.5
    flow = np.dstack([projected[..., 0] / depth - columns, projected[..., 1] / depth - rows])
    previous, is_in_bounds = warp_image(np.dstack([normals[index - 1], clip.depth[index - 1]]), flow)
    is_visible = is_in_bounds & (clip.depth[index] > 0) & (np.abs(previous[..., 3] / depth - 1) < _DEPTH_TOLERANCE)
    previous_normals = axes.normalize_vectors(previous[..., :3] @ to_previous[:3, :3])
    return compute_angular_errors(normals[index], previous_normals), is_visible


def score_clip(clip: Clip, normals: np.ndarray) -> dict[str, float]:
    """Return mean degrees. Smeared motion would raise the error within 2 pixels of occlusion boundaries."""
    frame_flicker = [measure_flicker(clip, normals, index) for index in range(1, len(normals))]
    flicker, is_visible = map(np.array, zip(*frame_flicker, strict=True))
    errors = compute_angular_errors(normals, clip.normal)
    has_surface = axes.has_surface(clip.normal)
    is_boundary = np.array([edges.dilate_mask(edges.find_occlusion_boundaries(depth), 2) for depth in clip.depth])
    return {
        "flicker": float(flicker[is_visible].mean()),
        "glass flicker": float(flicker[is_visible & clip.transparent[1:]].mean()),
        "error": float(errors[has_surface].mean()),
        "glass error": float(errors[clip.transparent].mean()),
        "boundary error": float(errors[has_surface & is_boundary].mean()),
    }


class CachedPredictor(Predictor):
    """Runs the model once for each distinct frame, since each clip is predicted with and without the filter."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__(predictor.options, predictor.description)
        self._predictor = predictor
        self._normals: dict[bytes, np.ndarray] = {}

    def _run(self, images: np.ndarray, domains: np.ndarray) -> np.ndarray:
        key = hashlib.sha256(images.tobytes()).digest()
        if key not in self._normals:
            self._normals[key] = np.array([self._predictor(image).normal for image in images])
        return self._normals[key]


def predict_clip(predictor: Predictor, clip: Clip, deflicker: bool) -> np.ndarray:
    with tempfile.TemporaryDirectory() as directory:
        video_path = Path(directory, "clip.mp4")
        write_video(video_path, clip.rgb, Fraction(24))
        options = VideoOptions(formats=("npy",), deflicker=deflicker)
        result = predict_video(predictor, open_frame_source(video_path), Path(directory), options)
        return np.array([image_io.read_normals(path) for path in sorted(result.first_frame_path.parent.glob("*.npy"))])


def load_clip(directory: Path, scene_index: int, frame_count: int, width: int) -> Clip:
    path = directory / f"scene{scene_index}-{frame_count}x{width}.npz"
    if not path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(path, **render_clip(scene_index, frame_count, width)._asdict())
    return Clip(**np.load(path))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--model", default="lite")
    parser.add_argument("--frames", type=int, default=24)
    parser.add_argument("--width", type=int, default=256, help="a multiple of 8")
    options = parser.parse_args()
    clips = [load_clip(options.directory, index, options.frames, options.width) for index in _SCENE_INDICES]
    predictor = CachedPredictor(load_predictor(options.model))
    rows: Table = []
    for move, step in _FRAME_STEPS.items():
        moves = [clip.select_frames(step) for clip in clips]
        for method, deflicker in (("ground truth", None), ("--no-deflicker", False), ("default", True)):
            scores = [
                score_clip(clip, clip.normal if deflicker is None else predict_clip(predictor, clip, deflicker))
                for clip in moves
            ]
            rows.append([move, method, *(float(np.mean([score[name] for score in scores])) for name in scores[0])])
    print(format_table([["move", "normals", *scores[0]], *rows]))


if __name__ == "__main__":
    main()
    sys.stdout.flush()
    os._exit(0)  # The bpy module can hang in its cleanup.
