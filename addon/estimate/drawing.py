"""Drawing images, rectangles and text over a region. Coordinates are pixels from the region's bottom left."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import blf
import bpy
import gpu
from gpu_extras.batch import batch_for_shader

WHITE = (1, 1, 1, 1)
_LABEL_BACKGROUND = (0, 0, 0, 0.75)
_VERTEX_SHADER = """
void main() {
  texture_coordinate = uv;
  gl_Position = ModelViewProjectionMatrix * vec4(position, 0.0, 1.0);
}
"""
# The images hold sRGB values, and the region's framebuffer expects linear ones.
_FRAGMENT_SHADER = """
void main() {
  vec3 srgb = texture(source_image, texture_coordinate).rgb;
  color = vec4(mix(srgb / 12.92, pow((srgb + 0.055) / 1.055, vec3(2.4)), step(0.04045, srgb)), 1.0);
}
"""


class Rect(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.top - self.bottom

    def list_corners(self) -> list[tuple[float, float]]:
        """Return the corners in the order of a triangle strip."""
        return [(self.left, self.bottom), (self.right, self.bottom), (self.left, self.top), (self.right, self.top)]


@functools.cache
def _create_image_shader() -> gpu.types.GPUShader:
    interface = gpu.types.GPUStageInterfaceInfo("transnormal2_image")
    interface.smooth("VEC2", "texture_coordinate")
    info = gpu.types.GPUShaderCreateInfo()
    info.push_constant("MAT4", "ModelViewProjectionMatrix")
    info.sampler(0, "FLOAT_2D", "source_image")
    info.vertex_in(0, "VEC2", "position")
    info.vertex_in(1, "VEC2", "uv")
    info.vertex_out(interface)
    info.fragment_out(0, "VEC4", "color")
    info.vertex_source(_VERTEX_SHADER)
    info.fragment_source(_FRAGMENT_SHADER)
    return gpu.shader.create_from_info(info)


def draw_texture(texture: gpu.types.GPUTexture, rect: Rect, start_u: float, end_u: float) -> None:
    """Draw the part of `texture` from `start_u` to `end_u`, where all of it, from 0 to 1, would fill `rect`."""
    part = rect._replace(left=rect.left + start_u * rect.width, right=rect.left + end_u * rect.width)
    uv = Rect(start_u, 0, end_u, 1).list_corners()
    shader = _create_image_shader()
    shader.bind()
    shader.uniform_sampler("source_image", texture)
    batch_for_shader(shader, "TRI_STRIP", {"position": part.list_corners(), "uv": uv}).draw(shader)


def draw_rectangle(rect: Rect, color: Sequence[float], right_color: Sequence[float] | None = None) -> None:
    """Fill `rect` with an RGBA `color`, or with a horizontal gradient from `color` to `right_color`."""
    shader = gpu.shader.from_builtin("SMOOTH_COLOR")
    colors = [color, right_color or color] * 2
    gpu.state.blend_set("ALPHA")
    batch_for_shader(shader, "TRI_STRIP", {"pos": rect.list_corners(), "color": colors}).draw(shader)
    gpu.state.blend_set("NONE")


def draw_label(text: str, x: float, y: float, anchor: float = 0) -> None:
    """Draw white text on a dark rectangle. `anchor` is the fraction of its width that lies left of `x`."""
    scale = bpy.context.preferences.system.ui_scale
    blf.size(0, 12 * scale)
    width = blf.dimensions(0, text)[0] + 10 * scale
    left = x - anchor * width
    draw_rectangle(Rect(left, y, left + width, y + 20 * scale), _LABEL_BACKGROUND)
    blf.color(0, *WHITE)
    blf.position(0, left + 5 * scale, y + 6 * scale, 0)
    blf.draw(0, text)
