"""Memory may move while another thread takes a view of it or writes to it, and no write is lost."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tensorlite as tl
import tensorlite.nn.functional as F


@pytest.fixture(autouse=True)
def _switching_often():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def together(*jobs):
    start = threading.Barrier(len(jobs))
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(lambda job: (start.wait(), job())[1], jobs))


WRITES = {
    "view": lambda y, at: y[at].zero_(),
    "assignment": lambda y, at: y.__setitem__(at, 0),
    "numpy": lambda y, at: y.numpy()[at].fill(0),
    "detach": lambda y, at: y.detach().narrow(0, at, 1).mul_(0),
}


@pytest.mark.parametrize("name", WRITES)
def test_threads_write_their_own_samples_of_a_result_in_the_private_layout(name):
    x, weight = tl.ones(4, 4, 96, 96), tl.ones(32, 4, 3, 3)
    for _ in range(5):
        y = F.conv2d(x, weight)
        together(*[lambda y=y, at=at: WRITES[name](y, at) for at in range(4)])
        assert not y.any()


@pytest.mark.parametrize("update", [lambda x: x.mul_(1), lambda x: x.relu_(), lambda x: tl.abs(x, out=x)])
@pytest.mark.parametrize("share", [lambda x: x[0], tl.Tensor.detach, lambda x: tl.from_numpy(x.numpy())])
def test_what_shares_memory_during_an_in_place_op_goes_on_sharing_it(update, share):
    for _ in range(5):
        x = tl.zeros(32, 1 << 15)
        _, shared = together(lambda x=x: update(x), lambda x=x: share(x))
        shared.fill_(1)
        assert x[0, 0] == 1


def test_views_that_are_replayed_see_the_writes_of_every_thread(backend):
    def count(x):
        view = x[1:]
        for step in range(1, 100):
            x.add_(1)
            assert view[0] == step

    tensors = [tl.zeros(3) for _ in range(3)]
    together(*[lambda x=x: count(x) for x in tensors])
