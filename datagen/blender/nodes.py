"""Functions that add nodes to a shader graph and return their outputs."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

import bpy

Scalar: TypeAlias = float | bpy.types.NodeSocket  # A constant, or an output that carries one number.
InputValue: TypeAlias = Scalar | Iterable[float]  # Also a constant vector or colour.

MATH_FUNCTIONS: dict[str, Callable[..., float]] = {
    "ADD": operator.add,
    "SUBTRACT": operator.sub,
    "MULTIPLY": operator.mul,
    "MINIMUM": min,
    "MAXIMUM": max,
    "GREATER_THAN": operator.gt,
    "LESS_THAN": operator.lt,
}


def set_input(tree: bpy.types.ShaderNodeTree, socket: bpy.types.NodeSocket, value: InputValue) -> None:
    """Link `value` to the input `socket` if it is an output, and otherwise make it the input's constant."""
    if isinstance(value, bpy.types.NodeSocket):
        tree.links.new(value, socket)
    else:
        socket.default_value = value  # type: ignore[attr-defined]


def add_node(
    tree: bpy.types.ShaderNodeTree,
    node_type: str,
    inputs: Mapping[str | int, InputValue] | None = None,
    **properties: object,
) -> bpy.types.NodeOutputs:
    """Add a `ShaderNode<node_type>` and return its outputs. The keys of `inputs` are socket names or indices."""
    node = tree.nodes.new(f"ShaderNode{node_type}")
    for name, value in properties.items():
        setattr(node, name, value)
    for key, input_value in (inputs or {}).items():
        set_input(tree, node.inputs[key], input_value)
    return node.outputs


def add_math(tree: bpy.types.ShaderNodeTree, operation: str, *values: Scalar) -> bpy.types.NodeSocket:
    return add_node(tree, "Math", dict(enumerate(values)), operation=operation)[0]


def fold_math(tree: bpy.types.ShaderNodeTree | None, operation: str, *values: Scalar) -> Scalar:
    """Like `add_math`, but return a float or an existing socket where the result needs no node.

    `tree` may be None if all `values` are floats.
    """
    constants = [value for value in values if isinstance(value, float)]
    if operation in MATH_FUNCTIONS and len(constants) == len(values):
        return float(MATH_FUNCTIONS[operation](*values))
    if operation == "MULTIPLY" and constants == [0.0]:
        return 0.0
    if (operation, constants) in (("MULTIPLY", [1.0]), ("ADD", [0.0])):
        return next(value for value in values if not isinstance(value, float))
    assert tree is not None
    return add_math(tree, operation, *values)


def add_vector_math(tree: bpy.types.ShaderNodeTree, operation: str, *values: InputValue) -> bpy.types.NodeSocket:
    outputs = add_node(tree, "VectorMath", dict(enumerate(values)), operation=operation)
    return outputs["Value" if operation == "DOT_PRODUCT" else "Vector"]


def mix_shaders(
    tree: bpy.types.ShaderNodeTree, factor: Scalar, first: bpy.types.NodeSocket, second: bpy.types.NodeSocket
) -> bpy.types.NodeSocket:
    return add_node(tree, "MixShader", {0: factor, 1: first, 2: second})[0]


def select_shader(
    tree: bpy.types.ShaderNodeTree, condition: Scalar, if_false: bpy.types.NodeSocket, if_true: bpy.types.NodeSocket
) -> bpy.types.NodeSocket:
    """Return one of two shaders by `condition`, which is 0.0, 1.0 or a socket that carries those values."""
    if isinstance(condition, float):
        return if_true if condition else if_false
    return mix_shaders(tree, condition, if_false, if_true)
