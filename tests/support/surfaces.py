"""Materials for a square with UVs, each with what a camera sees at a point of it."""

import numpy as np

from datagen.blender.nodes import add_math, add_node, mix_shaders
from support.scenes import add_alpha_texture, add_named_shader

INVISIBLE = 0
OPAQUE = 1
GLASS = 2
SURFACES = {}  # By name: the shader's builder, and the expected class as a function of (is_right_half, is_front).
RIGHT_HALF = np.tile(np.arange(8) >= 4, (8, 1)).astype(float)


def register_surface(expected):
    def add_surface(build_shader):
        classify = expected if callable(expected) else lambda is_right_half, is_front: expected
        SURFACES[build_shader.__name__.removeprefix("build_")] = (build_shader, classify)
        return build_shader

    return add_surface


def add_transparent_shader(tree):
    return add_node(tree, "BsdfTransparent")[0]


def add_is_right_half(tree):
    return add_math(tree, "GREATER_THAN", add_node(tree, "SeparateXYZ", {0: add_node(tree, "TexCoord")["UV"]})[0], 0.5)


def add_is_indirect_ray(tree):
    path = add_node(tree, "LightPath")
    return add_math(tree, "MAXIMUM", path["Is Shadow Ray"], path["Is Diffuse Ray"])


@register_surface(OPAQUE)
def build_diffuse(tree):
    return add_named_shader(tree, "diffuse")


@register_surface(GLASS)
def build_glass(tree):
    return add_named_shader(tree, "principled")


@register_surface(GLASS)
def build_shadowless_glass(tree):
    return mix_shaders(tree, add_is_indirect_ray(tree), add_named_shader(tree, "glass"), add_transparent_shader(tree))


@register_surface(OPAQUE)
def build_shadowless_paint(tree):
    return mix_shaders(tree, add_is_indirect_ray(tree), add_named_shader(tree, "diffuse"), add_transparent_shader(tree))


@register_surface(GLASS)
def build_facing_glass(tree):
    opacity = add_math(tree, "POWER", add_node(tree, "LayerWeight")["Facing"], 3)
    return mix_shaders(tree, opacity, add_transparent_shader(tree), add_node(tree, "BsdfAnisotropic")[0])


@register_surface(GLASS)
def build_added_reflection(tree):
    return add_node(tree, "AddShader", {0: add_transparent_shader(tree), 1: add_node(tree, "BsdfAnisotropic")[0]})[0]


@register_surface(INVISIBLE)
def build_soft_box(tree):
    return mix_shaders(
        tree, add_node(tree, "LightPath")["Is Camera Ray"], add_node(tree, "Emission")[0], add_transparent_shader(tree)
    )


@register_surface(INVISIBLE)
def build_inverted_soft_box(tree):
    is_indirect = add_node(tree, "Invert", {"Color": add_node(tree, "LightPath")["Is Camera Ray"]})[0]
    return add_node(tree, "BsdfPrincipled", {"Alpha": is_indirect})[0]


@register_surface(INVISIBLE)
def build_zero_alpha(tree):
    return add_node(tree, "BsdfPrincipled", {"Alpha": 0})[0]


@register_surface(lambda is_right_half, is_front: OPAQUE if is_front else INVISIBLE)
def build_one_sided(tree):
    return mix_shaders(
        tree,
        add_node(tree, "NewGeometry")["Backfacing"],
        add_named_shader(tree, "diffuse"),
        add_transparent_shader(tree),
    )


@register_surface(GLASS)
def build_even_alpha(tree):
    return add_node(tree, "BsdfPrincipled", {"Alpha": add_alpha_texture(tree, np.full((8, 8), 0.3))["Alpha"]})[0]


@register_surface(lambda is_right_half, is_front: OPAQUE if is_right_half else INVISIBLE)
def build_cut_out(tree):
    return add_node(tree, "BsdfPrincipled", {"Alpha": add_alpha_texture(tree, RIGHT_HALF)["Alpha"]})[0]


@register_surface(lambda is_right_half, is_front: GLASS if is_right_half else INVISIBLE)
def build_cut_out_glass(tree):
    alpha = add_math(tree, "MULTIPLY", add_alpha_texture(tree, RIGHT_HALF)["Alpha"], 0.4)
    return add_node(tree, "BsdfPrincipled", {"Alpha": alpha})[0]


@register_surface(lambda is_right_half, is_front: OPAQUE if is_right_half else INVISIBLE)
def build_alpha_clip(tree):
    gradient = np.tile(np.concatenate([np.linspace(0, 0.09, 32), np.linspace(0.11, 1, 32)]), (64, 1))
    is_clipped = add_math(tree, "LESS_THAN", add_alpha_texture(tree, gradient)["Alpha"], 0.1)
    return add_node(tree, "BsdfPrincipled", {"Alpha": add_math(tree, "SUBTRACT", 1, is_clipped)})[0]


@register_surface(lambda is_right_half, is_front: OPAQUE if is_right_half else GLASS)
def build_sticker(tree):
    outline = add_alpha_texture(tree, RIGHT_HALF)["Alpha"]
    return mix_shaders(
        tree, outline, add_named_shader(tree, "glass"), add_node(tree, "BsdfPrincipled", {"Alpha": outline})[0]
    )


@register_surface(lambda is_right_half, is_front: GLASS if is_right_half else OPAQUE)
def build_transmission_map(tree):
    return add_node(tree, "BsdfPrincipled", {"Transmission Weight": add_is_right_half(tree)})[0]
