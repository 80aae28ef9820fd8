"""The latency of a warm viewport estimate. It needs a Blender window, with the extension installed.

Run it as `blender -P benchmarks/viewport.py`, under `xvfb-run` if there is no display.
"""

import importlib
import itertools
import statistics
import sys
import time
from collections.abc import Iterator

import bpy

_REPEAT_COUNT = 3
_GRID_SIDES = (100, 1000)  # In faces.
_POLL_INTERVAL_SECONDS = 0.005
_SETTLING_SECONDS = 2.0

addon = importlib.import_module("bl_ext.user_default.transnormal2")
write_viewport_input = addon.estimate.sources.write_viewport_input
draw_times: list[float] = []  # Of each redraw that showed the early prediction.
ready_times: list[float] = []  # Of each step after which the early prediction existed.
offscreen_durations: list[float] = []


def time_offscreen_draw(*arguments: object) -> None:
    start_time = time.perf_counter()
    write_viewport_input(*arguments)
    offscreen_durations.append(time.perf_counter() - start_time)


def record_draw() -> None:
    if addon.estimate.early_prediction.get_prediction():
        draw_times.append(time.perf_counter())


def time_steps(job: Iterator[object], durations: list[float]) -> Iterator[object]:
    """Run `job`, and append the seconds of each of its steps to `durations`."""
    while True:
        start_time = time.perf_counter()
        try:
            status = next(job)
        except StopIteration as stop:
            return stop.value
        finally:
            durations.append(time.perf_counter() - start_time)
        if addon.estimate.early_prediction.get_prediction():
            ready_times.append(time.perf_counter())
        yield status


def measure_estimate(area: bpy.types.Area, rows: list[dict[str, float]]) -> Iterator[float]:
    """Append the seconds from the click to each event, and the durations of the steps on the window's thread."""
    durations: list[float] = []
    draw_times.clear()
    ready_times.clear()
    row = {}
    start_time = time.perf_counter()
    job = addon.estimate.pipeline.estimate_normals(bpy.context, "VIEWPORT", area=area)
    addon.jobs.start_job("estimate", time_steps(job, durations))
    while addon.jobs.running_jobs:
        yield _POLL_INTERVAL_SECONDS
    level, message = addon.jobs.outcomes["estimate"]
    if level == "ERROR":
        raise RuntimeError(message)
    row["prediction ready"] = ready_times[0] - start_time
    row["prediction drawn"] = draw_times[0] - start_time
    row["ground truth stored"] = time.perf_counter() - start_time
    row["drawing off screen"] = offscreen_durations[-1]
    row["rest of the first step"] = durations[0] - offscreen_durations[-1]
    row["longest later step"] = max(durations[1:])
    rows.append(row)


def report_model_time(area: bpy.types.Area) -> None:
    """Print the median time of a request to the model's worker, while the window does nothing else."""
    context = bpy.context
    durations = []
    with addon.paths.create_exchange_directory() as directory:
        estimator = addon.estimate.pipeline.Estimator(context.scene, context.view_layer, directory)
        size = addon.estimate.sources.compute_viewport_size(area, estimator.settings.viewport_size)
        addon.estimate.sources.write_viewport_input(area, context.scene, context.view_layer, size, directory)
        for _ in range(_REPEAT_COUNT):
            start_time = time.perf_counter()
            for _ in estimator.model.predict_normals(directory):
                time.sleep(0.001)
            durations.append(time.perf_counter() - start_time)
    print(f"The model alone, at {size[0]} x {size[1]}: {statistics.median(durations):.2f} s", file=sys.stderr)


def run_benchmark() -> Iterator[float]:
    """Yield the seconds for which the window runs before the next part."""
    area = addon.viewports.find_viewport(bpy.context)
    for side in _GRID_SIDES:
        bpy.ops.mesh.primitive_grid_add(x_subdivisions=side, y_subdivisions=side, size=8)
        grid = bpy.context.view_layer.objects.active
        assert grid is not None
        for is_changed in (True, False):
            rows: list[dict[str, float]] = []
            for _ in range(_REPEAT_COUNT + 1):
                if is_changed:
                    grid.location.z -= 0.01
                addon.viewports.get_space(area).region_3d.view_distance *= 0.99
                yield _SETTLING_SECONDS
                yield from measure_estimate(area, rows)
            medians = (f"{name} {statistics.median(row[name] for row in rows[1:]):.3f} s" for name in rows[0])
            print(
                f"{side * side} faces, {'edited' if is_changed else 'unchanged'}:",
                *medians,
                sep="\n  ",
                file=sys.stderr,
            )
        report_model_time(area)
    bpy.ops.wm.quit_blender()


if __name__ == "__main__":
    bpy.context.preferences.view.show_splash = False
    addon.estimate.sources.write_viewport_input = time_offscreen_draw
    bpy.types.SpaceView3D.draw_handler_add(record_draw, (), "WINDOW", "POST_PIXEL")
    parts = itertools.chain([_SETTLING_SECONDS], run_benchmark())
    bpy.app.timers.register(lambda: next(parts, None))
