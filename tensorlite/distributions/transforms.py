"""Invertible maps of samples, which know how they change a density."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any, Self

from .. import _api as ops
from .. import linalg
from .._core.tensor import Tensor
from .._dispatch import Operand
from .._dtypes import finfo
from .._shapes import Size
from ..nn.functional import logsigmoid, pad, softplus
from . import constraints
from .distribution import Distribution, _alias
from .utils import _sum_rightmost, broadcast_all, tril_matrix_to_vec, vec_to_tril_matrix

__all__ = [
    "AbsTransform", "AffineTransform", "ComposeTransform", "CumulativeDistributionTransform", "ExpTransform",
    "IndependentTransform", "LowerCholeskyTransform", "PositiveDefiniteTransform", "PowerTransform",
    "ReshapeTransform", "SigmoidTransform", "SoftmaxTransform", "SoftplusTransform", "StickBreakingTransform",
    "TanhTransform", "Transform", "identity_transform", "CatTransform", "CorrCholeskyTransform", "StackTransform",
]  # fmt: skip


class Transform:
    """A map from ``domain`` to ``codomain``. A subclass gives ``_call``, ``_inverse`` and ``log_abs_det_jacobian``.

    With ``cache_size=1`` it remembers its last input and output, so that undoing that call is exact.
    """

    bijective: Any = False
    domain: Any
    codomain: Any
    _call: Any
    _inverse: Any

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: cache_size must be 0 or 1, got {cache_size}")
        self._cache_size = cache_size
        self._cached_x_y: tuple[Any, Any] = (None, None)
        super().__init__()

    @property
    def event_dim(self) -> int:
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError("event_dim: it differs on the two sides; read domain.event_dim or codomain.event_dim")
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        """The inverse map, which shares this one's cache."""
        return _InverseTransform(self)

    @property
    def sign(self) -> Any:
        """1 if the map is increasing, and -1 if it is decreasing."""
        raise NotImplementedError(f"{type(self).__name__} has no sign")

    def with_cache(self, cache_size: int = 1) -> Self:
        """Return the same map with another ``cache_size``."""
        if cache_size == self._cache_size:
            return self
        new = copy.copy(self)
        new._cache_size, new._cached_x_y = cache_size, (None, None)
        return new

    def __call__(self, x: Tensor) -> Tensor:
        last_x, y = self._cached_x_y
        if x is not last_x:
            y = self._call(x)
            self._cached_x_y = (x, y) if self._cache_size else (None, None)
        return y

    def _inv_call(self, y: Tensor) -> Tensor:
        x, last_y = self._cached_x_y
        if y is not last_y:
            x = self._inverse(y)
            self._cached_x_y = (x, y) if self._cache_size else (None, None)
        return x

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """Return ``log(abs(det(dy / dx)))`` for each event, where ``y`` is the image of ``x``."""
        raise NotImplementedError(f"{type(self).__name__} has no log_abs_det_jacobian")

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        """Return the shape of the output for an input of ``shape``."""
        return shape

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        """Return the shape of the input for an output of ``shape``."""
        return shape

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def _same(a: Any, b: Any) -> bool:
    same = a == b
    return bool(same.all() if isinstance(same, Tensor) else same)


class _Described(Transform):
    """Wholly described by its class and the attributes in ``_fields``, which is what ``kl_divergence`` compares."""

    _fields: tuple[str, ...] = ()

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(_same(getattr(self, x), getattr(other, x)) for x in self._fields)

    def __hash__(self) -> int:
        return hash(type(self))


class _InverseTransform(_Described):
    domain, codomain = _alias("_inv.codomain"), _alias("_inv.domain")
    bijective, sign, inv = _alias("_inv.bijective"), _alias("_inv.sign"), _alias("_inv")
    forward_shape, inverse_shape = _alias("_inv.inverse_shape"), _alias("_inv.forward_shape")
    _fields = ("_inv",)

    def __init__(self, transform: Transform) -> None:
        super().__init__(transform._cache_size)
        self._inv = transform

    def with_cache(self, cache_size: int = 1) -> Any:
        return self._inv.with_cache(cache_size).inv

    def __call__(self, x: Tensor) -> Tensor:
        return self._inv._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._inv.log_abs_det_jacobian(y, x)

    def __repr__(self) -> str:
        return f"{self._inv!r}.inv"


