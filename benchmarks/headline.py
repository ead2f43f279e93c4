"""Nine common jobs, from a ResNet to a loop of tiny ops."""

from itertools import pairwise

import torch
from harness import Step, floats, inference, integers, sparse_rows, training, workload
from torch import Tensor, nn


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


def conv_norm(before: int, after: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(before, after, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(after))


def classifier(width: int, classes: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))


def resnet18(classes: int, large_images: bool) -> nn.Module:
    model = nn.Sequential(conv_norm(3, 64, 7, 2) if large_images else conv_norm(3, 64, 3), nn.ReLU(True))
    if large_images:
        model.append(nn.MaxPool2d(3, 2, 1))
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    for before, after in pairwise(widths):
        body = nn.Sequential(conv_norm(before, after, 3, after // before), nn.ReLU(True), conv_norm(after, after, 3))
        model.extend([Residual(body, conv_norm(before, after, 1, 2) if after > before else None), nn.ReLU(True)])
    return model.append(classifier(512, classes))


@workload
def resnet18_train() -> Step:
    return training(resnet18(10, False), floats(32, 3, 32, 32), integers(10, 32), "SGD", momentum=0.9)


@workload
def resnet18_infer() -> Step:
    return inference(resnet18(1000, True), floats(8, 3, 224, 224))


def perceptron(*widths: int) -> nn.Sequential:
    layers = [each for pair in pairwise(widths) for each in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


@workload
def convnet_train() -> Step:
    features = nn.Sequential(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2))
    model = nn.Sequential(features, nn.Dropout(0.25), nn.Flatten(), perceptron(64 * 12 * 12, 128, 10))
    return training(model, floats(64, 1, 28, 28), integers(10, 64), "SGD", momentum=0.9)


@workload
def mlp_train() -> Step:
    return training(perceptron(784, 512, 512, 10), floats(128, 784), integers(10, 128))


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int, written_out: bool) -> None:
        super().__init__()
        self.project, self.heads, self.written_out = nn.Linear(width, 3 * width), heads, written_out

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if self.written_out:
            mixed = (query @ key.transpose(2, 3) * key.shape[-1] ** -0.5).softmax(-1) @ value
        else:
            mixed = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return mixed.transpose(1, 2).flatten(2)


def transformer(width: int, heads: int, depth: int, written_out: bool = False) -> nn.Sequential:
    def branch(*layers: nn.Module) -> nn.Module:
        return Residual(nn.Sequential(nn.LayerNorm(width), *layers, nn.Dropout(0.1)))

    model = nn.Sequential()
    for _ in range(depth):
        model.append(branch(SelfAttention(width, heads, written_out), nn.Linear(width, width)))
        model.append(branch(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)))
    return model.append(nn.LayerNorm(width))


def gpt(words: int, width: int, heads: int, depth: int) -> nn.Module:
    body = transformer(width, heads, depth)
    return nn.Sequential(nn.Embedding(words, width), body, nn.Linear(width, words), nn.Flatten(0, 1))


@workload
def gpt_train() -> Step:
    return training(gpt(2048, 256, 4, 4), integers(2048, 8, 128), integers(2048, 1024), "AdamW")


class Outputs(nn.Module):
    """Keeps a recurrent layer's outputs, and drops its last state."""

    def forward(self, pair: tuple[Tensor, object]) -> Tensor:
        return pair[0]


@workload
def lstm_train() -> Step:
    recurrent = nn.LSTM(128, 256, 2, batch_first=True)
    model = nn.Sequential(nn.Embedding(1000, 128), recurrent, Outputs(), nn.Linear(256, 20), nn.Flatten(0, 1))
    return training(model, integers(1000, 32, 64), integers(20, 2048))


class Neighbours(nn.Module):
    def __init__(self, graph: Tensor) -> None:
        super().__init__()
        self.graph = graph

    def forward(self, x: Tensor) -> Tensor:
        return self.graph @ x


@workload
def gcn_train() -> Step:
    spread = Neighbours(sparse_rows(50_000, 50_000, 20))
    model = nn.Sequential(nn.Linear(128, 64), spread, nn.ReLU(), nn.Linear(64, 16), spread)
    return training(model, floats(50_000, 128), integers(16, 50_000))


@workload
def embedding_train() -> Step:
    table = nn.EmbeddingBag(10**6, 64, mode="sum", sparse=True)
    return training(table, integers(10**6, 2048, 20), integers(64, 2048), "SparseAdam")


class GatedLoop(nn.Linear):
    def forward(self, sequence: Tensor) -> Tensor:
        memory = torch.zeros_like(sequence[0])
        for item in sequence:
            keep = (super().forward(memory) + item).sigmoid()
            memory = keep * memory + (1 - keep) * (0.5 * item + memory).tanh()
        return memory


@workload
def small_ops_train() -> Step:
    return training(GatedLoop(16, 16), floats(100, 8, 16), integers(16, 8), "SGD")
