"""Each job through each interface, on a usual amount of work and on ten times that.

The panel is timed if `blender` is on the PATH and --extension names a built zip. Times include starting the program.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from transnormal2_core import load_predictor
from transnormal2_core.dataset import storage
from transnormal2_core.evaluation.tables import Table, format_table
from transnormal2_core.imaging import photos
from transnormal2_core.runtime.system import GB

_PANEL_SCRIPT = """
import bpy, json, time
render = bpy.context.scene.render
render.engine = "CYCLES"
render.resolution_x = {size}
render.resolution_y = {size}
def time_estimates(count):
    start_time = time.perf_counter()
    for _ in range(count):
        bpy.ops.transnormal2.estimate_normals()
    return time.perf_counter() - start_time
time_estimates(1)
print("TIMES", json.dumps([time_estimates(count) for count in {counts}]))
"""


def measure_command(*arguments: object) -> tuple[float, float]:
    """Return the seconds, and the peak resident gigabytes of the program and its workers."""
    command = [sys.executable, "-m", "transnormal2_core.cli", *map(str, arguments)]
    start_time = time.perf_counter()
    peak_bytes = 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            peak_bytes = max(
                peak_bytes, sum(member.memory_info().rss for member in (process, *process.children(recursive=True)))
            )
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"{command} failed with status {process.returncode}.")
    return time.perf_counter() - start_time, peak_bytes / GB


def copy_as_sequence(dataset: Path, directory: Path) -> Path:
    """Return `directory`, with the dataset's images as numbered frames."""
    directory.mkdir()
    for index, key in enumerate(storage.list_sample_keys(dataset), 1):
        shutil.copyfile(storage.get_field_path(dataset, key, "rgb.png"), directory / f"{index:04d}.png")
    return directory


def measure_commands(directory: Path, count: int, size: int) -> dict[str, tuple[float, float]]:
    dataset = directory / "data"
    size_options = ["--size", f"{size}x{size}", "--quality", "draft"]
    config = directory / "train.toml"
    config.write_text("validation_images = 1\nexport = false")
    depth_options = ["--depth", dataset, "--intrinsics", f"{size},{size},{size / 2},{size / 2}"]
    return {
        "generate": measure_command(
            "generate", "--out", dataset, "--scenes", count // 2, "--views", 2, "--seed", 0, *size_options
        ),
        "check": measure_command("check", dataset),
        "pack": measure_command("pack", dataset, "--out", directory / "shards"),
        "pack coco": measure_command("pack", dataset, "--out", directory / "coco", "--format", "coco"),
        "pack bop": measure_command("pack", dataset, "--out", directory / "bop", "--format", "bop"),
        "predict": measure_command("predict", dataset, "--out", directory / "normals"),
        "predict depth": measure_command("predict", dataset, *depth_options, "--out", directory / "depth"),
        "predict mesh": measure_command("predict", dataset, "--outputs", "mesh", "--out", directory / "meshes"),
        "predict sequence": measure_command(
            "predict", copy_as_sequence(dataset, directory / "frames"), "--sequence", "--out", directory / "video"
        ),
        "evaluate saved": measure_command(
            "evaluate", dataset, "--predictions", directory / "normals", "--report", directory / "report"
        ),
        "train (steps)": measure_command(
            "train", "--data", dataset, "--out", directory / "model", "--config", config, "--steps", count
        ),
    }


def measure_python_api(dataset: Path) -> float:
    predictor = load_predictor()
    images = [
        photos.read_photo(storage.get_field_path(dataset, key, "rgb.png")) for key in storage.list_sample_keys(dataset)
    ]
    predictor(images[0])
    start_time = time.perf_counter()
    for image in images:
        predictor(image)
    return time.perf_counter() - start_time


def measure_panel(extension: Path, profile: Path, counts: list[int], size: int) -> list[float]:
    environment = {**os.environ, "BLENDER_USER_RESOURCES": str(profile)}
    install = ["blender", "-c", "extension", "install-file", "--repo", "user_default", "--enable", str(extension)]
    subprocess.run(install, env=environment, check=True, capture_output=True)
    script = [
        "blender",
        "-b",
        "--python-exit-code",
        "1",
        "--python-expr",
        _PANEL_SCRIPT.format(size=size, counts=counts),
    ]
    output = subprocess.run(script, env=environment, check=True, capture_output=True, text=True).stdout
    return json.loads(output.partition("TIMES")[2].splitlines()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=4)
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--extension", type=Path, metavar="ZIP")
    options = parser.parse_args()
    counts = [options.samples, 10 * options.samples]
    with tempfile.TemporaryDirectory() as name:
        measure_command("predict", "docs/images/panel.jpg", "--out", Path(name, "warm-up"))  # It may export the model.
        directories = [Path(tempfile.mkdtemp(dir=name)) for _ in counts]
        small, large = (
            measure_commands(directory, count, options.size)
            for directory, count in zip(directories, counts, strict=True)
        )
        table: Table = [["job", *(f"{unit} for {count}" for count in counts for unit in ("s", "GB"))]]
        warm_seconds = {
            "predict in Python, warm": [measure_python_api(directory / "data") for directory in directories]
        }
        if options.extension:
            warm_seconds["the panel's estimate, warm"] = measure_panel(
                options.extension, Path(name, "profile"), counts, options.size
            )
    table += [
        [job, small_seconds, None, large_seconds, None] for job, (small_seconds, large_seconds) in warm_seconds.items()
    ]
    table += [[job, *small[job], *large[job]] for job in small]
    print(format_table(table))


if __name__ == "__main__":
    main()
