"""Installing the extension, and the operators of the panel Estimate Normals."""

import json
import os
import sys
import tomllib
import zipfile
from pathlib import Path

import bpy
import numpy as np
import psutil
import pytest
from PIL import ExifTags, Image
from support.extension import (
    assert_workers_exit,
    get_message,
    get_summary,
    list_workers,
    operators,
    read_normals,
    set_properties,
)
from support.scenes import snapshot_scene_state
from support.synthetic import compute_angle_degrees

from datagen.blender.capture import capture_views
from transnormal2_core.imaging import colormap, image_io

RESULT_IMAGES = ["TN2 Input", "TN2 Prediction", "TN2 Ground Truth", "TN2 Error", "TN2 Transparent"]
STORED_DIRECTORY = Path(__file__).parents[2] / "stored" / "v1"


def test_blender_selects_one_compatible_wheel_of_each_package(addon, extension_zip):
    from bl_pkg.bl_extension_ops import _extensions_wheel_filter_for_this_system

    with zipfile.ZipFile(extension_zip) as archive:
        wheels = tomllib.loads(archive.read("blender_manifest.toml").decode())["wheels"]
    selected = [Path(wheel).name.split("-") for wheel in _extensions_wheel_filter_for_this_system(wheels)]
    assert sorted(fields[0] for fields in selected) == sorted({Path(wheel).name.split("-")[0] for wheel in wheels})
    assert {fields[2] for fields in selected} == {"py3", f"cp3{sys.version_info.minor}"}


def test_stored_blend_keeps_settings_and_result(addon, tmp_path):
    """Release 0.3.0 (commit e879c07) saved the file."""
    bpy.ops.wm.open_mainfile(filepath=str(STORED_DIRECTORY / "result.blend"))
    settings = bpy.data.scenes["Scene"].transnormal2
    expected = {
        "source": "FRAMES",
        "quality": "reference",
        "viewport_size": 640,
        "image": bpy.data.images["TN2 Input"],
        "domain": "transparent",
        "frames_folder": "//frames",
    }
    assert {name: getattr(settings, name) for name in expected} == expected
    expected = {
        "preset": "bin",
        "scenes": 3,
        "views": 2,
        "seed": 7,
        "use_random_seed": False,
        "quality": "draft",
        "changed": True,
        "without": True,
        "folder": "//data",
        "recipe": "[objects]\nfrom_assets = 1.0\n",
        "steps": 25,
    }
    assert {name: getattr(settings.dataset, name) for name in expected} == expected
    assert settings.dataset.size[:] == (64, 48)
    objects = [bpy.data.objects[name] for name in ("Ball", "Cube")]
    assert [obj.transnormal2_counts_as for obj in objects] == ["TRANSPARENT", "OPAQUE"]
    assert [obj.transnormal2_use_as for obj in objects] == ["GLASS", "OPAQUE"]

    default_seed_scene = bpy.data.scenes["Default Seed"]
    default_seed_scene.transnormal2.dataset.views = 1  # A later edit must not make the seed random either.
    assert addon.generate.recipes.prepare_dataset(default_seed_scene, tmp_path / "data").seed == 0

    summary = get_summary(addon)
    assert [score["name"] for score in summary["objects"]] == ["Ball", "Cube"]
    assert summary["regions"]["transparent"]["mean"] == pytest.approx(30.66, abs=0.01)
    assert {bpy.data.images[name].size[:] for name in RESULT_IMAGES} == {(48, 32)}
    operators.export(directory=str(tmp_path))
    exported = json.loads((tmp_path / "result_001/metrics.json").read_text())
    assert exported["regions"]["transparent"]["mean"] == pytest.approx(30.66, abs=0.05)


def test_estimate_matches_capture_survives_saving_and_leaves_scene_unchanged(addon, scene, tmp_path):
    state_before = snapshot_scene_state()
    assert operators.estimate_normals() == {"FINISHED"}
    assert snapshot_scene_state() == state_before
    labels = capture_views(scene, None)[0].labels

    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "saved.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "saved.blend"))
    assert {bpy.data.images[name].colorspace_settings.name for name in RESULT_IMAGES} == {"Non-Color"}
    assert read_normals(addon, "TN2 Ground Truth") == pytest.approx(labels.normal, abs=1e-3)
    errors = compute_angle_degrees(read_normals(addon, "TN2 Prediction"), labels.normal)
    expected_mean = errors[labels.transparent].mean()
    summary = get_summary(addon)
    assert summary["regions"]["transparent"]["mean"] == pytest.approx(expected_mean, abs=0.05)
    assert {score["name"]: score["transparent"] for score in summary["objects"]} == {"Ball": True, "Cube": False}
    assert summary["objects"][0]["mean"] >= summary["objects"][1]["mean"]

    operators.select_object(name="Cube")
    assert [obj.name for obj in bpy.context.selected_objects] == ["Cube"]

    for _ in range(2):
        operators.export(directory=str(tmp_path), format="EXR", axes="opencv")
    exported_normals = image_io.read_image(tmp_path / "saved_002/truth.exr")
    assert exported_normals == pytest.approx(labels.normal * (1, -1, -1), abs=2e-3)
    exported_metrics = json.loads((tmp_path / "saved_001/metrics.json").read_text())
    assert exported_metrics["regions"]["transparent"]["mean"] == pytest.approx(expected_mean, abs=0.05)


