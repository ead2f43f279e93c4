"""Attention and the Transformer layers, against PyTorch."""

import importlib
import math
import tracemalloc

import numpy as np
import pytest
import torch
from reference import assert_same
from sequence_reference import check, check_refused, derivatives, normal, twins

import tensorlite as tl
from tensorlite.backends._kernels import attention as kernels

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SEEN = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [1, 1, 0, 0, 1]], bool)  # the second query sees nothing
PADDED = np.array([[0, 0, 0, 0, 0], [0, 0, 0, 1, 1]], bool)
QKV = (2, 2, 3, 4), (2, 2, 5, 4), (2, 2, 5, 4)


def attend(T, *inputs, **options):
    return T.nn.functional.scaled_dot_product_attention(*inputs, **tensors(T, options))


def tensors(T, options):
    return {name: T.tensor(x) if isinstance(x, np.ndarray) else x for name, x in options.items()}


@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        (QKV, {}),
        (QKV, {"is_causal": True, "scale": -0.7}),
        (QKV, {"attn_mask": SEEN}),
        (QKV, {"attn_mask": np.where(SEEN, 0.5 * np.arange(5), -math.inf)}),
        (QKV, {"attn_mask": ~PADDED[:, None, None]}),
        (QKV, {"dropout_p": 1.0}),
        ((*QKV, (2, 1, 3, 5)), {}),  # a learned bias
        (((5, 4), (3, 4), (3, 2)), {"is_causal": True}),
        (((2, 1, 3, 4), (3, 5, 4), (5, 2)), {}),
        (((2, 6, 3, 4), (2, 2, 5, 4), (2, 3, 5, 4)), {"enable_gqa": True}),
        (((2, 3, 4), (2, 0, 4), (2, 0, 2)), {}),
        (((0, 3, 4), (0, 5, 4), (0, 5, 4)), {}),
    ],
)
def test_scaled_dot_product_attention(shapes, options, backend):
    check(lambda T: T.nn.Identity(), lambda T, _, *inputs: attend(T, *inputs, **options), *shapes)


@pytest.mark.parametrize("keys", [21, 37, 50])
def test_blocks_of_queries_and_heads_that_are_views(keys, backend, monkeypatch):
    def run(T, **options):
        leaves = [normal(T, 2, n, 3, 8, seed=at).detach().float() for at, n in enumerate((37, keys, keys))]
        output = attend(T, *(x.requires_grad_().transpose(1, 2) for x in leaves), **options)
        return output, T.autograd.grad(output.cos().sum(), leaves)

    monkeypatch.setattr(kernels, "_MOST_SCORES", 1)
    for options in ({"is_causal": True}, {"attn_mask": np.random.default_rng(0).random((3, 37, keys)) < 0.1}):
        assert_same(run(tl, **options), run(torch, **options))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_heads_join_again_without_a_copy(dtype):
    def run(T):
        leaves = [normal(T, 2, 7, 3, 8, seed=at).detach().to(getattr(T, dtype)).requires_grad_() for at in range(3)]
        output = attend(T, *(x.transpose(1, 2) for x in leaves), is_causal=True)
        return output.transpose(1, 2).view(2, 7, 24), T.autograd.grad(output.cos().sum(), leaves)

    assert_same(run(tl), run(torch))


def test_a_nan_reaches_its_query_alone(backend):
    q = tl.tensor([[1.0, 2.0], [math.nan, 0.0]])
    assert attend(tl, q, tl.eye(2), tl.eye(2)).isnan().tolist() == [[False, False], [True, True]]


def test_huge_scores_and_the_lowest_mask(backend):
    def run(T):
        q, k, v = (normal(T, *shape, seed=at).float() for at, shape in enumerate(QKV))
        lowest = np.where(SEEN, 0, np.finfo("float32").min).astype("float32")
        return attend(T, q * 1e4, k * 1e4, v), attend(T, q, k, v, attn_mask=lowest)

    assert_same(run(tl), run(torch))


