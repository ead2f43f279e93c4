"""The functions of ``nn.functional`` beyond convolution, plain pooling, batch norm and cross-entropy."""

from dataclasses import replace
from math import inf

import numpy as np
import torch
from op_table import FLOATS, MASK, NANS, SMALL, SPECIAL, TIES, A, Case, F, each

import tensorlite

FULL = FLOATS[:2]
FINITE = SPECIAL[3:]
KINKS = A([-6.0, -3.0, -1.0, -0.5, 0.0, 0.5, 1.0, 3.0, 6.0, 25.0, -25.0])
SIGNS = A([1, -1, -1, 1])


def call(name, *args, **options):
    return lambda T, *xs: getattr(F(T), name)(*xs, *args, **options)


def row(name, samples, *args, dtypes=FULL, domain=(-2, 2), edges=(), errors=(), **options):
    """The function's tensors come first, and then ``args``."""
    title = " ".join([name, *map(str, args), *(f"{key}={value}" for key, value in options.items())])
    return Case(title, call(name, *args, **options), samples, dtypes, domain, list(edges), list(errors))


def activation(name, *args, edge=SPECIAL, cancels_from=3, undefined_at=(), **options):
    case = row(name, [[(3, 4)], [()], [(0, 2)], [KINKS]], *args, dtypes=FLOATS, edges=[[edge], [SMALL]], **options)
    return replace(case, elementwise=True, cancels_from=cancels_from, undefined_at=undefined_at)


def loss(name, samples, dtypes=FULL, domain=(-2, 2), edges=(), errors=(), tensors=(), **options):
    """The last of a sample's tensors are passed under the names in ``tensors``, as constants."""

    def run(T, *xs):
        count = len(xs) - len(tensors)
        given = {key: x.detach() for key, x in zip(tensors, xs[count:])} | options
        return [getattr(F(T), name)(*xs[:count], **given, reduction=each) for each in ("none", "mean", "sum")]

    return Case(" ".join([name, *options, *tensors]), run, samples, dtypes, domain, list(edges), list(errors))


def unreduced(name, domain=(-2, 2), cancels_from=3, undefined_at=(), **options):
    function, title = call(name, reduction="none", **options), f"{name} of each element"
    return each(title, function, [[(3, 4), (3, 4)]], FULL, domain, cancels_from=cancels_from, undefined_at=undefined_at)


def first_order(function):
    """Where PyTorch has no second derivative, the gradient is compared as a value."""

    def run(T, *xs):
        xs = [x.detach().requires_grad_(x.is_floating_point()) for x in xs]
        y = function(T, *xs)
        seed = T.arange(y.numel()).to(y.dtype).cos().view(y.shape)
        return y.detach(), [grad.contiguous() for grad in T.autograd.grad(y, [x for x in xs if x.requires_grad], seed)]

    return run


def once(case):
    case.call = first_order(case.call)
    return case


def in_place(T, x):
    results = []
    for name in ("relu", "leaky_relu", "elu", "selu", "celu", "hardtanh", "relu6", "silu", "hardswish", "mish"):
        whole, base = x * 3, T.stack([x, x * 3])
        for target in (whole, base[1]):
            assert getattr(F(T), name)(target, inplace=True) is target
        results += [whole, base]
    return results


def unpooled(rank, *args):
    def run(T, x):
        values, indices = getattr(F(T), f"max_pool{rank}d")(x, *args, return_indices=True)
        return getattr(F(T), f"max_unpool{rank}d")(values, indices, *args, output_size=x.shape[-rank:])

    return run


def with_running_statistics(T, x, weight, bias, mean, variance):
    mean, variance = mean.detach().clone(), variance.detach().clone()
    trained = F(T).instance_norm(x, mean, variance, weight, bias, momentum=0.3)
    return trained, F(T).instance_norm(x, mean, variance, weight, bias, False), mean, variance


