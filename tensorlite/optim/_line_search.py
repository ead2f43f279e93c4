"""A line search for the strong Wolfe conditions. Its constants are PyTorch's, so that both probe the same points."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from .._core.tensor import Tensor

_DECREASE, _FLATTENING, _NARROWEST = 1e-4, 0.9, 1e-9


class Point(NamedTuple):
    at: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(a: Point, b: Point, least: float, most: float) -> float:
    """Where the cubic through two points and their slopes is lowest, within bounds. If nowhere, their middle."""
    left, right = (a, b) if a.at <= b.at else (b, a)
    try:
        bend = left.slope + right.slope - 3 * (right.loss - left.loss) / (right.at - left.at)
        root = math.sqrt(bend * bend - left.slope * right.slope)
        at = right.at - (right.at - left.at) * (right.slope + root - bend) / (right.slope - left.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        at = math.nan
    return (least + most) / 2 if math.isnan(at) else min(max(at, least), most)


def strong_wolfe(
    probe: Callable[[float], Point], start: Point, guess: float, reach: float, retries: int
) -> tuple[Point, int]:
    """Return a point that is low and flat enough, or the best one found, and the number of probes.

    ``reach`` is how far the fastest parameter moves in a unit of distance.
    """

    def too_high(point: Point) -> bool:
        return point.loss > start.loss + _DECREASE * point.at * start.slope

    def is_flat(point: Point) -> bool:
        return abs(point.slope) <= -_FLATTENING * start.slope

    before, point, probes = start, probe(guess), 1
    while True:  # go further until a minimum is enclosed
        if probes > retries:
            return (start if start.loss <= point.loss else point), probes
        if too_high(point) or (probes > 2 and point.loss >= before.loss):
            break
        if is_flat(point):
            return point, probes
        if point.slope >= 0:
            break
        further = _cubic_minimum(before, point, point.at + (point.at - before.at) / 100, point.at * 10)
        before, point, probes = point, probe(further), probes + 1

    best, other = (before, point) if before.loss <= point.loss else (point, before)
    was_near_an_end = False
    while probes <= retries and abs(best.at - other.at) * reach >= _NARROWEST:
        least, most = sorted((best.at, other.at))
        at, margin = _cubic_minimum(best, other, least, most), (most - least) / 10
        near_an_end = min(at - least, most - at) < margin
        if near_an_end and (was_near_an_end or not least < at < most):  # the interval must shrink at a steady rate
            at, near_an_end = most - margin if most - at < at - least else least + margin, False
        point, probes, was_near_an_end = probe(at), probes + 1, near_an_end
        if too_high(point) or point.loss >= best.loss:
            best, other = (best, point) if best.loss <= point.loss else (point, best)
        elif is_flat(point):
            return point, probes
        else:
            best, other = point, best if point.slope * (other.at - best.at) >= 0 else other
    return best, probes
