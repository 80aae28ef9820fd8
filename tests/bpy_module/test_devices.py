"""Device selection, against mock Cycles preferences."""

from types import SimpleNamespace

import pytest

from datagen.blender import devices
from transnormal2_core.errors import UserError


def mock_gpus(monkeypatch, **driver_attributes_by_backend):
    """Make Cycles list one GPU for each backend, and return the preferences."""
    gpus = [
        SimpleNamespace(id=backend, name="Card", type=backend, use=False, **attributes)
        for backend, attributes in driver_attributes_by_backend.items()
    ]
    preferences = SimpleNamespace(
        devices=gpus,
        get_device_types=lambda context: [(backend,) for backend in devices.BACKENDS],
        get_devices_for_type=lambda backend: [gpu for gpu in gpus if gpu.type == backend],
    )
    monkeypatch.setattr(devices, "_get_cycles_preferences", lambda: preferences)
    return preferences


def test_gpu_without_driver_attribute_is_selected(scene, monkeypatch):
    mock_gpus(monkeypatch, CUDA={}, OPTIX={})
    assert devices.select_device(scene, "gpu") == "OPTIX Card"
    assert scene.cycles.device == "GPU"


def test_backend_with_outdated_driver_is_skipped(scene, monkeypatch):
    preferences = mock_gpus(
        monkeypatch, OPTIX={"meets_driver_requirement": False}, CUDA={"meets_driver_requirement": True}
    )
    assert devices.select_device(scene, "auto") == "CUDA Card"
    assert preferences.compute_device_type == "CUDA"
    assert [gpu.use for gpu in preferences.devices] == [False, True]


@pytest.mark.parametrize("requested_device", ["gpu", "optix"])
def test_requested_gpu_with_outdated_driver_is_an_error(scene, monkeypatch, requested_device):
    mock_gpus(monkeypatch, OPTIX={"meets_driver_requirement": False})
    with pytest.raises(UserError, match="driver of Card is too old"):
        devices.select_device(scene, requested_device)


def test_auto_warns_and_reports_cpu_if_every_driver_is_outdated(scene, monkeypatch, caplog):
    mock_gpus(monkeypatch, OPTIX={"meets_driver_requirement": False})
    assert devices.select_device(scene, "auto") == "CPU"
    assert scene.cycles.device == "CPU"
    assert "driver of Card is too old" in caplog.text