def nearest_pixels(T, x):
    """Which pixel is nearest can hang on rounding, which differs with PyTorch's choice of kernel."""
    sizes = [{"size": size} for size in (55, 82, 130)] + [{"scale_factor": scale} for scale in (1.1, 2.05, 2.3, 41.3)]
    images = x[0], x, x.contiguous(memory_format=T.channels_last), x[0].double().repeat(1, 1, 60)
    return [
        F(T).interpolate(each, mode=mode, **size).contiguous()
        for each in images
        for mode in ("nearest", "nearest-exact")
        for size in sizes
    ]


def ctc(targets, *lengths, **options):
    def run(T, x):
        return F(T).ctc_loss(x.log_softmax(-1), T.tensor(targets), *map(T.tensor, lengths), **options)

    return first_order(run)


def attention(**options):
    """PyTorch's fused kernel has no second derivative."""

    def run(T, *xs):
        with T.nn.attention.sdpa_kernel(T.nn.attention.SDPBackend.MATH):
            return F(T).scaled_dot_product_attention(*xs, **options).contiguous()

    return run


def recurrent(kind, gates):
    layers = {T: getattr(T.nn, kind)(3, 2) for T in (tensorlite, torch)}

    def run(T, x, *weights):
        layer = layers[T]
        y, state = T.func.functional_call(layer, dict(zip(dict(layer.named_parameters()), weights)), (x,))
        return y.contiguous(), state

    return Case(kind, run, [[(4, 2, 3), (2 * gates, 3), (2 * gates, 2), (2 * gates,), (2 * gates,)]], FULL)


def with_fixed_statistics(T, x, weight, bias, mean, variance):
    with T.no_grad():
        unrecorded = F(T).batch_norm(*(each.detach() for each in (x, mean, variance, weight, bias)))
    return F(T).batch_norm(x, mean.detach(), variance.detach(), weight, bias), unrecorded


IMAGES = [[(2, 3, 5, 4)], [(0, 2, 3, 3)]]
PAIRS = [[(3, 4), (3, 4)], [(), ()]]

