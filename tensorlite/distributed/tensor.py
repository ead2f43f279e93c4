"""Sharded tensors are not supported. Programs name the class to ask whether a tensor is one."""


class DTensor:
    """No tensor is an instance of this."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise NotImplementedError("DTensor is not supported. Use DistributedDataParallel.")
