"""Formulas: what is made of them, and that every elementwise primitive has one. ``test_ops.py`` checks their values."""

import inspect
import sys
from collections import Counter

import numpy as np
import pytest

import tensorlite as tl
import tensorlite.special
from tensorlite._core.registry import PRIMITIVES
from tensorlite._dispatch import Pointwise
from tensorlite.backends import Backend, _kernels
from tensorlite.backends._formulas import FORMULAS, Formula
from tensorlite.backends._formulas import scalar as s
from tensorlite.backends._formulas.portable import for_numpy
from tensorlite.backends._kernels import activations, elementwise
from tensorlite.backends._numpy import NUMPY


def test_every_elementwise_primitive_has_a_formula_and_its_own_name():
    primitives = [each for each in PRIMITIVES.values() if type(each) is Pointwise]
    assert len(primitives) > 150
    assert [name for name, count in Counter(each.name for each in primitives).items() if count > 1] == []
    only_move_elements = {"where", "clone", "to_copy"}
    assert {each.name for each in primitives if not hasattr(each.forward, "formula")} <= only_move_elements


def test_a_portable_form_is_one_python_call():
    portable, x, calls = _kernels.add.__wrapped__, np.ones(3), []
    portable(NUMPY, x, x)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        result = portable(NUMPY, x, x)
    finally:
        sys.setprofile(None)
    assert calls == ["add"] and result.tolist() == [2, 2, 2]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_form_for_small_arrays_gives_the_same_bits(dtype):
    values = np.array([-np.inf, -30, -2.5, -1, -1e-30, -0.0, 0, 0.1, 1, 3, 21.5, 1e30, np.inf, np.nan], dtype)
    taking_floats = [op.forward for op in PRIMITIVES.values() if type(op) is Pointwise and "f" in op.kinds]
    formulas = {each.formula for each in taking_floats if hasattr(each, "formula")}
    assert len(formulas) > 120
    for formula in formulas:
        operands = np.meshgrid(*[values] * len(formula.operands))
        options = dict(zip(formula.options, (2, 3.3, -1)))
        with np.errstate(all="ignore"):
            wanted = formula.portable(NUMPY, *operands, **options)
            got = for_numpy(formula, values.dtype)(NUMPY, *operands, **options)
        assert got.dtype == wanted.dtype and got.tobytes() == wanted.tobytes(), formula.name


def test_a_kernel_has_the_signature_of_its_formula():
    assert str(inspect.signature(activations.elu_grad)) == "(backend, grad, x, *, depth, rate)"


def test_formulas_chain_and_may_ask_the_kind():
    def chain(a, b, *, slope):
        total = activations.leaky_relu.formula(a + b, slope=slope)
        return total // 2 if a.is_integer else total * total

    run = Formula(chain).portable
    assert run(NUMPY, np.array([1, -4]), np.array([4, 1]), slope=3).tolist() == [2, -5]
    assert run(NUMPY, np.array([1.0, -4]), np.array([4.0, 1]), slope=3).tolist() == [25, 81]


def test_a_trace_knows_the_kind_of_its_result():
    calls = [("less", "f"), ("abs", "c"), ("abs", "i"), ("make_complex", "f"), ("relu_grad", "f")]
    assert [FORMULAS[name].trace(kind).kind for name, kind in calls] == ["b", "f", "i", "c", "f"]


def test_a_formula_cannot_branch_on_a_value():
    with pytest.raises(TypeError, match="where"):
        Formula(lambda x: x if x > 0 else s.exp(x)).trace("f")


def test_a_requirement_is_checked_before_a_plug_in_runs():
    mine = Backend("mine", np, {"remainder": lambda backend, a, b: np.full_like(a, 7)})
    with tl.backend(mine):
        assert (tl.tensor([5]) % tl.tensor([3])).tolist() == [7]
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            tl.tensor([5]) % tl.tensor([0])
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        elementwise.remainder.__wrapped__(NUMPY, np.array([5]), np.array([0]))


@pytest.mark.parametrize("kind", "tuvw")
def test_a_degree_that_no_integer_holds_gives_zero_at_once(kind):
    polynomial = getattr(tl.special, f"chebyshev_polynomial_{kind}")
    assert polynomial(tl.tensor(0.1), tl.tensor([1e30, -1e30, np.inf, np.nan, -0.5])).tolist() == [0, 0, 0, 0, 1]
