"""The losses, against values worked out by hand and against their invariances."""

import math

import pytest
import torch

from benchmarks.flux_baseline import solve_guided_filter
from transnormal2_core.networks.guided_filter import apply_guided_filter
from transnormal2_core.training import losses


def make_constant_map(*vector, size=16):
    return torch.tensor(vector, dtype=torch.float32).view(1, -1, 1, 1).repeat(1, 1, size, size)


def make_random_normals(seed):
    return torch.nn.functional.normalize(torch.randn(2, 3, 16, 16, generator=torch.Generator().manual_seed(seed)))


ALL_VALID = make_constant_map(1)


def test_latent_loss_counts_only_fully_valid_cells():
    predicted = torch.tensor([[[[1.0, 2], [3, 100]]]])
    valid = ALL_VALID.clone()
    valid[..., 15, 8] = 0
    assert losses.compute_latent_loss(predicted, torch.zeros(1, 1, 2, 2), valid) == pytest.approx((1 + 4 + 9) / 3)


def test_wavelet_loss_matches_worked_example():
    target = torch.zeros(1, 3, 2, 2)
    valid = torch.ones(1, 1, 2, 2)
    # An edge between the columns: the edge map is (1, 0) in each row, so its mean is 1/2.
    target[0, 2, :, 0] = 1
    target[0, 0, :, 1] = 1
    predicted = target.clone()
    predicted[0, :, 0, 0] += 0.4  # 0.1 in each of the four bands.
    assert losses.compute_wavelet_loss(predicted, target, valid) == pytest.approx(0.1 + 3 * 0.1 * 0.5)
    assert losses.compute_wavelet_loss(target + 0.2, target, valid) == pytest.approx(0.2)


def test_vmf_and_angular_losses_measure_sixty_degrees_for_any_vector_length():
    tilted = make_constant_map(math.sin(math.pi / 3), 0, 0.5) * 7
    assert losses.compute_vmf_loss(tilted, make_constant_map(0, 0, 1), ALL_VALID) == pytest.approx(0.5)
    assert losses.compute_angular_loss(tilted, make_constant_map(0, 0, 1), ALL_VALID) == pytest.approx(math.pi / 3)


def test_consistency_loss_is_symmetric_mse():
    a = make_constant_map(1, 0, 0)
    b = make_constant_map(0, 1, 0)
    assert (
        losses.compute_consistency_loss(a, b, ALL_VALID)
        == losses.compute_consistency_loss(b, a, ALL_VALID)
        == pytest.approx(2 / 3)
    )


def test_rendering_loss_is_zero_for_lambertian_shading_at_any_exposure():
    normals = torch.nn.functional.normalize(0.2 * make_random_normals(0) + make_constant_map(0, 0, 1))
    image = (normals * make_constant_map(0.3, 0.2, 0.9)).sum(1, keepdim=True).repeat(1, 3, 1, 1)
    valid = ALL_VALID.repeat(2, 1, 1, 1)
    for exposed_image in (image, 0.3 * image - 0.5):
        assert losses.compute_rendering_loss(normals, exposed_image, valid) == pytest.approx(0, abs=0.02)
    assert losses.compute_rendering_loss(make_random_normals(1), image, valid) > 0.8


def test_rendering_loss_matches_worked_example():
    """Two faces, and an image that also varies across each: the correlation is 1 / sqrt(2)."""
    normals = make_constant_map(0.6, 0, 0.8)
    image = make_constant_map(0, 0, 0)
    normals[:, 0, :8] = 0
    image[..., 8:, :] += 1
    image[..., 8:] += 1
    normals[:, 1, :8] = 0.6
    assert losses.compute_rendering_loss(normals, image, ALL_VALID) == pytest.approx(1 - 0.5**0.5, abs=1e-3)


NORMAL_LOSSES = [
    losses.compute_wavelet_loss,
    losses.compute_vmf_loss,
    losses.compute_angular_loss,
    losses.compute_consistency_loss,
]


