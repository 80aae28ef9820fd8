"""`predict` on video files and image sequences. OpenCV, which has its own FFmpeg, is the reference reader."""

import shutil
import sys
import tracemalloc
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from support.fault_injection import read_file_contents
from support.predictors import ColorPredictor

from transnormal2_core.imaging import image_io
from transnormal2_core.predictors import loading
from transnormal2_core.video import pipeline
from transnormal2_core.video.sources import open_frame_source
from transnormal2_core.video.video_file import write_video

TEXTURE = cv2.resize(np.random.default_rng(0).integers(40, 216, (6, 60, 3), np.uint8), (480, 48))


def make_frames(frame_count, start=0):
    """Return a pan over `TEXTURE`, of 2 pixels a frame."""
    return [TEXTURE[:, 2 * index : 2 * index + 64].copy() for index in range(start, start + frame_count)]


def encode_video(path, frames, codec="libx264", pixel_format="yuv420p", configure_stream=None, **container_options):
    with av.open(str(path), "w", container_options=container_options) as container:
        stream = container.add_stream(codec, 10, width=64, height=48, pix_fmt=pixel_format)
        stream.cctx.bit_rate = 500_000
        if configure_stream:
            configure_stream(stream)
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


def write_sequence(directory, frame_count, pattern="shot_{}.png", start=0):
    for index, pixels in enumerate(make_frames(frame_count, start), start):
        image_io.write_image(directory / pattern.format(index + 8), pixels)
    return directory


def read_with_opencv(path):
    capture = cv2.VideoCapture(str(path))
    frames = []
    while (result := capture.read())[0]:
        frames.append(result[1][..., ::-1])
    return np.array(frames), capture.get(cv2.CAP_PROP_FPS)


def list_names(directory):
    return sorted(path.name for path in directory.glob("[!.]*"))


@pytest.fixture
def predictor(monkeypatch):
    """The predictor that `predict` loads."""
    predictor = ColorPredictor()
    monkeypatch.setattr(loading, "create_predictor", lambda _: predictor)
    return predictor


@pytest.fixture
def run_predict(cli, predictor, tmp_path):
    return lambda *arguments, out="out": cli("predict", *arguments, "--out", tmp_path / out)


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        ("\u00e9t\u00e9 1.MP4", "libx264", "yuv420p"),
        ("a.mov", "prores_ks", "yuv422p10le"),
        ("a.mkv", "ffv1", "yuv444p"),
        ("a.webm", "libvpx-vp9", "yuv420p"),
        ("a.avi", "mjpeg", "yuvj420p"),
        ("a.ts", "libx264", "yuv420p"),
    ],
)
def test_video_source_yields_the_encoded_frames(tmp_path, name, codec, pixel_format):
    expected = make_frames(8)
    source = open_frame_source(encode_video(tmp_path / name, expected, codec, pixel_format))
    assert (source.frame_count, source.frame_rate, source.truncation_error) == (8, 10, None)
    assert np.abs(np.array(list(source.iter_frames(3))) * 255 - expected[3:]).mean() < 4


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_video_source_applies_rotation_as_opencv_does(tmp_path, degrees):
    path = encode_video(
        tmp_path / "a.mp4", make_frames(2), configure_stream=lambda stream: stream.set_display_rotation(degrees)
    )
    capture = cv2.VideoCapture(str(path))
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    expected = capture.read()[1][..., ::-1]
    assert expected.shape[:2] == ((48, 64) if degrees == 180 else (64, 48))
    assert np.abs(next(open_frame_source(path).iter_frames()) * 255 - expected).mean() < 4


def test_video_source_makes_pixels_square(tmp_path):
    def set_pixel_aspect_ratio(stream):
        stream.cctx.sample_aspect_ratio = Fraction(3, 2)

    path = encode_video(tmp_path / "a.mp4", make_frames(2), configure_stream=set_pixel_aspect_ratio)
    assert next(open_frame_source(path).iter_frames()).shape == (48, 96, 3)


def test_video_is_encoded_and_decoded_with_bt709_matrix(tmp_path):
    write_video(tmp_path / "red.mp4", [np.full((16, 16, 3), (200, 0, 0), np.uint8)], Fraction(24))
    with av.open(str(tmp_path / "red.mp4")) as container:
        luma = next(container.decode(video=0)).to_ndarray()[0, 0]
    assert luma == pytest.approx(16 + 219 * 0.2126 * 200 / 255, abs=1)
    assert next(open_frame_source(tmp_path / "red.mp4").iter_frames())[0, 0] * 255 == pytest.approx([200, 0, 0], abs=2)


