"""What the conformance kit runs. Every named kernel must be reached by one of these lines."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import tensorlite as tl

from ... import fft, linalg, nn, optim, special
from ..._core.tensor import Tensor, as_tuple
from ...backends._kernels.special import FROM_SCIPY
from ...nn import functional as F

N: Any = object()  # in a shape, the dimension that is small, large or empty


class Case(NamedTuple):
    """A function of random tensors. The first is the one that gets NaN and infinities."""

    family: str
    name: str
    call: Callable[..., Any]
    shapes: tuple[tuple[int, ...], ...]
    without: tuple[str, ...]  # the sizes and kinds of input on which the result is undefined, or costly
    tolerance: float | None


CASES: list[Case] = []


def _family(family: str, without: str = "", tolerance: float | None = None) -> Callable[..., None]:
    def add(name: str, call: Callable[..., Any], *shapes: tuple[int, ...], also_without: str = "") -> None:
        CASES.append(Case(family, name, call, shapes or (ROWS,), (*without.split(), *also_without.split()), tolerance))

    return add


def _each(source: Any, names: str) -> Iterator[tuple[str, Any]]:
    return ((name, getattr(source, name)) for name in names.split())


def _labels(x: Tensor, count: int) -> Tensor:
    """An integer below ``count`` for each element, with repeats."""
    return (tl.arange(x.numel()) * 7 // 3 % count).view(x.shape)


def _whole(x: Tensor) -> Tensor:
    return (x * 16).nan_to_num(1, 2, 3).long()


def _written(x: Tensor, index: Any, values: Tensor) -> Tensor:
    x = x.clone()
    x[index] = values
    x[:, 1::3].mul_(2)
    return x


def _definite(x: Tensor) -> Tensor:
    return x @ x.mT + 4 * tl.eye(x.shape[-1])


def _lines(vectors: Tensor) -> Tensor:
    """What is unique about columns that are defined only up to a sign or a phase."""
    return vectors.abs().square()


def _spread(x: Tensor) -> Tensor:
    """Matrices with distinct real eigenvalues, whose vectors are well conditioned."""
    return x / 10 + tl.eye(x.shape[-1]) * tl.arange(1, x.shape[-1] + 1) * 2


def _stepped(kind: Any, **options: Any) -> Callable[..., Tensor]:
    def step(grad: Tensor, x: Tensor) -> Tensor:
        optimizer = kind([parameter := x.detach().clone()], lr=0.1, **options)
        for scale in (1, -0.5, 2):
            parameter.grad = grad.detach() * scale
            optimizer.step()
        return parameter

    return step


def _summary(sample: Tensor) -> Tensor:
    """What any fair sample agrees on, since a backend's samplers need not give the portable values."""
    x = sample.flatten()
    return tl.stack([x.mean(), x.std(), (x[1:] * x[:-1]).mean(), (x < 0.25).to(x.dtype).mean(), x.new_ones(())])


def _batch_norm(x: Tensor, weight: Tensor, bias: Tensor, training: bool) -> tuple[Tensor, ...]:
    mean, variance = bias.detach().flip(0), weight.detach().abs() + 1
    return F.batch_norm(x, mean, variance, weight, bias, training), mean, variance


def _around(mean: int, x: Tensor) -> Tensor:
    """Whole numbers whose mean float32 holds exactly, so that only a poor formula for the variance loses digits."""
    return tl.cat([x, -x]).mul(4).round() + mean


def _recurrent(kind: Any) -> Callable[..., tuple[Tensor, ...]]:
    def outputs(x: Tensor, first: Tensor, weights: Tensor) -> tuple[Tensor, ...]:
        layer = kind(x.shape[-1], first.shape[-1], bidirectional=True)
        for start, (name, parameter) in enumerate(list(layer.named_parameters())):
            delattr(layer, name)
            setattr(layer, name, weights[start : start + parameter.numel()].reshape(parameter.shape) / 3)
        y, last = layer(x, (first, first.cos()) if kind is nn.LSTM else first)
        return y, *as_tuple(last)

    return outputs


def _is_refused(x: Tensor, index: int) -> Tensor:
    try:
        x[:, [0, index, 1]].cpu()  # a GPU raises when a value is read
    except IndexError:
        return tl.tensor(True)
    return tl.tensor(False)


def _gamma_slopes(x: Tensor) -> Tensor:
    concentration = tl.full_like(x, 2).requires_grad_()
    sample = tl._standard_gamma(concentration) / 4
    return tl.cat([_summary(sample.detach()), _summary(*tl.autograd.grad(sample.sum(), concentration))])


ROWS, IMAGES, SQUARES = (N, 37), (N, 6, 9, 11), (N, 4, 4)

