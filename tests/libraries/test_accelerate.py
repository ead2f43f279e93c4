"""accelerate, and the files of safetensors."""

import accelerate
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from tiny_models import weights
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def network():
    return nn.Sequential(nn.Linear(6, 16), nn.GELU(), nn.Dropout(0.1), nn.LayerNorm(16), nn.Linear(16, 1))


@pytest.mark.parametrize(("precision", "tolerance"), [("no", 1e-4), ("bf16", 3e-2)])
def test_a_loop_goes_on_from_its_saved_state(like_pytorch, tmp_path, precision, tolerance):
    accelerate.state.AcceleratorState._reset_state(True)
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2, mixed_precision=precision)
    model, data = network(), TensorDataset(torch.randn(32, 6), torch.randn(32, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    model, optimizer, loader = accelerator.prepare(model, optimizer, DataLoader(data, batch_size=8, shuffle=True))

    def epoch():
        for x, y in loader:
            with accelerator.accumulate(model):
                accelerator.backward(loss := nn.functional.mse_loss(model(x), y))
                optimizer.step()
                optimizer.zero_grad()
        return loss.item()

    first = epoch()
    accelerator.save_state(tmp_path)
    second = epoch()
    accelerator.load_state(tmp_path)
    like_pytorch([first, second, epoch(), weights(model)], rtol=tolerance, atol=tolerance / 10)
    accelerate.state.AcceleratorState._reset_state(True)


def test_the_profiler_sees_the_products(tmp_path):
    options = accelerate.ProfileKwargs(activities=["cpu"], with_flops=True, output_trace_dir=tmp_path)
    with accelerate.Accelerator(cpu=True).profile(options) as profile:
        torch.ones(2, 3) @ torch.ones(3, 4)
    assert sum(event.flops or 0 for event in profile.events()) == 2 * 2 * 3 * 4 and list(tmp_path.glob("*.json"))


@pytest.mark.parametrize("way", ["checkpoint", "cpu_offload", "disk_offload"])
def test_offloaded_weights_give_the_same_result(tmp_path, way):
    model, x = network().eval(), torch.randn(3, 6)
    expected = model(x).detach()
    if way == "checkpoint":
        torch.save(model.state_dict(), file := str(tmp_path / "weights.bin"))
        with accelerate.init_empty_weights():
            model = network().eval()
        places = {"0": "disk", "3": "cpu", "4": "disk"}
        model = accelerate.load_checkpoint_and_dispatch(model, file, places, offload_folder=tmp_path / "offload")
    else:
        getattr(accelerate, way)(model, *[tmp_path] * (way == "disk_offload"), execution_device="cpu")
    assert model[0].weight.is_meta
    torch.testing.assert_close(model(x), expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2], ids=["bf16", "e4", "e5"])
def test_safetensors_keeps_narrow_floats(tmp_path, dtype):
    values = [0.0, -1.5, 0.25, 96.0]  # each of the dtypes has these exactly
    safetensors.torch.save_file({"x": torch.tensor(values).to(dtype)}, path := tmp_path / "x.safetensors")
    for loaded in (safetensors.torch.load_file(path), torch.load(path)):
        assert (loaded["x"].dtype, loaded["x"].float().tolist()) == (dtype, values)


def test_safetensors_exchanges_files_with_numpy(tmp_path):
    arrays = {
        name: np.arange(6).reshape(2, 3).astype(name) for name in ("bool", "uint8", "int64", "float16", "float32")
    }
    safetensors.numpy.save_file(arrays, tmp_path / "in.safetensors")
    tensors = safetensors.torch.load_file(tmp_path / "in.safetensors")
    safetensors.torch.save_file({name: x.flip(1) for name, x in tensors.items()}, tmp_path / "out.safetensors")
    for name, array in safetensors.numpy.load_file(tmp_path / "out.safetensors").items():
        np.testing.assert_array_equal(array, arrays.pop(name)[:, ::-1], strict=True)
    assert not arrays
