"""Temporary changes to Blender's data, undone in reverse order on return and on error."""

from contextlib import ExitStack
from typing import Any, Protocol, TypeVar

from .animation import find_fcurves

Item = TypeVar("Item")


class _SupportsRemove(Protocol):
    def remove(self, item: Any, /) -> object: ...


class UndoStack(ExitStack):
    def restore_on_exit(self, owner: object, *names: str) -> None:
        """Restore the current values of the properties `names` on exit, last name first."""
        for name in names:
            self.callback(setattr, owner, name, getattr(owner, name))

    def set_properties(self, owner: object, **values: object) -> None:
        """Set properties until exit, and mute the keyframes and drivers that a render would set them from."""
        for name, value in values.items():
            for fcurve in find_fcurves(owner, name):
                self.set_properties(fcurve, mute=True)
            # Assigning even an unchanged value would make Cycles rebuild what depends on it.
            if getattr(owner, name) != value:
                self.restore_on_exit(owner, name)
                setattr(owner, name, value)

    def remove_on_exit(self, collection: _SupportsRemove, item: Item) -> Item:
        """Return `item`, and remove it from `collection` on exit."""
        self.callback(collection.remove, item)
        return item
