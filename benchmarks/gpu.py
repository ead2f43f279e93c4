"""A ResNet and a GPT at sizes that fill an 80 GB card, in float32 and under autocast."""

import torch
from harness import Step, floats, integers, training, workload
from headline import gpt, resnet18
from torch import Tensor, nn


class InBfloat16(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16):
            return super().forward(x).float()


def _resnet(wrapper: type[nn.Sequential]) -> Step:
    return training(wrapper(resnet18(1000, True)), floats(512, 3, 224, 224), integers(1000, 512), "SGD", momentum=0.9)


def _gpt(wrapper: type[nn.Sequential]) -> Step:
    return training(wrapper(gpt(50304, 768, 12, 12)), integers(50304, 16, 1024), integers(50304, 16 * 1024), "AdamW")


@workload
def gpu_resnet18() -> Step:
    return _resnet(nn.Sequential)


@workload
def gpu_resnet18_bfloat16() -> Step:
    return _resnet(InBfloat16)


@workload
def gpu_gpt() -> Step:
    return _gpt(nn.Sequential)


@workload
def gpu_gpt_bfloat16() -> Step:
    return _gpt(InBfloat16)
