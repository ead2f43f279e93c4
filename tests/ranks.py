"""What the ranks of ``test_distributed`` run. The first argument names a function, which all of them call."""

import copy
import datetime
import importlib
import os
import signal
import sys
import time

import pytest

import tensorlite as tl
from tensorlite import distributed as dist
from tensorlite import nn
from tensorlite.nn.parallel import DistributedDataParallel
from tensorlite.testing import assert_close
from tensorlite.utils import checkpoint, data

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def collectives():
    assert (dist.get_rank(), dist.get_world_size(), int(os.environ["LOCAL_RANK"])) == (RANK, SIZE, RANK)
    last, others = SIZE - 1, range(SIZE)
    for name in "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128".split():
        dtype = getattr(tl, name)
        for strided in (False, True):

            def of(rank, dtype=dtype, strided=strided):
                x = ((tl.arange(6).view(2, 3) + rank) % 4).to(dtype)
                return x.t().contiguous().t() if strided else x

            everyone = tl.stack([of(rank) for rank in others])
            total = everyone.sum(0).to(dtype)
            dist.all_reduce(x := of(RANK), async_op=True).wait()
            assert_close(x, total)
            dist.reduce(x := of(RANK), last, dist.ReduceOp.PRODUCT)
            assert_close(x, everyone.prod(0).to(dtype) if last == RANK else of(RANK))
            dist.broadcast(x := of(RANK), last)
            assert_close(x, of(last))
            dist.all_gather(parts := [of(9) for _ in others], of(RANK))
            dist.all_gather_into_tensor(whole := tl.zeros_like(everyone), of(RANK))
            assert_close([tl.stack(parts), whole], [everyone, everyone])
            dist.gather(of(RANK), parts := [of(9) for _ in others] if last == RANK else None, last)
            assert_close(parts, list(everyone) if last == RANK else None)
            dist.scatter(x := of(9), None if RANK else list(everyone))
            assert_close(x, of(RANK))
            dist.reduce_scatter(x := of(9), [of(RANK + rank) for rank in others])
            assert_close(x, tl.stack([of(RANK + rank) for rank in others]).sum(0).to(dtype))
            sending = dist.isend(of(RANK), (RANK + 1) % SIZE, tag=5)
            x = of(9)
            assert dist.recv(x, tag=5) == (RANK - 1) % SIZE and sending.wait()
            assert_close(x, of((RANK - 1) % SIZE))
    for op, wanted in {"AVG": last / 2, "MAX": last, "MIN": 0}.items():
        dist.all_reduce(x := tl.tensor(float(RANK), requires_grad=True), dist.ReduceOp[op])
        assert x.item() == wanted
    dist.all_reduce(tl.empty(0))

    ends = dist.new_group([0, last])
    dist.broadcast(x := tl.tensor(RANK), last, ends)
    assert (x.item(), dist.get_rank(ends)) == {0: (last, 0), last: (last, 1)}.get(RANK, (RANK, -1))
    dist.all_gather_object(seen := [None] * SIZE, {"text": "é" * RANK})
    assert seen == [{"text": "é" * rank} for rank in others]
    dist.gather_object(RANK, seen := [None] * SIZE if last == RANK else None, last)
    assert seen == (list(others) if last == RANK else None)
    dist.broadcast_object_list(seen := [RANK, "a"], last)
    dist.scatter_object_list(own := [None], [-rank for rank in others] if not RANK else None)
    assert (seen, own) == ([last, "a"], [-RANK])
    with pytest.raises(ValueError, match="not among"):
        dist.broadcast(x, SIZE)
    with pytest.raises(ValueError, match="one for each rank"):
        dist.all_gather([x], x)


def large():
    x = tl.full((2**31 + 24,), RANK + 1, dtype=tl.uint8)
    dist.all_reduce(x)
    x[-1] = 7 + RANK
    dist.broadcast(x, 1)
    assert (x[0], x[2**31], x[-1]) == (3, 3, 8)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(20, 4, sparse=True), nn.BatchNorm1d(4)
        self.shared, self.rare, self.never = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(2, 2)

    def forward(self, words):
        x = self.norm(self.table(words))
        for _ in range(2):
            x = checkpoint.checkpoint(self.shared, x.tanh(), use_reentrant=True)
        special = words == 0  # only one rank sees this word
        return x + self.rare(x) * special[:, None] if special.any() else x


