"""Every script in examples/ runs with the arguments of its docstring's `Usage:` line."""

import logging
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest

EXAMPLE_PATHS = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))


@pytest.fixture
def input_directory(sphere_dataset, tmp_path, monkeypatch):
    """The working directory, with the inputs that the usage lines name."""
    shutil.copytree(sphere_dataset, tmp_path / "data")
    shutil.copy(sphere_dataset / "scene_000000/view_0000.rgb.png", tmp_path / "photo.png")
    shutil.copy(sphere_dataset / "scene_000000/view_0000.depth.exr", tmp_path / "depth.exr")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("script_path", EXAMPLE_PATHS, ids=lambda path: path.stem)
def test_example_runs_and_writes_the_files_that_it_names(script_path, input_directory, monkeypatch, capsys, caplog):
    caplog.set_level(logging.NOTSET, "transnormal2_core")  # Restores the level, which an example may change.
    usage = re.search(rf"^Usage: python (examples/{script_path.name} .*)$", script_path.read_text(), re.MULTILINE)
    arguments = shlex.split(usage[1])
    monkeypatch.setattr(sys, "argv", arguments)
    runpy.run_path(str(script_path), run_name="__main__")
    output = capsys.readouterr().out
    assert output
    assert not re.search(r"\bnan\b", output)
    for name in arguments[1:]:
        if re.fullmatch(r"\w+\.[a-z]\w+", name):
            assert (input_directory / name).stat().st_size > 0
