"""Other array libraries as backends, with no code written for them, and plug-ins."""

import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import array_api_strict as strict
import numpy as np
import pytest
import torch
from reference import assert_same, output_of, python

import tensorlite as tl
from tensorlite.backends import _selection


@pytest.fixture(params=["array_api_strict", "array_api_compat.torch", "array_api_compat.numpy", "jax.numpy"])
def namespace(request):
    if request.param == "jax.numpy":
        pytest.importorskip("jax").config.update("jax_enable_x64", True)
    return __import__(request.param, fromlist=["*"])


def train(T):
    nn, rng = T.nn, np.random.default_rng(0)
    layers = nn.ModuleDict({
        "images": nn.Sequential(
            nn.Conv2d(2, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)
        ),
        "words": nn.Embedding(7, 4, padding_idx=0),
        "attention": nn.MultiheadAttention(4, 2, batch_first=True),
        "head": nn.Sequential(nn.LayerNorm(4), nn.AdaptiveAvgPool1d(2), nn.Flatten(), nn.Linear(14, 3)),
    }).double()  # fmt: skip
    for _, parameter in sorted(layers.named_parameters()):
        parameter.data.copy_(T.tensor(rng.normal(size=parameter.shape)))
    images, words, labels = map(
        T.tensor, (rng.normal(size=(5, 2, 4, 4)), rng.integers(7, size=(5, 3)), [0, 1, 2, 0, 1])
    )
    optimizer, losses = T.optim.AdamW(layers.parameters(), 0.02, eps=1e-4), []
    for _ in range(3):
        tokens = T.cat([layers["images"](images).flatten(2).mT, layers["words"](words)], 1)
        tokens[:, ::2] *= 0.5
        tokens[tokens > 2] = 2
        tokens[[0, 3], 1, :2] += 1
        losses.append(nn.functional.cross_entropy(layers["head"](layers["attention"](*[tokens] * 3)[0]), labels))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    return losses, [value for _, value in sorted(layers.state_dict().items())]


def test_a_model_trains_as_it_does_in_pytorch(namespace):
    with tl.backend(namespace) as chosen:
        losses, state = train(tl)
    assert_same((losses, state), train(torch), 1e-8)
    assert losses[-1] < losses[0] and all(x.backend is chosen for x in state)


def test_every_dtype_that_a_library_has_moves_there_and_back(namespace):
    with tl.backend(namespace) as chosen:
        for dtype in chosen._native:
            here = tl.tensor([0, 1, 2, 0], dtype=dtype, device="cpu")
            there = here.to(chosen)
            there[::-2] = there[:2].clone()
            assert there.dtype is dtype and there.cpu().tolist() == here[[0, 1, 2, 0]].tolist()


@pytest.mark.parametrize(
    ("missing", "call"), [("linalg", lambda x: tl.linalg.svd(x)), ("fft", lambda x: tl.fft.rfft(x))]
)
def test_a_missing_extension_is_named(missing, call):
    names = {name: getattr(strict, name) for name in strict.__all__ if name != missing}
    with tl.backend(SimpleNamespace(**names, __name__="plain")):
        assert (tl.eye(2) @ tl.ones(2)).tolist() == [1, 1]
        with pytest.raises(NotImplementedError, match=f"'plain' has no {missing} extension"):
            call(tl.eye(2))


def test_the_example_plugin_installs_and_runs(tmp_path):
    source = shutil.copytree(Path(__file__).parents[1] / "examples" / "plugin", tmp_path / "source")
    assert sum(len(path.read_text().splitlines()) for path in source.glob("*.*")) < 50
    install = ["-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target"]
    subprocess.run([sys.executable, *install, tmp_path / "site", source], check=True)
    program = f"""
        import sys, tensorlite as tl
        from tensorlite._commands import check as _check
        sys.path.append({str(tmp_path / "site")!r})
        print(tl.ones(1).to("scipy").backend.name, "scipy" in tl.backends.available())
        with tl.backend("scipy") as plugin:
            report = _check.check(plugin, [case for case in _check.CASES if case.name in ("sigmoid", "softmax")])
        print(report.failures, sorted(name for name, counts in report.kernels.items() if counts["tuned"]))
    """
    assert output_of(python(program))[0] == "scipy True\n[] ['sigmoid', 'softmax']\n"


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("def backend(): raise OSError('no driver')", OSError, "no driver"),
        ("raise SystemExit('no licence')", RuntimeError, "'broken' tried to exit while loading: no licence"),
        ("backend = 3", TypeError, "needs an array API namespace"),
        ("def backend(:", SyntaxError, "while loading the backend 'broken'"),
    ],
)
def test_a_broken_plugin_shows_its_error_only_when_selected(source, error, message, tmp_path, monkeypatch):
    monkeypatch.setattr(_selection, "_registry", dict(_selection._registry))
    (info := tmp_path / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[tensorlite.backends]\nbroken = {tmp_path.name}:backend\n")
    (tmp_path / f"{tmp_path.name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    assert "numpy" in tl.backends.available() and "broken" not in tl.backends.available()
    with pytest.raises(error, match=message):
        tl.backend("broken")


def test_a_plugin_can_name_a_kernel_whose_module_has_not_loaded_yet():
    program = """
        import numpy as np, tensorlite as tl
        kernels = {"svd": lambda *args, **options: print("tuned") or NotImplemented}
        with tl.backend(tl.backends.Backend("mine", np, kernels)):
            tl.linalg.svd(tl.eye(2))
    """
    assert output_of(python(program))[0] == "tuned\n"
