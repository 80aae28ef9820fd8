"""Finding a lite model's ONNX file in its own directory or in the cache, and exporting it into the cache."""

import dataclasses
import hashlib
import importlib.util
from pathlib import Path

from ..model_store import catalog
from ..model_store.catalog import ModelInfo
from ..runtime.system import get_cache_directory
from ..version import __version__

_EXPORTER_MODULES = ("torch", "onnx", "onnxscript")


def _get_cache_path(model: ModelInfo, base_model: str | None) -> Path:
    config = catalog.override_base_model(model.config, base_model)
    digest = hashlib.sha256(f"{__version__} {catalog.hash_weights(model)} {config}".encode()).hexdigest()
    return get_cache_directory() / "exports" / f"{digest[:24]}.onnx"


def find_export(model: ModelInfo, base_model: str | None) -> Path | None:
    """Return the ONNX file of the model's current weights on `base_model`, or on its own base if that is None."""
    if catalog.has_onnx_export(model) and (model.model_type == "onnx" or not base_model):
        return model.directory / catalog.ONNX_FILE
    path = _get_cache_path(model, base_model)
    return path if path.is_file() else None


def find_missing_exporter_module() -> str | None:
    return next((name for name in _EXPORTER_MODULES if importlib.util.find_spec(name) is None), None)


def export_to_cache(model: ModelInfo, base_model: str | None) -> Path:
    """Export the model to where `find_export` looks for it. This takes up to a minute."""
    path = _get_cache_path(model, base_model)
    path.parent.mkdir(parents=True, exist_ok=True)  # An unusable cache directory fails before the export.
    from ..networks.export import write_onnx

    write_onnx(dataclasses.replace(model, config=catalog.override_base_model(model.config, base_model)), path)
    return path
