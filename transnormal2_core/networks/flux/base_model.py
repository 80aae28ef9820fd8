"""The frozen components of FLUX.2 klein, from a directory or the hub. Each is downloaded only when it is needed."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypedDict, cast

import diffusers
import torch
from torch import Tensor

from ...errors import UserError
from ...model_store import devices, hub
from ...model_store.catalog import CONFIG_FILE, PIPELINE_FILE
from ...runtime.files import read_json
from ...runtime.system import get_cache_directory
from .. import checkpoints

logger = logging.getLogger(__name__)

_VAE_FILES = ("vae/*.json", "vae/*.safetensors")
_TEXT_ENCODER_FILES = ("tokenizer/*", "text_encoder/*.json", "text_encoder/*.safetensors")
_TRANSFORMER_FILES = ("transformer/*.json", "transformer/*.safetensors")
_TORCHAO_LOGGERS = ("torchao", "torch.utils._pytree", "diffusers.quantizers.torchao.torchao_quantizer")


class _ShardIndex(TypedDict):
    weight_map: dict[str, str]  # From a tensor's name to its file's.


def _is_error_record(record: logging.LogRecord) -> bool:
    return record.levelno > logging.WARNING


def _suppress_torchao_warnings() -> None:
    """Call this before loading a model class. That imports torchao, which warns about each unusable GPU kernel."""
    for name in _TORCHAO_LOGGERS:
        logging.getLogger(name).addFilter(_is_error_record)


def is_block_parameter(name: str) -> bool:
    """Return whether a parameter or module belongs to one of the transformer's double- or single-stream blocks."""
    return "blocks." in name


def _find_weight_files(directory: Path) -> list[Path]:
    """Return a component's safetensors files, after checking that each exists and is complete."""
    if index_paths := sorted(directory.glob("*.safetensors.index.json")):
        index = cast(_ShardIndex, read_json(index_paths[0]))
        paths = [directory / name for name in sorted(set(index["weight_map"].values()))]
    else:  # Variants, such as `.fp16`, have longer names.
        candidates = directory.glob("*.safetensors")
        paths = [min(candidates, key=lambda path: len(path.name), default=directory / "model.safetensors")]
    for path in paths:
        with checkpoints.open_tensor_file(path):
            pass
    return paths


def load_vae(source: str, device: torch.device, dtype: torch.dtype) -> diffusers.AutoencoderKLFlux2:
    """Load the frozen VAE of `source`, which is a directory or a hub id."""
    _suppress_torchao_warnings()
    directory = hub.fetch_files(source, _VAE_FILES) / "vae"
    _find_weight_files(directory)
    vae = diffusers.AutoencoderKLFlux2.from_pretrained(directory, torch_dtype=dtype, use_safetensors=True)
    return vae.to(device).eval().requires_grad_(False)


