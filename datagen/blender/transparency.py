"""The rule that classifies a point of a surface as invisible, glass, opaque or holdout, from its closure weights."""

import functools
import itertools
from collections.abc import Mapping
from typing import NamedTuple

import bpy

from . import compat
from .closures import Closure, Factor, Lobe, Mix, Operation, Sampled, Sum, ViewDependent, parse_closure
from .nodes import MATH_FUNCTIONS, Scalar, fold_math
from .shader_graph import find_surface_input

OVERRIDE_PROPERTY = "transnormal2_transparency"  # A custom property of an object or a material: TRANSPARENT or OPAQUE.
TRANSPARENT = 1
OPAQUE = 2
MIN_VISIBLE_WEIGHT = 0.01
_MIN_TRANSPARENT_WEIGHT = 0.0501  # Alpha below 0.95.
_MIN_REFRACTIVE_WEIGHT = 0.0999  # Transmission from 0.1.
_MAX_COMBINATIONS = 64

Weights = Mapping[Lobe, Scalar]  # A missing lobe has weight 0.


class Classification(NamedTuple):
    """Each field is 0.0, 1.0, or a socket that carries those values."""

    is_visible: Scalar
    is_glass: Scalar
    is_holdout: Scalar


def classify_weights(tree: bpy.types.ShaderNodeTree | None, weights: Weights) -> Classification:
    """Add the rule's nodes to `tree`, which may be None if every weight is a float."""
    compute = functools.partial(fold_math, tree)
    transparent = weights.get(Lobe.TRANSPARENT, 0.0)
    refractive = weights.get(Lobe.REFRACTIVE, 0.0)
    scattered = compute("ADD", refractive, weights.get(Lobe.OPAQUE, 0.0))
    coverage = compute("MAXIMUM", compute("SUBTRACT", 1.0, transparent), scattered)
    is_visible = compute("GREATER_THAN", coverage, MIN_VISIBLE_WEIGHT)
    transmits = compute(
        "MAXIMUM",
        compute("GREATER_THAN", transparent, _MIN_TRANSPARENT_WEIGHT),
        compute("GREATER_THAN", refractive, _MIN_REFRACTIVE_WEIGHT),
    )
    is_holdout = compute("GREATER_THAN", weights.get(Lobe.HOLDOUT, 0.0), 0.5)
    return Classification(is_visible, compute("MULTIPLY", is_visible, transmits), is_holdout)


def combine_weights(
    tree: bpy.types.ShaderNodeTree | None, first: Weights, second: Weights, factor: Scalar | None = None
) -> Weights:
    """Return the weights of a Mix Shader with `factor`, or of an Add Shader if `factor` is None."""
    compute = functools.partial(fold_math, tree)
    first_factor: Scalar = 1.0
    second_factor: Scalar = 1.0
    if factor is not None:
        second_factor = compute("MINIMUM", compute("MAXIMUM", factor, 0.0), 1.0)
        first_factor = compute("SUBTRACT", 1.0, second_factor)
    return {
        lobe: compute(
            "ADD",
            compute("MULTIPLY", first.get(lobe, 0.0), first_factor),
            compute("MULTIPLY", second.get(lobe, 0.0), second_factor),
        )
        for lobe in Lobe
        if lobe is not Lobe.EMPTY
    }


def parse_material(material: bpy.types.Material, target: compat.ShaderTarget = "CYCLES") -> Closure:
    """Return the closure of `material` in the engine `target`."""
    if override := material.get(OVERRIDE_PROPERTY):
        return Lobe.REFRACTIVE if override == TRANSPARENT else Lobe.OPAQUE
    tree = compat.get_node_tree(material)
    if tree is None:  # Cycles ignores the alpha of a material without nodes.
        alpha = compat.get_diffuse_color(material)[3]
        return Lobe.OPAQUE if target == "CYCLES" else Mix(alpha, Lobe.TRANSPARENT, Lobe.OPAQUE)
    surface = find_surface_input(tree, target)
    if surface is None:
        return Lobe.OPAQUE
    closure = parse_closure(surface)
    return Lobe.TRANSPARENT if closure is Lobe.EMPTY and surface.get_input("Volume").socket.is_linked else closure


def _list_typical_values(factor: Factor) -> list[float]:
    match factor:
        case ViewDependent(value):
            return [value]
        case Sampled(_, distribution):
            return list(distribution.typical_values)
        case Operation(name, operands):
            if name not in MATH_FUNCTIONS:
                return [0.0, 1.0]
            combinations = itertools.product(*map(_list_typical_values, operands))
            return sorted({float(MATH_FUNCTIONS[name](*values)) for values in combinations})[:_MAX_COMBINATIONS]
    return [factor]


def _list_typical_weights(closure: Closure) -> list[Weights]:
    if isinstance(closure, Lobe):
        return [{closure: 1.0}]
    factors = [None] if isinstance(closure, Sum) else _list_typical_values(closure.factor)
    branches = (_list_typical_weights(closure.first), _list_typical_weights(closure.second))
    combined = (combine_weights(None, *arguments) for arguments in itertools.product(*branches, factors))
    return list({tuple(weights.values()): weights for weights in combined}.values())[:_MAX_COMBINATIONS]


def has_glass(closure: Closure) -> bool:
    """Estimate, without rendering, whether any part of a surface is glass. No pixel's label depends on this."""
    return any(classify_weights(None, weights).is_glass for weights in _list_typical_weights(closure))


def is_transparent(obj: bpy.types.Object) -> bool:
    """Estimate whether any of an object's materials has glass, unless its `OVERRIDE` property decides."""
    if override := obj.get(OVERRIDE_PROPERTY):
        return override == TRANSPARENT
    return any(has_glass(parse_material(slot.material)) for slot in obj.material_slots if slot.material)
