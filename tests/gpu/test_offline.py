"""What only the stand-in can show: the binding against NVIDIA's headers, real cuDNN plans, and the calls made."""

import contextlib
import ctypes
import gc
import itertools
import subprocess
from pathlib import Path

import cupy
import numpy as np
import pytest
import stand_in
import test_distributed
from gpu_models import MODELS, train
from stand_in import libraries
from test_distributed import finished

import tensorlite as tl
from tensorlite._commands import check as _check
from tensorlite.backends import _cupy
from tensorlite.backends._cupy.launch import Kernel
from tensorlite.backends._cupy.libraries import CUBLAS, CUDNN, LibraryError
from tensorlite.backends._cupy.plans import Problem, candidates
from tensorlite.backends._kernels import Window
from tensorlite.nn import functional as F

# In C++, cuBLAS's header overloads some functions for older programs, so it is read as C.
PASSED_ALIKE = """
#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#pragma push_macro("__cplusplus")
#undef __cplusplus
#include <cublas_v2.h>
#pragma pop_macro("__cplusplus")
#include <cudnn.h>
#include <type_traits>
template <class T> constexpr int kind() {
    if constexpr (std::is_void_v<T>) return 0;
    else return std::is_pointer_v<T> ? -1 : std::is_floating_point_v<T> ? -2 : sizeof(T);
}
template <int... kinds> struct Kinds {};
template <class R, class... A> Kinds<kind<R>(), kind<A>()...> kinds_of(R (*)(A...));
#define SAME(function, ...) static_assert(std::is_same_v<decltype(kinds_of(function)), Kinds<__VA_ARGS__>>, #function);
"""


def header_errors(constants, signatures):
    def kind(c_type):
        return 0 if c_type is None else -1 if c_type in (ctypes.c_void_p, ctypes.c_char_p) else ctypes.sizeof(c_type)

    lines = [f'static_assert({name} == {value}, "{name}");' for name, value in constants.items()]
    lines += [f"SAME({name}, {', '.join(str(kind(each)) for each in types)})" for name, types in signatures.items()]
    command = ["g++", *stand_in.FLAGS, "-fsyntax-only", "-xc++", "-"]
    return subprocess.run(command, input=PASSED_ALIKE + "\n".join(lines), capture_output=True, text=True).stderr


@pytest.mark.parametrize("library", [CUDNN, CUBLAS], ids=lambda library: library.name)
def test_the_tables_agree_with_the_headers(library):
    signatures = {name: [ctypes.c_int, *types] for name, types in library.functions.items()} | library.others
    assert not header_errors(library.constants, signatures)


def test_a_wrong_table_is_noticed():
    narrow = [ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_void_p]
    errors = header_errors({"CUDNN_DATA_HALF": 3}, {"cudnnBackendSetAttribute": narrow})
    assert errors.count("static assertion failed") == 2


def random_problem(rng):
    rank, groups = int(rng.integers(2, 4)), int(rng.choice([1, 1, 2, 3]))
    size, stride, dilation, padding = (
        tuple(rng.integers(*span, rank).tolist()) for span in ((1, 4), (1, 3), (1, 3), (0, 3))
    )
    image, (batch, channels, filters) = tuple(rng.integers(5, 30, rank).tolist()), rng.integers(1, 20, 3).tolist()
    output = Window(size, stride, dilation, padding, padding).output(image)
    shapes = (batch, channels * groups, *image), (filters * groups, channels, *size), (batch, filters * groups, *output)
    direction, dtype = (
        rng.choice(["forward", "input", "weight"]),
        rng.choice(["float32", "float64", "float16", "bfloat16"]),
    )
    tf32, deterministic = (rng.random(2) < 0.5).tolist()
    last = dtype in ("float16", "bfloat16") or (dtype == "float32" and tf32)
    return Problem(str(direction), shapes, str(dtype), last, stride, dilation, padding, tf32, deterministic, 256 << 20)


def test_cudnn_plans_random_convolutions_and_every_descriptor_is_freed():
    gc.collect()
    rng, alive = np.random.default_rng(0), len(libraries.descriptors)
    for problem in (random_problem(rng) for _ in range(300)):
        assert next(candidates(CUDNN.handle(), problem)).workspace <= problem.workspace, problem
    with pytest.raises(LibraryError, match="BAD_PARAM"):
        next(candidates(CUDNN.handle(), problem._replace(stride=(9,) * len(problem.stride))))
    gc.collect()
    assert len(libraries.descriptors) == alive


def test_flags_and_the_workspace_narrow_the_engines():
    shapes = (32, 64, 32, 32), (64, 64, 3, 3), (32, 64, 32, 32)
    free = Problem("weight", shapes, "float32", False, (1, 1), (1, 1), (1, 1), True, False, 1 << 30)
    problems = [
        free,
        *(free._replace(**x) for x in ({"allow_tf32": False}, {"deterministic": True}, {"workspace": 1 << 20})),
    ]
    most, *fewer = ([plan.workspace for plan in candidates(CUDNN.handle(), problem)] for problem in problems)
    assert all(0 < len(each) < len(most) for each in fewer) and max(fewer[2]) <= 1 << 20 < max(most)
    with pytest.raises(LibraryError, match="conv_workspace is -1"):
        next(candidates(CUDNN.handle(), free._replace(workspace=-1)))


