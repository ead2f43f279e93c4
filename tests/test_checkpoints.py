"""``save`` and ``load`` against PyTorch in both directions, stored files, bad files, and atomic writes."""

import argparse
import collections
import copy
import hashlib
import io
import os
import pickle
import signal
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from reference import assert_same, python, to_numpy, without_a_gpu

import tensorlite as tl

DATA = Path(__file__).with_name("data")
DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
DTYPES += ["complex64", "complex128", "uint16", "uint32", "uint64"]
directions = pytest.mark.parametrize(("A", "B"), [(tl, torch), (torch, tl), (tl, tl)], ids=["out", "in", "own"])
formats = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


def saved(T, value, zipped=True, **options):
    T.save(value, file := io.BytesIO(), _use_new_zipfile_serialization=zipped, **options)
    return file.getvalue()


def passed(A, B, value, zipped=True, **options):
    options |= {"map_location": "cpu"} if B is torch else {}  # it may be a build with no GPU
    return B.load(io.BytesIO(saved(A, value, zipped)), **options)


def described(x):
    """All that a checkpoint keeps of a value, in a form that is equal between the libraries."""
    if isinstance(x, tl.Tensor | torch.Tensor):
        geometry = (x.stride(), x.storage_offset()) if x.numel() > 1 else None
        return type(x).__name__, described(x.dtype), tuple(x.shape), geometry, x.requires_grad, x.tolist()
    if isinstance(x, dict):
        return type(x).__name__, [(key, described(value)) for key, value in x.items()]
    if isinstance(x, list | tuple):
        return type(x).__name__, [described(each) for each in x]
    return repr(x).replace("tensorlite", "torch")


def sample(T):
    """What the files in tests/data hold. Never change it."""
    base = T.arange(24.0).view(2, 3, 4)
    return {
        "views": [base, base[1], base[:, 1:, ::2], base.permute(2, 0, 1), base[0, 0].expand(3, 4), base[1, 2, 3]],
        "dtypes": collections.OrderedDict((name, T.tensor([0, 1, 100]).to(getattr(T, name))) for name in DTYPES[:12]),
        "empty": [T.zeros(0), T.zeros(2, 0, dtype=T.int8), base[2:]],
        "trained": (T.nn.Parameter(T.ones(2)), T.nn.Parameter(T.ones(1), False), T.ones(2, requires_grad=True)),
        "plain": [1, 2**70, 2.5, 1j, "é", b"\xff", bytearray(b"a"), None, True, {3}, collections.Counter("aab")],
        "names": [T.float16, T.Size([2, 3]), T.device("cuda:1"), T.strided],
    }


def flat_sample(T):
    return {name: T.tensor([[0, 1, 100], [3, 4, 5]]).to(getattr(T, name)) for name in sorted(DTYPES[:11])}


@directions
@formats
def test_values_dtypes_strides_and_sharing_survive(A, B, zipped):
    loaded = passed(A, B, sample(A), zipped)
    assert described(loaded) == described(sample(torch))
    base, row, *_, last = loaded["views"]
    row.zero_()
    assert base[1].sum() == 0 and last == 0 and base[0].sum() == 66


@pytest.mark.parametrize("name", ["checkpoint_v1.pt", "checkpoint_v1_legacy.pt", "checkpoint_v1.safetensors"])
def test_stored_files_keep_opening(name):
    expected = (flat_sample if name.endswith("safetensors") else sample)(torch)
    assert described(tl.load(DATA / name)) == described(expected)


def stored_model(T):
    model = T.nn.Sequential(T.nn.Conv1d(2, 3, 2, padding=1), T.nn.BatchNorm1d(3), T.nn.GELU(), T.nn.Linear(5, 2))
    for param in model.parameters():
        param.data.copy_(T.linspace(-1, 1, param.numel()).view_as(param))
    return model.eval()


def test_a_stored_whole_model_keeps_running():
    model, x = tl.load(DATA / "model_v1.pt", weights_only=False), np.float32(np.arange(8).reshape(1, 2, 4))
    assert_same(model(tl.tensor(x)), stored_model(torch)(torch.tensor(x)))


