"""Run each GPU path once and take every GPU figure. Each job's output goes to `<name>.log` in --out.

A job that fails does not stop the others. `--device cpu` checks this script itself, with tiny jobs and without a GPU.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_CLI = ("-m", "transnormal2_core.cli")
_WORKER_COUNTS = ("1", "14")  # Beside the default.
_TRAINING_CONFIG = Path(__file__).parents[1] / "recipes" / "lite-small.toml"


def list_jobs(work_directory: Path, device: str) -> dict[str, list[object]]:
    """Return the Python arguments of each job, by name. `device` is torch's."""
    dataset = work_directory / "data"
    is_cpu = device == "cpu"
    cycles_device = "cpu" if is_cpu else "gpu"
    scene_count, side, step_count = (2, 96, 2) if is_cpu else (20, 800, 300)
    scene_options = ["--scenes", scene_count, "--views", 1 if is_cpu else 4, "--device", cycles_device]
    model_devices = ["cpu"] if is_cpu else ["cpu", device, "webgpu"]
    training = [*_CLI, "train", "--data", dataset, "--steps", step_count, "--device", device]
    jobs: dict[str, list[object]] = {
        "doctor": [*_CLI, "doctor"],
        "dataset": [*_CLI, "generate", "--out", dataset, "--size", f"{side}x{side}", "--quality", "draft"],
        "predictors": ["-m", "benchmarks.predictors", "--size", side, "--devices", *model_devices],
        "fine-tuning": [*training, "--out", work_directory / "fine-tuned"],
    }
    jobs["dataset"] += scene_options
    if not is_cpu:
        # Both training jobs log the share of their time that they wait for data.
        jobs["training"] = [*training, "--out", work_directory / "new", "--model", "facebook/dinov2-small"]
        jobs["training"] += ["--config", _TRAINING_CONFIG]
        jobs["generator"] = ["-m", "benchmarks.generate", "--size", side, *scene_options, "--workers", *_WORKER_COUNTS]
        jobs["flux"] = ["-m", "benchmarks.flux", "--full-size"]
    return jobs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new directory")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--skip", nargs="+", default=[], metavar="JOB", help="such as flux, which needs 48 GB")
    options = parser.parse_args()
    if options.out.exists():
        parser.error(f"--out {options.out} already exists")
    options.out.mkdir(parents=True)
    failure_count = 0
    with tempfile.TemporaryDirectory() as work_directory:
        for name, arguments in list_jobs(Path(work_directory), options.device).items():
            if name in options.skip:
                continue
            start_time = time.perf_counter()
            with (options.out / f"{name}.log").open("w") as log_file:
                command = [sys.executable, *map(str, arguments)]
                status = subprocess.run(command, stdout=log_file, stderr=log_file, check=False).returncode
            print(f"{name}: exit status {status} after {time.perf_counter() - start_time:.0f} s", flush=True)
            failure_count += status != 0
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