def test_predict_writes_numbered_frames_and_preview_of_video(run_predict, tmp_path):
    frames = np.array(make_frames(3))
    status, output = run_predict(encode_video(tmp_path / "clip.mp4", frames), "--no-deflicker", "--axes", "opencv")
    assert (status, "Wrote 3 frame(s)" in output) == (0, True)
    assert list_names(tmp_path / "out/clip") == [f"frame_00000{number}_normal.png" for number in (1, 2, 3)]
    vectors = frames / 127.5 - 1
    expected = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    actual = image_io.read_normals(tmp_path / "out/clip/frame_000003_normal.png", "opencv")
    assert np.median(np.abs(actual - expected[2])) < 0.05
    preview, frame_rate = read_with_opencv(tmp_path / "out/clip_preview.mp4")
    assert (preview.shape, frame_rate) == ((3, 48, 128, 3), 10)
    assert np.median(np.abs(preview - np.concatenate([frames, (expected + 1) * 127.5], axis=2))) < 10


@pytest.mark.parametrize("as_sequence", [False, True])
def test_interrupted_run_resumes_with_identical_frames(run_predict, predictor, tmp_path, monkeypatch, as_sequence):
    path = write_sequence(tmp_path / "a", 9) if as_sequence else encode_video(tmp_path / "a.mp4", make_frames(9))
    arguments = [path, "--format", "npy", *["--sequence"] * as_sequence]
    assert run_predict(*arguments, out="reference")[0] == 0
    predictor.image_count = 0

    def interrupt_at_sixth_frame(images, domains):
        if predictor.image_count == 5:
            raise KeyboardInterrupt
        return ColorPredictor._run(predictor, images, domains)

    with monkeypatch.context() as patch:
        patch.setattr(predictor, "_run", interrupt_at_sixth_frame)
        assert run_predict(*arguments)[0] == 130
    assert "Wrote 9 frame(s) (4 from an earlier run)" in run_predict(*arguments)[1]
    assert read_file_contents(tmp_path / "out", "a/*") == read_file_contents(tmp_path / "reference", "a/*")
    assert len(read_with_opencv(tmp_path / "out/a_preview.mp4")[0]) == 9
    assert run_predict(*arguments)[0] == 0
    assert predictor.image_count == 5 + 5


def test_copy_of_running_output_resumes_as_after_a_kill(run_predict, tmp_path, monkeypatch):
    """A killed run cannot save on exit. It leaves a periodic checkpoint and frames that are newer than it."""
    path = encode_video(tmp_path / "a.mp4", make_frames(6))
    write_checkpoint = pipeline.write_checkpoint

    def copy_output_and_write_checkpoint(directory, checkpoint):
        if checkpoint.frame_count == 4:
            shutil.copytree(tmp_path / "out/a", tmp_path / "killed/a", ignore=shutil.ignore_patterns(".partial*"))
            shutil.copy(tmp_path / "out/.transnormal2-results", tmp_path / "killed")
        write_checkpoint(directory, checkpoint)

    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "CHECKPOINT_INTERVAL_SECONDS", 0)
        patch.setattr(pipeline, "write_checkpoint", copy_output_and_write_checkpoint)
        assert run_predict(path)[0] == 0
    assert "(3 from an earlier run)" in run_predict(path, out="killed")[1]
    assert read_file_contents(tmp_path / "killed", "a/*") == read_file_contents(tmp_path / "out", "a/*")


def test_changed_settings_or_deleted_frame_restart_the_video(run_predict, predictor, tmp_path):
    path = encode_video(tmp_path / "a.mp4", make_frames(3))
    run_predict(path)
    filtered = read_file_contents(tmp_path / "out", "a/*")
    assert "Starting again" in run_predict(path, "--no-deflicker")[1]
    unfiltered = read_file_contents(tmp_path / "out", "a/*")
    assert unfiltered != filtered
    (tmp_path / "out/a/frame_000002_normal.png").unlink()
    run_predict(path, "--no-deflicker")
    assert read_file_contents(tmp_path / "out", "a/*") == unfiltered
    assert predictor.image_count == 9


