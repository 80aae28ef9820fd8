"""`lite` on ONNX Runtime, which needs no torch, and so runs on Blender's own Python."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..model_store.catalog import ModelInfo
from ..model_store.options import ModelOptions
from ..model_store.sizes import compute_lite_size, round_to_patch_size
from ..runtime.privacy import get_display_name
from . import onnx_session
from .base import Predictor, RawOutput
from .prediction import resize_maps

Arrays = dict[str, np.ndarray]
RunGraph = Callable[[str, Arrays], list[np.ndarray]]  # `onnx_session.run_graph`, bound to a session.


def get_model_name(model: ModelInfo, options: ModelOptions) -> str:
    return model.config.get("name") or get_display_name(options.model)


class OnnxPredictor(Predictor):
    predicts_transparency = True

    def __init__(self, model: ModelInfo, options: ModelOptions, device_name: str, run_graph: RunGraph) -> None:
        super().__init__(options, f"{get_model_name(model, options)} on {device_name}")
        self.working_size = model.config["working_size"]
        self.run_graph = run_graph

    def _run(self, images: np.ndarray, domains: np.ndarray) -> RawOutput:
        full_size = images.shape[1], images.shape[2]
        size = compute_lite_size(*full_size, self.options.process_res)
        size_input = np.zeros(round_to_patch_size(*full_size, self.working_size), np.uint8)  # Only its shape is read.
        maps = []
        auxiliaries = []
        for image, domain in zip(images, domains, strict=True):
            inputs = {
                "working": size_input,
                "image": resize_maps(image, size) * 2 - 1,
                "domain": resize_maps(domain.astype(np.float32), size).round(),
            }
            normal_and_logit, *auxiliary = self.run_graph("refined" if self.options.grm else "coarse", inputs)
            maps.append(resize_maps(normal_and_logit, full_size))
            auxiliaries += auxiliary
        return RawOutput(np.stack(maps), np.stack(auxiliaries) if auxiliaries else None)


def load_on_cpu(path: Path, model: ModelInfo, options: ModelOptions) -> OnnxPredictor:
    session = onnx_session.create_session(path)
    return OnnxPredictor(model, options, "CPU (ONNX Runtime)", functools.partial(onnx_session.run_graph, session))