def _with_event_dim(constraint: constraints.Constraint, event_dim: int) -> constraints.Constraint:
    extra = event_dim - constraint.event_dim
    return constraints.independent(constraint, extra) if extra else constraint


class ComposeTransform(_Described):
    """The ``parts``, one after another."""

    bijective = property(lambda self: all(part.bijective for part in self.parts))
    sign = property(lambda self: math.prod(part.sign for part in self.parts))
    inv = property(lambda self: ComposeTransform([part.inv for part in reversed(self.parts)]))
    _fields = ("parts",)

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache(cache_size) for part in parts] if cache_size else list(parts)

    @property
    def codomain(self) -> constraints.Constraint:
        event_dim = 0
        for part in self.parts:
            event_dim = max(event_dim - part.domain.event_dim, 0) + part.codomain.event_dim
        return _with_event_dim(self.parts[-1].codomain, event_dim) if self.parts else constraints.real

    @property
    def domain(self) -> constraints.Constraint:
        return self.inv.codomain

    def with_cache(self, cache_size: int = 1) -> Any:
        return self if cache_size == self._cache_size else ComposeTransform(self.parts, cache_size)

    def __call__(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        event_dim, terms = self.domain.event_dim, []
        for at, part in enumerate(self.parts, 1):
            image = y if at == len(self.parts) else part(x)
            terms.append(_sum_rightmost(part.log_abs_det_jacobian(x, image), event_dim - part.domain.event_dim))
            x, event_dim = image, event_dim + part.codomain.event_dim - part.domain.event_dim
        return sum(terms[1:], terms[0]) if terms else ops.zeros_like(x)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self.inv.forward_shape(shape)

    def __repr__(self) -> str:
        return f"ComposeTransform({self.parts})"


identity_transform = ComposeTransform([])


class IndependentTransform(_Described):
    """``base_transform``, with further dimensions counted as part of one event."""

    domain = property(lambda self: constraints.independent(self.base_transform.domain, self.reinterpreted_batch_ndims))
    codomain = property(
        lambda self: constraints.independent(self.base_transform.codomain, self.reinterpreted_batch_ndims)
    )
    bijective, sign = _alias("base_transform.bijective"), _alias("base_transform.sign")
    _call, _inverse = _alias("base_transform"), _alias("base_transform.inv")
    forward_shape, inverse_shape = _alias("base_transform.forward_shape"), _alias("base_transform.inverse_shape")
    _fields = ("base_transform", "reinterpreted_batch_ndims")

    def __init__(self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.base_transform, self.reinterpreted_batch_ndims = base_transform, reinterpreted_batch_ndims

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(self.base_transform.log_abs_det_jacobian(x, y), self.reinterpreted_batch_ndims)


class ReshapeTransform(_Described):
    """Events of ``in_shape``, reshaped to ``out_shape``."""

    bijective = True
    _fields = ("in_shape", "out_shape")

    def __init__(self, in_shape: Sequence[int], out_shape: Sequence[int], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        if self.in_shape.numel() != self.out_shape.numel():
            raise ValueError(f"ReshapeTransform: {tuple(in_shape)} and {tuple(out_shape)} need as many elements")
        self.domain, self.codomain = (constraints.independent(constraints.real, len(x)) for x in (in_shape, out_shape))

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(x.shape[: x.ndim - len(self.in_shape)])

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        batch = len(shape) - len(self.in_shape)
        if batch < 0 or tuple(shape[batch:]) != self.in_shape:
            raise ValueError(f"ReshapeTransform: shape {tuple(shape)} must end in {tuple(self.in_shape)}")
        return Size((*shape[:batch], *self.out_shape))

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return ReshapeTransform(self.out_shape, self.in_shape).forward_shape(shape)


class _Elementwise(_Described):
    """An increasing map of each number, unless a subclass says otherwise. Its fields broadcast with the input."""

    domain: Any = constraints.real
    bijective = True
    sign: Any = 1

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return ops.broadcast_shapes(shape, *(getattr(getattr(self, name), "shape", ()) for name in self._fields))

    inverse_shape = forward_shape


class AffineTransform(_Elementwise):
    """``loc + scale * x``. The last ``event_dim`` dimensions are one event."""

    _fields = ("loc", "scale", "event_dim")

    def __init__(self, loc: Operand, scale: Operand, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = _with_event_dim(constraints.real, event_dim)

    @property
    def sign(self) -> Any:
        return self.scale.sign() if isinstance(self.scale, Tensor) else (self.scale.real > 0) - (self.scale.real < 0)

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(broadcast_all(x, self.scale)[1].abs().log(), self.event_dim)


class ExpTransform(_Elementwise):
    """``exp(x)``."""

    codomain = constraints.positive
    _call, _inverse = staticmethod(ops.exp), staticmethod(ops.log)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class PowerTransform(_Elementwise):
    """``x ** exponent``, for positive ``x``."""

    domain = codomain = constraints.positive
    sign = property(lambda self: self.exponent.sign())
    _fields = ("exponent",)

    def __init__(self, exponent: Operand, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.exponent * y / x).abs().log()


def _inside_unit_interval(x: Tensor) -> Tensor:
    return x.clamp(finfo(x.dtype).tiny, 1 - finfo(x.dtype).eps)


class SigmoidTransform(_Elementwise):
    """``sigmoid(x)``, kept clear of 0 and 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _inside_unit_interval(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return _inside_unit_interval(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x) + logsigmoid(-x)


class SoftplusTransform(_Elementwise):
    """``log(1 + exp(x))``."""

    codomain = constraints.positive
    _call = staticmethod(softplus)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x)


class TanhTransform(_Elementwise):
    """``tanh(x)``. Use ``cache_size=1``, since an output that has rounded to ±1 has no finite inverse."""

    codomain = constraints.interval(-1.0, 1.0)
    _call, _inverse = staticmethod(ops.tanh), staticmethod(ops.atanh)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return 2 * (math.log(2) - x + logsigmoid(2 * x))


class CumulativeDistributionTransform(_Elementwise):
    """``distribution.cdf(x)``."""

    domain, codomain = _alias("distribution.support"), constraints.unit_interval
    _call, _inverse = _alias("distribution.cdf"), _alias("distribution.icdf")
    _fields = ("distribution",)

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution = distribution

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)


class AbsTransform(_Described):
    """``abs(x)``, which is not a bijection."""

    domain, codomain = constraints.real, constraints.positive
    _call, _inverse = staticmethod(ops.abs), staticmethod(lambda y: y)


class SoftmaxTransform(_Described):
    """``softmax(x)`` over the last dimension, which is not a bijection."""

    domain, codomain = constraints.real_vector, constraints.simplex
    _call, _inverse = staticmethod(lambda x: x.softmax(-1)), staticmethod(ops.log)


class StickBreakingTransform(_Described):
    """A bijection onto probability vectors that are one longer: each element takes its share of what is left."""

    domain, codomain = constraints.real_vector, constraints.simplex
    bijective = True

    def _offsets(self, like: Tensor, count: int) -> Tensor:
        """What makes zeros map to equal probabilities."""
        return ops.arange(count, 0, -1, dtype=like.dtype, device=like.device).log()

    def _call(self, x: Tensor) -> Tensor:
        shares = _inside_unit_interval((x - self._offsets(x, x.shape[-1])).sigmoid())
        return pad(shares, (0, 1), value=1) * pad((1 - shares).cumprod(-1), (1, 0), value=1)

    def _inverse(self, y: Tensor) -> Tensor:
        left = y[..., 1:].flip(-1).cumsum(-1).flip(-1).clamp(min=finfo(y.dtype).tiny)
        return y[..., :-1].log() - left.log() + self._offsets(y, y.shape[-1] - 1)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (logsigmoid(self._offsets(x, x.shape[-1]) - x) + y[..., :-1].log()).sum(-1)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return Size((*shape[:-1], shape[-1] + 1))

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return Size((*shape[:-1], shape[-1] - 1))


class LowerCholeskyTransform(_Described):
    """A matrix's lower triangle, with ``exp`` of its diagonal."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + linalg.diagonal(x).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + linalg.diagonal(y).log().diag_embed()


class PositiveDefiniteTransform(LowerCholeskyTransform):
    """The matrix whose Cholesky factor ``LowerCholeskyTransform`` gives."""

    codomain: Any = constraints.positive_definite

    def _call(self, x: Tensor) -> Tensor:
        lower = super()._call(x)
        return lower @ lower.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return super()._inverse(linalg.cholesky(y))


class CorrCholeskyTransform(_Described):
    """A bijection onto Cholesky factors of correlation matrices: each ``tanh(x)`` takes a share of its row."""

    domain, codomain = constraints.real_vector, constraints.corr_cholesky
    bijective = True

    def _call(self, x: Tensor) -> Tensor:
        limit = 1 - finfo(x.dtype).eps
        shares = vec_to_tril_matrix(x.tanh().clamp(-limit, limit), -1)
        left = pad((1 - shares.square()).sqrt().cumprod(-1)[..., :-1], (1, 0), value=1)
        return (shares + ops.eye(shares.shape[-1], dtype=x.dtype, device=x.device)) * left

    def _squared_lengths_left(self, y: Tensor) -> Tensor:
        return tril_matrix_to_vec(y.square().flip(-1).cumsum(-1).flip(-1), -1)

    def _inverse(self, y: Tensor) -> Tensor:
        return (tril_matrix_to_vec(y, -1) / self._squared_lengths_left(y).sqrt()).atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self._squared_lengths_left(y).log() / 2 + TanhTransform().log_abs_det_jacobian(x, x)).sum(-1)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        size = (1 + math.isqrt(1 + 8 * shape[-1])) // 2
        if size * (size - 1) != 2 * shape[-1]:
            raise ValueError(f"CorrCholeskyTransform: no triangle has {shape[-1]} elements")
        return Size((*shape[:-1], size, size))

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return Size((*shape[:-2], shape[-1] * (shape[-1] - 1) // 2))


class _InParts(Transform):
    """One of ``transforms`` for each part of a tensor along ``dim``."""

    bijective = property(lambda self: all(each.bijective for each in self.transforms))
    _parts: Any
    _join: Any

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = [each.with_cache(cache_size) if cache_size else each for each in tseq], dim

    def _with_parts(self, *tensors: Tensor) -> Any:
        return zip(self.transforms, *map(self._parts, tensors), strict=True)

    def _call(self, x: Tensor) -> Tensor:
        return self._join([each(part) for each, part in self._with_parts(x)], self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._join([each.inv(part) for each, part in self._with_parts(y)], self.dim)


class CatTransform(_InParts):
    """One transform for each stretch of ``lengths`` along ``dim``."""

    domain = property(lambda self: constraints.cat([x.domain for x in self.transforms], self.dim, self.lengths))
    codomain = property(lambda self: constraints.cat([x.codomain for x in self.transforms], self.dim, self.lengths))
    _join = staticmethod(ops.cat)

    def __init__(
        self, tseq: Sequence[Transform], dim: int = 0, lengths: Sequence[int] | None = None, cache_size: int = 0
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.lengths = [1] * len(self.transforms) if lengths is None else list(lengths)

    def _parts(self, x: Tensor) -> Any:
        return x.split(self.lengths, self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms = [
            _sum_rightmost(each.log_abs_det_jacobian(*parts), self.event_dim - each.event_dim)
            for each, *parts in self._with_parts(x, y)
        ]
        dim = (self.dim - x.ndim if self.dim >= 0 else self.dim) + self.event_dim
        return ops.cat(terms, dim) if dim < 0 else ops.stack(terms).sum(0)


class StackTransform(_InParts):
    """One transform for each index along ``dim``."""

    domain = property(lambda self: constraints.stack([each.domain for each in self.transforms], self.dim))
    codomain = property(lambda self: constraints.stack([each.codomain for each in self.transforms], self.dim))
    _join = staticmethod(ops.stack)

    def _parts(self, x: Tensor) -> Any:
        return x.unbind(self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.stack([each.log_abs_det_jacobian(*parts) for each, *parts in self._with_parts(x, y)], self.dim)
