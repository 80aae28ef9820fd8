"""The conditions of Windows, macOS and GPU machines, as far as Linux can emulate them.

Nothing here has run on those systems. These are the known differences, and where each is tested:

 1. macOS limits a socket's path to 103 bytes, and it and Windows spawn loader processes: here.
 2. Blender 4.2.0 to 4.2.3 ignore a wheel's Python tag: the zip's minimum version, here.
 3. DSINE's data has public splits, and pickles: tests/core/test_readers.py.
 4. TN-Syn's scores use a list of views, no alpha and a mask threshold of 0.5: tests/core/test_readers.py.
 5. ClearPose as published has no rendered normals: tests/core/test_readers.py.
 6. uv may select a CUDA version that torch or the GPU does not support: uv's arguments, here. The installation itself
    cannot be tested, because it needs an NVIDIA driver and PyTorch's own package index.
 7. PyPI's torch for Windows has no CUDA: here.
 8. OpenCV's newest wheel needs macOS 15: pip's arguments, here. Which wheel pip selects depends on the index that day.
 9. Windows limits a path to 260 characters: here.
10. Windows cannot replace a mapped file: here.
11. Blender 5.3 lists GPUs whose driver is too old, and then renders on the CPU: tests/bpy_module/test_devices.py,
    and extension/test_estimate_operators.py beside it for the panel's choice of the CPU.
12. The hub's client leaves partial files: test_hub.py.
13. NCCL times out after 600 s, and Accelerate ignores the index of `cuda:N`: here, with torch's CUDA calls mocked.
14. Windows kills one process, not its tree: taskkill's arguments, here. Linux has no taskkill to run.
15. ONNX Runtime on Windows needs the Visual C++ runtime: here.
16. The engine's `hf` is not on the PATH: test_hub.py.
17. torchao supports FP8 only with bf16: here.
18. The Apache licence requires a copy of its text with DINOv2's weights: here.
"""

import datetime
import multiprocessing
import shutil
import subprocess
import tempfile
import tomllib
import zipfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from accelerate.state import AcceleratorState

from transnormal2_core.errors import UserError, get_user_message
from transnormal2_core.model_store import devices
from transnormal2_core.model_store.options import ModelOptions
from transnormal2_core.networks import checkpoints
from transnormal2_core.networks.flux import memory_plan
from transnormal2_core.runtime import worker_process
from transnormal2_core.service import engine
from transnormal2_core.training import config
from transnormal2_core.training.batches import BatchLoader, TrainingData
from transnormal2_core.training.trainer import Trainer


@pytest.fixture
def commands(monkeypatch):
    """Records each program in place of running it. nvidia-smi prints `commands.gpu_output`."""
    recorder = SimpleNamespace(calls=[], gpu_output="")

    def record_command(command, **_):
        recorder.calls.append(command)
        return SimpleNamespace(returncode=0, stdout=recorder.gpu_output)

    monkeypatch.setattr(subprocess, "run", record_command)
    return recorder


@pytest.fixture
def spawn_start_method():
    previous_method = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    yield
    multiprocessing.set_start_method(previous_method, force=True)


@pytest.fixture
def set_cuda_device(monkeypatch):
    """Emulate two GPUs, of which only the second has bf16, and yield the mock of `torch.cuda.set_device`."""
    capabilities = [(7, 5), (8, 9)]
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capabilities[device.index or 0])
    monkeypatch.setattr(torch.cuda, "set_device", Mock())
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    AcceleratorState._reset_state(reset_partial_state=True)  # It is a singleton, which keeps its first device.
    yield torch.cuda.set_device
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.fixture
def create_trainer(sphere_dataset, tmp_path):
    settings = config.load_train_config(True, None, {})
    return lambda device: Trainer([sphere_dataset], tmp_path / "model", ModelOptions(device=device), settings)


@pytest.mark.platforms("linux", "darwin")
def test_spawned_loaders_need_no_socket_under_a_long_temporary_directory(
    sphere_dataset, tmp_path, monkeypatch, spawn_start_method
):
    """macOS shares tensors through a socket, whose path may have 103 bytes."""
    directory = tmp_path / ("long" * 40)
    directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(directory))
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    monkeypatch.setattr(torch.multiprocessing, "_sharing_strategy", "file_system")
    settings = config.load_train_config(True, None, {"loaders": 1})
    loader = BatchLoader(TrainingData.from_paths([sphere_dataset], settings), settings, torch.device("cpu"))
    batches = list(loader.iter_batches(range(2), [28], SimpleNamespace(size_multiple=14, axis_convention="opengl")))
    assert [len(batch["image"]) for batch in batches] == [2, 2]


