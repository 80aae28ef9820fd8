"""Which files of an asset directory are used, and which earlier datasets may be extended."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from datagen import asset_library
from datagen.recipe import recipe_from_dict
from datagen.run import manifest
from transnormal2_core.dataset import storage
from transnormal2_core.dataset.integrity import check_dataset
from transnormal2_core.errors import UserError
from transnormal2_core.imaging import image_io

STORED_DATASET = Path(__file__).parents[1] / "stored" / "v1" / "dataset"


def write_images(directory, names, shape=(4, 4, 3)):
    for name in names.split():
        image_io.write_image(directory / name, np.zeros(shape, np.float32 if name.endswith(".exr") else np.uint8))


@pytest.mark.parametrize(
    ("expected_names", "skipped_names"),
    [
        ("metal_plate_diff_2k.exr", "metal_plate_nor_gl_2k.exr metal_plate_metal_2k.png metal_plate_arm_2k.jpg"),
        ("Wood049_1K-JPG_Color.jpg", "Wood049.png Wood049_1K-JPG_NormalDX.jpg Wood049_1K-JPG_AmbientOcclusion.jpg"),
        ("Tiles_COL_VAR1_3K.jpg", "Tiles_NRM_3K.jpg Tiles_GLOSS_3K.jpg Tiles_DISP16_3K.tif Tiles_Sphere.png"),
        ("Rust_BaseColor.png", "Rust_Normal_OpenGL.png Rust_Roughness.png Rust_Height.png"),
        ("albedo.png", "normal.png rough.png ao.png preview.jpg"),
        ("brushed_metal.jpg rough_wood.jpg IMG_0001.jpg", "brick_normal.png square.exr"),
    ],
)
def test_scan_assets_uses_only_color_maps_as_textures(tmp_path, expected_names, skipped_names):
    write_images(tmp_path, f"{expected_names} {skipped_names}")
    assets = asset_library.scan_assets(str(tmp_path))
    assert ({path.name for path in assets.textures}, assets.hdris) == (set(expected_names.split()), [])


def test_scan_assets_skips_non_panoramas_and_textures_of_meshes(tmp_path):
    write_images(tmp_path, "metal_workshop_4k.exr plank_nor_gl.exr", (4, 8, 3))
    write_images(tmp_path, "grey.exr", (4, 8, 1))
    write_images(tmp_path, "atlas.png label.png")
    (tmp_path / "scan.obj").write_text("mtllib scan.mtl\n")
    (tmp_path / "scan.mtl").write_text("newmtl scan\nmap_Kd -s 1 1 1 atlas.png\n")
    (tmp_path / "can.gltf").write_text('{"images": [{"uri": "label.png"}]}')
    assets = asset_library.scan_assets(str(tmp_path))
    assert (assets.hdris, assets.textures) == ([tmp_path / "metal_workshop_4k.exr"], [])


@pytest.mark.parametrize(
    ("key", "name", "reason"),
    [
        ("blend", "scene.blend", "labelled by other rules"),
        ("assets", "part.stl", "their own size"),
        ("assets", "oak_normal.png", "data maps"),
        ("assets", "wood.png", None),
        (None, "wood.png", None),
    ],
)
def test_version_0_3_0_dataset_is_extended_only_if_its_input_rules_are_unchanged(tmp_path, key, name, reason):
    dataset_directory = shutil.copytree(STORED_DATASET, tmp_path / "dataset")
    input_directory = tmp_path / "inputs"
    write_images(input_directory, "wood.png")
    shutil.copyfile(input_directory / "wood.png", tmp_path / name)
    shutil.move(tmp_path / name, input_directory / name)
    stored_manifest = storage.read_manifest(dataset_directory)
    if key:
        stored_manifest["recipe"][key] = str(input_directory / name if key == "blend" else input_directory)
        stored_manifest["inputs_sha256"] = hashlib.sha256(
            hashlib.sha256((input_directory / name).read_bytes()).digest()
        ).hexdigest()
    (dataset_directory / storage.MANIFEST_NAME).write_text(json.dumps(stored_manifest))
    recipe = recipe_from_dict({**stored_manifest["recipe"], "views": 2})
    if reason:
        with pytest.raises(UserError, match=f"cannot be extended.*{reason}"):
            manifest.build_manifest(recipe, dataset_directory)
    else:
        assert manifest.build_manifest(recipe, dataset_directory)["recipe"]["views"] == 2
    assert check_dataset(dataset_directory) == (1, [])
