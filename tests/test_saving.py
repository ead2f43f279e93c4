"""Saving over files that can be reached in other ways, to files that take little, and the variables of ``load``."""

import argparse
import errno
import io
import os
import shutil
import signal
import tempfile

import pytest
import safetensors.torch
import torch
from reference import assert_same, python

import tensorlite as tl
from tensorlite.serialization import _replacing


@pytest.fixture(params=["unnamed drafts", "named drafts"])
def folder(request, monkeypatch, tmp_path):
    if request.param == "named drafts":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    return tmp_path


def names(folder):
    return sorted(os.listdir(folder))


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
def test_open_files_and_hard_links_get_each_new_version(folder, suffix):
    tl.save({"x": tl.ones(1)}, path := folder / f"a{suffix}")
    os.link(path, link := folder / "link")
    with tempfile.NamedTemporaryFile(dir=folder, suffix=suffix, buffering=0) as file:
        for size in (3, 50_000, 2):
            tl.save({"x": tl.arange(size)}, file.name)
            tl.save({"x": tl.arange(size)}, path)
            file.seek(0)
            assert tl.load(file)["x"].tolist() == tl.load(link)["x"].tolist() == list(range(size))
    assert path.samefile(link) and names(folder) == [path.name, "link"]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="it needs paths for descriptors")
def test_a_file_with_no_name_is_saved_through_its_descriptor(tmp_path):
    with tempfile.TemporaryFile(dir=tmp_path) as file:
        tl.save([1], f"/proc/self/fd/{file.fileno()}")
        assert tl.load(file) == [1] and not names(tmp_path)


def test_tensors_mapped_from_a_linked_file_keep_their_values(folder):
    tl.save(tl.ones(50_000), path := folder / "a.pt")
    os.link(path, folder / "link")
    mapped = tl.load(path, mmap=True)
    tl.save(mapped[:5] * 2, path)
    assert mapped.sum() == 50_000 and tl.load(path).sum() == 10


def refuse(code):
    def fail(*args, **kwargs):
        raise OSError(code, os.strerror(code))

    return fail


def test_a_file_that_cannot_be_replaced_is_overwritten_unless_the_disk_is_full(folder, monkeypatch):
    tl.save([1], path := folder / "a.pt")
    monkeypatch.setattr(os, "replace", refuse(errno.EBUSY))
    tl.save([2], path)
    monkeypatch.setattr(shutil, "copyfileobj", lambda new, old: (old.write(new.read(99)), refuse(errno.ENOSPC)()))
    with pytest.raises(OSError, match="No space"):
        tl.save(tl.ones(1000), path)
    assert tl.load(path) == [2] and names(folder) == ["a.pt"]


def test_a_kill_while_a_link_is_rewritten_leaves_the_path_whole_and_a_later_save_tidies_up(tmp_path):
    tl.save([1], path := tmp_path / "a.pt")
    os.link(path, tmp_path / "link")
    program = f"""
        import os, shutil, signal, tensorlite as tl
        shutil.copyfileobj = lambda new, old: (old.write(b"junk"), old.flush(), os.kill(os.getpid(), signal.SIGKILL))
        tl.save([2], {str(path)!r})
    """
    process = python(program)
    process.communicate(timeout=300)
    assert process.returncode == -signal.SIGKILL and tl.load(path) == [2] and len(names(tmp_path)) == 3
    with _replacing._spare_name(str(tmp_path)) as in_use:
        open(in_use, "x").close()
        tl.save([3], tmp_path / "b.pt")
        assert names(tmp_path) == [os.path.basename(in_use), "a.pt", "b.pt", "link"]


class Sips(io.RawIOBase):
    def __init__(self, room):
        self.data, self.room = bytearray(), room

    def write(self, data):
        self.data += (taken := bytes(data)[: min(7, self.room - len(self.data))])
        return len(taken)


@pytest.mark.parametrize("zipped", [True, False])
def test_short_writes_are_finished_or_reported(zipped):
    tl.save(tl.arange(100), file := Sips(10**6), _use_new_zipfile_serialization=zipped)
    assert torch.load(io.BytesIO(file.data)).tolist() == list(range(100))
    with pytest.raises(OSError, match="takes no more"):
        tl.save(tl.arange(100), Sips(len(file.data) - 1), _use_new_zipfile_serialization=zipped)


def test_safetensors_of_every_width_and_shape_are_read_by_the_package(tmp_path):
    def tensors(T):
        odd = {"é": T.ones(3, dtype=T.bool), "b": T.ones(()).double(), "none": T.ones(0, 2), "c": T.ones(1).bfloat16()}
        return odd | {"t": T.arange(6.0).view(2, 3).t(), "wide": T.arange(2).expand(3, 2)}

    tl.save(ours := tensors(tl), path := tmp_path / "a.safetensors")
    loaded = safetensors.torch.load_file(path)
    assert_same(list(ours.values()), [loaded[name] for name in ours])


@pytest.mark.filterwarnings("ignore:.*TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD")
@pytest.mark.parametrize(("safe", "trusting"), [("0", "0"), ("1", "0"), ("", "Yes"), ("true", "y")])
@pytest.mark.parametrize("weights_only", [None, True, False])
def test_variables_decide_whether_a_file_is_trusted(tmp_path, monkeypatch, safe, trusting, weights_only):
    def outcome(T):
        try:
            return T.load(tmp_path / "a.pt", weights_only=weights_only)
        except Exception as error:
            return "contradiction" if type(error) is RuntimeError else "refused"

    tl.save(argparse.Namespace(a=1), tmp_path / "a.pt")
    monkeypatch.setenv("TORCH_FORCE_WEIGHTS_ONLY_LOAD", safe)
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", trusting)
    assert outcome(tl) == outcome(torch)
