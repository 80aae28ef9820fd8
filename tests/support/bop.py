"""An independent reader of BOP datasets, written from the format's documentation. It shares no code with `pack`."""

import json
from dataclasses import dataclass

import numpy as np
from PIL import Image


@dataclass
class BopInstance:
    object_id: int
    rotation: np.ndarray
    translation: np.ndarray
    mask: np.ndarray
    visible_mask: np.ndarray
    info: dict


@dataclass
class BopImage:
    camera_matrix: np.ndarray
    depth: np.ndarray  # Millimetres.
    instances: list[BopInstance]

    def compute_rays(self, rows, columns):
        """Return directions with z = 1. In BOP, a pixel's centre has integer coordinates."""
        return np.column_stack([columns, rows, np.ones(len(rows))]) @ np.linalg.inv(self.camera_matrix).T


def read_bop_json(path):
    return {int(key): value for key, value in json.loads(path.read_text()).items()}


def iter_bop_images(root):
    for directory in sorted(root.glob("*/[0-9][0-9][0-9][0-9][0-9][0-9]")):
        poses = read_bop_json(directory / "scene_gt.json")
        infos = read_bop_json(directory / "scene_gt_info.json")
        for image_id, camera in read_bop_json(directory / "scene_camera.json").items():
            depth = np.array(Image.open(directory / f"depth/{image_id:06d}.png"))
            assert depth.dtype == np.uint16
            assert Image.open(directory / f"rgb/{image_id:06d}.png").size == depth.shape[::-1]
            instances = []
            for index, (pose, info) in enumerate(zip(poses[image_id], infos[image_id], strict=True)):
                file_name = f"{image_id:06d}_{index:06d}.png"
                masks = [np.array(Image.open(directory / name / file_name)) == 255 for name in ("mask", "mask_visib")]
                rotation = np.reshape(pose["cam_R_m2c"], (3, 3))
                instances.append(BopInstance(pose["obj_id"], rotation, np.array(pose["cam_t_m2c"]), *masks, info))
            yield BopImage(np.reshape(camera["cam_K"], (3, 3)), depth * camera["depth_scale"], instances)
