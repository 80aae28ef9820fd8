"""Prediction from the ONNX export of a small trained model: on the CPU, and on Mesa's software Vulkan driver."""

import importlib.machinery
import re
import shutil
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
from support.synthetic import compute_angle_degrees, render_sphere_sample

from transnormal2_core import cli as command_line
from transnormal2_core import load_predictor
from transnormal2_core.errors import UserError
from transnormal2_core.imaging import image_io
from transnormal2_core.model_store import catalog, resolver, torch_probe
from transnormal2_core.networks import checkpoints, export
from transnormal2_core.predictors import onnx, webgpu

RGB = render_sphere_sample(np.random.default_rng(0), 90, 61)[0]
SETTINGS = """
steps = 6
grm_steps = 2
sizes = [42]
grm_sizes = [42]
working_size = 42
learning_rate = 3e-3
warmup = 1
validation_images = 1
loaders = 0
[decoder]
channels = 32
"""
# The real worker, with a fault in place of the driver's answer to `run`.
FAULTY_WORKER = """
import os, runpy, signal, time
import numpy as np
from transnormal2_core.predictors import onnx_session
onnx_session.run_graph = lambda *_: {fault}
runpy.run_module("transnormal2_core.predictors.webgpu_worker", run_name="__main__")
"""


@pytest.fixture(scope="module")
def checkpoint(sphere_dataset, tiny_dino, tmp_path_factory):
    directory = tmp_path_factory.mktemp("webgpu")
    (directory / "settings.toml").write_text(SETTINGS)
    arguments = [
        "--data",
        sphere_dataset,
        "--out",
        directory / "tuned",
        "--model",
        tiny_dino,
        "--config",
        directory / "settings.toml",
    ]
    assert command_line.main(["train", "--device", "cpu", *map(str, arguments)]) == 0
    return directory / "tuned"


@pytest.fixture
def software_driver(software_driver_environment, monkeypatch):
    for name, value in software_driver_environment.items():
        monkeypatch.setenv(name, value)


def test_webgpu_agrees_with_torch_on_every_map(checkpoint, software_driver):
    on_gpu = load_predictor(checkpoint, device="webgpu")
    on_cpu = load_predictor(checkpoint, device="cpu")
    assert on_gpu.description.startswith("tuned on WebGPU")
    for image in (RGB, RGB[:30, :20]):
        actual = on_gpu(image)
        expected = on_cpu(image)
        assert compute_angle_degrees(actual.normal, expected.normal).mean() < 0.1
        assert (actual.transparent == expected.transparent).mean() > 0.995
        for name in ("boundary", "relative_depth", "expected_error"):
            assert getattr(actual, name) == pytest.approx(getattr(expected, name), rel=0.01)


def test_worker_exits_when_its_predictor_is_deleted(checkpoint, software_driver):
    before = set(psutil.Process().children())
    predictor = load_predictor(checkpoint, device="webgpu")
    (worker,) = set(psutil.Process().children()) - before
    del predictor
    assert not psutil.wait_procs([worker], 10)[1]


def test_auto_selects_webgpu_and_doctor_lists_the_adapter(cli, checkpoint, software_driver, tmp_path):
    image_io.write_image(tmp_path / "ball.png", RGB)
    status, text = cli("predict", tmp_path / "ball.png", "--out", tmp_path / "out", "--model", checkpoint)
    assert (status, "tuned on WebGPU (software driver)" in text) == (0, True)
    assert "ok       WebGPU adapters: software driver" in cli("doctor")[1]


