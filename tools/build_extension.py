"""Build the Blender extension: one zip for each platform, in dist/."""

import argparse
import re
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

import tomli_w
from hatchling.builders.wheel import WheelBuilder

from transnormal2_core.model_store.catalog import BUNDLED_MODELS
from transnormal2_core.networks.export import export_model
from transnormal2_core.runtime.entry_point import run_command
from transnormal2_core.runtime.files import atomic_write
from transnormal2_core.version import __version__

PROJECT_DIRECTORY = Path(__file__).resolve().parents[1]
MANIFEST_FILE = "blender_manifest.toml"
LICENSE_FILES = ("LICENSE", "NOTICE", "licenses/Apache-2.0.txt")
# Blender's name for each platform, and the platform tags of its wheels.
PLATFORM_TAGS = {
    "linux-x64": ("manylinux_2_28_x86_64", "manylinux2014_x86_64"),
    "windows-x64": ("win_amd64",),
    "macos-arm64": ("macosx_14_0_arm64",),
}
BUNDLED_PACKAGES = (
    "onnxruntime",  # Also matches its WebGPU provider.
    "cholespy",  # The sparse solver of Create Mesh.
    "pyyaml",  # For ROS camera files.
    "filelock",  # For a movie clip's output directory.
)
PYTHON_VERSIONS = ("3.11", "3.13")  # Of Blender up to 5.0, and from 5.1.


def list_runtime_requirements() -> list[str]:
    """Return the requirements that the zip bundles, with their version ranges from pyproject.toml."""
    pyproject = tomllib.loads((PROJECT_DIRECTORY / "pyproject.toml").read_text())
    project = pyproject["project"]
    groups = (
        project["dependencies"],
        *project["optional-dependencies"].values(),
        *pyproject["dependency-groups"].values(),
    )
    # An environment marker would be evaluated for this machine, not for the zip's platform.
    requirements = {entry.partition(";")[0] for group in groups for entry in group if isinstance(entry, str)}
    return sorted(entry for entry in requirements if entry.startswith(BUNDLED_PACKAGES))


def download_runtime_wheels(platform: str, wheel_directory: Path) -> list[Path]:
    """Their dependencies are left out: the workers use only numpy of those, which Blender has."""
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", "--no-deps"]
    command += [f"--platform={tag}" for tag in PLATFORM_TAGS[platform]]
    command += ["--dest", str(wheel_directory), *list_runtime_requirements()]
    for python_version in PYTHON_VERSIONS:
        subprocess.run([*command, "--python-version", python_version], check=True)
        # Blender ignores the minimum version of a stable-ABI wheel, and would install cp312-abi3 on Python 3.11.
        tag = f"cp{python_version.replace('.', '')}"
        for path in list(wheel_directory.glob("*-abi3-*.whl")):
            path.rename(path.with_name(re.sub(r"-cp\d+-abi3-", f"-{tag}-{tag}-", path.name)))
    return sorted(wheel_directory.glob("*.whl"))


def format_manifest(platform: str, wheel_paths: list[Path]) -> str:
    manifest = tomllib.loads((PROJECT_DIRECTORY / MANIFEST_FILE).read_text())
    manifest["version"] = __version__
    manifest["platforms"] = [platform]
    manifest["wheels"] = [f"./wheels/{path.name}" for path in wheel_paths]
    return tomli_w.dumps(manifest)


def write_zip(zip_path: Path, platform: str, wheel_paths: list[Path], models_directory: Path) -> None:
    addon_directory = PROJECT_DIRECTORY / "addon"
    with (
        atomic_write(zip_path) as partial_path,
        zipfile.ZipFile(partial_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.writestr(MANIFEST_FILE, format_manifest(platform, wheel_paths))
        for name in LICENSE_FILES:
            archive.write(PROJECT_DIRECTORY / name, name)
        for path in sorted(addon_directory.rglob("*.py")):
            archive.write(path, path.relative_to(addon_directory))
        for path in sorted(models_directory.glob("*/*")):
            archive.write(path, path.relative_to(models_directory))
        for path in wheel_paths:
            archive.write(path, f"wheels/{path.name}", zipfile.ZIP_STORED)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--platform", choices=PLATFORM_TAGS, action="append", help="default: all three")
    parser.add_argument("--out", type=Path, default=PROJECT_DIRECTORY / "dist", metavar="DIR")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        build_directory = Path(name)
        (project_wheel,) = WheelBuilder(str(PROJECT_DIRECTORY)).build(directory=name, versions=["standard"])
        for model in BUNDLED_MODELS:
            export_model(model, build_directory / "models" / model)
        for platform in options.platform or PLATFORM_TAGS:
            zip_path = options.out / f"transnormal2-{__version__}-{platform}.zip"
            wheel_paths = [Path(project_wheel), *download_runtime_wheels(platform, build_directory / platform)]
            write_zip(zip_path, platform, wheel_paths, build_directory / "models")
            print(f"{zip_path} ({zip_path.stat().st_size / 1e6:.0f} MB)")
    return 0


if __name__ == "__main__":
    sys.exit(run_command(main))
