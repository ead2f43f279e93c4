"""Embeddings."""

from ..._dispatch.publishing import checked
from ...sparse import _embedding

__all__ = ["embedding", "embedding_bag"]

embedding = checked(_embedding.embedding)
embedding_bag = checked(_embedding.embedding_bag)
