"""The unsigned dtypes, and memory shared through DLPack."""

import gc
import itertools

import array_api_strict as strict
import numpy as np
import pytest
import torch
from reference import assert_same

import tensorlite as tl
from tensorlite._dtypes import BY_NAME
from tensorlite.utils.dlpack import from_dlpack, to_dlpack

INTEGERS = [name for name in BY_NAME if "int" in name]


def test_integer_promotion_follows_the_standard():
    for a, b in itertools.product(INTEGERS, repeat=2):
        wanted = np.promote_types(a, b).name
        if wanted == "float64":
            with pytest.raises(RuntimeError, match="no integer dtype holds both"):
                tl.promote_types(BY_NAME[a], BY_NAME[b])
        else:
            x, y = np.array([np.iinfo(a).max], a), np.array([np.iinfo(b).min], b)
            np.testing.assert_array_equal((tl.tensor(x) + tl.tensor(y)).numpy(), x + y, strict=True)


@pytest.mark.parametrize("name", BY_NAME)
def test_dlpack_shares_memory_with_pytorch_both_ways(name):
    ours, theirs = (
        T.zeros(3, 4, dtype=dtype).t()[1:] for T, dtype in ((tl, BY_NAME[name]), (torch, getattr(torch, name)))
    )
    exported, imported = torch.from_dlpack(ours), from_dlpack(theirs)
    exported[0, 1] = imported[0, 1] = 1
    assert ours.tolist() == theirs.tolist() == [[0, 1, 0], [0, 0, 0], [0, 0, 0]]
    assert_same((ours, imported), (exported, theirs))
    assert imported.stride() == exported.stride() == (1, 4)


def test_dlpack_shares_memory_with_numpy_both_ways():
    ours, theirs = tl.zeros(4), np.zeros(4)
    np.from_dlpack(ours)[0] = from_dlpack(theirs[::-1])[3] = 7
    np.from_dlpack(ours, copy=True)[1] = from_dlpack(theirs, copy=True)[1] = 8
    assert ours.tolist() == theirs.tolist() == [7, 0, 0, 0]
    theirs.flags.writeable = False
    with pytest.raises(RuntimeError, match="read-only"):
        from_dlpack(theirs).zero_()


def test_a_capsule_keeps_its_memory_alive_and_is_used_once():
    capsule, theirs = torch.utils.dlpack.to_dlpack(torch.arange(1000.0)), torch.from_dlpack(to_dlpack(tl.arange(1000)))
    ours = from_dlpack(capsule).add_(1)
    with pytest.raises(RuntimeError, match="not been used yet"):
        from_dlpack(capsule)
    del capsule
    gc.collect()
    assert (ours - 1).tolist() == theirs.tolist() == list(range(1000))


def test_a_flipped_view_is_copied_unless_that_is_forbidden():
    x = tl.arange(3)
    assert torch.from_dlpack(x[::-1]).tolist() == [2, 1, 0]
    np.from_dlpack(x[::-1], copy=False)[0] = 9
    assert x.tolist() == [0, 1, 9]


def test_a_private_layout_is_settled_before_export():
    y = tl.nn.functional.conv2d(tl.randn(2, 3, 5, 5), tl.randn(4, 3, 2, 2))
    assert torch.from_dlpack(y).is_contiguous() and torch.from_dlpack(y).tolist() == y.tolist()


def test_tensors_of_another_backend_are_exported_as_copies():
    x = tl.ones(2).to_device(strict)
    np.from_dlpack(x)[0] = 5
    assert x.tolist() == from_dlpack(np.ones(2), device=x.device).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda: np.from_dlpack(tl.ones(1, requires_grad=True)), BufferError, "detach"),
        (lambda: from_dlpack(tl.ones(1, requires_grad=True)), BufferError, "detach"),
        (lambda: np.from_dlpack(tl.ones(1).to(strict), copy=False), BufferError, "array_api_strict"),
        (lambda: from_dlpack(np.ones(1), device=strict, copy=False), ValueError, "needs a copy"),
        (lambda: from_dlpack([1]), AttributeError, "__dlpack__"),
        (lambda: tl.ones(1).__array_namespace__(api_version="1999.1"), ValueError, "2025.12"),
    ],
)
def test_what_cannot_be_exchanged_says_why(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse()
