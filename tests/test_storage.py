"""Storages, shared memory, copies, and what NumPy makes of tensors."""

import copy
import gc
import multiprocessing
import operator

import numpy as np
import pytest
import torch
from reference import assert_same

import tensorlite as tl


def test_a_slice_of_a_storage_counts_from_its_own_start():
    def run(T):
        x = T.arange(32, dtype=T.uint8)
        part = x.untyped_storage()[3:19]
        y = T.asarray(part, dtype=T.uint8).view(T.int32)
        z = T.empty(0, dtype=T.uint8).set_(part[2:], 1, (2,), (2,))
        z.zero_()
        part[0] = 99
        sizes = [(each.storage_offset(), each.untyped_storage().nbytes()) for each in (y, z, copy.deepcopy(y))]
        return x, y, y.as_strided((1,), (1,), 1), sizes

    assert_same(run(tl), run(torch))
    with pytest.raises(RuntimeError, match="step"):
        tl.ones(4).untyped_storage()[::2]


@pytest.mark.parametrize("padding", range(4))
def test_tensors_at_any_byte_of_a_mapped_file_compute_rightly(tmp_path, padding, backend):
    """The safetensors package slices one storage like this, and older files align nothing."""
    values = np.random.default_rng(0).standard_normal((64, 64)).astype(np.float32)
    head = b"{}" + b" " * padding
    (path := tmp_path / "weights").write_bytes(head + values.tobytes())
    storage = tl.UntypedStorage.from_file(str(path), nbytes=path.stat().st_size)
    x = tl.asarray(storage[len(head) :], dtype=tl.uint8, device="cpu").view(tl.float32).reshape(64, 64).to(backend)
    wanted = torch.tensor(values)
    assert_same((x @ x, x.relu(), x.softmax(1)), (wanted @ wanted, wanted.relu(), wanted.softmax(1)), 1e-4)


def fill_in_child(x):
    child = multiprocessing.get_context("fork").Process(target=x.fill_, args=(7,))
    child.start()
    child.join()


@pytest.mark.parametrize("age", ["young", "old", "frozen"])
def test_views_follow_their_tensor_into_shared_memory(age):
    x = tl.zeros(3, 4)
    views = [x[1], x.t()[::2], x.detach(), x.data]
    if age != "young":
        gc.collect()
    if age == "frozen":
        gc.freeze()
    try:
        x.share_memory_()
        assert age != "frozen" or gc.get_freeze_count()
    finally:
        gc.unfreeze()
    fill_in_child(x)
    assert all(each.is_shared() and (each == 7).all() for each in (x, *views))


def test_sharing_looks_for_views_only_if_there_are_any(monkeypatch):
    layer, x = tl.nn.Linear(4, 4), tl.zeros(3, 4)
    layer(x).sum().backward()
    with monkeypatch.context() as patch:
        patch.delattr(gc, "get_referrers")
        patch.delattr(gc, "get_objects")
        layer.share_memory()
        x[1].share_memory_()
    assert all(each.is_shared() for each in (x, layer.weight, layer.bias, layer.bias.grad))


def test_a_deep_copy_keeps_the_gradient_of_a_tensor_but_not_of_a_parameter():
    def run(T):
        leaves = [T.ones(2, requires_grad=True), T.nn.Parameter(T.ones(2))]
        sum(leaves).sum().backward()
        twins = copy.deepcopy(leaves)
        (3 * sum(twins)).sum().backward()
        return [x.grad for x in leaves + twins]

    assert_same(run(tl), run(torch))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and_", "lshift", "iadd", "itruediv"]
)
@pytest.mark.parametrize("dtype", ["float16", "float32", "int32", "uint8"])
def test_arithmetic_with_an_array_promotes_as_in_pytorch(name, dtype):
    op, compared = getattr(operator, name), 0
    for array in (np.array([3.0, 2]), np.array([3, 2]), np.array([3, 2], np.int8), np.array(3.0), np.array(3)):
        ours, theirs = (T.tensor([5, 2], dtype=getattr(T, dtype)) for T in (tl, torch))
        try:
            wanted = op(theirs, array)
        except (TypeError, ValueError):
            with pytest.raises(RuntimeError):
                op(ours, array)
        else:
            assert_same((op(ours, array), ours), (wanted, theirs))
            compared += 1
    assert compared or (name in ("and_", "lshift") and "float" in dtype)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_numpy_functions_give_tensors():
    def run(T):
        x = T.tensor([1.0, 9, 4])
        return np.sqrt(x), np.exp(x[0]), np.delete(x, 1), np.argsort(x), np.add.reduce(x), np.linalg.inv(x.diag())

    assert_same(run(tl), run(torch))
    x = tl.tensor([1.0, np.nan])
    assert x[~np.isnan(x)].tolist() == [1]
