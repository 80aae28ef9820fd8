"""The plan of one scene, which depends only on the recipe, the assets and the scene's index."""

import dataclasses
from collections.abc import Sequence

from ..asset_library import AssetLibrary
from ..recipe import Recipe
from ..seeds import create_rng, draw_event
from ..shapes.family import GLASS_GROUPS, Role
from .environments import ENVIRONMENT_PLANNERS
from .lighting import sample_lighting
from .material_sampling import MaterialSampler
from .object_placement import MeshLoader, ObjectPlacer
from .schema import MaterialSpec, ObjectSpec, ScenePlan

CLAY = MaterialSpec("clay", (0.8, 0.8, 0.8))


def plan_scene(
    recipe: Recipe, scene_index: int, library: AssetLibrary, load_mesh: MeshLoader | None = None
) -> ScenePlan:
    """Return the scene's objects and lighting. Without `load_mesh`, the meshes of `library` are not used."""
    rng = create_rng(recipe.seed, scene_index, "objects")
    weights = dataclasses.asdict(recipe.stages)
    environment = rng.choices(list(weights), list(weights.values()))[0]
    material_sampler = _create_material_sampler(recipe, scene_index, library, "looks")
    layout = ENVIRONMENT_PLANNERS[environment](ObjectPlacer(rng, recipe, library, material_sampler, load_mesh))
    light_rng = create_rng(recipe.seed, scene_index, "light")
    lighting = sample_lighting(light_rng, recipe, environment, layout.room, library.hdris)
    lighting = dataclasses.replace(lighting, caustics=material_sampler.true_shadows)
    return ScenePlan(environment, layout.objects, lighting, layout.bin_size, layout.room)


def plan_scattered_objects(
    recipe: Recipe, scene_index: int, library: AssetLibrary, load_mesh: MeshLoader | None = None
) -> list[ObjectSpec]:
    """Return the objects that fall onto the recipe's `surface`. They have their initial rotations, but no positions."""
    rng = create_rng(recipe.seed, scene_index, "objects")
    material_sampler = _create_material_sampler(recipe, scene_index, library, "looks")
    placer = ObjectPlacer(rng, recipe, library, material_sampler, load_mesh)
    upright = recipe.scatter.upright
    clutter = placer.create_dynamic_objects(("clutter",), recipe.objects.clutter, upright_probability=upright)
    return clutter + placer.create_dynamic_objects(GLASS_GROUPS, recipe.objects.glass, upright_probability=upright)


def sample_changed_materials(
    recipe: Recipe, scene_index: int, library: AssetLibrary, roles: Sequence[Role]
) -> list[MaterialSpec] | None:
    """Return a material of the variant `changed` for each of `roles`, or None if the variant is clay in this scene."""
    sampler = _create_material_sampler(recipe, scene_index, library, "changed")
    if sampler.rng.random() < recipe.materials.clay:
        return None
    return [sampler.sample_changed_material(role) for role in roles]


def has_caustics(recipe: Recipe, scene_index: int) -> bool:
    """Return whether `light.caustics` selects this scene. It never selects a .blend that is rendered as it is."""
    has_planned_objects = bool(recipe.surface) or not recipe.blend
    return has_planned_objects and draw_event(create_rng(recipe.seed, scene_index, "caustics"), recipe.light.caustics)


def _create_material_sampler(recipe: Recipe, scene_index: int, library: AssetLibrary, purpose: str) -> MaterialSampler:
    true_shadows = draw_event(create_rng(recipe.seed, scene_index, "shadows"), recipe.light.true_shadows)
    true_shadows |= has_caustics(recipe, scene_index)
    return MaterialSampler(create_rng(recipe.seed, scene_index, purpose), recipe, library.textures, true_shadows)
