"""The layer that mixes groups of channels."""

from .. import functional as F
from ._function_layer import _FunctionLayer

__all__ = ["ChannelShuffle"]


class ChannelShuffle(_FunctionLayer, function=F.channel_shuffle):
    """Cut the channels into ``groups``, and interleave those."""

    def __init__(self, groups: int) -> None:
        self._keep(groups=groups)
