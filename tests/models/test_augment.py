"""Augmented batches, against the formulas of a sphere and a pinhole camera."""

import dataclasses

import numpy as np
import pytest
import torch
from support.synthetic import compute_angle_degrees, compute_reference_rays, intersect_sphere

from transnormal2_core.readers import Sample
from transnormal2_core.training import photometric, warping
from transnormal2_core.training.augment import augment_batch
from transnormal2_core.training.config import AugmentConfig
from transnormal2_core.training.randomness import BatchSampler
from transnormal2_core.training.samples import pack_sample

CENTRE = np.array([0.3, -0.2, -2.0])
CPU = torch.device("cpu")


def cast_sphere(width, height, focal_length, centre):
    depth, normal = intersect_sphere(
        np.zeros(3), compute_reference_rays(width, height, *focal_length, width / 2, height / 2), centre, 0.8
    )
    return np.nan_to_num(depth).astype(np.float32), np.nan_to_num(normal).astype(np.float32)


def make_sample(width=400, height=300, focal_length=(260, 240)):
    """A sphere whose colours are its normals in the source camera."""
    depth, normal = cast_sphere(width, height, focal_length, CENTRE)
    return Sample(normal / 2 + 0.5, normal, depth > 0, depth=depth, focal_length=focal_length)


def pack_tensors(sample, min_side=1000):
    return {name: torch.from_numpy(values) for name, values in pack_sample(sample, min_side).items()}


def convert_to_arrays(batch, index=0):
    return {name: values[index].permute(1, 2, 0).numpy() for name, values in batch.items()}


@pytest.mark.parametrize("seed", range(6))
def test_warped_labels_equal_a_ray_cast_through_the_new_camera(seed):
    packed = {name: values[None] for name, values in pack_tensors(make_sample()).items()}
    settings = AugmentConfig(zoom=(1, 1.8), roll=180)
    matrices, focal_lengths = warping.sample_cameras(
        packed["tangents"], packed["glass_points"], (84, 98), settings, BatchSampler(seed, 1, CPU)
    )
    maps = convert_to_arrays(warping.warp_samples(packed, (84, 98), matrices, focal_lengths))
    matrix = matrices[0].numpy()
    depth, normal = cast_sphere(98, 84, (focal_lengths.item(),) * 2, CENTRE @ matrix)
    glass = maps["glass"][..., 0] > 0
    assert (glass == (depth > 0))[maps["inside"][..., 0] > 0].mean() > 0.99
    in_both = glass & (depth > 0)
    assert np.mean(compute_angle_degrees(maps["normal"], normal)[in_both]) < 0.6
    assert np.std(maps["log_depth"][in_both, 0] - np.log(depth[in_both])) < 0.004
    assert np.median(compute_angle_degrees((maps["image"] * 2 - 1) @ matrix, normal)[in_both]) < 0.5


def test_default_settings_keep_the_whole_image_and_convert_the_axes():
    sample = make_sample(64, 48, (50, 50))
    maps = convert_to_arrays(
        augment_batch([pack_tensors(sample)], (48, 64), AugmentConfig(flip=0), 0, "transnormal", is_paired=False)
    )
    assert maps["image"] == pytest.approx(sample.rgb * 2 - 1, abs=0.005)
    assert maps["normal"] == pytest.approx(sample.normal * (-1, 1, 1), abs=0.01)
    assert np.array_equal(maps["valid"][..., 0], sample.transparent)


def test_without_a_focal_length_a_crop_leaves_the_normals_unrotated():
    sample = dataclasses.replace(make_sample(), focal_length=None, depth=None, transparent=None)
    batch = augment_batch(
        [pack_tensors(sample)] * 4, (56, 56), AugmentConfig(flip=0, zoom=(2, 2)), 0, "opengl", is_paired=False
    )
    for maps in (convert_to_arrays(batch, index) for index in range(4)):
        assert np.median(compute_angle_degrees(maps["image"], maps["normal"])[maps["valid"][..., 0] > 0]) < 0.6
    assert not any(batch[name].any() for name in ("mask_weight", "boundary_weight", "has_depth"))


