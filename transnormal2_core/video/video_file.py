"""Decoding and encoding video files with PyAV, whose wheels include FFmpeg."""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, Interpolation

from ..errors import UserError
from ..imaging import image_io
from ..runtime.files import atomic_write, hash_file
from .frame_source import FrameInfo, FrameSource

logger = logging.getLogger(__name__)

_HDR_TRANSFER_FUNCTIONS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
_DURATION_TOLERANCE_SECONDS = 0.5
_BT709 = 1  # FFmpeg's `AVCOL_SPC_BT709`.
# The default conversion repeats chroma samples and rounds down, which darkens the image by a level.
_INTERPOLATION = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


@contextmanager
def _open_video_stream(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    try:
        # FFmpeg treats a name with a colon as a URL, and a playlist can name further URLs. Only files are allowed.
        with av.open(str(path.resolve()), container_options={"protocol_whitelist": "file"}) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.cctx is None:
                raise UserError(f"{path} has no video stream that FFmpeg can decode.")
            image_io.check_pixel_count(path, stream.cctx.width, stream.cctx.height)
            yield container, stream
    except av.FFmpegError as error:
        raise UserError(f"{path} is damaged or not a video: {error.strerror}.") from error


def _get_stated_end_seconds(container: InputContainer, stream: av.VideoStream) -> float:
    """Return the time at which the file's header says that the video stream ends, or 0 if it does not say."""
    if stream.duration and stream.time_base:
        return float(((stream.start_time or 0) + stream.duration) * stream.time_base)
    # In Matroska the file's duration is that of its longest stream, which may be the audio. A tag gives the video's.
    if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
        return 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0


def _convert_frame(frame: av.VideoFrame, pixel_aspect_ratio: float) -> np.ndarray:
    """Return the frame as a player shows it: with square pixels, upright, H x W x 3 float32 in [0, 1]."""
    has_high_bit_depth = frame.format.components[0].bits > 8
    width = max(1, round(frame.width * pixel_aspect_ratio))
    pixels = frame.to_ndarray(
        width=width, format="rgb48le" if has_high_bit_depth else "rgb24", interpolation=_INTERPOLATION
    )
    upright = np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)))
    return np.divide(upright, 65535 if has_high_bit_depth else 255, dtype=np.float32)


class VideoFile(FrameSource):
    def __init__(self, path: Path) -> None:
        """Read the file's packets, without decoding them, to count the frames: not every header has the count."""
        self.name = path.stem
        self.frame_count = 0
        self._path = path.resolve()
        with _open_video_stream(path) as (container, stream):
            if rate := stream.average_rate or stream.guessed_rate:
                self.frame_rate = Fraction(rate.numerator, rate.denominator)
            end_seconds = 0.0
            for packet in container.demux(stream):
                self.frame_count += bool(packet.size) and not packet.is_discard
                if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    end_seconds = max(end_seconds, float((timestamp + (packet.duration or 0)) * packet.time_base))
            stated_end_seconds = _get_stated_end_seconds(container, stream)
            if stream.cctx.color_trc in _HDR_TRANSFER_FUNCTIONS:
                logger.warning("%s is HDR and is not tone-mapped. Convert it to SDR for the best results.", path)
        if not self.frame_count:
            raise UserError(f"{path} has no frames.")
        if stated_end_seconds - end_seconds > _DURATION_TOLERANCE_SECONDS + 1 / self.frame_rate:
            self.truncation_error = (
                f"{path} is truncated: it ends after {end_seconds:.1f} of {stated_end_seconds:.1f} s."
            )
        self._digest = hash_file(path)

    def contains_file(self, path: Path) -> bool:
        return path.resolve() == self._path

    def get_frame_info(self, index: int) -> FrameInfo:
        return FrameInfo(f"frame_{index + 1:06d}", self._path, self._digest)

    def iter_frames(self, start_index: int = 0) -> Iterator[np.ndarray]:
        with _open_video_stream(self._path) as (container, stream):
            pixel_aspect_ratio = float(stream.sample_aspect_ratio or 1)
            # Seeking is by time, which identifies no exact frame at a variable rate. So earlier frames are decoded.
            for frame in itertools.islice(container.decode(stream), start_index, None):
                yield _convert_frame(frame, pixel_aspect_ratio)


def write_video(path: Path, frames: Iterable[np.ndarray], frame_rate: Fraction) -> None:
    """Write H x W x 3 uint8 `frames` of one size, with even H and W, atomically as H.264 with BT.709 colors."""
    with atomic_write(path) as partial_path, av.open(str(partial_path.resolve()), "w") as container:
        stream = container.add_stream(
            "libx264", frame_rate.limit_denominator(1001), {"preset": "veryfast", "crf": "20"}
        )
        stream.cctx.pix_fmt = "yuv420p"
        stream.cctx.colorspace = _BT709
        stream.cctx.color_primaries = ColorPrimaries.BT709
        stream.cctx.color_trc = ColorTrc.BT709
        stream.cctx.color_range = ColorRange.MPEG
        for index, pixels in enumerate(frames):
            if index == 0:
                stream.cctx.height, stream.cctx.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame = frame.reformat(
                format="yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
                interpolation=_INTERPOLATION,
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
