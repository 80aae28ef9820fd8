"""Seamless textures, generated with numpy. Cycles samples an image much faster than it evaluates noise.

Each pattern's function returns `size` x `size` x 3 sRGB values, which may lie outside [0, 1].
"""

import colorsys
from collections.abc import Callable

import numpy as np

from .schema import TextureSpec

Rng = np.random.RandomState  # Unlike `Generator`, it gives the same numbers in every numpy release.
PICTURE = "picture"  # The pattern that `crop_panorama` makes.


def _generate_noise(rng: Rng, size: int, slope: float = 1.3, stretch: float = 1) -> np.ndarray:
    """Return `size` x `size` fractal noise of unit variance, elongated by `stretch` along x.

    Its amplitude falls as the frequency to the power of -`slope`.
    """
    frequency = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size) * stretch) * size
    phases = np.exp(2j * np.pi * rng.random_sample(frequency.shape))
    values = np.fft.irfft2(phases * (frequency > 0) / np.maximum(frequency, 2) ** slope, (size, size))
    return (values / values.std()).astype(np.float32)


def _sample_color(rng: Rng, max_saturation: float = 0.5, min_value: float = 0.15) -> np.ndarray:
    hue = rng.uniform(0.03, 0.14) if rng.random_sample() < 0.5 else rng.random_sample()
    return np.array(
        colorsys.hsv_to_rgb(hue, max_saturation * rng.random_sample() ** 1.5, rng.uniform(min_value, 0.95)), np.float32
    )


