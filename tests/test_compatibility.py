"""Old and device-aware code: typed tensors, storages, device questions, the version and ``compile``."""

import array
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from packaging.version import Version
from reference import python, without_a_gpu

import tensorlite as tl


def plain(x):
    if isinstance(x, tl.Tensor | torch.Tensor):
        return x.type(), tuple(x.shape), x.requires_grad, x.tolist()
    return [plain(each) for each in x] if isinstance(x, list | tuple) else repr(x).replace("tensorlite", "torch")


def shares(T, make):
    source = np.zeros(2, np.float32)
    made = make(source)
    source += 1
    return made


def variable(T):
    x = T.autograd.Variable(T.FloatTensor([1, 2]), requires_grad=True)
    (x * x).sum().backward()
    return x.grad.data, isinstance(x, T.autograd.Variable), T.autograd.Variable(x * 2), x.data.new(1).fill_(3)


def doubles_by_default(T):
    T.set_default_tensor_type(T.DoubleTensor)
    try:
        return T.ones(1), T.Tensor([1]), T.FloatTensor([1]), T.ones(1).int().type(T.Tensor)
    finally:
        T.set_default_dtype(T.float32)


def forked(T):
    T.manual_seed(1)
    with T.random.fork_rng():
        inside = T.rand(3)
    return T.equal(inside, T.rand(3))


def flags(T):
    T.set_float32_matmul_precision("medium")
    T.use_deterministic_algorithms(True, warn_only=True)
    seen = T.get_float32_matmul_precision(), T.are_deterministic_algorithms_enabled()
    T.set_float32_matmul_precision("highest")
    T.use_deterministic_algorithms(False)
    with T.backends.cudnn.flags(benchmark=True):
        seen += (T.backends.cudnn.benchmark,)
    return seen, T.get_float32_matmul_precision(), T.backends.cudnn.benchmark


TYPES = [f"{kind}Tensor" for kind in "Bool Byte Char Short Int Long Half BFloat16 Float Double".split()]
PROGRAMS = [
    lambda T: [(getattr(T, name)([[0, 1]]), getattr(T, name).dtype, getattr(T, name)()) for name in TYPES],
    lambda T: [T.FloatTensor(*args).shape for args in [(3,), (2, 3), (T.Size([2, 3]),), ((2, 3),), (np.int64(4),)]],
    lambda T: [T.LongTensor(data) for data in ([1.7], range(2), [], np.arange(2), [T.tensor(1)], [np.ones(2, int)])],
    lambda T: (T.FloatTensor(np.ones(2)), T.LongTensor(np.int32([1])), T.FloatTensor(T.ones(1)), T.Tensor(2).shape),
    lambda T: [shares(T, make) for make in (T.FloatTensor, T.DoubleTensor, T.Tensor, T.asarray)],
    lambda T: [isinstance(x, T.FloatTensor) for x in (T.ones(1), T.ones(1).long(), 1.0, T.nn.Parameter(T.ones(1)))],
    lambda T: (isinstance(T.ones(1), T.cuda.FloatTensor), T.cuda.LongTensor.is_cuda, T.typename(T.ones(1).bool())),
    lambda T: [T.ones(1, requires_grad=True).type(to) for to in (T.LongTensor, "torch.DoubleTensor", T.half)],
    lambda T: (T.ones(1).int().new([1.5]), T.ones(1).new(2, 3).shape, T.ones(1).new(), T.ones(1).get_device()),
    lambda T: (T.arange(6).short()[2:].storage().tolist(), T.ones(3)[1:].untyped_storage().nbytes()),
    lambda T: (T.empty(0).set_(T.arange(6.0).untyped_storage(), 1, (2, 2), (1, 2)),
        T.ones(2).set_(), T.ones(2).set_(T.zeros(3))),
    lambda T: T.frombuffer(array.array("h", [1, 2, 3, 4]), dtype=T.int16, count=2, offset=2),
    lambda T: (T.cuda.is_available(), T.cuda.device_count(), T.cuda.is_bf16_supported(), T.cuda.is_initialized()),
    lambda T: (T.cuda.manual_seed_all(1), T.cuda.empty_cache(), T.cuda.memory_allocated(), T.cuda.get_rng_state_all()),
    lambda T: (T.backends.mps.is_available(), T.backends.cudnn.is_available(),
        T.backends.cudnn.version(), T.version.cuda),
    lambda T: (T.accelerator.is_available(), T.accelerator.current_accelerator(),
        T.xpu.is_available(), T.mps.device_count()),
    lambda T: (T.get_default_device(), T.ones(1).is_cuda, T.ones(1).is_mps, T.ones(1).is_pinned(),
        T.ones(1).is_shared()),
    lambda T: (T.jit.is_scripting(), T.jit.is_tracing(), T.compiler.is_compiling(), T.onnx.is_in_onnx_export()),
    lambda T: [T.__version__ >= other for other in ("2.9", "2.13.0", "10.0", (1, 13))],
    variable, doubles_by_default, forked, flags,
]  # fmt: skip


