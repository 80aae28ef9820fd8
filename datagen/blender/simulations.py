"""Finding simulations whose result at a frame depends on which frames Blender evaluated before it."""

from collections.abc import Iterable

import bpy


def _list_point_caches(obj: bpy.types.Object) -> list[tuple[str, bpy.types.PointCache]]:
    caches = []
    for modifier in obj.modifiers:
        owner: object = modifier
        if isinstance(modifier, bpy.types.ParticleSystemModifier):
            system = modifier.particle_system
            is_dynamic = (
                system.use_hair_dynamics if system.settings.type == "HAIR" else system.settings.physics_type != "NO"
            )
            owner = system if is_dynamic else None
        if modifier.show_render and (cache := getattr(owner, "point_cache", None)):
            caches.append((f"simulation '{modifier.name}' of '{obj.name}'", cache))
    return caches


def list_unbaked_simulations(scene: bpy.types.Scene, blocks: Iterable[bpy.types.ID]) -> list[str]:
    """Describe the rigid body, cloth, soft body and particle simulations among `blocks` that have no bake."""
    objects = [block for block in blocks if isinstance(block, bpy.types.Object)]
    caches = [entry for obj in objects for entry in _list_point_caches(obj)]
    world = scene.rigidbody_world
    bodies = [obj.rigid_body for obj in objects if obj.rigid_body]
    if world and world.enabled and any(body.type == "ACTIVE" and body.enabled for body in bodies):
        caches.append(("rigid body simulation", world.point_cache))
    return [f"bake of the {description}" for description, cache in caches if not cache.is_baked]
