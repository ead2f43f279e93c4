"""The examples run, and learn."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import sklearn.datasets

EXAMPLES = Path(__file__).parents[1] / "examples"
RUN = ["-m", "tensorlite", "run"]


def output(*arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def accuracy(text):
    return float(re.search(r"test accuracy ([\d.]+)%", text)[1])


def test_the_published_resnet_gives_pytorchs_logits(tmp_path):
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except OSError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    photograph = Path(sklearn.datasets.__file__).with_name("images") / "flower.jpg"
    for name, runner in {"ours.npy": RUN, "theirs.npy": []}.items():
        output(*runner, EXAMPLES / "classify_image.py", photograph, "--logits", tmp_path / name)
    ours, theirs = np.load(tmp_path / "ours.npy"), np.load(tmp_path / "theirs.npy")
    assert np.abs(ours - theirs).max() < 1e-4 * np.abs(theirs).max()


def test_the_graph_network_uses_its_links(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(300) % 3
    links = np.triu(rng.random((300, 300)) < np.where(labels[:, None] == labels, 0.1, 0.003), 1)
    data = {"labels": labels, "train": np.arange(30), "val": np.arange(30, 90), "test": np.arange(90, 300)}
    for name, dense in {"features": np.eye(300), "adjacency": links | links.T}.items():  # the features say nothing
        matrix = scipy.sparse.csr_array(dense)
        data |= {f"{name}_{part}": getattr(matrix, part) for part in ("indptr", "indices", "data", "shape")}
    np.savez(tmp_path / "graph.npz", **data)
    assert accuracy(output(EXAMPLES / "gcn.py", tmp_path / "graph.npz", "--seeds", 1, "--epochs", 60)) > 90


def test_two_ranks_learn_digits():
    assert accuracy(output(*RUN, "--nproc-per-node", 2, EXAMPLES / "distributed_digits.py")) > 88


def test_the_gan_finds_the_ring():
    mean, spread = map(float, re.findall(r"\d\.\d+", output(EXAMPLES / "gan.py")))
    assert abs(mean - 2) < 0.3 and spread < 0.45