CASES = [
    # Activations
    *map(activation, ["relu6", "selu", "softsign", "silu", "hardshrink"]),
    activation("tanhshrink", cancels_from=0),
    activation("logsigmoid", cancels_from=2),
    activation("mish", cancels_from=2, undefined_at=(-100,)),  # in float32, PyTorch's gradient has the wrong sign there
    activation("gelu", edge=FINITE, cancels_from=0),
    activation("gelu", approximate="tanh", edge=FINITE, cancels_from=0),
    activation("hardswish"),
    once(row("hardsigmoid", [[(3, 4)], [KINKS]], dtypes=FLOATS[:1])),
    each("hardsigmoid False", call("hardsigmoid", False), [[(3, 4)]], ("float32", "float16"), edges=[[SPECIAL]]),
    activation("elu", 0.7),
    activation("celu", 1.5),
    activation("hardtanh", -0.5, 1.0),
    activation("softplus", 2.0, 3.0),
    activation("softshrink", 0.5),
    activation("threshold", 0.5, -7.0),
    activation("rrelu", 0.1, 0.4),
    *map(unreduced, ["mse_loss", "l1_loss", "huber_loss", "smooth_l1_loss"]),
    unreduced("binary_cross_entropy_with_logits", (0, 1), cancels_from=0),
    unreduced("kl_div", (0.1, 1), cancels_from=0),
    each("prelu of one slope", lambda T, x: F(T).prelu(x, x.new_full((1,), 0.25)), [[(3, 4)]], FULL),
    Case("in place", in_place, [[(3, 4)]], FULL),
    row("prelu", [[(2, 3, 4), (3,)], [(4,), (1,)], [(), ()]], errors=[[(2, 3), (2,)]]),
    once(row("prelu", [[TIES, (4,)]])),
    row("glu", [[(2, 4, 3)]], 1, dtypes=FLOATS, errors=[[(2, 3)]]),
    row("softmin", [[(2, 3)]], 0),
    # Norms
    row("normalize", [[(3, 4)], [np.zeros((2, 2))]], dtypes=FULL[:1], edges=[[NANS]]),
    row("normalize", [[(2, 3, 4)]], 1.5, (0, 2)),
    row("local_response_norm", [[(2, 5, 3)], [(1, 2, 2, 2)]], 4, 0.5, errors=[[(2, 5)]]),
    *(
        Case(
            f"{name} {size}",
            lambda T, x, *affine, name=name, size=size: getattr(F(T), name)(x, size, *affine),
            samples,
            FLOATS,
            edges=edges,
            errors=errors,
        )
        for name, size, samples, edges, errors in [
            ("layer_norm", (4,), [[(3, 4), (4,), (4,)], [(4,)], [(0, 4), (4,)]], [[NANS]], [[(4, 3)], [(4,), (3,)]]),
            ("layer_norm", (2, 19), [[(3, 2, 2, 19), (2, 19), (2, 19)]], [], []),
            ("rms_norm", (4,), [[(3, 4), (4,)], [(2, 1, 4)]], [[NANS]], [[(4, 3)], [(4,), (3,)]]),
            ("group_norm", 2, [[(2, 4, 3, 2), (4,), (4,)], [(3, 6)], [(2, 2, 5), (2,)]], [], [[(2, 3, 4)]]),
        ]
    ),
    row("instance_norm", [[(2, 3, 4)], [(1, 2, 2, 3)]], errors=[[(2, 3, 1)]]),
    Case("instance_norm running", with_running_statistics, [[(2, 3, 4), *[(3,)] * 4]], FULL, (0.5, 3)),
    Case("batch_norm fixed", with_fixed_statistics, [[(2, 3, 4), *[(3,)] * 4]], FULL, (0.5, 3)),
    # Sequences
    row("embedding", [[A([[0, 2], [2, 3]]), (4, 3)], [A(1), (2, 3)]], dtypes=FLOATS),
    *(once(row("embedding_bag", [[A([0, 2, 2, 3]), (4, 3), A([0, 1, 1])]], mode=mode)) for mode in ("mean", "max")),
    Case("scaled_dot_product_attention", attention(), [[(2, 3, 4), (2, 5, 4), (2, 5, 2), (3, 5)]], FULL),
    Case("scaled_dot_product_attention causal", attention(is_causal=True), [[(1, 2, 3, 4)] * 3], FULL),
    *map(recurrent, ("RNN", "GRU", "LSTM"), (1, 3, 4)),
    # Transposed convolution
    *(
        row(f"conv_transpose{len(x) - 2}d", [[x, w, bias], [x[1:], w], [(0, *x[1:]), w]], **options)
        for x, w, bias, options in [
            ((2, 3, 5), (3, 2, 3), (2,), {"stride": 2, "dilation": 3, "output_padding": 2}),
            ((2, 3, 4, 3), (3, 5, 4, 4), (5,), {"stride": 2, "padding": 1}),
            ((2, 3, 4, 3), (3, 2, 3, 3), (2,), {"padding": (1, 2)}),
            ((1, 4, 3, 3), (4, 1, 2, 3), (2,), {"stride": (3, 2), "output_padding": (2, 0), "groups": 2}),
            ((1, 2, 2, 3, 2), (2, 2, 2, 1, 3), (2,), {"stride": 2, "padding": (0, 1, 1), "output_padding": 1}),
        ]
    ),
    row("conv_transpose2d", [], errors=[[(1, 3, 4, 4), (2, 2, 3, 3)], [(1, 2, 4, 4), (2, 3, 3, 3), (2,)]]),
    row("bilinear", [[(2, 3), (2, 4), (5, 3, 4), (5,)], [(3,), (4,), (1, 3, 4)]], errors=[[(3,), (3,), (1, 3, 4)]]),
    Case(
        "conv_tbc", lambda T, *xs: F(T).conv_tbc(*(x.contiguous() for x in xs), 1), [[(5, 2, 3), (2, 3, 4), (4,)]], FULL
    ),
    # Resizing
    *(
        row("interpolate", IMAGES[:1], mode=mode, **size, **options)
        for size in ({"size": (3, 9)}, {"scale_factor": (1.7, 0.6)}, {"scale_factor": 2})
        for mode, options in [
            ("nearest", {}),
            ("nearest-exact", {}),
            ("area", {}),
            ("bilinear", {}),
            ("bilinear", {"align_corners": True}),
            ("bilinear", {"antialias": True}),
            ("bicubic", {}),
            ("bicubic", {"antialias": True}),
        ]
    ),
    Case("interpolate at every size", nearest_pixels, [[(1, 4, 2, 4)]], FULL[:1]),
    row("interpolate", IMAGES, 1, mode="bicubic", align_corners=True),
    row("interpolate", [[(1, 2, 7)]], None, 1.3, "linear", recompute_scale_factor=True, dtypes=FLOATS),
    row("interpolate", [[(1, 2, 2, 3, 2)]], (3, 2, 5), mode="trilinear", errors=[[(1, 2, 2, 3)], [(1, 1, 0, 2, 2)]]),
    row("interpolate", IMAGES, 7, dtypes=("uint8", "float16"), domain=(0, 255), errors=[[(3, 4)]]),
    *(
        once(row("grid_sample", [[(2, 3, 4, 5), (2, 3, 4, 2)]], mode, padding, corners))
        for mode in ("bilinear", "nearest", "bicubic")
        for padding, corners in [("zeros", False), ("border", True), ("reflection", False), ("reflection", True)]
    ),
    once(row("grid_sample", [[(1, 2, 3, 1, 4), (1, 2, 3, 2, 3)]], "bilinear", "border", False)),
    row("grid_sample", [], errors=[[(1, 1, 2, 2), (2, 1, 1, 2)], [(1, 1, 2, 2), (1, 1, 1, 3)]]),
    row("affine_grid", [[(2, 2, 3)]], (2, 1, 3, 4), False, errors=[[(2, 3, 3)]]),
    row("affine_grid", [[(1, 3, 4)]], (1, 1, 2, 1, 3), True),
    # Rearranging
    *(
        row("pad", [[shape], [(0, *shape[1:])]], amounts, mode, dtypes=(*FULL, "int64", "complex128"))
        for mode in ("constant", "reflect", "replicate", "circular")
        for shape, amounts in [
            ((2, 2, 4), (3, 3)),
            ((1, 2, 4, 5), (2, -1, 0, 3)),
            ((1, 2, 2, 3, 2), (1, 0, 2, 1, 1, 1)),
        ]
    ),
    row("pad", [[(2, 0)], [(3, 2)]], (1, 2, -1, 0), value=-inf, dtypes=FLOATS),
    Case("pad too large", lambda T, x: F(T).pad(x.byte(), (1, 1), value=300), [], errors=[[(2,)]]),
    row("unfold", [[(2, 3, 5, 6)], [(2, 5, 4)]], (2, 3), (2, 1), 1, (1, 2), errors=[[(1, 1, 0, 4)]]),
    row("fold", [[(2, 8, 12)], [(4, 12)]], (3, 4), 2, 1, 1, (1, 2), errors=[[(1, 7, 12)], [(1, 4, 11)]]),
    row("pixel_shuffle", [[(2, 8, 2, 3)], [(4, 1, 1)]], 2, errors=[[(1, 3, 2, 2)]]),
    row("pixel_unshuffle", [[(2, 2, 4, 6)]], 2, errors=[[(1, 3, 2, 3)]]),
    row("channel_shuffle", [[(2, 6, 2)]], 3, errors=[[(2, 4, 2)]]),
    # Pooling
    row("adaptive_avg_pool2d", IMAGES[:1], (0, 2), dtypes=FULL[:1]),
    row("lp_pool1d", [[(2, 3, 7)]], 2, 3, 2, True),
    row("lp_pool2d", IMAGES[:1], 1.5, (2, 3), domain=(0.1, 2)),
    row("lp_pool3d", [[(2, 2, 3, 4)]], inf, 2),
    Case("max_unpool1d", unpooled(1, 2), [[(2, 3, 7)]], FULL),
    Case("max_unpool2d", unpooled(2, 2, 2, 1), [[(2, 3, 5, 4)], [(1, 4, 4)]], FULL),
    Case("max_unpool3d", unpooled(3, 2), [[(1, 2, 2, 5, 4)]], FULL),
    *(
        Case(
            f"fractional_max_pool{rank}d",
            lambda T, x, noise, rank=rank: getattr(F(T), f"fractional_max_pool{rank}d")(
                x, 2, None, (0.6,) * rank, True, noise.detach()
            ),
            [[(2, 3, *(9, 7, 6)[:rank]), (2, 3, rank)]],
            FULL,
            (0, 1),
        )
        for rank in (2, 3)
    ),
    # Distances
    row("cosine_similarity", [[(3, 4), (3, 4)], [(2, 1, 3), (4, 1)]], edges=[[np.zeros((2, 3)), (2, 3)]]),
    row("pairwise_distance", [[(3, 4), (4,)]], 3.0, keepdim=True),
    once(row("pdist", [[(4, 3)]], 1.5)),
    # Losses
    loss("mse_loss", [[(3, 4)] * 3], tensors=("weight",)),
    row("mse_loss", [[(3, 4), MASK]], size_average=0, dtypes=FULL[:1]),
    row("l1_loss", PAIRS, reduce=0),
    loss("huber_loss", PAIRS, FLOATS, delta=0.7),
    loss("smooth_l1_loss", PAIRS, beta=0.7),
    loss("smooth_l1_loss", PAIRS, beta=0.0),
    loss(
        "binary_cross_entropy",
        [[(3, 4), (3, 4), (4,)]],
        domain=(0.05, 0.95),
        edges=[[A([0.0, 1, 0, 1]), A([0.0, 0, 1, 1]), (4,)]],
        errors=[[A([1.5]), (1,), (1,)], [(3, 1), (3,), (1,)]],
        tensors=("weight",),
    ),
    loss("binary_cross_entropy_with_logits", PAIRS, edges=[[FINITE, FINITE * 0 + 0.3]], errors=[[(3, 1), (3,)]]),
    loss("binary_cross_entropy_with_logits", [[(3, 4), (3, 4), (3, 1), (4,)]], tensors=("weight", "pos_weight")),
    loss("kl_div", PAIRS, domain=(0.1, 1), edges=[[(3, 4), np.abs(TIES)]]),
    loss("kl_div", PAIRS, log_target=True),
    row("kl_div", PAIRS, reduction="batchmean", domain=(0.1, 1)),
    loss("poisson_nll_loss", PAIRS),
    loss("poisson_nll_loss", PAIRS, domain=(0.1, 3), log_input=False, full=True),
    loss("gaussian_nll_loss", [[(3, 4)] * 3, [(3, 4), (3, 4), (3,)]], domain=(0.1, 2), eps=0.5, full=True),
    loss("soft_margin_loss", [[(4,), SIGNS]]),
    loss("multilabel_soft_margin_loss", [[(3, 4), (3, 4), (4,)]], tensors=("weight",)),
    loss("hinge_embedding_loss", [[(3, 4), SIGNS]], margin=0.5),
    loss("margin_ranking_loss", [[(4,), (4,), SIGNS]], margin=0.5, errors=[[(4, 1), (4,), SIGNS]]),
    loss("cosine_embedding_loss", [[(4, 3), (4, 3), SIGNS]], margin=-0.5),
    loss("triplet_margin_loss", [[(4, 3)] * 3], swap=True, p=3),
    loss("triplet_margin_with_distance_loss", [[(4, 3)] * 3], distance_function=lambda a, b: (a - b).square().sum(1)),
    once(row("multi_margin_loss", [[(3, 4), A([0, 3, 1])]], 2, 0.7, reduction="none", errors=[[(1, 4), A([4])]])),
    once(row("multilabel_margin_loss", [[(2, 4), A([[3, 0, -1, 1], [-1, 0, 0, 0]])]], reduction="none")),
    Case("ctc_loss padded", ctc([[1, 1, 2], [3, 2, 0]], [7, 5], [3, 2]), [[(7, 2, 4)]], FULL),
    Case("ctc_loss joined", ctc([0, 0, 2, 1], [2, 6, 3], [2, 2, 0], blank=3, zero_infinity=True), [[(6, 3, 4)]], FULL),
    Case("ctc_loss unbatched", ctc([1, 2], 4, 2, reduction="none"), [[(4, 3)]], FULL),
]
