"""Write the scenes and the dataset-level files of a BOP dataset. docs/dataset.md describes the result."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...errors import UserError
from ...imaging import image_io
from ...runtime.files import JsonObject, read_json, write_json
from ...runtime.progress import ProgressBar
from .. import storage
from ..packing import copy_verified_file, write_packed_manifest
from ..schema import BopObjects, Manifest, ObjectRecord, SampleMeta
from . import annotations
from .meshes import MeshRequest, MeshSource, ObjectMesh
from .models import ModelDirectory, create_posed_model

logger = logging.getLogger(__name__)

_GT_NAME = "scene_gt.json"
_CAMERA_NAME = "scene_camera.json"
_GT_INFO_NAME = "scene_gt_info.json"  # Written last, so it lists the images that are complete.
_MIN_TARGET_VISIBILITY = 0.1  # The BOP Challenge scores the instances that are at least this visible.
_MAX_UNCOVERED_FRACTION = 0.02
_MAX_UNCOVERED_COUNT = 2


@dataclass(frozen=True)
class _Scene:
    directory: Path  # In the output.
    keys: list[str]

    def is_complete(self) -> bool:
        path = self.directory / _GT_INFO_NAME
        return path.exists() and list(read_json(path)) == [str(storage.parse_sample_key(key)[1]) for key in self.keys]


def _list_scenes(root: Path, manifest: Manifest, output_directory: Path) -> list[_Scene]:
    scenes = []
    for scene_index, group in itertools.groupby(
        storage.list_sample_keys(root), lambda key: storage.parse_sample_key(key)[0]
    ):
        keys = list(group)
        scenes.append(
            _Scene(output_directory / storage.get_sample_split(manifest, keys[0]) / f"{scene_index:06d}", keys)
        )
    return scenes


def _select_records(meta: SampleMeta, objects: BopObjects) -> list[ObjectRecord]:
    """Return the visible objects that --objects selects."""
    return [
        record
        for record in meta["objects"]
        if record["pixels"]
        and {"all": True, "transparent": record["transparent"], "assets": "asset" in record}[objects]
    ]


def _iter_mesh_requests(root: Path, scenes: list[_Scene], objects: BopObjects) -> Iterator[MeshRequest]:
    for key in (key for scene in scenes for key in scene.keys):
        instance_ids = [record["id"] for record in _select_records(storage.read_meta(root, key), objects)]
        yield MeshRequest(*storage.parse_sample_key(key), instance_ids)


def _check_projection(key: str, meta: SampleMeta) -> None:
    if meta["projection"] != "perspective":
        raise UserError(f"{key} has an orthographic camera, which the BOP format cannot describe.")


class _SceneWriter:
    def __init__(self, root: Path, manifest: Manifest, objects: BopObjects, models: ModelDirectory) -> None:
        self._root = root
        self._manifest = manifest
        self._objects = objects
        self._models = models
        self._warnings: set[str] = set()

    def write_scene(self, scene: _Scene, meshes: Iterator[dict[int, ObjectMesh]]) -> None:
        """Write the views of `scene`. `meshes` yields the meshes of each view in turn."""
        tables: dict[str, JsonObject] = {_CAMERA_NAME: {}, _GT_NAME: {}, _GT_INFO_NAME: {}}
        for key in scene.keys:
            image_id = storage.parse_sample_key(key)[1]
            for name, value in self._write_view(scene.directory, key, image_id, next(meshes)).items():
                tables[name][str(image_id)] = value
        for name, table in tables.items():
            write_json(scene.directory / name, table)

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            logger.warning(message)

    def _make_mismatch_error(self, key: str, record: ObjectRecord) -> UserError:
        versions = self._manifest.get("versions", {})
        return UserError(
            f"{key}: the rebuilt scene does not match the stored object '{record['name']}'. Run `check`, and pack with "
            f"the versions that generated the dataset: {', '.join(map(' '.join, versions.items())) or 'unknown'}."
        )

    def _list_annotated_records(self, key: str, meta: SampleMeta, meshes: dict[int, ObjectMesh]) -> list[ObjectRecord]:
        records = []
        for record in _select_records(meta, self._objects):
            mesh = meshes.get(record["id"])
            if mesh is None and self._manifest["recipe"]["blend"]:
                self._warn_once(f"'{record['name']}' is not a mesh, so it has no BOP model and no annotations.")
            elif mesh is None or mesh.name != record["name"]:
                raise self._make_mismatch_error(key, record)
            elif mesh.category != "environment":
                records.append(record)
        return records

    def _check_coverage(self, key: str, record: ObjectRecord, mesh: ObjectMesh, uncovered_count: int) -> None:
        if uncovered_count <= max(_MAX_UNCOVERED_COUNT, _MAX_UNCOVERED_FRACTION * record["pixels"]):
            return
        if mesh.category == "generated":
            raise self._make_mismatch_error(key, record)
        self._warn_once(f"The model of '{record['kind']}' does not cover its pixels. Models omit shader displacement.")

    def _write_view(self, directory: Path, key: str, image_id: int, meshes: dict[int, ObjectMesh]) -> JsonObject:
        """Write one view's images, and return its element of each of the scene's JSON files, by file name."""
        meta = storage.read_meta(self._root, key)
        _check_projection(key, meta)  # An animation can switch cameras.
        records = self._list_annotated_records(key, meta, meshes)
        instance = storage.read_sample_field(self._root, key, "instance.png")
        depth = storage.read_sample_field(self._root, key, "depth.exr")
        depth_scale = annotations.choose_depth_scale(depth, np.isin(instance, [record["id"] for record in records]))
        depth_image = annotations.quantize_depth(depth, depth_scale)
        image_name = f"{image_id:06d}.png"
        copy_verified_file(self._root, key, "rgb.png", directory / "rgb" / image_name)
        image_io.write_image(directory / "depth" / image_name, depth_image)
        if "sensor" in self._manifest["recipe"]["variants"]:
            sensor_depth = storage.read_sample_field(self._root, key, "sensor_depth.exr")
            sensor_image = annotations.quantize_depth(sensor_depth, depth_scale)
            image_io.write_image(directory / "sensor_depth" / image_name, sensor_image)

        camera = annotations.convert_camera(meta)
        poses = []
        infos = []
        for gt_index, record in enumerate(records):
            mesh = meshes[record["id"]]
            model, model_to_world = create_posed_model(mesh, np.array(record["pose"]))
            model_to_camera = camera.world_to_camera @ model_to_world
            visible_mask = instance == record["id"]
            if not visible_mask.any():
                raise self._make_mismatch_error(key, record)
            silhouette = annotations.compute_silhouette(model, model_to_camera, camera, visible_mask, depth_image > 0)
            self._check_coverage(key, record, mesh, silhouette.uncovered_count)
            for name, mask in {"mask": silhouette.mask, "mask_visib": visible_mask}.items():
                image_io.write_image(directory / name / f"{image_id:06d}_{gt_index:06d}.png", mask * np.uint8(255))
            object_id = self._models.add_model(model, record)
            poses.append({**annotations.format_transform(model_to_camera, "m2c"), "obj_id": object_id})
            infos.append(silhouette.info)
        camera_values = {"cam_K": camera.matrix.ravel().tolist(), "depth_scale": depth_scale}
        camera_values |= annotations.format_transform(camera.world_to_camera, "w2c")
        return {_CAMERA_NAME: camera_values, _GT_NAME: poses, _GT_INFO_NAME: infos}


def _write_sensor_camera(output_directory: Path, scene: _Scene, meta: SampleMeta) -> None:
    """Write `camera.json` from the first image of `scene`, which `meta` describes."""
    camera = next(iter(read_json(scene.directory / _CAMERA_NAME).values()))
    fx, _, cx, _, fy, cy = camera["cam_K"][:6]
    values = {"cx": cx, "cy": cy, "depth_scale": camera["depth_scale"], "fx": fx, "fy": fy}
    write_json(output_directory / "camera.json", {**values, "height": meta["height"], "width": meta["width"]})


def _iter_test_targets(scene: _Scene) -> Iterator[JsonObject]:
    infos = read_json(scene.directory / _GT_INFO_NAME)
    for image_id, poses in read_json(scene.directory / _GT_NAME).items():
        visibilities = (info["visib_fract"] for info in infos[image_id])
        counts = Counter(
            pose["obj_id"]
            for pose, visibility in zip(poses, visibilities, strict=True)
            if visibility >= _MIN_TARGET_VISIBILITY
        )
        for object_id, count in sorted(counts.items()):
            yield {
                "im_id": int(image_id),
                "inst_count": count,
                "obj_id": object_id,
                "scene_id": int(scene.directory.name),
            }


def check_exportable(root: Path, objects: BopObjects) -> None:
    """Raise if BOP cannot describe the dataset `root`, or if `objects` cannot select anything in it."""
    if objects == "assets" and not storage.read_manifest(root)["recipe"]["assets"]:
        raise UserError(f"--objects assets selects nothing: {root} was generated without --assets.")
    first_key = storage.list_sample_keys(root)[0]
    _check_projection(first_key, storage.read_meta(root, first_key))


def export_bop(root: Path, output_directory: Path, mesh_source: MeshSource, objects: BopObjects) -> int:
    """Write the scenes that `output_directory` lacks, and return the total model count."""
    manifest = storage.read_manifest(root)
    if (output_directory / storage.MANIFEST_NAME).exists():
        previous_objects = storage.read_manifest(output_directory).get("bop_objects")
        if previous_objects != objects:
            raise UserError(f"{output_directory} was packed with --objects {previous_objects}. Choose another --out.")
    write_packed_manifest(output_directory, {**manifest, "axes": "opencv", "bop_objects": objects}, "bop")
    scenes = _list_scenes(root, manifest, output_directory)
    pending_scenes = [scene for scene in scenes if not scene.is_complete()]
    models = ModelDirectory(output_directory / "models", mesh_source.list_asset_names())
    writer = _SceneWriter(root, manifest, objects, models)
    progress = ProgressBar("Exporting scenes", len(scenes), len(scenes) - len(pending_scenes))
    with closing(mesh_source.iter_meshes(_iter_mesh_requests(root, pending_scenes, objects))) as meshes:
        for scene in pending_scenes:
            writer.write_scene(scene, meshes)
            progress.advance()
    _write_sensor_camera(output_directory, scenes[0], storage.read_meta(root, scenes[0].keys[0]))
    test_scenes = (scene for scene in scenes if scene.directory.parent.name == "test")
    targets = [target for scene in test_scenes for target in _iter_test_targets(scene)]
    write_json(output_directory / "test_targets_bop19.json", targets)
    return models.write_info()
