"""`generate` from the command line: its output format, resuming, sharding and error handling."""

import json
import os
import shutil
import subprocess

import bpy
import numpy as np
import psutil
import pytest
from PIL import Image
from support.fault_injection import iter_killed_runs, mount_small_tmpfs, read_file_contents
from support.generator_cli import SMALL_RENDER_OPTIONS, build_generate_command, read_label_files, run_generate
from support.polling import wait_until
from support.scenes import add_sphere, add_white_world

from datagen.blender.capture import capture_views
from datagen.blender.devices import find_gpus
from transnormal2_core.dataset import storage
from transnormal2_core.dataset.integrity import check_dataset
from transnormal2_core.imaging import image_io

REFERENCE_OPTIONS = (*SMALL_RENDER_OPTIONS, "--scenes", 3, "--views", 2, "--variants", "changed,without")
TABLETOP_OPTIONS = ("--size", "32x24", "--quality", "draft", "--preset", "tabletop")
FIRST_KEY = "scene_000000/view_0000"


@pytest.fixture(scope="module")
def reference_dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("generated") / "caf\u00e9 data"
    assert "6/6" in run_generate(root, *REFERENCE_OPTIONS, "--workers", 2, PYTHONHASHSEED="1")
    return root


@pytest.fixture
def start_generate():
    """Return a function that starts the command in the background. It is killed at the end of the test."""
    processes = []

    def start_process(output_directory, *options, seed=0, **environment):
        command = build_generate_command(output_directory, *options, seed=seed)
        processes.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | environment))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.communicate()


def wait_for_file(process, root, pattern):
    wait_until(lambda: any(root.glob(pattern)) or process.poll() is not None)
    assert process.poll() is None, process.stderr.read()


def read_complete_label_files(root):
    keys = storage.list_sample_keys(root)
    return {name: content for name, content in read_label_files(root).items() if name.partition(".")[0] in keys}


def test_files_match_format_in_pillow_and_openexr(reference_dataset):
    import OpenEXR

    def read_png(key, name):
        return np.array(Image.open(reference_dataset / f"{key}.{name}.png"))

    def read_exr_channel(key, name, channel):
        return OpenEXR.File(str(reference_dataset / f"{key}.{name}.exr")).channels()[channel].pixels

    assert check_dataset(reference_dataset) == (6, [])
    for key in storage.list_sample_keys(reference_dataset):
        depth = read_exr_channel(key, "depth", "Z")
        assert np.array_equal(read_exr_channel(key, "depth", "Y"), depth)
        assert read_exr_channel(key, "normal", "RGB").shape == (32, 48, 3)
        instance = read_png(key, "instance")
        assert instance.dtype == np.uint16
        is_glass = read_png(key, "transparent") == 255
        assert is_glass.any()
        without_depth = read_exr_channel(key, "without_depth", "Z")
        assert ((without_depth > depth) | (without_depth == 0))[is_glass].all()
        records = json.loads((reference_dataset / f"{key}.meta.json").read_text())["objects"]
        is_opaque = np.isin(instance, [record["id"] for record in records if not record["transparent"]])
        assert np.allclose(without_depth[is_opaque], depth[is_opaque], atol=1e-5)
        assert not np.array_equal(read_png(key, "rgb"), read_png(key, "changed_rgb"))


def test_summary_counts_samples_and_shows_every_variant_field(reference_dataset):
    assert json.loads((reference_dataset / "statistics.json").read_text())["samples"] == 6
    sheet = np.array(Image.open(reference_dataset / "contact_sheet.jpg")).astype(int)
    assert sheet.shape == (6 * 200, 6 * 200, 3)  # A row for each sample: rgb, normal and four variant fields.
    for column, name in ((0, "rgb"), (2, "changed_rgb"), (3, "without_rgb")):
        expected = np.array(Image.open(reference_dataset / f"{FIRST_KEY}.{name}.png"))
        assert np.abs(sheet[:32, column * 200 :][:, :48] - expected).mean() < 8


@pytest.mark.fault_recovery
def test_sharded_killed_and_extended_run_gives_reference_labels(reference_dataset, start_generate, tmp_path):
    run_generate(tmp_path, *REFERENCE_OPTIONS, "--scenes", 2, "--views", 1, "--shard", "1/2", PYTHONHASHSEED="2")
    assert storage.list_sample_keys(tmp_path) == ["scene_000001/view_0000"]
    process = start_generate(tmp_path, *REFERENCE_OPTIONS, "--workers", 1)
    wait_for_file(process, tmp_path, "scene_000000/*.exr")
    process.kill()
    process.wait()
    assert check_dataset(tmp_path)[1]
    run_generate(tmp_path, *REFERENCE_OPTIONS)
    assert read_label_files(tmp_path) == read_label_files(reference_dataset)
    assert not list(tmp_path.rglob(".partial*"))


