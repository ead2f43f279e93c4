"""``python -m tensorlite run``, and programs that are written for PyTorch."""

import os
import pickle
import subprocess
import sys
import textwrap

import pytest
import safetensors.torch
import torch


@pytest.fixture
def run(tmp_path):
    """Writes the files that are named, and runs the command beside them."""

    def run(*arguments, status=0, **files):
        for name, text in files.items():
            (path := tmp_path / f"{name}.py").parent.mkdir(exist_ok=True)
            path.write_text(textwrap.dedent(text))
        command = [sys.executable, "-m", "tensorlite", "run", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == status, done.stderr
        return done

    return run


def test_a_script_sees_what_python_would_show_it(run, tmp_path):
    script = """
        import atexit, os, sys, beside
        print(__name__, os.path.abspath(__file__), sys.argv, sys.path[0], beside.__name__)
        atexit.register(lambda: print(vars(sys.modules["__main__"]) is globals()))
        sys.exit(7)
    """
    arguments = [os.path.join("é x", "train.py"), "--backend", "a b", "-m", "--", "-h", ""]
    done = run(*arguments, status=7, **{"é x/train": script, "é x/beside": ""})
    expected = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == expected.stdout and "True" in done.stdout


def test_children_of_every_kind_get_the_names_and_the_backend(run):
    module = """
        import subprocess, sys, torch, torch.multiprocessing as mp

        def report(index=0):
            print(torch.__name__, torch.get_backend().name, flush=True)

        if __name__ == "__main__":
            report()
            for method in ("spawn", "fork"):
                mp.start_processes(report, start_method=method)
            subprocess.run([sys.executable, "-c", "import tool.main; tool.main.report()"], check=True)
            print(sys.argv[1:])
    """
    done = run("--backend", "numpy", "-m", "tool.main", "-x", **{"tool/main": module})
    assert done.stdout == "tensorlite numpy\n" * 4 + "['-x']\n"


def test_errors_show_only_the_program(run):
    done = run("--backend", "absent", "a.py", status=2, a="print('started')")
    assert not done.stdout and "available are numba, numpy" in done.stderr
    assert "can't open file 'b.py'" in run("b.py", status=2).stderr
    err = run("c.py", status=1, c="import torch.package").stderr
    assert err.count("File") == 1 and "does not support" in err


@pytest.mark.parametrize(
    ("statement", "part"),
    [
        ("import torch.package", "torch.package"),
        ("from torch.nn import Absent", "torch.nn.Absent"),
        ("torch.nn.functional.absent", "torch.nn.functional.absent"),
        ("torch.ones(1).absent", "torch.Tensor.absent"),
        ("torch.distributed.fsdp.fully_shard(None)", "torch.distributed.fsdp.fully_shard"),
        ("torch.nn.Linear(1, 1).absent", None),
        ("import os.absent", None),
    ],
)
def test_the_last_line_names_a_missing_part_that_a_library_has_hidden(run, statement, part):
    script = f"""
        import torch
        try:
            {statement}
        except Exception:
            raise RuntimeError("Are this object's requirements defined correctly?") from None
    """
    last = run("a.py", status=1, a=script).stderr.splitlines()[-1]
    assert last.startswith("RuntimeError") if part is None else part in last and "torch is tensorlite" in last


def test_the_metadata_answers_for_torch_before_it_is_imported(run):
    script = """
        from importlib import metadata
        version, distributions = metadata.version("torch"), metadata.packages_distributions()["torch"]
        import torch
        assert version == str(torch.__version__) and "tensorlite" in version and "torch" in distributions
    """
    run("a.py", a=script)


DEEP_NAMES = """
    autograd.function.once_differentiable autograd.variable.Variable autograd.grad_mode.no_grad backends.cudnn.benchmark
    backends.mkldnn.is_available cuda.amp.GradScaler cuda.amp.autocast functional.F hub.load_state_dict_from_url
    jit.script multiprocessing.Process nn.functional.relu nn.init.zeros_ nn.modules.batchnorm._BatchNorm
    nn.modules.conv._ConvNd nn.modules.loss._Loss nn.modules.module.Module nn.parameter.Parameter
    nn.utils.rnn.pad_sequence
    onnx.export optim.adam.Adam optim.lr_scheduler._LRScheduler optim.optimizer.required random.fork_rng
    serialization.add_safe_globals storage.UntypedStorage types.Number utils.checkpoint.checkpoint
    utils.data._utils.collate.default_collate utils.data.dataloader.default_collate utils.data.dataset.Subset
    utils.data.distributed.DistributedSampler utils.data.sampler.Sampler utils.model_zoo.load_url version.cuda
    xpu.is_available _dynamo.config
"""


def test_deep_imports_give_tensorlites_own_modules(run):
    script = f"""
        import importlib, sys
        for path in {DEEP_NAMES.split()}:
            module, _, name = path.rpartition(".")
            found = importlib.import_module("torch." + module)
            assert found is sys.modules["tensorlite." + module] and hasattr(found, name), path
        import torch.autograd.gradcheck, torch.nn.utils.weight_norm, torch
        assert callable(torch.autograd.gradcheck) and callable(torch.nn.utils.weight_norm)
        assert torch.nn.__spec__.name == "tensorlite.nn"
    """
    run("a.py", a=script)


def test_pytorchs_pickles_and_the_safetensors_package_work(run, tmp_path):
    state = {"w": torch.arange(6.0).view(2, 3), "h": torch.ones(2, dtype=torch.bfloat16), "n": torch.tensor(7)}
    (tmp_path / "in.pkl").write_bytes(pickle.dumps([state["w"].t()[1], torch.nn.Parameter(torch.ones(1)), torch.int8]))
    safetensors.torch.save_file(state, tmp_path / "in.safetensors")
    script = """
        import pickle, torch, safetensors, safetensors.torch as st
        column, param, dtype = pickle.load(open("in.pkl", "rb"))
        assert column.tolist() == [1, 4] and isinstance(param, torch.nn.Parameter) and dtype is torch.int8
        with safetensors.safe_open("in.safetensors", "pt") as file:
            assert file.get_slice("w")[1:, :2].tolist() == [[3, 4]]
        state = st.load(st.save(st.load_file("in.safetensors")))
        st.save_file({name: x * 2 for name, x in state.items()}, "out.safetensors")
        model = torch.nn.Sequential(torch.nn.Embedding(3, 2), torch.nn.Linear(2, 3))
        model[1].weight = model[0].weight
        st.save_model(model, "tied.safetensors")
        st.load_model(model, "tied.safetensors")
    """
    run("a.py", a=script)
    expected = {name: x * 2 for name, x in state.items()}
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "out.safetensors"), expected)
    assert len(safetensors.torch.load_file(tmp_path / "tied.safetensors")) == 2


def test_processes_share_what_is_shared_and_a_failure_ends_them_all(run):
    script = """
        import os, time, torch, torch.multiprocessing as mp

        def write(index, param, column, private, queue):
            param.data[0, 0], private[0] = 1, 1
            column += 2
            queue.get()[1, 0] = 3

        def fail(index, how):
            time.sleep(600) if index == 0 else os._exit(3) if how == "exit" else 1 / 0

        if __name__ == "__main__":
            x, private, queue = torch.zeros(2, 2), torch.zeros(1), mp.get_context("spawn").Queue()
            column = x[:, 1]
            queue.put(x.share_memory_())
            mp.spawn(write, (torch.nn.Parameter(x), column, private, queue))
            print(x.tolist(), column.is_shared(), private.item())
            for how in ("exit", "raise"):
                try:
                    mp.start_processes(fail, (how,), 2, start_method="fork")
                except (mp.ProcessExitedException, mp.ProcessRaisedException) as error:
                    print(error.error_index, str(error).split()[-1], mp.active_children())
    """
    assert run("a.py", a=script).stdout.splitlines() == ["[[1.0, 2.0], [3.0, 2.0]] True 0.0", "1 3 []", "1 zero []"]
