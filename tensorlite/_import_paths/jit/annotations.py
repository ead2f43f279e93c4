"""Names for TorchScript's type annotations, which nothing reads."""

from typing import Any, Dict, List, Optional, Tuple, Union  # noqa: UP035

from tensorlite._core.tensor import Tensor

__all__ = [
    "Any", "BroadcastingList1", "BroadcastingList2", "BroadcastingList3", "Dict", "List", "Optional", "Tensor", "Tuple",
    "Union",
]  # fmt: skip

BroadcastingList1 = BroadcastingList2 = BroadcastingList3 = list
