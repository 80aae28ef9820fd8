"""Creating a predictor from its options. A model type's libraries are imported only when it is loaded."""

import dataclasses
import functools
import importlib.util
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import UserError, get_install_advice
from ..model_store import catalog, resolver, torch_probe
from ..model_store.catalog import ModelInfo
from ..model_store.options import ModelOptions
from . import onnx, onnx_exports, webgpu
from .base import Predictor

if TYPE_CHECKING:
    from ..networks.base import Network

logger = logging.getLogger(__name__)


def create_predictor(options: ModelOptions) -> Predictor:
    model = resolver.resolve_model(options.model)
    if model.model_type in ("lite", "onnx"):
        return _load_lite(model, options)
    if model.model_type == "flux":
        from . import flux

        return flux.load_flux_predictor(model, options)
    raise UserError(
        f"{options.model} is a base model, which predicts no normals. Give it to `train`, or as --base-model."
    )


def _is_installed(module_name: str) -> bool:
    return importlib.util.find_spec(module_name) is not None


def _torch_has_gpu() -> bool:
    if not torch_probe.torch_may_have_gpu():
        return False
    from ..model_store import devices

    return devices.select_device("auto").type != "cpu"


def _should_use_torch(model: ModelInfo, options: ModelOptions) -> bool:
    if model.model_type == "onnx" or options.device == "webgpu":
        return False
    if not _is_installed("torch"):  # Without an export either, importing torch raises the error that says what to do.
        return onnx_exports.find_export(model, options.base_model) is None
    return options.device not in ("auto", "gpu") or options.dtype == "bf16" or _torch_has_gpu()


def _load_lite(model: ModelInfo, options: ModelOptions) -> Predictor:
    """`auto` and `gpu` select the first usable one of torch's GPU and WebGPU. `auto` then falls back to the CPU."""
    if _should_use_torch(model, options):
        from . import lite

        return lite.load_lite_predictor(model, options)
    if options.device not in ("auto", "cpu", "gpu", "webgpu") or options.dtype == "bf16":
        raise UserError(
            "An ONNX export runs in fp32 on auto, cpu, gpu or webgpu; "
            f"got --device {options.device} --dtype {options.dtype}."
        )
    if options.device == "cpu":
        return onnx.load_on_cpu(_prepare_export(model, options), model, options)
    return _load_on_webgpu(model, options)


def _load_on_webgpu(model: ModelInfo, options: ModelOptions) -> Predictor:
    client = webgpu.WebGpuClient()
    # This takes about as long as the worker's search for adapters, so the two run at the same time.
    cpu_predictor = _load_export_on_cpu(model, options) if options.device == "auto" else None
    try:
        client.wait_for_adapters()  # Without one, there is no reason to export.
        fall_back = functools.partial(_fall_back_to_cpu, model, options)
        return webgpu.WebGpuPredictor(client, _prepare_export(model, options), model, options, fall_back)
    except webgpu.GpuError as error:
        return _fall_back_to_cpu(model, options, error, cpu_predictor)


def _load_export_on_cpu(model: ModelInfo, options: ModelOptions) -> Predictor | None:
    """Return a predictor for the model's existing ONNX export, which starts seconds sooner than torch."""
    path = onnx_exports.find_export(model, options.base_model) if _is_installed("onnxruntime") else None
    return onnx.load_on_cpu(path, model, options) if path else None


def _fall_back_to_cpu(
    model: ModelInfo, options: ModelOptions, error: webgpu.GpuError, predictor: Predictor | None = None
) -> Predictor:
    """Return a predictor on the CPU that reports `error`: `predictor` if one is already loaded, or else a new one."""
    if options.device != "auto":
        raise UserError(f"The device '{options.device}' was requested, but cannot be used: {error} Choose auto or cpu.")
    cpu_options = dataclasses.replace(options, device="cpu")
    predictor = predictor or _load_export_on_cpu(model, cpu_options) or _load_lite(model, cpu_options)
    predictor.fallback_reason = f"No usable GPU: {error}"
    return predictor


def _prepare_export(model: ModelInfo, options: ModelOptions) -> Path:
    """Return the model's ONNX file. A checkpoint that has none is exported into the cache, once."""
    if path := onnx_exports.find_export(model, options.base_model):
        return path
    if module_name := onnx_exports.find_missing_exporter_module():
        raise webgpu.GpuError(f"WebGPU needs an ONNX export, and {get_install_advice(module_name)}")
    logger.info("Exporting %s for WebGPU, once. This takes about a minute.", options.model)
    return onnx_exports.export_to_cache(model, options.base_model)


def cache_export_for_next_start(predictor: Predictor) -> None:
    """Export a bundled model that `auto` had to run in torch on the CPU, so that later runs do not import torch.

    Call this after the results are written. A failure or Ctrl-C only leaves the cache as it was.
    """
    model_name = predictor.options.model
    if (
        model_name not in catalog.BUNDLED_MODELS
        or not predictor.fallback_reason
        or os.environ.get("TRANSNORMAL2_AUTO_EXPORT") == "0"
        or not _is_installed("onnxruntime")
        or onnx_exports.find_missing_exporter_module()
    ):
        return
    model = resolver.resolve_model(model_name)
    if onnx_exports.find_export(model, predictor.options.base_model):
        return
    logger.info("Exporting %s once, so that later runs start faster. Ctrl-C skips this.", model_name)
    try:
        onnx_exports.export_to_cache(model, predictor.options.base_model)
    except (Exception, KeyboardInterrupt) as error:  # The exporter's errors share no narrower base class.
        logger.warning("The export was skipped (%r). Set TRANSNORMAL2_AUTO_EXPORT=0 to turn it off.", error)


def wrap_network(network: "Network", options: ModelOptions) -> Predictor:
    """Return a predictor that runs `network`, for validation during training."""
    from ..networks.flux.network import FluxNetwork
    from ..networks.lite import LiteNetwork

    if isinstance(network, LiteNetwork):
        from .lite import LitePredictor

        return LitePredictor(network, options)
    from .flux import FluxPredictor

    assert isinstance(network, FluxNetwork)
    return FluxPredictor(network, options)