def test_frames_of_another_video_are_replaced_only_with_overwrite(run_predict, tmp_path):
    run_predict(encode_video(tmp_path / "a.mp4", make_frames(4)))
    (tmp_path / "out/a/notes.txt").write_text("the user's file")
    expected = read_file_contents(tmp_path / "out", "**/*.*")
    path = encode_video(tmp_path / "a.mp4", make_frames(2, start=50))
    status, output = run_predict(path)
    assert (status, "--overwrite" in output) == (1, True)
    assert read_file_contents(tmp_path / "out", "**/*.*") == expected
    assert run_predict(path, "--overwrite")[0] == 0
    assert list_names(tmp_path / "out/a") == ["frame_000001_normal.png", "frame_000002_normal.png", "notes.txt"]


def test_sequence_is_read_in_numeric_order_and_can_be_extended(run_predict, predictor, tmp_path):
    directory = write_sequence(tmp_path / "shot", 3)  # shot_8, shot_9, shot_10
    arguments = [directory, "--sequence", "--fps", "29.97"]
    assert run_predict(*arguments, out=".")[0] == 0  # The outputs are written beside the inputs.
    write_sequence(directory, 1, start=3)
    assert "Wrote 4 frame(s) (3 from an earlier run)" in run_predict(*arguments, out=".")[1]
    assert (directory / "shot_11_normal.png").exists()
    preview, frame_rate = read_with_opencv(tmp_path / "shot_preview.mp4")
    assert frame_rate == pytest.approx(29.97)
    differences = np.abs(preview[:, None, :, :64] - np.array(make_frames(4), float)).mean(axis=(2, 3, 4))
    assert differences.argmin(axis=1).tolist() == [0, 1, 2, 3]


def test_directory_with_two_sequences_needs_a_frame_to_select_one(run_predict, tmp_path):
    write_sequence(tmp_path / "in", 2, "left_{:04d}.png")
    write_sequence(tmp_path / "in", 2, "right_{:04d}.png")
    status, output = run_predict(tmp_path / "in", "--sequence")
    assert (status, "contains 2 sequences" in output) == (1, True)
    assert run_predict(*(tmp_path / "in").glob("left*"), "--sequence")[0] == 0
    assert list_names(tmp_path / "out") == ["left", "left_preview.mp4"]


def test_sequence_without_pyav_gets_frames_and_a_warning(run_predict, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    status, output = run_predict(write_sequence(tmp_path / "a", 2), "--sequence")
    assert (status, "No preview video was written: av is not installed" in output) == (0, True)
    assert len(list_names(tmp_path / "out/a")) == 2


def test_damaged_video_is_reported_and_other_inputs_are_written(run_predict, tmp_path):
    (tmp_path / "bad.mp4").write_text("junk")
    image_io.write_image(tmp_path / "photos/photo.png", TEXTURE)
    encode_video(tmp_path / "photos/photo.mov", make_frames(2))
    paths = [encode_video(tmp_path / name, make_frames(2)) for name in ("a.mp4", "a.mkv")]
    status, output = run_predict(tmp_path / "bad.mp4", *paths, tmp_path / "photos")
    assert status == 1
    assert "bad.mp4 is damaged or not a video" in output
    assert "Skipped 1 video(s)" in output
    expected = ["a.mkv", "a.mkv_preview.mp4", "a.mp4", "a.mp4_preview.mp4", "photo_normal.png"]
    assert list_names(tmp_path / "out") == expected


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_truncated_video_fails_after_writing_its_readable_frames(run_predict, tmp_path, name, options):
    path = encode_video(tmp_path / name, make_frames(30), "mjpeg", "yuvj420p", **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    status, output = run_predict(path)
    assert (status, "truncated" in output) == (1, True)
    assert 10 < len(list_names(tmp_path / "out/a")) < 16


def test_peak_memory_does_not_grow_by_frames(tmp_path):
    def measure_peak_bytes(frame_count):
        source = open_frame_source(encode_video(tmp_path / f"{frame_count}.mp4", make_frames(frame_count)))
        tracemalloc.start()
        try:
            pipeline.predict_video(ColorPredictor(), source, tmp_path, pipeline.VideoOptions(deflicker=False))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    frame_bytes = 48 * 64 * 3 * 4
    assert measure_peak_bytes(70) - measure_peak_bytes(10) < 10 * frame_bytes