def differentiable():
    x, everyone = tl.tensor([1.0 + RANK], requires_grad=True), tl.arange(1.0, SIZE + 1, requires_grad=True)

    def loss(rank, parts, total, first):
        return (rank + 1) * (parts.square() @ tl.arange(1.0, SIZE + 1) + total**3 + first.exp()).sum()

    loss(RANK, tl.cat(dist.nn.all_gather(x)), dist.nn.all_reduce(x), dist.nn.broadcast(x, 0)).backward()
    sum(loss(rank, everyone, everyone.sum(), everyone[0]) for rank in range(SIZE)).backward()
    assert_close(x.grad[0], everyone.grad[RANK])
    dist.monitored_barrier(timeout=datetime.timedelta(seconds=60))

    layer = nn.Linear(1, 1)
    nn.init.constant_(layer.bias, RANK)
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(layer, ["bias"])
    ((wrapped := DistributedDataParallel(layer))(tl.ones(1)) * RANK).backward()
    assert (layer.bias.item(), layer.bias.grad.item(), layer.weight.grad.item()) == (RANK, RANK, (SIZE - 1) / 2)
    importlib.import_module("tensorlite.distributed.utils")._sync_module_states(wrapped, None, 0, 1, ())
    assert layer.bias.item() == 1


def training():
    tl.manual_seed(RANK)
    model = nn.SyncBatchNorm.convert_sync_batchnorm(Model().double())
    wrapped = DistributedDataParallel(model, bucket_cap_mb=1e-4, find_unused_parameters=True)
    tl.manual_seed(0)
    alone = Model().double()
    words = data.TensorDataset(tl.arange(24 * SIZE) * 7 % 20)
    shares = data.DataLoader(words, 4, sampler=data.DistributedSampler(words, shuffle=False), num_workers=2)
    for net, batches in ((wrapped, shares), (alone, data.DataLoader(words, 4 * SIZE))):
        optimizer = tl.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
        for step, (batch,) in enumerate(batches):
            with wrapped.no_sync() if step % 2 == 0 else tl.enable_grad():
                net(batch).sin().mean().backward()
            if step % 2:
                optimizer.step()
                last = copy.deepcopy(model.table.weight.grad)
                optimizer.zero_grad()
        assert net is alone or (isinstance(last, tl.sparse.RowSparseTensor) and model.never.weight.grad is None)
    assert_close(model.state_dict(), alone.state_dict(), rtol=1e-10, atol=1e-12)


def compiling():
    x = tl.arange(1 << 16).float()
    assert (x + x)[-1] == 2 * 65535


def differing():
    DistributedDataParallel(nn.Linear(2, 3 + RANK))


def failing(how):
    loader = iter(data.DataLoader(range(99), num_workers=1))
    print("ready", next(loader), flush=True)
    dist.barrier()
    if RANK == 1:
        {
            "raises": lambda: 1 / 0,
            "exits": lambda: sys.exit(3),
            "is killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
        }.get(how, lambda: time.sleep(600))()
    dist.all_reduce(tl.ones(1), group=SHORT if how == "never joins" else None)


if __name__ == "__main__":
    if sys.argv[1:] == ["early"]:
        assert RANK != 1, "before joining"
    if on_gpus := os.environ.get("ON_GPUS"):
        calls = importlib.import_module(f"{on_gpus}.libraries").calls
        tl.cuda.set_device(RANK)
        tl.set_default_device("cuda")
    dist.init_process_group("nccl" if on_gpus else "gloo")
    SHORT = dist.new_group(timeout=datetime.timedelta(seconds=3))
    globals()[sys.argv[1]](*sys.argv[2:])
    dist.destroy_process_group()
    if on_gpus:
        print("NCCL calls:", sum(call[0] == "nccl" for call in calls))
    print(f"done {RANK} {tl.get_num_threads()}")  # one write, which the other rank cannot split
