"""Futures, which Captum builds its asynchronous attributions on."""

import threading

import pytest
import torch

import tensorlite as tl


def outcome(call):
    try:
        return call()
    except Exception as error:
        return type(error)


def chained(T):
    first, calls = T.futures.Future(), []
    last = first.then(lambda done: done.value() + 1).then(lambda done: done.wait() * 2)
    first.add_done_callback(lambda done: calls.append(done.value()))
    before = last.done(), list(calls)
    first.set_result(3)
    first.add_done_callback(lambda done: calls.append("late"))
    return before, last.wait(), calls, isinstance(last, T.Future), outcome(lambda: first.set_result(4))


def failing(T):
    failed, fine = T.futures.Future(), T.futures.Future()
    failed.set_exception(KeyError("absent"))
    fine.set_result(0)
    calls = [failed.wait, failed.value, fine.then(lambda done: 1 / done.value()).wait, failed.then(lambda done: 5).wait]
    return [*map(outcome, calls), outcome(lambda: T.futures.wait_all([fine, failed]))]


def collected(T):
    futures = [T.futures.Future() for _ in range(3)]
    together = T.futures.collect_all(futures)
    futures[2].set_result("last")
    before = together.done()
    for index in range(2):
        threading.Thread(target=futures[index].set_result, args=(index,)).start()
    return before, [each.value() for each in together.wait()], T.futures.wait_all(futures), T.futures.wait_all([])


@pytest.mark.parametrize("run", [chained, failing, collected])
def test_futures_behave_as_pytorchs(run):
    assert run(tl) == run(torch)


def test_a_callback_that_raises_stops_no_other():
    future = tl.futures.Future()
    future.add_done_callback(lambda done: 1 / 0)
    following = future.then(lambda done: done.value())
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        future.set_result(1)
    assert following.value() == 1
