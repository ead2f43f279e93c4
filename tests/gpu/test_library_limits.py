"""Inputs for which NVIDIA's libraries promise less than NumPy does, against PyTorch on the CPU."""

import numpy as np
import pytest
import torch
from reference import assert_same

import tensorlite as tl
from tensorlite._commands import check


def on_both(call, *arrays):
    return call(tl, *(tl.tensor(x, device="cuda") for x in arrays)), call(torch, *map(torch.tensor, arrays))


ORDERS = {
    "sort": lambda lib, x: tuple(x.sort(stable=True)),
    "descending": lambda lib, x: tuple(x.sort(descending=True, stable=True)),
    "median": lambda lib, x: (x.median(), x.median(0).values, x.nanmedian()),
    "kthvalue": lambda lib, x: tuple(x.kthvalue(1)),
    "topk": lambda lib, x: (x.topk(4).values, x.topk(2, largest=False).values),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ORDERS)
def test_every_nan_sorts_last(name, dtype):
    x = np.array([2, np.nan, 0.0, -np.inf, -np.nan, -0.0, np.inf, np.nan, 1], dtype)
    x.view(f"i{x.itemsize}")[1] += 5  # NaNs with different bits still keep their order
    assert np.signbit(x[4])
    assert_same(*on_both(ORDERS[name], x))


@pytest.mark.parametrize(("shape", "dims"), [((8,), (0,)), ((3, 7), (1,)), ((4, 6), (0, 1)), ((4, 2, 5), (2, 0))])
def test_half_spectra_need_not_be_hermitian(shape, dims):
    def results(lib, x, real, imag):
        spectrum, sizes = lib.fft.rfftn(x.requires_grad_(), dim=dims), [shape[dim] for dim in dims]
        mix = lib.complex(real, imag)
        (grad,) = lib.autograd.grad(spectrum, x, mix)
        return grad, lib.fft.irfftn(mix, sizes, dims, "ortho"), lib.fft.hfft(mix, sizes[-1], dims[-1])

    rng, half = np.random.default_rng(0), np.fft.rfftn(np.zeros(shape), axes=dims).shape
    assert_same(*on_both(results, rng.normal(size=shape), *rng.normal(size=(2, *half))))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_real_signal_may_start_at_any_element(dtype):
    x = np.random.default_rng(0).normal(size=25).astype(dtype)
    assert_same(*on_both(lambda lib, x: lib.fft.rfft2(x[1:].view(4, 6)), x))


def test_a_factorisation_that_breaks_down_says_so():
    good, indefinite, singular = np.array([[[2.0, 1], [1, 2]], [[1, 2], [2, 1]], [[1, 2], [2, 4]]])
    assert_same(*on_both(lambda lib, a: lib.linalg.cholesky_ex(a).info, np.stack([good, indefinite])))
    assert_same(*on_both(lambda lib, a: lib.linalg.inv_ex(a).info, np.stack([singular, good])))
    for call, a in ((tl.linalg.cholesky, indefinite), (tl.linalg.inv, singular)):
        with pytest.raises(tl.linalg.LinAlgError):
            call(tl.tensor(a, device="cuda"))


def test_the_backend_check_turns_tf32_off_and_on_again(monkeypatch):
    for flags in (tl.backends.cudnn, tl.backends.cuda.matmul):
        monkeypatch.setattr(flags, "allow_tf32", True)
    cases = [case for case in check.CASES if case.name.startswith(("conv2d", "linear"))]
    with tl.backend("cupy") as backend:
        report = check.check(backend, cases, [check.Variant("small", "plain")])
    assert not report.failures and report.kernels["conv_piece"]["tuned"] and report.kernels["matmul"]["tuned"]
    assert tl.backends.cudnn.allow_tf32 and tl.backends.cuda.matmul.allow_tf32
