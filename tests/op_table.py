"""What the tables in ``op_tables/`` are made of. ``test_ops.py`` runs each row against PyTorch, on every backend.

A row's function takes the library and then tensors. In a sample, a shape stands for random values, and an array for
itself. Floating-point inputs are converted to each dtype under test and differentiated; others stay as they are.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf, nan
from pathlib import Path

from numpy import array as A

FLOATS = ("float32", "float64", "float16", "bfloat16")
INEXACT = (*FLOATS, "complex64", "complex128")
INTEGERS = ("int64", "int32", "int8", "uint8")
REAL = (*FLOATS, *INTEGERS)
NUMBERS = (*INEXACT, *INTEGERS)
EVERY = (*NUMBERS, "bool")


@dataclass
class Case:
    name: str
    call: Callable
    samples: list
    dtypes: tuple = FLOATS
    domain: tuple = (-2, 2)
    edges: list = field(default_factory=list)  # samples for values in float32 alone: NaN, infinities, extremes
    errors: list = field(default_factory=list)  # samples that PyTorch refuses; our message has the name's first word
    forms: bool = False  # whether the in-place and out= forms are tested too, under the case's name
    elementwise: bool = False  # each element is judged alone, and gradients are compared at special values too
    cancels_from: int = 3  # the first order of derivative (0 is the value) in which PyTorch subtracts near equals
    undefined_at: tuple = ()  # the special values at which PyTorch's own answer is noise, or wrong


SPECIAL = A([nan, inf, -inf, 0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 1e30, -1e30, 1e-30, 100.0, -100.0])
SMALL = A([1e-12, -1e-9, 1e-7, -1e-5, 1e-4, -1e-3, 1e-2])
ONE = [[(3, 4)], [()], [(0, 2)]]
TWO = [[(3, 4), (3, 4)], [(2, 1, 3), (4, 1)], [(), (3,)], [(0, 3), (1, 3)], [(), ()]]
CUBE = [[(2, 3, 4)]]
MASK = A([[True, False, True, True], [False, False, True, False], [True, True, False, False]])
TIES = A([[1.0, 3.0, 3.0, 0.0], [2.0, 2.0, 2.0, 2.0], [0.0, -1.0, 0.0, -1.0]])
NANS = A([[1.0, nan, 3.0, nan], [-inf, -inf, 0.0, inf], [2.0, 1.0, 0.0, nan]])


def F(T):
    return T.nn.functional


def named(name):
    return lambda T, *args, **options: getattr(T, name)(*args, **options)


def each(*args, **rest):
    """A row whose results are elementwise."""
    return Case(*args, elementwise=True, **rest)


def unary(name, dtypes=EVERY, forms=True, **rest):
    return Case(name, named(name), ONE, dtypes, edges=[[SPECIAL], [SMALL]], forms=forms, elementwise=True, **rest)


def binary(name, dtypes, forms=True, **rest):
    rest.setdefault("edges", [[SPECIAL[:, None], SPECIAL]])
    return Case(name, named(name), TWO, dtypes, errors=[[(3,), (4,)]], forms=forms, elementwise=True, **rest)


def assigned(x, index, value):
    x = x.clone()
    x[index] = value
    return x


def all_cases():
    tables = sorted((Path(__file__).parent / "op_tables").glob("*.py"))
    return [(path.stem, case) for path in tables for case in importlib.import_module(f"op_tables.{path.stem}").CASES]
