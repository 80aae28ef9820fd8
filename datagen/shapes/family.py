"""A family is a function that makes random shapes of one kind. This module defines what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Literal

from .mesh import Mesh

# What a part is for, which decides its material. A "surface" is the top of a table, and "opaque" is any clutter.
Role = Literal[
    "glass", "liquid", "label", "cap", "opaque", "metal", "wood", "paint", "picture", "surface", "floor", "wall"
]

# Adding a family to a group changes the scenes of every stored recipe that draws from the group. "optional" is the
# exception: its families are transparent, and appear only where `objects.families` lists them.
FamilyGroup = Literal[
    "labware", "household", "solid", "freeform", "optional", "clutter", "ornament", "furniture", "furnishing"
]
GLASS_GROUPS: tuple[FamilyGroup, ...] = ("labware", "household", "solid")  # Those that a default recipe draws from.
TRANSPARENT_GROUPS: tuple[FamilyGroup, ...] = (*GLASS_GROUPS, "freeform", "optional")
FURNITURE_GROUPS: tuple[FamilyGroup, ...] = ("furniture", "furnishing")


@dataclass
class Part:
    """A closed mesh whose faces point outward."""

    mesh: Mesh
    role: Role = "glass"


@dataclass
class Shape:
    """An object whose lowest point, or that of its holder, is at z = 0. Its first part is its body."""

    parts: list[Part]
    holder: list[Part] = field(default_factory=list)  # An opaque rack or stand, which is labelled as another instance.
    siblings: list[list[Part]] = field(default_factory=list)  # Further instances in the same holder.
    graduated: bool = False  # Whether its glass may have printed marks.


ShapeFactory = Callable[[Random], Shape]


@dataclass(frozen=True)
class Family:
    make: ShapeFactory
    group: FamilyGroup
    can_topple: bool
    weight: int


def family(group: FamilyGroup, can_topple: bool = True, weight: int = 1) -> Callable[[ShapeFactory], Family]:
    """Return a decorator that declares a family. The function's name is the family's name in recipes and datasets.

    Args:
        group: Decides which environments and recipe keys draw the family.
        can_topple: Whether its shapes may lie on their side or fall into a bin.
        weight: Its relative frequency among the families that are drawn together.
    """
    return lambda make: Family(make, group, can_topple, weight)
