"""SciPy, scikit-learn, einops and array-api-extra take tensors, return tensors, and pass gradients."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


# Under `run`, array-api-compat takes tensors for PyTorch's, and wraps the PyTorch-style functions.
@pytest.mark.parametrize(("runner", "name"), [([], "tensorlite"), (["-m", "tensorlite", "run"], "torch")])
def test_consumers_give_their_numpy_results(runner, name):
    command = [sys.executable, *runner, Path(__file__).with_name("consumers.py"), name]
    done = subprocess.run(command, env=os.environ | {"SCIPY_ARRAY_API": "1"}, capture_output=True, text=True)
    lines = done.stdout.splitlines()
    assert done.returncode == 0, done.stderr
    assert len(lines) > 20 and all(line.endswith(": ok") for line in lines), done.stdout
