"""The preview video, which shows each input frame beside its normals."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ..imaging import axes, image_io
from ..runtime.prefetch import prefetch_map
from ..runtime.progress import ProgressBar
from .frame_source import FrameSource

_MAX_PANEL_SIDE = 960


def _compute_panel_size(height: int, width: int) -> tuple[int, int]:
    """H.264 with 4:2:0 chroma needs even sides."""
    scale = min(1, _MAX_PANEL_SIDE / max(height, width))
    return max(2, 2 * round(height * scale / 2)), max(2, 2 * round(width * scale / 2))


def _iter_preview_frames(
    source: FrameSource, normal_paths: Sequence[Path], axis_convention: str
) -> Iterator[np.ndarray]:
    progress = ProgressBar("Encoding the preview", len(normal_paths))
    normal_maps = prefetch_map(lambda path: image_io.read_normals(path, axis_convention), normal_paths)
    panel_size = None
    for normals, image in zip(normal_maps, source.iter_frames(), strict=False):
        panel_size = panel_size or _compute_panel_size(*image.shape[:2])
        panels = (image, axes.encode_normals(normals))
        yield np.hstack([image_io.to_uint8(image_io.resize_image(panel, *panel_size)) for panel in panels])
        progress.advance()


def write_preview(path: Path, source: FrameSource, normal_paths: Sequence[Path], axis_convention: str) -> None:
    """Encode the preview from the written normals. An unfinished video file could not be resumed, so it comes last."""
    from .video_file import write_video

    write_video(path, _iter_preview_frames(source, normal_paths, axis_convention), source.frame_rate)