def test_repeated_estimates_reuse_images_and_leak_no_resources(addon, scene):
    def count_resources():
        process = psutil.Process()
        handle_count = process.num_handles() if psutil.WINDOWS else process.num_fds()
        return len(bpy.data.images), len(bpy.data.libraries), handle_count, len(list_workers())

    operators.estimate_normals()
    first_counts = count_resources()
    image = bpy.data.images["TN2 Prediction"]
    scene.render.resolution_percentage = 4
    bpy.data.objects["Cube"].transnormal2_counts_as = "TRANSPARENT"
    for _ in range(2):
        operators.estimate_normals()
    assert count_resources() == first_counts
    assert image.size[0] == 76
    regions = get_summary(addon)["regions"]
    assert regions["transparent"] == regions["all"]


def test_image_source_applies_exif_orientation_and_srgb_encoding(addon, scene, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (40, 30), (200, 100, 50)).save(tmp_path / "photo.jpg", exif=exif)
    operators.estimate_normals()
    set_properties(scene.transnormal2, source="IMAGE", image=bpy.data.images.load(str(tmp_path / "photo.jpg")))
    operators.estimate_normals()
    assert bpy.data.images["TN2 Prediction"].size[:] == (30, 40)
    assert "TN2 Ground Truth" not in bpy.data.images

    scene.transnormal2.image = bpy.data.images.new("Linear", 8, 8, float_buffer=True)
    scene.transnormal2.image.pixels.foreach_set(np.tile(np.float32([0.214, 0.214, 0.214, 1]), 64))
    operators.estimate_normals()
    assert bpy.data.images["TN2 Input"].pixels[0] == pytest.approx(0.5, abs=0.005)


def test_frame_range_writes_each_frame_and_pooled_report(scene, tmp_path):
    ball = bpy.data.objects["Ball"]
    for frame_number, x in ((1, 1.5), (3, -1)):
        ball.location.x = x
        ball.keyframe_insert("location", frame=frame_number)
    set_properties(scene, frame_end=3, frame_step=2)
    scene.transnormal2.frames_folder = str(tmp_path)
    operators.estimate_normals(source="FRAMES")
    assert sorted(path.name for path in tmp_path.glob("normals_001/*.exr")) == ["0001_normal.exr", "0003_normal.exr"]
    first, last = json.loads((tmp_path / "normals_001/metrics.json").read_text())["images"]
    assert first["pixels"] != last["pixels"]
    assert scene.frame_current == 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("VIEWPORT", "no 3D Viewport"),
        ("IMAGE", "Choose an image"),
        ("FRAMES", "not saved"),
        ("CLIP", "Choose a movie clip"),
    ],
)
def test_estimate_reports_error_for_unavailable_source(scene, source, message):
    with pytest.raises(RuntimeError, match=message):
        operators.estimate_normals(source=source)


def test_movie_clip_writes_frames_and_preview_and_resumes(addon, scene, tmp_path, monkeypatch):
    av = pytest.importorskip("av")
    frames = [np.array(Image.radial_gradient("L").crop((x, 96, x + 64, 144)).convert("RGB")) for x in (90, 96)]
    with av.open(tmp_path / "shot.mp4", "w") as container:
        stream = container.add_stream("libx264", 24, width=64, height=48)
        for frame in (*(av.VideoFrame.from_ndarray(pixels, "rgb24") for pixels in frames), None):
            container.mux(stream.encode(frame))
    clip = bpy.data.movieclips.load(str(tmp_path / "shot.mp4"))
    set_properties(scene.transnormal2, source="CLIP", clip=clip, frames_folder=str(tmp_path), clip_format="exr")
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="Download Video Codecs"):
        patch.setattr(addon.estimate.video, "has_codecs", lambda: False)
        operators.estimate_normals()

    operators.estimate_normals()
    frame_paths = sorted(tmp_path.glob("normals/shot/*.exr"))
    assert [path.name for path in frame_paths] == ["frame_000001_normal.exr", "frame_000002_normal.exr"]
    assert np.linalg.norm(image_io.read_image(frame_paths[1]), axis=2) == pytest.approx(np.ones((48, 64)), abs=2e-3)
    assert bpy.data.movieclips.load(str(tmp_path / "normals/shot_preview.mp4")).frame_duration == 2
    operators.estimate_normals()
    assert "2 from an earlier run" in get_message(addon)
    assert [image.name for image in bpy.data.images if image.source == "SEQUENCE"] == [frame_paths[0].name]


def test_estimate_reports_error_for_panoramic_camera(scene):
    scene.camera.data.type = "PANO"
    with pytest.raises(RuntimeError, match="Panoramic"):
        operators.estimate_normals()


def test_estimate_reports_error_for_release_model_without_engine(scene, preferences):
    preferences.model = "RELEASE"
    with pytest.raises(RuntimeError, match="needs the GPU engine"):
        operators.estimate_normals()


