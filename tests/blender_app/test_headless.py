"""The generator and the installed extension under `blender -b`."""

from support.generator_cli import RENDER_SCRIPT, SMALL_RENDER_OPTIONS

from transnormal2_core.dataset.integrity import check_dataset

GENERATE_ARGUMENTS = ("-P", RENDER_SCRIPT, "--", *SMALL_RENDER_OPTIONS)
ESTIMATE_SCRIPT = """
import bpy, sys
bpy.context.scene.render.engine = "CYCLES"
bpy.context.scene.render.resolution_percentage = 5
bpy.ops.transnormal2.estimate_normals()
assert "torch" not in sys.modules
print([bpy.data.images[f"TN2 {name}"].size[0] for name in ("Input", "Prediction", "Ground Truth", "Error")])
"""


def run_estimate(blender):
    return blender.run_command("-b", "--offline-mode", "--python-exit-code", 1, "--python-expr", ESTIMATE_SCRIPT)


def test_render_script_generates_dataset_without_installed_packages(blender, tmp_path):
    output = blender.run_command("-b", *GENERATE_ARGUMENTS, "--out", tmp_path, "--scenes", 1, "--views", 2)
    assert "2/2" in output
    assert check_dataset(tmp_path) == (2, [])


def test_render_script_exits_with_nonzero_status_for_invalid_arguments(blender, tmp_path):
    output = blender.run_command("-b", *GENERATE_ARGUMENTS, "--out", tmp_path, "--preset", "bins", expected_status=1)
    assert "Did you mean 'bin'" in output
    assert "--out" in blender.run_command("-b", *GENERATE_ARGUMENTS, expected_status=2)


def test_render_script_uses_opened_file_as_blend_option(blender, tmp_path):
    blend_path = tmp_path / "cube.blend"
    blender.run_command("-b", "--python-expr", f"import bpy; bpy.ops.wm.save_as_mainfile(filepath={str(blend_path)!r})")
    blender.run_command("-b", blend_path, *GENERATE_ARGUMENTS, "--out", tmp_path / "data")
    assert '"name": "Cube"' in (tmp_path / "data/scene_000000/view_0000.meta.json").read_text()


def test_estimate_blocks_in_background_and_keeps_installed_wheels(blender_with_extension):
    output = run_estimate(blender_with_extension)
    assert "[96, 96, 96, 96]" in output
    assert "Estimated with lite on CPU" in output
    assert list(blender_with_extension.profile_directory.glob("extensions/.local/**/datagen/render.py"))
    assert "policy" not in blender_with_extension.run_command("-c", "extension", "list").lower()


def test_installed_extension_predicts_on_webgpu(blender_with_extension, software_driver_environment, monkeypatch):
    for name, value in software_driver_environment.items():
        monkeypatch.setitem(blender_with_extension.environment, name, value)
    assert "Estimated with lite on WebGPU (software driver)." in run_estimate(blender_with_extension)
