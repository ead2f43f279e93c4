"""What every benchmark shares: data that is the same in both libraries, and the steps that are timed."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Step = Callable[[], float]  # does the work once, and returns a number by which the libraries are compared

MODE = os.environ.get("BENCHMARK_MODE", "eager")
DEVICE = os.environ.get("BENCHMARK_DEVICE", "cpu")
WORKLOADS: dict[str, Callable[[], Step]] = {}
_random = np.random.default_rng(7)


def workload(build: Callable[[], Step]) -> Callable[[], Step]:
    WORKLOADS[build.__name__] = build
    return build


def floats(*shape: int) -> Tensor:
    return torch.from_numpy(_random.standard_normal(shape, np.float32)).to(DEVICE)


def integers(below: int, *shape: int) -> Tensor:
    return torch.from_numpy(_random.integers(0, below, shape)).to(DEVICE)


def sparse_rows(rows: int, columns: int, per_row: int) -> Tensor:
    """A CSR matrix whose rows each sum to one."""
    picked = np.sort(_random.integers(0, columns - per_row, (rows, per_row))) + np.arange(per_row)
    values = torch.full((rows * per_row,), 1 / per_row)
    starts = torch.arange(rows + 1) * per_row
    return torch.sparse_csr_tensor(starts, torch.from_numpy(picked.ravel()), values, (rows, columns)).to(DEVICE)


def compiled(model: Any) -> Any:
    return torch.compile(model) if MODE == "compiled" or os.environ.get("BENCHMARK_COMPILE") else model


def _ready(model: nn.Module, x: Tensor) -> tuple[Any, Tensor]:
    model.to(DEVICE)
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1:
            parameter.data = floats(*parameter.shape).div_(parameter[0].numel() ** 0.5)
        elif "bias" in name:
            nn.init.zeros_(parameter)
    if MODE != "eager" and x.ndim == 4:
        model.to(memory_format=torch.channels_last)
        x = x.to(memory_format=torch.channels_last)
    return compiled(model), x


def training(model: nn.Module, x: Tensor, target: Tensor, optimizer_name: str = "Adam", **settings: Any) -> Step:
    run, x = _ready(model, x)
    if MODE != "eager" and optimizer_name != "SparseAdam":
        settings["fused"] = True
    optimizer = getattr(torch.optim, optimizer_name)(model.parameters(), **{"lr": 1e-4} | settings)
    criterion = nn.MSELoss() if target.is_floating_point() else nn.CrossEntropyLoss()
    losses: list[float] = []

    def step() -> float:
        if len(losses) in (0, 2):  # the first two steps are compared, and on a GPU or compiled, masks differ
            for layer in model.modules():
                if isinstance(layer, nn.Dropout):
                    layer.train(bool(losses))
        optimizer.zero_grad()
        loss = criterion(run(x), target)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        return losses[-1]

    return step


def inference(model: nn.Module, x: Tensor) -> Step:
    run, x = _ready(model.eval(), x)
    return torch.no_grad()(lambda: run(x).square().mean().item())
