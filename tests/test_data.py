"""Datasets, samplers, collation and loaders against PyTorch, and what becomes of workers that fail."""

import collections
import gc
import multiprocessing
import os
import random
import signal
import threading
import time
import types

import numpy as np
import pytest
import torch
from reference import output_of, python

import tensorlite as tl
from tensorlite.utils import data

Point = collections.namedtuple("Point", "x y")


def plain(x):
    if isinstance(x, tl.Tensor | torch.Tensor):
        return str(x.dtype).rpartition(".")[2], tuple(x.shape), x.tolist()
    if isinstance(x, collections.abc.Mapping):
        return type(x), {key: plain(value) for key, value in x.items()}
    if isinstance(x, list | tuple | collections.deque):
        return type(x), [plain(each) for each in x]
    return repr(x)


def outcome(program, T):
    try:
        return plain(program(T, T.utils.data))
    except Exception as error:
        return type(error)


@pytest.fixture(autouse=True)
def _no_process_is_left():
    yield
    assert not multiprocessing.active_children()


class Calls:
    def __init__(self, function, length=6):
        self.function, self.length = function, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.function(index)


def stream(D, counts):
    """Worker ``i`` yields ``counts[i]`` numbers."""

    class Stream(D.IterableDataset):
        def __iter__(self):
            number = info.id if (info := D.get_worker_info()) else 0
            return iter(range(100 * number, 100 * number + counts[number]))

        def __len__(self):
            return sum(counts)

    return Stream()


SAMPLES = [
    1, 2.5, True, "a", b"a", 2**40, np.float32(1.5), np.float64(1), np.int16(3), np.bool_(True), np.str_("a"),
    np.arange(6, dtype=np.uint8).reshape(2, 3).T, np.zeros((0, 2)), np.array(3), [], (), {}, (1,
    "a", [2.0, np.ones(2)]),
    {"a": {"b": 1}, "c": ["x"]}, Point(1, 2.0), collections.OrderedDict(b=1, a=2), collections.defaultdict(list, a=1),
    types.MappingProxyType({"a": 1}), collections.UserDict(a=np.ones(1)), range(2), None, np.array(["a"]),
    np.array([None]), {1}, object, 1j,
]  # fmt: skip


@pytest.mark.parametrize("sample", SAMPLES, ids=repr)
def test_collation(sample):
    for program in (lambda T, D: D.default_collate([sample] * 3), lambda T, D: D.default_convert(sample)):
        assert outcome(program, tl) == outcome(program, torch)


def table(T, D):
    return D.TensorDataset(T.arange(14.0).view(2, 7).t(), T.arange(7))


def sized(loader):
    return len(loader), list(loader), list(loader)