DEVICE_ALLOCATION_FAILED = 4004


def convolve(channels=3):
    return F.conv2d(tl.ones(1, channels, 4, 4, device="cuda"), tl.ones(2, channels, 3, 3, device="cuda"))


def test_plans_are_cached(monkeypatch):
    convolve()
    monkeypatch.setattr(_cupy.conv, "candidates", None)
    assert convolve().unique().tolist() == [27]


def test_without_cudnn_auto_unrolls_and_cudnn_says_why(monkeypatch):
    monkeypatch.setattr(CUDNN, "problem", "cudnn is missing")
    assert convolve().unique().tolist() == [27] and convolve().half().softmax(1).unique().tolist() == [0.5]
    with tl.backend("cupy", conv_engine="cudnn"), pytest.raises(RuntimeError, match="cudnn is missing"):
        convolve()


def test_an_engine_that_refuses_to_run_is_passed_over(monkeypatch):
    run, turns = _cupy.plans.Plan.run, itertools.count()
    monkeypatch.setattr(_cupy.plans.Plan, "run", lambda *args: run(*args) if next(turns) else CUDNN._check("run", 3000))
    with tl.backend("cupy", conv_engine="cudnn"):
        assert convolve(5).unique().tolist() == [45] and next(turns) == 2


@contextlib.contextmanager
def failing(monkeypatch, function, status, times=10**9):
    real, turns = getattr(CUDNN, function), itertools.count()
    with monkeypatch.context() as patch:
        patch.setattr(
            CUDNN, function, lambda *args: CUDNN._check(function, status) if next(turns) < times else real(*args)
        )
        yield


@pytest.mark.parametrize(
    "function", ["cudnnCreate", "cudnnBackendFinalize", "cudnnBackendGetAttribute", "cudnnBackendExecute"]
)
def test_a_passing_failure_of_cudnn_is_worked_around_and_forgotten(function, monkeypatch):
    monkeypatch.setattr(CUDNN, "_handles", type(CUDNN._handles)())
    with failing(monkeypatch, function, DEVICE_ALLOCATION_FAILED):
        assert convolve().unique().tolist() == [27] and convolve().softmax(1).unique().tolist() == [0.5]
        with tl.backend("cupy", conv_engine="cudnn"), pytest.raises(RuntimeError, match="ALLOCATION_FAILED"):
            convolve()
    with tl.backend("cupy", conv_engine="cudnn"):
        assert convolve().unique().tolist() == [27]


def test_a_handle_gets_the_memory_that_the_pool_does_not_use(monkeypatch):
    monkeypatch.setattr(CUDNN, "_handles", type(CUDNN._handles)())
    tl.empty(1 << 22, device="cuda")
    reserved = tl.cuda.memory_reserved()
    with failing(monkeypatch, "cudnnCreate", DEVICE_ALLOCATION_FAILED, times=1):
        assert CUDNN.handle() and tl.cuda.memory_reserved() <= reserved - (1 << 24)


def test_an_engine_whose_workspace_does_not_fit_is_passed_over(monkeypatch):
    def greedy_first(*args):
        yield (plan := next(candidates(*args)))._replace(workspace=1 << 40)
        yield plan

    monkeypatch.setattr(CUDNN, "_handles", type(CUDNN._handles)())
    monkeypatch.setattr(_cupy.conv, "candidates", greedy_first)
    with tl.backend("cupy", conv_engine="cudnn"):
        assert convolve().unique().tolist() == [27]
        kept = CUDNN.handle().kept  # a plan that ran once may not fit later
        kept.update({key: plan._replace(workspace=1 << 40) for key, plan in kept.items()})
        assert convolve().unique().tolist() == [27]


@contextlib.contextmanager
def gpus_of_capability(*capabilities):
    try:
        stand_in.capabilities[:] = capabilities
        _cupy.survey.cache_clear(), _cupy.capability.cache_clear()
        yield
    finally:
        stand_in.capabilities[:] = 90, 90
        _cupy.survey.cache_clear(), _cupy.capability.cache_clear()


def test_a_gpu_that_is_too_old_for_cuda_13_says_so():
    with gpus_of_capability(70, 61), pytest.raises(RuntimeError, match=r"capability 7\.0.*7\.5.*cuda12"):
        assert not tl.cuda.is_available()
        tl.ones(1, device="cuda")
    with gpus_of_capability(75, 61):
        assert tl.ones(1, device="cuda").item() == 1
        with pytest.raises(RuntimeError, match=r"capability 6\.1"):
            tl.ones(1, device="cuda:1")


