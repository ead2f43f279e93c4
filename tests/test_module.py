"""What programs rely on in ``nn.Module`` and the containers. Each program runs on both libraries."""

import copy
import functools
import io
from collections import OrderedDict

import pytest
import torch
from reference import assert_same

import tensorlite as tl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def as_in_pytorch(program):
    def test():
        assert_same(program(tl, tl.nn), program(torch, torch.nn))

    return test


def filled(model):
    for number, param in enumerate(model.parameters()):
        param.data.copy_(param.new_ones(param.numel()).cumsum(0).add(number).sin().view(param.shape))
    return model


def outcome(function, *args, **kwargs):
    try:
        return repr(function(*args, **kwargs))
    except Exception as error:
        kinds = ValueError, TypeError, LookupError, AttributeError, RuntimeError
        return next(kind for kind in kinds if isinstance(error, kind))


@as_in_pytorch
def test_a_state_dict_that_does_not_fit_loads_what_does(T, nn):
    results = []
    for change in [{}, {"extra": 1}, {"0.inner.x": 1}, {"0.bias": T.ones(9)}, {"0.bias": [1.0]}, {"2.weight": 1}]:
        for strict in (True, False):
            model = filled(nn.Sequential(nn.Linear(2, 1), nn.BatchNorm1d(1)))
            state = {name: x + 1 for name, x in model.state_dict().items() if name != "1.num_batches_tracked"}
            results += [outcome(model.load_state_dict, state | change, strict), list(model.state_dict().values())]
    state = model.state_dict()
    del state["1.num_batches_tracked"], state["0.bias"]
    return results, model.load_state_dict(state, strict=False)


@as_in_pytorch
def test_assigning_a_state_dict(T, nn):
    model, source = nn.BatchNorm1d(2).requires_grad_(False), nn.BatchNorm1d(2).double()
    model.load_state_dict(source.state_dict(), assign=True)
    source.running_mean += 1
    return list(model.state_dict().values()), type(model.weight) is nn.Parameter, model.weight.requires_grad


@as_in_pytorch
def test_customised_saving_and_loading(T, nn):
    seen = []

    class Renamed(nn.Module):
        _version = 3

        def __init__(self):
            super().__init__()
            self.scale, self.passing, self.note = nn.Buffer(T.ones(2)), nn.Buffer(T.ones(1), persistent=False), "a"

        def get_extra_state(self):
            return self.note

        def set_extra_state(self, state):
            self.note = state * 2

        def _load_from_state_dict(self, state, prefix, metadata, *others):
            seen.append(dict(metadata))
            state[prefix + "scale"] = state.pop(prefix + "gamma") * 3
            super()._load_from_state_dict(state, prefix, metadata, *others)

    def rename(module, state, prefix, metadata):
        state[prefix + "gamma"] = state.pop(prefix + "scale")

    model = nn.ModuleDict({"a": Renamed()})
    model.a.register_state_dict_pre_hook(lambda module, prefix, keep_vars: seen.append(prefix))
    model.a.register_state_dict_post_hook(rename)
    model.register_load_state_dict_pre_hook(lambda module, state, *others: seen.append((module is twin, list(state))))
    model._register_load_state_dict_pre_hook(lambda state, *others: state.update(junk=1))
    model.register_load_state_dict_post_hook(lambda module, keys: keys.unexpected_keys.remove("junk"))
    twin, state = copy.deepcopy(model), model.state_dict()
    return repr(twin.load_state_dict(state)), seen, list(state), list(twin.named_buffers()), twin.a.note


@as_in_pytorch
def test_a_wrapper_prefix_comes_off(T, nn):
    model = filled(nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)))
    wrapped = nn.DataParallel(model)
    state = wrapped.state_dict()
    before = list(state)
    nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")
    return before, list(state), state._metadata, wrapped(input=T.eye(2)), repr(model.load_state_dict(state))


@as_in_pytorch
def test_tables_of_hooks_can_be_read_and_replaced(T, nn):
    layer, x, seen = nn.ReLU(), T.ones(1), []
    handle = layer.register_forward_hook(double := lambda module, args, output: output * 2)
    results = [layer._forward_hooks[handle.id] is double, len(layer._forward_pre_hooks), copy.deepcopy(layer)(x)]
    layer._forward_hooks = OrderedDict()
    layer.register_forward_hook(lambda module, args, output: seen.append(output), always_call=True)
    return results, layer(x), outcome(layer), seen


@as_in_pytorch
def test_hooks_for_every_module(T, nn):
    model, x, seen, hooks = filled(nn.Sequential(nn.Linear(2, 2), nn.Tanh())), T.ones(2), [], nn.modules.module
    with (
        hooks.register_module_forward_pre_hook(lambda module, args: seen.append(module._get_name())),
        hooks.register_module_forward_hook(lambda module, args, output: output + 1),
    ):
        inside = model(x)
    return inside, model(x), seen


@as_in_pytorch
def test_guided_backpropagation_with_the_older_backward_hooks(T, nn):
    model, seen = filled(nn.Sequential(nn.Conv2d(1, 3, 2), nn.ReLU(inplace=True), nn.Conv2d(3, 1, 1))), []
    model[0].register_backward_hook(lambda module, inputs, outputs: seen.append((inputs, outputs)))
    model[1].register_backward_hook(lambda module, inputs, outputs: (inputs[0].clamp(min=0),))
    x = T.arange(9.0).cos().view(1, 1, 3, 3).requires_grad_()
    model(x).cos().sum().backward()
    return x.grad, seen


