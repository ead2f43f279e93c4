"""Single layers, forward and backward."""

from harness import Step, floats, workload
from torch import nn


def both_ways(layer: nn.Module, *shape: int) -> Step:
    x = floats(*shape).requires_grad_()
    layer.to(x.device)
    for parameter in layer.parameters():
        parameter.data = floats(*parameter.shape) / 8
    upstream = floats(*layer(x).shape)

    def step() -> float:
        x.grad = None
        layer.zero_grad()
        layer(x).backward(upstream)
        return x.grad[0].norm().item()

    return step


@workload
def linear() -> Step:
    return both_ways(nn.Linear(1024, 1024), 1024, 1024)


@workload
def conv3x3() -> Step:
    return both_ways(nn.Conv2d(128, 128, 3, padding=1), 16, 128, 28, 28)


@workload
def depthwise_conv() -> Step:
    return both_ways(nn.Conv2d(144, 144, 3, padding=1, groups=144), 16, 144, 28, 28)


@workload
def batch_norm() -> Step:
    return both_ways(nn.BatchNorm2d(64), 32, 64, 32, 32)


@workload
def max_pool() -> Step:
    return both_ways(nn.MaxPool2d(3, 2, 1), 32, 64, 32, 32)


@workload
def layer_norm() -> Step:
    return both_ways(nn.LayerNorm(768), 2048, 768)


@workload
def softmax() -> Step:
    return both_ways(nn.Softmax(-1), 2048, 1000)


@workload
def gelu() -> Step:
    return both_ways(nn.GELU(), 2048, 1024)