def doubled(D):
    class Doubled(D.TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[1] * 2

    return Doubled


def at_once(D):
    return type("AtOnce", (D.Dataset,), {"__len__": lambda _: 5, "__getitems__": lambda _, at: [sum(at)] * len(at)})()


PROGRAMS = {
    "mixed numbers": lambda T, D: [D.default_collate(batch) for batch in ([1, 2.5], [2.5, 1], [True, 2])],
    "mixed dtypes": lambda T, D: D.default_collate([T.ones(1, dtype=T.int32), T.ones(1)]),
    "own leaves": lambda T, D: D._utils.collate.collate([{"a": [1j]}] * 2, collate_fn_map={complex: lambda b, **_: b}),
    "batches": lambda T, D: sized(D.DataLoader(table(T, D), 3)),
    "drop_last": lambda T, D: sized(D.DataLoader(table(T, D), 3, drop_last=True)),
    "too few": lambda T, D: sized(D.DataLoader(table(T, D), 9, drop_last=True, num_workers=1)),
    "empty": lambda T, D: sized(D.DataLoader([], 2)),
    "unbatched": lambda T, D: sized(D.DataLoader([np.ones(2), (np.int8(1), 2)], None)),
    "sampler": lambda T, D: sized(D.DataLoader(table(T, D), 2, sampler=[5, -1, 5])),
    "tensor sampler": lambda T, D: sized(D.DataLoader(table(T, D), 2, sampler=T.tensor([5, 1, 2]))),
    "keys": lambda T, D: sized(D.DataLoader({"a": 1, "b": 2}, 2, sampler=["b", "a"])),
    "batch_sampler": lambda T, D: sized(D.DataLoader(table(T, D), batch_sampler=[[1], [6, 0, 2]], num_workers=2)),
    "whole batches": lambda T, D: sized(D.DataLoader(table(T, D), None, sampler=D.BatchSampler(range(7), 4, False))),
    "collate_fn": lambda T, D: sized(D.DataLoader(table(T, D), 4, collate_fn=lambda batch: batch, num_workers=2)),
    "subclass": lambda T, D: sized(D.DataLoader(D.Subset(doubled(D)(*table(T, D).tensors), [4, 2, 1]), 2)),
    "subsets": lambda T, D: sized(D.DataLoader(D.Subset(D.Subset(table(T, D), range(1, 6)), np.array([3, 0, 1])), 2)),
    "getitems": lambda T, D: sized(D.DataLoader(D.Subset(at_once(D), [4, 2, 1]), 2)),
    "concat": lambda T, D: (sized(D.DataLoader(both := table(T, D) + table(T, D), 5)), both[-8], both.cumulative_sizes),
    "concat empty": lambda T, D: [D.ConcatDataset([[], [1], [], [2, 3]])[at] for at in range(-3, 3)],
    "stack": lambda T, D: [list(D.DataLoader(each, 2)) for each in (D.StackDataset([1, 2], "ab"),
        D.StackDataset(a=[1]))],
    "stream": lambda T, D: sized(D.DataLoader(stream(D, [5]) + stream(D, [2]), 3)),
    "stream unbatched": lambda T, D: sized(D.DataLoader(stream(D, [1, 3]), None, num_workers=2)),
    "uneven streams": lambda T, D: list(D.DataLoader(stream(D, [3, 0, 9]), 2, num_workers=3)),
    "dropping streams": lambda T, D: list(D.DataLoader(stream(D, [7, 3]), 2, num_workers=2, drop_last=True)),
    "lasting streams": lambda T, D: [
        (next(iter(loader)), list(loader))
        for loader in [D.DataLoader(stream(D, [5, 2]), 2, num_workers=2, persistent_workers=True)] * 2
    ],
    "split sizes": lambda T, D: [list(map(len, D.random_split(range(11),
        parts))) for parts in ([0.5, 0.3, 0.2], [4, 7])],
    "shares": lambda T, D: [
        list(D.DistributedSampler(range(count), 3, rank, shuffle=False, drop_last=drop))
        for count in (1, 6, 7) for rank in range(3) for drop in (False, True)
    ],
    "attributes": lambda T, D: [
        (each.batch_size, each.drop_last, each.prefetch_factor, type(each.sampler).__name__)
        for each in (D.DataLoader([1], shuffle=True), D.DataLoader([1], batch_sampler=[], num_workers=1))
    ],
}  # fmt: skip
ERRORS = [
    lambda T, D: D.default_collate([[1], [1, 2]]),
    lambda T, D: D.default_collate([T.ones(1), T.ones(2)]),
    lambda T, D: D.default_collate([{"a": 1}, {"b": 1}]),
    lambda T, D: D.DataLoader([1], 0),
    lambda T, D: D.DataLoader([1], 2.0),
    lambda T, D: D.DataLoader([], shuffle=True),
    lambda T, D: D.DataLoader([1], shuffle=True, sampler=[0]),
    lambda T, D: D.DataLoader([1], 2, batch_sampler=[[0]]),
    lambda T, D: D.DataLoader([1], None, drop_last=True),
    lambda T, D: D.DataLoader([1], num_workers=-1),
    lambda T, D: D.DataLoader([1], prefetch_factor=2),
    lambda T, D: D.DataLoader([1], persistent_workers=True),
    lambda T, D: D.DataLoader([1], num_workers=1, multiprocessing_context="none"),
    lambda T, D: D.DataLoader(stream(D, [1]), shuffle=True),
    lambda T, D: setattr(D.DataLoader([1]), "batch_size", 2),
    lambda T, D: list(D.DataLoader(table(T, D), sampler=[7])),
    lambda T, D: D.TensorDataset(T.ones(2), T.ones(3)),
    lambda T, D: D.ConcatDataset([[1]])[1],
    lambda T, D: D.ConcatDataset([[1]])[-2],
    lambda T, D: D.StackDataset([1], [1, 2]),
    lambda T, D: D.random_split(range(5), [2, 2]),
    lambda T, D: D.RandomSampler([1], num_samples=0),
    lambda T, D: D.WeightedRandomSampler([[1.0]], 1),
    lambda T, D: list(D.WeightedRandomSampler([1.0, 1.0], 3, replacement=False)),
    lambda T, D: D.DistributedSampler([1], 2, 2),
    lambda T, D: D.DistributedSampler([1]),
]


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("name", PROGRAMS)
def test_loaders_give_pytorchs_batches(name):
    assert plain(PROGRAMS[name](tl, data)) == plain(PROGRAMS[name](torch, torch.utils.data))


@pytest.mark.parametrize("program", ERRORS)
def test_errors_have_pytorchs_types(program):
    assert isinstance(expected := outcome(program, torch), type) and outcome(program, tl) is expected


def test_random_orders_cover_the_dataset_and_follow_their_seeds():
    def epochs(seed, **options):
        tl.manual_seed(seed)
        loader = data.DataLoader(range(30), 7, shuffle=True, **options)
        return [tl.cat(list(loader)).tolist() for _ in range(2)]

    first, second = epochs(1)
    assert sorted(first) == sorted(second) == list(range(30)) and first != second
    assert [first, second] == epochs(1, num_workers=2) != epochs(2)
    assert epochs(1, generator=tl.Generator().manual_seed(5)) == epochs(2, generator=tl.Generator().manual_seed(5))
    assert sorted(at for part in data.random_split(range(30), [0.5, 0.5]) for at in part) == list(range(30))
    assert sorted(data.SubsetRandomSampler([9, 3, 5])) == [3, 5, 9]
    assert sorted(collections.Counter(data.RandomSampler(range(3), num_samples=7)).values()) == [2, 2, 3]
    samplers = [data.DistributedSampler(range(30), 3, rank) for rank in range(3)]
    assert sorted(at for each in samplers for at in each) == list(range(30))
    before = list(samplers[0])
    samplers[0].set_epoch(1)
    assert list(samplers[0]) != before


def test_samplers_draw_in_proportion():
    for sampler, shares in [
        (data.WeightedRandomSampler([1, 0, 3], 10_000), [0.25, 0, 0.75]),
        (data.RandomSampler(range(4), True, 10_000), [0.25] * 4),
    ]:
        np.testing.assert_allclose(np.bincount(list(sampler)) / len(sampler), shares, atol=0.02)


def test_batches_are_copies_on_their_datas_device_and_workers_start_on_the_cpu(backend):
    x = tl.arange(4.0)
    (batch,) = next(iter(data.DataLoader(data.TensorDataset(x), 4, shuffle=True)))
    assert batch.zero_().device == x.device and x.sum() == 6
    assert list(data.DataLoader(Calls(lambda _: tl.ones(1).device.type, 1), num_workers=1)) == [["cpu"]]


def test_pinning_keeps_the_class_of_a_batch(monkeypatch):
    monkeypatch.setattr(data.dataloader, "_cupy", types.SimpleNamespace(devices=lambda: 1))
    sample = collections.UserDict(x=types.SimpleNamespace(pin_memory=lambda: "pinned"))
    (batch,) = data.DataLoader([sample], None, collate_fn=lambda sample: sample, pin_memory=True)
    assert (type(batch), batch["x"]) == (collections.UserDict, "pinned") and sample["x"] != "pinned"


def test_large_batches_arrive_whole_and_writable():
    reused = np.zeros((3, 200, 200), np.float32)

    def sample(index):
        reused[:] = index
        return {"x": tl.from_numpy(reused), "half": tl.full((40_000,), index, dtype=tl.bfloat16)}

    batches = list(data.DataLoader(Calls(sample), None, num_workers=2))
    for index, batch in enumerate(batches):
        assert all(x.add_(1).eq(index + 1).all() for x in batch.values())
    assert len(batches) == 6


def test_workers_draw_differently_in_each_epoch_and_repeatably():
    def draws(**options):
        tl.manual_seed(3)
        dataset = Calls(lambda _: (tl.rand(()).item(), np.random.rand(), random.random()), 4)
        loader = data.DataLoader(dataset, None, num_workers=2, **options)
        return [each for _ in range(2) for sample in loader for each in sample]

    assert len(set(first := draws())) == len(set(draws(persistent_workers=True))) == 24 and draws() == first


def test_worker_info_and_init():
    def init(number):
        data.get_worker_info().dataset.mark = number + 10

    def sample(_):
        info = data.get_worker_info()
        return info.id, info.num_workers, info.seed == tl.initial_seed(), dataset.mark, os.getpid()

    loader = data.DataLoader(dataset := Calls(sample, 3), None, num_workers=2, worker_init_fn=init)
    samples = list(loader)
    assert [each[:4] for each in samples] == [[0, 2, True, 10], [1, 2, True, 11], [0, 2, True, 10]]
    assert len({os.getpid(), *(each[4] for each in samples)}) == 3 and data.get_worker_info() is None


def test_out_of_order_batches_do_not_wait_for_a_slow_one():
    release = multiprocessing.Event()
    dataset = Calls(lambda at: at if at or release.wait(60) else None)
    batches = iter(data.DataLoader(dataset, None, num_workers=2, in_order=False))
    first = next(batches)
    release.set()
    assert first == 1 and sorted([first, *batches]) == list(range(6))


class NeedsTwo(Exception):
    def __init__(self, a, b):
        super().__init__(a, b)


def throw(error):
    raise error


def die_leaving_a_child():
    if not os.fork():
        time.sleep(3)
    os._exit(4)


FAULTS = {
    "raises": (lambda: {}["lost"], KeyError, r"worker process 1\.\nOriginal Traceback(.|\n)*'lost'"),
    "odd error": (lambda: throw(NeedsTwo(1, 2)), RuntimeError, "NeedsTwo"),
    "local error": (lambda: throw(type("Local", (Exception,), {})()), RuntimeError, "Local"),
    "stops": (lambda: next(iter(())), RuntimeError, "StopIteration"),
    "unpicklable": (threading.Lock, TypeError, "pickle"),
    "exits": (lambda: throw(SystemExit(0)), RuntimeError, "exited unexpectedly"),
    "killed": (lambda: os.kill(os.getpid(), signal.SIGKILL), RuntimeError, "signal 9"),
    "leaves a child": (die_leaving_a_child, RuntimeError, "exit code 4"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_failing_worker_gives_an_error_and_all_workers_end(name):
    fault, error, message = FAULTS[name]
    dataset, seen = Calls(lambda at: fault() if at == 3 else at, 50), []
    with pytest.raises(error, match=message):
        seen.extend(batches := iter(data.DataLoader(dataset, None, num_workers=2, persistent_workers=True)))
    assert seen == [0, 1, 2][: len(seen)] and batches and not multiprocessing.active_children()


def test_a_stuck_worker_times_out_and_a_failing_init_is_reported():
    with pytest.raises(RuntimeError, match="timed out"):
        list(data.DataLoader(Calls(lambda _: time.sleep(600)), num_workers=1, timeout=0.1))
    with pytest.raises(ZeroDivisionError):
        list(data.DataLoader([1], num_workers=1, worker_init_fn=lambda number: 1 / number))


@pytest.mark.parametrize("workers", [0, 2])
def test_an_epoch_can_go_on_after_a_bad_sample(workers):
    batches = iter(data.DataLoader(Calls(lambda at: 6 // (at - 1)), None, num_workers=workers))
    assert next(batches) == -6
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert list(batches) == [6, 3, 2, 1]


def test_workers_end_with_their_epoch_or_loader_without_the_cycle_collector():
    gc.disable()
    try:
        for _ in data.DataLoader(range(99), num_workers=2):
            assert len(multiprocessing.active_children()) == 2
            break
        assert not multiprocessing.active_children()
        loader = data.DataLoader(Calls(lambda _: os.getpid()), None, num_workers=2, persistent_workers=True)
        assert list(loader) == list(loader)
        del loader
        assert not multiprocessing.active_children()
    finally:
        gc.enable()


def test_two_epochs_of_one_loader_can_overlap():
    for lasting in (False, True):
        loader = data.DataLoader(range(9), None, num_workers=2, persistent_workers=lasting)
        assert list(zip(loader, loader)) == [(at, at) for at in range(9)]
    del loader


def test_workers_end_when_their_parent_is_killed():
    program = """
        import os, time, tensorlite as tl
        batches = iter(tl.utils.data.DataLoader([0, 600, 0], None, collate_fn=time.sleep, num_workers=2))
        next(batches)
        os.kill(os.getpid(), 9)
    """
    process = python(program)
    process.communicate(timeout=120)  # the workers hold the pipes open for as long as they live
    assert process.returncode == -9


SPAWNING = """
import multiprocessing, random, numpy as np, tensorlite as tl

class Draws:
    def __init__(self):
        self.ballast, self.calls = tl.zeros(1 << 20), multiprocessing.get_context("spawn").Value("i")
        self.shared = tl.zeros(4).share_memory_()
    def __len__(self):
        return 4
    def __getitem__(self, index):
        with self.calls.get_lock():
            self.calls.value += 1
        self.shared[index] = index
        assert tl.utils.data.get_worker_info().dataset is self
        return tl.rand(()).item(), np.random.rand(), random.random()

def draws(method):
    tl.manual_seed(0)
    loader = tl.utils.data.DataLoader(dataset := Draws(), None, num_workers=2, multiprocessing_context=method)
    drawn = [each for sample in loader for each in sample]
    assert dataset.calls.value == 4 and dataset.shared.tolist() == [0, 1, 2, 3] and len(set(drawn)) == 12
    return drawn

"""


def run_file(tmp_path, text):
    (path := tmp_path / "program.py").write_text(text)
    return python(f"import runpy; runpy.run_path({str(path)!r}, run_name='__main__')")


def test_every_start_method_gives_the_same_batches(tmp_path):
    ending = "if __name__ == '__main__': assert draws('spawn') == draws('forkserver') == draws('fork')"
    output_of(run_file(tmp_path, SPAWNING + ending))


def test_a_program_that_spawns_with_no_main_guard_gets_an_error(tmp_path):
    _, err = run_file(tmp_path, SPAWNING + "draws('spawn')").communicate(timeout=300)
    assert "if __name__ == '__main__'" in err and "exited unexpectedly" in err.splitlines()[-1]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loaders_subclass_may_wrap_each_pass(workers):
    class Negating(tl.utils.data.DataLoader):
        def _get_iterator(self):
            return (-batch for batch in super()._get_iterator())

    assert [batch.tolist() for batch in Negating([1, 2, 3], 2, num_workers=workers)] == [[-1, -2], [-3]]
