"""The result over the 3D Viewport: two layers with a wipe between them, the colour scale, and the cursor's error."""

import itertools
from collections.abc import Sequence

import bpy
import gpu
import numpy as np
from bpy_extras.view3d_utils import location_3d_to_region_2d

from transnormal2_core.imaging import colormap
from transnormal2_core.service.messages import LayerName

from ..jobs import OperatorResult
from ..properties import get_view_settings
from . import drawing, early_prediction, results
from .drawing import Rect

# Sizes are in pixels at a UI scale of 1.
_SCALE_WIDTH = 280
_SCALE_HEIGHT = 12
_MARGIN = 14
_WIPE_HIT_DISTANCE = 10
_CENTERED_SIZE_FRACTION = 0.9  # Of the visible area, for a result that matches no view.

_ERROR_LAYERS = {"error", "comparison_error", "confidence"}  # These use the colour scale.
_COMPARISON_LAYERS = ("comparison", "comparison_error")
_SCALE_TICK_COUNT = 5

_draw_handlers: list[object] = []
_cursor_positions: dict[int, Sequence[int]] = {}  # At most one entry, keyed by the address of the cursor's region.


def _get_visible_rect(context: bpy.types.Context) -> Rect:
    """Return the part of the region that no toolbar, header or sidebar covers."""
    region = context.region
    if not context.preferences.system.use_region_overlap:
        return Rect(0, 0, region.width, region.height)
    regions = {other.type: other for other in context.area.regions}
    top = region.height - regions["HEADER"].height - regions["TOOL_HEADER"].height
    return Rect(regions["TOOLS"].width, 0, region.width - regions["UI"].width, top)


def _compute_camera_rect(context: bpy.types.Context, camera_data: bpy.types.Camera, border: Sequence[float]) -> Rect:
    """Return where the render `border`, in fractions of the camera's frame, appears in a camera view."""
    assert context.region and context.region_data
    matrix = context.scene.camera.matrix_world.normalized()
    corners = np.array(
        [
            location_3d_to_region_2d(context.region, context.region_data, matrix @ corner, default=(0, 0))
            for corner in camera_data.view_frame(scene=context.scene)
        ]
    )
    left, bottom, right, top = np.tile(corners.min(axis=0), 2) + np.tile(np.ptp(corners, axis=0), 2) * border
    return Rect(left, bottom, max(right, left + 1), max(top, bottom + 1))


def _compute_centered_rect(bounds: Rect, size: tuple[int, int]) -> Rect:
    width, height = size
    scale = _CENTERED_SIZE_FRACTION * min(max(bounds.width, 1) / width, max(bounds.height, 1) / height)
    left = bounds.left + (bounds.width - scale * width) / 2
    bottom = bounds.bottom + (bounds.height - scale * height) / 2
    return Rect(left, bottom, left + scale * width, bottom + scale * height)


def _get_viewport_rect(context: bpy.types.Context, matrix: list[list[float]]) -> Rect | None:
    """Return the whole region if its perspective matrix is `matrix`."""
    view = context.region_data
    is_same_view = view and np.allclose(np.array(view.perspective_matrix), matrix, atol=1e-5)
    return Rect(0, 0, context.region.width, context.region.height) if is_same_view else None


def compute_result_rect(context: bpy.types.Context) -> Rect | None:
    """Return where the result is drawn: over the view that it shows, or centred. None means that it is hidden."""
    summary = results.get_result_summary()
    view = context.region_data
    if not summary or not view or not get_view_settings(context).show:
        return None
    if summary["source"] == "VIEWPORT":
        return _get_viewport_rect(context, summary["matrix"])
    camera = context.scene.camera
    is_camera_view = summary["source"] == "CAMERA" and view.view_perspective == "CAMERA"
    if is_camera_view and camera and isinstance(camera.data, bpy.types.Camera):
        return _compute_camera_rect(context, camera.data, summary["border"])
    return _compute_centered_rect(_get_visible_rect(context), summary["size"])


def _format_title(layer: LayerName) -> str:
    """While two models are compared, the title of each model's layers names the model and its mean error."""
    summary = results.require_result_summary()
    title = results.get_layer_title(layer)
    comparison = summary.get("comparison")
    if not comparison or layer not in ("prediction", "error", *_COMPARISON_LAYERS):
        return title
    scores = comparison if layer in _COMPARISON_LAYERS else summary
    mean = scores["regions"]["all"]["mean"] if "regions" in scores else None
    return f"{title}: {results.get_model_name(scores['model'])}" + ("" if mean is None else f", {mean:.1f}°")


def _draw_layers(layers: Sequence[LayerName], wipe: float, rect: Rect, visible: Rect, scale: float) -> None:
    """Draw `layers[0]` left of the fraction `wipe` and `layers[1]` right of it, each with its title."""
    wipe_x = rect.left + wipe * rect.width
    title_y = min(rect.top, visible.top) - 30 * scale
    sides = ((0, wipe, -8, 1), (wipe, 1, 8, 0))
    for layer, (start_u, end_u, title_offset, anchor) in zip(layers, sides, strict=True):
        if image := results.get_layer_image(layer):
            drawing.draw_texture(gpu.texture.from_image(image), rect, start_u, end_u)
            drawing.draw_label(_format_title(layer), wipe_x + title_offset * scale, title_y, anchor)


def _draw_wipe_handle(wipe: float, rect: Rect, visible: Rect, scale: float) -> None:
    x = rect.left + wipe * rect.width
    y = (max(rect.bottom, visible.bottom) + min(rect.top, visible.top)) / 2
    drawing.draw_rectangle(Rect(x - scale, rect.bottom, x + scale, rect.top), drawing.WHITE)
    drawing.draw_rectangle(Rect(x - 5 * scale, y - 22 * scale, x + 5 * scale, y + 22 * scale), drawing.WHITE)


