"""Each GPU's default generator. With no GPU, seeding does nothing."""

from __future__ import annotations

from typing import Any

from .._core.generator import Generator, default_for
from .._core.tensor import Tensor
from ..backends import _cupy
from ._devices import is_available, place_of

__all__ = [
    "get_rng_state", "get_rng_state_all", "initial_seed", "manual_seed", "manual_seed_all", "seed", "seed_all",
    "set_rng_state", "set_rng_state_all",
]  # fmt: skip


def manual_seed(seed: int) -> None:
    """Seed the current GPU's generator."""
    if is_available():
        default_for(place_of(None)).manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    """Seed the generator of every GPU."""
    for place in _cupy.devices():
        default_for(place).manual_seed(int(seed))


def seed() -> None:
    """Seed the current GPU's generator unpredictably."""
    manual_seed(Generator().seed())


def seed_all() -> None:
    """Give the generator of every GPU one unpredictable seed."""
    manual_seed_all(Generator().seed())


def initial_seed() -> int:
    """Return the last seed of the current GPU's generator."""
    return default_for(place_of(None)).initial_seed()


def get_rng_state(device: Any = "cuda") -> Tensor:
    """Return the state of a GPU's generator, on the CPU."""
    return default_for(place_of(device)).get_state()


def set_rng_state(new_state: Tensor, device: Any = "cuda") -> None:
    """Restore the state of a GPU's generator."""
    default_for(place_of(device)).set_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    """Return the state of every GPU's generator."""
    return [get_rng_state(place) for place in _cupy.devices()]


def set_rng_state_all(new_states: Any) -> None:
    """Restore the generator of every GPU that there is."""
    for place, state in zip(_cupy.devices(), new_states):
        set_rng_state(state, place)
