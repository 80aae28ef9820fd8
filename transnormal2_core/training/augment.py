"""From packed samples to an augmented batch, on the training device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..imaging.axes import AXIS_SIGNS
from . import photometric, warping
from .config import AugmentConfig
from .randomness import BatchSampler
from .warping import PackedSample

Batch = dict[str, Tensor]
_DOMAIN_PROBABILITY = 0.8  # That glass gets the GRM's `transparent` domain. Users also run it under `opaque`.


def _crop_samples(
    samples: Sequence[PackedSample], size: tuple[int, int], settings: AugmentConfig, sampler: BatchSampler
) -> Batch:
    """Return the maps and flags that all `samples` have. Samples of one shape are warped in a single call."""
    names = [name for name in samples[0] if all(name in sample for sample in samples)]
    tangents = torch.stack([sample["tangents"] for sample in samples])
    glass_points = torch.stack([sample["glass_points"] for sample in samples])
    matrices, focal_lengths = warping.sample_cameras(tangents, glass_points, size, settings, sampler)
    group_size = len(samples) if len({sample["image"].shape for sample in samples}) == 1 else 1
    groups = []
    for start in range(0, len(samples), group_size):
        rows = slice(start, start + group_size)
        packed = {name: torch.stack([sample[name] for sample in samples[rows]]) for name in names}
        flags = {name: values for name, values in packed.items() if name.startswith("has_")}
        groups.append(flags | warping.warp_samples(packed, size, matrices[rows], focal_lengths[rows]))
    return groups[0] if len(groups) == 1 else {name: torch.cat([group[name] for group in groups]) for name in groups[0]}


def _augment_image(image: Tensor, settings: AugmentConfig, sampler: BatchSampler) -> Tensor:
    """Augment N x 3 x H x W sRGB in [0, 1], and return it in [-1, 1], rounded to 8-bit levels."""
    if settings.colour:
        image = torch.where(sampler.sample_event(settings.colour), photometric.jitter_color(image, sampler), image)
    if settings.degrade:
        image = torch.where(sampler.sample_event(settings.degrade), photometric.degrade_image(image, sampler), image)
    return (image * 255).round() / 127.5 - 1


def augment_batch(
    samples: Sequence[PackedSample],
    size: tuple[int, int],
    settings: AugmentConfig,
    seed: int,
    axis_convention: str,
    is_paired: bool,
) -> Batch:
    """Return a batch of `size` (height, width) with normals in `axis_convention`.

    With `is_paired`, it also holds the `changed` images. `mask_weight` and `boundary_weight` are 0 where the glass mask
    and the boundaries are not known.
    """
    sampler = BatchSampler(seed, len(samples), samples[0]["image"].device)
    maps = _crop_samples(samples, size, settings, sampler)
    image = maps["image"]
    valid = (maps["normal"].square().sum(1, keepdim=True) > 0.25).float()
    shows_glass = maps["has_mask"]
    has_boundary = maps["has_depth"]
    batch = {}
    if "changed" in maps:
        is_cutout = maps["has_cutout"] & sampler.sample_event(settings.cutout)
        is_kept = torch.where(is_cutout, maps["foreground"], 1)
        changed = torch.where(is_kept > 0, maps["changed"], photometric.VIEWPORT_GREY)
        is_changed = is_cutout | sampler.sample_event(0 if is_paired else settings.twin)
        image = torch.where(is_changed, changed, image)
        valid = valid * is_kept
        shows_glass = shows_glass & ~is_changed  # Which of its objects are still glass is not recorded.
        has_boundary = has_boundary & ~is_cutout
        if is_paired:
            batch["changed"] = _augment_image(changed, settings, sampler)
    glass = maps["glass"]
    if settings.solid:
        is_solid = sampler.sample_event(settings.solid)
        image = torch.where(is_solid, photometric.shade_solid(maps["normal"], valid, sampler), image)
        glass = glass * ~is_solid
    return batch | {
        "image": _augment_image(image, settings, sampler),
        "normal": maps["normal"] * (valid * valid.new_tensor(AXIS_SIGNS[axis_convention]).view(3, 1, 1)),
        "valid": valid,
        "glass": glass,
        "mask_weight": maps["inside"] * shows_glass,
        "boundary": maps["boundary"],
        "boundary_weight": maps["inside"] * has_boundary,
        "log_depth": maps["log_depth"],
        "has_depth": maps["has_depth"].float(),
        "domain": (shows_glass & sampler.sample_event(_DOMAIN_PROBABILITY)).float(),
    }
