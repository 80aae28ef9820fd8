"""The installed extension in a window, with X11 input. The tests share one Blender, and each opens a new file."""

import shutil

import numpy as np
import psutil
import pytest
from PIL import Image
from support.polling import wait_until
from window import Window

from transnormal2_core.imaging.colormap import colorize_errors

SCENE_SETUP = """
scene = bpy.context.scene
scene.render.engine = "CYCLES"
scene.render.resolution_percentage = 15
bpy.data.objects["Cube"].scale = (0.5, 0.5, 0.5)
bpy.ops.mesh.primitive_monkey_add(location=(0, -2, 0.3), rotation=(0, 0, 1))
modifier = bpy.context.object.modifiers.new("Smooth", "SUBSURF")
modifier.levels = 2
modifier.render_levels = 0
bpy.ops.object.shade_smooth()
space = get_area().spaces.active
space.shading.type = "SOLID"
space.shading.light = "STUDIO"
view = space.region_3d
view.view_perspective = "PERSP"
view.view_distance = 8
view.view_location = (0, -1, 0)
view_settings = bpy.context.window_manager.transnormal2
for name in type(view_settings).__annotations__:
    view_settings.property_unset(name)
addon.jobs.outcomes.clear()
"""
# The sidebar's controls, as offsets from its top left corner.
ESTIMATE_BUTTON = (130, -52)
FIRST_PANEL_HEADER = (100, -16)
SECOND_PANEL_HEADER = (100, -44)  # With the first panel closed.
# With the source Image and no message. The buttons' offsets hold while the Result panel is closed.
RESULT_PANEL_HEADER = (150, -143)
CREATE_PLANE_BUTTON = (150, -198)
CREATE_MESH_BUTTON = (150, -219)


def click_in_sidebar(window, offset):
    left, top = window.evaluate_expression("get_region('UI').x, get_region('UI').y + get_region('UI').height")
    window.click_at(left + offset[0], top + offset[1])


@pytest.fixture(scope="module")
def shared_window(blender_with_extension, tmp_path_factory):
    if not all(map(shutil.which, ("Xvfb", "xdotool", "import"))):
        pytest.skip("Xvfb, xdotool and ImageMagick are needed")
    window = Window(tmp_path_factory.mktemp("window"), blender_with_extension.environment)
    try:
        window.run_code("")
        window.move_mouse(700, 600)
        window.send_input("key", "n")
        click_in_sidebar(window, (window.evaluate_expression("get_region('UI').width") - 14, -187))
        assert window.evaluate_expression("get_region('UI').active_panel_category") == "TransNormal"
        yield window
    finally:
        window.close()


@pytest.fixture
def window(shared_window):
    shared_window.run_code("bpy.ops.wm.read_homefile(load_ui=False)")
    shared_window.run_code(SCENE_SETUP)
    yield shared_window
    assert "Traceback" not in shared_window.log_path.read_text()


def click_estimate(window):
    window.run_code("addon.jobs.outcomes.clear()")
    click_in_sidebar(window, ESTIMATE_BUTTON)


def get_summary(window):
    return window.evaluate_expression("addon.estimate.results.get_result_summary()")


def list_running_slots(window):
    return window.evaluate_expression("list(addon.jobs.running_jobs)")


def get_viewport_rect(window):
    return window.evaluate_expression("get_region().x, get_region().y, get_region().width, get_region().height")


def run_estimate(window, source):
    window.run_code(f"bpy.context.scene.transnormal2.source = {source!r}")
    click_estimate(window)
    level, message = window.wait_for_outcome()
    assert level == "INFO", message
    return get_summary(window)


def read_layer_pixel(window, image_name, u, v):
    """Return the RGB value at `u`, `v`, from the bottom left in fractions of the image."""
    code = f"rgb = read_rgb({image_name!r})[::-1]; result = rgb[int({v} * len(rgb)), int({u} * rgb.shape[1])].tolist()"
    return np.array(window.run_code(code))


def compute_screen_color(srgb):
    """Blender displays an overlay's linear colours with a gamma of 2.2, which is brighter than sRGB near black."""
    return 255 * (((srgb + 0.055) / 1.055) ** 2.4) ** (1 / 2.2)


def compute_silhouette_iou(window):
    """Return the intersection over union of the ground truth's surface and the input's non-background pixels."""
    return window.run_code("""
        input_rgb = read_rgb("TN2 Input")
        input_mask = np.abs(input_rgb - input_rgb[0, 0]).max(axis=2) > 0.012
        surface_mask = np.abs(read_rgb("TN2 Ground Truth") - 0.5).sum(axis=2) > 0.1
        result = (input_mask & surface_mask).sum() / (input_mask | surface_mask).sum()
    """)