@directions
@pytest.mark.parametrize("dtype", DTYPES[12:])
def test_dtypes_with_no_storage_class(A, B, dtype):
    x = A.tensor([1, 2, 60000], dtype=getattr(A, dtype))
    assert described(passed(A, B, [x, x[1:]])) == described([x, x[1:]])


def test_every_backend_saves_and_is_a_map_location(backend):
    base = tl.arange(12.0).view(3, 4)
    theirs = passed(tl, torch, [base, base.t()[1], base.t() * 1])
    assert [x.tolist() for x in theirs] == [base.tolist(), [1, 5, 9], base.t().tolist()]
    whole, column, _ = passed(torch, tl, theirs, map_location=backend)
    column.zero_()
    assert whole.backend.name == backend.name and whole[:, :2].tolist() == [[0, 0], [4, 0], [8, 0]]


def test_memory_in_any_layout_is_saved_as_users_see_it(backend):
    x, weight = np.random.default_rng(0).random((2, 2, 16, 5, 5), np.float32)
    out = tl.nn.functional.conv2d(tl.tensor(x), tl.tensor(weight[..., :3, :3]))
    array = np.arange(24.0).reshape(4, 6)
    flipped = tl.from_numpy(array[::-1, ::2])
    values = [out, tl.tensor(x).to(memory_format=tl.channels_last), flipped, flipped[::-1], tl.from_numpy(array[1:, 2])]
    loaded = passed(tl, torch, values)
    assert_same(values, loaded)
    assert loaded[0].is_contiguous() and loaded[1].is_contiguous(memory_format=torch.channels_last)


def test_pytorchs_lazy_conjugates_are_applied():
    z = torch.tensor([1 + 2j, 3 - 1j])
    assert_same(passed(torch, tl, [z.conj(), z]), [z.conj(), z])
    assert passed(torch, tl, z.conj().imag).tolist() == [-2, 1]


@directions
def test_attributes_and_identity_survive(A, B):
    x, param = A.ones(2), A.nn.Parameter(A.ones(2))
    x.note, param.tag = "a", 3
    state = collections.OrderedDict(x=x, again=x, param=param, version=str(A.__version__))
    state._metadata = {"": {"version": 2}}
    loaded = passed(A, B, state)
    assert loaded["x"] is loaded["again"] and (loaded["x"].note, loaded["param"].tag) == ("a", 3)
    assert loaded._metadata == state._metadata and passed(tl, torch, tl.__version__) == tl.__version__


def test_a_buffer_loads_without_trusting_the_file():
    loaded = passed(tl, tl, tl.nn.Buffer(tl.ones(1), persistent=False))
    assert (type(loaded), loaded.tolist(), loaded.persistent) == (tl.nn.Buffer, [1], False)


@directions
@pytest.mark.parametrize("name", ["SGD", "AdamW", "RMSprop"])
def test_training_resumes_in_the_other_library(A, B, name):
    def build(T):
        model = stored_model(T).train().double()
        optimizer = getattr(T.optim, name)(model.parameters(), 0.01, **({} if name == "AdamW" else {"momentum": 0.9}))
        return model, optimizer, T.optim.lr_scheduler.MultiStepLR(optimizer, [2, 4])

    def train(T, model, optimizer, scheduler):
        x = T.arange(24.0).double().view(3, 2, 4).sin()
        for _ in range(3):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()
            scheduler.step()
        return to_numpy(model(x))

    first, second = build(A), build(B)
    train(A, *first)
    for part, state in zip(second, passed(A, B, [part.state_dict() for part in first])):
        part.load_state_dict(state)
    np.testing.assert_allclose(train(B, *second), train(A, *first), rtol=1e-7)


