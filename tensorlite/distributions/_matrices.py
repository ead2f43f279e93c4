"""Distributions of covariance and correlation matrices."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any

from .. import _api as ops
from .. import linalg
from .._core.tensor import Tensor
from .._dispatch import Operand
from .._dtypes import finfo
from . import constraints
from ._continuous import Beta, Chi2
from ._gaussians import _identity, _whitened, root_of
from .distribution import Distribution, _alias
from .utils import broadcast_all, lazy_property


def _log_det(root: Tensor) -> Tensor:
    """Of ``root @ root.mT``."""
    return 2 * linalg.diagonal(root).log().sum(-1)


class Wishart(Distribution):
    """The scatter matrix of ``df`` normal vectors. Give their covariance, its inverse, or its Cholesky factor."""

    support = constraints.positive_definite
    has_rsample = True
    mean = property(lambda self: self.df[..., None, None] * self.covariance_matrix)
    _unbroadcasted_scale_tril = _alias("_root")

    def __init__(
        self,
        df: Operand,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        forms = {"covariance_matrix": covariance_matrix, "precision_matrix": precision_matrix, "scale_tril": scale_tril}
        given = [(name, matrix) for name, matrix in forms.items() if matrix is not None]
        if len(given) != 1:
            raise AssertionError(f"Wishart: needs exactly one of {', '.join(forms)}")
        name, matrix = given[0]
        if matrix.ndim < 2:
            raise ValueError(f"Wishart: {name} must be a matrix or a batch of them, got shape {tuple(matrix.shape)}")
        df = df if isinstance(df, Tensor) else matrix.new_tensor(df)
        batch, size = ops.broadcast_shapes(matrix.shape[:-2], df.shape), matrix.shape[-1]
        if (df <= size - 1).any():
            raise ValueError(f"Wishart: df must be greater than {size - 1} for matrices of size {size}, got {df}")
        if (df < size).any():
            warnings.warn(f"Wishart: with df below {size}, samples are likely to be singular", stacklevel=2)
        self.df, vars(self)[name] = df.expand(batch), matrix.expand(*batch, -1, -1)
        self._size = size
        super().__init__(batch, matrix.shape[-2:], validate_args)
        self._root = root_of(name, matrix)

    @property
    def arg_constraints(self) -> dict[str, Any]:
        return {
            "covariance_matrix": constraints.positive_definite,
            "precision_matrix": constraints.positive_definite,
            "scale_tril": constraints.lower_cholesky,
            "df": constraints.greater_than(self._size - 1),
        }

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._root.expand(self._extended_shape())

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return (self._root @ self._root.mT).expand(self._extended_shape())

    @lazy_property
    def precision_matrix(self) -> Tensor:
        return self._root.cholesky_inverse().expand(self._extended_shape())

    @property
    def mode(self) -> Tensor:
        factor = self.df - self._size - 1
        return factor.masked_fill(factor <= 0, math.nan)[..., None, None] * self.covariance_matrix

    @property
    def variance(self) -> Tensor:
        covariance = self.covariance_matrix
        diagonal = linalg.diagonal(covariance)
        return self.df[..., None, None] * (covariance.square() + diagonal.unsqueeze(-1) * diagonal.unsqueeze(-2))

    def _each_df(self) -> Tensor:
        """``df``, ``df - 1`` and so on, one for each row."""
        return self.df.unsqueeze(-1) - ops.arange(self._size, dtype=self._root.dtype, device=self._root.device)

    def _bartlett_sample(self, sample_shape: Sequence[int]) -> Tensor:
        factor = Chi2(self._each_df(), False).rsample(sample_shape).sqrt()
        factor = factor.clamp(min=finfo(factor.dtype).eps).diag_embed()
        rows, columns = ops.tril_indices(self._size, self._size, -1, device=factor.device)
        factor[..., rows, columns] = ops.randn(*factor.shape[:-2], len(rows), dtype=factor.dtype, device=factor.device)
        root = self._root @ factor
        return root @ root.mT

    def rsample(self, sample_shape: Sequence[int] = (), max_try_correction: int | None = None) -> Tensor:
        """A sample that rounding has left singular is drawn again, up to ``max_try_correction`` times."""
        sample = self._bartlett_sample(sample_shape)
        for _ in range(10 if max_try_correction is None else max_try_correction):
            if (is_regular := self.support.check(sample)).all():
                break
            sample = ops.where(is_regular[..., None, None], sample, self._bartlett_sample(sample_shape))
        return sample

    def _log_normalizer(self) -> Tensor:
        return self.df / 2 * (self._size * math.log(2) + _log_det(self._root)) + (self.df / 2).mvlgamma(self._size)

    def log_prob(self, value: Tensor) -> Tensor:
        inverse_root = _whitened(self._root, _identity(self._root))
        trace = (inverse_root.mT @ inverse_root * self._checked(value)).sum((-2, -1))
        return (self.df - self._size - 1) / 2 * linalg.slogdet(value)[1] - trace / 2 - self._log_normalizer()

    def entropy(self) -> Tensor:
        mean_log_det = (self._each_df() / 2).digamma().sum(-1) + self._size * math.log(2) + _log_det(self._root)
        return self._log_normalizer() - (self.df - self._size - 1) / 2 * mean_log_det + self.df * self._size / 2


class LKJCholesky(Distribution):
    """Cholesky factors of correlation matrices, whose density goes as ``det ** (concentration - 1)``."""

    arg_constraints = {"concentration": constraints.positive}
    support = constraints.corr_cholesky

    def __init__(self, dim: int, concentration: Operand = 1.0, validate_args: bool | None = None) -> None:
        if dim < 2:
            raise ValueError(f"LKJCholesky: dim must be at least 2, got {dim}")
        self.dim, (self.concentration,) = dim, broadcast_all(concentration)
        super().__init__(self.concentration.shape, (dim, dim), validate_args)

    def _rows(self) -> Tensor:
        return ops.arange(self.dim, dtype=self.concentration.dtype, device=self.concentration.device)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """By the onion method: left of the diagonal, a row has a uniform direction and a squared length from Beta."""
        earlier, like = (self._rows() - 1).clamp(min=0), self.concentration.detach()
        lengths = Beta(earlier + 0.5, like.unsqueeze(-1) + (self.dim - 2 - earlier) / 2, False).sample(sample_shape)
        normal = ops.randn(self._extended_shape(sample_shape), dtype=like.dtype, device=like.device).tril(-1)
        left = (lengths.sqrt().unsqueeze(-1) * normal / normal.norm(dim=-1, keepdim=True)).tril(-1)
        return left + (1 - left.square().sum(-1)).clamp(min=finfo(like.dtype).tiny).sqrt().diag_embed()

    def log_prob(self, value: Tensor) -> Tensor:
        count = self.dim - 1
        powers = 2 * (self.concentration.unsqueeze(-1) - 1) + count - self._rows()[1:]
        alpha = self.concentration + count / 2
        log_normalizer = count / 2 * math.log(math.pi) + (alpha - 0.5).mvlgamma(count) - count * alpha.lgamma()
        return (powers * linalg.diagonal(self._checked(value))[..., 1:].log()).sum(-1) - log_normalizer
