"""Arguments that do not fit together never reach machine code."""

import numpy as np
import pytest
import torch
from reference import assert_same

import tensorlite as tl
from tensorlite.backends import _kernels, _numba
from tensorlite.backends._backend import PORTABLE
from tensorlite.backends._kernels import Spans, Window
from tensorlite.backends._kernels.attention import Scoring
from tensorlite.backends._kernels.recurrent import Recurrence
from tensorlite.backends._kernels.resampling import Resize
from tensorlite.backends._numba import NUMBA, contracts, copying, pool


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def indices(count, stop):
    return np.arange(count) % stop


WINDOW = Window((3, 3), (1, 1), (1, 1), (1, 1), (1, 1))
IMAGES, FILTERS, CHANNELS = floats(4, 8, 32, 32), floats(8, 8, 3, 3), floats(8)
MATRIX, ROW, COLUMN, HEADS = floats(256, 128), floats(128), floats(256), floats(2, 3, 64, 32)
LSTM, STATE, STEPS, GATES = Recurrence("LSTM", (8,) * 20, False), floats(8, 32), floats(160, 32), floats(160, 128)
HALVES = (Spans(tuple(range(0, 32, 2)), tuple(range(2, 34, 2))),) * 2
ADAM = dict.fromkeys("step_size square_correction beta1 beta2 eps weight_decay shrink".split(), 0.5)

# Valid calls that are large enough for the compiled kernels.
CALLS = {
    "attention": ([HEADS, HEADS, HEADS, floats(64, 64)], {"how": Scoring(0.1, False)}),
    "attention_grad": ([HEADS, HEADS, HEADS, HEADS, None], {"how": Scoring(0.1, False)}),
    "batch_norm": ([IMAGES, CHANNELS, CHANNELS, CHANNELS], {}),
    "batch_norm_grad": ([IMAGES, IMAGES, CHANNELS, CHANNELS, CHANNELS], {"training": True}),
    "bilinear_sample": ([IMAGES, abs(floats(4, 600)), abs(floats(4, 600))], {"slopes": (False, True)}),
    "bilinear_spread": (
        [floats(4, 8, 600), floats(4, 600), floats(4, 600)],
        {"image": (3, 4), "slopes": (False, False)},
    ),
    "concat": ([(MATRIX, MATRIX), 1], {}),
    "conv_input_grad_piece": ([IMAGES, FILTERS, (32, 32), WINDOW, 1], {}),
    "conv_piece": ([IMAGES, FILTERS, CHANNELS, WINDOW, 1], {}),
    "conv_weight_grad_piece": ([IMAGES, IMAGES, WINDOW, 1], {}),
    "gather": ([MATRIX], {"index": (indices(512, 256),)}),
    "group_norm": ([IMAGES, CHANNELS, CHANNELS], {"groups": 2, "eps": 0.1}),
    "group_norm_grad": ([IMAGES, IMAGES, CHANNELS, CHANNELS, CHANNELS], {}),
    "layer_norm": ([MATRIX, ROW, ROW], {"eps": 0.1}),
    "layer_norm_grad": ([MATRIX, MATRIX, ROW, COLUMN, COLUMN], {}),
    "log_softmax_grad": ([MATRIX, MATRIX], {"dim": 1}),
    "matmul": ([MATRIX, floats(128, 128), ROW], {}),
    "max_pool": ([IMAGES], {"spans": HALVES, "with_indices": True}),
    "max_pool_grad": ([IMAGES], {"indices": indices(IMAGES.size, 900).reshape(IMAGES.shape), "image": (64, 64)}),
    "maximum": ([MATRIX, MATRIX], {}),
    "recurrent": ([STEPS, STATE, STATE, floats(128, 32) / 9, floats(128, 32) / 9, ROW, ROW], {"how": LSTM}),
    "recurrent_grad": ([STEPS, STATE, STATE, floats(128, 32) / 9, abs(GATES) % 1, STEPS, STEPS], {"how": LSTM}),
    "resample": ([IMAGES], {"dim": 2, "resize": Resize(32, 16, "linear", 2.0, False, False, "float32")}),
    "sampled_product": ([MATRIX, MATRIX, indices(512, 256), indices(512, 256)], {}),
    "scatter": ([MATRIX, (indices(256, 256),), MATRIX, False], {}),
    "softmax_grad": ([MATRIX, MATRIX], {"dim": 1}),
    "spmm": ([MATRIX, floats(512), np.arange(0, 513, 4), indices(512, 256)], {}),
    "step_all": ([[[MATRIX, MATRIX, abs(MATRIX), abs(MATRIX), MATRIX]]], {"step": _kernels.adam_step, **ADAM}),
    "sum_pool": ([IMAGES], {"spans": HALVES}),
}


