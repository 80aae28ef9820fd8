import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

# Loading factory settings would delete the extensions' wheels from the developer's own profile.
BLENDER_PROFILE = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)  # Windows cannot delete loaded libraries.
os.environ["BLENDER_USER_RESOURCES"] = BLENDER_PROFILE.name
# Tests see no Vulkan driver unless they ask for the software one, so they behave alike with and without a GPU.
os.environ["VK_ICD_FILENAMES"] = os.devnull
# An export into the shared cache would make the backend of `auto` depend on the order of the tests.
os.environ["TRANSNORMAL2_AUTO_EXPORT"] = "0"
EXTENSION_PLATFORM = {"win32": "windows-x64", "darwin": "macos-arm64"}.get(sys.platform, "linux-x64")
SHARED_DIRECTORY = Path(__file__).parents[2] / "shared"


def pytest_runtest_setup(item):
    for marker in item.iter_markers("platforms"):
        if sys.platform not in marker.args:
            pytest.skip(f"runs only on {' and '.join(marker.args)}")


def pytest_configure(config):
    config.addinivalue_line("markers", "platforms(*names): skip the test unless sys.platform is one of these")
    config.addinivalue_line("markers", "fault_recovery: a slow test of kills, full disks or concurrent runs")


def pytest_sessionfinish(session, exitstatus):
    session.config.final_status = int(exitstatus)


@pytest.hookimpl(trylast=True)
def pytest_unconfigure(config):
    """Skip interpreter shutdown if bpy is loaded, because its cleanup can hang."""
    if "bpy" in sys.modules:
        BLENDER_PROFILE.cleanup()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(getattr(config, "final_status", 1))


@pytest.fixture(scope="session", autouse=True)
def isolate_cache_directory(tmp_path_factory):
    os.environ["TRANSNORMAL2_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def get_shared_path():
    """A function that returns the path of third-party data outside the repository, or skips the test."""

    def find_path(name):
        if not (SHARED_DIRECTORY / name).exists():
            pytest.skip(f"{SHARED_DIRECTORY / name} does not exist")
        return SHARED_DIRECTORY / name

    return find_path


@pytest.fixture(scope="session")
def software_driver_environment():
    """The variables that make WebGPU use Mesa's lavapipe, whose JSON manifest TRANSNORMAL2_TEST_VULKAN_DRIVER names."""
    if not (manifest := os.environ.get("TRANSNORMAL2_TEST_VULKAN_DRIVER")):
        pytest.skip("TRANSNORMAL2_TEST_VULKAN_DRIVER is not set")
    return {"VK_ICD_FILENAMES": manifest, "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}


@pytest.fixture
def cli(capsys):
    """A function that runs `transnormal2` in this process, and returns the exit status and stdout + stderr."""
    from transnormal2_core.cli import main

    def run_cli(*arguments):
        status = main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        return status, captured.out + captured.err

    return run_cli


@pytest.fixture(scope="session")
def sphere_dataset(tmp_path_factory):
    """A dataset of 12 scenes with 2 views, made without Blender. It is shared, so tests must not modify it."""
    from support.synthetic import write_sphere_dataset

    return write_sphere_dataset(tmp_path_factory.mktemp("spheres") / "data", scene_count=12, view_count=2)


@pytest.fixture(scope="session")
def tiny_flux(tmp_path_factory):
    """The directories of a randomly initialized FLUX base model and of a checkpoint for it."""
    from support.tiny_models import write_tiny_flux

    return write_tiny_flux(tmp_path_factory.mktemp("flux"))


@pytest.fixture(scope="session")
def tiny_dino(tmp_path_factory):
    from support.tiny_models import write_tiny_dino

    return write_tiny_dino(tmp_path_factory.mktemp("dino"))


@pytest.fixture(scope="session")
def extension_zip(tmp_path_factory):
    """The built zip for this platform. TRANSNORMAL2_TEST_ZIP names one that is built already."""
    if zip_path := os.environ.get("TRANSNORMAL2_TEST_ZIP"):
        return Path(zip_path)
    output_directory = tmp_path_factory.mktemp("dist")
    script_path = Path(__file__).parents[1] / "tools" / "build_extension.py"
    subprocess.run(
        [sys.executable, script_path, "--platform", EXTENSION_PLATFORM, "--out", output_directory], check=True
    )
    return next(output_directory.glob("*.zip"))
