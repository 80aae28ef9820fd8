"""Blender materials and worlds for a plan's `MaterialSpec` and `LightingSpec` values."""

import functools
from pathlib import Path

import bpy
import numpy as np

from transnormal2_core.errors import UserError
from transnormal2_core.imaging import image_io
from transnormal2_core.imaging.colormap import SOLID_AMBIENT, SOLID_LIGHTS

from ..plan import textures
from ..plan.lighting import BUNDLED_HDRIS
from ..plan.schema import TRANSPARENT_KINDS, Color, LightingSpec, MaterialSpec, TextureSpec
from . import compat, transparency
from .compat import get_cycles_settings
from .images import create_image, get_size
from .nodes import InputValue, Scalar, add_math, add_node, add_vector_math, mix_shaders
from .undo_stack import UndoStack

_GRADUATION_LINE_WIDTH = 0.0006  # Metres.
_MIN_GRADUATION_HEIGHT = 0.015  # Metres above the vessel's base.
_PLASTIC_HAZE = 0.015  # The weight of the diffuse closure in transparent plastic.
_SOLID_VIEWPORT_BACKGROUND = (0.05, 0.05, 0.05, 1)


def _load_image(undo_stack: UndoStack, path: Path) -> bpy.types.Image:
    image = undo_stack.remove_on_exit(bpy.data.images, bpy.data.images.load(str(path)))
    if not get_size(image)[0]:
        raise UserError(f"{path} is damaged or not an image.")
    return image


@functools.cache
def _read_panorama(name: str) -> np.ndarray:
    return image_io.read_image(compat.get_bundled_hdri_path(name))


def _create_texture_image(undo_stack: UndoStack, texture: TextureSpec) -> bpy.types.Image:
    if isinstance(texture.pattern, Path):
        return _load_image(undo_stack, texture.pattern)
    if texture.pattern == textures.PICTURE:
        panorama = _read_panorama(BUNDLED_HDRIS[texture.seed % len(BUNDLED_HDRIS)])
        colors = textures.crop_panorama(panorama, texture.seed)
    else:
        colors = textures.generate_texture(texture)
    # Generated textures have their bottom row first.
    return create_image(undo_stack, texture.pattern, colors[::-1], float_buffer=False)


def _add_texture(undo_stack: UndoStack, tree: bpy.types.ShaderNodeTree, texture: TextureSpec) -> bpy.types.NodeSocket:
    image = _create_texture_image(undo_stack, texture)
    position = add_node(tree, "TexCoord")["Object"]
    coordinates = add_vector_math(tree, "MULTIPLY", position, (1 / texture.tile_size,) * 3)
    return add_node(tree, "TexImage", {"Vector": coordinates}, image=image, projection="BOX")["Color"]


def _add_graduation_marks(tree: bpy.types.ShaderNodeTree, spacing: float) -> bpy.types.NodeSocket:
    """Return 1 on short lines, `spacing` metres apart along z, of which every fifth is longer. Return 0 elsewhere."""
    x, y, z = add_node(tree, "SeparateXYZ", {0: add_node(tree, "TexCoord")["Object"]})
    steps = add_math(tree, "DIVIDE", z, spacing)
    is_major = add_math(tree, "LESS_THAN", add_math(tree, "FLOORED_MODULO", steps, 5), 1)
    azimuth = add_math(tree, "ABSOLUTE", add_math(tree, "ARCTAN2", x, y))
    is_within_length = add_math(tree, "LESS_THAN", azimuth, add_math(tree, "MULTIPLY_ADD", is_major, 0.25, 0.2))
    is_within_width = add_math(tree, "LESS_THAN", add_math(tree, "FRACT", steps), _GRADUATION_LINE_WIDTH / spacing)
    is_line = add_math(tree, "MULTIPLY", is_within_width, is_within_length)
    return add_math(tree, "MULTIPLY", is_line, add_math(tree, "GREATER_THAN", z, _MIN_GRADUATION_HEIGHT))


def add_approximate_shadow(
    tree: bpy.types.ShaderNodeTree, shader: bpy.types.NodeSocket, tint: Color
) -> bpy.types.NodeSocket:
    """Return `shader`, except that shadow rays and diffuse rays pass without refraction.

    Caustics need thousands of samples per pixel. Attenuating straight rays at grazing angles gives the pale shadow
    with a dark outline that real glass casts.
    """
    facing = add_node(tree, "LayerWeight", {"Blend": 0.5})["Facing"]
    transmittance = add_math(tree, "MULTIPLY_ADD", add_math(tree, "POWER", facing, 3), -0.9, 0.97)
    color = add_vector_math(tree, "MULTIPLY", transmittance, tint)
    transparent = add_node(tree, "BsdfTransparent", {"Color": color})[0]
    light_path = add_node(tree, "LightPath")
    is_straight = add_math(tree, "MAXIMUM", light_path["Is Shadow Ray"], light_path["Is Diffuse Ray"])
    return mix_shaders(tree, is_straight, shader, transparent)


