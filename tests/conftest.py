import sys

import array_api_strict
import pytest
import torch

import tensorlite as tl
from tensorlite._dispatch import overwriting
from tensorlite._remembered import forget_plans
from tensorlite.backends import _numba

torch.set_num_threads(1)  # test processes run side by side
tl.backends.cudnn.allow_tf32 = False  # results are compared with the CPU's
collect_ignore = ["gpu"] * (not tl.cuda.is_available()) + ["gpu/test_offline.py"] * ("stand_in" not in sys.modules)
collect_ignore += ["gpu/test_at_scale.py"] * (not torch.cuda.is_available())


@pytest.fixture(params=["numba", "numpy", "strict", *["cupy"] * tl.cuda.is_available()])
def backend(request, monkeypatch):
    """Runs a test on each backend. On numba, even the smallest inputs go to the compiled kernels."""
    monkeypatch.setattr(_numba.Least, "elements", 1)
    monkeypatch.setattr(_numba.Least, "products", 1)
    monkeypatch.setattr(_numba.NUMBA, "_tuned_from", 0)
    if request.param == "numba":
        monkeypatch.setattr(overwriting, "_LEAST", 1)
    forget_plans()
    choice = array_api_strict if request.param == "strict" else request.param
    with tl.backend(tl.empty(0, device=choice).backend) as chosen:
        yield chosen
    forget_plans()


@pytest.fixture(autouse=True)
def _seeded():
    tl.manual_seed(0)
    torch.manual_seed(0)
