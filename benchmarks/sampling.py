"""Random numbers, a million at a time. On the CPU both libraries draw the same ones."""

from collections.abc import Callable

import torch
from harness import WORKLOADS, Step, floats, workload
from layers import both_ways
from torch import Tensor, nn

SHAPE = 1024, 1024


def add(name: str, sample: Callable[[Tensor], Tensor]) -> None:
    def build() -> Step:
        torch.manual_seed(0)
        chances = floats(*SHAPE).sigmoid()
        return lambda: float(sample(chances).view(-1)[-1])

    WORKLOADS[name] = build


add("rand", lambda _: torch.rand(SHAPE))
add("randn", lambda _: torch.randn(SHAPE))
add("randint", lambda _: torch.randint(1000, SHAPE))
add("randperm", lambda chances: torch.randperm(chances.numel()))
add("bernoulli", torch.bernoulli)
add("exponential", lambda _: torch.empty(SHAPE).exponential_())
add("multinomial", lambda chances: torch.multinomial(chances, 1))
add("poisson", lambda chances: torch.poisson(chances * 20))
add("binomial", lambda chances: torch.binomial(torch.full(SHAPE, 100.0), chances))


@workload
def dropout() -> Step:
    torch.manual_seed(0)
    return both_ways(nn.Dropout(0.1), *SHAPE)
