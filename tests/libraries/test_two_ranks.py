"""Training on two ranks, under each launcher."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

TORCHRUN = ["torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
# This is the one way in which accelerate starts ranks itself. The script then asks for the CPU.
ACCELERATE = ["accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"]
LAUNCHERS = {"trainer": TORCHRUN, "accelerate": ACCELERATE, "lightning": TORCHRUN}


@pytest.mark.parametrize("library", LAUNCHERS)
def test_two_ranks(like_pytorch, tmp_path, library):
    script = Path(__file__).with_name("two_ranks.py")
    subprocess.run([sys.executable, "-m", *LAUNCHERS[library], script, library, tmp_path], check=True, timeout=600)
    like_pytorch([torch.load(tmp_path / f"{rank}.pt") for rank in range(2)])
