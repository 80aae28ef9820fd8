"""The interface of video files and image sequences."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np

DEFAULT_FRAME_RATE = Fraction(24)


@dataclass(frozen=True)
class FrameInfo:
    stem: str  # The name of the frame's outputs, without a suffix such as `_normal.png`.
    path: Path  # The file that contains the frame.
    digest: str  # Of that file.


class FrameSource(ABC):
    name: str  # Of the output directory.
    frame_count: int  # For a video, its packet count. Decoding can give fewer frames.
    frame_rate = DEFAULT_FRAME_RATE  # Frames per second.
    truncation_error: str | None = None  # Set if frames are missing at the end. The others can be read.

    @abstractmethod
    def contains_file(self, path: Path) -> bool:
        """Return whether `path` is one of the files that this source reads."""

    @abstractmethod
    def get_frame_info(self, index: int) -> FrameInfo:
        """Describe the frame at the zero-based `index`."""

    @abstractmethod
    def iter_frames(self, start_index: int = 0) -> Iterator[np.ndarray]:
        """Yield the frames from `start_index` on, each upright H x W x 3 float32 in [0, 1]."""
