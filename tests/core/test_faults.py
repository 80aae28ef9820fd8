"""Kills and full disks. A file size limit simulates a disk that fills at an exact byte."""

import subprocess
import sys

import numpy as np
import pytest
from support.fault_injection import iter_killed_runs, mount_small_tmpfs, read_file_contents

from transnormal2_core.imaging import image_io

WRITE_IMAGE_SCRIPT = """
import sys, pathlib, numpy
from transnormal2_core.imaging.image_io import write_image
write_image(pathlib.Path(sys.argv[1]), numpy.load(sys.argv[2]))
"""


def run_python_with_file_size_limit(max_byte_count, *arguments):
    import resource  # Windows has none.

    def set_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_byte_count, max_byte_count))

    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, preexec_fn=set_limit)


@pytest.mark.platforms("linux", "darwin")
@pytest.mark.parametrize("suffix", [".png", ".exr", ".jpg"])
def test_write_image_keeps_existing_file_when_last_byte_does_not_fit(tmp_path, suffix):
    pixels = np.random.default_rng(0).random((40, 40, 3), np.float32)
    if suffix != ".exr":
        pixels = image_io.to_uint8(pixels)
    np.save(tmp_path / "pixels.npy", pixels)
    path = tmp_path / f"image{suffix}"
    path.write_text("earlier")
    max_byte_count = len(image_io.encode_image(pixels, suffix)) - 1
    process = run_python_with_file_size_limit(max_byte_count, "-c", WRITE_IMAGE_SCRIPT, path, tmp_path / "pixels.npy")
    assert process.returncode == 1
    assert path.read_text() == "earlier"
    if suffix == ".jpg":  # libjpeg exits the process itself. Only contact sheets and reports use it.
        assert "out of disk space" in process.stderr
    else:
        assert "OSError" in process.stderr
        assert len(list(tmp_path.iterdir())) == 2


def test_pack_reports_full_disk_and_resumes(cli, sphere_dataset, tmp_path):
    arguments = ["pack", sphere_dataset, "--per-shard", 5, "--out"]
    cli(*arguments, tmp_path / "reference")
    expected = read_file_contents(tmp_path / "reference", "*")
    output_directory = tmp_path / "disk"
    with mount_small_tmpfs(output_directory, sum(map(len, expected.values())) // 2) as enlarge_disk:
        status, output = cli(*arguments, output_directory)
        assert status == 1
        assert "No space left" in output
        written = read_file_contents(output_directory, "*")
        assert len(written) > 1
        assert written.items() < expected.items()
        enlarge_disk()
        assert cli(*arguments, output_directory)[0] == 0
        assert read_file_contents(output_directory, "*") == expected


@pytest.mark.parametrize("pack_format", ["webdataset", "coco"])
def test_pack_resumes_after_kills_with_identical_output(cli, sphere_dataset, tmp_path, pack_format):
    arguments = ["pack", sphere_dataset, "--format", pack_format, "--per-shard", 2, "--out"]
    cli(*arguments, tmp_path / "reference")
    expected = read_file_contents(tmp_path / "reference", "**/*.*")
    output_directory = tmp_path / "killed"
    for _ in iter_killed_runs([*arguments, output_directory], output_directory, max_change_count=4):
        assert read_file_contents(output_directory, "**/*.*").items() <= expected.items()
    assert cli(*arguments, output_directory)[0] == 0
    assert read_file_contents(output_directory, "**/*.*") == expected
    assert not list(output_directory.rglob(".partial*"))
