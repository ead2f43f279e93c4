"""The ops, one file a family. Importing this package attaches them to ``Tensor`` and gathers them in ``_api``."""

from . import (
    _activations,
    _arithmetic,
    _comparison,
    _conv,
    _conversion,
    _creation,
    _indexing,
    _inspection,
    _joining,
    _losses,
    _norm,
    _operators,
    _pooling,
    _printing,
    _products,
    _random,
    _reductions,
    _selecting,
    _unary,
    _views,
)
