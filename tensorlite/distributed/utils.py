"""What Lightning calls to make the ranks agree, where it does not wrap a model."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

from ._collectives import broadcast


def _sync_module_states(
    module: Any, process_group: Any, broadcast_bucket_size: int, src: int, params_and_buffers_to_ignore: Container[str],
    broadcast_buffers: bool = True,
) -> None:  # fmt: skip
    """Give every rank the parameters and buffers of the group's rank ``src``. ``broadcast_bucket_size`` is a hint."""
    for name, x in (*module.named_parameters(), *(module.named_buffers() if broadcast_buffers else ())):
        if name not in params_and_buffers_to_ignore:
            broadcast(x.detach()._stored_values(), group=process_group, group_src=src)
