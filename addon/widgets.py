"""Layout code that the panels share."""

import textwrap
from typing import Literal

import bpy

from . import jobs

_MAX_LINE_COUNT = 14
_CHARACTER_WIDTH = 6.5  # Mean, in unscaled pixels.
_REGION_MARGIN = 70


class SidebarPanel(bpy.types.Panel):
    """The base of the panels in the sidebar's TransNormal tab."""

    bl_space_type = "VIEW_3D"
    bl_region_type = "UI"
    bl_category = "TransNormal"

    layout: bpy.types.UILayout

    def get_form_layout(self) -> bpy.types.UILayout:
        """Return the layout, set to draw labels in a separate column."""
        self.layout.use_property_split = True
        self.layout.use_property_decorate = False
        return self.layout


def get_unscaled_width(context: bpy.types.Context) -> float:
    """Return the region's width in pixels at a UI scale of 1."""
    return context.region.width / context.preferences.system.ui_scale


def draw_wrapped_text(
    layout: bpy.types.UILayout, context: bpy.types.Context, text: str, icon: Literal["NONE", "INFO", "ERROR"] = "NONE"
) -> None:
    """Draw `text` as one label for each line, because Blender does not wrap labels."""
    line_length = max(16, int((get_unscaled_width(context) - _REGION_MARGIN) / _CHARACTER_WIDTH))
    column = layout.column(align=True)
    for index, line in enumerate(textwrap.wrap(text, line_length)[:_MAX_LINE_COUNT]):
        column.label(text=line, icon=icon if index == 0 or icon == "NONE" else "BLANK1", translate=False)


def draw_job_status(layout: bpy.types.UILayout, context: bpy.types.Context, slot: jobs.Slot) -> None:
    """Draw the progress bar and Cancel button of the running job, or the outcome of the last one."""
    if job := jobs.running_jobs.get(slot):
        row = layout.row(align=True)
        row.progress(factor=job.status.get("progress", 0), text=job.status["status"])
        row.operator(jobs.TRANSNORMAL2_OT_cancel.bl_idname, text="", icon="X").slot = slot
    elif (outcome := jobs.outcomes.get(slot)) and outcome.message:
        box = layout.box()
        box.alert = outcome.level == "ERROR"
        draw_wrapped_text(box, context, outcome.message, outcome.level)
