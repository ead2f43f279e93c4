"""What users get from the wheel."""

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
