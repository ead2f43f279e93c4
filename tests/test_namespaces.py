"""Other array libraries as backends, with no code written for them, and plug-ins."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from reference import output_of, python

import tensorlite as tl
from tensorlite.backends import _selection


@pytest.fixture(params=["array_api_strict", "array_api_compat.torch", "array_api_compat.numpy", "jax.numpy"])
def namespace(request):
    if request.param == "jax.numpy":
        pytest.importorskip("jax").config.update("jax_enable_x64", True)
    return __import__(request.param, fromlist=["*"])


def test_every_dtype_that_a_library_has_moves_there_and_back(namespace):
    with tl.backend(namespace) as chosen:
        for dtype in chosen._native:
            here = tl.tensor([0, 1, 2, 0], dtype=dtype, device="cpu")
            there = here.to(chosen)
            there[::-2] = there[:2].clone()
            assert there.dtype is dtype and there.cpu().tolist() == here[[0, 1, 2, 0]].tolist()


def test_the_example_plugin_installs_and_runs(tmp_path):
    source = shutil.copytree(Path(__file__).parents[1] / "examples" / "plugin", tmp_path / "source")
    assert sum(len(path.read_text().splitlines()) for path in source.glob("*.*")) < 50
    install = ["-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target"]
    subprocess.run([sys.executable, *install, tmp_path / "site", source], check=True)
    program = f"""
        import sys, tensorlite as tl
        sys.path.append({str(tmp_path / "site")!r})
        print(tl.ones(1).to("scipy").backend.name, "scipy" in tl.backends.available())
    """
    assert output_of(python(program))[0] == "scipy True\n"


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
