"""Running one program, on layers with the same weights, in tensorlite and in PyTorch."""

import warnings

import numpy as np
import pytest
import torch
from reference import assert_same, to_numpy

import tensorlite as tl


def normal(T, *shape, seed=0):
    return T.tensor(np.random.default_rng([seed, *shape]).normal(size=shape), requires_grad=True)


def flattened(value):
    if isinstance(value, tuple | list):
        return [x for item in value for x in flattened(item)]
    return [] if value is None else [value]


def derivatives(T, outputs, leaves):
    """The outputs, a first derivative with and without a graph, and a second one."""
    outputs = flattened(outputs)
    loss = sum((y * normal(T, *y.shape, seed=1).detach()).sin().sum() for y in outputs if y.requires_grad)
    options = {"retain_graph": True, "materialize_grads": True}
    plain, first = (T.autograd.grad(loss, leaves, create_graph=graph, **options) for graph in (False, True))
    return outputs, plain, first, T.autograd.grad(sum(grad.square().sum() for grad in first), leaves, **options)


def twins(build):
    """``build(T)`` in float64, with equal random weights. Loading strictly compares the names and the shapes."""
    ours, theirs = build(tl).double(), build(torch).double()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for param in theirs.parameters():
        torch.nn.init.normal_(param, std=0.5)
    ours.load_state_dict({name: tl.tensor(to_numpy(x)) for name, x in theirs.state_dict().items()})
    return ours, theirs


def check(build, program, *shapes):
    """Compare ``program(T, layer, *inputs)``, its derivatives for inputs and parameters, and the buffers after it."""

    def run(T, layer):
        inputs = [normal(T, *shape, seed=at) for at, shape in enumerate(shapes)]
        return derivatives(T, program(T, layer, *inputs), [*inputs, *layer.parameters()]), list(layer.buffers())

    ours, theirs = twins(build)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):  # its others have no second derivative
        assert_same(run(tl, ours), run(torch, theirs), 1e-9)


def check_refused(program, words=None):
    """Both raise the same type, and our message has ``words``."""
    with warnings.catch_warnings(action="ignore"), pytest.raises(Exception) as expected:
        program(torch)
    with pytest.raises(expected.type, match=words):
        program(tl)
