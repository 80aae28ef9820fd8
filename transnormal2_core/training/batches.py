"""Training batches. Each depends on the seed and its own index alone, which makes resuming exact."""

import copy
import functools
import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from random import Random

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader

from ..errors import UserError
from ..imaging import image_io
from ..networks.base import Network
from .augment import Batch, augment_batch
from .config import AugmentConfig, TrainConfig
from .data import TrainingData
from .replay import load_replay_images
from .samples import pack_sample
from .warping import PackedSample

SampleKey = tuple[int, int]  # The indices of a dataset, and of an entry in it.


@functools.lru_cache(maxsize=64)
def _get_permutation(seed: int, dataset_index: int, epoch: int, entry_count: int) -> np.ndarray:
    return np.random.default_rng([seed, dataset_index, epoch]).permutation(entry_count)


def plan_batches(data: TrainingData, config: TrainConfig, batch_count: int) -> Iterator[list[SampleKey]]:
    """Yield the samples of each of the first `batch_count` batches. A batch comes from one dataset."""
    drawn_counts = [0] * len(data.train)
    for dataset_index in Random(config.seed).choices(range(len(data.train)), data.weights, k=batch_count):
        entry_count = len(data.train[dataset_index])
        keys = []
        for _ in range(config.batch_size):
            epoch, position = divmod(drawn_counts[dataset_index], entry_count)
            keys.append(
                (dataset_index, int(_get_permutation(config.seed, dataset_index, epoch, entry_count)[position]))
            )
            drawn_counts[dataset_index] += 1
        yield keys


@dataclass
class _SampleReader(torch.utils.data.Dataset):
    data: TrainingData
    min_side: float

    def __getitem__(self, keys: list[SampleKey]) -> dict[SampleKey, dict[str, np.ndarray]] | str:
        """Return the samples, or the message of an error, which a loader would wrap in its traceback if raised."""
        try:
            return {key: pack_sample(self.data.train[key[0]][key[1]].read(), self.min_side) for key in keys}
        except (UserError, OSError) as error:
            return str(error)


def _limit_threads(worker_index: int) -> None:
    cv2.setNumThreads(0)  # Each loader is a process of its own already.


def _sample_size(
    rng: Random, sample: PackedSample, sizes: Sequence[int], settings: AugmentConfig, size_multiple: int
) -> tuple[int, int]:
    """Return a random (height, width) in multiples of `size_multiple`, with about the area of one of `sizes`."""
    height, width = sample["image"].shape[1:]
    if settings.aspect_ratios:
        aspect_ratio = rng.choice(settings.aspect_ratios)
    else:
        aspect_ratio = width / height * max(settings.aspect, 1) ** rng.triangular(-1, 1)
    side = rng.choice(sizes) / size_multiple
    return max(1, round(side / aspect_ratio**0.5)) * size_multiple, max(
        1, round(side * aspect_ratio**0.5)
    ) * size_multiple


@dataclass
class BatchLoader:
    """Reads samples in loader processes and augments them on `device`. With `config.cache`, each is read once."""

    data: TrainingData
    config: TrainConfig
    device: torch.device
    cache: dict[SampleKey, PackedSample] = field(default_factory=dict)

    def _iter_unread_keys(self, plan: Iterable[list[SampleKey]]) -> Iterator[list[SampleKey]]:
        requested = set(self.cache)
        for keys in plan:
            yield [key for key in dict.fromkeys(keys) if key not in requested]
            if self.config.cache:
                requested.update(keys)

    def iter_batches(
        self, indices: range, sizes: Sequence[int], network: Network, has_replay: bool = False
    ) -> Generator[Batch]:
        """Yield the batches with these indices, at sides by area that are drawn from `sizes`."""
        config = self.config
        all_batches = plan_batches(self.data, config, indices.stop)
        plan, read_ahead_plan = itertools.tee(itertools.islice(all_batches, indices.start, None, indices.step))
        max_side = max(config.sizes + config.grm_sizes if config.grm_steps else config.sizes)
        image_io.disable_thread_pools()  # A forked loader would wait for threads that it does not have.
        loader = DataLoader(
            _SampleReader(self.data, max_side * config.augment.zoom[1]),
            None,
            sampler=self._iter_unread_keys(read_ahead_plan),
            num_workers=config.loaders,
            collate_fn=copy.copy,  # Arrays travel through the pipe. As tensors, each would take a file descriptor.
            worker_init_fn=_limit_threads,
        )
        for index, keys, loaded in zip(indices, plan, loader, strict=True):
            if isinstance(loaded, str):
                raise UserError(loaded)
            samples_by_key = self.cache if config.cache else {}
            for key, sample in loaded.items():
                samples_by_key[key] = {
                    name: torch.from_numpy(values).to(self.device) for name, values in sample.items()
                }
            samples = [samples_by_key[key] for key in keys]
            rng = Random(f"{config.seed} {index}")
            size = _sample_size(rng, samples[0], sizes, config.augment, network.size_multiple)
            is_paired = config.losses.consistency > 0
            batch = augment_batch(
                samples, size, config.augment, rng.getrandbits(63), network.axis_convention, is_paired
            )
            if has_replay:
                batch["replay_image"] = load_replay_images(index, size, config, self.device)
            yield batch
