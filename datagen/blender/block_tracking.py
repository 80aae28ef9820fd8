"""Finding the data-blocks that an import adds to `bpy.data`."""

import contextlib
from collections.abc import Iterator

import bpy


def _list_blocks() -> set[bpy.types.ID]:
    # Blender creates the Render Result image at the first render, and owns it.
    return {block for block in bpy.data.user_map() if getattr(block, "type", "") != "RENDER_RESULT"}


@contextlib.contextmanager
def track_new_blocks() -> Iterator[set[bpy.types.ID]]:
    """Yield a set that, after the `with` block returns or raises, holds the data-blocks that it created."""
    existing_blocks = _list_blocks()
    new_blocks: set[bpy.types.ID] = set()
    try:
        yield new_blocks
    finally:
        new_blocks |= _list_blocks() - existing_blocks