@pytest.mark.parametrize("compute_loss", [*NORMAL_LOSSES, losses.compute_rendering_loss])
def test_invalid_pixels_get_no_gradient(compute_loss):
    predicted = make_random_normals(0).requires_grad_()
    target = make_random_normals(1)
    valid = ALL_VALID.repeat(2, 1, 1, 1)
    valid[..., :5] = 0
    compute_loss(predicted, target, valid).backward()
    assert predicted.grad.isfinite().all()
    assert not predicted.grad[..., :5].any()
    assert compute_loss(predicted, target, 0 * valid).item() == 0


@pytest.mark.parametrize("compute_loss", [*NORMAL_LOSSES, losses.compute_rendering_loss])
def test_loss_is_invariant_to_mirroring(compute_loss):
    """A mirror image reverses the columns and negates the normals' x."""
    predicted = make_random_normals(0)
    # Stripes whose edges lie inside the 2 x 2 Haar blocks. The edge map assigns one between blocks to the left block.
    target = make_random_normals(1)[:, :, :1, (torch.arange(16) + 1) // 2].repeat(1, 1, 16, 1)
    valid = ALL_VALID.repeat(2, 1, 1, 1)
    valid[..., :5] = 0
    signs = make_constant_map(-1, 1, 1)
    target_signs = 1 if compute_loss is losses.compute_rendering_loss else signs  # Its target is an image.
    mirrored = compute_loss(predicted.flip(3) * signs, target.flip(3) * target_signs, valid.flip(3))
    assert mirrored.item() == pytest.approx(compute_loss(predicted, target, valid).item(), rel=1e-5)


def test_guided_filter_matches_linear_solver_and_opencv():
    import cv2

    source = torch.randn(2, 3, 40, 50)
    guide = torch.rand(2, 3, 40, 50) * 2 - 1
    actual = apply_guided_filter(source, guide, 4, 0.01)
    assert torch.allclose(actual, solve_guided_filter(source.double(), guide.double(), 4, 0.01).float(), atol=1e-5)
    expected = cv2.ximgproc.guidedFilter(
        *(x[0].permute(1, 2, 0).contiguous().numpy() for x in (guide, source)), 4, 0.01
    )
    assert actual[0].permute(1, 2, 0).numpy()[8:-8, 8:-8] == pytest.approx(expected[8:-8, 8:-8], abs=1e-3)


def test_gradient_loss_ignores_a_constant_and_measures_a_slope():
    assert losses.compute_gradient_loss(make_constant_map(0.3, 0, 0), ALL_VALID) == pytest.approx(0, abs=0.002)
    ramp = 0.1 * torch.arange(16.0).expand(1, 1, 16, 16)
    assert losses.compute_gradient_loss(ramp, ALL_VALID) == pytest.approx((0.2 + 0.6) / 4, abs=0.002)


def test_depth_loss_is_invariant_to_per_image_scale():
    log_depth = make_random_normals(0)[:, :1]
    scaled = log_depth + torch.tensor([1.0, -2.0]).view(2, 1, 1, 1)
    weights = ALL_VALID.repeat(2, 1, 1, 1)
    assert losses.compute_depth_loss(scaled, log_depth, weights) == pytest.approx(0, abs=0.005)
    assert losses.compute_depth_loss(2 * log_depth, log_depth, weights) > 0.4


def test_error_loss_is_minimal_at_the_mean_angle():
    predicted = make_constant_map(0, 0, 1)
    predicted[..., :8] = make_constant_map(math.sin(0.6), 0, math.cos(0.6))[
        ..., :8
    ]  # Half the pixels are 0.6 radians off.
    estimates = [0.2, 0.28, 0.3, 0.32, 0.6]
    values = [
        losses.compute_error_loss(
            make_constant_map(math.log(estimate)), predicted, make_constant_map(0, 0, 1), ALL_VALID
        )
        for estimate in estimates
    ]
    assert estimates[torch.stack(values).argmin()] == 0.3
