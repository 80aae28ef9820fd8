"""The error of the frozen VAE alone (the paper's Fig. 2), from encoding and decoding the ground truth."""

import numpy as np
import torch
from torch.nn import functional

from ..evaluation.run import score_dataset
from ..evaluation.sources import PredictionSource
from ..evaluation.tables import Table
from ..imaging import axes
from ..model_store import catalog, devices
from ..networks.flux.base_model import load_vae
from ..readers import Dataset, Entry, Sample
from .tables import compute_mean_errors, tabulate_mean_errors


def score_vae_round_trip(dataset: Dataset, base_model: str | None, device_name: str) -> Table:
    device = devices.select_device(device_name)
    vae = load_vae(base_model or catalog.UNGATED_BASE_REPOSITORY, device, torch.float32)

    @torch.no_grad()
    def reconstruct_normals(_: Entry, sample: Sample) -> np.ndarray:
        ground_truth = (
            torch.from_numpy(axes.convert_axes(sample.normal, "transnormal")).permute(2, 0, 1)[None].to(device)
        )
        height, width = ground_truth.shape[2:]
        padded = functional.pad(ground_truth, (0, -width % 16, 0, -height % 16), mode="replicate")
        decoded = vae.decode(vae.encode(padded).latent_dist.mode()).sample[0, :, :height, :width]
        return axes.convert_axes(axes.normalize_vectors(decoded.permute(1, 2, 0).cpu().numpy()), "transnormal")

    scores = score_dataset(dataset, PredictionSource("VAE round trip", reconstruct_normals))
    errors = compute_mean_errors(scores)
    edge_ratio = errors["edge"] / errors["all"] if errors["edge"] is not None and errors["all"] else None
    header, row = tabulate_mean_errors([scores])
    return [[*header, "edge / all"], [*row, edge_ratio]]
