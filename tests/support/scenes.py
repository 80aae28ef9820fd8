"""Builders of small Blender scenes, as a user would model them."""

import functools

import bpy
import numpy as np
from mathutils import Vector

from datagen.blender.compat import reset_node_tree
from datagen.blender.nodes import add_node, mix_shaders, set_input

_RUNTIME_PROPERTIES = ("rna_type", "depsgraph", "original", "session_uid", "preview", "shading", "is_library_indirect")


def create_named_material(kind):
    material = bpy.data.materials.new(kind)
    tree = reset_node_tree(material)
    tree.links.new(add_named_shader(tree, kind), tree.nodes.new("ShaderNodeOutputMaterial").inputs["Surface"])
    return material


def add_named_shader(tree, kind):
    if kind == "group":
        return wrap_in_group(tree, lambda group: add_named_shader(group, "glass"))
    return {
        "diffuse": lambda: add_node(tree, "BsdfDiffuse")[0],
        "glass": lambda: add_node(tree, "BsdfGlass", {"Roughness": 0})[0],
        "principled": lambda: add_node(tree, "BsdfPrincipled", {"Transmission Weight": 1})[0],
        "alpha": lambda: add_node(tree, "BsdfPrincipled", {"Alpha": 0.2})[0],
        "transparent": lambda: add_node(tree, "BsdfTransparent", {"Color": (0.8, 0.9, 1, 1)})[0],
        "fresnel": lambda: mix_shaders(
            tree,
            add_node(tree, "Fresnel")[0],
            add_node(tree, "BsdfTransparent")[0],
            add_node(tree, "BsdfAnisotropic")[0],
        ),
        "bump": lambda: add_node(
            tree, "BsdfDiffuse", {"Normal": add_node(tree, "Bump", {"Height": add_node(tree, "TexNoise")[0]})[0]}
        )[0],
        "leaf": lambda: add_node(tree, "BsdfPrincipled", {"Alpha": add_node(tree, "TexChecker", {"Scale": 2})[1]})[0],
    }[kind]()


