"""Models with awkward shapes and less common layers, which show whether the speed is general."""

import torch
from harness import Step, floats, inference, integers, sparse_rows, training, workload
from headline import Outputs, Residual, classifier, conv_norm, perceptron, resnet18, transformer
from torch import Tensor, nn


@workload
def odd_convnet_train() -> Step:
    model = nn.Sequential(
        conv_norm(3, 21, 5), nn.LeakyReLU(0.1), nn.AvgPool2d(2), conv_norm(21, 45, 3), nn.ELU(),
        conv_norm(45, 77, 5, 2), nn.ReLU(), nn.Conv2d(77, 50, 1), nn.MaxPool2d(3, 2), classifier(50, 13),
    )  # fmt: skip
    return training(model, floats(19, 3, 45, 37), integers(13, 19))


def mobilenet() -> nn.Module:
    model, before = nn.Sequential(conv_norm(3, 16, 3, 2), nn.Hardswish()), 16
    for after, size, stride in [(24, 3, 2), (24, 3, 1), (40, 5, 2), (40, 5, 1), (80, 3, 2), (80, 3, 1)]:
        wide = 4 * before
        block = nn.Sequential(
            conv_norm(before, wide, 1), nn.ReLU6(True), conv_norm(wide, wide, size, stride, wide), nn.SiLU(),
            conv_norm(wide, after, 1),
        )  # fmt: skip
        model.append(Residual(block) if after == before else block)
        before = after
    return model.append(classifier(80, 100))


@workload
def mobilenet_train() -> Step:
    return training(mobilenet(), floats(16, 3, 96, 96), integers(100, 16))


@workload
def mobilenet_single_infer() -> Step:
    return inference(mobilenet(), floats(1, 3, 224, 224))


@workload
def resnet18_single_infer() -> Step:
    return inference(resnet18(1000, True), floats(1, 3, 224, 224))


class UNetLevel(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()

        def block(before: int, after: int) -> list[nn.Module]:
            return [nn.Conv2d(before, after, 3, padding=1), nn.GroupNorm(8, after), nn.SiLU()]

        inner = UNetLevel(2 * width, depth - 1) if depth else nn.Identity()
        up = nn.Upsample(scale_factor=2, mode="bilinear" if depth % 2 else "nearest")
        self.below = nn.Sequential(nn.MaxPool2d(2), *block(width, 2 * width), inner, up)
        self.merge = nn.Sequential(*block(3 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([x, self.below(x)], 1))


@workload
def unet_train() -> Step:
    model = nn.Sequential(nn.Conv2d(3, 24, 3, padding=1), UNetLevel(24, 2), nn.Conv2d(24, 5, 1))
    return training(model, floats(4, 3, 64, 64), integers(5, 4, 64, 64))


@workload
def autoencoder_train() -> Step:
    model, widths = nn.Sequential(), [(3, 32), (32, 64), (64, 128)]
    for before, after in widths:
        model.extend([nn.Conv2d(before, after, 4, 2, 1), nn.LeakyReLU(0.2)])
    for after, before in widths[::-1]:
        model.extend([nn.ConvTranspose2d(before, after, 4, 2, 1), nn.BatchNorm2d(after), nn.Tanh()])
    return training(model, floats(16, 3, 64, 64), floats(16, 3, 64, 64))


class VisionTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches, self.body, self.head = nn.Conv2d(3, 192, 4, 4), transformer(192, 6, 3, True), nn.Linear(192, 10)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.body(self.patches(images).flatten(2).transpose(1, 2)).mean(1))


@workload
def vit_train() -> Step:
    return training(VisionTransformer(), floats(12, 3, 36, 36), integers(10, 12), "AdamW")


@workload
def encoder_train() -> Step:
    layer = nn.TransformerEncoderLayer(160, 5, 400, 0.0, batch_first=True)
    return training(nn.TransformerEncoder(layer, 2, enable_nested_tensor=False), floats(9, 75, 160), floats(9, 75, 160))


@workload
def bigru_train() -> Step:
    model = nn.Sequential(nn.GRU(70, 150, 2, bidirectional=True), Outputs(), nn.Linear(300, 9), nn.Flatten(0, 1))
    return training(model, floats(41, 24, 70), integers(9, 41 * 24))


@workload
def text_convnet_train() -> Step:
    model = nn.Sequential(
        nn.Conv1d(50, 100, 7), nn.ReLU(), nn.MaxPool1d(3), nn.Conv1d(100, 100, 3, dilation=2), nn.ReLU(),
        nn.AdaptiveMaxPool1d(1), nn.Flatten(), nn.Linear(100, 4),
    )  # fmt: skip
    return training(model, floats(32, 50, 301), integers(4, 32))


@workload
def wide_sparse_train() -> Step:
    return training(perceptron(100_000, 48, 5), sparse_rows(1024, 100_000, 60), integers(5, 1024), "SGD")


@workload
def tiny_mlp_train() -> Step:
    return training(perceptron(4, 32, 32, 2), floats(32, 4), integers(2, 32))