def test_a_gpu_that_is_too_old_for_cudnn_does_without(monkeypatch):
    convolve().softmax(1)  # CuPy remembers the capability that it first compiles for
    monkeypatch.setattr(cupy.cuda.runtime, "runtimeGetVersion", lambda: 12090)
    with gpus_of_capability(70, 70), pytest.warns(UserWarning, match=r"cuDNN.*7\.5"):
        assert convolve().unique().tolist() == [27] and convolve().softmax(1).unique().tolist() == [0.5]
        with tl.backend("cupy", conv_engine="cudnn"), pytest.raises(RuntimeError, match=r"capability 7\.0"):
            convolve()


@pytest.mark.parametrize("on_side_stream", [False, True])
def test_a_copy_between_gpus_holds_back_both(on_side_stream):
    with tl.cuda.stream(tl.cuda.Stream(0) if on_side_stream else None):
        x, before = tl.ones(3, device="cuda:0"), np.array(stand_in.orderings)
        moved = x.to("cuda:1")
    assert (np.array(stand_in.orderings) - before).tolist() == [[0, 1], [1, 0]] and moved.tolist() == [1, 1, 1]


@pytest.mark.filterwarnings("error")  # it is held by a finalizer, whose errors are only reported
def test_memory_can_be_held_for_a_stream_of_another_gpu():
    x = tl.ones(3, device="cuda:0")
    x.record_stream(tl.cuda.Stream(1))
    address = x.data_ptr()
    del x
    assert address in [memory.ptr for memory in _cupy.pool._held.values()]


def test_libraries_follow_the_stream_and_the_tf32_flag(monkeypatch):
    libraries.calls.clear()
    with tl.cuda.Stream() as side:
        x = convolve().softmax(1)
        x @ x
    monkeypatch.setattr(tl.backends.cuda.matmul, "allow_tf32", True)
    x @ x
    on_side = [("convolution", side.cuda_stream), ("softmax", side.cuda_stream), ("gemm", side.cuda_stream, 68)]
    assert libraries.calls == [*on_side, ("gemm", 0, 77)]


@pytest.mark.parametrize(
    ("name", "half"), [("convnet", None), ("convnet", tl.float16), ("transformer", None), ("lstm", None)]
)
def test_training_never_waits_for_the_device(name, half):
    build, batch = MODELS[name]
    train(tl, model := build(tl).cuda(), batch, "cuda", half)
    waits = stand_in.waits.value
    losses = train(tl, model, batch, "cuda", half)
    assert stand_in.waits.value == waits
    losses.tolist()
    assert stand_in.waits.value > waits


def test_one_launch_steps_many_parameters():
    params = [tl.ones(size, device="cuda", requires_grad=True) for size in range(1, 41)]
    optimizer = tl.optim.AdamW(params)
    for _ in range(2):
        sum(x.sum() for x in params).backward()
        launches = stand_in.launches.value
        optimizer.step()
    assert stand_in.launches.value == launches + 1


def test_the_stand_in_notices_faults():
    racing = (
        "__shared__ float all[THREADS]; all[threadIdx.x] = 1; float seen = all[255 - threadIdx.x]; __syncthreads();"
    )
    out = cupy.zeros(256, "float32")
    Kernel(f"KERNEL racing(float* out) {{ {racing} out[threadIdx.x] = seen; }}")((1,), out)
    assert not out.all()
    with pytest.raises(RuntimeError, match="stalled"):
        Kernel("KERNEL leaving(float* out) { if (threadIdx.x) __syncthreads(); }")((1,), out)
    with pytest.raises(cupy.cuda.compiler.CompileException):  # g++ would take it
        Kernel("KERNEL hosted(float* out) { *out = std::exchange(*out, 0); }")((1,), out)


def test_the_backend_check_passes():
    with tl.backend("cupy") as backend:
        report = _check.check(backend, variants=[_check.Variant("small", "plain")])
    assert not report.failures and not report.missing


@pytest.mark.parametrize("name", ["collectives", "training"])
def test_ranks_on_nccl(name):
    output, status = finished(2, name, ON_GPUS="stand_in", PYTHONPATH=str(Path(__file__).parent))
    assert (status, output.count("done"), "NCCL calls: 0" in output) == (0, 2, False), output


@pytest.mark.parametrize("how", [["exit"], ["async"]])
def test_a_rank_that_ends_well_finishes_its_collectives(how, monkeypatch):
    monkeypatch.setattr(test_distributed, "SCRIPT", str(Path(__file__).with_name("leaving_rank.py")))
    output, status = finished(2, *how)
    assert (status, output.count("done"), "lost" in output) == (0, 2, False), output


def test_a_rank_that_never_joins_nccl_times_out():
    output, status = finished(2, "failing", "never joins", ON_GPUS="stand_in", PYTHONPATH=str(Path(__file__).parent))
    assert status != 0 and "timed out on rank 0 after 3 s" in output, output
