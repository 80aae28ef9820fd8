"""Run `datagen/render.py` in a subprocess, as a user does."""

import os
import subprocess
import sys
from pathlib import Path

RENDER_SCRIPT = Path(__file__).parents[2] / "datagen" / "render.py"
SMALL_RENDER_OPTIONS = ("--size", "48x32", "--quality", "draft")


def build_generate_command(output_directory, *options, seed=0):
    """With `seed=None`, the command has no --seed. A --seed in `options` takes precedence."""
    seed_options = () if seed is None else ("--seed", seed)
    return [sys.executable, *map(str, (RENDER_SCRIPT, "--", "--out", output_directory, *seed_options, *options))]


def run_generate(output_directory, *options, expect_success=True, **environment):
    """Return the command's stdout and stderr."""
    command = build_generate_command(output_directory, *options)
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, env={**os.environ, **environment})
    assert (result.returncode == 0) == expect_success, result.stderr
    return result.stdout + result.stderr


def read_label_files(root):
    """Return the content of every sample file but the rendered images, by relative path."""
    paths = (path for path in root.glob("scene_*/view_*") if "rgb" not in path.name)
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
