"""Every public argument takes effect, raises, or is named in a docstring that says why it does nothing."""

import dis
import importlib
import inspect
import pkgutil
import re

import pytest
import torch

import tensorlite as tl

READ_ELSEWHERE = ("self", "cls", "input", "async_op")  # a method's receiver, and what a decorator takes care of


def public_modules(package):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", ())):
        if found.name in ("_import_paths", "_api") or not found.name.startswith("_"):
            yield from public_modules(importlib.import_module(f"{package.__name__}.{found.name}"))


def public_functions():
    """Each function, with its documentation. An override takes its arguments from its base class, so is left out."""
    for module in public_modules(tl):
        for name in getattr(module, "__all__", dir(module)):
            value = None if name.startswith("_") else getattr(module, name)
            if not inspect.isclass(value):
                yield value, getattr(value, "__doc__", None)
                continue
            for cls in value.__mro__:
                for key, method in vars(cls).items():
                    is_new = not key.startswith("_") and not any(hasattr(base, key) for base in cls.__mro__[1:])
                    if is_new or key == "__init__":
                        method = getattr(method, "__func__", method)
                        yield method, f"{method.__doc__} {cls.__doc__}"


def ignored_arguments(function, documentation):
    code = function.__code__
    steps = list(dis.get_instructions(code))
    if "locals" in code.co_names or not any(step.opname.startswith("RETURN") for step in steps):  # it only raises
        return []
    loaded = [step.argval for step in steps if "LOAD_FAST" in step.opname]
    used = {name for each in loaded for name in (each if isinstance(each, tuple) else [each])} | {*code.co_cellvars}
    excused = {*READ_ELSEWHERE, *re.findall(r"``\**(\w+)", documentation or "")}
    return [name for name in inspect.signature(function).parameters if name not in used | excused and name[0] != "_"]


def test_no_argument_is_silently_ignored():
    found, checked = {}, set()
    for value, documentation in public_functions():
        function = inspect.unwrap(value) if inspect.isfunction(value) else None
        if inspect.isfunction(function) and function.__globals__["__name__"].startswith("tensorlite"):
            checked.add(function)
            if names := ignored_arguments(function, documentation):
                found[f"{function.__globals__['__name__']}.{function.__qualname__}"] = names
    found = {place: names for place, names in found.items() if ".graph.Node." not in place}
    assert found == {} and len(checked) > 1000


def test_the_check_sees_an_ignored_argument():
    def function(used, captured, hinted, ignored, **swallowed):
        return used, lambda: captured

    assert ignored_arguments(function, "``hinted`` is a hint.") == ["ignored", "swallowed"]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"fulgraph": True}, TypeError),
        ({"mode": "max_autotune"}, RuntimeError),
        ({"backend": "inducter"}, RuntimeError),
        ({"mode": "default", "options": {}}, RuntimeError),
    ],
)
def test_compile_refuses_misspelt_options(options, error):
    for refuse in (lambda: tl.compile(tl.relu, **options), lambda: tl.nn.ReLU().compile(**options)):
        with pytest.raises(error):
            refuse()


@pytest.mark.parametrize("name", ["compile", "jit.trace"])
def test_hints_have_pytorchs_names(name):
    ours, theirs = (inspect.signature(eval(f"T.{name}", {"T": T})).parameters for T in (tl, torch))
    assert list(ours) == list(theirs)


def test_a_module_passes_non_blocking_on(monkeypatch):
    seen, layer = [], tl.nn.PReLU()
    monkeypatch.setattr(tl.Tensor, "to", lambda x, **options: (seen.append(options["non_blocking"]), x)[1])
    layer.to("cpu", non_blocking=True).to("cpu", tl.float32, True).to("cpu")
    assert seen == [True, True, False]
