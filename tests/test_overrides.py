"""Subclasses of modules see the calls that they see in PyTorch, and state from its older releases loads."""

import copy

import numpy as np
import pytest
import torch
from reference import assert_same

import tensorlite as tl

WATCHED = "register_parameter register_buffer add_module to _apply update extend append __setitem__".split()
ACTIONS = {
    "Module": [
        "m.p = P(); m.p = None; m.child = M(); m.child = P()",
        "m.register_buffer('b', T.ones(1), False); m.b = T.zeros(1); m.c = T.nn.Buffer(T.ones(1)); m.c = None",
        "m.cpu(); m.float(); m.double(); m.share_memory(); m.register_module('child', M())",
    ],
    "ModuleDict": ["pass", "m = cls({'a': M()}); m['b'] = M(); m.pop('a')"],
    "ModuleList": ["pass", "m = cls([M()]); m += [M()]; m.append(M()); m.insert(0, M()); m[0] = M(); m.pop(0)"],
    "Sequential": ["m.extend([M()]); m += T.nn.Sequential(M()); m *= 2; m.insert(0, M()); m[0] = M()"],
    "ParameterList": ["pass", "m = cls([P()]); m += [P()]; m[0] = P()"],
    "ParameterDict": ["pass", "m = cls({'a': P()}); m.setdefault('a', P()); m.setdefault('b', P())"],
}


@pytest.mark.parametrize(("base", "action"), [(base, action) for base in ACTIONS for action in ACTIONS[base]])
def test_overrides_are_called_as_in_pytorch(base, action):
    def run(T):
        parent, calls = getattr(T.nn, base), []

        def watching(name):
            return lambda self, *args: (calls.append(name), getattr(parent, name)(self, *args))[1]

        methods = {name: watching(name) for name in WATCHED if hasattr(parent, name)}
        methods["register_buffer"] = lambda self, name, tensor, persistent=True: watching("register_buffer")(
            self, name, tensor, persistent
        )
        cls = type("Watched", (parent,), methods)
        scope = {"T": T, "cls": cls, "m": cls(), "M": T.nn.ReLU, "P": lambda: T.nn.Parameter(T.ones(1))}
        exec(action, scope)
        return calls, list(scope["m"].state_dict()), list(scope["m"]._modules)

    assert run(tl) == run(torch)


def test_sequential_runs_what_its_iterator_gives():
    class Backwards(tl.nn.Sequential):
        def __iter__(self):
            return reversed(self._modules.values())

    assert Backwards(tl.nn.ReLU(), tl.nn.Sigmoid())(tl.tensor(-99.0)) < 0.1


@pytest.mark.parametrize(
    "name", "SGD Adam AdamW Adagrad RMSprop Adadelta Adamax NAdam RAdam Rprop ASGD Adafactor".split()
)
@pytest.mark.parametrize("pickled", [False, True])
def test_old_optimizer_state_is_brought_up_to_date(name, pickled):
    def run(T):
        p = T.nn.Parameter(T.tensor([1.0, -2.0]))
        optimizer, p.grad = getattr(T.optim, name)([p]), T.tensor([0.5, 3.0])
        optimizer.step()
        for state in optimizer.state.values():
            state.update({key: x.item() for key, x in state.items() if x is not None and not x.ndim})
        for newer in ("foreach", "amsgrad", "nesterov", "centered", *["maximize"] * (name != "Adafactor")):
            optimizer.param_groups[0].pop(newer, None)
        if pickled:
            optimizer, p = copy.deepcopy((optimizer, p))
        else:
            saved, optimizer = optimizer.state_dict(), getattr(T.optim, name)([p], maximize=True)
            optimizer.load_state_dict(saved)
        p.grad = T.tensor([1.0, -1.0])
        optimizer.step()
        return p, sorted(optimizer.state[p].items())

    assert_same(run(tl), run(torch))


@pytest.mark.parametrize("name", ["RMSprop", "NAdam", "Adafactor", "Muon"])
def test_a_refused_step_leaves_the_state_of_an_optimizer(name):
    optimizer = getattr(tl.optim, name)([p := tl.from_numpy(array := np.ones((2, 2), np.float32))])
    p.grad = tl.ones(2, 2)
    optimizer.step()
    before = {key: x.tolist() for key, x in optimizer.state[p].items()}
    array.flags.writeable = False
    p.data = tl.from_numpy(array)
    with pytest.raises(RuntimeError, match="read-only"):
        optimizer.step()
    assert {key: x.tolist() for key, x in optimizer.state[p].items()} == before


@pytest.mark.parametrize("layer", ["Conv1d", "ConvTranspose1d"])
def test_spectral_norm_state_with_no_second_vector_gives_its_weight_again(layer):
    def run(T):
        weight = T.tensor(np.random.default_rng(0).standard_normal((3, 3, 1)).astype(np.float32))
        model = T.nn.Sequential(T.nn.utils.spectral_norm(getattr(T.nn, layer)(3, 3, 1, bias=False))).eval()
        model.load_state_dict({"0.weight_orig": weight, "0.weight": weight / 2, "0.weight_u": T.ones(3) / 3**0.5})
        return model(T.ones(3, 1)), model[0].weight_v

    assert_same(run(tl), run(torch), 1e-3)


def test_a_stack_of_datasets_fetches_batches_at_once():
    class AtOnce(list):
        def __getitems__(self, indices):
            return [-self[index] for index in indices]

    def run(T):
        return list(T.utils.data.DataLoader(T.utils.data.StackDataset(AtOnce([1, 2, 3]), [4, 5, 6]), 2))

    assert_same(run(tl), run(torch))


@pytest.mark.filterwarnings("ignore:.*[Ii]mplicit")
@pytest.mark.parametrize(
    ("name", "options", "lacking"),
    [
        ("Upsample", {"scale_factor": 1.7, "mode": "linear"}, "recompute_scale_factor"),
        ("Conv1d", {"in_channels": 3, "out_channels": 2, "kernel_size": 3, "padding": 1}, "padding_mode"),
        ("Softmax", {}, "dim"),
        ("TransformerEncoderLayer", {"d_model": 4, "nhead": 2, "dim_feedforward": 8, "dropout": 0.0}, "activation"),
    ],
)
def test_a_layer_pickled_before_it_had_a_setting_runs(tmp_path, name, options, lacking):
    layer, x = getattr(torch.nn, name)(**options), np.arange(24, dtype=np.float32).reshape(2, 3, 4) / 9
    delattr(layer, lacking)
    torch.save(layer, tmp_path / "old.pt")
    assert_same(*(T.load(tmp_path / "old.pt", weights_only=False)(T.tensor(x)) for T in (tl, torch)))