def variants(value):
    """Copies of a nest of arguments, in each of which one array is changed."""
    if isinstance(value, np.ndarray):
        yield value.astype(np.float64 if value.dtype == np.float32 else np.int32)
        for dim, size in enumerate(value.shape):
            yield value.take(range(size // 2), dim)
    elif type(value) in (list, tuple):
        for at, item in enumerate(value):
            yield from (type(value)([*value[:at], each, *value[at + 1 :]]) for each in variants(item))
    elif type(value) is dict:
        for key, item in value.items():
            yield from (value | {key: each} for each in variants(item))


def copied(value):
    if type(value) in (list, tuple):
        return type(value)(map(copied, value))
    return value.copy() if isinstance(value, np.ndarray) else value


def arrays_in(value):
    if isinstance(value, (list, tuple)):
        return [x for item in value for x in arrays_in(item)]
    return [] if value is None else [value]


def compiled_result(name, args, options):
    return NUMBA._tuned[name][0](NUMBA, *copied(args), **options)


@pytest.mark.parametrize("name", CALLS)
def test_a_compiled_kernel_refuses_a_changed_operand_or_agrees_with_the_portable_one(name):
    assert compiled_result(name, *CALLS[name]) is not NotImplemented
    refused = 0
    for args, options in variants(CALLS[name]):
        try:
            result = compiled_result(name, args, options)
        except (IndexError, ValueError):
            result = NotImplemented
        if result is NotImplemented:
            refused += 1
            continue
        wanted = PORTABLE[name](tl.backends.Backend("plain", np), *copied(args), **options)
        for ours, theirs in zip(arrays_in(result), arrays_in(wanted), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3, strict=True)
    assert refused


def test_a_kernel_without_a_contract_cannot_be_reached():
    with pytest.raises(KeyError, match="copy_into"):
        _numba.gates.shared.compiled("copying", "copy_into")
    assert set(CALLS) - {"maximum"} <= set(contracts._BY_KERNEL)


@pytest.mark.parametrize("wrong", [-257, 256, 1 << 40])
def test_an_index_out_of_range_raises(wrong):
    index = indices(512, 256)
    index[300] = wrong
    calls = [
        ("gather", [MATRIX], {"index": (index,)}),
        ("gather", [floats(256)], {"index": (np.tile(index, 64),)}),
        ("spmm", [MATRIX, None, np.arange(513), index], {}),
        ("spmm", [floats(256, 1), None, np.arange(512 * 64 + 1), np.tile(index, 64)], {}),
        ("spmm", [MATRIX, None, index, indices(512, 256)], {}),
        ("sampled_product", [MATRIX, MATRIX, indices(512, 256), index], {}),
        ("sort_keys", [np.tile(index, 64)], {"bound": 256}),
        ("step_all", [[[MATRIX] * 4 + [floats(512, 128)]]], {"step": _kernels.adam_step, "rows": index, **ADAM}),
    ]
    for call in calls:
        with pytest.raises(IndexError):
            compiled_result(*call)


@pytest.mark.parametrize("source", [MATRIX.astype(np.float64), MATRIX.astype(">f4"), np.float32(1)])
def test_only_an_array_of_the_right_dtype_becomes_a_pointer(source):
    assert isinstance(copying._add_parts, pool.parallel)
    with pytest.raises(TypeError, match="needs an array of float32"):
        copying._add_parts(1, MATRIX.copy(), source, 1, 1, 64)


CHANGES = {
    "shorter": lambda x: x[:-1],
    "one": lambda x: x[:1],
    "deeper": lambda x: x[None],
    "double": lambda x: x.double(),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", ["weight_ih", "weight_hh", "bias_ih", "bias_hh"])
@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM", "RNNCell", "GRUCell", "LSTMCell"])
def test_recurrent_layers_check_their_parameters(kind, name, change):
    def run(T):
        layer = getattr(T.nn, kind)(32, 48)
        for parameter in layer.parameters():
            parameter.data = T.tensor(floats(*parameter.shape) / 9)
        parameter = getattr(layer, name if "Cell" in kind else f"{name}_l0")
        parameter.data = CHANGES[change](parameter.data).clone()
        return layer(T.tensor(floats(40, 32)))[0]

    if name.startswith("bias") and change in ("one", "deeper"):  # these broadcast
        assert_same(run(tl), run(torch))
        return
    blames_the_input = (name, change) == ("weight_ih", "double") and "Cell" not in kind
    with pytest.raises(ValueError if blames_the_input else RuntimeError):
        run(tl)


def test_a_projection_of_the_wrong_shape_raises():
    layer = tl.nn.LSTM(4, 6, proj_size=3)
    layer.weight_hr_l0.data = tl.ones(1, 6)
    with pytest.raises(RuntimeError, match="weight_hr must have shape"):
        layer(tl.ones(1, 4))
