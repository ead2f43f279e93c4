"""Results in narrow dtypes that are PyTorch's to the last bit, because programs amplify any difference."""

import numpy as np
import pytest
import torch
from reference import both, to_numpy

import tensorlite as tl


@pytest.mark.parametrize("size", [(15, 19), (50, 77)])
@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_resized_bytes(backend, mode, antialias, size):
    images = both(np.random.default_rng(0).integers(0, 256, (1, 3, 33, 40), np.uint8))
    resized = [
        T.nn.functional.interpolate(x, size, mode=mode, antialias=antialias) for T, x in zip((tl, torch), images)
    ]
    np.testing.assert_array_equal(*map(to_numpy, resized))


def test_a_scaled_product_in_bfloat16_is_rounded_once():
    values = np.random.default_rng(0).integers(-99, 100, (3, 20, 20))  # so that float32 is exact
    x, a, b = tl.tensor(values).bfloat16()
    exact = tl.tensor(-4.75 * values[0] + 2.5 * values[1] @ values[2])
    assert tl.addmm(x, a, b, beta=-4.75, alpha=2.5).equal(exact.bfloat16())
