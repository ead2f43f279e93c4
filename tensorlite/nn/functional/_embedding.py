"""Embeddings."""

from ...ops import _embedding
from ...ops._export import checked

__all__ = ["embedding", "embedding_bag"]

embedding = checked(_embedding.embedding)
embedding_bag = checked(_embedding.embedding_bag)
