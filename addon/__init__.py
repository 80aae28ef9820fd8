"""TransNormal-2 for Blender: the panels, and the clients of the worker processes that do their work."""

from types import ModuleType

import bpy


def _import_modules() -> tuple[ModuleType, ...]:
    """Return the modules that define `CLASSES`, or `register` and `unregister`, in the order of registration."""
    # The bpy module, unlike the Blender program, hides OpenImageIO until this call.
    if not bpy.app.binary_path and hasattr(bpy.utils, "expose_bundled_modules"):
        bpy.utils.expose_bundled_modules()

    from . import jobs, preferences, properties, worker_client
    from .create import operators as create_operators
    from .create import panels as create_panels
    from .estimate import live, overlay, snapshot_cache
    from .estimate import operators as estimate_operators
    from .estimate import panels as estimate_panels
    from .generate import operators as generate_operators
    from .generate import panels as generate_panels
    from .generate import thumbnail

    return (
        properties,
        worker_client,
        thumbnail,
        jobs,
        preferences,
        estimate_operators,
        overlay,
        live,
        snapshot_cache,
        estimate_panels,
        create_operators,
        create_panels,
        generate_operators,
        generate_panels,
    )


def register() -> None:
    for module in _import_modules():
        for cls in getattr(module, "CLASSES", ()):
            bpy.utils.register_class(cls)
        if hasattr(module, "register"):
            module.register()


def unregister() -> None:
    for module in reversed(_import_modules()):
        if hasattr(module, "unregister"):
            module.unregister()
        for cls in reversed(getattr(module, "CLASSES", ())):
            bpy.utils.unregister_class(cls)
