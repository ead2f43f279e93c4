"""Every layer beside PyTorch's: its repr, its state, its initial values, its outputs and its gradients."""

import copy
import pickle

import numpy as np
import pytest
import torch
from numpy import array as A
from reference import assert_same, to_numpy
from sequence_reference import check, check_refused

import tensorlite as tl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

SPACES = {1: (2, 4, 7), 2: (2, 4, 5, 6), 3: (2, 4, 3, 4, 5)}
IMAGE, SCORES, LABELS, SIGNS = SPACES[2], (3, 4), A([0, 3, 1]), A([1, -1, -1])
PROBABILITIES = np.linspace(0.05, 0.95, 12).reshape(SCORES)


def each_rank(*texts):
    return {text.replace("Nd", f"{rank}d"): [shape] for text in texts for rank, shape in SPACES.items()}


def taking(*inputs):
    return lambda *texts: dict.fromkeys(texts, inputs)


# How a layer is made, and its inputs. A shape stands for random values.
LAYERS = {
    **taking(IMAGE)(
        "CELU(0.5)", "ELU(0.5)", "GELU()", "GELU('tanh')", "GLU(1)", "Hardshrink(0.3)", "Hardsigmoid()", "Hardswish()",
        "Hardtanh(-0.5, 2.0)", "LeakyReLU(0.2)", "LogSigmoid()", "LogSoftmax(1)", "Mish()", "PReLU(4, 0.1)", "ReLU()",
        "ReLU6()", "ReLU6(True)", "RReLU(0.2, 0.2)", "SELU(True)", "SiLU(True)", "Sigmoid()", "Softmax()",
        "Softmax2d()", "Softmin(2)", "Softplus(2, 1)", "Softshrink(0.3)", "Softsign()", "Tanh()", "Tanhshrink()",
        "Threshold(0.1, 2)", "Dropout(0.0)", "AlphaDropout(0.0)", "FeatureAlphaDropout(0.0)", "Identity(1)",
        "Flatten(0, 2)", "Unflatten(1, (2, -1))", "Linear(6, 3)", "LazyLinear(3, bias=False)",
        "LayerNorm([5, 6], bias=False)", "LayerNorm(6, 0.1, False)", "RMSNorm(6)", "GroupNorm(2, 4)",
        "GroupNorm(4, 4, affine=False)", "LocalResponseNorm(3, 0.5)", "Upsample(scale_factor=2)",
        "Upsample((3, 8), mode='bicubic')", "Upsample(None, (1.5, 2), 'bilinear', True)", "UpsamplingNearest2d(7)",
        "UpsamplingBilinear2d(scale_factor=2)", "PixelShuffle(2)", "ChannelShuffle(2)", "Unfold((2, 3), 1, 1, 2)",
        "ZeroPad2d((1, 0, -1, 2))",
    ),
    **each_rank(
        "ConvNd(4, 6, 3, 2, 1, groups=2, bias=False)", "ConvNd(4, 2, 2, padding='same', padding_mode='reflect')",
        "ConvTransposeNd(4, 6, 3, 2, 1, 1, 2, dilation=2)", "LazyConvNd(6, 2, groups=2)",
        "LazyConvTransposeNd(6, 2, groups=2)", "BatchNormNd(4, momentum=None)", "LazyBatchNormNd()",
        "InstanceNormNd(4)", "InstanceNormNd(4, 0.1, 0.3, True, True)", "LazyInstanceNormNd()", "DropoutNd(0.0)",
        "MaxPoolNd(2, 1, 1, return_indices=True)", "AvgPoolNd(3, 2, 1, True, False)", "LPPoolNd(2, 2)",
        "AdaptiveAvgPoolNd(2)", "AdaptiveMaxPoolNd(3, True)", "ConstantPadNd(1, 3.5)", "ZeroPadNd(2)",
        "ReflectionPadNd(2)", "ReplicationPadNd(2)", "CircularPadNd(1)",
    ),
    **taking(SCORES, SCORES)(
        "L1Loss()", "MSELoss(reduce=False)", "SmoothL1Loss(beta=0.5)", "HuberLoss('sum', 0.5)",
        "KLDivLoss(reduction='batchmean', log_target=True)", "MultiLabelSoftMarginLoss()",
        "BCEWithLogitsLoss(pos_weight=T.arange(4.0))", "Bilinear(4, 4, 2)", "CosineSimilarity(0)",
        "PairwiseDistance(3)",
    ),
    **taking(SCORES, LABELS)(
        "NLLLoss(T.arange(4.0), ignore_index=1)", "CrossEntropyLoss(label_smoothing=0.2)",
        "MultiMarginLoss(2, 0.5, T.arange(4.0))", "LinearCrossEntropyLoss(4, 5, bias=True)",
        "AdaptiveLogSoftmaxWithLoss(4, 6, [1, 3], 2.0, True)",
    ),
    **taking(SCORES, SCORES, SCORES)("TripletMarginLoss(2.0, swap=True)", "TripletMarginWithDistanceLoss(margin=2.0)"),
    "InstanceNorm2d(2, affine=True)": [(2, 3, 4)],
    "PixelUnshuffle(2)": [(1, 2, 4, 6)],
    "Fold((3, 4), 2)": [(2, 8, 6)],
    "MaxUnpool1d(2)": [(1, 1, 2), A([[[1, 2]]])],
    "MaxUnpool2d(2, padding=(0, 1))": [(1, 1, 2), A([[[1, 2]]])],
    "MaxUnpool3d(2, 1)": [(1, 1, 1, 2), A([[[[1, 7]]]])],
    "FractionalMaxPool2d(2, 3, _random_samples=T.full((2, 4, 2), 0.3))": [IMAGE],
    "FractionalMaxPool3d(2, None, 0.4, _random_samples=T.full((2, 4, 3), 0.3))": [SPACES[3]],
    "BCELoss(T.arange(4.0))": [PROBABILITIES, PROBABILITIES[::-1]],
    "GaussianNLLLoss(full=True)": [SCORES, SCORES, PROBABILITIES],
    "PoissonNLLLoss(full=True)": [SCORES, PROBABILITIES * 3],
    "SoftMarginLoss()": [(3,), SIGNS],
    "HingeEmbeddingLoss()": [(3,), SIGNS],
    "MarginRankingLoss(0.5)": [(3,), (3,), SIGNS],
    "CosineEmbeddingLoss()": [SCORES, SCORES, SIGNS],
    "MultiLabelMarginLoss()": [(1, 3), A([[2, -1, 0]])],
    "CTCLoss(zero_infinity=True)": [(5, 1, 4), A([[1, 1]]), A([5]), A([2])],
}  # fmt: skip
ONLY_IN_FLOAT32 = {"Hardsigmoid()"}  # PyTorch's float64 gradient has a float32 sixth in it


