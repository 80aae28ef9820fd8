"""The paper's model against the published pipeline's method, on random weights: speed, memory, and each lossy option.

On a CPU the model is scaled down so that each component keeps its fraction of the FLOPs. With --full-size it is the 9B
model, which needs a GPU of 48 GB and 40 GB of disk.
"""

import argparse
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Unpack

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from transnormal2_core import load_predictor
from transnormal2_core.imaging import image_io, metrics
from transnormal2_core.model_store import devices
from transnormal2_core.model_store.options import ModelOptionKeywords
from transnormal2_core.networks.grm_settings import GrmSettings
from transnormal2_core.networks.guided_filter import apply_guided_filter
from transnormal2_core.predictors.flux import FluxPredictor

from . import random_flux
from .flux_baseline import Baseline, solve_guided_filter
from .timing import measure_median_seconds

# An eighth of the width. Attention shrinks less than the rest, so the other parts are kept a little larger to match.
SCALED_DIMENSIONS = random_flux.FluxDimensions(4, 128, 8, 24, 40, 576, 36, 64, (16, 32, 80, 80), 2, GrmSettings(8, 4))


def count_weight_bytes(module: torch.nn.Module) -> int:
    return sum(tensor.nbytes for tensor in (*module.parameters(), *module.buffers()))


def format_difference(actual: np.ndarray, expected: np.ndarray) -> str:
    angles = metrics.compute_angular_errors(actual, expected)
    return f"{angles.mean():.4f} deg mean, {angles.max():.4f} max"


def create_image(side: int) -> np.ndarray:
    """Return a smooth random side x side x 3 uint8 image."""
    noise = np.random.default_rng(0).random((24, 24, 3), np.float32)
    return image_io.to_uint8(image_io.resize_image(noise, side, side))


def load_flux(base: Path, release: Path, **options: Unpack[ModelOptionKeywords]) -> FluxPredictor:
    """Load the random model, unquantised unless `options` say otherwise."""
    defaults: ModelOptionKeywords = {"base_model": str(base), "quantize": "none"}
    predictor = load_predictor(release, **(defaults | options))
    assert isinstance(predictor, FluxPredictor)
    return predictor


def print_filter_speed(device: str, side: int) -> None:
    source = torch.randn(1, 3, side, side, device=device)
    guide = torch.rand(1, 3, side, side, device=device)

    def run_filter(function: Callable[[torch.Tensor, torch.Tensor, int, float], torch.Tensor]) -> None:
        function(source, guide, 4, 0.01)
        if device == "cuda":
            torch.cuda.synchronize()

    calls = [functools.partial(run_filter, function) for function in (solve_guided_filter, apply_guided_filter)]
    baseline_seconds, seconds = measure_median_seconds(calls, 7)
    speedup = baseline_seconds / seconds
    print(f"Guided filter: {baseline_seconds * 1000:.1f} ms -> {seconds * 1000:.1f} ms, {speedup:.1f} times")


def print_flop_fractions(baseline: Baseline, image: np.ndarray) -> None:
    # Torch's counter includes attention only with the unfused kernel.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        baseline(image)
    flops = {name: sum(operations.values()) for name, operations in counter.get_flop_counts().items()}
    lora_flops = sum(count for name, count in flops.items() if name.endswith(("lora_A.default", "lora_B.default")))
    components = {
        "transformer": flops["Baseline.transformer"] - lora_flops,
        "VAE and GRM": flops["Global"] - flops["Baseline.transformer"] - flops["Baseline.encoder"],
        "text encoder and unmerged LoRA": flops["Baseline.encoder"] + lora_flops,
    }
    print("FLOPs:", ", ".join(f"{name} {100 * count / flops['Global']:.0f} %" for name, count in components.items()))


def print_lossy_option_errors(base: Path, release: Path, side: int) -> None:
    image = create_image(side)
    predictor = load_flux(base, release, device="cpu", dtype="fp32")
    expected = predictor(image).normal
    predictor.vae_tile_size = side // 2
    unmerged = Baseline(base, release, "cpu", torch.bfloat16)(image)
    merged = load_flux(base, release, device="cpu", dtype="bf16")(image).normal
    results = {
        "bf16, LoRA unmerged (the baseline)": unmerged,
        "bf16, LoRA merged in fp32": merged,
        "int8 weights": load_flux(base, release, device="cpu", dtype="fp32", quantize="int8")(image).normal,
        "VAE in tiles of half the side": predictor(image).normal,
    }
    print(f"Changes against fp32, at {side} x {side}:")
    for name, normal in results.items():
        print(f"  {name}: {format_difference(normal, expected)}")
    print(f"Merged against unmerged, in bf16: {format_difference(merged, unmerged)}")


def measure_model(model: Baseline | FluxPredictor, image: np.ndarray, repeats: int) -> tuple[float, np.ndarray, int]:
    """Return the median seconds for `image`, the normals, and the bytes of the model's weights."""
    (seconds,) = measure_median_seconds([lambda: model(image)], repeats)
    return (
        seconds,
        np.asarray(model(image)),
        count_weight_bytes(model if isinstance(model, Baseline) else model.network),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full-size", action="store_true")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    device = "cuda" if options.full_size else "cpu"
    side = 768 if options.full_size else 512
    dtype = torch.bfloat16 if options.full_size else torch.float32
    dimensions = random_flux.FluxDimensions() if options.full_size else SCALED_DIMENSIONS
    common: ModelOptionKeywords = {"device": device, "dtype": "bf16" if options.full_size else "fp32"}
    variants: list[ModelOptionKeywords] = [{}]
    if options.full_size:
        # A card of 12 GB selects int8.
        variants += [{"quantize": "int8"}, {"compile": True}, {"compile": True, "quantize": "fp8"}]
    image = create_image(side)
    device_name = devices.describe_device(devices.select_device(device))
    print(f"On {device_name}, {torch.get_num_threads()} thread(s), {side} pixels, {common['dtype']}")
    print_filter_speed(device, side)
    with tempfile.TemporaryDirectory() as directory:
        base, release = random_flux.write_random_flux(Path(directory), dimensions, dtype, device)
        devices.empty_cache()
        baseline_seconds, expected, baseline_bytes = measure_model(
            Baseline(base, release, device, dtype), image, options.repeats
        )
        for variant in variants:
            devices.empty_cache()
            if options.full_size:
                torch.cuda.reset_peak_memory_stats()
            seconds, normal, weight_bytes = measure_model(
                load_flux(base, release, **(common | variant)), image, options.repeats
            )
            print(
                f"{variant or 'Exact'}: {baseline_seconds:.2f} s -> {seconds:.2f} s, "
                f"{baseline_seconds / seconds:.2f} times; {format_difference(normal, expected)}"
            )
            if options.full_size:
                print(f"  Peak GPU memory, with loading: {torch.cuda.max_memory_reserved() / 1e9:.1f} GB")
            if not variant:
                percentage = 100 * weight_bytes / baseline_bytes
                print(f"Weights: {baseline_bytes / 1e9:.2f} GB -> {weight_bytes / 1e9:.2f} GB, {percentage:.0f} %")
        if not options.full_size:
            print_flop_fractions(Baseline(base, release, device, dtype), image)
            print_lossy_option_errors(base, release, 128)


if __name__ == "__main__":
    main()
