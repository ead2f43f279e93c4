"""Datasets, samplers, and the loader that turns them into batches."""

from ... import _lazy
from ._utils.collate import default_collate, default_convert
from ._workers import get_worker_info
from .dataloader import DataLoader
from .dataset import *
from .distributed import DistributedSampler
from .sampler import *

__getattr__ = _lazy.submodules_of(__name__)
