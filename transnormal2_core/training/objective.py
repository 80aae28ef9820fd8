"""A network and its losses as one module, which DistributedDataParallel can wrap."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ..networks.base import CoarsePrediction, Network, resize_tensor
from ..networks.grm import normalize_channels
from . import losses
from .augment import Batch
from .config import LossWeights
from .replay import compute_replay_loss


def compute_pixel_losses(output: CoarsePrediction, batch: Batch, weights: LossWeights) -> dict[str, Tensor]:
    """Return each loss that applies to the maps of `output` and has a weight, not yet weighted."""
    normal = output.normal
    target = batch["normal"]
    valid = batch["valid"]
    pixel_weights = valid * (1 + (weights.glass_weight - 1) * batch["glass"])
    terms: dict[str, Callable[[], Tensor]] = {
        "wavelet": lambda: losses.compute_wavelet_loss(normal, target, valid),
        "vmf": lambda: losses.compute_vmf_loss(normal, target, pixel_weights),
        "angular": lambda: losses.compute_angular_loss(normal, target, pixel_weights),
        "gradient": lambda: losses.compute_gradient_loss(normalize_channels(normal) - target, pixel_weights),
        "rendering": lambda: losses.compute_rendering_loss(normal, batch["image"], valid * (1 - batch["glass"])),
    }
    if (glass := output.transparency_logits) is not None:
        terms["mask"] = lambda: losses.compute_cross_entropy(glass, batch["glass"], batch["mask_weight"])
    if output.auxiliary is not None:
        boundary, log_depth, log_error = resize_tensor(output.auxiliary, valid.shape[2:]).split(1, 1)
        terms["boundary"] = lambda: losses.compute_cross_entropy(boundary, batch["boundary"], batch["boundary_weight"])
        terms["depth"] = lambda: losses.compute_depth_loss(
            log_depth, batch["log_depth"], pixel_weights * batch["has_depth"]
        )
        terms["error"] = lambda: losses.compute_error_loss(log_error, normal, target, valid)
    return {name: compute() for name, compute in terms.items() if getattr(weights, name)}


def _select_rows(prediction: CoarsePrediction, rows: slice) -> CoarsePrediction:
    selected = {name: maps[rows] for name, maps in vars(prediction).items() if maps is not None}
    return CoarsePrediction(**selected)


class Objective(nn.Module):
    def __init__(
        self,
        network: Network,
        weights: LossWeights,
        trains_grm: bool,
        is_compiled: bool = False,
        reference: Network | None = None,
    ) -> None:
        """With `trains_grm`, the GRM trains on the frozen predictor. `reference` is the frozen network for replay."""
        super().__init__()
        self.network = network
        self.weights = weights
        self.trains_grm = trains_grm
        self.predict_reference = reference and reference.predict_coarse  # A method, so that it is not a submodule.
        self.compute_pixel_losses = compute_pixel_losses
        if is_compiled:
            network.compile_blocks()
            self.compute_pixel_losses = torch.compile(compute_pixel_losses, dynamic=False)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Return each loss that applies, multiplied by its weight."""
        output, terms = (self._refine_normals(batch), {}) if self.trains_grm else self._run_predictor(batch)
        with torch.autocast(batch["image"].device.type, enabled=False):
            terms |= self.compute_pixel_losses(output, batch, self.weights)
        return {name: getattr(self.weights, name) * value for name, value in terms.items()}

    def _refine_normals(self, batch: Batch) -> CoarsePrediction:
        with torch.no_grad():
            coarse = self.network.predict_coarse(batch["image"])
        # The GRM trains with the domain that it gets in prediction: the predicted glass, or one value per image.
        logits = coarse.transparency_logits
        domain = batch["domain"].expand_as(batch["glass"]) if logits is None else (logits > 0).float()
        return CoarsePrediction(self.network.grm(coarse.normal, batch["image"], domain))

    def _run_predictor(self, batch: Batch) -> tuple[CoarsePrediction, dict[str, Tensor]]:
        """Return the prediction for the batch's images, and the losses that need a network to compute their target."""
        image = batch["image"]
        terms = {}
        if self.predict_reference:
            with torch.no_grad():
                reference = self.predict_reference(batch["replay_image"])
            joint_output = self.network.predict_coarse(torch.cat([image, batch["replay_image"]]))
            output = _select_rows(joint_output, slice(len(image)))
            replay_output = _select_rows(joint_output, slice(len(image), None))
            terms["replay"] = compute_replay_loss(replay_output, reference, self.weights.glass_weight)
        else:
            output = self.network.predict_coarse(image)
        if output.latent is not None and self.weights.latent:
            target = self.network.encode_latent(batch["normal"])
            terms["latent"] = losses.compute_latent_loss(output.latent, target, batch["valid"])
        if "changed" in batch:
            changed = self.network.predict_coarse(batch["changed"]).normal
            terms["consistency"] = losses.compute_consistency_loss(output.normal, changed, batch["valid"])
        return output, terms
