"""Cases for the ops that the others are written in."""

from math import inf, nan

import numpy as np
from numpy import array as A
from op_table import (
    CUBE,
    EVERY,
    FLOATS,
    INEXACT,
    INTEGERS,
    MASK,
    NANS,
    NUMBERS,
    ONE,
    REAL,
    SPECIAL,
    TIES,
    TWO,
    Case,
    F,
    assigned,
    binary,
    each,
    named,
    unary,
)

OVERFLOWING = (1e30, -1e30, 1e-30)  # whether a product of these overflows depends on the order of its factors

CASES = [
    *(unary(name) for name in ["exp", "expm1", "sin", "cos", "sinh", "cosh", "tanh", "sigmoid", "atan", "asinh"]),
    *(unary(name, domain=(1, 4)) for name in ["log", "log2", "log10", "log1p", "sqrt", "rsqrt", "reciprocal"]),
    *(unary(name, INEXACT, domain=(-0.9, 0.9)) for name in ["asin", "acos", "atanh", "tan"]),
    unary("acosh", INEXACT, domain=(1.5, 4)),
    *(unary(name, REAL) for name in ["floor", "ceil", "trunc", "round", "sign"]),
    *(unary(name, NUMBERS) for name in ["neg", "sgn"]),
    unary("square"),
    *(unary(name, forms=False) for name in ["isnan", "isinf", "isfinite", "logical_not", "clone", "conj"]),
    unary("abs", NUMBERS, forms=False),
    unary("relu", REAL, forms=False),
    unary("frac", FLOATS),
    unary("nan_to_num", FLOATS),
    each("bitwise_not", named("bitwise_not"), ONE, (*INTEGERS, "bool"), forms=True),
    each("round decimals", lambda T, x: (x.round(decimals=1), (x * 100).round(decimals=-1)), ONE, FLOATS[:2]),
    each("leaky_relu", lambda T, x: F(T).leaky_relu(x, 0.2), ONE, edges=[[SPECIAL]]),
    each("real and imag", lambda T, x: (x.real, x.imag), ONE, INEXACT[-2:]),
    each("complex", named("complex"), TWO, FLOATS[:2], edges=[[SPECIAL[:, None], SPECIAL]]),
    *(binary(name, EVERY) for name in ["add", "mul"]),
    binary("sub", NUMBERS),
    binary("div", EVERY, domain=(1, 4)),
    binary("pow", NUMBERS, domain=(1, 3)),
    *(binary(name, REAL, domain=(1, 9), edges=[[SPECIAL[:10, None], SPECIAL[:10]]]) for name in ["remainder", "fmod"]),
    *(binary(name, (*REAL, "bool"), forms=False) for name in ["maximum", "minimum", "lt", "le", "gt", "ge"]),
    *(binary(name, EVERY, forms=False) for name in ["eq", "ne", "logical_and", "logical_or", "logical_xor"]),
    *(binary(name, FLOATS, forms=False) for name in ["atan2", "hypot", "logaddexp", "isclose"]),
    *(each(f"bitwise_{name}", named(f"bitwise_{name}"), TWO, (*INTEGERS, "bool")) for name in ["and", "or", "xor"]),
    each("shifts", lambda T, a, b: (a << b, a >> b, 1 << b), TWO, INTEGERS, (0, 4)),
    binary("copysign", FLOATS, forms=False, cancels_from=2),
    binary("fmax", FLOATS, forms=False),
    binary("xlogy", FLOATS, forms=False, domain=(1.5, 4)),
    *(binary(name, FLOATS[:2], forms=False) for name in ["nextafter", "ldexp"]),
    *(each(name, named(name), TWO, INTEGERS, (-9, 9)) for name in ["gcd", "lcm"]),
    *(unary(name, FLOATS, forms=False) for name in ["erf", "erfc", "deg2rad", "signbit", "angle"]),
    *(unary(name, FLOATS, domain=(0.1, 0.9)) for name in ["erfinv", "logit"]),
    # PyTorch's trigamma, which their derivatives need, has only nine digits in float64, and is noise at its poles.
    unary("lgamma", ("float32", "float16"), domain=(0.1, 0.9)),
    unary("digamma", ("float32", "float16"), domain=(0.1, 0.9), undefined_at=(-1, -100, -1e30)),
    unary("sinc", FLOATS[:2], cancels_from=0),
    each("logit with eps", lambda T, x: x.logit(0.25), ONE, FLOATS[:2], (0, 1), edges=[[SPECIAL]]),
    each("pow of numbers", lambda T, x: [x**n for n in (3, -0.5, -1, -2, 1.5)], ONE, INEXACT, (1, 4), [[SPECIAL]]),
    *(
        each(f"div {mode}", lambda T, a, b, mode=mode: a.div(b, rounding_mode=mode), TWO, FLOATS[:2], (1, 9))
        for mode in ("floor", "trunc")
    ),
    Case("maximum with ties", lambda T, x: (x.maximum(x.flip(1)), x.minimum(x.flip(1))), [[TIES]]),
    each("add with alpha", lambda T, a, b: (a.add(b, alpha=3), a.sub(b, alpha=2)), TWO, NUMBERS),
    each("numbers", lambda T, x: (x + 2, 2 - x, x * 1.5, 3 / x, x / 2, x**2, 2**x, x**0, x**0.5), ONE, NUMBERS, (1, 4)),
    each("comparing numbers", lambda T, x: (x == 1, x != 1.0, x < 0.5, x >= True, x > 1), ONE, (*REAL, "bool")),
    each(
        "pow at zero", lambda T, a, b: (a ** b.detach(), a**0, a**1, a**2), [[A([0.0, 0.0, 2.0]), A([2.0, 3.0, 0.0])]]
    ),
    each("pow of integers", lambda T, a, b: a**b, [[A([[1], [-1], [2], [-3]]), A([-3, -2, 0, 3])]]),
    each(
        "floor_divide",
        lambda T, a, b: (
            a.detach() // b.detach(),
            a % b,
            a.fmod(b),
            *(a.div(b, rounding_mode=m) for m in ("floor", "trunc")),
        ),
        [[A([[7.0], [-7.0], [6.0]]), A([2.0, -2.0, 5.0])]],
        (*FLOATS, "int64", "int8"),
        errors=[[A([1]), A([0])]],
    ),
    each(
        "clamp", lambda T, x: (x.clamp(0, 1), x.clamp(min=0.5), x.clamp(2, 1)), [*ONE, [TIES]], REAL, edges=[[SPECIAL]]
    ),
    each("clamp to tensors", lambda T, x, a, b: x.clamp(a - 1, b + 5), [[(3, 4), (4,), (3, 1)]]),
    each(
        "addcmul",
        lambda T, *xs: T.addcmul(*xs, value=2),
        [[(3, 4), (4,), (3, 1)]],
        NUMBERS,
        cancels_from=0,
        undefined_at=OVERFLOWING,
    ),
    Case(
        "addcmul of other dtypes",
        lambda T, x, a, b: (x.addcmul(a, b, value=2), a.long().addcmul(a, b, value=2.5)),
        [[(2,), A([200, 3], np.uint8), A([3, 100], np.uint8)]],
    ),
    Case(
        "_foreach_addcmul with a tensor of values",
        lambda T, a, b: [
            f([a, b], [b, a], [b, b], T.tensor([2.0, 3.0], device="cpu"))
            for f in (T._foreach_addcmul, T._foreach_addcdiv)
        ],
        [[(2,), (2,)]],
        FLOATS[:1],
        (1, 3),
    ),
    each(
        "addcdiv",
        lambda T, *xs: T.addcdiv(*xs, value=0.5),
        [[(3, 4), (4,), (3, 1)]],
        INEXACT,
        (1, 3),
        cancels_from=0,
        undefined_at=OVERFLOWING,
    ),
    each(
        "lerp",
        lambda T, a, b, w: (a.lerp(b, w), a.lerp(b, 0.2), a.lerp(b, 0.9)),
        [[(3, 4), (4,), (3, 1)]],
        cancels_from=0,
    ),
    Case(
        "where",
        lambda T, c, a, b: (T.where(c, a, b), T.where(c, a, 1), a.where(c, b), T.where(c)),
        [[MASK, (3, 4), (4,)], [MASK, (), (2, 1, 1)]],
        EVERY,
        errors=[[MASK, (3,), (4,)], [(3,), (3,), (3,)]],
    ),
    Case(
        "masked_fill",
        lambda T, x, m, v: (x.masked_fill(m, 3), x.masked_fill(m, v)),
        [[(2, 3, 4), MASK, ()]],
        EVERY,
        errors=[[(3, 4), (3, 4), ()], [(3, 4), MASK, (2,)], [(3, 5), MASK, ()]],
    ),
    Case(
        "to",
        lambda T, x: (x.double(), x.float(), x.int(), x.bool(), x.to(T.complex64), x.type_as(x)),
        ONE,
        REAL,
        (0, 9),
    ),
    # Reductions
    *(
        Case(
            name,
            lambda T, x, f=named(name): (
                f(T, x),
                f(T, x, 0),
                f(T, x, -1, True),
                f(T, x, (0, 2)),
                f(T, x, [1, 2], keepdim=True),
            ),
            [[(2, 3, 4)], [(1, 40, 1)], *samples],
            dtypes,
            edges=[[NANS[None]]],
            errors=[[(2, 3)]],
        )
        for name, dtypes, samples in [
            ("sum", EVERY, [[(2, 0, 3)]]),
            ("mean", INEXACT, [[(2, 0, 3)]]),
            ("amax", (*REAL, "bool"), [[TIES[None]]]),
            ("amin", (*REAL, "bool"), [[TIES[None]]]),
            ("any", EVERY, [[(2, 0, 3)], [TIES[None]]]),
            ("all", EVERY, [[(2, 0, 3)], [TIES[None]]]),
        ]
    ),
    Case(
        "reducing 0-d",
        lambda T, x: (x.sum(0), x.mean(-1), x.max(0), x.argmax(), x.softmax(0), x.cumsum(0), x.sort()),
        [[()]],
    ),
    Case(
        "sum with dtype",
        lambda T, x: (x.sum(dtype=T.float64), x.detach().sum(0, dtype=T.int32), x.mean(dtype=T.float64)),
        CUBE,
        REAL,
    ),
    Case("sum_to_size", lambda T, x: (x.sum_to_size(3, 1), x.sum_to_size(4)), CUBE, errors=[[(2, 5, 4)]]),
    Case(
        "prod",
        lambda T, x: (x.prod(), x.prod(0), x.prod(1, True)),
        [[(3, 5)], [TIES], [(0, 2)]],
        (*FLOATS[:2], "int32"),
    ),
    Case("cumsum", lambda T, x: (x.cumsum(0), x.cumsum(-1)), [*CUBE, [(0, 2)]], EVERY),
    Case(
        "logsumexp", lambda T, x: (x.logsumexp(0), x.logsumexp((0, 1), True)), [*CUBE, [(0, 2)]], REAL, edges=[[NANS]]
    ),
    Case("count_nonzero", lambda T, x: (x.count_nonzero(), x.count_nonzero(1)), [[TIES]], EVERY),
    Case("sum of a large mask", lambda T, x: (x > 0).repeat(1000, 1, 1).sum((0, 2)), CUBE),
    Case(
        "var", lambda T, x: (x.var(), x.var(False), x.var(1, keepdim=True), x.var((0, 1), correction=2)), CUBE, INEXACT
    ),
    Case("std", lambda T, x: (x.std(), x.std(1, False, True)), CUBE, INEXACT, edges=[[TIES], [NANS]]),
    Case(
        "norm",
        lambda T, x: (x.norm(), x.norm(dim=1), *(x.norm(p, -1, True) for p in (1, 3, 0.5, inf, -inf))),
        CUBE,
        INEXACT,
    ),
    *(
        Case(
            name,
            lambda T, x, f=named(name): (f(T, x), f(T, x, 1), f(T, x, 0, keepdim=True)),
            [[(3, 4)], [TIES]],
            REAL,
            edges=[[NANS]],
            errors=[[(0, 2)], [(3,)]],
        )
        for name in ["max", "min", "argmax", "argmin"]
    ),
    Case(
        "sort",
        lambda T, x: (x.sort(stable=True), x.sort(dim=0, descending=True, stable=True), x.argsort(stable=True)),
        [[(3, 4)], [TIES], [(0, 2)]],
        (*REAL, "bool"),
        edges=[[NANS]],
    ),
    Case("topk", lambda T, x: (x.topk(2), x.topk(1, 0, False)), [[(3, 4)]], FLOATS[:2], errors=[[(3, 1)]]),
    # Views, joining and splitting
    Case("reshape", lambda T, x: (x.reshape(4, -1), x.reshape(24)), CUBE, EVERY, errors=[[(5,)], [(0, 3)]]),
    Case("view", lambda T, x: x.contiguous().view(-1, 2, 1), [*CUBE, [(0, 3)]], errors=[[(5,)]]),
    Case("view of strides", lambda T, x: x.t().view(-1), [[(1, 4)]], errors=[[(2, 3)]]),
    Case("flatten", lambda T, x: (x.flatten(), x.flatten(-1), x.flatten(0, -1)), [*ONE, *CUBE]),
    Case("unflatten", lambda T, x: x.unflatten(-1, (2, -1)), CUBE, errors=[[(3,)]]),
    Case("squeeze", lambda T, x: (x.squeeze(), x.squeeze(0), x.squeeze((0, -1))), [[(1, 3, 1, 2, 1)]], errors=[[(1,)]]),
    Case("unsqueeze", lambda T, x: (x.unsqueeze(-1), x.unsqueeze(1)), CUBE, errors=[[()]]),
    Case("permute", lambda T, x: (x.permute(2, 0, 1), x.movedim(0, -1), x.mT), CUBE, EVERY, errors=[[(2, 3)]]),
    Case("transpose", lambda T, x: (x.transpose(0, 1), x.t(), x.T), [[(2, 3)]], errors=[[(3,)]]),
    Case("expand", lambda T, x: (x.expand(2, -1, 4), T.broadcast_tensors(x, x.t())), [[(3, 1)]], errors=[[(3, 2)]]),
    Case("narrow", lambda T, x: (x.narrow(1, -2, 2), x.narrow(0, 2, 0)), CUBE, errors=[[(2, 1)], [()]]),
    Case("select", lambda T, x: x.select(1, -3), CUBE, errors=[[(2, 2)]]),
    Case("split", lambda T, x: (x.split([1, 0, 3], 2), x.split(2, 1), x.split(3, -1)[0]), CUBE, errors=[[(2, 3, 5)]]),
    Case("chunk", lambda T, x: (x.chunk(3), x.chunk(2, 1)), [[(5, 3)], [(0, 2)]], errors=[[()]]),
    Case("unbind", lambda T, x: (x.unbind(1), list(x)), CUBE, errors=[[(3,)]]),
    Case(
        "cat",
        lambda T, a, b: (T.cat([a, b, a]), T.cat((a, a), -1)),
        [[(2, 3), (1, 3)], [(2, 3), (0,)], [(2, 3), A([[1, 2, 3]])]],
        EVERY,
        errors=[[(2, 3), (2, 4)], [(), ()], [(2, 3), (3,)]],
    ),
    Case(
        "stack",
        lambda T, a, b: (T.stack([a, b]), T.stack([a, b], -1)),
        [[(2, 3)] * 2, [(), ()]],
        EVERY,
        errors=[[(2,), (3,)]],
    ),
    Case("repeat", lambda T, x: (x.repeat(2, 1, 3), x.repeat(1, 1), x.repeat(0, 2)), ONE, EVERY, errors=CUBE),
    Case("flip", lambda T, x: (x.flip(0), x.flip([0, 2])), CUBE, EVERY, errors=[[(2, 3)]]),
    Case("roll", lambda T, x: (x.roll(5), x.roll((1, -6), (1, 2))), CUBE, EVERY),
    Case("tril", lambda T, x: (x.tril(), x.tril(-1), x.triu(1)), CUBE, EVERY, edges=[[NANS]], errors=[[(3,)]]),
    Case("pad", lambda T, x: F(T).pad(x, (1, 2, -1, 1), value=1), CUBE, EVERY, errors=[[(3,)]]),
    *(
        Case(f"pad {mode}", lambda T, x, mode=mode: F(T).pad(x, (3, 1, 0, 2), mode), [[(2, 2, 3, 4)]], errors=errors)
        for mode, errors in [("reflect", [[(2, 2, 3, 3)]]), ("circular", [[(2, 2, 3, 2)]]), ("replicate", [])]
    ),
    # Indexing
    Case(
        "index basic",
        lambda T, x: (
            x[1],
            x[-1, 2, 3],
            x[:, 1:],
            x[..., ::2],
            x[None, :, None, -9:9],
            x[5:],
            x[...],
            x[()],
            x[0, ..., 1],
        ),
        CUBE,
        EVERY,
        errors=[[(1, 3, 4)], [(2, 3)], [()]],
    ),
    Case(
        "index tensors",
        lambda T, x, i, j: (
            x[i],
            x[:, i],
            x[i, j],
            x[i, :, j],
            x[..., i, j],
            x[0, :, i],
            x[None, i, None, j],
            x[j[0], i],
        ),
        [[(2, 3, 4), A([[1], [0], [-1]]), A([0, 2, 2, -3])], [(2, 3, 4), np.zeros(0, int), A([1], np.int32)]],
        EVERY,
        errors=[
            [(2, 3, 4), A([2]), A([0])],
            [(2, 3, 4), A([-3]), A([0])],
            [(2, 3, 4), A([0, 1]), A([0, 1, 2])],
            [(2,), (1,), (1,)],
        ],
    ),
    Case(
        "index lists",
        lambda T, x: (x[[1, 1, 0]], x[:, [0, 2], [1, 3]], x[[]], x[True], x[0, False], x[A([1, 0])]),
        CUBE,
    ),
    Case(
        "index masks",
        lambda T, x, m: (x[:, m], x[0][m], x[[0], m[:, 0]], x[..., m[0]], x.masked_select(m)),
        [[(2, 3, 4), MASK]],
        EVERY,
        errors=[[(2, 4, 3), MASK]],
    ),
    Case("nonzero", lambda T, x: (x.nonzero(), x.nonzero(as_tuple=True)), [[TIES], [()], [(0, 2)]], EVERY),
    Case(
        "index assignment",
        lambda T, x, v, i, m: (
            *(assigned(x, index, v) for index in [0, np.s_[:, ::2], np.s_[:, i], np.s_[i[:1], 1], np.s_[..., None, :]]),
            *(assigned(x, index, 1) for index in [np.s_[:, m], np.s_[..., i], np.s_[0, 0, 0], False]),
            assigned(x, np.s_[:, :, i], x[:, :, :2] * 2),
            assigned(x, np.s_[i[:1], :, i], x[:, :, 0] * 2),
        ),
        [[(2, 3, 4), (1, 4), A([1, -1]), MASK]],
        NUMBERS,
        errors=[[(2, 3, 4), (3,), A([1, 2]), MASK], [(2, 3, 4), (4,), A([1, 3]), MASK]],
    ),
    Case(
        "index_put",
        lambda T, x, i, v: x.index_put((i,), v, accumulate=True),
        [[(3, 2), A([2, 0, 2, 2, -1]), (5, 2)]],
        EVERY,
    ),
    Case(
        "gather",
        lambda T, x, i: (x.gather(0, i), x.gather(-1, i)),
        [[(3, 4), A([[0, 2, 2], [1, 1, 0]])], [(), A(0)], [(3, 4), np.zeros((0, 2), int)]],
        EVERY,
        errors=[[(3, 4), A([[3]])], [(3, 4), A([[-1]])], [(3, 4), A([0])], [(3, 4), (1, 1)], [(3, 1), A([[0, 0]])]],
    ),
    Case(
        "scatter",
        lambda T, x, i, v: (x.scatter(1, i, v), x.scatter(1, i, 2), x.scatter_add(0, i // 2, v)),
        [[(3, 4), A([[0, 2, 3], [1, 3, 0]]), (2, 3)]],
        EVERY,
        errors=[[(3, 4), A([[4]]), (1, 1)], [(3, 4), A([[0, 1]]), (1, 1)], [(3, 4), A([[0]]), A([[1]])]],
    ),
    Case(
        "index_select",
        lambda T, x, i: (x.index_select(0, i), x.index_select(1, i)),
        [[(3, 4), A([2, 0, 2])], [(3, 4), A(1)]],
        EVERY,
        errors=[[(3, 4), A([3])], [(3, 4), A([-1])], [(3, 2), A([2])], [(3, 4), A([[0]])]],
    ),
    Case(
        "index_add",
        lambda T, x, i, v: x.index_add(1, i, v, alpha=2),
        [[(2, 3), A([2, 2, 0]), (2, 3)]],
        NUMBERS,
        errors=[[(2, 3), A([0]), (2, 2)]],
    ),
    Case(
        "one_hot",
        lambda T, i: (F(T).one_hot(i), F(T).one_hot(i, 4)),
        [[A([[0, 2], [1, 1]])]],
        errors=[[A([4])], [A([-1])]],
    ),
    # Products
    Case(
        "matmul",
        named("matmul"),
        [
            [(7, 9), (9, 70)],
            [(3,), (3,)],
            [(2, 3), (3,)],
            [(3,), (3, 2)],
            [(2, 8, 9), (9, 17)],
            [(3,), (2, 3, 4)],
            [(2, 1, 9, 8), (3, 8, 20)],
            [(13, 8), (2, 8, 9)],
            [(2, 0), (0, 3)],
            [(0, 3), (3, 2)],
        ],
        NUMBERS,
        edges=[[NANS.repeat(8, 0), NANS.T.repeat(8, 1)]],
        errors=[[(2, 3), (2, 3)], [(), (2,)], [(2, 2, 3), (3, 3, 2)], [(2,), A([1, 2])]],
    ),
    Case(
        "dot",
        named("dot"),
        [[(5,), (5,)], [(0,), (0,)]],
        NUMBERS,
        errors=[[(2,), (3,)], [(2, 2), (2, 2)], [(1,), (3,)]],
    ),
    Case("mv", named("mv"), [[(3, 4), (4,)]], NUMBERS, errors=[[(3, 4), (3,)], [(4,), (4,)]]),
    Case("mm", named("mm"), [[(3, 4), (4, 2)]], NUMBERS, errors=[[(3, 4), (4,)]]),
    Case("bmm", named("bmm"), [[(2, 9, 8), (2, 8, 10)]], NUMBERS, errors=[[(1, 3, 4), (2, 4, 2)]]),
    Case("outer", named("outer"), [[(3,), (2,)]], NUMBERS, errors=[[(3, 1), (2,)]]),
    *(
        Case(
            name,
            lambda T, *xs, f=named(name): (f(T, *xs), f(T, *xs, beta=2, alpha=3), f(T, *xs, beta=0)),
            [[(3,), *shapes], [(), *shapes]],
            NUMBERS,
            edges=[[A([nan, inf, 1.0]), *shapes]],
            errors=[[(5,), *shapes]],
        )
        for name, shapes in [
            ("addmv", [(3, 2), (2,)]),
            ("addr", [(2,), (3,)]),
            ("addmm", [(2, 4), (4, 3)]),
            ("baddbmm", [(2, 2, 4), (2, 4, 3)]),
        ]
    ),
    Case(
        "linear",
        lambda T, *xs: F(T).linear(*xs),
        [
            [(8, 9), (20, 9), (20,)],
            [(2, 5, 9), (7, 9)],
            [(4,), (3, 4), (3,)],
            [(2, 4), (4,)],
            [(0, 4), (3, 4), (3,)],
            [(2, 4), (3, 4), (2, 3)],
        ],
        INEXACT,
        errors=[[(2, 4), (3, 5)], [(2, 4), (3, 4), (2,)]],
    ),
    # Softmax and losses
    *(
        Case(
            name,
            lambda T, x, f=named(name): (f(T, x, 0), f(T, x, -1), f(T, x, 1, dtype=T.float64)),
            [*CUBE, [(0, 2)]],
            edges=[[NANS], [A([[1e4, -1e4, 1e4], [-inf, -inf, -inf], [-inf, 0, 0]])]],
            errors=[[A([[1]])], [(3,)]],
        )
        for name in ["softmax", "log_softmax"]
    ),
    Case(
        "cross_entropy",
        lambda T, x, y, w: [
            F(T).cross_entropy(x, y, weight, reduction=reduction, label_smoothing=smoothing)
            for weight in (None, w.detach())
            for reduction in ("mean", "sum", "none")
            for smoothing in (0.0, 0.2)
        ],
        [
            [(4, 3), A([0, 2, 2, 1]), (3,)],
            [(3, 3), A([0, -100, 1]), (3,)],
            [(2, 3, 2), A([[0, 1], [-100, 2]]), (3,)],
            [(3,), A(2), (3,)],
            [(4, 3), (4, 3), (3,)],
        ],
        FLOATS[:2],
        (0.1, 2),
        edges=[[NANS, A([0, 2, -100]), (4,)], [(2, 3), A([-100, -100]), (3,)], [(0, 3), np.zeros(0, int), (3,)]],
        errors=[
            [(2, 3), A([0, 3]), (3,)],
            [(2, 3), A([-1, 0]), (3,)],
            [(2, 3), A([0, 1, 1]), (3,)],
            [(2, 3), (2,), (3,)],
            [(2, 3), A([0, 1]), (2,)],
            [(2, 3), A([[0], [1]]), (3,)],
            [(2, 3, 2), A([[0], [1]]), (3,)],
        ],
    ),
    Case(
        "nll_loss",
        lambda T, x, y: F(T).nll_loss(x, y, ignore_index=1),
        [[(4, 3), A([0, 2, 2, 1])]],
        errors=[[(1, 3), A([5])]],
    ),
    *(
        Case(
            name,
            lambda T, a, b, name=name: [getattr(F(T), name)(a, b, reduction=r) for r in ("mean", "sum", "none")],
            TWO[:1],
        )
        for name in ["mse_loss", "l1_loss"]
    ),
    # Convolution
    *(
        Case(
            f"conv{len(x) - 2}d {options}",
            lambda T, *xs, n=len(x) - 2, o=options: getattr(F(T), f"conv{n}d")(*xs, **o),
            [[x, w, w[:1]], [x[1:], w]],
            INEXACT[:2] + INEXACT[-1:],
        )
        for x, w, options in [
            ((2, 3, 9), (4, 3, 3), {}),
            ((2, 4, 11), (6, 2, 2), {"stride": 3, "padding": 2, "dilation": 2, "groups": 2}),
            ((2, 3, 6, 5), (17, 3, 3, 3), {"padding": 1}),
            ((1, 2, 7, 8), (3, 2, 3, 2), {"stride": (2, 3), "padding": (0, 3), "dilation": (2, 1)}),
            ((2, 5, 5, 5), (5, 1, 3, 3), {"groups": 5, "stride": 2, "padding": 1}),
            ((2, 2, 4, 5), (4, 1, 2, 4), {"groups": 2, "padding": "same"}),
            ((2, 3, 4, 4), (2, 3, 1, 1), {"stride": 2, "padding": "valid"}),
            ((2, 2, 4, 5, 3), (3, 2, 2, 3, 2), {"stride": (1, 2, 1), "padding": 1, "dilation": (2, 1, 1)}),
        ]
    ),
    Case(
        "conv2d",
        lambda T, *xs: F(T).conv2d(*xs, padding=1),
        [[(0, 2, 4, 4), (3, 2, 3, 3), (3,)], [(1, 2, 3, 3), (3, 2, 5, 5)]],
        (*INEXACT, "int64"),
        edges=[[NANS[None, None], (2, 1, 2, 2)]],
        errors=[
            [(1, 3, 4, 4), (2, 2, 3, 3)],
            [(1, 2, 2, 2), (2, 2, 5, 5)],
            [(1, 2, 4, 4), (2, 2, 3, 3), (3,)],
            [(4, 4), (2, 2, 3, 3)],
            [(1, 2, 4, 4), (2, 2, 3)],
            [(1, 2, 0, 4), (2, 2, 1, 1)],
        ],
    ),
    Case(
        "conv2d_input",
        lambda T, w, g: T.nn.grad.conv2d_input((2, 4, 6, 5), w, g, 2, 1, 1, 2),
        [[(6, 2, 3, 3), (2, 6, 3, 3)]],
    ),
    Case(
        "conv2d_weight",
        lambda T, x, g: T.nn.grad.conv2d_weight(x, (6, 2, 3, 3), g, 2, 1, 1, 2),
        [[(2, 4, 6, 5), (2, 6, 3, 3)]],
    ),
    Case("conv1d_input", lambda T, w, g: T.nn.grad.conv1d_input((2, 2, 7), w, g, dilation=2), [[(3, 2, 2), (2, 3, 5)]]),
    Case(
        "conv3d_weight",
        lambda T, x, g: T.nn.grad.conv3d_weight(x, (2, 1, 2, 2, 2), g),
        [[(2, 1, 3, 3, 3), (2, 2, 2, 2, 2)]],
    ),
    # Pooling
    *(
        Case(
            f"{name} {args} {options}",
            lambda T, x, n=name, a=args, o=options: getattr(F(T), n)(x, *a, **o),
            [[shape], [shape[1:]], [(0, *shape[1:])]],
            FLOATS[:2],
        )
        for name, shape, args, options in [
            ("max_pool1d", (2, 3, 9), (3, 2, 1), {"return_indices": True}),
            ("max_pool2d", (2, 19, 6, 7), (2,), {}),
            ("max_pool2d", (2, 3, 7, 8), ((3, 2), (2, 1), 1, (2, 3)), {"ceil_mode": True, "return_indices": True}),
            ("max_pool3d", (1, 2, 4, 5, 4), (3, 2, 1), {"return_indices": True}),
            ("avg_pool1d", (2, 3, 9), (4, 3, 2), {"ceil_mode": True}),
            ("avg_pool2d", (2, 19, 6, 7), (2, 3), {}),
            ("avg_pool2d", (2, 3, 6, 7), (3, 2, 1, True, False), {}),
            ("avg_pool2d", (2, 3, 6, 7), (3, 2, 1, True), {"divisor_override": 2}),
            ("avg_pool3d", (1, 2, 4, 5, 4), (3, 2, 1), {"ceil_mode": True}),
            ("adaptive_avg_pool1d", (2, 3, 4), (7,), {}),
            ("adaptive_avg_pool2d", (2, 3, 7, 5), ((3, None),), {}),
            ("adaptive_avg_pool2d", (2, 3, 7, 5), (1,), {}),
            ("adaptive_avg_pool3d", (1, 2, 4, 5, 3), (2,), {}),
            ("adaptive_max_pool1d", (2, 3, 7), (3,), {}),
            ("adaptive_max_pool2d", (2, 3, 7, 5), ((4, 6),), {"return_indices": True}),
            ("adaptive_max_pool3d", (1, 2, 4, 5, 3), (2,), {}),
        ]
    ),
    Case(
        "max_pool2d",
        lambda T, x: F(T).max_pool2d(x, 2, 1, return_indices=True),
        [[TIES[None]]],
        REAL,
        edges=[[NANS[None]], [np.full((1, 3, 3), -inf)]],
        errors=[[(1, 1, 3)], [(3, 3)], [(1, 0, 3, 3)]],
    ),
    Case("max_pool2d padding", lambda T, x: F(T).max_pool2d(x, 2, padding=2), [], errors=[[(1, 4, 4)]]),
    Case(
        "avg_pool2d",
        lambda T, x: F(T).avg_pool2d(x, 2, 1),
        [[(1, 3, 4)]],
        (*FLOATS, "int64"),
        edges=[[NANS[None]]],
        errors=[[(1, 1, 3)]],
    ),
    # Batch norm
    *(
        Case(
            f"batch_norm training={training}",
            lambda T, x, w, b, m, v, training=training: (
                F(T).batch_norm(x, mean := m.detach().clone(), var := v.detach().clone(), w, b, training, 0.3),
                F(T).batch_norm(x, mean, var, training=training),
                mean,
                var,
            ),
            [[shape, *[shape[1:2]] * 4] for shape in [(5, 3), (2, 19, 3), (2, 3, 4, 2), (2, 2, 2, 2, 2), (0, 3)]],
            domain=(0.5, 3),
            edges=[[NANS, *[(4,)] * 4]],
            errors=[
                [(4, 3), (2,), (3,), (3,), (3,)],
                [(4, 3), (3,), (3,), (4,), (3,)],
                *[[(1, 3), *[(3,)] * 4]] * training,
            ],
        )
        for training in (True, False)
    ),
    Case(
        "native_batch_norm",
        lambda T, x, w, b: T.native_batch_norm(x, w, b, None, None, True, 0.1, 1e-3),
        [[(4, 3, 2), (3,), (3,)]],
        FLOATS[:2],
    ),
]
