"""Recurrent layers, their cells and packed sequences, against PyTorch."""

import copy
import pickle
import tracemalloc

import pytest
import torch
from reference import assert_same
from sequence_reference import check, check_refused, flattened, normal, twins

import tensorlite as tl

KINDS = [("RNN", {}), ("RNN", {"nonlinearity": "relu"}), ("GRU", {}), ("LSTM", {}), ("LSTM", {"proj_size": 2})]
DEEP = {"num_layers": 2, "bidirectional": True, "batch_first": True}

each_kind = pytest.mark.parametrize(("name", "options"), KINDS, ids=str)


def builder(name, options):
    return lambda T: getattr(T.nn, name)(4, 3, **options)


def state_shapes(name, options, *leading):
    return [(*leading, options.get("proj_size", 3)), (*leading, 3)][: 1 + name.startswith("LSTM")]


def call(T, layer, x, *states):
    return layer(x, states[0] if len(states) == 1 else states or None)


@each_kind
def test_layers(name, options, backend):
    check(builder(name, options | {"bias": False}), call, (3, 2, 4))
    check(builder(name, options | DEEP), call, (2, 3, 4), *state_shapes(name, options, 4, 2))
    check(builder(name, options | {"batch_first": True}), call, (1, 4), *state_shapes(name, options, 1))


@each_kind
def test_unsorted_packed_sequences(name, options, backend):
    def program(T, layer, x, *states):
        packed = T.nn.utils.rnn.pack_padded_sequence(x, [2, 3, 1], enforce_sorted=False)
        output, last = call(T, layer, packed, *states)
        return output, last, T.nn.utils.rnn.pad_packed_sequence(output, True, -1.0, 4)

    check(builder(name, options | {"bidirectional": True}), program, (4, 3, 4), *state_shapes(name, options, 2, 3))


def test_memory_follows_the_packed_rows_and_not_the_padding():
    sizes = tl.tensor([500] + [1] * 499)
    with tl.backend("numpy"):
        layer, packed = tl.nn.GRU(2, 16), tl.nn.utils.rnn.PackedSequence(tl.ones(999, 2), sizes)
        tracemalloc.start()
        layer(packed)[1].sum().backward()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 500 * 500 * 16 * 4 / 4


def test_a_state_that_the_same_layer_made_and_an_output_that_is_overwritten(backend):
    def program(T, layer, x):
        output, state = layer(x)
        return layer(output.relu_() if T is tl else output.relu(), state)[1][1]

    check(lambda T: T.nn.LSTM(3, 3), program, (2, 2, 3))


@each_kind
def test_float32_and_saturated_gates(name, options, backend):
    def run(T, layer, scale):
        x = (normal(T, 12, 5, 4).detach() * scale).float().requires_grad_()
        output = layer.float()(x)
        return output, T.autograd.grad(output[0].sum(), x)

    ours, theirs = twins(builder(name, options))
    for scale in (1, 1e4):
        assert_same(run(tl, ours, scale), run(torch, theirs, scale))


@each_kind
def test_half_precision(name, options):
    ours, theirs = twins(builder(name, options))
    assert_same(*(layer.bfloat16()(normal(T, 3, 2, 4).bfloat16()) for T, layer in ((tl, ours), (torch, theirs))))


@each_kind
def test_an_empty_batch(name, options, backend):
    check(builder(name, options), call, (2, 0, 4))


@pytest.mark.parametrize(("name", "options"), [(name + "Cell", options) for name, options in KINDS[:4]], ids=str)
def test_cells(name, options, backend):
    check(builder(name, options), call, (2, 4), *state_shapes(name, options, 2))
    check(builder(name, options | {"bias": False}), call, (4,))


def test_printing_copying_and_starting_values():
    for name, options in [
        *KINDS,
        ("GRU", DEEP | {"dropout": 0.5}),
        ("RNNCell", KINDS[1][1]),
        ("LSTMCell", {"bias": 0}),
    ]:
        assert repr(builder(name, options)(tl)) == repr(builder(name, options)(torch))
    layer, x = tl.nn.LSTM(30, 100), tl.randn(2, 30)
    values = tl.nn.utils.parameters_to_vector(layer.parameters())
    assert values.abs().max() <= 0.1 and abs(values.std() - 0.1 / 3**0.5) < 1e-3
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert twin(x)[0].equal(layer(x)[0])


def test_dropout_is_between_layers_and_only_in_training():
    def build(T):
        return T.nn.GRU(4, 3, 2, dropout=1)

    check(build, call, (2, 2, 4))
    check(lambda T: build(T).eval(), call, (2, 2, 4))
    with pytest.warns(UserWarning, match="num_layers"):
        tl.nn.GRU(4, 3, dropout=0.5)


def test_autocast_lets_half_precision_in_and_the_profiler_does_not():
    layer, x = tl.nn.LSTM(4, 3), tl.randn(3, 2, 4).bfloat16()
    with tl.amp.autocast("cpu"):
        output = layer(x)[0]
        assert output.dtype == layer(x.float())[0].dtype == tl.bfloat16
    assert tl.allclose(output.float(), layer(x.float())[0], atol=0.02)
    with tl.profiler.profile(), pytest.raises(ValueError, match="bfloat16"):
        layer(x)