@as_in_pytorch
def test_subclasses_may_use_any_private_names(T, nn):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self._hooks, self._register, self._settings, self._kind_of = [1], None, {}, 2
            self.layer = nn.Linear(1, 1)

        def forward(self, x):
            return self.layer(x)

    return filled(Model().double())(T.ones(1).double()), repr(Model())


@as_in_pytorch
def test_subclasses_of_the_private_bases(T, nn):
    class Convolution(nn.modules.conv._ConvNd):
        def __init__(self):
            pair = nn.modules.utils._pair
            super().__init__(2, 4, pair(3), pair(1), pair(1), pair(1), False, pair(0), 2, True, "zeros")

    class AnyRank(nn.modules.batchnorm._BatchNorm):
        def _check_input_dim(self, input):
            pass

    class Loss(nn.modules.loss._WeightedLoss):
        def forward(self, x):
            return x * self.weight, self.reduction

    x = T.arange(8.0).view(2, 2, 2)
    return repr(Convolution()), Convolution().weight.shape, AnyRank(2)(x), Loss(x, reduction="sum")(x)


@as_in_pytorch
def test_a_subclass_of_parameter(T, nn):
    class Tagged(nn.Parameter):
        def __new__(cls, tag, data):
            self = super().__new__(cls, data)
            self.tag = tag
            return self

    model = nn.Module()
    model.weight = Tagged("decays", T.ones(2))
    return [(param, param.tag, param.requires_grad) for param in model.double().parameters()]


@as_in_pytorch
def test_editing_and_converting_a_model(T, nn):
    model = filled(nn.Sequential(nn.Sequential(nn.Linear(1, 2)), nn.BatchNorm1d(2)))
    edits = [("0.1", nn.Tanh()), ("0.2", nn.ReLU(), True), ("1.eps", nn.ReLU()), ("", nn.ReLU()), ("5.0", nn.ReLU())]
    results = [outcome(model.set_submodule, *edit) for edit in edits], repr(model), "0" in dir(model)
    weight = model[1].weight
    dtypes = [str(x.dtype).split(".")[1] for x in model.type(T.DoubleTensor).state_dict().values()]
    shapes = [tuple(x.shape) for x in model.to_empty(device="cpu").parameters()]
    return results, dtypes, shapes, weight is model[1].weight, outcome(nn.Module, 1)


@as_in_pytorch
def test_containers(T, nn):
    chain = nn.Sequential(nn.ReLU(), nn.Tanh()) * 2 + nn.Sequential(nn.ELU())
    chain *= 2
    chain += nn.Sequential(nn.GELU())
    del chain[1:8:2]
    layers = nn.ModuleList([nn.ReLU(), *(nn.Sequential(nn.Linear(1, 1)) for _ in range(3)), nn.ReLU()])
    layers[-1] = layers.pop(0)
    weights = nn.ParameterList([T.ones(2), nn.Parameter(T.ones(1, 3))])
    named = nn.ParameterDict({"b": T.ones(1), "a": nn.Parameter(T.ones(2))}) | nn.ParameterDict({"c": T.ones(3)})
    modules = nn.ModuleDict([("z", layers), ("y", chain[::-1])])
    texts = [
        repr(each).replace("tensorlite.", "torch.") for each in (modules, layers[1:], nn.ModuleList(), weights[::-1])
    ]
    refused = [
        outcome(chain.__mul__, 0),
        outcome(chain.__add__, [1]),
        outcome(layers.append, 1),
        outcome(layers.pop, 9),
    ]
    return texts, refused, list(named.items()), list(weights.state_dict()), "a" in named, "y" in modules


@as_in_pytorch
def test_lazy_layers_before_their_first_call(T, nn):
    model = nn.Sequential(nn.LazyLinear(2), nn.LazyBatchNorm1d()).double()
    weight, optimizer = model[0].weight, T.optim.SGD(model.parameters(), 0.1)
    uses = [
        weight.sum,
        weight.t,
        functools.partial(nn.init.normal_, weight),
        functools.partial(T.mul, T.ones(1), weight),
    ]
    results = [outcome(use) for use in uses], repr(weight), weight.data.normal_().shape
    model.load_state_dict(filled(nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)).double()).state_dict())
    model(T.arange(12.0).double().view(4, 3).cos()).sin().sum().backward()
    optimizer.step()
    return results, repr(model[0]), weight, type(weight) is nn.Parameter, len(model[0]._forward_pre_hooks)


@as_in_pytorch
def test_a_lazy_module_of_ones_own(T, nn):
    class Scale(nn.modules.lazy.LazyModuleMixin, nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.UninitializedParameter()

        def initialize_parameters(self, x):
            self.weight.materialize(x.shape)
            nn.init.constant_(self.weight, 3)

        def forward(self, x):
            return x * self.weight

    layer = Scale()
    return layer.has_uninitialized_params(), layer(x=T.ones(2)), layer.has_uninitialized_params()


def test_a_whole_model_that_pytorch_saved_runs():
    nn, file = torch.nn, io.BytesIO()
    layers = nn.ZeroPad2d(1), nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.ReLU6(), nn.MaxPool2d(2), nn.Upsample(3)
    layers += nn.ChannelShuffle(2), nn.PixelShuffle(1)
    model = nn.Sequential(*layers, nn.ConvTranspose2d(2, 1, 2), nn.Flatten(), nn.LayerNorm(16), nn.Linear(16, 2))
    torch.save(model, file)
    ours = tl.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert isinstance(ours, tl.nn.Sequential) and repr(ours) == repr(model)
    assert_same(*(each(T.arange(18.0).view(2, 1, 3, 3)) for T, each in [(tl, ours), (torch, model)]))
