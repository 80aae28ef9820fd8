"""AdamW, with Muon (Jordan et al., 2024) for the matrices where the config asks for it.

Torch's own Muon takes no convolutions, and works in bf16, which most CPUs emulate slowly.
"""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor

from .config import TrainConfig

_MOMENTUM = 0.9
_MIN_MUON_CHANNELS = 8  # Narrower matrices, which are the input and output layers, use AdamW.


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Bring each singular value of N x rows x columns `matrices` near 1, by five Newton-Schulz steps."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    wide = matrices.mT if is_tall else matrices
    result = wide / (wide.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = result @ result.mT
        result = result.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), result, beta=3.4445)
    return result.mT if is_tall else result


class MuonAdamW(torch.optim.AdamW):
    def __init__(self, parameters: Mapping[str, Tensor], learning_rate: float, config: TrainConfig) -> None:
        """`parameters` are keyed by their names in the network, which identify those of the LoRA."""
        grouped: dict[tuple[float, bool], list[Tensor]] = defaultdict(list)
        for name, parameter in parameters.items():
            is_wide_matrix = parameter.ndim > 1 and min(parameter.shape[:2]) >= _MIN_MUON_CHANNELS
            peak_learning_rate = learning_rate * (config.lora_rate if ".lora_" in name else 1)
            grouped[peak_learning_rate, config.optimizer == "muon" and is_wide_matrix].append(parameter)
        groups = [
            {"params": members, "peak_lr": peak_learning_rate, "uses_muon": uses_muon}
            for (peak_learning_rate, uses_muon), members in grouped.items()
        ]
        super().__init__(groups, learning_rate, (0.9, 0.99), weight_decay=config.weight_decay, fused=True)

    @torch.no_grad()
    def apply_step(self, learning_rate_factor: float) -> None:
        """Take a step at `learning_rate_factor` times the peak learning rates, and clear the gradients."""
        for group in self.param_groups:
            group["lr"] = learning_rate_factor * group["peak_lr"]
            by_shape = defaultdict(list)
            for parameter in group["params"]:
                if group["uses_muon"] and parameter.grad is not None:
                    by_shape[parameter.shape].append(parameter)
            for parameters in by_shape.values():
                self._apply_muon(parameters, group["lr"], group["weight_decay"])
        self.step()
        self.zero_grad()

    def _apply_muon(self, parameters: list[Tensor], learning_rate: float, weight_decay: float) -> None:
        """Update matrices of one shape together, since a GPU would otherwise wait for thousands of small kernels."""
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        for parameter in parameters:
            parameter.grad = None  # AdamW then skips it.
            if not self.state[parameter]:
                self.state[parameter] = {"step": torch.zeros(()), "momentum": torch.zeros_like(parameter)}
        momenta = [self.state[parameter]["momentum"] for parameter in parameters]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        nesterov = torch.stack(gradients).lerp(torch.stack(momenta), _MOMENTUM)
        updates = orthogonalize_matrices(nesterov.flatten(2)).to(nesterov.dtype).reshape(nesterov.shape).contiguous()
        # Scaled to the size of a usual AdamW update, so that one learning rate serves both.
        scale = 0.2 * max(nesterov.flatten(2).shape[1:]) ** 0.5
        torch._foreach_mul_(parameters, 1 - learning_rate * weight_decay)
        torch._foreach_add_(parameters, updates.unbind(), alpha=-learning_rate * scale)