@functools.cache
def _compute_unit_sphere(segments):
    """Return the vertices and faces of Blender's UV sphere, whose operator takes a second for 256 segments."""
    bpy.ops.mesh.primitive_uv_sphere_add(segments=segments, ring_count=segments // 2)
    mesh = bpy.context.object.data
    vertices = np.array([vertex.co for vertex in mesh.vertices])
    faces = [face.vertices[:] for face in mesh.polygons]
    bpy.data.meshes.remove(mesh)
    return vertices, faces


def add_sphere(kind="diffuse", location=(0, 0, 0), radius=1, segments=256):
    """Add a smooth-shaded UV sphere, and make it the active object."""
    vertices, faces = _compute_unit_sphere(segments)
    bpy.ops.object.add(type="MESH", location=location)
    sphere = bpy.context.object
    sphere.name = "Sphere"
    sphere.data.from_pydata((radius * vertices).tolist(), [], faces, shade_flat=False)
    sphere.data.materials.append(create_named_material(kind))
    return sphere


def add_white_world(scene):
    scene.world = bpy.data.worlds.new("White")
    tree = reset_node_tree(scene.world)
    add_node(tree, "OutputWorld", {"Surface": add_node(tree, "Background", {"Color": (1, 1, 1, 1)})[0]})
    scene.view_settings.view_transform = "Standard"


def compute_camera_rays(scene, width, height):
    """Return world-space ray origins and directions, from Blender's own view frame, and the camera's rotation."""
    bpy.context.view_layer.update()
    matrix = scene.camera.matrix_world.normalized()
    top_right, _, bottom_left, top_left = (np.array(corner) for corner in scene.camera.data.view_frame(scene=scene))
    u, v = np.meshgrid((np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height)
    on_frame = top_left + u[..., None] * (top_right - top_left) + v[..., None] * (bottom_left - top_left)
    rotation = np.array(matrix.to_3x3())
    position = np.array(matrix @ Vector())
    if scene.camera.data.type == "ORTHO":
        return (
            (on_frame * (1, 1, 0)) @ rotation.T + position,
            np.broadcast_to(-rotation[:, 2], on_frame.shape),
            rotation,
        )
    return position, (on_frame / -on_frame[..., 2:]) @ rotation.T, rotation


def snapshot_scene_state():
    """Return the value of every scalar or pointer property of the scenes and their contents, by path."""
    state = {}

    def record_properties(path, struct, depth):
        for prop in struct.bl_rna.properties:
            value = getattr(struct, prop.identifier, None)
            if prop.identifier in _RUNTIME_PROPERTIES or prop.type == "COLLECTION":
                continue
            if prop.type != "POINTER":
                state[f"{path}.{prop.identifier}"] = repr(
                    np.array(value).tolist() if getattr(prop, "is_array", 0) else value
                )
            elif isinstance(value, bpy.types.ID) or value is None:
                state[f"{path}.{prop.identifier}"] = getattr(value, "name", None)
            elif depth:
                record_properties(f"{path}.{prop.identifier}", value, depth - 1)

    bpy.context.view_layer.update()
    for kind in ("scenes", "objects", "materials", "meshes", "cameras", "worlds", "node_groups"):
        for block in getattr(bpy.data, kind):
            record_properties(f"{kind}[{block.name}]", block, 2)
            for index, slot in enumerate([*getattr(block, "material_slots", ()), *getattr(block, "view_layers", ())]):
                record_properties(f"{kind}[{block.name}][{index}]", slot, 1)
    return state


def create_custom_material(build_shader):
    """Return a material whose surface is the shader that `build_shader(tree)` returns."""
    material = bpy.data.materials.new("Material")
    tree = reset_node_tree(material)
    add_node(tree, "OutputMaterial", {"Surface": build_shader(tree)})
    return material


def add_quad(material=None, location=(0, 0, 0), size=2, name="Quad", facing=1):
    """Add a square whose front faces -y, or +y if `facing` is -1."""
    bpy.ops.mesh.primitive_plane_add(size=size, location=location, rotation=(facing * np.pi / 2, 0, 0))
    quad = bpy.context.object
    quad.name = name
    if material:
        quad.data.materials.append(material)
    return quad


def add_alpha_texture(tree, alpha):
    """Add an Image Texture node with the H x W values `alpha`, bottom row first, and return its outputs."""
    height, width = alpha.shape
    image = bpy.data.images.new("Alpha", width, height, alpha=True)
    image.pixels.foreach_set(np.dstack([np.full((height, width, 3), 0.5), alpha]).astype(np.float32).ravel())
    image.pack()
    return add_node(tree, "TexImage", image=image, extension="EXTEND")


def wrap_in_group(tree, build_shader):
    """Return a shader of `tree` that comes from `build_shader` inside a new node group."""
    group = bpy.data.node_groups.new("Group", "ShaderNodeTree")
    group.interface.new_socket("Shader", in_out="OUTPUT", socket_type="NodeSocketShader")
    group.links.new(build_shader(group), group.nodes.new("NodeGroupOutput").inputs[0])
    return add_node(tree, "Group", node_tree=group)[0]


def add_geometry_nodes(obj, build_geometry):
    """Add a modifier whose result is `build_geometry(add_geometry_node, input_geometry)`."""
    tree = bpy.data.node_groups.new("Nodes", "GeometryNodeTree")
    for direction in ("INPUT", "OUTPUT"):
        tree.interface.new_socket("Geometry", in_out=direction, socket_type="NodeSocketGeometry")

    def add_geometry_node(kind, inputs):
        node = tree.nodes.new(f"GeometryNode{kind}")
        for name, value in inputs.items():
            set_input(tree, node.inputs[name], value)
        return node.outputs

    result = build_geometry(add_geometry_node, tree.nodes.new("NodeGroupInput").outputs[0])
    tree.links.new(result, tree.nodes.new("NodeGroupOutput").inputs[0])
    obj.modifiers.new("Nodes", "NODES").node_group = tree


def relink_from_library(obj, path):
    """Move `obj` to the library `path`, and return the linked object that replaces it in the scene."""
    name = obj.name
    bpy.data.libraries.write(str(path), {obj})
    bpy.data.objects.remove(obj)
    with bpy.data.libraries.load(str(path), link=True) as (_, target):
        target.objects = [name]
    bpy.context.scene.collection.objects.link(target.objects[0])
    return target.objects[0]
