"""What users get from the wheel."""

import ast
import gzip
import pickle
import pkgutil
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODEL = """
import tensorlite as torch
from tensorlite import nn


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(2, 3)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.relu(self.layer(x)).mean(1) * 2


optimizer = torch.optim.Adam(Net().parameters(), lr=0.1)
reveal_type(torch.randn(4, 2).sum(0).sqrt())
"""


def test_the_wheel_is_whole_and_typed(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "tensorlite", source / "tensorlite", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    wanted = {path.relative_to(source).as_posix() for path in (source / "tensorlite").rglob("*") if path.is_file()}
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--wheel-dir", tmp_path, source], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert wanted <= set(wheel.namelist())
        wheel.extractall(site)
    (site / "model.py").write_text(MODEL)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--no-site-packages", "model.py"]
    checked = subprocess.run(command, cwd=site, capture_output=True, text=True)
    assert checked.returncode == 0 and '.Tensor"' in checked.stdout, checked.stdout


def test_functions_and_classes_that_a_release_pickled_by_a_private_path_still_load():
    stored = pickle.loads(gzip.decompress((ROOT / "tests" / "data" / "functions_v1.pkl.gz").read_bytes()))
    assert len(stored) > 300
    assert [name for name, value in stored.items() if value != pkgutil.resolve_name(name)] == []


def _members_used_in(folder):
    """The attributes that the source reads, by name, each with what it reads them from."""
    for path in (ROOT / "tensorlite" / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute):
                yield node.attr, ast.unparse(node.value)


def test_the_core_lists_the_methods_that_it_needs_from_above():
    from tensorlite._core import ATTACHED_FROM_ABOVE
    from tensorlite._dispatch.publishing import FORMS

    attached = {form.name for form in FORMS if form.kind != "function"}
    # Sets, dicts, dtypes, arrays and modules have members of these names too.
    ambiguous = {"__init__", "add", "values", "type", "itemsize", "is_complex", "transpose", "item", "view"}
    modules = ("math", "_kernels", "backend.xp")
    used = {name for name, owner in _members_used_in("_core") if name in attached - ambiguous and owner not in modules}
    assert used == set(ATTACHED_FROM_ABOVE)


def test_layers_and_optimizers_touch_no_arrays():
    for folder in ("nn", "optim", "distributions", "amp"):
        assert not {name for name, _ in _members_used_in(folder)} & {"_array", "_read", "_export", "xp"}