def test_dropout_drops_weights_and_backward_drops_the_same(backend):
    q, k, v = normal(tl, 2, 20, 4), normal(tl, 2, 30, 4), normal(tl, 2, 30, 3)
    tl.manual_seed(1)
    kept = attend(tl, q, k, tl.eye(30, dtype=q.dtype), dropout_p=0.25) != 0
    assert abs(kept.double().mean() - 0.75) < 0.05
    tl.manual_seed(1)
    ours = derivatives(tl, attend(tl, q, k, v, dropout_p=0.25), [q, k, v])
    q, k, v, kept = (torch.tensor(x.tolist(), dtype=torch.float64, requires_grad=True) for x in (q, k, v, kept))
    assert_same(ours, derivatives(torch, ((q @ k.mT / 2).softmax(-1) * kept / 0.75) @ v, [q, k, v]))


def test_the_scores_are_never_stored(monkeypatch):
    monkeypatch.setattr(kernels, "_MOST_SCORES", 1 << 14)
    with tl.backend("numpy"):
        x = tl.randn(1000, 4, requires_grad=True)
        tracemalloc.start()
        attend(tl, x, x, x, is_causal=True).sum().backward()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 1000 * 1000 * 4 / 3


def test_causal_biases_and_kernel_hints():
    def run(T):
        q, k, v = (normal(T, *shape, seed=at) for at, shape in enumerate(QKV))
        bias = importlib.import_module(f"{T.__name__}.nn.attention.bias")
        with T.nn.attention.sdpa_kernel([T.nn.attention.SDPBackend.MATH]):
            return [attend(T, q, k, v, make(3, 5)) for make in (bias.causal_upper_left, bias.causal_lower_right)]

    assert_same(run(tl), run(torch))


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize(
    ("settings", "shapes", "options"),
    [
        ({}, [(3, 2, 4)], {}),
        ({}, [(3, 2, 4)], {"attn_mask": ~np.tri(3, dtype=bool), "is_causal": True}),
        ({"bias": False}, [(3, 4), (5, 4)], {"key_padding_mask": PADDED[1], "attn_mask": np.ones((2, 3, 5)).cumsum(2)}),
        ({"batch_first": True}, [(2, 3, 4), (2, 5, 4)], {"key_padding_mask": PADDED, "average_attn_weights": False}),
        (
            {"kdim": 3, "vdim": 5},
            [(3, 2, 4), (5, 2, 3), (5, 2, 5)],
            {"attn_mask": np.sin(np.arange(60)).reshape(4, 3, 5)},
        ),
        (
            {"add_bias_kv": True, "add_zero_attn": True},
            [(3, 2, 4), (5, 2, 4)],
            {"attn_mask": ~SEEN, "key_padding_mask": PADDED},
        ),
        ({}, [(3, 2, 4), (5, 2, 4)], {"attn_mask": ~SEEN}),  # NaN with the weights, and no mixing without them
    ],
)
def test_multihead_attention(settings, shapes, options, need_weights, backend):
    def program(T, layer, *inputs):
        return layer(*[*inputs, inputs[-1], inputs[-1]][:3], need_weights=need_weights, **tensors(T, options))

    check(lambda T: T.nn.MultiheadAttention(4, 2, **settings), program, *shapes)


def test_static_keys_and_values(backend):
    def program(T, layer, x, k, v):
        weights = layer.in_proj_weight, layer.in_proj_bias, None, None, False, 0.5, *layer.out_proj.parameters()
        return T.nn.functional.multi_head_attention_forward(x, x, x, 4, 2, *weights, False, static_k=k, static_v=v)

    check(lambda T: T.nn.MultiheadAttention(4, 2), program, (3, 2, 4), (4, 5, 2), (4, 5, 2))


@pytest.mark.parametrize(
    "settings", [{"batch_first": True}, {"norm_first": True, "activation": "gelu", "bias": False}], ids=str
)
def test_transformer(settings, backend):
    def program(T, model, src, tgt):
        causal = model.generate_square_subsequent_mask(3, dtype=T.float64)
        if not model.batch_first:
            return model(src[0], tgt[0], tgt_mask=causal, memory_mask=T.tensor(~SEEN))
        masks = {"src_key_padding_mask": PADDED, "memory_key_padding_mask": PADDED}
        return model(
            src, tgt, tgt_mask=causal.isinf(), tgt_key_padding_mask=T.tensor(PADDED[:, 1:4]), **tensors(T, masks)
        )

    check(lambda T: T.nn.Transformer(4, 2, 2, 1, 6, 0.0, **settings), program, (2, 5, 4), (2, 3, 4))


