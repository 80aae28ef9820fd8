"""The image sizes at which the models run. Every size is (height, width) in pixels."""

PATCH_SIZE = 14  # DINOv2's.
LITE_MAX_PIXELS = 2_100_000  # A 1920 x 1080 frame is refined at full size.
FLUX_MAX_SIDE = 2048
FLUX_SIZE_MULTIPLE = 16  # The VAE downsamples by 8, and the transformer takes 2 x 2 latents as one token.
_MAX_PATCHES_PER_SIDE = 128


def limit_longest_side(height: int, width: int, max_side: int | None) -> tuple[int, int]:
    """Scale the size down, rounding down, if a side exceeds `max_side`."""
    longest_side = max(height, width)
    if not max_side or longest_side <= max_side:
        return height, width
    return max(1, height * max_side // longest_side), max(1, width * max_side // longest_side)


def round_to_patch_size(height: int, width: int, working_size: float) -> tuple[int, int]:
    """Return the size in whole patches that keeps the aspect ratio and has about `working_size` squared pixels."""
    scale = working_size / (height * width) ** 0.5 / PATCH_SIZE
    rows, columns = (min(max(2, round(length * scale)), _MAX_PATCHES_PER_SIDE) for length in (height, width))
    return rows * PATCH_SIZE, columns * PATCH_SIZE


def compute_lite_size(height: int, width: int, process_res: int | None) -> tuple[int, int]:
    """Return the size at which a lite model refines an image."""
    default_max_side = int(max(height, width) * (LITE_MAX_PIXELS / (height * width)) ** 0.5)
    height, width = limit_longest_side(height, width, process_res or default_max_side)
    return max(height, 2), max(width, 2)


def compute_flux_sizes(height: int, width: int, process_res: int | None) -> list[tuple[int, int]]:
    """Return the two sizes that the paper's pipeline resizes to in turn. The second has sides divisible by 16."""
    height, width = limit_longest_side(height, width, process_res or FLUX_MAX_SIDE)
    shortest_side = max(min(height, width), FLUX_SIZE_MULTIPLE)
    shortest_token_count = shortest_side // FLUX_SIZE_MULTIPLE
    rows, columns = (max(1, side * shortest_token_count // shortest_side) for side in (height, width))
    return [(height, width), (FLUX_SIZE_MULTIPLE * rows, FLUX_SIZE_MULTIPLE * columns)]