@pytest.mark.filterwarnings("ignore::UserWarning")
@without_a_gpu
@pytest.mark.parametrize("program", PROGRAMS)
def test_answers_are_pytorchs_on_a_machine_with_no_gpu(program):
    assert plain(program(tl)) == plain(program(torch))


@pytest.mark.parametrize(
    ("program", "error"),
    [
        (lambda T: T.FloatTensor(T.ones(1).long()), TypeError),
        (lambda T: T.FloatTensor(1.5), TypeError),
        (lambda T: T.FloatTensor([[1], [1, 2]]), ValueError),
        (lambda T: T.FloatTensor([1], device="cuda"), RuntimeError),
        (lambda T: T.ones(1).type("torch.Floats"), ValueError),
        (lambda T: T.frombuffer(bytearray(3), dtype=T.int16), ValueError),
    ],
)
def test_errors_have_pytorchs_types(program, error):
    for T in (tl, torch):
        with pytest.raises(error):
            program(T)


@without_a_gpu
def test_asking_for_a_gpu_never_falls_back_to_the_cpu():
    x, cuda = tl.ones(1), tl.cuda
    asks = [x.cuda, tl.nn.Linear(1, 1).cuda, cuda.synchronize, cuda.current_device, cuda.get_device_name, cuda.Stream]
    for ask in [*asks, lambda: tl.backend("cupy"), lambda: x.type(cuda.FloatTensor), lambda: cuda.LongTensor([1])]:
        with pytest.raises(RuntimeError, match="'cuda' is not available: "):
            ask()


@pytest.mark.parametrize(
    ("cupy", "message"),
    [
        ("None", 'CuPy is not installed. In the project folder, run: pip install ".[cuda13]"'),
        ("fake(lambda: 0, None)", "driver is not installed"),
        ("fake(lambda: 13000, 100)", "finds no GPU"),
        ("fake(lambda: 12000, 35)", "Update the driver"),
    ],
)
def test_the_missing_part_of_a_gpu_is_named(cupy, message):
    program = f"""
        import sys, types, tensorlite as tl
        def fake(version, status):
            def count():
                raise error()
            error = type("Error", (RuntimeError,), dict(status=status))
            runtime = types.SimpleNamespace(driverGetVersion=version, getDeviceCount=count, CUDARuntimeError=error)
            sys.modules["array_api_compat.cupy"] = types
            return types.SimpleNamespace(cuda=types.SimpleNamespace(runtime=runtime))
        sys.modules["cupy"] = {cupy}
        assert not tl.cuda.is_available() and "cupy" not in tl.backends.available()
        tl.ones(1).cuda()
    """
    assert message in python(program).communicate(timeout=60)[1].splitlines()[-1]


def test_a_device_block_chooses_where_tensors_are_made(backend):
    with tl.device("cpu"):
        with backend.device:
            assert tl.ones(1).device == backend.device
        assert tl.ones(1).device == tl.device("cpu")
    assert tl.get_backend() is backend


def test_the_version_is_pytorchs_with_ours_as_its_local_part():
    ours = tomllib.loads(Path(__file__).parents[1].joinpath("pyproject.toml").read_text())["project"]["version"]
    assert str(tl.__version__) == f"{Version(torch.__version__).public}+tensorlite.{ours}"
    assert Version("2.9") < tl.__version__ < Version("2.14")


def test_compiling_returns_the_argument_and_exporting_says_that_it_cannot():
    model = tl.nn.Linear(1, 1)
    for same in (tl.compile, tl.compile(mode="max-autotune"), tl.compiler.disable, tl.jit.script):
        assert same(model) is model
    for export in (tl.jit.save, tl.jit.load, tl.onnx.export, tl.hub.load):
        with pytest.raises(NotImplementedError, match="tensorlite"):
            export(model, "file")
