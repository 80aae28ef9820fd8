"""The reconstructed surface: a textured mesh, and the camera that sees it as in the input image."""

from pathlib import Path

import bpy
import numpy as np

from datagen.blender import cameras
from datagen.blender.scene_builder import create_object
from datagen.blender.undo_stack import UndoStack
from transnormal2_core.errors import UserError
from transnormal2_core.service import exchange_files
from transnormal2_core.service.messages import MeshReply, MeshRequest

from .. import paths, viewports, worker_client
from ..estimate import results
from ..estimate.results import ResultSummary
from ..jobs import JobGenerator
from ..properties import MeshSettings, get_scene, get_scene_settings
from . import materials, meshes, scene_editing

_MESH_NAME = "TN2 Mesh"
_CAMERA_NAME = "TN2 Camera"


def _build_request(directory: Path, summary: ResultSummary, settings: MeshSettings) -> MeshRequest:
    if summary.get("is_orthographic"):
        raise UserError("Create Mesh needs a perspective view, and this result is orthographic. Estimate again.")
    calibration = settings.intrinsics.strip()
    return MeshRequest(
        command="mesh",
        directory=str(directory),
        max_side=settings.resolution,
        intrinsics=summary.get("intrinsics"),
        calibration=bpy.path.abspath(calibration) or None,
        depth_path=str(paths.resolve_path(settings.depth_path)) if settings.depth_path else None,
        depth_scale=settings.depth_scale or None,
    )


def _create_camera(undo_stack: UndoStack, reply: MeshReply, size: tuple[int, int], scale: float) -> bpy.types.Camera:
    """`scale` converts the reply's depths to Blender units."""
    camera = undo_stack.remove_on_exit(bpy.data.cameras, bpy.data.cameras.new(_CAMERA_NAME))
    (fx, _, cx), (_, fy, cy), _ = reply["intrinsics"]
    for name, value in cameras.compute_lens_settings((fx, fy, cx, cy), size).items():
        setattr(camera, name, value)
    near, far = reply["depth_range"]
    camera.clip_start = min(camera.clip_start, near * scale / 2)
    camera.clip_end = max(camera.clip_end, far * scale * 2)
    camera.display_size = near * scale / 4
    return camera


def _add_objects(directory: Path, reply: MeshReply, size: tuple[int, int]) -> str:
    """Add the mesh, with its median depth at the 3D cursor, and the camera as its child. Return the mesh's name."""
    scene = get_scene(bpy.context)
    if reply["is_metric"]:
        scale = 1 / cameras.get_metres_per_unit(scene)
    else:
        scale = scene_editing.IMAGE_SIDE * reply["intrinsics"][0][0] / max(size) / reply["median_depth"]
    camera_pose = np.eye(4)
    camera_pose[2, 3] = reply["median_depth"] * scale
    with (
        np.load(directory / exchange_files.MESH_FILE) as arrays,
        scene_editing.record_undo_step("Create Mesh") as undo_stack,
    ):
        material = materials.create_material(undo_stack, _MESH_NAME, use_normal_map=False)
        vertices = arrays["vertices"] * scale + camera_pose[:3, 3]
        mesh = meshes.create_textured_mesh(undo_stack, vertices, arrays["faces"], arrays["uv"], material)
        mesh.shade_smooth()
        mesh.normals_split_custom_set_from_vertices(arrays["normals"].tolist())
        obj = create_object(undo_stack, scene, _MESH_NAME, mesh, scene_editing.compute_upright_pose(scene))
        camera = _create_camera(undo_stack, reply, size, scale)
        create_object(undo_stack, scene, _CAMERA_NAME, camera, camera_pose).parent = obj
        viewports.select_only(bpy.context, obj)
    return obj.name


def create_surface(context: bpy.types.Context) -> JobGenerator:
    summary = results.require_result_summary()
    with paths.create_exchange_directory() as directory:
        request = _build_request(directory, summary, get_scene_settings(context.scene).mesh)
        results.write_layer_files(directory)
        reply: MeshReply = yield from worker_client.run_in_new_worker(worker_client.start_service, request)
        while bpy.context.mode != "OBJECT":  # In other modes, an undo step does not record new objects.
            yield {"status": "Waiting for Object Mode"}
        if results.require_result_summary()["id"] != summary["id"]:
            raise UserError("Undo replaced the result while its mesh was computed. Click Create Mesh again.")
        name = _add_objects(directory, reply, summary["size"])
    width, height = summary["size"]
    scale_note = "in metres" if reply["is_metric"] else "at an arbitrary scale"
    return " ".join([f"Added '{name}' {scale_note}. Its camera matches at {width} x {height}.", *reply["notes"]])
