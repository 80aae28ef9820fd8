"""Exporting a lite model to one ONNX file, from the torch module that training uses."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx_ir
import torch
from torch import Tensor, nn

from ..model_store import catalog, resolver
from ..model_store.sizes import PATCH_SIZE
from ..runtime.files import atomic_write, write_json
from .lite import LiteNetwork

_MIN_HALF_SIZE = 4096  # Elements. Smaller constants, which include sizes and epsilons, stay in fp32.


class _ChannelsLast(nn.Module):
    """Takes and returns H x W x C arrays, which is the layout of images in numpy."""

    def __init__(self, network: LiteNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, working: Tensor, image: Tensor, domain: Tensor) -> tuple[Tensor, ...]:
        """Only the shape of `working` is read: it passes the backbone's input size into the graph."""
        image, domain = (values.permute(2, 0, 1)[None] for values in (image, domain))
        coarse = self.network.predict_coarse_at_size(image, working.shape)
        assert coarse.transparency_logits is not None
        normals = self.network.refine_normals(coarse, image, domain), coarse.normal
        outputs = [torch.cat([normal, coarse.transparency_logits], 1) for normal in normals]
        return tuple(maps[0].permute(1, 2, 0) for maps in (*outputs, coarse.auxiliary) if maps is not None)


@contextmanager
def _suppress_exporter_warnings() -> Iterator[None]:
    """The exporter warns about each torchvision operator, although the graph has none."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _store_weights_as_half(graph: onnx_ir.Graph) -> None:
    """Halve the file size. ONNX Runtime folds the casts when it loads the model, and computes in fp32."""
    for name, weight in list(graph.initializers.items()):
        tensor = weight.const_value
        if tensor is not None and tensor.dtype == onnx_ir.DataType.FLOAT and tensor.size >= _MIN_HALF_SIZE:
            half = onnx_ir.val(f"{name}.half", const_value=onnx_ir.tensor(tensor.numpy().astype(np.float16)))
            half.dtype = onnx_ir.DataType.FLOAT16
            half.shape = weight.shape
            cast = onnx_ir.node("Cast", [half], {"to": onnx_ir.DataType.FLOAT.value})
            graph.register_initializer(half)
            graph.insert_before(graph[0], cast)
            weight.replace_all_uses_with(cast.outputs[0])
            del graph.initializers[name]


@_suppress_exporter_warnings()
def write_onnx(model: catalog.ModelInfo, path: Path) -> None:
    module = _ChannelsLast(LiteNetwork(model.config).load_weights(model.directory).merge_lora()).eval()
    example_inputs = (
        torch.zeros(10 * PATCH_SIZE, 12 * PATCH_SIZE, dtype=torch.uint8),
        torch.zeros(90, 110, 3),
        torch.zeros(90, 110, 1),
    )
    dynamic_axes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    output_names = ["refined", "coarse", *(["auxiliary"] if module.network.has_auxiliary else [])]
    program = torch.onnx.export(
        module, example_inputs, dynamic_shapes=(dynamic_axes,) * 3, output_names=output_names, verbose=False
    )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of the machine that exported.
    _store_weights_as_half(program.model.graph)
    with atomic_write(path) as partial_path:
        program.save(partial_path, external_data=False)


def export_checkpoint(directory: Path) -> None:
    """Add an ONNX file to the lite checkpoint in `directory`, unless it has a current one."""
    model = catalog.read_model_info(directory)
    if not catalog.has_onnx_export(model):
        write_onnx(model, directory / catalog.ONNX_FILE)
        write_json(
            directory / catalog.CONFIG_FILE, {**model.config, catalog.EXPORT_DIGEST_KEY: catalog.hash_weights(model)}
        )


def export_model(name: str, directory: Path) -> None:
    """Write the lite model `name` to `directory` as an ONNX file alone, which `--model` takes."""
    model = resolver.resolve_model(name)
    write_onnx(model, directory / catalog.ONNX_FILE)
    config: catalog.CheckpointConfig = {
        "format_version": catalog.FORMAT_VERSION,
        "kind": "onnx",
        "name": Path(name).name,
        "working_size": model.config["working_size"],
        "trained_on": model.config.get("trained_on", []),
    }
    write_json(directory / catalog.CONFIG_FILE, config)
