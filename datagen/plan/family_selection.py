"""Which families of shapes a recipe draws from."""

from random import Random

from transnormal2_core.errors import UserError, make_unknown_name_error

from ..recipe import Recipe
from ..seeds import draw_event
from ..shapes.family import FURNITURE_GROUPS, GLASS_GROUPS, TRANSPARENT_GROUPS, FamilyGroup
from ..shapes.registry import list_family_names, load_families


def _expand_group_names(names: tuple[str, ...]) -> set[str]:
    """Return the families that `names` lists by their own name or by their group's. Raise for an unknown name."""
    families = load_families()
    known_names = {*families, *(family.group for family in families.values())}
    for name in names:
        if name not in known_names:
            raise make_unknown_name_error("family", name, sorted(known_names))
    return {name for name, family in families.items() if name in names or family.group in names}


def get_allowed_families(recipe: Recipe, *groups: FamilyGroup) -> list[str]:
    """Return the names of the families of `groups` that the recipe allows, each repeated by its weight.

    `objects.families` restricts transparent groups only, and a family of the group "optional" must be listed there.
    """
    families = load_families()
    requested = _expand_group_names(recipe.objects.families)
    excluded = _expand_group_names(recipe.objects.exclude)
    names = [name for name in list_family_names(*groups) if name not in excluded]
    if requested and groups[0] in TRANSPARENT_GROUPS:
        names = [name for name in names if name in requested]
    else:
        names = [name for name in names if families[name].group != "optional"]
    return [name for name in names for _ in range(families[name].weight)]


def check_families(recipe: Recipe) -> None:
    """Raise if the recipe names an unknown family, or allows no transparent one."""
    if not get_allowed_families(recipe, *TRANSPARENT_GROUPS):
        raise UserError("'objects.families' and 'objects.exclude' leave no transparent family.")


def sample_candidate_families(rng: Random, recipe: Recipe, groups: tuple[FamilyGroup, ...]) -> list[str]:
    """Return the names of the families that the next object of `groups` is drawn from."""
    is_glass = groups[0] in TRANSPARENT_GROUPS
    if is_glass and recipe.objects.families:
        groups = (*groups, *(group for group in TRANSPARENT_GROUPS if group not in GLASS_GROUPS))
    elif groups[0] not in FURNITURE_GROUPS and draw_event(rng, recipe.objects.freeform):
        freeform_groups: tuple[FamilyGroup, ...] = ("freeform",) if is_glass else ("ornament", "freeform")
        if names := get_allowed_families(recipe, *freeform_groups):
            return names
    names = get_allowed_families(recipe, *groups)
    return get_allowed_families(recipe, *TRANSPARENT_GROUPS) if is_glass and not names else names
