"""Operators of your own, with kernels for each device, a gradient and a rule for shapes. ``ops`` holds them by name."""

from ._registering import (
    CustomOpDef,
    Library,
    _scoped_library,
    custom_op,
    define,
    get_ctx,
    impl,
    register_autocast,
    register_autograd,
    register_fake,
    register_kernel,
    register_vmap,
)
from ._schema import infer_schema

__all__ = [
    "CustomOpDef", "Library", "custom_op", "define", "get_ctx", "impl", "impl_abstract", "infer_schema",
    "register_autocast", "register_autograd", "register_fake", "register_kernel", "register_vmap",
]  # fmt: skip

impl_abstract = register_fake  # the older name
