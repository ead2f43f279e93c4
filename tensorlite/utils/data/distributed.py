"""Sharing a dataset out among processes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from ..._core.generator import Generator
from ...distributed import get_rank, get_world_size
from .sampler import _T, Sampler, _batch_count, _shuffled

__all__ = ["DistributedSampler"]


class DistributedSampler(Sampler[_T]):
    """The share of process ``rank`` among ``num_replicas``. Call ``set_epoch`` to shuffle anew.

    Shares are equally long: the first indices repeat to fill them, or with ``drop_last`` the last are left out.
    """

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        num_replicas = get_world_size() if num_replicas is None else num_replicas
        rank = get_rank() if rank is None else rank
        if not 0 <= rank < num_replicas:
            raise ValueError(f"DistributedSampler: rank must be in [0, {num_replicas - 1}], got {rank}")
        self.dataset, self.num_replicas, self.rank = dataset, num_replicas, rank
        self.shuffle, self.seed, self.drop_last, self.epoch = shuffle, seed, drop_last, 0
        self.num_samples = _batch_count(len(dataset), num_replicas, drop_last)
        self.total_size = self.num_samples * num_replicas

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[Any]:
        size = len(self.dataset)
        order = _shuffled(size, Generator().manual_seed(self.seed + self.epoch)) if self.shuffle else range(size)
        return itertools.islice(itertools.cycle(order), self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples
