"""The summaries that libraries make themselves, and give to a writer."""

from .writer import hparams

__all__ = ["hparams"]
