"""The conformance kit passes what is right, and names the kernel that is wrong."""

import importlib
import sys

import numpy as np
import pytest
from reference import output_of, python

import tensorlite as tl
from tensorlite import __main__
from tensorlite._commands import check as _check
from tensorlite.backends import Backend, _selection

pytestmark = pytest.mark.filterwarnings("ignore")
SMALL = [variant for variant in _check.VARIANTS if variant.size != "large"]


def cases(*names):
    return [case for case in _check.CASES if case.name in names]


def test_the_command_passes_the_default_backend_without_pytorch_or_pytest():
    program = """
        import runpy, sys
        class Refusal:
            def find_spec(self, name, *where):
                if name in ("torch", "pytest"):
                    raise ModuleNotFoundError(name)
        sys.meta_path.insert(0, Refusal())
        sys.argv[1:] = ["check"]
        runpy.run_module("tensorlite", run_name="__main__")
    """
    heading, *lines, summary = output_of(python(program))[0].splitlines()
    versions = {line.split()[0]: line.split(maxsplit=3)[3] for line in lines[2 : lines.index("", 1)]}
    assert f"numpy {np.__version__}" in heading and "numba 0." in heading and summary.endswith("0 failed, 0 skipped")
    assert (versions["conv_piece"], versions["svd"]) == ("tuned", "portable")


@pytest.mark.parametrize("name", ["array_api_strict", "array_api_compat.torch"])
def test_other_namespaces_conform(name):
    with tl.backend(importlib.import_module(name)) as backend:
        report = _check.check(backend, variants=SMALL)
    assert not report.failures and not report.missing and report.kernels["conv_piece"]["passed"]


def relu(x):
    return np.maximum(x, 0)


FAULTS = {
    "slightly off": ("relu", lambda _, x: relu(x) * 1.001, "result 0 is wrong"),
    "float32 inside": ("sigmoid", lambda _, x: (1 / (1 + np.exp(-x, dtype="f"))).astype(x.dtype), "float64"),
    "ignores strides": ("relu", lambda _, x: relu(x).ravel("K").reshape(x.shape), "strided"),
    "drops NaN": ("relu", lambda _, x: np.fmax(x, 0), "non-finite"),
    "needs elements": ("relu", lambda _, x: relu(x) if x.argmax() >= 0 else x, "empty"),
    "only when large": ("relu", lambda _, x: abs(x) if x.size > 10_000 else NotImplemented, "large"),
    "writes its input": ("relu", lambda _, x: np.maximum(x, 0, out=x).copy(), "input 0 is wrong"),
    "another dtype": ("relu", lambda _, x: relu(x).astype(float), "is float64"),
    "backward": ("relu_grad", lambda _, grad, y: grad * y, "gradient 0 is wrong"),
    "unstable": ("softmax", lambda _, x, dim: np.exp(x) / np.exp(x).sum(dim, keepdims=True), "result"),
    "cancellation": ("batch_moments", lambda _, x: (m := x.mean(0), (x * x).mean(0) - m * m), "far from zero"),
    "biased": ("uniform", lambda _, shape, dtype, key: np.random.rand(*shape).astype(dtype._name) ** 1.3, "uniform"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_kernel_is_caught_and_blamed(fault):
    name, wrong, symptom = FAULTS[fault]
    innocent = {"multiply": lambda _, a, b: a * b}
    chosen = cases(name.removesuffix("_grad"), "batch_norm far from zero")
    report = _check.check(Backend("faulty", np, innocent | {name: wrong}), chosen)
    assert report.failures and all(symptom in failure for failure in report.failures)
    assert [each for each, counts in report.kernels.items() if counts["failed"]] == [name]


def test_the_command_exits_with_a_failure(monkeypatch, capsys):
    monkeypatch.setattr(_selection, "_registry", {"faulty": Backend("faulty", np, {"relu": lambda _, x: abs(x)})})
    monkeypatch.setattr(_check.check.__wrapped__, "__defaults__", (cases("relu", "exp"), SMALL))
    monkeypatch.setattr(sys, "argv", ["tensorlite", "check", "--backend", "faulty"])
    try:
        with pytest.raises(SystemExit) as stopped:
            __main__.main()
    finally:
        monkeypatch.undo()
        tl.set_default_backend("numba")
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert stopped.value.code == 1 and ["relu", "2", "6", "tuned"] in rows
    assert ["svd", "0", "0", "not", "exercised"] in rows and rows[-1][:5] == ["10", "runs", "passed,", "6", "failed,"]
