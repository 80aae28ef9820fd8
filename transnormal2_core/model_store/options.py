"""The options that select a model and control how it runs."""

from dataclasses import dataclass
from typing import Literal, TypedDict, get_args

from ..errors import UserError, make_unknown_name_error

Domain = Literal["auto", "opaque", "transparent"]
Dtype = Literal["auto", "bf16", "fp32"]
Quantization = Literal["auto", "none", "int8", "fp8"]
Offload = Literal["auto", "none", "blocks"]

OPTION_CHOICES: dict[str, tuple[str, ...]] = {
    "domain": get_args(Domain),
    "dtype": get_args(Dtype),
    "quantize": get_args(Quantization),
    "offload": get_args(Offload),
}
_MIN_PROCESS_RES = 16


@dataclass(frozen=True)
class ModelOptions:
    model: str = "lite"  # A built-in name, a checkpoint directory or a hub id.
    base_model: str | None = None  # Overrides the base model that the checkpoint names.
    domain: Domain = "auto"  # Selects the GRM's anchor. `auto` is the predicted mask for lite, and `opaque` for FLUX.
    grm: bool = True  # Whether to run the Geometric Refinement Module.
    process_res: int | None = None  # Images with a longer side, in pixels, are downscaled before prediction.
    device: str = "auto"
    dtype: Dtype = "auto"
    quantize: Quantization = "auto"  # This and the next two apply to FLUX models only.
    offload: Offload = "auto"
    compile: bool = False

    def __post_init__(self) -> None:
        for name, choices in OPTION_CHOICES.items():
            if getattr(self, name) not in choices:
                raise make_unknown_name_error(name, getattr(self, name), choices)
        if self.process_res is not None and self.process_res < _MIN_PROCESS_RES:
            raise UserError(f"--process-res must be at least {_MIN_PROCESS_RES}, got {self.process_res}.")


class ModelOptionKeywords(TypedDict, total=False):
    """The fields of `ModelOptions` other than `model`, for annotating `**options`."""

    base_model: str | None
    domain: Domain
    grm: bool
    process_res: int | None
    device: str
    dtype: Dtype
    quantize: Quantization
    offload: Offload
    compile: bool
