"""Fitting the transformer into free memory, by its dtype, quantisation and offloading."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from ...errors import UserError
from ...model_store.options import Dtype, ModelOptions, Offload, Quantization
from ...runtime.system import GB

_BYTES_PER_WEIGHT = {"fp32": 4, "bf16": 2, "int8": 1, "fp8": 1}
# The VAE and the activations of the 9B model at 768 x 768, estimated from its shapes.
_REFERENCE_WORKING_BYTES = 2.3 * GB
_REFERENCE_WEIGHT_COUNT = 8.7e9
_OFFLOAD_RESIDENT_FRACTION = 0.1  # Of the blocks' weights, which stays on the device while they are offloaded.


@dataclass(frozen=True)
class DeviceResources:
    free_device_bytes: float
    free_host_bytes: float | None  # None if the device has no memory of its own.
    prefers_bf16: bool
    supports_fp8: bool


@dataclass(frozen=True)
class MemoryPlan:
    dtype: Dtype
    quantize: Quantization
    offload: Offload

    @property
    def is_memory_limited(self) -> bool:
        return self.quantize != "none" or self.offload != "none"

    def compute_weight_bytes(self, weight_count: int) -> int:
        return weight_count * _BYTES_PER_WEIGHT[self.dtype if self.quantize == "none" else self.quantize]

    def __str__(self) -> str:
        parts: list[str] = [self.dtype]
        if self.quantize != "none":
            parts.append(f"{self.quantize} weights")
        if self.offload != "none":
            parts.append("blocks offloaded")
        return ", ".join(parts)


def _check_options(resources: DeviceResources, options: ModelOptions) -> None:
    if options.quantize == "fp8" and not resources.supports_fp8:
        raise UserError("--quantize fp8 needs an NVIDIA GPU of compute capability 8.9 or more. Use int8.")
    if options.quantize == "fp8" and options.dtype == "fp32":
        raise UserError("--quantize fp8 computes in bf16, so it cannot be combined with --dtype fp32.")
    if options.offload == "blocks" and resources.free_host_bytes is None:
        raise UserError("--offload blocks needs a GPU with memory of its own.")


def _iter_candidate_plans(resources: DeviceResources, options: ModelOptions) -> Iterator[MemoryPlan]:
    """Yield the plans that `options` allow, best first: fp32, bf16, int8, then each with the blocks offloaded."""
    offloads: list[Offload] = ["none"] if resources.free_host_bytes is None else ["none", "blocks"]
    quantizations: list[Quantization] = ["none", "int8"]
    dtypes: list[Dtype] = ["bf16"] if resources.prefers_bf16 else ["fp32", "bf16"]
    for offload, quantize, dtype in itertools.product(
        offloads if options.offload == "auto" else [options.offload],
        quantizations if options.quantize == "auto" else [options.quantize],
        dtypes if options.dtype == "auto" else [options.dtype],
    ):
        yield MemoryPlan(dtype, quantize, offload)


def select_memory_plan(weight_count: int, resources: DeviceResources, options: ModelOptions) -> MemoryPlan:
    """Return the best plan that fits, for a transformer whose blocks have `weight_count` weights."""
    _check_options(resources, options)
    working_bytes = _REFERENCE_WORKING_BYTES * (weight_count / _REFERENCE_WEIGHT_COUNT) ** 0.5
    host_bytes = resources.free_host_bytes or 0
    for plan in _iter_candidate_plans(resources, options):
        weight_bytes = plan.compute_weight_bytes(weight_count)
        is_offloaded = plan.offload == "blocks"
        device_bytes = working_bytes + weight_bytes * (_OFFLOAD_RESIDENT_FRACTION if is_offloaded else 1)
        if device_bytes <= resources.free_device_bytes and (not is_offloaded or weight_bytes + GB <= host_bytes):
            return plan
    host_text = f", and {host_bytes / GB:.1f} GB of main memory" if host_bytes else ""
    raise UserError(
        f"This model needs about {(weight_bytes + working_bytes) / GB:.1f} GB ({plan}), but "
        f"{resources.free_device_bytes / GB:.1f} GB are free on the device{host_text}. Close other programs, leave "
        "--dtype, --quantize and --offload at auto, or use --model lite."
    )
