"""Normal distributions of vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import _api as ops
from .. import linalg
from .._core.tensor import Tensor
from . import constraints
from ._continuous import LOG_ROOT_TWO_PI
from .distribution import Distribution, _alias
from .utils import _standard_normal, lazy_property


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return ops.einsum("...ij,...j->...i", matrices, vectors)


def _whitened(lower: Tensor, columns: Tensor) -> Tensor:
    return linalg.solve_triangular(lower, columns, upper=False)


def _identity(like: Tensor) -> Tensor:
    return ops.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def root_of(name: str, matrix: Tensor) -> Tensor:
    """The Cholesky factor of a covariance, from the parameter of that name."""
    if name == "precision_matrix":  # reversed, its Cholesky factor is upper triangular, as the root's inverse is
        return _whitened(linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT, _identity(matrix))
    return matrix if name == "scale_tril" else linalg.cholesky(matrix)


class _StoredAs:
    """Reads another attribute. Unlike a property, it yields to a value that an older pickle has under this name."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else getattr(instance, self.name)


class Gaussian(Distribution):
    """A subclass gives its covariance as ``_root @ _root.mT``, plus the diagonal ``_noise`` unless that is None.

    Both keep the batch shape that they were given, so that a shared covariance is worked on once.
    """

    support = constraints.real_vector
    has_rsample = True
    mean = mode = _alias("loc")
    loc: Tensor
    _root: Tensor
    _noise: Tensor | None = None
    _half_log_det: Any
    _squared_distances: Any  # the total over some columns of x.T @ precision @ x
    _precision_diagonal: Any

    def _init_mean(self, loc: Tensor, matrix: Tensor, *others: Sequence[int]) -> tuple[int, ...]:
        """Set ``loc``, and return the batch shape."""
        if loc.ndim < 1 or matrix.ndim < 2 or loc.shape[-1] not in (1, matrix.shape[-2]):
            raise ValueError(
                f"{type(self).__name__}: needs a vector and a matrix with as many rows, or batches of them; "
                f"got shapes {tuple(loc.shape)} and {tuple(matrix.shape)}"
            )
        batch = ops.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2], *others)
        self.loc = loc.expand(*batch, matrix.shape[-2])
        return batch

    def _for_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self._batch_shape, -1, -1)

    @property
    def variance(self) -> Tensor:
        variance = self._root.square().sum(-1)
        return (variance if self._noise is None else variance + self._noise).expand(self._extended_shape())

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        product = self._root @ self._root.mT
        return self._for_batch(product if self._noise is None else product + self._noise.diag_embed())

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, dtype, device = self._extended_shape(sample_shape), self.loc.dtype, self.loc.device
        sample = self.loc + _times(self._root, _standard_normal(shape[:-1] + self._root.shape[-1:], dtype, device))
        if self._noise is not None:
            sample = sample + self._noise.sqrt() * _standard_normal(shape, dtype, device)
        return sample.contiguous()

    def log_prob(self, value: Tensor) -> Tensor:
        distances = self._squared_distances((self._checked(value) - self.loc).unsqueeze(-1))
        return -distances / 2 - self._half_log_det() - self._event_shape[0] * LOG_ROOT_TWO_PI

    def entropy(self) -> Tensor:
        return (self._half_log_det() + self._event_shape[0] * (0.5 + LOG_ROOT_TWO_PI)).expand(self._batch_shape)


class MultivariateNormal(Gaussian):
    """Normal vectors of mean ``loc``. Give the covariance, its inverse, or its Cholesky factor ``scale_tril``."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    _root: Any = _StoredAs("_unbroadcasted_scale_tril")  # subclasses replace that with a buffer or a property

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        forms = {"covariance_matrix": covariance_matrix, "precision_matrix": precision_matrix, "scale_tril": scale_tril}
        given = [(name, matrix) for name, matrix in forms.items() if matrix is not None]
        if len(given) != 1:
            raise ValueError(f"MultivariateNormal: needs exactly one of {', '.join(forms)}")
        name, matrix = given[0]
        batch = self._init_mean(loc, matrix)
        super().__init__(batch, self.loc.shape[-1:], validate_args)
        if self._validate_args:  # before it is broadcast
            self._require(f"parameter {name}", matrix, "to satisfy the constraint", self.arg_constraints[name])
        vars(self)[name] = self._for_batch(matrix)
        self._unbroadcasted_scale_tril = root_of(name, matrix)

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._for_batch(self._root)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        return self._for_batch(self._root.cholesky_inverse())

    def _half_log_det(self) -> Tensor:
        return linalg.diagonal(self._root).log().sum(-1)

    def _squared_distances(self, columns: Tensor) -> Tensor:
        return _whitened(self._root, columns).square().sum((-2, -1))

    def _precision_diagonal(self) -> Tensor:
        return _whitened(self._root, _identity(self._root)).square().sum(-2)


class LowRankMultivariateNormal(Gaussian):
    """Normal vectors of covariance ``cov_factor @ cov_factor.mT + diag(cov_diag)``, which is never formed."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    _noise: Tensor

    def __init__(self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None) -> None:
        batch = self._init_mean(loc, cov_factor, cov_diag.shape[:-1])
        if cov_diag.shape[-1:] != self.loc.shape[-1:]:
            raise ValueError(f"LowRankMultivariateNormal: cov_diag must end in {self.loc.shape[-1]}: {cov_diag.shape}")
        self.cov_factor, self.cov_diag = cov_factor.expand(*batch, -1, -1), cov_diag.expand(*batch, -1)
        super().__init__(batch, self.loc.shape[-1:], validate_args)
        self._root, self._noise = cov_factor, cov_diag
        # By Woodbury's identity, the precision is diag(1 / cov_diag) - _correction.mT @ _correction.
        scaled = cov_factor.mT / cov_diag.unsqueeze(-2)
        self._capacitance_tril = linalg.cholesky(scaled @ cov_factor + _identity(cov_factor))
        self._correction = _whitened(self._capacitance_tril, scaled)

    @lazy_property
    def scale_tril(self) -> Tensor:
        return linalg.cholesky(self.covariance_matrix)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        return self._for_batch(self._noise.reciprocal().diag_embed() - self._correction.mT @ self._correction)

    def _half_log_det(self) -> Tensor:
        return linalg.diagonal(self._capacitance_tril).log().sum(-1) + self._noise.log().sum(-1) / 2

    def _squared_distances(self, columns: Tensor) -> Tensor:
        explained = ops.einsum("...ij,...jk->...ik", self._correction, columns)
        return (columns.square() / self._noise.unsqueeze(-1)).sum((-2, -1)) - explained.square().sum((-2, -1))

    def _precision_diagonal(self) -> Tensor:
        return self._noise.reciprocal() - self._correction.square().sum(-2)