@pytest.mark.fault_recovery
def test_killed_run_leaves_no_temporary_directory(start_generate, tmp_path):
    temporary_directory = tmp_path / "temporary"
    temporary_directory.mkdir()
    options = (*TABLETOP_OPTIONS, "--scenes", 100, "--views", 1, "--workers", 1)
    process = start_generate(tmp_path / "out", *options, TMPDIR=str(temporary_directory))
    wait_for_file(process, tmp_path, "out/scene_*/*.json")
    assert any(temporary_directory.glob("transnormal2-*"))
    process.kill()
    wait_until(lambda: not any(temporary_directory.glob("transnormal2-*")), timeout_seconds=30)


@pytest.mark.fault_recovery
def test_repeated_kills_lose_no_complete_sample(tmp_path):
    options = (*TABLETOP_OPTIONS, "--scenes", 4, "--views", 3, "--seed", 0)
    run_generate(tmp_path / "reference", *options)
    expected = read_label_files(tmp_path / "reference")
    root = tmp_path / "killed"
    for _ in iter_killed_runs(["generate", "--out", root, "--workers", 1, *options], root, max_change_count=5):
        assert read_complete_label_files(root).items() <= expected.items()
    run_generate(root, *options)
    assert read_label_files(root) == expected
    assert check_dataset(root) == (12, [])
    assert not list(root.rglob(".partial*"))