def test_estimate_reports_empty_view(addon, scene):
    bpy.data.batch_remove([bpy.data.objects[name] for name in ("Ball", "Cube")])
    operators.estimate_normals()
    assert "no surface" in get_message(addon)


def test_estimate_refuses_missing_texture_unless_allowed(scene, tmp_path):
    tree = bpy.data.objects["Cube"].active_material.node_tree
    texture = tree.nodes.new("ShaderNodeTexImage")
    texture.image = bpy.data.images.new("Wood", 1, 1)
    set_properties(texture.image, source="FILE", filepath=str(tmp_path / "wood.png"))
    tree.links.new(texture.outputs["Color"], tree.nodes["Principled BSDF"].inputs["Base Color"])
    with pytest.raises(RuntimeError, match=r"(?s)wood\.png.*Allow Missing"):
        operators.estimate_normals()
    scene.transnormal2.allow_missing = True
    assert operators.estimate_normals() == {"FINISHED"}


@pytest.mark.fault_recovery
def test_workers_restart_after_timeout_and_kill_and_exit_on_unload(addon, scene, monkeypatch):
    operators.estimate_normals()
    for worker in list_workers():
        worker.suspend()
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="no answer"):
        patch.setattr(addon.worker_client, "TIMEOUT_SECONDS", 0.3)
        operators.estimate_normals()
    assert operators.estimate_normals() == {"FINISHED"}
    for worker in list_workers():
        worker.kill()
        os.waitid(os.P_PID, worker.pid, os.WEXITED | os.WNOWAIT)  # It is a zombie before its last thread ends.
    assert operators.estimate_normals() == {"FINISHED"}
    operators.unload()
    assert_workers_exit()


def test_without_gpu_device_auto_falls_back_to_cpu_and_device_gpu_fails(addon, scene, preferences):
    operators.unload()
    set_properties(scene.transnormal2, source="IMAGE", image=bpy.data.images.new("Black", 16, 16))
    operators.estimate_normals()
    assert "lite on CPU" in get_summary(addon)["model"]
    assert "lite on CPU (ONNX Runtime). No usable GPU: WebGPU finds no adapter" in get_message(addon)
    preferences.device = "GPU"
    with pytest.raises(RuntimeError, match="'gpu' was requested"):
        operators.estimate_normals()
    preferences.device = "CPU"
    operators.estimate_normals()
    assert get_message(addon) == "Estimated with lite on CPU (ONNX Runtime)."


def test_confidence_and_boundary_layers_show_model_outputs(addon, scene):
    scene.render.resolution_percentage = 10
    operators.estimate_normals()
    is_surface = np.linalg.norm(read_normals(addon, "TN2 Ground Truth"), axis=2) > 0.5
    is_silhouette = is_surface != np.roll(is_surface, 1, axis=1)
    boundary = addon.images.read_pixels(bpy.data.images["TN2 Boundaries"])[..., 0]
    assert boundary[is_silhouette].mean() > 5 * boundary.mean()

    # The colour scale, read backwards at the image's centre, gives the number that the cursor shows there.
    color = addon.images.read_pixels(bpy.data.images["TN2 Confidence"])[54, 96, :3] * 255
    degrees = np.linspace(0, colormap.MAX_ERROR_DEGREES, 601)
    scale_colors = colormap.colorize_errors(degrees, np.True_)
    expected_degrees = degrees[np.abs(scale_colors - color).sum(axis=1).argmin()]
    text = addon.estimate.overlay.format_error_at("confidence", 96.5 / 192, 53.5 / 108)
    assert float(text.removesuffix("° expected")) == pytest.approx(expected_degrees, abs=0.4)


def test_comparison_model_gets_own_layers_and_scores(addon, scene, preferences, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.chdir(STORED_DIRECTORY)  # The stored model names its backbone by a relative path.
    set_properties(preferences, interpreter=sys.executable, comparison_folder=str(STORED_DIRECTORY / "lite"))
    preferences.comparison_model = "FOLDER"
    operators.estimate_normals()
    summary = get_summary(addon)
    ground_truth = read_normals(addon, "TN2 Ground Truth")
    is_surface = np.linalg.norm(ground_truth, axis=2) > 0.5
    expected_means = [
        compute_angle_degrees(read_normals(addon, name), ground_truth)[is_surface].mean()
        for name in ("TN2 Prediction", "TN2 Comparison")
    ]
    assert abs(expected_means[0] - expected_means[1]) > 1
    means = [scores["regions"]["all"]["mean"] for scores in (summary, summary["comparison"])]
    assert means == pytest.approx(expected_means, abs=0.05)
    operators.export(directory=str(tmp_path))
    assert f"{expected_means[1]:.1f}" in (tmp_path / "normals_001/report.html").read_text()

    worker_count = len(list_workers())
    preferences.comparison_model = "NONE"
    operators.estimate_normals()
    assert not {"TN2 Comparison", "TN2 Comparison Error"} & set(bpy.data.images.keys())
    assert len(list_workers()) == worker_count - 1
