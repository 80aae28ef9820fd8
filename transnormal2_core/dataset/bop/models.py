"""BOP's `models` directory: a PLY file in millimetres for each distinct mesh, and `models_info.json`."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...errors import UserError
from ...imaging.ply import write_ply
from ...runtime.files import JsonObject, write_json
from ..schema import ObjectRecord
from .measurements import compute_diameter, find_revolution_axis
from .meshes import ObjectMesh

MILLIMETRES_PER_METRE = 1000
_MODEL_STEM_PATTERN = re.compile(r"obj_(\d{6})")
_INFO_COMMENT = b"comment info "
_STRETCH_DIGITS = 5  # Poses have float32 precision. Rounding lets instances of equal scale share a model.


@dataclass(frozen=True)
class Model:
    vertices: np.ndarray  # N x 3 float32, in millimetres
    normals: np.ndarray  # N x 3 float32
    faces: np.ndarray  # M x 3 int32


def _decompose_linear_map(linear: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a rotation and an upper triangular stretch whose product is the 3 x 3 matrix `linear`."""
    rotation, stretch = np.linalg.qr(linear)
    signs = np.where(np.diag(stretch) < 0, -1.0, 1.0)
    signs[2] *= np.sign(np.linalg.det(rotation * signs))  # A reflection belongs to the stretch.
    decimals = _STRETCH_DIGITS - round(np.log10(max(np.abs(stretch).max(), 1e-30)))
    return rotation * signs, (stretch * signs[:, None]).round(decimals) + 0.0  # Adding 0.0 turns -0.0 into 0.0.


def create_posed_model(mesh: ObjectMesh, pose: np.ndarray) -> tuple[Model, np.ndarray]:
    """Return the model of `mesh`, and its rigid 4 x 4 model-to-world transform in millimetres.

    BOP's poses are rigid, so any scale, shear or reflection in the object's 4 x 4 `pose` is applied to the model.
    """
    rotation, stretch = _decompose_linear_map(pose[:3, :3])
    vertices = mesh.vertices.astype(np.float64) @ stretch.T
    model_to_object = mesh.file_to_object.copy()
    if mesh.category == "generated":  # BOP's own models have their origin at the centre of the bounding box.
        model_to_object[:3, 3] = (vertices.min(axis=0) + vertices.max(axis=0)) / 2
    vertices = (vertices - model_to_object[:3, 3]) @ model_to_object[:3, :3] * MILLIMETRES_PER_METRE
    normals = mesh.normals @ np.linalg.pinv(stretch) @ model_to_object[:3, :3]
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
    faces = mesh.faces[:, ::-1] if stretch[2, 2] < 0 else mesh.faces
    model_to_world = np.eye(4)
    model_to_world[:3, :3] = rotation @ model_to_object[:3, :3]
    model_to_world[:3, 3] = (rotation @ model_to_object[:3, 3] + pose[:3, 3]) * MILLIMETRES_PER_METRE
    return Model(vertices.astype("<f4"), normals.astype("<f4"), faces.astype("<i4")), model_to_world


def _describe_model(model: Model, record: ObjectRecord) -> JsonObject:
    low = model.vertices.min(axis=0).astype(float)
    size = model.vertices.max(axis=0) - low
    info: JsonObject = {"diameter": compute_diameter(model.vertices)}
    info |= {f"min_{axis}": value for axis, value in zip("xyz", low.tolist(), strict=True)}
    info |= {f"size_{axis}": value for axis, value in zip("xyz", size.tolist(), strict=True)}
    if (axis_index := find_revolution_axis(model.vertices, model.faces)) is not None:
        axis = np.eye(3, dtype=int)[axis_index]
        offset = ((low + size / 2) * (1 - axis)).round(4) + 0.0
        info["symmetries_continuous"] = [{"axis": axis.tolist(), "offset": offset.tolist()}]
    info["kind"] = record["kind"]
    if "asset" in record:
        info |= {"file": record["asset"]["file"], "scale": record["asset"]["scale"]}
    return info


def _write_model(path: Path, model: Model, info: JsonObject) -> None:
    """Write a PLY file. `info` is kept in a comment, from which a resumed export reads it."""
    write_ply(path, model.vertices, model.normals, triangles=model.faces, comment=f"info {json.dumps(info)}")


def _read_ply_info(path: Path) -> JsonObject:
    with path.open("rb") as file:
        comment = [file.readline() for _ in range(3)][-1]
    if not comment.startswith(_INFO_COMMENT):
        raise UserError(f"{path} was not written by `pack`, or has been edited. Choose another --out.")
    info: JsonObject = json.loads(comment.removeprefix(_INFO_COMMENT))
    return info


def _reserve_asset_ids(asset_names: Iterable[str]) -> dict[str, int]:
    """Number the files from 1 in name order. If all are named like BOP's models, they keep their numbers."""
    names = sorted(set(asset_names))
    numbers = [int(match[1]) for name in names if (match := _MODEL_STEM_PATTERN.fullmatch(Path(name).stem))]
    return dict(zip(names, numbers if len(set(numbers)) == len(names) else range(1, len(names) + 1), strict=True))


class ModelDirectory:
    """Assigns object ids to models and writes them. The models of an earlier run keep their ids."""

    def __init__(self, directory: Path, asset_names: Iterable[str]) -> None:
        self._directory = directory
        self._asset_ids = _reserve_asset_ids(asset_names)
        self._infos = {
            int(match[1]): _read_ply_info(path)
            for path in directory.glob("*.ply")
            if (match := _MODEL_STEM_PATTERN.fullmatch(path.stem))
        }
        self._ids_by_digest = {info["sha256"]: object_id for object_id, info in self._infos.items()}
        self._last_id = max([0, *self._asset_ids.values(), *self._infos])

    def add_model(self, model: Model, record: ObjectRecord) -> int:
        """Return the object id of `model`, which belongs to the object `record`. Write the model if it is new."""
        asset = record.get("asset")
        file_name = asset["file"] if asset else ""
        digest = hashlib.sha256(file_name.encode() + model.vertices.tobytes() + model.faces.tobytes()).hexdigest()
        if digest not in self._ids_by_digest:
            object_id = self._asset_ids.get(file_name) if asset and asset["scale"] == 1 else None
            if object_id is None or object_id in self._infos:
                self._last_id += 1
                object_id = self._last_id
            self._ids_by_digest[digest] = object_id
            self._infos[object_id] = _describe_model(model, record) | {"sha256": digest}
            _write_model(self._directory / f"obj_{object_id:06d}.ply", model, self._infos[object_id])
        return self._ids_by_digest[digest]

    def write_info(self) -> int:
        """Write `models_info.json`, and return the model count."""
        write_json(self._directory / "models_info.json", {str(key): self._infos[key] for key in sorted(self._infos)})
        return len(self._infos)