@pytest.mark.fault_recovery
def test_run_resumes_after_full_disk(reference_dataset, tmp_path):
    root = tmp_path / "disk"
    expected = read_label_files(reference_dataset)
    dataset_size = sum(map(len, read_file_contents(reference_dataset, "*/*").values()))
    with mount_small_tmpfs(root, dataset_size * 3 // 4) as enlarge_disk:
        output = run_generate(root, *REFERENCE_OPTIONS, "--workers", 1, expect_success=False)
        assert "disk full" in output or "No space left" in output
        assert read_complete_label_files(root)
        assert read_complete_label_files(root).items() < expected.items()
        enlarge_disk()
        run_generate(root, *REFERENCE_OPTIONS)
        assert read_label_files(root) == expected
        assert check_dataset(root) == (6, [])


@pytest.mark.fault_recovery
def test_concurrent_shards_share_drawn_seed_and_check_rejects_foreign_sample(start_generate, tmp_path):
    options = (*TABLETOP_OPTIONS, "--scenes", 2, "--views", 1)
    shards = [("shared", "0/2"), ("shared", "1/2"), ("other", "0/2")]
    processes = [start_generate(tmp_path / name, *options, "--shard", shard, seed=None) for name, shard in shards]
    outputs = [process.communicate(timeout=200)[1] for process in processes]
    seeds = [storage.read_manifest(tmp_path / name)["seed"] for name, _ in shards]
    assert seeds[0] != seeds[2]
    assert all(f"seed {seed}." in output for seed, output in zip(seeds, outputs, strict=True))
    assert check_dataset(tmp_path / "shared") == (2, [])
    shutil.copytree(tmp_path / "other/scene_000000", tmp_path / "shared/scene_000000", dirs_exist_ok=True)
    assert "another recipe or seed" in check_dataset(tmp_path / "shared")[1][0]


def test_device_gpu_fails_without_gpu_and_auto_records_cpu(reference_dataset, tmp_path):
    if find_gpus("auto"):
        pytest.skip("this machine has a GPU")
    assert "Cycles finds none" in run_generate(tmp_path, *SMALL_RENDER_OPTIONS, "--device", "gpu", expect_success=False)
    assert storage.read_meta(reference_dataset, FIRST_KEY)["device"] == "CPU"


@pytest.mark.fault_recovery
def test_crashed_worker_is_replaced_and_job_is_retried(start_generate, tmp_path):
    process = start_generate(tmp_path, *TABLETOP_OPTIONS, "--scenes", 3, "--views", 1, "--workers", 1)
    wait_for_file(process, tmp_path, "scene_*/*.json")
    psutil.Process(process.pid).children()[0].kill()
    assert "failed on attempt 1 of 3" in process.communicate(timeout=120)[1]
    assert process.returncode == 0
    assert check_dataset(tmp_path) == (3, [])


@pytest.mark.parametrize(
    ("directory_name", "options", "message"),
    [
        (".", (), "already holds files"),
        ("new", ("--blend", "notes.txt"), "could not be opened"),
        ("new", ("--shard", "2/2"), "--shard 2/2 does not exist"),
        ("new", ("--timeout", "0"), "greater than 0 seconds, got 0"),
    ],
)
def test_invalid_options_are_rejected_without_writing(cli, tmp_path, monkeypatch, directory_name, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("user data")
    status, output = cli("generate", "--out", directory_name, *options)
    assert status == 1
    assert message in output
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_empty_recipe_file_gives_warning(cli, reference_dataset, tmp_path):
    (tmp_path / "recipe.toml").touch()
    _, output = cli("generate", "--out", reference_dataset, "--recipe", tmp_path / "recipe.toml")
    assert "recipe.toml sets no key" in output


def test_other_recipe_and_packed_dataset_are_rejected_as_output(cli, reference_dataset, tmp_path):
    status, output = cli("generate", "--out", reference_dataset, *REFERENCE_OPTIONS, "--seed", 1)
    assert status == 1
    assert "seed was 0 and is now 1" in output
    assert cli("pack", reference_dataset, "--out", tmp_path)[0] == 0
    status, output = cli("generate", "--out", tmp_path, *REFERENCE_OPTIONS)
    assert status == 1
    assert "holds a packed dataset" in output


def test_saved_blend_renders_labels_of_its_sample(cli, reference_dataset):
    key = "scene_000001/view_0001"
    assert cli("generate", "--out", reference_dataset, "--save-blend", key)[0] == 0
    blend_path = reference_dataset / f"{key}.blend"
    bpy.ops.wm.open_mainfile(filepath=str(blend_path))
    blend_path.unlink()
    (capture,) = capture_views(bpy.context.scene, None)
    assert np.allclose(capture.labels.normal, storage.read_labels(reference_dataset, key).normal, atol=1e-4)
    assert all(image.packed_file for image in bpy.data.images if image.type != "RENDER_RESULT")


def test_blend_renders_own_camera_and_sampled_views_without_running_scripts(scene, tmp_path):
    add_white_world(scene)
    add_sphere("glass", segments=16)
    add_sphere(location=(2, 1, 0), segments=16)
    scene.render.resolution_percentage = 25
    script = bpy.data.texts.new("startup.py")
    script.write(f"open({str(tmp_path / 'script_marker')!r}, 'w')")
    script.use_module = True
    blend_path = tmp_path / "scene.blend"
    bpy.ops.wm.save_as_mainfile(filepath=str(blend_path))
    blend_content = blend_path.read_bytes()

    run_generate(tmp_path / "own_camera", "--blend", blend_path, "--quality", "draft")
    labels = storage.read_labels(tmp_path / "own_camera", FIRST_KEY)
    assert np.array_equal(labels.normal, capture_views(scene, None)[0].labels.normal)
    assert labels.depth.shape == (30, 40)

    root = tmp_path / "sampled"
    run_generate(root, "--blend", blend_path, "--views", 2, *SMALL_RENDER_OPTIONS, "--variants", "changed,without")
    assert check_dataset(root) == (2, [])
    assert all(storage.read_labels(root, key).transparent.any() for key in storage.list_sample_keys(root))
    assert blend_path.read_bytes() == blend_content
    assert not (tmp_path / "script_marker").exists()


def test_assets_of_every_format_are_used_and_output_is_not_scanned(scene, tmp_path):
    assets = tmp_path / "assets"
    (assets / "opaque").mkdir(parents=True)
    bpy.ops.mesh.primitive_cone_add()
    bpy.ops.wm.obj_export(filepath=str(assets / "a.obj"))
    bpy.ops.wm.stl_export(filepath=str(assets / "b.STL"))
    bpy.ops.wm.ply_export(filepath=str(assets / "c.ply"))
    bpy.ops.export_scene.gltf(filepath=str(assets / "d.glb"))
    bpy.data.libraries.write(str(assets / "opaque/e.blend"), {bpy.context.object})
    image_io.write_image(assets / "sky.exr", np.ones((8, 16, 3), np.float32))
    image_io.write_image(assets / "cloth.png", np.full((8, 8, 3), 90, np.uint8))
    recipe_path = tmp_path / "recipe.toml"
    recipe_path.write_text('assets = "assets"\nfit_assets = true\npreset = "tabletop"\n[objects]\nfrom_assets = 1')
    root = assets / "out"
    for new_count in (1, 0):
        output = run_generate(root, *SMALL_RENDER_OPTIONS, "--recipe", recipe_path, "--scenes", 1, "--views", 1)
        assert f"({new_count} new)" in output
        assert [output.count(f"{name}: assumed --units m") for name in ("a.obj", "b.STL", "d.glb")] == [1, 1, 0]
    assert check_dataset(root) == (1, [])
    assert str(tmp_path) not in (root / "dataset.json").read_text()
    records = storage.read_meta(root, FIRST_KEY)["objects"]
    assert {record["kind"] for record in records if record["transparent"]} <= set("abcd")
    assert "e" in {record["kind"] for record in records}
    assert all(0.04 <= record["asset"]["scale"] <= 0.09 for record in records if record["kind"] in set("abcde"))
