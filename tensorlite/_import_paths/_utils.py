"""The functions that PyTorch names when it pickles a tensor, so that ``pickle.load`` works under ``run``."""

from tensorlite.serialization._objects import PYTORCH_NAMES as _NAMES

globals().update({path.rpartition(".")[2]: each for path, each in _NAMES.items() if path.startswith("torch._utils.")})
