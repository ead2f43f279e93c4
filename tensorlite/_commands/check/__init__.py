"""Check a backend: every kernel and op family, forward and backward, against the portable definitions in float64."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib.metadata
import itertools
import math
import platform
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import tensorlite as tl

from ..._core.generator import seed_as_counters
from ..._core.tensor import Tensor, as_tuple
from ..._dtypes import DType
from ...backends import cuda, cudnn
from ...backends._backend import PORTABLE, Backend, kernel_names
from ...backends._numpy import NUMPY
from .cases import CASES, Case, N

_REFERENCE = Backend("reference", NUMPY.xp)
_TOLERANCE = {tl.float32: 1e-4, tl.float64: 1e-9}  # relative to each value, plus the same share of a typical one
_LARGE = 40_000  # elements: tuned kernels tend to decline less


class Variant(NamedTuple):
    size: str
    kind: str


VARIANTS = (
    *(Variant(size, kind) for size in ("small", "large") for kind in ("plain", "strided", "non-finite")),
    Variant("empty", "plain"),
)


@dataclass
class Report:
    """How many runs passed, failed or were skipped, for each op family and each kernel."""

    families: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    kernels: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    failures: list[str] = field(default_factory=list)
    missing: set[str] = field(default_factory=set)  # why runs were skipped


def _inputs(case: Case, variant: Variant) -> list[Tensor]:
    """Values in float64 that float32 holds exactly."""
    per_item = max(math.prod(size for size in shape if size is not N) for shape in case.shapes if N in shape)
    batch = {"empty": 0, "small": 3, "large": _LARGE // per_item | 1}[variant.size]
    generator = tl.Generator().manual_seed(0)
    shapes = [[batch if size is N else size for size in shape] for shape in case.shapes]
    inputs = [tl.randn(shape, generator=generator, dtype=tl.float32).double() for shape in shapes]
    if variant.kind == "non-finite":
        flat = inputs[0].view(-1)
        flat[1], flat[len(flat) // 2], flat[-2] = math.nan, math.inf, -math.inf
    return inputs


def _strided(x: Tensor) -> Tensor:
    """The same values with an offset, gaps, and the dimensions in reverse order in memory."""
    return x.new_zeros((*x.shape[::-1], 2))[..., 1].T.copy_(x).detach()


def _run(case: Case, variant: Variant, backend: Backend, dtype: DType) -> dict[str, Tensor]:
    """The results, the gradients of a fixed mix of them, and the inputs as they are afterwards."""
    with tl.backend(_REFERENCE):
        values = _inputs(case, variant)
    with tl.backend(backend):
        inputs = [x.to(backend.device, dtype) for x in values]
        inputs = [(_strided(x) if variant.kind == "strided" else x).requires_grad_() for x in inputs]
        seed_as_counters(0)  # so that dropout drops the same on every device
        results = as_tuple(case.call(*inputs))
        tracked = [y for y in results if y.requires_grad]
        mix = [(tl.arange(y.numel()) * 7 % 11 - 3).view(y.shape).to(y.dtype) for y in tracked]
        gradients = tl.autograd.grad(tracked, inputs, mix, materialize_grads=True) if tracked else ()
        found = {"result": results, "gradient": gradients, "input": inputs}
        return {f"{what} {at}": x.detach().cpu() for what in found for at, x in enumerate(found[what])}


@tl.backend(_REFERENCE)
def _difference(got: dict[str, Tensor], wanted: dict[str, Tensor], dtype: DType, tolerance: float) -> str | None:
    if got.keys() != wanted.keys():
        return f"gave {', '.join(got)}, not {', '.join(wanted)}"
    for name, a, b in zip(got, got.values(), wanted.values()):
        expected = {tl.float64: dtype, tl.complex128: dtype.to_complex()}.get(b.dtype, b.dtype)
        if (a.shape, a.dtype) != (b.shape, expected):
            return f"{name} is {a._describe()}, not {expected._name} of shape {b._shape}"
        a, b = a.to(b.dtype).flatten(), b.flatten()
        if b.dtype._differentiable:
            finite = b[b.isfinite()].abs()
            typical = float(finite.square().mean().sqrt()) if len(finite) else 0.0
            wrong = ~tl.isclose(a, b, tolerance, tolerance * typical, equal_nan=True)
        else:
            wrong = a != b
        if wrong.any():
            first = f"{a[wrong][0].item():.9g} for {b[wrong][0].item():.9g}"
            return f"{name} is wrong in {int(wrong.sum())} of {len(a)} places, first {first}"
    return None


def _watched(backend: Backend, calls: dict[str, bool], tuned: Collection[str]) -> Backend:
    """A copy with only the ``tuned`` kernels, which notes in ``calls`` those that run and whether tuned."""

    def watch(name: str, caller: Backend, /, *args: Any, **options: Any) -> Any:
        calls.setdefault(name, False)
        for version in backend._tuned.get(name, ()) if name in tuned else ():
            before, calls[name] = calls[name], True  # set first, in case it raises
            if (result := version(caller, *args, **options)) is not NotImplemented:
                return result
            calls[name] = before
        return NotImplemented

    watched = copy.copy(backend)
    watched._tuned = {name: [functools.partial(watch, name)] for name in PORTABLE}
    watched._unconfigured, watched._tuned_from = watched, 0
    return watched


def _attempt(
    case: Case, variant: Variant, backend: Backend, dtype: DType, wanted: dict[str, Tensor], tuned: Collection[str]
) -> tuple[str | None, dict[str, bool]]:
    """What went wrong, if anything, and the kernels that ran."""
    calls: dict[str, bool] = {}
    try:
        got = _run(case, variant, _watched(backend, calls, tuned), dtype)
    except Exception as error:
        return f"{type(error).__name__}: {error}", calls
    return _difference(got, wanted, dtype, case.tolerance or _TOLERANCE[dtype]), calls


@contextlib.contextmanager
def _in_full_precision() -> Iterator[None]:
    """TF32 keeps three digits, so its rounding would hide or pass for a fault."""
    before = cudnn.allow_tf32, cuda.matmul.allow_tf32
    cudnn.allow_tf32 = cuda.matmul.allow_tf32 = False
    try:
        yield
    finally:
        cudnn.allow_tf32, cuda.matmul.allow_tf32 = before


@_in_full_precision()
def check(backend: Backend, cases: Sequence[Case] = CASES, variants: Sequence[Variant] = VARIANTS) -> Report:
    report, names = Report(), kernel_names()
    for case, variant in itertools.product(cases, variants):
        if set(variant) & set(case.without):
            continue
        wanted = _run(case, variant._replace(kind=variant.kind.replace("strided", "plain")), _REFERENCE, tl.float64)
        for dtype in _TOLERANCE:
            attempt = functools.partial(_attempt, case, variant, backend, dtype, wanted)
            fault, calls = attempt(names)
            if fault and f"the backend {backend.name!r} has no " in fault:
                report.families[case.family]["skipped"] += 1
                report.missing.add("no " + fault.partition(" has no ")[2].partition(".")[0])
                continue
            blamed = _culprits(attempt, calls) if fault else []
            report.families[case.family]["failed" if fault else "passed"] += 1
            for name in calls:
                report.kernels[name].update(ran=1, tuned=calls[name], passed=not fault, failed=name in blamed)
            if fault:
                where = f"{case.name} ({variant.size}, {variant.kind}, {dtype._name})"
                report.failures.append(f"{where}: {fault}" + (f" [{', '.join(blamed)}]" if blamed else ""))
    return report


def _culprits(attempt: Any, calls: dict[str, bool]) -> list[str]:
    """The tuned kernels that fail alone. If the portable ones fail too, the fault is in the namespace."""
    tuned = [name for name in calls if calls[name]]
    return [] if attempt(())[0] else [name for name in tuned if attempt((name,))[0]] or tuned


def _versions(backend: Backend) -> Iterator[str]:
    yield f"Python {platform.python_version()}"
    yield f"tensorlite {tl.__version__}"
    modules = [getattr(version, "__module__", "") for versions in backend._tuned.values() for version in versions]
    modules += [getattr(backend.xp, "__name__", ""), backend._array_type.__module__]
    packages = {name.partition(".")[0] for name in modules} | (
        {"numpy", "scipy", "numba", "llvmlite"} & set(sys.modules)
    )
    providers = importlib.metadata.packages_distributions()
    for name in sorted({name for package in packages - {"tensorlite"} for name in providers.get(package, ())}):
        yield f"{name} {importlib.metadata.version(name)}"


def _version_run(backend: Backend, name: str, counts: Counter[str]) -> str:
    if not counts:
        return "not exercised"
    return "tuned" if counts["tuned"] else "portable (the tuned one declined)" if name in backend._tuned else "portable"


def run(backend: Backend) -> int:
    """Print the report, and return the exit status."""
    with warnings.catch_warnings(action="ignore"):
        report = check(backend)
    print(f"Backend {backend.name!r} with {', '.join(_versions(backend))}")
    print(f"\n{'kernel':<28}passed  failed  version")
    for name in kernel_names():
        counts = report.kernels[name]
        print(f"{name:<28}{counts['passed']:>6}{counts['failed']:>8}  {_version_run(backend, name, counts)}")
    print(f"\n{'op family':<28}passed  failed  skipped")
    for name, counts in report.families.items():
        print(f"{name:<28}{counts['passed']:>6}{counts['failed']:>8}{counts['skipped']:>9}")
    total = sum(report.families.values(), Counter[str]())
    why = f" ({', '.join(sorted(report.missing))})" if report.missing else ""
    print("", *(f"FAILED {failure}" for failure in report.failures), sep="\n")
    print(f"{total['passed']} runs passed, {total['failed']} failed, {total['skipped']} skipped{why}")
    return int(total["failed"] > 0 or not total["passed"])