def build(T, text):
    return eval(f"T.nn.{text}", {"T": T}).double()


def draw(T, specs, seed, dtype="float64"):
    rng = np.random.default_rng(seed)
    arrays = [rng.normal(size=spec).astype(dtype) if isinstance(spec, tuple) else spec.copy() for spec in specs]
    return [T.tensor(values, requires_grad=values.dtype.kind == "f") for values in arrays]


@pytest.mark.parametrize("text", LAYERS)
def test_layer(text, backend):
    def run(T):
        layer = build(T, text)
        results = [repr(layer), list(layer.state_dict()), layer.state_dict()._metadata]
        layer(*(x.detach() for x in draw(T, LAYERS[text], 0)))  # a lazy one takes its shape
        for param, values in zip(layer.parameters(), draw(T, [tuple(p.shape) for p in layer.parameters()], 1)):
            param.data.copy_(values.detach())
        for step, training in enumerate((True, False), 2):
            inputs = draw(T, LAYERS[text], step, "float32" if text in ONLY_IN_FLOAT32 else "float64")
            output = layer.train(training)(*(x.clone() for x in inputs))
            (output[0] if isinstance(output, tuple) else output).sin().sum().backward()
            results += [output, [x.grad for x in inputs]]
        return results, repr(layer), list(layer.state_dict().items()), [param.grad for param in layer.parameters()]

    assert_same(run(tl), run(torch))


@pytest.mark.parametrize("text", LAYERS)
def test_a_copied_layer_gives_the_same_output(text):
    layer = build(tl, text)
    for twin in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        tl.manual_seed(1)
        output = twin(*(x.detach() for x in draw(tl, LAYERS[text], 0)))
        output = output[0] if isinstance(output, tuple) else output
        if twin is layer:
            wanted = output
        assert output.equal(wanted)