def _build_glass_shader(
    undo_stack: UndoStack, tree: bpy.types.ShaderNodeTree, spec: MaterialSpec
) -> bpy.types.NodeSocket:
    roughness: Scalar = spec.roughness
    if spec.smudges:
        roughness = add_math(tree, "MULTIPLY_ADD", _add_texture(undo_stack, tree, spec.smudges), 0.3, spec.roughness)
    shader = add_node(tree, "BsdfGlass", {"Color": (*spec.color, 1), "Roughness": roughness, "IOR": spec.ior})[0]
    diffuse_weight: Scalar = _PLASTIC_HAZE if spec.kind == "plastic" else 0
    if spec.graduation_spacing:
        diffuse_weight = _add_graduation_marks(tree, spec.graduation_spacing)
    if diffuse_weight:
        diffuse = add_node(tree, "BsdfDiffuse", {"Color": (0.85, 0.85, 0.85, 1)})[0]
        shader = mix_shaders(tree, diffuse_weight, shader, diffuse)
    return shader if spec.true_shadow else add_approximate_shadow(tree, shader, spec.color)


def _build_clay_shader(tree: bpy.types.ShaderNodeTree, spec: MaterialSpec) -> bpy.types.NodeSocket:
    """Return an emission that imitates the Solid viewport's lighting, which is fixed to the camera."""
    world_normal = add_node(tree, "NewGeometry")["Normal"]
    normal = add_node(tree, "VectorTransform", {0: world_normal}, convert_from="WORLD", convert_to="CAMERA")[0]
    strength: Scalar = SOLID_AMBIENT
    for (x, y, z), brightness, wrap in SOLID_LIGHTS:
        cosine = add_vector_math(tree, "DOT_PRODUCT", normal, (x, y, -z))  # In Cycles' camera space, z points forward.
        irradiance = add_math(tree, "MAXIMUM", add_math(tree, "ADD", cosine, wrap), 0)
        strength = add_math(tree, "MULTIPLY_ADD", irradiance, brightness / (1 + wrap) ** 2, strength)
    return add_node(tree, "Emission", {"Color": (*spec.color, 1), "Strength": strength})[0]


def _build_opaque_shader(
    undo_stack: UndoStack, tree: bpy.types.ShaderNodeTree, spec: MaterialSpec
) -> bpy.types.NodeSocket:
    color: InputValue = _add_texture(undo_stack, tree, spec.texture) if spec.texture else (*spec.color, 1)
    if spec.color_attribute:
        color = add_node(tree, "VertexColor", layer_name=spec.color_attribute)["Color"]
    inputs: dict[str | int, InputValue] = {
        "Base Color": color,
        "Roughness": spec.roughness,
        "Metallic": spec.kind == "metal",
    }
    if spec.bump_height:
        inputs["Normal"] = add_node(tree, "Bump", {"Height": color, "Distance": spec.bump_height})[0]
    return add_node(tree, "BsdfPrincipled", inputs, distribution="GGX")[0]


def build_shader(undo_stack: UndoStack, tree: bpy.types.ShaderNodeTree, spec: MaterialSpec) -> bpy.types.NodeSocket:
    """Add the nodes of `spec` to `tree`, and return their shader output."""
    if spec.kind in TRANSPARENT_KINDS:
        return _build_glass_shader(undo_stack, tree, spec)
    if spec.kind == "clay":
        return _build_clay_shader(tree, spec)
    return _build_opaque_shader(undo_stack, tree, spec)


def create_material(undo_stack: UndoStack, spec: MaterialSpec) -> bpy.types.Material:
    material = undo_stack.remove_on_exit(bpy.data.materials, bpy.data.materials.new(spec.kind))
    material.diffuse_color = (*spec.color, 0.4 if spec.kind in TRANSPARENT_KINDS else 1)  # type: ignore[assignment]
    get_cycles_settings(material).emission_sampling = "NONE"
    if spec.graduation_spacing:  # Graduation marks count as part of the glass.
        material[transparency.OVERRIDE_PROPERTY] = transparency.TRANSPARENT
    tree = compat.reset_node_tree(material)
    add_node(tree, "OutputMaterial", {"Surface": build_shader(undo_stack, tree, spec)})
    return material


def _add_hdri(undo_stack: UndoStack, tree: bpy.types.ShaderNodeTree, lighting: LightingSpec) -> bpy.types.NodeSocket:
    path = lighting.hdri if isinstance(lighting.hdri, Path) else compat.get_bundled_hdri_path(lighting.hdri)
    direction = add_node(tree, "TexCoord")["Generated"]
    rotated_direction = add_node(tree, "Mapping", {0: direction, "Rotation": (0, 0, lighting.rotation)})[0]
    color = add_node(tree, "TexEnvironment", {0: rotated_direction}, image=_load_image(undo_stack, path))[0]
    return add_node(tree, "HueSaturation", {"Color": color, "Saturation": lighting.saturation})[0]


def create_world(undo_stack: UndoStack, lighting: LightingSpec | None) -> bpy.types.World:
    """Return a world with an HDRI or a uniform colour. If `lighting` is None, it has the Solid viewport's colour."""
    world = undo_stack.remove_on_exit(bpy.data.worlds, bpy.data.worlds.new("World"))
    tree = compat.reset_node_tree(world)
    color: InputValue = _SOLID_VIEWPORT_BACKGROUND
    if lighting:
        color = (*lighting.background, 1) if lighting.background else _add_hdri(undo_stack, tree, lighting)
    background = add_node(tree, "Background", {"Color": color, "Strength": lighting.strength if lighting else 1})
    add_node(tree, "OutputWorld", {"Surface": background[0]})
    return world