@pytest.mark.parametrize("nested", [True, False])
@pytest.mark.parametrize("settings", [{}, {"norm_first": True}, {"nhead": 1}, {"activation": "gelu"}], ids=str)
def test_an_encoder_in_inference_gives_what_pytorch_does_at_padded_places(settings, nested):
    def build(T):
        layer = T.nn.TransformerEncoderLayer(4, **{"nhead": 2} | settings, dim_feedforward=6, batch_first=True)
        return T.nn.TransformerEncoder(layer, 2, T.nn.LayerNorm(4), nested).eval()

    def run(T, model):
        x, masks = normal(T, 2, 5, 4).detach(), [T.tensor(PADDED), T.tensor(PADDED[:, ::-1].copy())]
        recorded = model(x, src_key_padding_mask=masks[0])
        with T.no_grad():
            return recorded, [model(x, src_key_padding_mask=mask) for mask in masks]

    ours, theirs = twins(build)
    assert_same(run(tl, ours), run(torch, theirs))


def test_printing_and_starting_values():
    def build(T):
        return T.nn.ModuleList([
            T.nn.Transformer(64, 2, 2, 1, 96), T.nn.TransformerEncoderLayer(64, 2, 96, activation=T.nn.GELU()),
            T.nn.MultiheadAttention(512, 2, add_bias_kv=True, kdim=16, vdim=32),
        ])  # fmt: skip

    ours, theirs = build(tl), build(torch)
    assert repr(ours) == repr(theirs)
    for (name, a), b in zip(ours.named_parameters(), theirs.parameters(), strict=True):
        assert a.square().mean().item() == pytest.approx(b.square().mean().item(), rel=5 / b.numel() ** 0.5), name


def heads(T, *shapes, **options):
    return T.nn.MultiheadAttention(4, 2)(*(T.ones(shape) for shape in shapes or [(3, 2, 4)] * 3), **tensors(T, options))


@pytest.mark.parametrize(
    ("program", "words"),
    [
        (lambda T: attend(T, T.ones(3, 4), T.ones(5, 3), T.ones(5, 4)), "shapes"),
        (lambda T: attend(T, T.ones(4), T.ones(5, 4), T.ones(5, 4)), "shapes"),
        (lambda T: attend(T, T.ones(3, 4), T.ones(5, 4), T.ones(5, 4).double()), "same dtype"),
        (lambda T: attend(T, *map(T.ones, QKV), attn_mask=SEEN.astype(int)), "attn_mask"),
        (lambda T: attend(T, *map(T.ones, QKV), attn_mask=SEEN.T), "broadcast"),
        (lambda T: attend(T, *map(T.ones, QKV), dropout_p=1.5), "dropout"),
        (lambda T: attend(T, T.ones(4, 3, 4), T.ones(2, 5, 4), T.ones(2, 5, 4)), "scaled_dot"),
        (lambda T: attend(T, T.ones(3, 3, 4), T.ones(2, 5, 4), T.ones(2, 5, 4), enable_gqa=True), "divide"),
        (lambda T: T.nn.MultiheadAttention(5, 2), "divisible"),
        (lambda T: T.nn.MultiheadAttention(4, 0), "greater than 0"),
        (lambda T: heads(T, (3, 2, 5), (3, 2, 4), (3, 2, 4)), "embedding dimension"),
        (lambda T: heads(T, (3, 2, 4), (3, 4), (3, 4)), "2-D"),
        (lambda T: heads(T, (3, 2, 4), (3, 2, 4), (5, 2, 4)), "length"),
        (lambda T: heads(T, (3, 2, 4), (3, 1, 4), (3, 1, 4)), "batch"),
        (lambda T: heads(T, attn_mask=SEEN), "attn_mask"),
        (lambda T: heads(T, attn_mask=np.zeros((3, 3), int)), "attn_mask"),
        (lambda T: heads(T, key_padding_mask=PADDED), "key_padding_mask"),
        (lambda T: heads(T, is_causal=True), "attn_mask"),
        (lambda T: T.nn.TransformerEncoderLayer(4, 2, activation="tanh"), "activation"),
        (lambda T: T.nn.Transformer(4, 2, 1, 1, 4)(T.ones(3, 2, 4), T.ones(3, 1, 4)), "batch size"),
    ],
)
def test_errors(program, words):
    check_refused(program, words)
