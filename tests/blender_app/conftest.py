"""These tests run the Blender program, and skip if `blender` is not on the PATH."""

import os
import shutil
import subprocess

import pytest


class BlenderProgram:
    """Runs `blender` with a separate user profile."""

    def __init__(self, profile_directory):
        self.profile_directory = profile_directory
        self.environment = {**os.environ, "BLENDER_USER_RESOURCES": str(profile_directory)}
        self.environment.pop("PYTHONPATH", None)

    def run_command(self, *arguments, expected_status=0):
        """Return stdout and stderr."""
        command = ["blender", *map(str, arguments)]
        process = subprocess.run(command, capture_output=True, text=True, env=self.environment, timeout=600)
        assert process.returncode == expected_status, process.stdout[-3000:] + process.stderr[-3000:]
        return process.stdout + process.stderr


@pytest.fixture(scope="session")
def blender(tmp_path_factory):
    if not shutil.which("blender"):
        pytest.skip("the Blender program is not installed")
    return BlenderProgram(tmp_path_factory.mktemp("profile"))


@pytest.fixture(scope="session")
def blender_with_extension(blender, extension_zip):
    assert "Success" in blender.run_command("-c", "extension", "validate", extension_zip)
    blender.run_command(
        "--offline-mode", "-c", "extension", "install-file", "--repo", "user_default", "--enable", extension_zip
    )
    return blender