LAYERS = {
    "conv": lambda nn: nn.Conv2d(4, 4, 3, 2, 1, groups=2),
    "reflect": lambda nn: nn.Conv2d(4, 4, 3, 2, 1, padding_mode="reflect"),
    "conv same": lambda nn: nn.Conv2d(4, 2, 3, padding="same", dilation=2, bias=False),
    "transposed": lambda nn: nn.ConvTranspose2d(4, 2, 3, 2, 1, 1),
    "norms": lambda nn: nn.Sequential(nn.BatchNorm2d(4, 0.1), nn.GroupNorm(2, 4), nn.LayerNorm(6), nn.RMSNorm(6)),
    "pools": lambda nn: nn.Sequential(nn.MaxPool2d(2, 1), nn.AvgPool2d(2, ceil_mode=True), nn.AdaptiveAvgPool2d(2)),
    "activations": lambda nn: nn.Sequential(nn.LeakyReLU(0.3), nn.PReLU(4), nn.GELU("tanh"), nn.ReLU6(), nn.Softmax(1)),
    "shapes": lambda nn: nn.Sequential(nn.Upsample(scale_factor=2), nn.ZeroPad2d(1), nn.Dropout(), nn.Flatten(2)),
    "lstm": lambda nn: nn.Sequential(nn.Flatten(2), nn.LSTM(36, 3, 2, batch_first=True, bidirectional=True)),
    "transformer": lambda nn: nn.Sequential(nn.Flatten(2), nn.TransformerEncoderLayer(36, 2, 8, activation="gelu")),
}


@directions
@pytest.mark.parametrize("name", LAYERS)
def test_whole_modules_run_in_the_other_library(A, B, name):
    model, x = LAYERS[name](A.nn).eval(), np.random.default_rng(0).normal(size=(2, 4, 6, 6)).astype(np.float32)
    if B is torch and name == "lstm":  # the manual's limit: PyTorch wants private attributes of its own
        with pytest.raises(AttributeError, match="no attribute '_"):
            passed(A, B, model, weights_only=False)(B.tensor(x))
        return
    loaded = passed(A, B, model, weights_only=False)
    assert isinstance(loaded, B.nn.Module)
    np.testing.assert_allclose(to_numpy(loaded(B.tensor(x))[0]), to_numpy(model(A.tensor(x))[0]), atol=1e-5)


def doubled(module, args, output):
    return output * 2


def test_hooks_of_whole_modules_are_never_skipped():
    ours, theirs = tl.nn.Identity(), torch.nn.Identity()
    ours.register_forward_hook(doubled)
    theirs.register_forward_hook(doubled)
    assert passed(tl, tl, ours, weights_only=False)(1) == copy.deepcopy(ours)(1) == 2
    assert passed(torch, tl, theirs, weights_only=False)(1) == 2
    theirs.register_forward_hook(doubled, always_call=True)
    with pytest.raises(NotImplementedError, match="hooks"):
        passed(torch, tl, theirs, weights_only=False)
    with pytest.raises(AttributeError, match="hooks"):
        passed(tl, torch, ours, weights_only=False)(1)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@formats
def test_every_pickle_protocol(protocol, zipped):
    for A, B in [(tl, torch), (torch, tl)]:
        loaded = B.load(io.BytesIO(saved(A, sample(A), zipped, pickle_protocol=protocol)), weights_only=B is tl)
        assert described(loaded) == described(sample(torch))


def test_legacy_checkpoints_can_follow_one_another_and_zip_ones_say_that_they_cannot():
    file = io.BytesIO(saved(torch, torch.ones(1), False) + saved(torch, torch.zeros(2), False))
    assert [tl.load(file).tolist(), tl.load(file).tolist()] == [[1], [0, 0]]
    first, second = saved(tl, tl.ones(1)), saved(tl, tl.zeros(2))
    with pytest.raises(RuntimeError, match="several zip archives"):
        tl.load(file := io.BytesIO(first + second))
    file.seek(len(first))
    assert tl.load(file).tolist() == [0, 0]


@directions
def test_mapped_files_are_never_written(A, B, tmp_path):
    A.save(sample(A), path := tmp_path / "é x.pt")
    before, loaded = path.read_bytes(), B.load(path, mmap=True)
    assert described(loaded) == described(sample(torch))
    loaded["views"][0].zero_()
    assert path.read_bytes() == before and loaded["views"][1].sum() == 0


