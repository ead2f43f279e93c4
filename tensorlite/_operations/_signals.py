"""Window functions, and the short-time Fourier transform."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .. import _api, _dtypes, _shapes
from .._core.tensor import Tensor
from .._dispatch import check_kind
from .._dispatch.publishing import export, function
from .._dtypes import DType
from ._checks import require, warn
from ._creation import arange, finest_float
from ._fourier import transform
from ._padding import pad


def _window(
    op: str,
    profile: Callable[[Tensor], Tensor],
    length: int,
    periodic: bool,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Sample a ``profile`` on [-1, 1]. A periodic window leaves out the last point, where the next period starts."""
    (length,), dtype = _shapes.as_shape(op, length), dtype or _dtypes.get_default_dtype()
    check_kind(op, dtype, "f")
    at = arange(length, dtype=finest_float(device), device=device)
    values = profile(at * 2 / (length - (not periodic)) - 1) if length > 1 else at + 1
    return values.to(dtype).requires_grad_(requires_grad)


@function(out=False)
def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **factory: Any
) -> Tensor:
    """Return a cosine of amplitude ``beta`` about ``alpha``. ``factory`` is dtype, device and requires_grad."""
    return _window("hamming_window", lambda x: alpha + beta * (math.pi * x).cos(), window_length, periodic, **factory)


@function(out=False)
def hann_window(window_length: int, periodic: bool = True, **factory: Any) -> Tensor:
    """Return one period of a cosine that rises from 0 to 1 and falls again."""
    return hamming_window(window_length, periodic, 0.5, 0.5, **factory)


@function(out=False)
def blackman_window(window_length: int, periodic: bool = True, **factory: Any) -> Tensor:
    """Return Blackman's window, a sum of two cosines."""

    def profile(x: Tensor) -> Tensor:
        return 0.42 + 0.5 * (math.pi * x).cos() + 0.08 * (2 * math.pi * x).cos()

    return _window("blackman_window", profile, window_length, periodic, **factory)


@function(out=False)
def bartlett_window(window_length: int, periodic: bool = True, **factory: Any) -> Tensor:
    """Return a triangle that rises from 0 to 1 and falls again."""
    return _window("bartlett_window", lambda x: 1 - x.abs(), window_length, periodic, **factory)


@function(out=False)
def kaiser_window(window_length: int, periodic: bool = True, beta: float = 12.0, **factory: Any) -> Tensor:
    """Return Kaiser's window, which a larger ``beta`` makes narrower."""

    def profile(x: Tensor) -> Tensor:
        return (beta * (1 - x * x).sqrt()).i0() / x.new_tensor(beta).i0()

    return _window("kaiser_window", profile, window_length, periodic, **factory)


def _framing(
    op: str, like: Tensor, n_fft: int, hop: int | None, length: int | None, window: Tensor | None
) -> tuple[int, Tensor]:
    """The hop, and the window padded with zeros to ``n_fft``."""
    hop, length = n_fft // 4 if hop is None else hop, n_fft if length is None else length
    if hop < 1 or not 0 < length <= n_fft or (op == "istft" and hop > length):
        raise RuntimeError(f"{op}: hop_length={hop} and win_length={length} do not fit frames of n_fft={n_fft}")
    if window is None:
        warn(f"{op}: with no window, a rectangular one is used, which leaks between frequencies")
        window = like.new_ones(length, dtype=like._dtype.to_real())
    if window._shape != (length,):
        raise RuntimeError(f"{op}: the window must be a vector of win_length={length}, got shape {window._shape}")
    before = (n_fft - length) // 2
    return hop, pad(window, (before, n_fft - length - before))


@export(out=False)
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """Return the spectra of a signal's windowed frames, as ``(batch, frequency, frame)``. The batch is optional."""
    check_kind("stft", input._dtype, "fc")
    if input.ndim not in (1, 2):
        raise RuntimeError(f"stft: needs a signal or a batch of them, got shape {input._shape}")
    if center and align_to_window is not None:
        raise RuntimeError("stft: align_to_window needs center=False")
    hop, window = _framing("stft", input, n_fft, hop_length, win_length, window)
    is_complex = input._dtype.is_complex or window._dtype.is_complex
    if return_complex is None and not is_complex:
        raise RuntimeError("stft: a real input needs return_complex. Pass return_complex=True.")
    if onesided and is_complex:
        raise RuntimeError("stft: the spectrum cannot be one-sided if the input or the window is complex")
    if center:
        input = pad(input.unsqueeze(0), (n_fft // 2, n_fft // 2), pad_mode)[0]
    if n_fft > input._shape[-1]:
        raise RuntimeError(f"stft: n_fft={n_fft} is longer than the signal's {input._shape[-1]} samples")
    if align_to_window and win_length:
        before = (n_fft - win_length) // 2
        input = pad(input, (before, n_fft - win_length - before))
    op = "fft" if is_complex or not (onesided is None or onesided) else "rfft"
    spectra = transform(op, input.unfold(-1, n_fft, hop) * window, None, -1, "ortho" if normalized else None).mT
    return _api.view_as_real(spectra) if return_complex is False else spectra


def _overlap_add(frames: Tensor, hop: int) -> Tensor:
    """Sum frames that start ``hop`` apart: the first hop of each of them, then the second, and so on."""
    *batch, count, size = frames._shape
    hops = -(-size // hop)
    total = frames.new_zeros(*batch, count + hops - 1, hop)
    for at, part in enumerate(frames.split(hop, -1)):
        total[..., at : at + count, : part._shape[-1]] += part
    return total.flatten(-2)[..., : size + hop * (count - 1)]


@export(out=False)
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """Return the signal whose ``stft`` is closest to ``input``, cut or padded with zeros to ``length``."""
    if not input._dtype.is_complex or input.ndim not in (2, 3) or not input.numel():
        raise RuntimeError(f"istft: needs complex spectra in 2 or 3 dimensions, got {input._describe()}")
    onesided = input._shape[-2] != n_fft if onesided is None else onesided
    if input._shape[-2] != (needed := n_fft // 2 + 1 if onesided else n_fft):
        raise RuntimeError(f"istft: n_fft={n_fft} and onesided={onesided} need {needed} frequencies: {input._shape}")
    hop, window = _framing("istft", input, n_fft, hop_length, win_length, window)
    if onesided if return_complex else window._dtype.is_complex:
        raise RuntimeError("istft: a complex window needs return_complex=True, and that needs two-sided spectra")
    frames = transform("ifft" if return_complex else "irfft", input.mT, n_fft, -1, "ortho" if normalized else None)
    margin = n_fft // 2 if center else 0
    kept = (
        slice(margin, -margin or None)
        if length is None
        else slice(margin, margin + _shapes.as_shape("istft", length)[0])
    )
    envelope = _overlap_add(window.square().expand(input._shape[-1], -1), hop)[kept]
    require(
        envelope.numel() > 0 and ~(envelope.abs().min() < 1e-11),
        "istft: the windows leave some samples uncovered. Use center=True, or a shorter hop.",
    )
    signal = _overlap_add(frames * window, hop)[..., kept] / envelope
    return signal if length is None else pad(signal, (0, length - signal._shape[-1]))