@pytest.mark.parametrize("batch_first", [False, True])
def test_packing_and_padding(batch_first, backend):
    def program(T, layer, *parts):
        rnn = T.nn.utils.rnn
        padded, lengths = rnn.pad_sequence(parts, batch_first, 7), T.tensor([len(x) for x in parts], device="cpu")
        packed = rnn.pack_padded_sequence(padded, lengths, batch_first, enforce_sorted=False)
        in_order = rnn.pack_sequence(sorted(parts, key=len, reverse=True))
        again = [rnn.pad_packed_sequence(each, batch_first) for each in (packed, in_order)]
        assert [x.is_contiguous() for x, _ in again] == [True, not batch_first]
        left = rnn.pad_sequence(parts, batch_first, padding_side="left")
        unpadded = rnn.unpad_sequence(padded.clone(), lengths, batch_first)  # PyTorch transposes it in place
        return padded, packed, in_order, again, left, unpadded, rnn.unpack_sequence(packed)

    check(lambda T: T.nn.Identity(), program, (2, 2, 3), (4, 2, 3), (1, 2, 3), (3, 2, 3))


def test_packing_other_dtypes_equal_lengths_and_empty_sequences(backend):
    def run(T):
        rnn, parts = T.nn.utils.rnn, [T.arange(n) + 10 * at for at, n in enumerate([2, 3, 2, 3, 2])]
        packed = rnn.pack_sequence(parts, enforce_sorted=False)
        return flattened([
            packed, packed.float(), packed.to(T.float64), rnn.pad_packed_sequence(packed, padding_value=-100),
            rnn.pad_sequence([x > 10 for x in parts], padding_value=1), rnn.pad_sequence([T.ones(0, 2), T.ones(1, 2)]),
            rnn.pad_sequence(T.ones(2, 3)),
        ])  # fmt: skip

    assert_same(run(tl), run(torch))


def packed(T, lengths, **options):
    return T.nn.utils.rnn.pack_padded_sequence(T.ones(3, 2, 4), lengths, **options)


@pytest.mark.parametrize(
    ("program", "words"),
    [
        (lambda T: T.nn.LSTM(4, 3)(T.ones(2, 2, 5)), "4 features"),
        (lambda T: T.nn.GRU(4, 3)(T.ones(2, 2, 2, 4)), "2-D or 3-D"),
        (lambda T: T.nn.GRU(4, 3)(T.ones(0, 2, 4)), "length"),
        (lambda T: T.nn.GRU(4, 3)(T.ones(2, 2, 4).double()), "float64"),
        (lambda T: T.nn.GRU(4, 3)(T.ones(2, 2, 4), T.ones(1, 2, 3).double()), "float64"),
        (lambda T: T.nn.GRU(4, 3)(T.ones(2, 2, 4), T.ones(1, 1, 3)), "hidden state"),
        (lambda T: T.nn.RNN(4, 3)(T.ones(2, 4), T.ones(1, 1, 3)), "hidden state"),
        (lambda T: T.nn.LSTM(4, 3)(T.ones(2, 2, 4), (T.ones(1, 2, 3), T.ones(1, 2, 2))), "hidden state"),
        (lambda T: T.nn.LSTM(4, 3, proj_size=3), "proj_size"),
        (lambda T: T.nn.GRU(4, 3, proj_size=2), "proj_size"),
        (lambda T: T.nn.GRU(4, 0), "hidden_size"),
        (lambda T: T.nn.GRU(4, 3.0), "hidden_size"),
        (lambda T: T.nn.GRU(4, 3, 2, dropout=1.5), "dropout"),
        (lambda T: T.nn.RNN(4, 3, nonlinearity="gelu"), "nonlinearity"),
        (lambda T: T.nn.GRUCell(4, 3)(T.ones(2, 4), T.ones(1, 3)), "hidden state"),
        (lambda T: T.nn.LSTMCell(4, 3)(T.ones(2, 2, 4)), "1-D or 2-D"),
        (lambda T: packed(T, [1, 2]), "enforce_sorted"),
        (lambda T: packed(T, [2, 0]), "greater than 0"),
        (lambda T: packed(T, [2]), "length for each"),
        (lambda T: T.nn.utils.rnn.pad_packed_sequence(packed(T, [3, 1]), total_length=2), "total_length"),
        (lambda T: T.nn.utils.rnn.pad_sequence([]), "at least one"),
        (lambda T: T.nn.utils.rnn.pad_sequence([T.ones(2, 3), T.ones(2, 2)]), "pad_sequence"),
    ],
)
def test_errors(program, words):
    check_refused(program, words)


def test_lengths_that_the_data_lacks_are_refused():
    with pytest.raises(RuntimeError, match="at most 3"):
        packed(tl, [4, 1])
    with pytest.raises(RuntimeError, match="batch_sizes"):
        tl.nn.GRU(4, 3)(tl.nn.utils.rnn.PackedSequence(tl.ones(3, 4), tl.tensor([2, 2])))