def rewritten(data, change=lambda name, record: record, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file := io.BytesIO(), "w", compression) as new:
        for name in old.namelist():
            if (record := change(name, old.read(name))) is not None:
                new.writestr(name, record)
    return file.getvalue()


def with_pickle(data, old, new):
    return rewritten(data, lambda name, record: record.replace(old, new) if name.endswith(".pkl") else record)


def test_a_checkpoint_that_was_unpacked_and_zipped_again_loads(tmp_path):
    (path := tmp_path / "a.zip").write_bytes(rewritten(saved(torch, sample(torch)), compression=zipfile.ZIP_DEFLATED))
    assert described(tl.load(path)) == described(tl.load(path, mmap=True)) == described(sample(torch))


@without_a_gpu
def test_map_location_brings_gpu_checkpoints_to_the_cpu():
    data = with_pickle(saved(torch, torch.arange(3)), b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:1")
    seen = []
    for place in ("cpu", tl.device("cpu"), {"cuda:1": "cpu"}, lambda storage, where: seen.append(where) or storage):
        assert tl.load(io.BytesIO(data), place).tolist() == [0, 1, 2]
    assert seen == ["cuda:1"]
    for place in (None, {"cuda:0": "cpu"}, lambda storage, where: None):
        with pytest.raises(RuntimeError, match=r"saved on 'cuda:1'.*map_location='cpu'"):
            tl.load(io.BytesIO(data), place)
    with pytest.raises(TypeError, match="device"):
        tl.load(io.BytesIO(data), 1.5)


# safetensors


def test_safetensors_in_both_directions(tmp_path, backend):
    names = [name for name in DTYPES if name != "complex128" and getattr(tl, name) in backend._native]

    def tensors(T):
        base = T.arange(6.0).view(2, 3)
        odd = {"scalar": T.tensor(2.5), "empty": T.zeros(0, 3), "t": base.t(), "tied": base[1], "é": base.t()[0]}
        return odd | {name: base.to(getattr(T, name)) for name in names}

    tl.save(tensors(tl), ours := tmp_path / "ours.safetensors")
    expected = {name: x.clone(memory_format=torch.contiguous_format) for name, x in sorted(tensors(torch).items())}
    assert described(dict(sorted(safetensors.torch.load_file(ours).items()))) == described(expected)
    safetensors.torch.save_file(expected, theirs := tmp_path / "no suffix", {"note": "x"})
    for source in (theirs, io.BytesIO(theirs.read_bytes())):
        assert described(loaded := tl.load(source)) == described(expected)
    assert loaded["t"].add_(1).sum() == 21 and tl.load(theirs, backend)["t"].device == backend.device


@pytest.mark.parametrize("value", [[1], {"epoch": 3}, {1: tl.ones(1)}, {"z": tl.ones(1, dtype=tl.complex128)}])
def test_safetensors_refuses_what_it_cannot_hold(tmp_path, value):
    with pytest.raises(ValueError, match="safetensors"):
        tl.save(value, tmp_path / "a.safetensors")
    assert not list(tmp_path.iterdir())


# Safety


class Touches:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@formats
def test_no_code_runs_unless_asked(tmp_path, zipped):
    data = saved(torch, [torch.ones(1), Touches(mark := tmp_path / "ran")], zipped)
    for options in ({}, {"weights_only": True}, {"weights_only": None}):
        with pytest.raises(pickle.UnpicklingError, match=r"mkdir.*weights_only=False"):
            tl.load(io.BytesIO(data), **options)
    with pytest.raises(RuntimeError, match="weights_only=False"):
        tl.load(io.BytesIO(data), pickle_module=pickle)
    assert tl.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(data)) == [f"{os.name}.mkdir"]
    assert not mark.exists()
    tl.load(io.BytesIO(data), weights_only=False)
    assert mark.exists()


