"""PyTorch has a module for each optimizer, as in ``from torch.optim.adamw import AdamW``. Ours share files."""

import importlib.machinery
import importlib.util
import sys

from ._elementwise import ASGD, Adadelta, Adagrad, Adamax, NAdam, RAdam, RMSprop, Rprop
from .adam import AdamW, SparseAdam

for _optimizer in (ASGD, Adadelta, Adagrad, Adamax, AdamW, NAdam, RAdam, RMSprop, Rprop, SparseAdam):
    _name = "sparse_adam" if _optimizer is SparseAdam else _optimizer.__name__.lower()
    _module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(f"{__package__}.{_name}", None))
    setattr(_module, _optimizer.__name__, _optimizer)
    setattr(sys.modules[__package__], _name, sys.modules.setdefault(_module.__name__, _module))
