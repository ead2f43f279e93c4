"""The names that only have to exist."""

import enum
import importlib
import importlib.util
import inspect
import pickle
import subprocess
import sys

import pytest

import tensorlite as tl
from tensorlite import _placeholders
from tensorlite._placeholders.table import TABLE


def module_of(library, path):
    return importlib.import_module(f"{library}.{path}".rstrip("."))


@pytest.mark.filterwarnings("ignore")  # PyTorch deprecates some of these paths
@pytest.mark.parametrize("path", TABLE)
def test_each_is_pytorchs_name_for_the_same_kind_of_thing_and_hides_nothing_real(path):
    ours, theirs = module_of("tensorlite", path), module_of("torch", path)
    for name, placeholder in _placeholders.members(ours.__name__).items():
        assert getattr(ours, name) is placeholder
        original = getattr(theirs, name)
        if isinstance(placeholder, enum.EnumType):
            assert placeholder.__members__.keys() <= original.__members__.keys()
            if isinstance(original, enum.EnumType):  # libraries also choose these by number
                assert [each.value for each in placeholder] == [original[each.name].value for each in placeholder]
        elif name in TABLE[path].constants:
            assert placeholder == original
        elif name not in TABLE[path].decorators:
            assert inspect.isclass(placeholder) == inspect.isclass(original), name


@pytest.mark.parametrize("path", TABLE)
def test_real_work_raises_an_error_that_names_it(path):
    for name in f"{TABLE[path].classes} {TABLE[path].functions}".split():
        with pytest.raises(NotImplementedError, match=rf"torch\.[\w.]*{name} is not supported.*tensorlite"):
            getattr(module_of("tensorlite", path), name)(tl.ones(1))


def test_classes_serve_as_bases_and_in_isinstance():
    from tensorlite.distributed.fsdp import FullyShardedDataParallel, ShardingStrategy
    from tensorlite.distributed.tensor import DTensor, Replicate, Shard

    class Mine(tl.nn.Module, FullyShardedDataParallel):
        pass

    with pytest.raises(NotImplementedError, match="FullyShardedDataParallel, the base of Mine"):
        Mine()
    assert not isinstance(tl.ones(1), DTensor | tl.distributed.rpc.RRef[int])
    assert tl.distributed.fsdp.fully_sharded_data_parallel.FullyShardedDataParallel is FullyShardedDataParallel
    assert Shard(0) == Shard(0) and Shard(0) not in (Shard(1), Replicate())
    assert pickle.loads(pickle.dumps(ShardingStrategy.NO_SHARD)) is ShardingStrategy.NO_SHARD


def test_what_the_table_does_not_list_is_absent():
    assert importlib.util.find_spec("torch.distributed.pipelining")
    assert importlib.util.find_spec("tensorlite.distributed.pipelining") is None
    for owner in (tl, tl._C, tl.distributed, tl.distributed.fsdp, tl.distributed.tensor.DTensor, tl.ao, tl._dynamo):
        assert not hasattr(owner, "anything")


def test_importing_the_library_loads_none_of_this():
    code = "import sys, tensorlite.nn; print([m for m in sys.modules if '_placeholders' in m or m.endswith('.alias')])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