@formats
def test_safe_globals_allow_classes_for_a_block(zipped):
    value = [argparse.Namespace(lr=0.1), torch.nn.Linear(2, 1)]
    with tl.serialization.safe_globals([argparse.Namespace, tl.nn.Linear]):
        options, layer = passed(torch, tl, value, zipped)
    assert options.lr == 0.1 and layer.weight.tolist() == value[1].weight.tolist()
    with pytest.raises(pickle.UnpicklingError, match="Namespace"):
        passed(torch, tl, value, zipped)
    value = {"score": np.float64(0.5), "array": np.arange(3), "x": torch.ones(1)}
    assert passed(torch, tl, value, zipped, weights_only=False)["array"].tolist() == [0, 1, 2]


def test_a_file_cannot_change_shared_objects():
    program = b"\x80\x02ctorch\nfloat32\nN}X\x08\0\0\0itemsizeK\x01s\x86b."  # sets float32.itemsize
    data = rewritten(saved(tl, None), lambda name, record: program if name.endswith(".pkl") else record)
    with pytest.raises(pickle.UnpicklingError, match="sets attributes"):
        tl.load(io.BytesIO(data))
    assert tl.float32.itemsize == 4


# Bad files


def whole_files():
    value = {"a": torch.ones(9), "b": torch.arange(5)}
    return {"zip": saved(torch, value), "old": saved(torch, value, False), "safe": safetensors.torch.save(value)}


@pytest.mark.parametrize("kind", ["zip", "old", "safe"])
def test_a_file_cut_anywhere_says_so(kind):
    data = whole_files()[kind]
    for size in range(9 if kind == "safe" else 0, len(data)):  # 8 bytes alone do not show that format
        with pytest.raises((RuntimeError, EOFError), match="cut short"):
            tl.load(io.BytesIO(data[:size]))


@pytest.mark.parametrize("kind", ["zip", "old", "safe"])
def test_a_changed_byte_gives_a_load_error_and_in_a_zip_never_another_number(kind):
    data = whole_files()[kind]
    expected = described(tl.load(io.BytesIO(data)))
    for at in range(len(data)):
        try:
            loaded = tl.load(io.BytesIO(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]))
        except (RuntimeError, pickle.UnpicklingError):
            continue
        assert kind != "zip" or described(loaded) == expected


def npz():
    np.savez(file := io.BytesIO(), a=[1])
    return file.getvalue()


NOT_CHECKPOINTS = {
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 46807446\n",
    "HTML": b"\xef\xbb\xbf\n<!DOCTYPE html><html><title>404</title></html>",
    "starts b'Entry not found": b"Entry not found",
    'starts b\'{"error"': b'{"error": {"code": 401}}',
    "plain pickle": pickle.dumps({"a": 1}),
    "gzip": b"\x1f\x8b\x08" + bytes(20),
    "no data.pkl": npz(),
}


@pytest.mark.parametrize("message", NOT_CHECKPOINTS)
@pytest.mark.parametrize("name", ["model.pt", "model.safetensors"])
def test_other_files_are_named_for_what_they_are(tmp_path, name, message):
    (tmp_path / name).write_bytes(NOT_CHECKPOINTS[message])
    for weights_only in (True, False):
        with pytest.raises(RuntimeError, match=f"{name}' is not a checkpoint.*{message}"):
            tl.load(tmp_path / name, weights_only=weights_only)


def overclaiming():
    zipped, legacy = (saved(torch, torch.ones(77), zipped) for zipped in (True, False))
    huge, directory = b"\x8a\x06" + (1 << 44).to_bytes(6, "little"), zipped.index(b"PK\x01\x02")
    header = b'{"a":{"dtype":"U8","shape":[1099511627776],"data_offsets":[0,1099511627776]}}'
    yield with_pickle(zipped, b"KMt", huge + b"t")  # the storage's length
    yield with_pickle(zipped, b"KM\x85", huge + b"\x85")  # the shape
    yield with_pickle(zipped, b"K\x01\x85", b"K\x02\x85")  # the stride
    yield with_pickle(zipped, b"QK\x00", b"QK\x01")  # the offset
    yield rewritten(zipped, lambda name, record: record[:-1] if name.endswith("data/0") else record)
    yield rewritten(zipped, lambda name, record: None if name.endswith("data/0") else record)
    yield zipped[: directory + 24] + struct.pack("<I", 1 << 31) + zipped[directory + 28 :]  # a record's size
    yield legacy.replace(struct.pack("<Q", 77), struct.pack("<Q", 1 << 44))
    yield struct.pack("<Q", len(header)) + header + bytes(8)


