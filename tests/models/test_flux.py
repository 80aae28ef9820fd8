"""Prediction with FLUX models, on tiny random weights."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from support.synthetic import compute_angle_degrees
from support.tiny_models import TINY_FLUX_DIMENSIONS, write_tiny_flux

from benchmarks.flux_baseline import Baseline
from transnormal2_core import load_predictor
from transnormal2_core.errors import UserError
from transnormal2_core.model_store.options import ModelOptions
from transnormal2_core.model_store.sizes import compute_flux_sizes
from transnormal2_core.networks.flux import memory_plan

IMAGE = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)


def load_flux(directories, **options):
    return load_predictor(directories[1], base_model=str(directories[0]), **{"device": "cpu", **options})


def test_predict_matches_every_case_of_the_authors_fixture(cli, get_shared_path, tmp_path):
    root = get_shared_path("fixtures/tiny-release")
    for case in json.loads((root / "cases/cases.json").read_text()):
        options = [
            "--domain",
            case["domain"],
            "--model",
            root / case["weights"],
            "--base-model",
            root / "base",
            "--dtype",
            "fp32",
        ]
        options += ["--no-grm"] * (not case["grm"]) + ["--process-res", case["process_res"]] * bool(case["process_res"])
        assert (
            cli("predict", root / case["image"], "--out", tmp_path / case["name"], "--format", "npy", *options)[0] == 0
        )
        (normal,) = map(np.load, (tmp_path / case["name"]).glob("*.npy"))
        assert compute_angle_degrees(normal, (np.load(root / case["expected"]) * 2 - 1) * (-1, 1, 1)).max() < 0.01, (
            case["name"]
        )
        assert np.linalg.norm(normal, axis=2) == pytest.approx(1, abs=1e-5)


def test_merged_batched_prediction_matches_unmerged_baseline(tiny_flux):
    predictor = load_flux(tiny_flux)
    images = [IMAGE, IMAGE[::-1].copy()]
    baseline = Baseline(*tiny_flux, "cpu", torch.float32)
    for image, prediction in zip(
        images, predictor.predict_batch([i / np.float32(255) for i in images], [None] * 2), strict=True
    ):
        assert compute_angle_degrees(prediction.normal, baseline(image)).max() < 0.01


def test_compute_flux_sizes_rounds_down_to_multiples_of_16():
    assert compute_flux_sizes(75, 101, None)[-1] == (64, 80)
    assert compute_flux_sizes(75, 101, 64) == [(47, 64), (32, 32)]
    assert compute_flux_sizes(4000, 6000, None)[0] == (1365, 2048)
    assert compute_flux_sizes(3, 40, None)[-1] == (16, 32)


def test_mask_overrides_the_domain_option(tiny_flux):
    predictor = load_flux(tiny_flux)
    mask = np.ones((48, 64), bool)
    assert np.array_equal(predictor(IMAGE, mask).normal, load_flux(tiny_flux, domain="transparent")(IMAGE).normal)
    assert np.array_equal(predictor(IMAGE, ~mask).normal, predictor(IMAGE).normal)
    assert compute_angle_degrees(predictor(IMAGE, mask).normal, predictor(IMAGE).normal).mean() > 1


@pytest.mark.parametrize("options", [{"dtype": "bf16"}, {"quantize": "int8"}])
def test_lossy_options_change_normals_by_under_three_degrees(tiny_flux, options):
    assert (
        0
        < compute_angle_degrees(
            load_flux(tiny_flux, **options)(IMAGE).normal, load_flux(tiny_flux)(IMAGE).normal
        ).mean()
        < 3
    )


def test_prompt_is_cached_until_the_text_encoder_changes(tiny_flux, tmp_path, monkeypatch):
    directories = shutil.copytree(tiny_flux[0], tmp_path / "base"), tiny_flux[1]
    first = load_flux(directories)(IMAGE).normal
    weights = tmp_path / "base/text_encoder/model.safetensors"
    monkeypatch.setattr(transformers.Qwen3ForCausalLM, "from_pretrained", lambda *_, **__: 1 / 0)
    assert np.array_equal(load_flux(directories)(IMAGE).normal, first)
    weights.touch()
    with pytest.raises(ZeroDivisionError):
        load_flux(directories)
    weights.unlink()
    assert np.array_equal(load_flux(directories)(IMAGE).normal, first)


def test_out_of_memory_gives_advice_and_the_next_call_succeeds(tiny_flux, monkeypatch):
    predictor = load_flux(tiny_flux)
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"Out of memory.*--process-res"):
        patch.setattr(predictor.network, "decode_latent", lambda _: torch.empty(2**50))
        predictor(IMAGE)
    assert predictor(IMAGE).normal.shape == IMAGE.shape


def test_tiled_vae_keeps_the_image_size(tiny_flux):
    predictor = load_flux(tiny_flux)
    predictor.vae_tile_size = 32
    assert predictor(np.tile(IMAGE, (2, 2, 1))).normal.shape == (96, 128, 3)


def test_nan_output_is_refused(tiny_flux):
    predictor = load_flux(tiny_flux)
    predictor.network.lcm.lcm[0].bias.data[0] = np.nan
    with pytest.raises(UserError, match="NaN"):
        predictor(IMAGE)


@pytest.mark.parametrize(
    "name",
    [
        "release/grm.safetensors",
        "base/transformer/diffusion_pytorch_model.safetensors",
        "base/vae/diffusion_pytorch_model.safetensors",
    ],
)
def test_truncated_or_missing_weights_file_is_named_in_the_error(tiny_flux, tmp_path, name):
    root = shutil.copytree(tiny_flux[0].parent, tmp_path / "copy")
    (root / name).write_bytes((root / name).read_bytes()[:-9])
    with pytest.raises(UserError, match=f"{Path(name).name} is truncated"):
        load_flux((root / "base", root / "release"))
    (root / name).unlink()
    with pytest.raises(UserError, match="Only safetensors"):
        load_flux((root / "base", root / "release"))


@pytest.mark.parametrize("change", [{"heads": 3}, {"single_blocks": 3}])
def test_lora_for_another_base_is_refused(tiny_flux, tmp_path, change):
    with pytest.raises(UserError, match="another base"):
        load_flux((write_tiny_flux(tmp_path, dataclasses.replace(TINY_FLUX_DIMENSIONS, **change))[0], tiny_flux[1]))


@pytest.mark.parametrize(
    ("device_gigabytes", "host_gigabytes", "expected"),
    [
        (23, 60, "bf16"),
        (11.5, 30, "bf16, int8 weights"),
        (7.5, 30, "bf16, blocks offloaded"),
        (7.5, 14, "bf16, int8 weights, blocks offloaded"),
    ],
)
def test_select_memory_plan_fits_the_9b_model_to_free_memory(device_gigabytes, host_gigabytes, expected):
    memory = memory_plan.DeviceResources(
        device_gigabytes * 1e9, host_gigabytes * 1e9, prefers_bf16=True, supports_fp8=False
    )
    assert str(memory_plan.select_memory_plan(8_724_000_000, memory, ModelOptions())) == expected
    with pytest.raises(UserError, match="use --model lite"):
        memory_plan.select_memory_plan(
            8_724_000_000, dataclasses.replace(memory, free_device_bytes=2e9), ModelOptions()
        )
