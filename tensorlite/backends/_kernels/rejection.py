"""Laws that use a varying number of uniform samples, and so must run one element after the other.

Each *step* makes one sample from the uniforms in ``u[at:stop]``, and returns it with the new ``at`` and the waiting
normal sample, or NaN if there is none. An ``at`` beyond ``stop`` means that the uniforms ran out. Steps are plain
scalar code, which the numba backend compiles as it stands.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._backend import Backend, kernel
from .._twister import Twister
from .twisted import host_empty, twister_words, units

Drawn = tuple[float, int, float]

_MOST_UNIFORMS = 1 << 17  # at a time
_NEAR_THE_MODE = 15  # so many factors, each below 2 ** 63, cannot overflow
_SQUEEZE = float(np.float32(0.0331))
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def gamma(u: Any, at: int, stop: int, spare: float, d: float, power: float, _: bool) -> Drawn:
    """The method of Marsaglia and Tsang (2000). A concentration below 1 is raised by 1, which ``power`` undoes."""
    if power < 0:  # the concentration is zero
        return 0.0, at, spare
    scale, c = 1.0, 1 / math.sqrt(9 * d)
    if power > 0 and at < stop:
        scale, at = (1 - u[at]) ** power, at + 1
    while at + 3 <= stop:
        x, spare = spare, math.nan
        if x != x:
            angle, radius, at = 2 * math.pi * u[at], math.sqrt(-2 * math.log(1 - u[at + 1])), at + 2
            x, spare = radius * math.cos(angle), radius * math.sin(angle)
        y = 1 + c * x
        if y <= 0:
            continue
        cube, level, at = y * y * y, 1 - u[at], at + 1
        if level < 1 - _SQUEEZE * x * x * x * x or math.log(level) < x * x / 2 + d * (1 - cube + math.log(cube)):
            return scale * d * cube, at, spare
    return 0.0, stop + 1, spare


def stirling_error(k: float) -> float:
    """What Stirling's formula lacks of ``log(k!)``."""
    if k < 10:
        factorial = 1.0
        for factor in range(2, int(k) + 1):
            factorial *= factor
        return math.log(factorial) - (k + 0.5) * math.log(k + 1) + (k + 1) - _LOG_ROOT_TWO_PI
    inverse = 1 / (k + 1)
    return (1 / 12 - (1 / 360 - inverse * inverse * (1 / 1260)) * inverse * inverse) * inverse


def poisson(u: Any, at: int, stop: int, spare: float, rate: float, _: float, __: bool) -> Drawn:
    """Knuth's product of uniforms, and from a rate of 10 Hörmann's transformed rejection (1993)."""
    if rate == 0:
        return 0.0, at, spare
    if rate < 10:
        product, least = 1.0, math.exp(-rate)
        for last in range(at, stop):
            product *= u[last]
            if product <= least:
                return float(last - at), last + 1, spare
        return 0.0, stop + 1, spare
    b = 0.931 + 2.53 * math.sqrt(rate)
    a, hat, sure = -0.059 + 0.02483 * b, 1.1239 + 1.1328 / (b - 3.4), 0.9277 - 3.6224 / (b - 2)
    while at + 2 <= stop:
        centred, level, at = u[at] - 0.5, u[at + 1], at + 2
        edge = max(0.5 - abs(centred), 1e-100)
        k = np.floor((2 * a / edge + b) * centred + rate + 0.43)
        if edge >= 0.07 and level <= sure:
            return k, at, spare
        if k < 0 or (edge < 0.013 and level > edge):
            continue
        log_factorial = (k + 0.5) * math.log(k + 1) - (k + 1) + _LOG_ROOT_TWO_PI + stirling_error(k)
        if math.log(max(level, 1e-100) * hat / (a / (edge * edge) + b)) <= k * math.log(rate) - rate - log_factorial:
            return k, at, spare
    return 0.0, stop + 1, spare


def rounded(x: float, is_single: bool) -> float:
    return np.float64(np.float32(x)) if is_single else x