def _draw_color_scale(rect: Rect, visible: Rect, scale: float) -> None:
    left = max(rect.left, visible.left) + _MARGIN * scale
    bottom = max(rect.bottom, visible.bottom) + _MARGIN * scale
    top = bottom + _SCALE_HEIGHT * scale
    colors = [(*color, 1) for color in colormap.COLOR_STOPS / 255]
    step = _SCALE_WIDTH * scale / (len(colors) - 1)
    for index, (color, next_color) in enumerate(itertools.pairwise(colors)):
        drawing.draw_rectangle(Rect(left + index * step, bottom, left + (index + 1) * step, top), color, next_color)
    maximum = colormap.MAX_ERROR_DEGREES
    for fraction in np.linspace(0, 1, _SCALE_TICK_COUNT):
        text = f"{fraction * maximum:.0f}°" + ("+" if fraction == 1 else "")
        drawing.draw_label(text, left + _SCALE_WIDTH * scale * fraction, top + 2 * scale, fraction)


def format_error_at(layer: LayerName, u: float, v: float) -> str | None:
    """Return the text beside a cursor that is over `layer`, at `u`, `v` from its bottom left."""
    if layer == "confidence":
        expected_error = results.get_expected_error_at(u, v)
        return None if expected_error is None else f"{expected_error:.1f}° expected"
    error = results.get_error_at(u, v, "comparison" if layer in _COMPARISON_LAYERS else "prediction")
    return None if error is None else f"{error:.1f}°"


def _draw_cursor_error(
    position: Sequence[int], layers: Sequence[LayerName], wipe: float, rect: Rect, scale: float
) -> None:
    x, y = position
    u = (x - rect.left) / rect.width
    if text := format_error_at(layers[0] if u < wipe else layers[1], u, (y - rect.bottom) / rect.height):
        drawing.draw_label(text, x + 16 * scale, y + 6 * scale)


def _draw_early_prediction(context: bpy.types.Context, prediction: early_prediction.EarlyPrediction) -> None:
    """Draw `prediction` on its side of the wipe. The other side shows the viewport."""
    settings = get_view_settings(context)
    if settings.show and (rect := _get_viewport_rect(context, prediction.matrix)):
        for layer, start_u, end_u in ((settings.left, 0, settings.wipe), (settings.right, settings.wipe, 1)):
            if layer == "prediction":
                drawing.draw_texture(prediction.texture, rect, start_u, end_u)


def _draw_overlay() -> None:
    context = bpy.context
    if prediction := early_prediction.get_prediction():
        _draw_early_prediction(context, prediction)
        return
    if not (rect := compute_result_rect(context)):
        return
    settings = get_view_settings(context)
    scale = context.preferences.system.ui_scale
    visible = _get_visible_rect(context)
    layers: list[LayerName] = [
        layer if results.get_layer_image(layer) else "input" for layer in (settings.left, settings.right)
    ]
    _draw_layers(layers, settings.wipe, rect, visible, scale)
    _draw_wipe_handle(settings.wipe, rect, visible, scale)
    if _ERROR_LAYERS.intersection(layers):
        _draw_color_scale(rect, visible, scale)
    if position := _cursor_positions.get(context.region.as_pointer()):
        _draw_cursor_error(position, layers, settings.wipe, rect, scale)


class TRANSNORMAL2_GT_wipe(bpy.types.Gizmo):
    """A gizmo receives each mouse move without a modal operator, which would block autosave."""

    bl_idname = "TRANSNORMAL2_GT_wipe"

    def draw(self, context: bpy.types.Context) -> None:
        """`_draw_overlay` draws the handle."""

    def test_select(self, context: bpy.types.Context, location: Sequence[int] | None) -> int:
        """Record the cursor's `location`. Return 0 if it is on the wipe, otherwise -1."""
        if location is None or not (rect := compute_result_rect(context)):
            return -1
        _cursor_positions.clear()
        _cursor_positions[context.region.as_pointer()] = location
        context.area.tag_redraw()
        wipe_x = rect.left + get_view_settings(context).wipe * rect.width
        is_near = abs(location[0] - wipe_x) < _WIPE_HIT_DISTANCE * context.preferences.system.ui_scale
        return 0 if is_near and rect.bottom <= location[1] <= rect.top else -1

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> OperatorResult:
        _cursor_positions.clear()
        return {"RUNNING_MODAL"}

    def modal(self, context: bpy.types.Context, event: bpy.types.Event, tweak: object) -> OperatorResult:
        if rect := compute_result_rect(context):
            get_view_settings(context).wipe = (event.mouse_region_x - rect.left) / rect.width
        return {"RUNNING_MODAL"}


class TRANSNORMAL2_GGT_wipe(bpy.types.GizmoGroup):
    bl_idname = "TRANSNORMAL2_GGT_wipe"
    bl_label = "Normals Wipe"
    bl_space_type = "VIEW_3D"
    bl_region_type = "WINDOW"
    bl_options = {"PERSISTENT"}

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return get_view_settings(context).show and results.get_result_summary() is not None

    def setup(self, context: bpy.types.Context) -> None:
        self.gizmos.new(TRANSNORMAL2_GT_wipe.bl_idname)


CLASSES = (TRANSNORMAL2_GT_wipe, TRANSNORMAL2_GGT_wipe)


def register() -> None:
    _draw_handlers.append(bpy.types.SpaceView3D.draw_handler_add(_draw_overlay, (), "WINDOW", "POST_PIXEL"))


def unregister() -> None:
    bpy.types.SpaceView3D.draw_handler_remove(_draw_handlers.pop(), "WINDOW")
    results.clear_pixel_cache()
