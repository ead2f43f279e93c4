"""What libraries ask about tensors that define ``__torch_dispatch__``, which is not supported."""

from .. import _lazy

__getattr__ = _lazy.submodules_of(__name__)


def is_traceable_wrapper_subclass(t: object) -> bool:
    """Return whether ``t`` can be taken apart into the tensors that it wraps, and be put together again."""
    return hasattr(type(t), "__tensor_flatten__") and hasattr(type(t), "__tensor_unflatten__")
