"""Programs that use a GPU, against PyTorch on the CPU."""

import copy
import gc
import io
import pickle
import threading

import cupy
import pytest
import torch
from gpu_models import MODELS, train
from reference import assert_same

import tensorlite as tl
from tensorlite import nn
from tensorlite.nn import functional as F

two_gpus = pytest.mark.skipif(tl.cuda.device_count() < 2, reason="needs two GPUs")


def trained_by_both(name, device="cuda", **options):
    build, batch = MODELS[name]
    theirs, ours = build(torch), build(tl)
    ours.load_state_dict({key: tl.tensor(x.numpy()) for key, x in theirs.state_dict().items()})
    losses = train(tl, ours.to(device), batch, device, **options), train(torch, theirs, batch, "cpu")
    return (ours, theirs), losses


@pytest.mark.parametrize("name", MODELS)
def test_training_matches_pytorch(name):
    (ours, theirs), losses = trained_by_both(name)
    assert_same(*losses, 1e-4)
    assert_same(list(ours.state_dict().values()), list(theirs.state_dict().values()), 1e-3)
    assert {str(x.device) for x in ours.state_dict().values()} == {"cuda:0"}


@pytest.mark.parametrize("dtype", [tl.float16, tl.bfloat16])
@pytest.mark.parametrize("name", ["convnet", "transformer"])
def test_training_under_autocast(name, dtype):
    (ours, _), (got, wanted) = trained_by_both(name, half=dtype)
    assert_same(got, wanted, 3e-2)
    assert got.tolist() != wanted.tolist() and all(x.dtype is tl.float32 for x in ours.parameters())


def test_a_scaler_skips_a_step_that_overflows():
    p, scaler = tl.ones(2, 2, device="cuda", requires_grad=True), tl.amp.GradScaler(init_scale=2.0**20)
    with tl.autocast("cuda"):
        product = p @ p
    scaler.scale(product.float().sum()).backward()
    scaler.step(tl.optim.SGD([p], 1))
    scaler.update()
    assert product.dtype is tl.float16 and p.tolist() == [[1, 1], [1, 1]] and scaler.get_scale() == 2.0**19


def test_where_tensors_are_made():
    assert "cupy" in tl.backends.available() and tl.backends.cudnn.version() >= 91900
    with tl.backend("cupy", conv_workspace=1000):
        x = tl.ones(2, requires_grad=True)
        assert (str(x.device), x.backend.name, (x * 2).backend.conv_workspace) == ("cuda:0", "cupy", 1000)
        assert tl.ones(1, device="cpu").is_cpu and x.cuda() is x and x.to(0) is x
    (x.cpu() * tl.tensor([2.0, 3.0])).sum().backward()
    assert repr(x.grad) == "tensor([2., 3.], device='cuda:0')" and (x * tl.tensor(2.0)).is_cuda
    for mixed in (lambda: x + tl.ones(2), lambda: tl.cat([x, tl.ones(2)]), lambda: nn.Linear(2, 2)(x)):
        with pytest.raises(RuntimeError, match="same device"):
            mixed()
    with pytest.raises(TypeError, match="cpu"):
        x.detach().numpy()
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        x.to("cuda:99")
    image = tl.randn(2, 3, 4, 5).contiguous(memory_format=tl.channels_last)
    assert image.cuda().stride() == image.cuda().cpu().stride() == image.stride()


@two_gpus
def test_ops_run_on_the_gpu_of_their_tensors():
    assert_same(*trained_by_both("convnet", "cuda:1")[1], 1e-4)
    first = tl.arange(3.0, device="cuda", requires_grad=True)
    (first.to("cuda:1") * tl.arange(3.0, device=1)).sum().backward()
    assert first.grad.tolist() == [0, 1, 2] and first.grad.device.index == tl.cuda.current_device() == 0
    with pytest.raises(RuntimeError, match="cuda:0 and cuda:1"):
        first + first.to(1)
    with tl.backend("cupy"), tl.cuda.device(1):
        seen = [tl.ones(1).device.index, (first + 1).device.index]
        (thread := threading.Thread(target=lambda: seen.append(tl.cuda.current_device()))).start()
        thread.join()
    assert seen == [1, 0, 0] and tl.ones(1).cuda().device.index == 0


BAD_INDICES = {
    "index": (lambda x, at: x[at], IndexError),
    "embedding": (lambda x, at: F.embedding(at, x), IndexError),
    "gather": (lambda x, at: x.gather(0, at[:, None]), RuntimeError),
    "cross_entropy": (lambda x, at: F.cross_entropy(x[:2], at), IndexError),
    "one_hot": (lambda x, at: F.one_hot(at, 4), RuntimeError),
    "assignment": (lambda x, at: x.index_put_((at,), x.new_zeros(4)), IndexError),
    "index_add": (lambda x, at: x.index_add_(0, at, x.new_ones(2, 4)), IndexError),
}


