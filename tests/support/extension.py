"""Access to the installed extension in the bpy module: its operators, results and workers."""

import bpy
import psutil

operators = bpy.ops.transnormal2


def list_workers():
    return [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]


def assert_workers_exit():
    _, alive = psutil.wait_procs(list_workers(), timeout=5)  # A killed Blender takes time to free its memory.
    assert not alive


def set_properties(owner, **values):
    for name, value in values.items():
        setattr(owner, name, value)


def get_summary(addon):
    return addon.estimate.results.get_result_summary()


def get_message(addon, slot="estimate"):
    return addon.jobs.outcomes[slot].message


def read_normals(addon, image_name):
    return addon.images.read_pixels(bpy.data.images[image_name])[..., :3] * 2 - 1
