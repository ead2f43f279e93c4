"""Networks whose layers are written out in small ops, as in research code. These gain the most from ``compile``."""

import math

import torch
from harness import Step, floats, inference, integers, training, workload
from torch import Tensor, nn


class Cell(nn.Linear):
    def forward(self, xs: Tensor) -> Tensor:
        state = memory = xs.new_zeros(xs.shape[1], self.out_features // 4)
        for x in xs:
            keep, write, show, new = super().forward(torch.cat([x, state], 1)).chunk(4, 1)
            memory = keep.sigmoid() * memory + write.sigmoid() * new.tanh()
            state = show.sigmoid() * memory.tanh()
        return state


@workload
def lstm_cell_train() -> Step:
    return training(Cell(32 + 64, 4 * 64), floats(50, 32, 32), integers(64, 32))


def _normalised(x: Tensor) -> Tensor:
    return (x - x.mean(-1, keepdim=True)) / (x.var(-1, correction=0, keepdim=True) + 1e-5).sqrt()


def _gelu(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix, self.join = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.mix(_normalised(x)).unflatten(-1, (3, -1, 32)).permute(2, 0, 3, 1, 4)
        later = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool, device=x.device).triu(1)
        weights = (q @ k.mT / math.sqrt(32)).masked_fill(later, -math.inf).softmax(-1)
        x = x + self.join((weights @ v).transpose(1, 2).flatten(2))
        return x + self.narrow(_gelu(self.widen(_normalised(x))))


@workload
def written_transformer_train() -> Step:
    return training(nn.Sequential(Layer(128), Layer(128)), floats(16, 128, 128), floats(16, 128, 128))


@workload
def written_transformer_infer() -> Step:
    return inference(nn.Sequential(*[Layer(128) for _ in range(4)]), floats(16, 128, 128))


class Diffusing(nn.Linear):
    def forward(self, u: Tensor) -> Tensor:
        for _ in range(10):
            middle = u[:, 1:-1]
            change = 0.2 * (u[:, 2:] - 2 * middle + u[:, :-2]) + 0.01 * middle * (1 - middle * middle)
            u = middle + change
        return super().forward(u)


@workload
def stencil_infer() -> Step:
    return inference(Diffusing(4076, 8), floats(256, 4096))
