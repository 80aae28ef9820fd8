"""Finding the families that the modules of this package declare."""

import functools
import importlib
import pkgutil
from collections.abc import Mapping

from .. import shapes
from .family import Family, FamilyGroup


@functools.cache
def load_families() -> Mapping[str, Family]:
    """Import the modules of this package, and return their families by name, in alphabetical order."""
    families: dict[str, Family] = {}
    for module_info in pkgutil.iter_modules(shapes.__path__):
        module = importlib.import_module(f"{shapes.__name__}.{module_info.name}")
        for value in vars(module).values():
            if isinstance(value, Family) and families.setdefault(name := value.make.__name__, value) is not value:
                raise ValueError(f"{module.__name__} and {families[name].make.__module__} both declare '{name}'.")
    return dict(sorted(families.items()))


def list_family_names(*groups: FamilyGroup) -> tuple[str, ...]:
    """Return the names of the families of `groups`, in alphabetical order."""
    return tuple(name for name, family in load_families().items() if family.group in groups)
