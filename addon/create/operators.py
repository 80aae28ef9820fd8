"""The operators of the panel "Create". They record their own undo step, because a job ends after `execute`."""

import bpy

from .. import jobs
from ..estimate import results
from ..jobs import OperatorResult
from . import plane, surface


class _CreateOperator(bpy.types.Operator):
    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        cls.poll_message_set("This needs a finished estimate, and Object Mode")
        has_result = results.get_result_summary() is not None and "estimate" not in jobs.running_jobs
        return has_result and context.mode == "OBJECT"


class TRANSNORMAL2_OT_create_plane(_CreateOperator):
    """Add the input image as a plane whose material has the predicted normals, so that lamps relight it"""

    bl_idname = "transnormal2.create_plane"
    bl_label = "Create Relightable Plane"

    def execute(self, context: bpy.types.Context) -> OperatorResult:
        return jobs.run_and_report(self, lambda: plane.create_plane(context))


class TRANSNORMAL2_OT_create_mesh(_CreateOperator):
    """Add the visible surface as a textured mesh that is cut at occlusion boundaries, with a matching camera"""

    bl_idname = "transnormal2.create_mesh"
    bl_label = "Create Mesh"

    def execute(self, context: bpy.types.Context) -> OperatorResult:
        return jobs.start_and_report(self, "estimate", surface.create_surface(context))


CLASSES = (TRANSNORMAL2_OT_create_plane, TRANSNORMAL2_OT_create_mesh)
