"""Choosing backends, moving data between them, and the seams in dispatch."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import array_api_strict as strict
import numpy as np
import pytest
import torch
from reference import assert_same, both, output_of, python

import tensorlite as tl
import tensorlite.nn.functional as F
from tensorlite.backends import Backend, _selection


def test_blocks_nest_decorate_and_restore():
    @tl.backend("numpy", conv_workspace=1000)
    def inner():
        assert (tl.ones(1).backend.name, tl.get_backend().conv_workspace) == ("numpy", 1000)
        raise KeyError

    with tl.backend(strict):
        for _ in range(2):
            with pytest.raises(KeyError):
                inner()
        assert tl.get_backend().name == "array_api_strict"
    assert tl.get_backend().name == "numba" and {"numba", "numpy"} <= set(tl.backends.available())


def test_threads_and_tasks_have_their_own_choice_and_share_the_default():
    async def task(name):
        with tl.backend(name):
            await asyncio.sleep(0)
            return tl.ones(1).backend.name

    async def tasks():
        return await asyncio.gather(task("numpy"), task("numba"))

    assert asyncio.run(tasks()) == ["numpy", "numba"]
    tl.set_default_backend("numpy")
    try:
        with tl.backend(strict), ThreadPoolExecutor(1) as pool:
            assert pool.submit(tl.get_backend).result().name == tl.from_numpy(np.ones(1)).backend.name == "numpy"
    finally:
        tl.set_default_backend("numba")


def test_data_decides_the_device_and_the_context_the_rest():
    here = tl.ones(2, requires_grad=True)
    with tl.backend(strict):
        there = tl.ones(2)
        assert (here * 2).backend.name == tl.ones(1, device="cpu").backend.name == "numba"
        assert tl.zeros_like(here).device == here.new_ones(1).device == tl.device("cpu") != there.device
    with tl.backend("numpy"):
        assert (here * 2).backend.name == "numpy" and (there * 2).device == there.device
    assert tl.ones(1, device=there.device).device == tl.rand_like(there).device == (there * tl.tensor(2)).device
    for mixed in (lambda: here + there, lambda: tl.cat([there, here]), lambda: there.add_(here), lambda: here @ there):
        with pytest.raises(RuntimeError, match="device"):
            mixed()
    (here.to(there.backend) * 3).cpu().to("numpy").sum().backward()
    assert here.grad.device == here.device and here.grad.tolist() == [3, 3] and here.to("numpy").backend.name == "numpy"


def test_a_module_moves_with_its_gradients():
    model = tl.nn.Sequential(tl.nn.Linear(2, 2), tl.nn.BatchNorm1d(2))
    x = tl.randn(4, 2)
    model(x).square().sum().backward()
    before = model[0].weight.grad.clone()
    model.to(strict)(x.to(strict)).square().sum().backward()
    assert {each.backend.name for each in (*model.parameters(), *model.buffers())} == {"array_api_strict"}
    assert model.cpu()[0].weight.grad.allclose(2 * before, atol=1e-5)


def test_backward_uses_the_backend_and_options_of_the_forward_pass():
    seen = []

    def spy(backend, *args):
        seen.append(backend.conv_workspace)
        return NotImplemented

    with tl.backend(Backend("spy", np, {"conv_weight_grad_piece": spy}), conv_workspace=123_456):
        loss = F.conv1d(tl.ones(1, 1, 3), w := tl.ones(1, 1, 2, requires_grad=True)).sum()
    loss.backward()
    assert seen == [123_456] and w.grad.tolist() == [[[2, 2]]] and tl.get_backend().name == "numba"


def test_a_registered_backend_overrides_only_its_own_kernels(monkeypatch):
    monkeypatch.setattr(_selection, "_registry", dict(_selection._registry))
    mine = Backend("mine", np)
    mine.kernel("relu")(lambda backend, x: x + 100 if x.size == 1 else NotImplemented)
    tl.backends.register("mine", lambda: mine)
    with tl.backend("mine"):
        assert (tl.tensor([-1.0]).relu().tolist(), tl.tensor([-1.0, 2]).relu().tolist()) == ([99], [0, 2])
    assert "mine" in tl.backends.available()
    with pytest.raises(ValueError, match="no kernel is named 'reul'"):
        mine.kernel("reul")


def test_entry_points_are_found_and_a_broken_one_shows_its_error(tmp_path, monkeypatch):
    monkeypatch.setattr(_selection, "_registry", dict(_selection._registry))
    (info := tmp_path / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[tensorlite.backends]\ngood = array_api_strict\nbroken = no_such_module\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "good" in tl.backends.available() and "broken" not in tl.backends.available()
    with tl.backend("good"):
        assert tl.ones(1).backend.name == "good"
    with pytest.raises(ModuleNotFoundError, match="no_such_module"):
        tl.backend("broken")


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda: tl.backend("nope"), ValueError, "available are numba"),
        (lambda: tl.backend(3), TypeError, "namespace"),
        (lambda: tl.backend("numpy", conv_engine="direct"), RuntimeError, "needs the numba backend"),
        (lambda: tl.backend("numba", conv_engine="cudnn"), RuntimeError, "cuDNN"),
        (lambda: tl.backend("numba", conv_engine="fft"), ValueError, "conv_engine"),
        (lambda: tl.backend("numba", conv_workspace=0), ValueError, "positive"),
        (lambda: tl.ones(1).to("xpu"), RuntimeError, "no backend serves the device 'xpu'"),
        (lambda: tl.ones(1).to(strict).half(), TypeError, "'array_api_strict' has no float16"),
        (lambda: tl.ones(1).to(strict).numpy(), TypeError, r"\.cpu\(\)"),
    ],
)
def test_what_cannot_run_says_why(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse()


def test_a_library_with_immutable_arrays_works(monkeypatch):
    def refuse(*args):
        raise TypeError("immutable")

    (x, theirs), weight = both(np.arange(20.0).reshape(1, 1, 4, 5), requires_grad=True), np.ones((2, 1, 2, 3))
    monkeypatch.setattr(type(strict.empty(0)), "__setitem__", refuse)

    def run(T, x):
        y = T.nn.functional.conv2d(x, x.new_tensor(weight), padding=1)
        y[:, 0, ::2] *= 3
        return y, T.autograd.grad(y.square().sum(), x)

    assert_same(run(tl, x.to(strict)), run(torch, theirs))


def test_small_work_imports_neither_numba_nor_pytorch():
    program = """
        import sys, tensorlite as tl
        model = tl.nn.Sequential(tl.nn.Conv2d(1, 2, 3), tl.nn.BatchNorm2d(2), tl.nn.MaxPool2d(2))
        model(tl.randn(2, 1, 8, 8)).sum().backward()
        with tl.backend("numpy"):
            model(tl.randn(64, 1, 64, 64)).sum().backward()
        print(sorted({"numba", "torch", "scipy"} & set(sys.modules)))
    """
    assert output_of(python(program))[0] == "[]\n"