def binomial(u: Any, at: int, stop: int, spare: float, n: float, p: float, is_single: bool) -> Drawn:
    """A sum of geometric waits, and from a mean of 10 Hörmann's BTRS (1993). Both count the rarer outcome."""
    sign, p = math.copysign(1.0, 0.5 - p), min(p, 1 - p)  # with no branch, which could not be predicted
    start = n * (1 - sign) / 2
    if n <= 0 or p <= 0:
        return start, at, spare
    mean = rounded(n * p, is_single)  # as PyTorch rounds these, which moves a sample now and then
    if mean < 10:
        trials, per_failure = 0.0, 1 / math.log1p(-p)
        for last in range(at, stop):
            trials += np.ceil(math.log(max(u[last], 1e-100)) * per_failure)
            if trials > n:
                return start + sign * (last - at), last + 1, spare
        return 0.0, stop + 1, spare
    deviation = rounded(math.sqrt(rounded(mean * rounded(1 - p, is_single), is_single)), is_single)
    b = 1.15 + 2.53 * deviation
    a = -0.0873 + 0.0248 * b + 0.01 * p
    while at + 2 <= stop:
        centred, level, at = u[at] - 0.5, u[at + 1], at + 2
        edge = max(0.5 - abs(centred), 1e-100)
        k = np.floor((2 * a / edge + b) * centred + mean + 0.5)
        if k < 0 or k > n:
            continue
        if min(edge - 0.07, (0.92 - level) * b - 4.2) >= 0:  # one test, since neither can be predicted
            return start + sign * k, at, spare
        hat = (2.83 * b + 5.1) * deviation * edge * edge / (b * (a + b * edge * edge))
        mode = np.floor(rounded((n + 1) * p, is_single))
        away, odds = abs(k - mode), rounded(p / rounded(1 - p, is_single), is_single)
        if away <= _NEAR_THE_MODE:  # the ratio of the two probabilities is then a short product
            lower, rising, falling = min(k, mode), 1.0, 1.0
            for step in range(int(away)):
                rising, falling = rising * (odds * (n - lower - step)), falling * (lower + step + 1)
            above, below = (rising, falling) if k > mode else (falling, rising)
            if level * hat * below <= above:
                return start + sign * k, at, spare
            continue
        # Further out, bounds from Kachitvichyanukul and Schmeiser (1988) mostly save the logarithms below.
        log_level, inverse = math.log(max(level * hat, 1e-300)), 1 / (deviation * deviation)
        guess = -away * away * inverse / 2
        doubt = away * inverse * (((away * (1 / 3) + 0.625) * away + 1 / 6) * inverse + 0.5)
        if min(deviation * deviation / 2 - 1 - away, abs(log_level - guess) - doubt) > 0:
            if log_level > guess:
                continue
            return start + sign * k, at, spare
        log_ratio = (mode + 0.5) * math.log((mode + 1) / (odds * (n - mode + 1)))
        log_ratio += (n + 1) * math.log((n - mode + 1) / (n - k + 1))
        log_ratio += (k + 0.5) * math.log(odds * (n - k + 1) / (k + 1))
        log_ratio += stirling_error(mode) + stirling_error(n - mode) - stirling_error(k) - stirling_error(n - k)
        if log_level <= log_ratio:
            return start + sign * k, at, spare
    return 0.0, stop + 1, spare


STEPS: dict[str, Callable[..., Drawn]] = {"gamma": gamma, "poisson": poisson, "binomial": binomial}


@kernel
def rejection_steps(
    backend: Backend, out: np.ndarray, law: str, first: np.ndarray, second: np.ndarray, u: np.ndarray, spare: float
) -> tuple[int, int, float]:
    """Fill ``out`` while the uniforms last. Returns how many samples it made, the uniforms it used, and the spare."""
    step, uniforms, made, used = STEPS[law], u.tolist(), 0, 0
    for a, b in zip(first.tolist(), second.tolist()):
        sample, at, waiting = step(uniforms, used, len(u), spare, a, b, first.dtype == np.float32)
        if at > len(u):
            break
        out[made], made, used, spare = sample, made + 1, at, waiting
    return made, used, spare


def _samples(backend: Backend, twister: Twister, law: str, *parameters: np.ndarray) -> np.ndarray:
    """Uniforms are drawn ahead. The twister then goes back, and moves on by those that were used."""
    vectors, wide = [x.ravel() for x in parameters], np.result_type(np.float32, *parameters)
    out, done, least = host_empty(backend, len(vectors[0]), np.dtype(np.float64)), 0, 64
    while done < len(out):
        start, spare = twister.position(), math.nan if twister.spare is None else twister.spare
        u = units(backend, twister, max(min(4 * (len(out) - done), _MOST_UNIFORMS), least))
        part = slice(done, done + len(u) // 2)
        first, second = (x[part].astype(wide, copy=False) for x in vectors)
        made, used, spare = rejection_steps(backend, out[part], law, first, second, u, spare)
        twister.move_to((start[0], None if math.isnan(spare) else spare))
        twister_words(backend, 2 * used, twister)
        done, least = done + made, least if made else 2 * least
    return out.reshape(parameters[0].shape)


def gamma_samples(backend: Backend, twister: Twister, concentration: np.ndarray) -> np.ndarray:
    """As in PyTorch, the constants of a step are rounded to the concentration's dtype."""
    is_small = concentration < 1
    power = np.where(concentration == 0, -1, np.where(is_small, 1 / concentration, 0))
    return _samples(backend, twister, "gamma", np.asarray(concentration + is_small - np.float32(1 / 3)), power)


LAWS: dict[str, Callable[..., np.ndarray]] = {
    "standard_gamma": gamma_samples,
    "poisson": lambda backend, twister, rate: _samples(backend, twister, "poisson", rate, rate),
    "binomial": lambda backend, twister, count, p: _samples(backend, twister, "binomial", count, p),
}
