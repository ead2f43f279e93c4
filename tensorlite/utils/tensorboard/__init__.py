"""Logging for TensorBoard, on tensorboardX."""

try:
    from .writer import SummaryWriter
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] != "tensorboardX":
        raise
    raise ImportError(
        "utils.tensorboard needs tensorboardX. Install it with: pip install tensorboardX pillow"
    ) from None

__all__ = ["SummaryWriter"]