def test_batch_accepts_samples_of_different_shapes_and_downscales_large_ones():
    samples = [pack_tensors(make_sample(), 60), pack_tensors(make_sample(30, 50, (40, 40)), 60)]
    assert [sample["image"].shape for sample in samples] == [(3, 60, 80), (3, 50, 30)]
    batch = augment_batch(samples, (28, 42), AugmentConfig(), 0, "opengl", is_paired=False)
    assert batch["image"].shape == (2, 3, 28, 42)
    assert batch["glass"].flatten(1).any(1).all()


def test_cutout_keeps_objects_and_removes_supporting_surface():
    instance_ids = np.repeat([0, 1, 2], 10)[:, None].repeat(40, axis=1)
    instance_ids[15:25, 10:20] = 3
    instance_ids[27:, 30:35] = 4
    changed = np.full((30, 40, 3), 0.9, np.float32)
    sample = Sample(0 * changed, np.full_like(changed, 3**-0.5), changed=changed, instance=instance_ids)
    maps = convert_to_arrays(
        augment_batch([pack_tensors(sample)], (30, 40), AugmentConfig(flip=0, cutout=1), 0, "opengl", is_paired=False)
    )
    assert np.array_equal(maps["valid"][..., 0], instance_ids > 2)
    assert np.array_equal(maps["image"][..., 0] > 0.7, instance_ids > 2)


def test_photometric_augmentation_depends_on_seed_and_preserves_labels():
    samples = [pack_tensors(make_sample(64, 48, (50, 50)))] * 8
    settings = AugmentConfig(flip=0, colour=1, degrade=1)
    unaugmented = augment_batch(samples, (48, 64), AugmentConfig(flip=0), 1, "opengl", is_paired=False)
    first, repeated, reseeded = (
        augment_batch(samples, (48, 64), settings, seed, "opengl", False) for seed in (1, 1, 2)
    )
    assert torch.equal(first["image"], repeated["image"])
    assert not torch.equal(first["image"], reseeded["image"])
    assert torch.equal(first["normal"], unaugmented["normal"])
    assert 0.02 < (first["image"] - unaugmented["image"]).abs().mean() < 0.5
    assert first["image"].abs().max() <= 1


def test_solid_shading_is_grey_and_has_no_glass():
    sample = make_sample(64, 48, (50, 50))
    maps = convert_to_arrays(
        augment_batch([pack_tensors(sample)], (48, 64), AugmentConfig(flip=0, solid=1), 0, "opengl", is_paired=False)
    )
    assert not np.ptp(maps["image"], axis=2).any()
    assert not maps["glass"].any()
    assert maps["image"][~sample.transparent] == pytest.approx(2 * photometric.VIEWPORT_GREY - 1, abs=0.01)


@pytest.mark.parametrize(("row", "column"), [(90, 110), (200, 290), (5, 395)])
def test_glass_focus_keeps_small_glass_region_in_every_crop(row, column):
    is_glass = np.zeros((300, 400), bool)
    is_glass[max(row - 20, 0) : row + 20, column - 20 : column + 20] = True
    samples = [pack_tensors(dataclasses.replace(make_sample(focal_length=(600, 600)), transparent=is_glass))] * 16

    def count_crops_with_glass(glass_focus):
        settings = AugmentConfig(zoom=(4, 4), glass_focus=glass_focus)
        return augment_batch(samples, (42, 42), settings, 0, "opengl", False)["glass"].flatten(1).any(1).sum()

    assert count_crops_with_glass(1) == 16
    assert count_crops_with_glass(0) < 8


def test_glass_focus_crops_sample_without_glass_at_random():
    samples = [pack_tensors(dataclasses.replace(make_sample(), transparent=None))] * 2
    images = augment_batch(samples, (42, 42), AugmentConfig(zoom=(3, 3), glass_focus=1), 0, "opengl", False)["image"]
    assert images.isfinite().all()
    assert not torch.equal(images[0], images[1])
