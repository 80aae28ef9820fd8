"""Traversing and temporarily editing a shader node graph, across node groups."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple, cast

import bpy

from .compat import ShaderTarget
from .undo_stack import UndoStack

GroupPath = tuple[bpy.types.ShaderNodeGroup, ...]  # The group nodes that contain a node, outermost first.


class SocketPath(NamedTuple):
    socket: bpy.types.NodeSocket
    groups: GroupPath = ()

    def get_input(self, key: str | int) -> "SocketPath":
        """Return an input of this socket's node."""
        return SocketPath(self.socket.node.inputs[key], self.groups)


def get_owner_tree(member: bpy.types.Node | bpy.types.NodeSocket) -> bpy.types.ShaderNodeTree:
    return cast(bpy.types.ShaderNodeTree, member.id_data)


def iterate_nodes(tree: bpy.types.ShaderNodeTree, groups: GroupPath = ()) -> Iterator[tuple[bpy.types.Node, GroupPath]]:
    """Yield each node of `tree` and of its nested groups, with the group nodes that contain it."""
    for node in tree.nodes:
        yield node, groups
        if group_tree := getattr(node, "node_tree", None):  # Add-ons define group nodes of other classes.
            yield from iterate_nodes(group_tree, (*groups, cast(bpy.types.ShaderNodeGroup, node)))


def find_surface_input(tree: bpy.types.ShaderNodeTree, target: ShaderTarget) -> SocketPath | None:
    """Return the Surface input of the Material Output that the engine `target` renders."""
    if output := tree.get_output_node(target):
        return SocketPath(output.inputs["Surface"])
    for node, groups in iterate_nodes(tree):
        if node.type == "OUTPUT_MATERIAL" and node == node.id_data.get_output_node(target):
            return SocketPath(node.inputs["Surface"], groups)
    return None


def _find_group_output(tree: bpy.types.ShaderNodeTree) -> bpy.types.Node | None:
    return next(
        (node for node in tree.nodes if isinstance(node, bpy.types.NodeGroupOutput) and node.is_active_output), None
    )


def _match_sockets(sockets: Iterable[bpy.types.NodeSocket], identifier: str) -> list[bpy.types.NodeSocket]:
    return [socket for socket in sockets if socket.identifier == identifier]


def find_source(path: SocketPath) -> SocketPath:
    """Follow an input through reroutes, muted nodes and groups, to a node's output or to an unlinked input."""
    socket, groups = path
    while link := next((link for link in socket.links if link.is_valid and not link.is_muted), None):
        node = link.from_node
        output = cast(bpy.types.NodeSocket, link.from_socket)
        next_groups = groups
        if node.mute:
            inputs = [
                inner.from_socket for inner in node.internal_links if inner.to_socket == output and inner.from_socket
            ]
        elif node.type == "REROUTE":
            inputs = list(node.inputs)
        elif hasattr(node, "node_tree"):
            group_output = node.node_tree and _find_group_output(node.node_tree)
            inputs = _match_sockets(group_output.inputs, output.identifier) if group_output else []
            next_groups = (*groups, cast(bpy.types.ShaderNodeGroup, node))
        elif node.type == "GROUP_INPUT" and groups:
            inputs = _match_sockets(groups[-1].inputs, output.identifier)
            next_groups = groups[:-1]
        elif node.type == "MENU_SWITCH":
            selection = getattr(find_source(SocketPath(node.inputs[0], groups)).socket, "default_value", None)
            inputs = [item for item in node.inputs[1:] if item.name == selection]
            if not inputs or output != node.outputs[0]:
                return SocketPath(output, groups)
        else:
            return SocketPath(output, groups)
        if not inputs:
            break
        socket = inputs[0]
        groups = next_groups
    return SocketPath(socket, groups)


def find_upstream_outputs(output: SocketPath, terminal_types: Collection[str] = ()) -> set[SocketPath]:
    """Return `output` and every output that it depends on, without the inputs of nodes of `terminal_types`."""
    visited = {output}
    pending = [output]
    while pending:
        socket, groups = pending.pop()
        if socket.node.type in terminal_types:
            continue
        for node_input in socket.node.inputs:
            source = find_source(SocketPath(node_input, groups))
            if source.socket.is_output and source not in visited:
                visited.add(source)
                pending.append(source)
    return visited


def remove_new_nodes_on_exit(undo_stack: UndoStack, tree: bpy.types.ShaderNodeTree) -> None:
    """Delete the nodes that are added to `tree` from now on when `undo_stack` closes."""
    names = {node.name for node in tree.nodes}

    def remove_new_nodes() -> None:
        for node in [node for node in tree.nodes if node.name not in names]:
            tree.nodes.remove(node)

    undo_stack.callback(remove_new_nodes)


def expose_output(
    undo_stack: UndoStack, output: SocketPath, socket_type: str = "NodeSocketFloat"
) -> bpy.types.NodeSocket:
    """Return a socket of the outermost tree that carries `output`, by adding an output to each enclosing group."""
    socket = output.socket
    for group in reversed(output.groups):
        tree = group.node_tree
        assert tree is not None and tree.interface is not None
        item = tree.interface.new_socket("Label", in_out="OUTPUT", socket_type=socket_type)  # type: ignore[arg-type]
        undo_stack.remove_on_exit(tree.interface, item)
        group_output = _find_group_output(tree) or undo_stack.remove_on_exit(
            tree.nodes, tree.nodes.new("NodeGroupOutput")
        )
        tree.links.new(socket, _match_sockets(group_output.inputs, item.identifier)[0])
        socket = _match_sockets(group.outputs, item.identifier)[0]
    return socket
