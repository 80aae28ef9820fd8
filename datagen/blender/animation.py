"""Finding the keyframes and drivers that control a property."""

from collections.abc import Iterable, Iterator

import bpy


def _iterate_action_fcurves(action: bpy.types.Action) -> Iterator[bpy.types.FCurve]:
    layers = getattr(action, "layers", ())  # Actions have layers from Blender 4.4 on, and only those from 5.0.
    if not layers:
        yield from getattr(action, "fcurves", ())
    for layer in layers:
        for strip in layer.strips:
            for channelbag in strip.channelbags:
                yield from channelbag.fcurves


def _iterate_nla_actions(strips: Iterable[bpy.types.NlaStrip]) -> Iterator[bpy.types.Action | None]:
    for strip in strips:
        yield strip.action
        yield from _iterate_nla_actions(strip.strips)


def find_fcurves(owner: object, property_name: str) -> list[bpy.types.FCurve]:
    """Return the F-curves of the drivers, the action and the NLA strips that write `owner.<property_name>`."""
    if not isinstance(owner, bpy.types.bpy_struct):
        return []
    animation = getattr(owner.id_data, "animation_data", None)
    if animation is None:
        return []
    try:
        data_path = owner.path_from_id(property_name)
    except ValueError:  # A property without a data path cannot be animated.
        return []
    strips = [strip for track in animation.nla_tracks for strip in track.strips]
    actions = set(filter(None, (animation.action, *_iterate_nla_actions(strips))))
    keyframed = [fcurve for action in actions for fcurve in _iterate_action_fcurves(action)]
    return [fcurve for fcurve in (*animation.drivers, *keyframed) if fcurve.data_path == data_path]
