"""Ready-made parametrizations."""

from __future__ import annotations

from typing import Any

from ... import linalg
from ..._api import cat, eye, randn
from ..._core.tensor import Tensor
from ..functional import pad
from ..modules.module import Module
from . import _norms
from .parametrize import M, register_parametrization

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]


def _tensor_of(op: str, module: Module, name: str) -> Tensor:
    if not isinstance(weight := getattr(module, name, None), Tensor):
        raise ValueError(f"{op}: {type(module).__name__} has no parameter or buffer {name!r}")
    return weight


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return _norms.rescaled(weight_g, weight_v, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return _norms.magnitudes(weight, self.dim), weight


class _OldNames:
    """Lets a checkpoint from the hook form of weight norm load."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, module: Module, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        for at, suffix in enumerate("gv"):
            if (old := f"{prefix}{self.name}_{suffix}") in state:
                state[f"{prefix}parametrizations.{self.name}.original{at}"] = state.pop(old)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train the norms of a weight's slices along ``dim``, and its direction, as two parameters."""
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(_OldNames(name))
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        super().__init__()
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim, eps
        matrix = _norms.as_matrix(weight, dim)
        u, v = _norms.starting_vectors(matrix, n_power_iterations, eps)
        if weight.ndim > 1:
            _norms.power_iterate(matrix, u, v, 15, eps)  # a fair estimate from the start
            self.register_buffer("_u", u)
            self.register_buffer("_v", v)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return _norms.unit(weight, self.eps)
        matrix = _norms.as_matrix(weight, self.dim)
        if self.training:
            _norms.power_iterate(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        return weight / _norms.largest_singular_value(matrix, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Divide a weight by its largest singular value. Each read in training improves the estimate."""
    weight, dim = _tensor_of("spectral_norm", module, name), _norms.output_dim(module, dim)
    return register_parametrization(module, name, _SpectralNorm(weight, n_power_iterations, dim, eps))


def _identity_like(x: Tensor) -> Tensor:
    return eye(*x.shape[-2:], dtype=x.dtype, device=x.device).expand(x.shape)


def _orthonormalised(x: Tensor) -> Tensor:
    """Columns that are orthonormal already stay as they are."""
    q, r = linalg.qr(x)
    signs = r.diagonal(0, -2, -1).sgn()
    return q * signs.masked_fill(signs == 0, 1).unsqueeze(-2)


class _Orthogonal(Module):
    """Orthonormal columns from the lower triangle of a tall matrix, times ``base``. A wide one is transposed."""

    def __init__(self, weight: Tensor, orthogonal_map: str, use_trivialization: bool) -> None:
        super().__init__()
        self.shape, self.orthogonal_map = weight.shape, orthogonal_map
        self.is_wide = weight.size(-2) < weight.size(-1)
        if use_trivialization:
            self.register_buffer("base", None)

    def _tall(self, x: Tensor) -> Tensor:
        return x.mT if self.is_wide else x

    def forward(self, X: Tensor) -> Tensor:
        x = self._tall(X)
        rows, columns = x.shape[-2:]
        if self.orthogonal_map == "householder":  # the diagonal holds only the columns' signs
            below = x.tril(-1)
            q = linalg.householder_product(below, 2 / (1 + below.square().sum(-2)))
            q = q * x.detach().diagonal(0, -2, -1).trunc().unsqueeze(-2)
        else:
            lower = pad(x.tril(), (0, rows - columns))
            skew, one = lower - lower.conj().mT, _identity_like(lower)
            cayley = self.orthogonal_map == "cayley"
            q = (linalg.solve(one - skew / 2, one + skew / 2) if cayley else linalg.matrix_exp(skew))[..., :columns]
        return self._tall(self.base @ q if "base" in self._buffers else q)

    def right_inverse(self, Q: Tensor) -> Tensor:
        if Q.shape != self.shape:
            raise ValueError(f"orthogonal: needs a tensor of shape {tuple(self.shape)}, got {Q._shape}")
        q = self._tall(Q)
        if "base" in self._buffers:  # let the base be all of Q, completed at random, and the map give the identity
            rest = randn(*q.shape[:-1], q.size(-2) - q.size(-1), dtype=q.dtype, device=q.device)
            self.base = _orthonormalised(cat([q, rest], -1))
            return -_identity_like(Q)
        if self.orthogonal_map != "householder":
            raise NotImplementedError(
                f"orthogonal: assigning with {self.orthogonal_map!r} needs use_trivialization=True"
            )
        reflectors, scales = q.geqrf()
        # LAPACK skips a reflection that has nothing to cancel, while the map above always reflects.
        signs = reflectors.diagonal(0, -2, -1).sign() * (1 - 2 * (scales == 0))
        return self._tall(reflectors.tril(-1) + _identity_like(q) * signs.unsqueeze(-2))


def orthogonal(
    module: M, name: str = "weight", orthogonal_map: str | None = None, *, use_trivialization: bool = True
) -> M:
    """Keep the columns of a matrix, or the rows of a wide one, orthonormal.

    The map is ``"matrix_exp"``, the default for square and complex matrices, ``"householder"`` or ``"cayley"``.
    """
    weight = _tensor_of("orthogonal", module, name)
    if weight.ndim < 2:
        raise ValueError(f"orthogonal: needs a matrix or a batch of them, got shape {weight._shape}")
    if orthogonal_map is None:
        orthogonal_map = "matrix_exp" if weight.size(-2) == weight.size(-1) or weight.is_complex() else "householder"
    if orthogonal_map not in ("matrix_exp", "cayley") and (orthogonal_map != "householder" or weight.is_complex()):
        raise ValueError(
            f"orthogonal: the map must be matrix_exp, cayley or, if real, householder; got {orthogonal_map!r}"
        )
    return register_parametrization(module, name, _Orthogonal(weight, orthogonal_map, use_trivialization), unsafe=True)