@pytest.mark.parametrize("weights_only", [True, False])
def test_files_that_claim_more_than_they_hold(weights_only):
    for data in overclaiming():
        with pytest.raises(RuntimeError, match="claims more data than it holds"):
            tl.load(io.BytesIO(data), weights_only=weights_only)


def test_what_only_pytorch_has_is_named():
    with pytest.raises(RuntimeError, match="tensorlite does not have"):
        passed(torch, tl, torch.ones(1).to(torch.float8_e5m2fnuz))
    with zipfile.ZipFile(file := io.BytesIO(saved(tl, None)), "a") as archive:
        archive.writestr("archive/constants.pkl", b"")
    with pytest.raises(RuntimeError, match="TorchScript"):
        tl.load(io.BytesIO(file.getvalue()))


def test_bad_arguments(tmp_path):
    tl.save(1, file := io.BytesIO())
    for call, error, message in [
        (lambda: tl.load(file), EOFError, r"seek\(0\)"),
        (lambda: tl.load(tmp_path / "absent.pt"), FileNotFoundError, "absent"),
        (lambda: tl.load(file, mmap=True), ValueError, "path"),
        (lambda: tl.save("a.pt", {}), AttributeError, "path or a file"),
        (lambda: tl.save(1, io.StringIO()), TypeError, "binary"),
        (lambda: tl.save(1, tmp_path / "absent" / "a.pt"), RuntimeError, "parent directory"),
    ]:
        with pytest.raises(error, match=message):
            call()


# Atomic writes


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors"])
@pytest.mark.parametrize("killed", [False, True])
def test_a_write_that_fails_or_is_killed_half_way_keeps_the_previous_file(tmp_path, name, killed):
    tl.save({"x": tl.ones(2)}, path := tmp_path / name)
    program = f"""
        import resource, signal, safetensors.numpy, tensorlite as tl
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if {killed} else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        tl.save(dict(x=tl.zeros(9000)), {str(path)!r})
    """
    process = python(program, PYTHONDONTWRITEBYTECODE="1")
    _, err = process.communicate(timeout=300)
    assert process.returncode == -signal.SIGXFSZ if killed else "too large" in err
    assert tl.load(path)["x"].tolist() == [1, 1]
    assert list(tmp_path.iterdir()) == [path] or (killed and not hasattr(os, "O_TMPFILE"))


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors"])
def test_saving_keeps_modes_and_links(tmp_path, name):
    (plain := tmp_path / "plain").touch()
    tl.save({"x": tl.ones(1)}, path := tmp_path / name)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    (link := tmp_path / f"latest {name}").symlink_to(path)
    tl.save({"x": tl.zeros(1)}, link)
    assert link.is_symlink() and tl.load(path)["x"] == 0 and path.stat().st_mode & 0o777 == 0o640


def test_hub_downloads_once_and_checks_the_hash(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    assert tl.hub.get_dir() == torch.hub.get_dir()
    data = saved(torch, torch.ones(5000))
    good, bad = (tmp_path / f"m-{digits}.pt" for digits in (hashlib.sha256(data).hexdigest()[:8], "00000000"))
    for path in (good, bad):
        path.write_bytes(data)
    with pytest.raises(RuntimeError, match="invalid hash"):
        tl.hub.load_state_dict_from_url(bad.as_uri(), check_hash=True)
    assert tl.utils.model_zoo.load_url(good.as_uri(), check_hash=True).sum() == 5000
    good.unlink()
    assert tl.hub.load_state_dict_from_url(good.as_uri()).sum() == 5000
    assert os.listdir(tmp_path / "hub" / "checkpoints") == [good.name]
