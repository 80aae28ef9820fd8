"""The time of `transnormal2 predict` for one image, from the start of the process to its exit."""

import argparse
import functools
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from transnormal2_core.imaging import image_io, photos

from .timing import measure_seconds


def measure_predict(image_path: Path, directory: Path, device: str) -> tuple[float, float]:
    """Return the elapsed seconds, and the CPU seconds of the command and its worker, which Windows reports as 0."""
    command = [sys.executable, "-m", "transnormal2_core.cli", "predict", str(image_path), "--device", device]
    command += ["--out", tempfile.mkdtemp(dir=directory)]
    environment = {**os.environ, "TRANSNORMAL2_CACHE": str(directory / "cache")}
    before = os.times()
    seconds = measure_seconds(
        functools.partial(subprocess.run, command, env=environment, capture_output=True, check=True)
    )
    after = os.times()
    return seconds, after.children_user + after.children_system - before.children_user - before.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", type=Path, default=Path("docs/images/panel.jpg"))
    parser.add_argument("--size", type=int, default=800)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    cases = (
        ("torch (--device cpu)", "cpu", options.repeats),
        ("auto, first run with the export", "auto", 1),
        ("auto, later runs", "auto", options.repeats),
    )
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        image = image_io.resize_image(photos.read_photo(options.image), options.size, options.size)
        image_io.write_image(directory / "image.png", image_io.to_uint8(image))
        for name, device, repeat_count in cases:
            results = [measure_predict(directory / "image.png", directory, device) for _ in range(repeat_count)]
            seconds, cpu_seconds = map(statistics.median, zip(*results, strict=True))
            print(f"{name}: median {seconds:.2f} s elapsed, {cpu_seconds:.2f} s of CPU time", flush=True)


if __name__ == "__main__":
    main()