add = _family("elementwise")
for name, op in _each(tl, "exp expm1 sin cos atan asinh sinh tanh sigmoid abs neg square sign floor round erf"):
    add(name, op)
for name, op in _each(tl, "log log1p sqrt rsqrt reciprocal"):
    add(name, lambda x, op=op: op(x.abs() + 0.5))
for name, op in _each(tl, "add sub mul div maximum minimum atan2 hypot logaddexp copysign lt eq"):
    add(name, lambda x, y, row, op=op: (op(x, y), op(x, row)), ROWS, ROWS, (37,))
add("numbers", lambda x: (x + 2, 2 - x, x * 1.5, x / 3, 3 / x, x**2, x.clamp(-1, 0.5), tl.where(x > 0, x, 0.0)))
add("integers", lambda x: ((k := _whole(x)) + k, k * k, k // 3, k % 5, k & 6, k << 2, k.gcd(k + 6), k.int().sum(1)))
add(
    "complex",
    lambda x, y: ((z := tl.complex(x, y)).exp(), z * z.conj(), z.abs()),
    ROWS,
    ROWS,
    also_without="non-finite",
)
for name, op in _each(tl, "exp2 cosh tan ceil trunc deg2rad rad2deg isnan isinf isfinite signbit"):
    add(name, lambda x, op=op: op(x / 4))
for name, op in _each(tl, "log2 log10 asin acos atanh logit sinc"):
    add(name, lambda x, op=op: op(x.sigmoid() / 2 + 0.25))
for name, op in _each(tl, "logaddexp2 ldexp ne le gt ge"):
    add(name, op, ROWS, ROWS)
for name, op in [*_each(tl, "xlogy pow"), ("xlog1py", special.xlog1py)]:
    add(name, lambda x, y, op=op: op(x.abs() + 0.5, y.abs() + 0.5), ROWS, ROWS)
add("clamp", lambda x, y, row: x.clamp(y - 1, row + 1), ROWS, ROWS, (37,))
add("acosh", lambda x: (x.abs() + 1.5).acosh())
add("powers", lambda x: tuple((x.abs() + 0.5) ** exponent for exponent in (3, -2, 0.5, -0.5)))
add("nextafter", lambda x: ((y := x.detach()).nextafter(y + 1) > y, y.nextafter(y - 1) < y), also_without="non-finite")
add("bits", lambda x: ((k := _whole(x)) | 6, k ^ 5, ~k, k >> 2, k**3, k.lcm(k + 6)))
add("truncation", lambda x: ((k := _whole(x)).fmod(5), k.div(3, rounding_mode="trunc")))
add("frexp", lambda x: x.detach().frexp())
add("special", lambda x: ((x.abs() + 3).lgamma(), x.erfc(), x.i0()), also_without="non-finite")
for name, kernel in FROM_SCIPY.items():
    op, operands = getattr(special, name, None) or getattr(tl, name), len(kernel.formula.operands)
    shift = 1.25 if name == "zeta" else 0.25  # into its domain
    add(
        name,
        lambda x, op=op, rest=(3.0,) * (operands - 1), shift=shift: op(x.detach().sigmoid() / 2 + shift, *rest),
        also_without="large",
    )
add("gamma", lambda x: ((y := x.detach().abs() + 1).igamma(y), y.igammac(y), y.polygamma(2)), also_without="non-finite")

add = _family("activations")
for name, op in _each(F, "relu leaky_relu gelu silu hardswish hardtanh elu softplus logsigmoid hardsigmoid mish"):
    add(name, op)
add("gelu tanh", lambda x: F.gelu(x, approximate="tanh"))
for name, op in _each(F, "softmax log_softmax"):
    add(name, lambda x, op=op: (op(x, -1), op(x * 64, 1)), (N, 5, 37))
add("dropout", lambda x: F.dropout(x, 0.3))
add("dropout by bits", lambda x: F.dropout(x.contiguous(), 0.3, generator=tl.Generator()))

add = _family("reductions")
add("sum", lambda x: (x.sum(-1), x.sum((0, 2, 3)), x.sum(0), x.mean(1), x.square().sum()), IMAGES)
add("extremes", lambda x: (x.amax(1), x.argmin(1), *x.max(1), (x > 2).any(1)))
add("statistics", lambda x: (x.var(1), x.logsumexp(1), x.norm(dim=1), x[:, :5].prod(1)))
add("scans", lambda x: (x.cumsum(1), (x / 8 + 1).cumprod(1), *x.cummax(1), x.logcumsumexp(1)))

add = _family("sorting")
add("sort", lambda x: (*x.sort(stable=True), *x.floor().sort(descending=True, stable=True), x.topk(3).values))
add("searchsorted", lambda x, edges: tl.searchsorted(edges.sort().values, x.contiguous()), ROWS, (9,))
add("unique", lambda x: tl.unique(_whole(x), return_inverse=True, return_counts=True))

add = _family("views and indexing")
add("views", lambda x: (x.permute(0, 2, 3, 1).flatten(1), x[:, 1::2, None, -1].expand(-1, -1, 2, -1)), IMAGES)
add("restriding", lambda x: (x.diagonal(1, 2, 3), x.unfold(3, 4, 2)), IMAGES)
add("reinterpreting", lambda x: tl.view_as_real(tl.view_as_complex(x.contiguous())), (N, 5, 2))
add("joining", lambda x, y: (tl.cat([x, y], 1), tl.stack([x, y]), x.flip(1), x.roll(3, 1), x.triu()), ROWS, ROWS)
add("gather", lambda x: (x[:, [3, 3, -1]], x[x > 1], x.gather(1, _labels(x, 37))))
add("bounds", lambda x: tuple(_is_refused(x, index) for index in (-38, -37, 36, 37)))
add("writes", lambda x, y: (_written(x, (..., [4, 0]), y[:, :2]), _written(x, y > 0, y[y > 0])), ROWS, ROWS)
add("scatter_add", lambda x, y: y.scatter_add(1, _labels(x, 9), x), ROWS, ROWS)
add("scatter_reduce", lambda x, y: y.scatter_reduce(1, _labels(x, 9), x, "amax"), ROWS, ROWS)
add("moving", lambda x: (tl.tensor(x.tolist(), dtype=x.dtype), x.cpu().to(x.device), tl.empty_like(x).copy_(x)))

add = _family("products")
add("matmul", lambda x, y: (x @ y, x.T @ x, x @ y[:, 0]), ROWS, (37, 45))
add("bmm", lambda x, y: (x @ y, x @ y.sum(0)), (N, 19, 33), (N, 33, 21))
add("linear", F.linear, (N, 5, 37), (70, 37), (70,))

add = _family("convolution")
add("conv1d", lambda x, w: F.conv1d(x, w, stride=2, padding=3, dilation=2), (N, 5, 37), (7, 5, 4))
add("conv2d 3x3", lambda x, w, b: F.conv2d(x, w, b, padding=1), (N, 32, 9, 11), (52, 32, 3, 3), (52,))
add("conv2d 1x1", F.conv2d, IMAGES, (17, 6, 1, 1))
add("conv2d groups", lambda x, w: F.conv2d(x, w, None, (2, 1), (0, 2), groups=2), IMAGES, (10, 3, 2, 3))
add("conv2d depthwise", lambda x, w: F.conv2d(x, w, padding=1, groups=6), IMAGES, (6, 1, 3, 3))
add("conv3d", F.conv3d, (N, 3, 4, 5, 6), (4, 3, 2, 3, 2))
add("conv_transpose2d", lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, 1), IMAGES, (6, 5, 3, 3))

add = _family("resampling")
add("patches", lambda x: F.fold(F.unfold(x, (2, 3), padding=1, stride=2), (9, 11), (2, 3), padding=1, stride=2), IMAGES)
add("pad", lambda x: tuple(F.pad(x, (1, 2, 3, 0), mode) for mode in ("constant", "reflect", "replicate")), IMAGES)
for mode in ("nearest", "bilinear", "bicubic"):
    add(mode, lambda x, mode=mode: F.interpolate(x, (13, 7), mode=mode), IMAGES)

add = _family("pooling")
add(
    "max_pool2d",
    lambda x: (*F.max_pool2d(x.floor() + x * 0, 3, 2, 1, return_indices=True), F.max_pool2d(x, 2, 1)),
    IMAGES,
)
add("avg_pool2d", lambda x: (F.avg_pool2d(x, 3, 2, 1, True, False), F.adaptive_avg_pool2d(x, (4, 1))), IMAGES)

add = _family("normalisation")
add("batch_norm", partial(_batch_norm, training=True), IMAGES, (6,), (6,))
add("batch_norm eval", partial(_batch_norm, training=False), IMAGES, (6,), (6,))
add("batch_norm far from zero", lambda x: F.batch_norm(_around(4096, x.detach()), None, None, training=True))
add("layer_norm", lambda x, w, b: F.layer_norm(x, (37,), w, b), ROWS, (37,), (37,))
add("group_norm", lambda x, w, b: F.group_norm(x, 2, w, b), IMAGES, (6,), (6,))

add = _family("losses")
add("cross_entropy", lambda x: F.cross_entropy(x, _labels(x[:, 0], 37), reduction="none", label_smoothing=0.1))
add("mean cross_entropy", lambda x: F.cross_entropy(x, _labels(x[:, 0], 37), ignore_index=0), also_without="empty")
add(
    "elementwise losses",
    lambda x, y: (
        F.huber_loss(x, y, reduction="none"),
        F.binary_cross_entropy(x.sigmoid(), y.sigmoid(), reduction="none"),
    ),
    ROWS,
    ROWS,
    also_without="non-finite",
)
add("regression", lambda x, y: (F.mse_loss(x, y), F.binary_cross_entropy_with_logits(x, y.sigmoid())), ROWS, ROWS)

add = _family("sequences")
add("bags", lambda table, x: F.embedding_bag(_labels(x, 11), table, mode="sum", per_sample_weights=x), (11, 5), ROWS)
add("embedding", lambda table, x: F.embedding(_labels(x, 11), table), (11, 5), ROWS)
add("attention", partial(F.scaled_dot_product_attention, is_causal=True), *[(N, 2, 19, 8)] * 3)

for name, kind in _each(nn, "RNN GRU LSTM"):
    add(name, _recurrent(kind), (6, N, 5), (2, N, 9), (400,))

add = _family("optimizers")
add("SGD", _stepped(optim.SGD, momentum=0.9, weight_decay=0.1, nesterov=True), ROWS, ROWS)
add("Adam", _stepped(optim.Adam, weight_decay=0.1, amsgrad=True, eps=1e-3), ROWS, ROWS)
add("AdamW", _stepped(optim.AdamW, weight_decay=0.1), ROWS, ROWS)

add = _family("linalg", "non-finite large")
add("solve", lambda a, b: (linalg.solve(_definite(a), b), linalg.inv(_spread(a))), SQUARES, (N, 4, 2))
add("determinants", lambda a: (linalg.det(a), *linalg.slogdet(_spread(a))), SQUARES)
add("cholesky", lambda a, b: linalg.solve_triangular(linalg.cholesky(_definite(a)), b, upper=False), SQUARES, SQUARES)
add("lu", lambda a: (*linalg.lu(a), linalg.lu_factor_ex(a.detach().triu(1)).info), SQUARES)
add("qr", lambda a: tuple(map(_lines, linalg.qr(a))), (N, 5, 3))
add("svd", lambda a: (*map(_lines, linalg.svd(_spread(a))), linalg.svdvals(a)), SQUARES)
add("eigh", lambda a: (*map(_lines, linalg.eigh(_spread(a + a.mT))), linalg.eigvalsh(a + a.mT)), SQUARES)
add("values alone", lambda a: (linalg.svdvals(a.detach()), linalg.eigvalsh(a.detach())), SQUARES)
add("ldl", lambda a, b: linalg.ldl_solve(*linalg.ldl_factor(_definite(a.detach())), b.detach()), SQUARES, SQUARES)
add("householder", lambda a: _lines(linalg.householder_product(*tl.geqrf(a.detach()))), (N, 5, 3))
add("matrix_exp", linalg.matrix_exp, SQUARES)
add("eig", lambda a: ((e := linalg.eig(_spread(a)))[1] * e[0].sqrt()[:, None]) @ linalg.inv(e[1]), SQUARES)

add = _family("fft", "non-finite empty")
add("fft", lambda x, y: (fft.fft(z := tl.complex(x, y)), fft.ifft(z, 40, norm="ortho")), ROWS, ROWS)
add("real fft", lambda x: (z := fft.rfftn(x, dim=(1, 3)), fft.irfft(z)), IMAGES)

add = _family("sampling", "non-finite small empty strided", tolerance=0.04)
add("uniform", lambda x: _summary(tl.rand_like(x)))
add("normal", lambda x: _summary(tl.randn_like(x)))
add("integers", lambda x: _summary(tl.randint(-1, 3, x.shape).to(x.dtype)))
add("permutation", lambda x: (_summary((p := tl.randperm(x.numel())).to(x.dtype) / len(p)), p.sort().values))
add("exponential", lambda x: _summary(x.detach().clone().exponential_(2)))
add("multinomial", lambda x: _summary(tl.multinomial(x.new_tensor([4, 0, 1]), x.numel(), True).to(x.dtype)))
add("gamma", _gamma_slopes)

add = _family("sampling", "non-finite empty strided")  # a CPU generator gives the same numbers on every device
add("seeded normal", lambda x: tl.randn(x.shape, generator=tl.Generator(), dtype=tl.float64).to(x.dtype))
add("seeded permutation", lambda x: tl.randperm(x.numel(), generator=tl.Generator()))
add("seeded picks", lambda x: tl.multinomial(x.new_ones(32), x.numel(), True, generator=tl.Generator()))
add("seeded poisson", lambda x: tl.poisson(tl.arange(x.numel()).to(x.dtype) % 30, tl.Generator()))
