"""A material's surface as an expression: which kinds of closure a camera ray meets, and with which weights.

Only the shader sockets are interpreted here. The factors that weight them stay node outputs, for Cycles to evaluate
at each pixel.
"""

from dataclasses import dataclass
from enum import Enum, auto

import bpy

from . import masks
from .nodes import MATH_FUNCTIONS
from .shader_graph import SocketPath, find_source, find_upstream_outputs

_VIEW_DEPENDENT_TYPES = frozenset({"FRESNEL", "LAYER_WEIGHT"})
_THRESHOLD_OPERATIONS = ("GREATER_THAN", "LESS_THAN", "COMPARE", "ROUND", "CEIL", "FLOOR")
_MAX_MATH_DEPTH = 6  # Shared subexpressions are expanded, so deeper Math nodes are left to Cycles as they are.


class Lobe(Enum):
    TRANSPARENT = auto()  # The ray continues unchanged.
    REFRACTIVE = auto()
    OPAQUE = auto()
    HOLDOUT = auto()
    EMPTY = auto()  # The ray is absorbed.


@dataclass(frozen=True)
class ViewDependent:
    """A factor that varies with the viewing angle. Labels use one intermediate value, so that they do not."""

    value: float = 0.25


@dataclass(frozen=True)
class Sampled:
    output: SocketPath
    distribution: masks.ValueDistribution


@dataclass(frozen=True)
class Operation:
    name: str  # A Math node's operation.
    operands: tuple["Factor", ...]


Factor = float | ViewDependent | Sampled | Operation


@dataclass(frozen=True)
class Mix:
    factor: Factor
    first: "Closure"
    second: "Closure"


@dataclass(frozen=True)
class Sum:
    first: "Closure"
    second: "Closure"


Closure = Lobe | Mix | Sum


def _read_constant(socket: bpy.types.NodeSocket) -> float:
    value = getattr(socket, "default_value", 0.0)
    return float(value) if isinstance(value, int | float) else sum(value[:3]) / 3


def _create_operation(name: str, operands: tuple[Factor, ...]) -> Factor:
    if any(isinstance(operand, Sampled | Operation) for operand in operands):
        return Operation(name, operands)
    is_constant = all(isinstance(operand, float) for operand in operands)
    if name not in MATH_FUNCTIONS:
        return Operation(name, operands) if is_constant else ViewDependent()
    results = {
        float(MATH_FUNCTIONS[name](*(operand if isinstance(operand, float) else value for operand in operands)))
        for value in (0.0, 0.5, 1.0)
    }
    return results.pop() if len(results) == 1 else ViewDependent()


def _parse_factor(path: SocketPath, depth: int = 0, is_thresholded: bool = False) -> Factor:
    """`is_thresholded` is set below a comparison, whose own threshold then decides where a mask's edge is."""
    source = find_source(path)
    socket = source.socket
    node = socket.node
    if not socket.is_output or node.type in ("VALUE", "RGB"):
        return _read_constant(socket)
    if node.type == "LIGHT_PATH" and socket.identifier not in ("Ray Length", "Transparent Depth"):
        return float(socket.identifier == "Is Camera Ray")
    if node.type == "MATH" and depth < _MAX_MATH_DEPTH:
        inputs = [SocketPath(operand, source.groups) for operand in node.inputs if operand.enabled]
        is_thresholded |= node.operation in _THRESHOLD_OPERATIONS
        operands = tuple(_parse_factor(operand, depth + 1, is_thresholded) for operand in inputs)
        result = _create_operation(node.operation, operands)
        if node.use_clamp:
            return _create_operation("MINIMUM", (_create_operation("MAXIMUM", (result, 0.0)), 1.0))
        return result
    types = {output.socket.node.type for output in find_upstream_outputs(source, _VIEW_DEPENDENT_TYPES)}
    if types.isdisjoint(_VIEW_DEPENDENT_TYPES):
        return Sampled(source, masks.ValueDistribution() if is_thresholded else masks.describe_output(source))
    if any(name.startswith("TEX_") or name == "LIGHT_PATH" for name in types):
        return Sampled(source, masks.ValueDistribution(typical_values=(0.5,)))
    return ViewDependent()


def _create_mix(factor_input: SocketPath, first: Closure, second: Closure) -> Closure:
    if first == second:
        return first
    factor = _parse_factor(factor_input)
    if isinstance(factor, float) and not 0 < factor < 1:
        return first if factor <= 0 else second
    return Mix(factor, first, second)


def parse_closure(path: SocketPath) -> Closure:
    """Return the expression for the shader that is linked to the input `path`."""
    source = find_source(path)
    if not source.socket.is_output:
        return Lobe.EMPTY
    if source.socket.type != "SHADER":  # A colour in place of a shader is emitted.
        return Lobe.OPAQUE
    get_input = source.get_input
    match source.socket.node.type:
        case "MIX_SHADER":
            return _create_mix(get_input(0), parse_closure(get_input(1)), parse_closure(get_input(2)))
        case "ADD_SHADER":
            return Sum(parse_closure(get_input(0)), parse_closure(get_input(1)))
        case "BSDF_PRINCIPLED":
            dielectric = _create_mix(get_input("Transmission Weight"), Lobe.OPAQUE, Lobe.REFRACTIVE)
            surface = _create_mix(get_input("Metallic"), dielectric, Lobe.OPAQUE)
            return _create_mix(get_input("Alpha"), Lobe.TRANSPARENT, surface)
        case "EEVEE_SPECULAR":
            return _create_mix(get_input("Transparency"), Lobe.OPAQUE, Lobe.TRANSPARENT)
        case "BSDF_TRANSPARENT":
            return _create_mix(get_input("Color"), Lobe.EMPTY, Lobe.TRANSPARENT)
        case "EMISSION":
            return _create_mix(get_input("Strength"), Lobe.EMPTY, Lobe.OPAQUE)
        case "BSDF_GLASS" | "BSDF_REFRACTION" | "BSDF_RAY_PORTAL":
            return Lobe.REFRACTIVE
        case "HOLDOUT":
            return Lobe.HOLDOUT
    return Lobe.OPAQUE
