"""Train a small convolutional network on a generated dataset, with your own PyTorch loop.

Usage: python examples/train_small_network.py data --epochs 5
"""

import argparse

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

from transnormal2_core import NormalDataset

FIELDS = ("rgb", "normal", "valid")


def create_network(channel_count: int = 16) -> nn.Module:
    """Return a network from N x 3 x H x W images to N x 3 x H x W vectors. Dilation widens its receptive field."""
    layers = [nn.Conv2d(3, channel_count, 3, padding=1), nn.ReLU()]
    for dilation in (2, 4):
        layers += [nn.Conv2d(channel_count, channel_count, 3, padding=dilation, dilation=dilation), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(channel_count, 3, 1))


def compute_cosines(network: nn.Module, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """Return the cosine of the angular error at each pixel that has a ground-truth normal."""
    return functional.cosine_similarity(network(batch["rgb"] * 2 - 1), batch["normal"])[batch["valid"]]


@torch.no_grad()
def measure_error_degrees(network: nn.Module, loader: DataLoader) -> float:
    cosines = torch.cat([compute_cosines(network, batch) for batch in loader])
    return cosines.clamp(-1, 1).acos().rad2deg().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="a directory from `transnormal2 generate` or `transnormal2 pack`")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--workers", type=int, default=0, help="the number of loader processes")
    options = parser.parse_args()

    torch.manual_seed(0)
    train_dataset = NormalDataset(options.dataset, "train", FIELDS)
    train_loader = DataLoader(train_dataset, batch_size=4, shuffle=True, num_workers=options.workers)
    validation_loader = DataLoader(NormalDataset(options.dataset, "val", FIELDS), batch_size=4)
    network = create_network()
    optimizer = torch.optim.AdamW(network.parameters(), lr=3e-3)
    for epoch in range(1, options.epochs + 1):
        for batch in train_loader:
            loss = 1 - compute_cosines(network, batch).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"Epoch {epoch}: validation error {measure_error_degrees(network, validation_loader):.1f} degrees")


if __name__ == "__main__":
    main()