class FluxBaseModel:
    def __init__(self, source: str) -> None:
        """Download the configs only, so that an unusable model is refused before its weights are downloaded."""
        _suppress_torchao_warnings()
        self.source = source
        self.directory = hub.fetch_files(source, (PIPELINE_FILE, f"transformer/{CONFIG_FILE}"))
        config_path = self.directory / "transformer" / CONFIG_FILE
        if not config_path.is_file():
            raise UserError(
                f"{source} is not a FLUX.2 klein model in diffusers' layout: it has no transformer/{CONFIG_FILE}."
            )
        with torch.device("meta"):  # It has no weights until `load_transformer`.
            self.transformer = diffusers.Flux2Transformer2DModel.from_config(read_json(config_path))

    def check_lora_shapes(self, lora: Mapping[str, Tensor], lora_path: Path) -> None:
        """Raise a `UserError` unless each layer of `lora` fits the transformer, and each block has one."""

        def create_error(reason: str) -> UserError:
            return UserError(
                f"{lora_path} is a LoRA for another base than {self.source}: {reason}. "
                "Name the base that it was trained on with --base-model."
            )

        shapes = {name.removesuffix(".weight"): weight.shape for name, weight in self.transformer.named_parameters()}
        layer_names = {name.rpartition(".lora_")[0] for name in lora}
        for name in sorted(layer_names):
            down = lora.get(f"{name}.lora_A.weight")
            up = lora.get(f"{name}.lora_B.weight")
            if down is None or up is None or (len(up), down.shape[1]) != shapes.get(name):
                raise create_error(f"its layer '{name}' does not fit")
        block_names = {".".join(name.split(".")[:2]) for name in shapes if is_block_parameter(name)}
        if missing_blocks := block_names - {".".join(name.split(".")[:2]) for name in layer_names}:
            raise create_error(f"it has no weights for '{min(missing_blocks)}'")

    def fetch_weights(self, dtype: torch.dtype) -> None:
        """Download all weights that are still needed at once, so that their total size is reported once."""
        text_encoder_files = () if self._get_prompt_path(dtype).exists() else _TEXT_ENCODER_FILES
        self.directory = hub.fetch_files(self.source, (*_VAE_FILES, *_TRANSFORMER_FILES, *text_encoder_files))

    def _get_prompt_path(self, dtype: torch.dtype) -> Path:
        digest = hashlib.sha256(f"{self.directory.resolve()} {dtype}".encode()).hexdigest()[:32]
        return get_cache_directory() / "prompts" / f"{digest}.safetensors"

    def _get_text_encoder_stamp(self) -> str | None:
        """Return the names, sizes and times of the text encoder's files, or None if its weights were deleted."""
        paths = sorted(path for pattern in _TEXT_ENCODER_FILES for path in self.directory.glob(pattern))
        stamp = json.dumps([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths])
        return stamp if any(path.suffix == ".safetensors" for path in paths) else None

    def load_prompt_embedding(self, device: torch.device, dtype: torch.dtype) -> Tensor:
        """Return the empty prompt's embedding, 1 x 512 x width, from the cache if the text encoder is unchanged.

        Call this before `load_transformer`, so that the two models are never in memory together.
        """
        path = self._get_prompt_path(dtype)
        stamp = self._get_text_encoder_stamp()
        if path.exists():
            with checkpoints.open_tensor_file(path, "pread") as file:
                if stamp in (None, file.metadata()["stamp"]):
                    return file.get_tensor("prompt").to(device)
        logger.info("Encoding the empty prompt. This happens once for each base model.")
        prompt = self._encode_prompt(device, dtype)
        devices.empty_cache()
        checkpoints.write_tensor_files({path: {"prompt": prompt}}, {"stamp": str(stamp)})
        return prompt.to(device)

    @torch.no_grad()
    def _encode_prompt(self, device: torch.device, dtype: torch.dtype) -> Tensor:
        import transformers

        directory = self.directory / "text_encoder"
        weight_count = sum(path.stat().st_size for path in _find_weight_files(directory)) / 2  # The files are in bf16.
        fits_on_device = devices.get_free_memory_bytes(device) > 1.2 * weight_count * dtype.itemsize
        transformers.logging.disable_progress_bar()
        encoder = transformers.Qwen3ForCausalLM.from_pretrained(directory, dtype=dtype, use_safetensors=True)
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.directory / "tokenizer")
        encoder.to(device if fits_on_device else "cpu")
        pipeline = diffusers.Flux2KleinPipeline(None, None, encoder, tokenizer, None)
        return pipeline.encode_prompt("", device=encoder.device)[0].nan_to_num(0).cpu()

    def _iter_transformer_tensors(self) -> Iterator[tuple[str, Tensor]]:
        for path in _find_weight_files(self.directory / "transformer"):
            with checkpoints.open_tensor_file(path) as file:
                names = file.offset_keys()
            for name in names:  # Reopening the file unmaps the pages that were read so far.
                with checkpoints.open_tensor_file(path) as file:
                    yield name, file.get_tensor(name)

    def load_transformer(self, convert_weight: Callable[[str, Tensor], Tensor]) -> diffusers.Flux2Transformer2DModel:
        """Load and convert one tensor at a time, so that the peak memory is that of the converted model."""
        expected_shapes = {name: parameter.shape for name, parameter in self.transformer.named_parameters()}
        for name, tensor in self._iter_transformer_tensors():
            if expected_shapes.pop(name, None) != tensor.shape:
                raise UserError(f"The transformer of {self.source} does not match its {CONFIG_FILE} at '{name}'.")
            module_name, _, attribute = name.rpartition(".")
            parameter = torch.nn.Parameter(convert_weight(name, tensor), requires_grad=False)
            setattr(self.transformer.get_submodule(module_name), attribute, parameter)
        if expected_shapes:
            raise UserError(
                f"The transformer of {self.source} lacks '{min(expected_shapes)}'. Download or copy it again."
            )
        return self.transformer.eval()
