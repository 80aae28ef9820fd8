"""The colour guided filter (He, Sun and Tang, 2010), with its 3 x 3 systems solved in closed form."""

import torch
from torch import Tensor
from torch.nn import functional

_CHANNEL_ALIGNMENT = 8  # ONNX Runtime's fast pooling kernel needs a multiple of this many channels.


def _compute_sliding_sum(values: Tensor, radius: int, dim: int) -> Tensor:
    """Sum zero-padded windows along `dim`, in O(log radius) additions of runs whose length doubles."""
    length = values.shape[dim]
    window_size = 2 * radius + 1
    run_sums = functional.pad(values, (radius, radius) if dim == 3 else (0, 0, radius, radius))
    total = run_sums.narrow(dim, 0, length)
    run_length = 1
    summed_length = 1
    while 2 * run_length <= window_size:
        run_count = run_sums.shape[dim] - run_length
        run_sums = run_sums.narrow(dim, 0, run_count) + run_sums.narrow(dim, run_length, run_count)
        run_length *= 2
        if window_size & run_length:
            total = total + run_sums.narrow(dim, summed_length, length)
            summed_length += run_length
    return total


def _compute_box_sum(values: Tensor, radius: int) -> Tensor:
    return _compute_sliding_sum(_compute_sliding_sum(values, radius, 2), radius, 3)


def _pool_box_means(maps: list[Tensor], radius: int) -> list[Tensor]:
    """Compute box means by average pooling. ONNX Runtime pools quickly and copies every slice; torch is the reverse."""
    channel_counts = [values.shape[1] for values in maps]
    padding_count = -sum(channel_counts) % _CHANNEL_ALIGNMENT
    window_size = 2 * radius + 1
    stack = torch.cat(maps + [maps[0][:, :1]] * padding_count, 1)
    for window, padding in (((window_size, 1), (radius, 0)), ((1, window_size), (0, radius))):
        stack = functional.avg_pool2d(stack, window, 1, padding, count_include_pad=False)
    return list(stack.split([*channel_counts, padding_count], 1)[:-1])


def _compute_box_means(maps: list[Tensor], radius: int) -> list[Tensor]:
    if torch.compiler.is_exporting():
        return _pool_box_means(maps, radius)
    inverse_area = 1 / _compute_box_sum(torch.ones_like(maps[0][:1, :1]), radius)
    return [_compute_box_sum(values, radius) * inverse_area for values in maps]


def apply_guided_filter(source: Tensor, guide: Tensor, radius: int, ridge: float) -> Tensor:
    """Filter N x 3 x H x W `source` by an RGB `guide`, with windows clipped at the image's border.

    `ridge` is added to the diagonal of the guide's covariance; larger values smooth more.
    """
    source = source.contiguous()
    colours = guide.contiguous().split(1, dim=1)
    pairs = (0, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 2)
    products = [*(colours[i] * colours[j] for i, j in pairs), *(colour * source for colour in colours)]
    mean_source, *moments = _compute_box_means([source, *colours, *products], radius)
    means = moments[:3]
    guide_moments = moments[3:9]
    cross_moments = moments[9:]
    rr, rg, rb, gg, gb, bb = (
        moment - means[i] * means[j] + (ridge if i == j else 0)
        for moment, (i, j) in zip(guide_moments, pairs, strict=True)
    )
    covariances = [cross_moments[i] - means[i] * mean_source for i in range(3)]
    # The cofactors of the guide's covariance, which is symmetric.
    xx = gg * bb - gb * gb
    xy = rb * gb - rg * bb
    xz = rg * gb - rb * gg
    yy = rr * bb - rb * rb
    yz = rb * rg - rr * gb
    zz = rr * gg - rg * rg
    inverse_determinant = 1 / (rr * xx + rg * xy + rb * xz)
    slopes = [
        (row[0] * covariances[0] + row[1] * covariances[1] + row[2] * covariances[2]) * inverse_determinant
        for row in ((xx, xy, xz), (xy, yy, yz), (xz, yz, zz))
    ]
    offset = mean_source - slopes[0] * means[0] - slopes[1] * means[1] - slopes[2] * means[2]
    offset, *slopes = _compute_box_means([offset, *slopes], radius)
    return offset + slopes[0] * colours[0] + slopes[1] * colours[1] + slopes[2] * colours[2]
