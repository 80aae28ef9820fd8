"""Runs inside a Blender window, and executes the Python code that `window.py` writes into a directory."""

import json
import os
import traceback
from pathlib import Path

import bpy
import numpy as np
from bl_ext.user_default import transnormal2 as addon

DIRECTORY = Path(os.environ["WINDOW_DIRECTORY"])
POLL_INTERVAL_SECONDS = 0.03


def get_area(area_type="VIEW_3D"):
    return next(area for area in bpy.context.window_manager.windows[0].screen.areas if area.type == area_type)


def get_region(region_type="WINDOW"):
    return next(region for region in get_area().regions if region.type == region_type)


def read_rgb(image_name):
    return addon.images.read_pixels(bpy.data.images[image_name])[..., :3]


namespace = {
    "bpy": bpy,
    "np": np,
    "addon": addon,
    "get_area": get_area,
    "get_region": get_region,
    "read_rgb": read_rgb,
}


def execute_code(code):
    """Return the JSON reply: the value that `code` assigns to `result`, or its traceback."""
    namespace["result"] = None
    window = bpy.context.window_manager.windows[0]
    try:
        with bpy.context.temp_override(window=window, area=get_area(), region=get_region()):
            exec(code, namespace)
        return json.dumps({"result": namespace["result"]}, default=float)
    except Exception:
        return json.dumps({"error": traceback.format_exc()})


def poll_request():
    request_path = DIRECTORY / "request"
    if request_path.exists():
        code = request_path.read_text()
        request_path.unlink()
        (DIRECTORY / "partial_reply").write_text(execute_code(code))
        (DIRECTORY / "partial_reply").rename(DIRECTORY / "reply")
    return POLL_INTERVAL_SECONDS


if __name__ == "__main__":
    bpy.context.preferences.view.show_splash = False
    bpy.app.timers.register(poll_request, persistent=True)