@pytest.mark.parametrize("bad", [4, -5, 2**40])
@pytest.mark.parametrize("name", BAD_INDICES)
def test_a_bad_index_raises_once_and_changes_nothing(name, bad):
    (call, error), x = BAD_INDICES[name], tl.ones(4, 4, device="cuda")
    with pytest.raises(error, match=str(bad)):
        call(x, tl.tensor([1, bad], device="cuda"))
        tl.ones(1, device="cuda").item()
    assert x.sum().item() == 16


def test_a_bad_label_stops_the_optimizer():
    model = nn.Linear(2, 3).cuda()
    before, optimizer = copy.deepcopy(model.weight), tl.optim.Adam(model.parameters())
    F.cross_entropy(model(tl.ones(1, 2, device="cuda")), tl.tensor([3], device="cuda")).backward()
    optimizer.step()
    with pytest.raises(IndexError, match="target 3 is out of bounds for 3 classes"):
        tl.cuda.synchronize()
    assert model.weight.equal(before)


def test_other_bad_values():
    x = tl.tensor([0, 2], device="cuda")
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        (x // x).cpu()
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        F.binary_cross_entropy(x.float(), x.float()).item()


def test_memory_figures_and_running_out():
    gc.collect()
    tl.cuda.reset_peak_memory_stats()
    before = tl.cuda.memory_allocated()
    x = tl.empty(1 << 22, device="cuda")
    assert tl.cuda.memory_allocated() == before + x.nbytes
    del x
    assert tl.cuda.memory_allocated() == before == tl.cuda.max_memory_allocated() - (1 << 24)
    reserved = tl.cuda.memory_reserved()
    tl.cuda.empty_cache()
    assert tl.cuda.memory_reserved() <= reserved - (1 << 24) and "reserved" in tl.cuda.memory_summary()
    column = tl.ones(1 << 20, 1, device="cuda")
    for too_much in (lambda: tl.empty(1 << 42, device="cuda"), lambda: column + column.T, lambda: column @ column.T):
        with pytest.raises(tl.cuda.OutOfMemoryError, match=r"CUDA out of memory.*TB"):
            too_much()
    assert column.sum().item() == 1 << 20 and 0 < tl.cuda.mem_get_info()[0] < tl.cuda.mem_get_info()[1]


def test_streams_and_events():
    side, start, end = tl.cuda.Stream(), tl.cuda.Event(enable_timing=True), tl.cuda.Event(enable_timing=True)
    x = tl.ones(64, 64, device="cuda")
    start.record()
    side.wait_stream(tl.cuda.current_stream())
    with tl.cuda.stream(side):
        seen = [tl.cuda.current_stream()]
        (thread := threading.Thread(target=lambda: seen.append(tl.cuda.current_stream()))).start()
        thread.join()
        address, y = x.data_ptr(), (x.add_(1) @ x).softmax(0)
    assert seen == [side, tl.cuda.default_stream()] and tl.cuda.current_stream() != side and x.data_ptr() == address
    tl.cuda.current_stream().wait_stream(side)
    y.record_stream(tl.cuda.current_stream())
    end.record()
    end.synchronize()
    assert y.sum().item() == 64 and start.elapsed_time(end) > 0 and end.query() and side.query()
    with pytest.raises(ValueError, match="enable_timing"):
        side.record_event().elapsed_time(end)


def test_pinned_memory():
    x = tl.arange(24.0).view(2, 3, 4).permute(2, 0, 1)
    pinned = x.pin_memory()
    assert (pinned.is_pinned(), x.is_pinned(), pinned.stride()) == (True, False, x.stride()) and pinned.equal(x)
    assert pinned.pin_memory() is pinned and pinned.add_(1).is_pinned() and tl.ones(2, pin_memory=True).is_pinned()
    assert pinned.cuda(non_blocking=True).cpu().equal(x + 1)
    for workers in (0, 1):
        batch = next(iter(tl.utils.data.DataLoader([{"x": x, "name": "a"}], pin_memory=True, num_workers=workers)))
        assert batch["x"].is_pinned() and batch["name"] == ["a"]


def test_seeds():
    def draws():
        return [*tl.rand(3, device="cuda").tolist(), *tl.randperm(9, device="cuda").tolist()]

    tl.manual_seed(5)
    first, state, host_state = draws(), tl.cuda.get_rng_state(), tl.get_rng_state()
    second = draws()
    tl.cuda.set_rng_state(state)
    assert draws() == second != first and sorted(first[3:]) == list(range(9))
    tl.cuda.manual_seed_all(5)
    assert draws() == first and tl.cuda.initial_seed() == 5 and tl.get_rng_state().equal(host_state)
    generator = tl.Generator("cuda").manual_seed(5)
    assert tl.rand(3, device="cuda", generator=generator).tolist() == first[:3]


def test_checkpoints_move_between_devices():
    whole = tl.arange(24.0, device="cuda").view(4, 6).T.bfloat16()
    tl.save({"whole": whole, "part": whole[2:, 1::2], "sparse": whole.float().to_sparse_csr()}, file := io.BytesIO())
    on_gpu, on_cpu = (tl.load(io.BytesIO(file.getvalue()), place) for place in (None, "cpu"))
    theirs = torch.load(io.BytesIO(file.getvalue()), "cpu")
    assert all(x.is_cuda for x in on_gpu.values()) and not any(x.is_cuda for x in on_cpu.values())
    for loaded in (on_gpu, on_cpu):
        assert_same([x.to_dense() for x in loaded.values()], [x.to_dense() for x in theirs.values()])
        assert loaded["part"].equal(whole[2:, 1::2].to(loaded["part"].device))
        loaded["whole"].zero_()
        assert not loaded["part"].any()
    torch.save(torch.arange(3), file := io.BytesIO())
    assert tl.load(io.BytesIO(file.getvalue()), "cuda").is_cuda and pickle.loads(pickle.dumps(whole)).equal(whole)


def test_memory_is_shared_with_cupy():
    array = cupy.zeros((2, 3), "float32")
    x = tl.from_dlpack(array.T)
    x.add_(1)
    cupy.from_dlpack(x[1])[...] = 5
    assert array.tolist() == [[1, 5, 1]] * 2 and x.untyped_storage().data_ptr() == array.data.ptr
    assert tl.from_dlpack(x, device="cpu").tolist() == x.tolist()


def test_sparse_scalar_ops_give_sparse_and_dense_results():
    dense = torch.tensor([[0, 2.0, 0], [0, 0, 0], [-1, 0, 4]])
    x = tl.tensor(dense.numpy(), device="cuda").to_sparse_csr()
    assert (x * 2).layout is tl.sparse_csr and (x + 1).layout is tl.strided and (x * 2).is_cuda
    assert_same([(x * 2).to_dense(), x + 1, 2 / x, (x > 1).to_dense()], [dense * 2, dense + 1, 2 / dense, dense > 1])


def test_repeated_indices_under_determinism():
    x, at = tl.zeros(3, device="cuda"), tl.arange(3000, device="cuda") % 2
    tl.use_deterministic_algorithms(True)
    try:
        x[at] = tl.arange(3000.0, device="cuda")
    finally:
        tl.use_deterministic_algorithms(False)
    assert x.tolist() == [2998, 2999, 0]


def test_conv_engines():
    x, weight = torch.randn(2, 3, 9, 9), torch.randn(4, 3, 3, 3)

    def convolved(dtype=tl.float32, **options):
        with tl.backend("cupy", **options):
            return F.conv2d(tl.tensor(x.numpy()).to(dtype), tl.tensor(weight.numpy()).to(dtype), padding=1)

    wanted = torch.conv2d(x, weight, padding=1)
    for options in (
        {"conv_engine": "cudnn"},
        {"conv_engine": "unrolled", "conv_workspace": 2000},
        {"conv_workspace": 1},
    ):
        assert_same(convolved(**options), wanted)
    with tl.backends.cudnn.flags(enabled=True, benchmark=True, deterministic=True, allow_tf32=False):
        assert_same(convolved(conv_engine="cudnn"), wanted)
    with tl.backends.cudnn.flags(enabled=False):
        assert_same(convolved(), wanted)
        assert_same(convolved(tl.bfloat16), wanted.bfloat16())
        with pytest.raises(RuntimeError, match="enabled is off"):
            convolved(conv_engine="cudnn")
    with pytest.raises(RuntimeError, match="cuDNN has no int64"):
        convolved(tl.int64, conv_engine="cudnn")


def test_a_parameter_of_the_wrong_shape_never_reaches_a_kernel():
    layer, linear = nn.LSTM(3, 5).cuda(), nn.Linear(4, 3).cuda()
    layer.weight_hh_l0.data = tl.ones(20, 2, device="cuda")
    with pytest.raises(RuntimeError):
        layer(tl.ones(2, 1, 3, device="cuda"))
    loss = linear(tl.ones(2, 4, device="cuda", requires_grad=True)).sum()
    linear.weight.data = tl.ones(1, 4, device="cuda")
    with pytest.raises(RuntimeError):
        loss.backward()