@pytest.mark.parametrize("text", [text for text, specs in LAYERS.items() if specs[0] is IMAGE])
def test_channels_last_images(text, backend):
    def run(T):
        layer, (x,) = build(T, text).float(), draw(T, [IMAGE], 0, "float32")
        layer(x.detach().clone())
        for param in layer.parameters():
            T.nn.init.constant_(param, 0.3)
        output = layer(x.contiguous(memory_format=T.channels_last))
        output = output[0] if isinstance(output, tuple) else output
        return output, T.autograd.grad(output.sin().sum(), x)

    ours, theirs = run(tl), run(torch)
    assert_same(ours, theirs)
    assert ours[0].is_contiguous() >= theirs[0].is_contiguous()  # or a view() would fail


def test_the_table_has_every_layer():
    elsewhere = ("container", "module", "rnn", "sparse", "transformer", "_attention", "data_parallel", "parameter")
    classes = {name for name, cls in vars(tl.nn).items() if isinstance(cls, type) and hasattr(torch.nn, name)}
    classes = {name for name in classes if not getattr(tl.nn, name).__module__.endswith(elsewhere)}
    assert classes - {text.partition("(")[0] for text in LAYERS} <= {"NLLLoss2d", "SyncBatchNorm"}


@pytest.mark.parametrize(
    "text",
    [
        "Linear(30, 3000)", "Bilinear(3, 7, 3000)", "Conv2d(8, 3000, 2, groups=2)",
        "ConvTranspose2d(6, 3000, 2, groups=2)", "PReLU(3)", "BatchNorm1d(3)", "InstanceNorm1d(3, affine=True)",
        "GroupNorm(1, 3)", "LayerNorm(3)", "RMSNorm(3)",
    ],
)  # fmt: skip
def test_initial_values_have_pytorchs_distribution(text):
    for ours, theirs in zip(build(tl, text).parameters(), build(torch, text).parameters(), strict=True):
        assert_same_distribution(ours, theirs)


def assert_same_distribution(ours, theirs):
    got, wanted = (np.quantile(to_numpy(x), [0.03, 0.25, 0.5, 0.75, 0.97]) for x in (ours, theirs))
    np.testing.assert_allclose(got, wanted, atol=0.05 * np.ptp(wanted))


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("uniform_", (-1, 3)), ("normal_", (1, 3)), ("trunc_normal_", (1, 2, 0, 5)), ("constant_", (3,)),
        ("xavier_uniform_", (2,)), ("xavier_normal_", ()), ("kaiming_uniform_", (2,)), ("orthogonal_", (3,)),
        ("kaiming_normal_", (0, "fan_out", "tanh")), ("trunc_normal_", (0, 1, 1, 9)), ("trunc_normal_", (0, 0.02)),
    ],
)  # fmt: skip
def test_initializers_have_pytorchs_distribution(name, args):
    assert_same_distribution(*(getattr(T.nn.init, name)(T.empty(90, 20, 3, 3), *args) for T in (tl, torch)))


def test_initializers_with_a_structure(backend):
    init = tl.nn.init
    for shape in [(3, 2, 4), (7, 3)]:
        q = to_numpy(init.orthogonal_(tl.nn.Parameter(tl.empty(shape)), 2).flatten(1))
        np.testing.assert_allclose(min(q @ q.T, q.T @ q, key=len), 4 * np.eye(3), atol=1e-5)
    zeros = init.sparse_(tl.empty(10, 30), 0.25) == 0
    assert zeros.sum(0).tolist() == [3] * 30 and zeros.any(1).all()
    for shape, groups in [((6, 2, 3), 2), ((2, 3, 4, 3), 1), ((4, 1, 1, 2, 3), 4)]:
        assert_same(*(T.nn.init.dirac_(T.ones(shape), groups) for T in (tl, torch)))


@pytest.mark.parametrize(
    ("name", "shared"),
    [
        ("Dropout", 0), ("Dropout1d", 1), ("Dropout2d", 2), ("Dropout3d", 3), ("AlphaDropout", 0),
        ("FeatureAlphaDropout", 2),
    ],
)  # fmt: skip
def test_dropout_drops_what_pytorch_does(name, shared):
    def run(T):
        x = T.ones(60, 50, *[2] * shared, requires_grad=True)
        y = getattr(T.nn, name)(0.3)(x)
        y.sum().backward()
        blocks = to_numpy(y).reshape(3000, -1)
        assert (blocks == blocks[:, :1]).all() and (blocks == blocks.min()).mean() == pytest.approx(0.3, abs=0.04)
        assert ((x.grad == 0) == (y == y.min())).all()
        return y.min(), y.max(), x.grad.max()

    assert_same(run(tl), run(torch))