@pytest.mark.platforms("linux")
def test_checkpoint_is_not_mapped_after_reading(tmp_path):
    path = tmp_path / "state.safetensors"
    checkpoints.write_tensor_files({path: {"weight": torch.ones(100_000)}})
    tensors = checkpoints.read_tensors(path)
    assert str(path) not in Path("/proc/self/maps").read_text()
    assert tensors["weight"].sum() == 100_000


@pytest.mark.parametrize(("capability", "backend"), [("8.9\n", "auto"), ("8.6\n6.1\n", "cu126"), ("[N/A]\n", "auto")])
def test_engine_passes_version_ranges_to_uv_and_selects_cuda_12_for_old_gpus(
    commands, tmp_path, monkeypatch, capability, backend
):
    commands.gpu_output = capability
    monkeypatch.setattr(engine.shutil, "which", lambda name: name)
    engine.install_engine(tmp_path, "project.whl", tmp_path / "log")
    arguments = [call[-2:] for call in commands.calls]
    assert [f"--torch-backend={backend}", "project.whl[flux,train]"] in arguments
    assert ["--prefer-binary", "project.whl[flux,train]"] in arguments
    assert engine.find_interpreter(tmp_path)


def test_engine_directory_keeps_torch_paths_under_260_characters_on_windows(monkeypatch):
    monkeypatch.setattr(engine, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setenv("LOCALAPPDATA", f"C:/Users/{'n' * 40}/AppData/Local")
    assert len(str(engine.get_directory(Path("x" * 131)) / "Lib/site-packages")) + 126 < 260


def test_cancelling_on_windows_kills_the_process_tree(commands, monkeypatch):
    monkeypatch.setattr(worker_process, "sys", SimpleNamespace(platform="win32"))
    worker_process._kill_process_tree(123)
    assert commands.calls == [["taskkill", "/F", "/T", "/PID", "123"]]


def test_missing_windows_runtime_error_names_visual_cpp():
    assert "Visual C++" in get_user_message(ImportError("DLL load failed while importing onnxruntime_pybind11_state"))


def test_fp8_with_fp32_is_refused():
    with pytest.raises(UserError, match="--dtype fp32"):
        memory_plan.select_memory_plan(
            10**9, memory_plan.DeviceResources(8e10, 8e10, True, True), ModelOptions(quantize="fp8", dtype="fp32")
        )


def test_torch_without_cuda_beside_an_nvidia_driver_gives_installation_advice(monkeypatch, caplog):
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert devices.select_device("auto").type == "cpu"
    assert not caplog.records
    monkeypatch.setattr(shutil, "which", {"nvidia-smi": "C:/Windows/System32/nvidia-smi.exe"}.get)
    assert devices.select_device("auto").type == "cpu"
    assert "--torch-backend=auto" in caplog.text
    with pytest.raises(UserError, match=r"built without CUDA.*--torch-backend=auto"):
        devices.select_device("cuda")


def test_training_on_cuda_1_uses_that_gpu_and_its_dtype(set_cuda_device, create_trainer):
    trainer = create_trainer("cuda:1")
    set_cuda_device.assert_called_once_with(torch.device("cuda:1"))
    assert trainer.accelerator.device == torch.device("cuda")  # Without an index, it is the current device.
    assert trainer.dtype == torch.bfloat16
    assert create_trainer("cuda:0").dtype == torch.float32


@pytest.mark.parametrize(
    ("name", "message"), [("cuda:2", "last index is cuda:1"), ("cuda:", "Unknown device"), ("cuda:x", "Unknown device")]
)
def test_invalid_cuda_index_is_refused(set_cuda_device, name, message):
    with pytest.raises(UserError, match=message):
        devices.select_device(name)


def test_nccl_timeout_outlasts_the_download_of_a_base_model(set_cuda_device, create_trainer, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(torch.distributed, "init_process_group", Mock(side_effect=InterruptedError))
    with pytest.raises(InterruptedError):
        create_trainer("auto")
    arguments = torch.distributed.init_process_group.call_args.kwargs
    assert arguments["backend"] == "nccl"
    assert arguments["timeout"] >= datetime.timedelta(seconds=36e9 / 1e6)  # 36 GB at 1 MB/s.


def test_extension_requires_blender_4_2_4_and_contains_the_apache_licence(extension_zip):
    with zipfile.ZipFile(extension_zip) as archive:
        manifest = tomllib.loads(archive.read("blender_manifest.toml").decode())
        licence = archive.read("licenses/Apache-2.0.txt").decode()
    assert tuple(map(int, manifest["blender_version_min"].split("."))) >= (4, 2, 4)
    assert "4. Redistribution." in licence
    assert "END OF TERMS AND CONDITIONS" in licence