def test_estimate_button_scores_camera_render_and_overlays_camera_frame(window):
    summary = run_estimate(window, "CAMERA")
    assert summary["size"] == [288, 162]
    assert {score["name"] for score in summary["objects"]} == {"Cube", "Suzanne"}
    expected_mean = window.run_code("""
        predicted, expected = (read_rgb(name) * 2 - 1 for name in ("TN2 Prediction", "TN2 Ground Truth"))
        cosines = (predicted * expected).sum(axis=2)[np.linalg.norm(expected, axis=2) > 0.5]
        result = np.degrees(np.arccos(cosines.clip(-1, 1))).mean()
    """)
    assert summary["regions"]["all"]["mean"] == pytest.approx(expected_mean, abs=0.3)
    window.run_code("view.view_perspective = 'CAMERA'; view_settings.wipe = 0")
    screen = window.take_screenshot("camera-view")
    x, y, width, height = get_viewport_rect(window)
    expected_color = read_layer_pixel(window, "TN2 Ground Truth", 0.5, 0.5) * 255
    assert screen[y + height // 2, x + width // 2] == pytest.approx(expected_color, abs=12)


def test_overlay_shows_latest_result_and_follows_dragged_wipe(window):
    window.run_code("view.view_distance = 30")
    run_estimate(window, "VIEWPORT")  # The next result must replace this one on the screen.
    window.run_code("view.view_distance = 8")
    run_estimate(window, "VIEWPORT")
    x, y, width, height = get_viewport_rect(window)
    window.move_mouse(x + width / 2, y + height / 2)
    window.send_input("mousedown", 1)
    window.move_mouse(x + width / 4, y + height / 2)
    window.send_input("mouseup", 1)
    assert window.evaluate_expression("view_settings.wipe") == pytest.approx(0.25, abs=0.01)

    window.move_mouse(x + width * 0.4, y + height * 0.55)
    predicted = read_layer_pixel(window, "TN2 Prediction", 0.4, 0.55) * 2 - 1
    expected = read_layer_pixel(window, "TN2 Ground Truth", 0.4, 0.55) * 2 - 1
    expected_error = np.degrees(np.arctan2(np.linalg.norm(np.cross(predicted, expected)), predicted @ expected))
    cursor_error = window.evaluate_expression("addon.estimate.results.get_error_at(0.4, 0.55)")
    assert cursor_error == pytest.approx(expected_error, abs=0.1)

    screen = window.take_screenshot("viewport")
    expected_color = read_layer_pixel(window, "TN2 Ground Truth", 0.58, 0.5) * 255
    assert screen[y + height // 2, x + int(width * 0.58)] == pytest.approx(expected_color, abs=4)


def test_image_editor_shows_each_new_result(window):
    window.run_code("editor = get_area('PROPERTIES'); editor.type = 'IMAGE_EDITOR'")
    x, y = window.evaluate_expression("editor.x + editor.width // 2, editor.y + editor.height // 2")
    for index, color in enumerate([(1, 0, 0, 1), (0, 0, 1, 1)]):
        window.run_code(f"""
            scene.transnormal2.image = bpy.data.images.new("Plain", 200, 200)
            scene.transnormal2.image.generated_color = {color}
        """)
        run_estimate(window, "IMAGE")
        if index == 0:
            window.run_code("editor.spaces.active.image = bpy.data.images['TN2 Input']")
        assert window.take_screenshot("image-editor")[y, x].argmax() == np.argmax(color)
    window.run_code("editor.type = 'PROPERTIES'")


def test_create_buttons_add_objects_in_one_undo_step_that_keeps_result(window, tmp_path):
    """The mesh also shows that the zip's solver runs on Blender's Python."""
    Image.radial_gradient("L").resize((64, 48)).convert("RGB").save(tmp_path / "photo.png")
    window.run_code(f"scene.transnormal2.image = bpy.data.images.load({str(tmp_path / 'photo.png')!r})")
    result_id = run_estimate(window, "IMAGE")["id"]
    list_blocks = "[blocks.keys() for blocks in (bpy.data.objects, bpy.data.meshes, bpy.data.materials)]"
    blocks_before = window.evaluate_expression(list_blocks)

    def list_new_objects():
        return sorted(set(window.evaluate_expression("bpy.data.objects.keys()")) - set(blocks_before[0]))

    def click_without_message(offset):
        window.run_code("addon.jobs.outcomes.clear(); addon.jobs.request_redraw()")
        click_in_sidebar(window, offset)

    click_without_message(RESULT_PANEL_HEADER)
    for button, expected in ((CREATE_PLANE_BUTTON, ["TN2 Plane"]), (CREATE_MESH_BUTTON, ["TN2 Camera", "TN2 Mesh"])):
        click_without_message(button)
        assert wait_until(list_new_objects) == expected
        window.move_mouse(700, 600)
        window.send_input("key", "ctrl+z")
        assert window.evaluate_expression(list_blocks) == blocks_before
        assert get_summary(window)["id"] == result_id
    click_without_message(RESULT_PANEL_HEADER)


def test_overlay_draws_comparison_and_confidence_layers_with_color_scale(window):
    window.run_code("addon.preferences.get_preferences().comparison_model = 'LITE'")
    assert window.evaluate_expression("view_settings.left, view_settings.right") == ["prediction", "comparison"]
    summary = run_estimate(window, "VIEWPORT")
    window.run_code("addon.preferences.get_preferences().comparison_model = 'NONE'")
    assert summary["comparison"]["regions"]["all"] == pytest.approx(summary["regions"]["all"])

    window.run_code("view_settings.left = 'confidence'; view_settings.right = 'comparison_error'")
    screen = window.take_screenshot("comparison")
    x, y, width, height = get_viewport_rect(window)
    for u, image_name in ((0.2, "TN2 Confidence"), (0.75, "TN2 Comparison Error")):
        expected_color = compute_screen_color(read_layer_pixel(window, image_name, u, 0.25))
        assert screen[y + height // 4, x + int(width * u)] == pytest.approx(expected_color, abs=4)
    ui_scale = window.evaluate_expression("bpy.context.preferences.system.ui_scale")
    scale_left = x + window.evaluate_expression("get_region('TOOLS').width") + 14 * ui_scale
    for degrees in (15, 30, 45):
        expected_color = compute_screen_color(colorize_errors(np.array(degrees), np.True_) / 255)
        column = round(scale_left + 280 * ui_scale * degrees / 60)
        assert screen[y + round(20 * ui_scale), column] == pytest.approx(expected_color, abs=4)


def test_estimate_button_predicts_image_sequence_without_codecs(window, tmp_path):
    for frame_number in (9, 10):
        Image.new("RGB", (32, 24), (frame_number, 90, 200)).save(tmp_path / f"shot_{frame_number:03d}.png")
    window.run_code(f"""
        scene.transnormal2.clip = bpy.data.movieclips.load({str(tmp_path / "shot_009.png")!r})
        scene.transnormal2.frames_folder = {str(tmp_path)!r}
    """)
    run_estimate(window, "CLIP")
    window.take_screenshot("clip")
    assert "download the video codecs" in window.wait_for_outcome()[1]
    names = sorted(path.name for path in tmp_path.glob("normals/shot/*.png"))
    assert names == ["shot_009_normal.png", "shot_010_normal.png"]


VIEWPORT_SETUPS = {
    "orthographic": "view.view_perspective = 'ORTHO'",
    "shifted_camera": """
        view.view_perspective = "CAMERA"
        view.view_camera_offset = (0.05, -0.05)
        scene.camera.data.shift_x = 0.1
    """,
    "hidden_objects": "bpy.data.objects['Cube'].hide_set(True); bpy.data.objects['Suzanne'].hide_render = True",
    "local_view": "bpy.ops.view3d.localview(frame_selected=False)",
    "edit_mode": "bpy.ops.object.mode_set(mode='EDIT'); bpy.ops.transform.resize(value=(1, 1, 1.6))",
}


@pytest.mark.parametrize("setup_name", VIEWPORT_SETUPS)
def test_ground_truth_silhouette_matches_viewport(window, setup_name):
    window.run_code("space.shading.light = 'FLAT'")
    window.run_code(VIEWPORT_SETUPS[setup_name])
    run_estimate(window, "VIEWPORT")
    iou = compute_silhouette_iou(window)
    window.run_code("view.view_camera_offset = (0, 0)\nif space.local_view: bpy.ops.view3d.localview()")
    assert iou > 0.96


def test_ground_truth_follows_a_new_view_of_an_unchanged_snapshot(window):
    window.run_code("space.shading.light = 'FLAT'; scene.transnormal2.source = 'VIEWPORT'")
    run_estimate(window, "VIEWPORT")  # A file's first result adds images, after which Blender updates every object.
    paths = []
    for view_distance in (8, 5):
        window.run_code(f"view.view_distance = {view_distance}")
        click_estimate(window)
        assert window.wait_for_outcome()[0] == "INFO"
        assert compute_silhouette_iou(window) > 0.96
        paths.append(window.evaluate_expression("str(addon.estimate.snapshot_cache._snapshots[0].path)"))
    assert paths[0] == paths[1]


def test_viewport_prediction_is_drawn_before_ground_truth_arrives(window):
    window.run_code("""
        scene.transnormal2.source = "VIEWPORT"
        scene.transnormal2.viewport_size = 200
        render_pid = addon.worker_client.get_render_client().worker.process.pid
    """)
    render_worker = psutil.Process(window.evaluate_expression("render_pid"))
    render_worker.suspend()
    try:
        click_estimate(window)
        wait_until(lambda: window.evaluate_expression("bool(addon.estimate.early_prediction.get_prediction())"), 120)
        screenshot = window.take_screenshot("early_prediction")
        assert get_summary(window) is None
    finally:
        render_worker.resume()
    assert window.wait_for_outcome()[0] == "INFO"
    x, y, width, height = get_viewport_rect(window)
    for u, v in ((0.45, 0.5), (0.2, 0.3)):
        expected_color = compute_screen_color(read_layer_pixel(window, "TN2 Prediction", u, v))
        assert screenshot[int(y + v * height), int(x + u * width)] == pytest.approx(expected_color, abs=12)


def test_live_mode_estimates_only_after_view_changes(window):
    window.run_code("""
        bpy.ops.object.mode_set(mode="EDIT")
        scene.transnormal2.source = "VIEWPORT"
        scene.transnormal2.viewport_size = 200
        view_settings.live = True
    """)
    window.wait_for_outcome()
    first_id = get_summary(window)["id"]
    window.send_input("sleep", 1.5)
    assert get_summary(window)["id"] == first_id
    assert not list_running_slots(window)
    window.run_code("view.view_distance = 6")
    wait_until(lambda: get_summary(window)["id"] != first_id, timeout_seconds=120)


def test_escape_cancels_estimate_after_undo(window):
    window.run_code("""
        scene.render.resolution_percentage = 100
        scene.transnormal2.quality = "reference"
        bpy.ops.ed.undo_push()
    """)
    click_estimate(window)
    window.run_code("bpy.ops.ed.undo_push(); bpy.ops.ed.undo()")
    window.send_input("key", "Escape")
    assert window.wait_for_outcome() == ["INFO", "Cancelled."]


def test_estimate_button_reports_missing_camera(window):
    window.run_code("scene.camera = None")
    click_estimate(window)
    level, message = window.wait_for_outcome()
    window.send_input("key", "Escape")  # Closes the error's popup.
    assert level == "ERROR"
    assert "no active camera" in message


def test_opening_file_cancels_estimate(window):
    window.run_code("scene.transnormal2.quality = 'reference'; bpy.ops.transnormal2.estimate_normals()")
    assert list_running_slots(window) == ["estimate"]
    window.run_code("bpy.ops.wm.read_homefile(load_ui=False)")
    assert not list_running_slots(window)
    assert get_summary(window) is None


def test_preview_opens_scene_and_generate_shows_latest_sample(window, tmp_path):
    window.run_code(f"""
        settings = scene.transnormal2.dataset
        settings.folder = {str(tmp_path)!r}
        settings.scenes = 1
        settings.views = 2
        settings.size = (64, 48)
        settings.quality = "draft"
        settings.seed = 0
        bpy.ops.transnormal2.preview()
    """)
    assert window.wait_for_outcome()[0] == "INFO"
    assert window.evaluate_expression("bpy.context.window_manager.windows[0].scene.name").startswith("Glass")
    window.run_code("bpy.ops.transnormal2.generate()")
    assert window.wait_for_outcome("dataset") == ["INFO", f"2 samples are in {tmp_path} (seed 0)"]
    assert window.evaluate_expression("addon.generate.thumbnail.get_preview().image_size[:]") == [64, 48]
    # The `window` fixture fails if drawing the opened panel raises.
    click_in_sidebar(window, FIRST_PANEL_HEADER)
    click_in_sidebar(window, SECOND_PANEL_HEADER)
    window.take_screenshot("generate")
    click_in_sidebar(window, SECOND_PANEL_HEADER)
    click_in_sidebar(window, FIRST_PANEL_HEADER)


def test_workers_exit_when_blender_is_killed(window):
    run_estimate(window, "CAMERA")
    workers = psutil.Process(window.blender.pid).children(recursive=True)
    assert len(workers) == 2
    window.blender.kill()
    wait_until(lambda: not any(worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE for worker in workers))