@pytest.mark.parametrize("name", ["AlphaDropout", "FeatureAlphaDropout"])
def test_alpha_dropout_layers_leave_their_input_as_in_pytorch(name):
    def run(T):
        getattr(T.nn, name)(0.5, inplace=True)(x := T.ones(2, 3, 4))
        return x

    assert_same(run(tl), run(torch))


def test_a_cell_follows_its_nonlinearity():
    def run(T, cell, x):
        cell.nonlinearity = "relu"
        return cell(x)

    check(lambda T: T.nn.RNNCell(2, 3), run, (4, 2))


def test_random_activations():
    slopes = -tl.nn.RReLU(0.1, 0.3)(-tl.ones(20000))
    assert_same_distribution(slopes, torch.linspace(0.1, 0.3, 100))
    chances = tl.tensor([0.1, 0.2, 0.7])
    picks = tl.nn.functional.gumbel_softmax(chances.log().expand(20000, 3), 0.5, hard=True)
    assert picks.sum(1).eq(1).all() and picks.mean(0).tolist() == pytest.approx(chances.tolist(), abs=0.015)


def test_further_arguments_and_methods():
    def run(T):
        x, spread = draw(T, [(2, 4, 3, 3)], 0)[0], build(T, "ConvTranspose2d(4, 1, 3, 3)")
        softmax = build(T, "AdaptiveLogSoftmaxWithLoss(3, 9, [1, 4], 1.2)")
        params = [*spread.parameters(), *softmax.parameters()]
        for param, values in zip(params, draw(T, [tuple(param.shape) for param in params], 1)):
            param.data = values.detach()
        rows = x.view(-1, 3)
        return (
            spread(x, (2, 1, 10, 11)),
            spread(x[0], output_size=[9, 10]),
            softmax.log_prob(rows),
            softmax.predict(rows),
        )

    assert_same(run(tl), run(torch))


@pytest.mark.parametrize(
    "text",
    [
        "ConvTranspose1d(1, 1, 3, 2)(T.ones(1, 1, 2), [7])", "ConvTranspose1d(1, 1, 3, padding_mode='reflect')",
        "ConvTranspose1d(1, 1, 3, 2, output_padding=2)(T.ones(1, 1, 2))", "GroupNorm(3, 4)", "Hardtanh(1, 0)",
        "InstanceNorm1d(2, affine=True)(T.ones(1, 3, 2))", "InstanceNorm2d(2)(T.ones(2, 2))", "FractionalMaxPool2d(2)",
        "ReflectionPad1d(2)(T.ones(1, 2))", "Upsample(2, 2)(T.ones(1, 1, 2))",
        "Upsample(2, mode='linear')(T.ones(2, 2))", "AdaptiveLogSoftmaxWithLoss(4, 6, [3, 3])",
        "AdaptiveLogSoftmaxWithLoss(4, 6, [3])(T.ones(1, 4), T.tensor([6]))",
        "MaxUnpool1d(2)(T.ones(1, 1, 1), T.tensor([[[2]]]))", "LazyConv1d(2, 1, groups=2)(T.ones(1, 3, 1))",
        "init.orthogonal_(T.ones(2))", "init.dirac_(T.ones(2, 2))", "init.calculate_gain('gelu')",
        "AvgPool1d(2, divisor_override=1)", "HuberLoss('none')(T.tensor([1]), T.tensor([1.5]))",
    ],
)  # fmt: skip
def test_misuse_raises_as_in_pytorch(text):
    check_refused(lambda T: eval(f"T.nn.{text}", {"T": T}))


@pytest.mark.parametrize(
    ("shape", "mode"), [((2, 3, 4), "linear"), ((2, 3, 4, 5), "bilinear"), ((2, 3, 2, 4, 5), "nearest")]
)
def test_resizing_to_the_same_size_gives_pytorchs_layout(shape, mode):
    def strides(T):
        x = T.ones(shape)
        last = x.movedim(1, -1).contiguous().movedim(-1, 1)
        inputs = x, x.mT, x.transpose(0, 1), last, last.mT
        return [T.nn.functional.interpolate(each, each.shape[2:], mode=mode).stride() for each in inputs]

    assert strides(tl) == strides(torch)