@pytest.mark.platforms("linux")  # Only there can conftest.py hide the drivers.
def test_without_a_driver_auto_reports_the_reason_and_an_explicit_device_fails(cli, checkpoint, tmp_path):
    image_io.write_image(tmp_path / "ball.png", RGB)
    arguments = ["predict", tmp_path / "ball.png", "--out", tmp_path / "out", "--model", checkpoint]
    for device in ("webgpu", "gpu"):
        status, text = cli(*arguments, "--device", device)
        assert (status, f"'{device}' was requested" in text, "finds no adapter" in text) == (1, True, True)
    status, text = cli(*arguments)
    assert (status, "on CPU (ONNX Runtime)" in text, text.count("No usable GPU: WebGPU finds no adapter")) == (
        0,
        True,
        1,
    )


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", "stopped with status -9"),
        ("time.sleep(600)", "no answer for"),
        ("[np.full((61, 90, 4), np.nan, np.float32)]", "NaN"),
        ("[np.zeros((61, 90, 4), np.float32)]", "empty result"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_driver_fault_logs_one_warning_and_falls_back_to_the_cpu(
    checkpoint, software_driver, monkeypatch, caplog, fault, message
):
    monkeypatch.setattr(webgpu, "_WORKER_COMMAND", (sys.executable, "-c", FAULTY_WORKER.format(fault=fault)))
    automatic = load_predictor(checkpoint)
    explicit = load_predictor(checkpoint, device="webgpu")
    assert "WebGPU" in automatic.description
    monkeypatch.setattr(webgpu, "TIMEOUT_SECONDS", 2)
    model = resolver.resolve_model(str(checkpoint))
    expected = onnx.load_on_cpu(checkpoint / "lite.onnx", model, automatic.options)(RGB).normal
    for _ in range(2):
        assert np.array_equal(automatic(RGB).normal, expected)
    assert "on CPU" in automatic.description
    assert len(re.findall(f"No usable GPU: .*{message}", caplog.text)) == 1
    with pytest.raises(UserError, match=message):
        explicit(RGB)


@pytest.mark.platforms("linux")
def test_trained_checkpoint_predicts_without_torch(checkpoint, monkeypatch):
    expected = load_predictor(checkpoint, device="cpu")(RGB).normal
    monkeypatch.setitem(sys.modules, "torch", None)
    predictor = load_predictor(checkpoint)
    assert predictor.description == "tuned on CPU (ONNX Runtime)"
    assert compute_angle_degrees(predictor(RGB).normal, expected).mean() < 0.1


def test_stale_export_is_replaced_by_a_cached_one(checkpoint, software_driver, tmp_path, monkeypatch):
    copy = shutil.copytree(checkpoint, tmp_path / "copy")
    assert catalog.has_onnx_export(resolver.resolve_model(str(copy)))
    tensors = checkpoints.read_tensors(copy / "lite.safetensors")
    checkpoints.write_tensor_files(
        {copy / "lite.safetensors": {name: 0.5 * values for name, values in tensors.items()}}
    )
    exported = []

    def record_export(model, path):
        exported.append(model.directory)
        path.parent.mkdir(exist_ok=True)
        shutil.copy(checkpoint / "lite.onnx", path)

    monkeypatch.setattr(export, "write_onnx", record_export)
    for _ in range(2):
        load_predictor(copy, device="webgpu")
    assert exported == [copy]


@pytest.mark.platforms("linux")
def test_predict_with_an_export_imports_neither_torch_nor_the_hub_client(checkpoint, tmp_path):
    if torch_probe.torch_may_have_gpu():
        pytest.skip("torch is imported to look for its GPU")
    image_io.write_image(tmp_path / "ball.png", RGB)
    arguments = ["predict", tmp_path / "ball.png", "--out", tmp_path / "out", "--model", checkpoint, "--format", "npy"]
    command = [sys.executable, "-X", "importtime", "-m", "transnormal2_core.cli", *arguments]
    stderr = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported_packages = set(re.findall(r"^import time:.*\| +(\w+)", stderr, re.MULTILINE))
    assert imported_packages & {"onnxruntime", "torch", "huggingface_hub"} == {"onnxruntime"}
    expected = load_predictor(checkpoint, device="cpu")(RGB).normal
    assert compute_angle_degrees(np.load(tmp_path / "out/ball_normal.npy"), expected).mean() < 0.1


@pytest.fixture
def predict_with_bundled_model(cli, checkpoint, tmp_path, monkeypatch):
    """Make the checkpoint, without its export, the model `lite`. Return a function that runs `predict` with it."""
    shutil.copytree(checkpoint, tmp_path / "weights/lite", ignore=shutil.ignore_patterns("*.onnx"))
    monkeypatch.setattr(catalog, "WEIGHTS_DIRECTORY", tmp_path / "weights")
    monkeypatch.setattr(torch_probe, "torch_may_have_gpu", lambda: False)
    client = Mock(wait_for_adapters=Mock(side_effect=webgpu.GpuError("No adapter.")))
    monkeypatch.setattr(webgpu, "WebGpuClient", lambda: client)
    monkeypatch.setattr(
        export, "write_onnx", Mock(side_effect=lambda _, path: shutil.copy(checkpoint / "lite.onnx", path))
    )
    monkeypatch.setenv("TRANSNORMAL2_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TRANSNORMAL2_AUTO_EXPORT", "1")
    image_io.write_image(tmp_path / "ball.png", RGB)

    def run_predict(*options):
        status, output = cli("predict", tmp_path / "ball.png", "--out", tmp_path / "out", *options)
        assert status == 0, output
        return output

    return run_predict


def test_first_predict_on_the_cpu_caches_an_export_for_later_runs(predict_with_bundled_model, monkeypatch):
    predict_with_bundled_model("--device", "cpu")
    with monkeypatch.context() as patch:
        patch.setenv("TRANSNORMAL2_AUTO_EXPORT", "0")
        predict_with_bundled_model()
    export.write_onnx.assert_not_called()
    assert "lite on cpu" in predict_with_bundled_model()
    assert "lite on CPU (ONNX Runtime)" in predict_with_bundled_model()
    assert "lite on cpu" in predict_with_bundled_model("--device", "cpu")
    export.write_onnx.assert_called_once()


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError("No space left on device")])
def test_failed_export_keeps_the_results_and_the_exit_status(predict_with_bundled_model, tmp_path, error):
    export.write_onnx.side_effect = error
    assert "The export was skipped" in predict_with_bundled_model()
    assert (tmp_path / "out/ball_normal.png").is_file()


@pytest.mark.parametrize(
    ("platform", "build", "has_driver", "expected"),
    [
        ("win32", "cuda = None", True, False),
        ("linux", "cuda = '13.0'", False, False),
        ("linux", "cuda = '13.0'", True, True),
        ("linux", "cuda = None; hip = '7.0'", False, True),
        ("darwin", "cuda = None", False, True),
    ],
)
def test_torch_probe_rules_out_only_builds_that_cannot_use_a_gpu(
    tmp_path, monkeypatch, platform, build, has_driver, expected
):
    (tmp_path / "version.py").write_text(build)
    spec = importlib.machinery.ModuleSpec("torch", None, origin=str(tmp_path / "__init__.py"))
    monkeypatch.setitem(sys.modules, "torch", Mock(__spec__=spec))
    monkeypatch.setattr(torch_probe, "sys", Mock(platform=platform))
    monkeypatch.setattr(torch_probe, "ctypes", Mock(CDLL=Mock(side_effect=None if has_driver else OSError)))
    assert torch_probe.torch_may_have_gpu() == expected
