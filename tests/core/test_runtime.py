"""The utilities that all packages share: logging, settings, version checks and projection matrices."""

import dataclasses
import logging
import subprocess
import sys
from typing import Literal

import numpy as np
import pytest

from transnormal2_core.errors import UserError
from transnormal2_core.imaging import camera
from transnormal2_core.runtime import settings
from transnormal2_core.runtime.logs import log_to_terminal
from transnormal2_core.runtime.progress import ProgressBar
from transnormal2_core.runtime.versions import check_format_version


def test_terminal_handler_prints_each_record_once_and_is_removed(capsys):
    logger = logging.getLogger("datagen.example")
    with log_to_terminal(), log_to_terminal():
        logger.debug("hidden")
        logger.info("status")
        logger.warning("problem")
    assert capsys.readouterr().err == "status\nwarning: problem\n"
    assert not logging.getLogger("datagen").handlers


def test_logger_level_silences_status_and_progress_bar(capsys, caplog):
    with log_to_terminal():
        ProgressBar("Counting", 1).advance()
    assert "Counting [###" in capsys.readouterr().err
    with caplog.at_level(logging.ERROR, "transnormal2_core"), log_to_terminal():
        logging.getLogger("transnormal2_core.example").info("status")
        ProgressBar("Counting", 1).advance()
    assert capsys.readouterr().err == ""


def test_image_io_leaves_thread_count_unchanged_at_import_and_in_blender():
    script = """
import sys, numpy, OpenImageIO as oiio
oiio.attribute("threads", 3)
from transnormal2_core.imaging import image_io
sys.modules["bpy"] = None
image_io.encode_image(numpy.zeros((2, 2), "uint8"), ".png")
print(oiio.get_int_attribute("threads"))
del sys.modules["bpy"]
image_io.encode_image(numpy.zeros((2, 2), "uint8"), ".png")
print(oiio.get_int_attribute("threads"))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["3", "1"]


def test_apply_overrides_validates_literal_field():
    @dataclasses.dataclass
    class Config:
        mode: Literal["fast", "exact"] | None = None

    assert settings.apply_overrides(Config(), {"mode": " Exact"}).mode == "exact"
    with pytest.raises(UserError, match="Did you mean 'fast'"):
        settings.apply_overrides(Config(), {"mode": "fsat"})


def test_iter_differences_reports_nested_keys_and_skips_added_ones():
    old = {"seed": 1, "camera": {"roll": 0, "removed": 1}}
    new = {"seed": 1, "camera": {"roll": 5, "added": 2}}
    assert list(settings.iter_differences(old, new)) == [("camera.roll", 0, 5)]


def test_check_format_version_advises_upgrade_for_newer_file():
    check_format_version(1, 1, "a.json")
    with pytest.raises(UserError, match=r"a\.json has format version 2; this release reads version 1\. Upgrade"):
        check_format_version(2, 1, "a.json")


@pytest.mark.parametrize(
    ("matrix", "is_orthographic"),
    [
        ([[2, 0, 0.2, 0], [0, 3, -0.1, 0], [0, 0, -1, -0.2], [0, 0, -1, 0]], False),
        ([[2, 0, 0, 0.2], [0, 3, 0, -0.1], [0, 0, -1, -0.2], [0, 0, 0, 1]], True),
    ],
)
def test_points_unprojected_with_computed_intrinsics_project_to_pixel_centers(matrix, is_orthographic):
    matrix = np.array(matrix)
    points = camera.unproject_depth(np.full((4, 6), 2.5), camera.compute_intrinsics(matrix, 6, 4), is_orthographic)
    clip = np.dstack([points, np.ones((4, 6))]) @ matrix.T
    rows, columns = np.indices((4, 6)) + 0.5
    assert clip[..., 0] / clip[..., 3] == pytest.approx(columns / 3 - 1)
    assert clip[..., 1] / clip[..., 3] == pytest.approx(1 - rows / 2)
