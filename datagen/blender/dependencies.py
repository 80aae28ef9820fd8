"""The data-blocks and external files that a render depends on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import bpy

from .evaluation import inspect_render_scene
from .images import get_size

_FileBlock = bpy.types.Image | bpy.types.VectorFont | bpy.types.Volume | bpy.types.CacheFile
_FILE_TYPES = {"IMAGE": "texture", "FONT": "font", "VOLUME": "volume", "CACHEFILE": "cache"}


@dataclass
class Dependencies:
    files: set[str] = field(default_factory=set)  # Absolute paths of the files that exist.
    missing: set[str] = field(default_factory=set)  # A description of each file or data-block that is not available.

    def add_file(self, kind: str, path: Path) -> None:
        if path.is_file():
            self.files.add(str(path.resolve()))
        else:
            self.missing.add(f"{kind} {path.resolve()}")


def _affects_render(user: bpy.types.ID, block: bpy.types.ID) -> bool:
    """Return False for a reference from `user` to `block` that no pixel depends on."""
    if block.id_type == "SCENE" or isinstance(block, bpy.types.CompositorNodeTree):
        return False
    if block.id_type != "IMAGE":
        return True
    if user.id_type == "CAMERA" or (isinstance(user, bpy.types.Object) and user.data == block):  # A reference image.
        return False
    tree = getattr(user, "node_tree", user)
    nodes = [node for node in getattr(tree, "nodes", ()) if getattr(node, "image", None) == block]
    return not nodes or any(output.is_linked and not node.mute for node in nodes for output in node.outputs)


def find_used_blocks(roots: Iterable[bpy.types.ID]) -> set[bpy.types.ID]:
    """Return `roots` and the data-blocks that they use, directly or not."""
    references = defaultdict(list)
    for block, users in bpy.data.user_map().items():
        for user in users:
            references[user].append(block)
    used = set(roots)
    pending = list(used)
    while pending:
        user = pending.pop()
        found = {block for block in references[user] if block not in used and _affects_render(user, block)}
        used |= found
        pending += found
    return used


def find_rendered_blocks(scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer) -> set[bpy.types.ID]:
    """Return the data-blocks that a render of `view_layer` uses."""
    objects = set[bpy.types.ID](bpy.data.objects)

    def list_roots(depsgraph: bpy.types.Depsgraph) -> set[bpy.types.ID]:
        return objects.intersection(block.original for block in depsgraph.ids)

    overrides = (scene.world, view_layer.material_override, getattr(view_layer, "world_override", None))
    roots = [*inspect_render_scene(scene, view_layer, list_roots), *filter(None, overrides)]
    return {scene, *scene.collection.children_recursive, *find_used_blocks(roots)}


def _resolve_library_path(library: bpy.types.Library) -> Path:
    """The path of an indirectly linked library may be relative to the open file or to the library that links it."""
    candidates = [Path(bpy.path.abspath(library.filepath))]
    if library.parent:
        start = str(_resolve_library_path(library.parent).parent)
        candidates.append(Path(bpy.path.abspath(library.filepath, start=start)))
    return next(filter(Path.is_file, candidates), candidates[0])


def _iterate_file_paths(block: _FileBlock) -> Iterator[Path]:
    is_image = block.id_type == "IMAGE"
    if getattr(block, "packed_file", None) or block.filepath in ("", "<builtin>"):
        return
    if is_image and block.source in ("GENERATED", "VIEWER"):
        return
    start = str(_resolve_library_path(block.library).parent) if block.library else None
    path = bpy.path.abspath(block.filepath.replace("\\", "/"), start=start)
    if not is_image or block.source != "TILED":
        yield Path(path)
        return
    for tile in block.tiles:
        row, column = divmod(tile.number - 1001, 10)
        yield Path(path.replace("<UDIM>", str(tile.number)).replace("<UVTILE>", f"u{column + 1}_v{row + 1}"))


def _is_damaged(image: bpy.types.Image) -> bool:
    if image.source != "FILE":
        return False
    was_loaded = image.has_data
    has_pixels = get_size(image)[0] > 0
    if not was_loaded:
        image.buffers_free()
    return not has_pixels


def find_dependencies(blocks: Iterable[bpy.types.ID]) -> Dependencies:
    dependencies = Dependencies()
    for block in blocks:
        library = block.library
        if library and not library.packed_file and not getattr(block, "is_linked_packed", False):
            path = _resolve_library_path(library)
            dependencies.add_file("library", path)
            if block.is_missing and path.is_file():
                dependencies.missing.add(f"{block.id_type.lower()} '{block.name}' in the library {path.resolve()}")
        if isinstance(block, _FileBlock):
            for path in _iterate_file_paths(block):
                dependencies.add_file(_FILE_TYPES[block.id_type], path)
                if path.is_file() and isinstance(block, bpy.types.Image) and _is_damaged(block):
                    dependencies.missing.add(f"texture {path.resolve()} (damaged or not an image)")
    return dependencies