def _mix_colors(first: np.ndarray, second: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return first + (second - first) * np.clip(weight, 0, 1)[..., None]


def _generate_cells(
    rng: Rng, size: int, row_count: int, column_count: int, stagger: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return for each pixel its cell's random number, and its distance in pixels from the cell's border.

    Each row of the grid is shifted by `stagger` cells from the previous one.
    """
    y, x = (np.mgrid[:size, :size] + 0.5) / size
    row = (y * row_count).astype(int)
    column = (x * column_count + stagger * row) % column_count
    joint_distance = np.minimum(
        (0.5 - abs(y * row_count % 1 - 0.5)) / row_count, (0.5 - abs(column % 1 - 0.5)) / column_count
    )
    return rng.random_sample((row_count, column_count))[row, column.astype(int)], joint_distance * size


def _generate_wood(rng: Rng, size: int) -> np.ndarray:
    base_color = np.array(colorsys.hsv_to_rgb(rng.uniform(0.05, 0.1), rng.uniform(0.2, 0.65), rng.uniform(0.3, 0.88)))
    rings = np.sin(_generate_noise(rng, size, 2.4, 6) * rng.uniform(5, 14))
    grain = 0.4 + 0.2 * rings + 0.2 * _generate_noise(rng, size, 0.6, 25)
    return _mix_colors(base_color, base_color * (0.68, 0.6, 0.52), grain)


def _generate_planks(rng: Rng, size: int) -> np.ndarray:
    shade, joint_distance = _generate_cells(rng, size, int(rng.choice([4, 6, 8])), 1, 0.37)
    return _generate_wood(rng, size) * ((0.78 + 0.3 * shade) * np.clip(0.3 + 0.5 * joint_distance, 0, 1))[..., None]


def _generate_marble(rng: Rng, size: int) -> np.ndarray:
    veins = (
        np.exp(-abs(_generate_noise(rng, size, 1.7)) * rng.uniform(4, 14)) + 0.15 * _generate_noise(rng, size) + 0.15
    )
    return _mix_colors(_sample_color(rng, 0.2, 0.4), _sample_color(rng, 0.3), veins)


def _generate_granite(rng: Rng, size: int) -> np.ndarray:
    stone = _mix_colors(_sample_color(rng, 0.3), _sample_color(rng, 0.3), 0.5 + 0.4 * _generate_noise(rng, size, 0.5))
    return _mix_colors(stone, _sample_color(rng), 4 * (_generate_noise(rng, size, rng.uniform(0.4, 1)) - 1))


def _generate_concrete(rng: Rng, size: int) -> np.ndarray:
    return (
        _sample_color(rng, 0.3, 0.3)
        * (1 + rng.uniform(0.02, 0.14) * _generate_noise(rng, size, rng.uniform(0.7, 1.3)))[..., None]
    )


def _generate_tiles(rng: Rng, size: int) -> np.ndarray:
    row_count = int(rng.choice([4, 6, 8, 12]))
    is_brick = rng.random_sample() < 0.4
    shade, joint_distance = _generate_cells(
        rng, size, row_count, row_count // 2 if is_brick else row_count, 0.5 * is_brick
    )
    tile_colors = _mix_colors(
        (_generate_marble if rng.random_sample() < 0.4 else _generate_concrete)(rng, size),
        _sample_color(rng),
        shade * rng.uniform(0, 0.7),
    )
    return _mix_colors(_sample_color(rng, 0.1), tile_colors, joint_distance - rng.uniform(0.5, 2.5))


def _generate_fabric(rng: Rng, size: int) -> np.ndarray:
    wave = np.sin(np.arange(size) * 2 * np.pi * rng.randint(2, 14) / size) * 8 + rng.uniform(-5, 5)
    warp, weft = np.meshgrid(np.clip(wave, 0, 1), np.clip(wave, 0, 1))
    design = (warp, (warp + weft) / 2, abs(warp - weft), warp * weft)[rng.randint(4)]
    weave = 1 + 0.035 * (_generate_noise(rng, size, 0.2, 12) + _generate_noise(rng, size, 0.2, 12).T)
    return _mix_colors(_sample_color(rng, 0.8), _sample_color(rng, 0.4, 0.5), design) * weave[..., None]


def _generate_mosaic(rng: Rng, size: int) -> np.ndarray:
    """Return overlapping discs and rectangles whose sizes follow a power law, as in a photograph (dead leaves)."""
    palette = [_sample_color(rng, 0.85) for _ in range(rng.randint(3, 9))]
    canvas = np.tile(palette[0], (size, size, 1))
    disc_probability = rng.random_sample()
    for radius in np.sort(np.minimum(size / 70 / np.sqrt(rng.uniform(0.002, 1, rng.randint(30, 500))), size / 3))[::-1]:
        offsets = np.arange(-int(radius) - 1, int(radius) + 2)
        y = offsets[:, None] * rng.uniform(1, 2)
        x = offsets[None]
        distance = np.hypot(x, y) if rng.random_sample() < disc_probability else np.maximum(abs(x), abs(y))
        region = np.ix_((offsets + rng.randint(size)) % size, (offsets + rng.randint(size)) % size)
        canvas[region] = _mix_colors(
            canvas[region], palette[rng.randint(len(palette))] * rng.uniform(0.8, 1.05), radius - distance
        )
    return canvas * (1 + 0.04 * _generate_noise(rng, size))[..., None]


def _generate_printed(rng: Rng, size: int) -> np.ndarray:
    """Return bands of colour and lines of small print, as on a label."""
    canvas = np.tile(
        _sample_color(rng, 0.15, 0.85) if rng.random_sample() < 0.6 else _sample_color(rng, 0.9), (size, size, 1)
    )
    top = 0
    while top < size - 40:
        dot_size = int(rng.choice([1, 1, 2, 3, 5]))
        if rng.random_sample() < 0.25:
            canvas[top : top + 14 * dot_size] = _sample_color(rng, 1, 0.4)
        glyphs = rng.random_sample((5, size // dot_size)) < 0.6
        glyphs[:, ::4] = False
        glyphs &= np.repeat(rng.random_sample(size) < 0.8, 4)[: size // dot_size]
        ink_mask = np.kron(glyphs, np.ones((dot_size, dot_size), bool))[:, : rng.randint(size // 2, size)]
        canvas[top + dot_size : top + 6 * dot_size, : ink_mask.shape[1]][ink_mask] = _sample_color(rng, 0.8) * 0.35
        top += 8 * dot_size + rng.randint(8)
    return canvas


def _generate_smudges(rng: Rng, size: int) -> np.ndarray:
    return _mix_colors(np.zeros(3), np.ones(3), (_generate_noise(rng, size, 1.2) - 0.4) * 0.5)


PATTERNS: dict[str, Callable[[Rng, int], np.ndarray]] = {
    "wood": _generate_wood,
    "planks": _generate_planks,
    "marble": _generate_marble,
    "granite": _generate_granite,
    "concrete": _generate_concrete,
    "tiles": _generate_tiles,
    "fabric": _generate_fabric,
    "mosaic": _generate_mosaic,
    "printed": _generate_printed,
    "smudges": _generate_smudges,
}


def generate_texture(texture: TextureSpec) -> np.ndarray:
    """Return the N x N x 3 sRGB values in [0, 1] of a `texture` whose pattern is in `PATTERNS`."""
    return np.clip(PATTERNS[str(texture.pattern)](Rng(texture.seed), texture.resolution), 0, 1).astype(np.float32)


def crop_panorama(panorama: np.ndarray, seed: int) -> np.ndarray:
    """Return a tone-mapped square of a linear H x W x 3 `panorama`, mirrored so that it tiles, as sRGB in [0, 1]."""
    rng = Rng(seed)
    height, width = panorama.shape[:2]
    side = rng.randint(height // 6, height * 3 // 4)
    top = rng.randint(height // 4, height - side)
    left = rng.randint(width - side)
    channels = rng.permutation(3) if rng.random_sample() < 0.4 else np.arange(3)
    crop = panorama[top : top + side, left : left + side, channels].clip(0)
    crop = (crop / (crop + 2 * np.median(crop[::4, ::4]) + 1e-6)) ** rng.uniform(0.4, 0.9)
    return np.pad(crop, ((0, side), (0, side), (0, 0)), "symmetric").astype(np.float32)
