"""These tests are PyTorch programs, run where ``torch`` is tensorlite: ``make test-libraries``.

Where a test has no reference of its own, it compares with what it gave on PyTorch. To write those results to
``recorded/``, run ``pytest tests/libraries --record`` in an environment that has PyTorch.
"""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest
import torch

RECORDED = Path(__file__).with_name("recorded")
MOST_VALUES = 12


def pytest_addoption(parser):
    parser.addoption("--record", action="store_true", help="on PyTorch, store the results that are compared with")


def pytest_configure(config):
    if config.getoption("record") == (torch.__name__ == "tensorlite"):
        raise pytest.UsageError("--record needs PyTorch, and without it torch must be tensorlite")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    np.random.seed(0)


def flattened(value, path=""):
    """``(path, number or text)`` for all that is in ``value``. A large tensor gives its norm and some of its values."""
    if isinstance(value, np.ndarray):
        value = torch.tensor(value)
    if isinstance(value, torch.Tensor):
        yield f"{path}.type", f"{value.dtype} {list(value.shape)}"
        values = value.detach().flatten()
        if len(values) > MOST_VALUES:
            yield f"{path}.norm", float(np.linalg.norm(np.array(values.tolist(), float)))
            values = values[np.linspace(0, len(values) - 1, MOST_VALUES).astype(int)]
        value = values.tolist()
    if isinstance(value, Mapping):
        for key, each in value.items():
            yield from flattened(each, f"{path}.{key}")
    elif isinstance(value, list | tuple) and all(type(each) in (bool, int, float) for each in value):
        yield path, list(value)
    elif isinstance(value, list | tuple):
        yield from flattened(dict(enumerate(value)), path)
    else:
        yield path, value.item() if isinstance(value, np.generic) else value


def shortened(value):
    if isinstance(value, list):
        return [shortened(each) for each in value]
    return float(f"{value:.7g}") if isinstance(value, float) else value


def is_exact(value):
    return not any(isinstance(each, float) for each in (value if isinstance(value, list) else [value]))


@pytest.fixture
def like_pytorch(request):
    """Call it once with a test's results: tensors, numbers and text, in any containers."""
    file = RECORDED / f"{request.path.stem.removeprefix('test_')}.json"

    def check(results, rtol=1e-3, atol=2e-5):
        stored = json.loads(file.read_text()) if file.exists() else {}
        results = dict(flattened(results))
        if request.config.getoption("record"):
            stored[request.node.name] = {path: shortened(value) for path, value in results.items()}
            lines = (f"{json.dumps(name)}: {json.dumps(stored[name])}" for name in sorted(stored))
            file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
            return
        expected = stored[request.node.name]
        assert results.keys() == expected.keys()
        for path, value in expected.items():
            assert results[path] == (value if is_exact(value) else pytest.approx(value, rel=rtol, abs=atol)), path

    return check
