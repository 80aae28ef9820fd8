"""The base class of the predictors that run in torch."""

from abc import abstractmethod
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from ..model_store import devices
from ..model_store.options import ModelOptions
from ..networks.base import Network, resize_tensor
from .base import Predictor, RawOutput

NetworkType = TypeVar("NetworkType", bound=Network)


def _to_numpy(maps: Tensor) -> np.ndarray:
    return maps.permute(0, 2, 3, 1).contiguous().cpu().numpy()


class TorchPredictor(Predictor, Generic[NetworkType]):
    oom_advice = "Use a smaller --process-res, or close other programs."

    def __init__(self, network: NetworkType, options: ModelOptions, description: str = "") -> None:
        super().__init__(options, description)
        self.network = network
        self.device = next(network.grm.parameters()).device

    def _run(self, images: np.ndarray, domains: np.ndarray) -> RawOutput:
        return devices.run_with_oom_handling(lambda: self._run_network(images, domains), self.oom_advice)

    @torch.no_grad()
    def _run_network(self, images: np.ndarray, domains: np.ndarray) -> RawOutput:
        image = torch.from_numpy(images).to(self.device).permute(0, 3, 1, 2)
        domain = torch.from_numpy(domains).to(self.device).permute(0, 3, 1, 2)
        maps, auxiliary = self._predict_maps(image * 2 - 1, domain.float())
        maps = resize_tensor(maps, images.shape[1:3])
        return RawOutput(_to_numpy(maps), None if auxiliary is None else _to_numpy(auxiliary))

    @abstractmethod
    def _predict_maps(self, image: Tensor, domain: Tensor) -> tuple[Tensor, Tensor | None]:
        """Map N x 3 x H x W RGB in [-1, 1] to the two arrays of a `RawOutput`, channels first and at any size."""
