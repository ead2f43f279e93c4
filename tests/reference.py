"""Moving values between tensorlite and PyTorch, and comparing them."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import torch

import tensorlite as tl

TOLERANCE = {
    "float16": 4e-3,
    "bfloat16": 3e-2,
    "float32": 2e-5,
    "complex64": 2e-5,
    "float64": 1e-10,
    "complex128": 1e-10,
}


def dtype_name(x):
    return str(x.dtype).rpartition(".")[2]


def to_numpy(x):
    x = x.detach().cpu()
    return (x.float() if dtype_name(x).startswith(("bfloat16", "float8")) else x).numpy(force=True)


def both(array, **options):
    return tl.tensor(array, **options), torch.tensor(array, **options)


def assert_same(ours, theirs, tolerance=None, *, elementwise=False, cancels=False):
    """Equal structure, shapes and dtypes, and close values.

    A sum is only as exact as its largest terms, so values are close relative to the largest. With ``elementwise``,
    each is close relative to itself. ``cancels`` then allows for the rounding of terms of about one as well.
    """
    if isinstance(theirs, tuple | list):
        assert len(ours) == len(theirs)
        for pair in zip(ours, theirs):
            assert_same(*pair, tolerance, elementwise=elementwise, cancels=cancels)
    elif isinstance(theirs, torch.Tensor):
        assert isinstance(ours, tl.Tensor)
        assert (tuple(ours.shape), dtype_name(ours)) == (tuple(theirs.shape), dtype_name(theirs))
        got, wanted = to_numpy(ours), to_numpy(theirs)
        if dtype_name(theirs) in TOLERANCE:
            tolerance = tolerance or TOLERANCE[dtype_name(theirs)]
            if elementwise:
                limits = torch.finfo(theirs.dtype)
                floor = max(4 * limits.eps, tolerance / 100) if cancels else 2 * limits.tiny * limits.eps
            else:
                floor = tolerance * min(float(np.abs(wanted[np.isfinite(wanted)]).max(initial=1)), 1e3)
            np.testing.assert_allclose(got, wanted, tolerance, floor)
        else:
            np.testing.assert_array_equal(got, wanted)
    else:
        assert ours == theirs


def python(program, **environment):
    """Start a program in a fresh interpreter."""
    command = [sys.executable, "-c", textwrap.dedent(program)]
    return subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def output_of(process):
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, err
    return out, err


without_a_gpu = pytest.mark.skipif(tl.cuda.is_available(), reason="it is about machines with no GPU")


def finish():
    """A GPU raises its errors only when it is waited for."""
    if tl.cuda.is_initialized():
        tl.cuda.synchronize()
