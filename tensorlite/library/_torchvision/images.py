"""The operators of torchvision's image extension, through Pillow. Images are tensors of (channels, height, width)."""

from __future__ import annotations

import functools
import io
import pathlib
from collections.abc import Callable
from typing import Any

from PIL import Image, ImageOps, ImageSequence, features

from ... import _dtypes
from ..._api import cat, empty, frombuffer, stack
from ..._core.tensor import Tensor
from .._registering import Library

_LIBRARY = Library("image", "FRAGMENT")
_MODES = (None, "L", "LA", "RGB", "RGBA")  # by the value of ImageReadMode


def _operator(schema: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def define(kernel: Callable[..., Any]) -> Callable[..., Any]:
        _LIBRARY.impl(_LIBRARY.define(kernel.__name__ + schema), kernel)
        return kernel

    return define


def _tensor(data: bytes, dtype: Any = _dtypes.uint8) -> Tensor:
    return frombuffer(bytearray(data), dtype=dtype) if data else empty(0, dtype=dtype, device="cpu")


def _bytes(op: str, data: Tensor, ndim: int) -> bytes:
    if data.dtype is not _dtypes.uint8 or data.ndim != ndim:
        raise RuntimeError(f"{op}: Expected a {ndim}-dimensional torch.uint8 tensor, got {data.dtype} {data._shape}")
    return data.numpy(force=True).tobytes()


def _as_runtime_errors(function: Callable[..., Any]) -> Callable[..., Any]:
    """Programs skip unreadable files by catching RuntimeError."""

    @functools.wraps(function)
    def kernel(*args: Any) -> Any:
        try:
            return function(*args)
        except (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError) as error:
            raise RuntimeError(f"{function.__name__}: {error}") from None

    return kernel


@_operator("(str filename) -> Tensor")
@_as_runtime_errors
def read_file(filename: str) -> Tensor:
    if not (data := pathlib.Path(filename).read_bytes()):
        raise RuntimeError(f"read_file: Expected a non empty file, but {filename!r} is empty")
    return _tensor(data)


@_operator("(str filename, Tensor data) -> ()")
@_as_runtime_errors
def write_file(filename: str, data: Tensor) -> None:
    pathlib.Path(filename).write_bytes(_bytes("write_file", data, 1))


def _pixels(image: Image.Image) -> Tensor:
    dtype = _dtypes.uint16 if image.mode == "I;16" else _dtypes.uint8
    return _tensor(image.tobytes(), dtype).view(image.height, image.width, -1).permute(2, 0, 1)


def _png(image: Image.Image, mode: str | None, depth: int) -> Tensor:
    """``depth`` is the number of bits in a channel."""
    if depth == 16 and image.mode != "I;16":
        raise NotImplementedError("decode_png: Pillow would drop half the bits of a 16-bit image in colour")
    if mode is None:
        return _pixels(image.convert("L") if image.mode == "1" else image)
    if depth == 16:
        grey = _pixels(image)
        return cat([grey.new_full(grey.shape, 0xFFFF) if channel == "A" else grey for channel in mode])
    if mode.startswith("RGB"):
        return _pixels(image.convert(mode))
    # These weights, and rounding down, are libpng's. Pillow's own grey is often one step brighter.
    red, green, blue, alpha = _pixels(image.convert("RGBA")).int()
    return stack([(9794 * red + 19234 * green + 3740 * blue) >> 15, alpha][: len(mode)]).to(_dtypes.uint8)


def _jpeg(image: Image.Image, mode: str | None) -> Image.Image:
    if mode in ("LA", "RGBA"):
        raise RuntimeError("decode_jpeg: The provided mode is not supported for JPEG files")
    if mode is None and image.mode == "CMYK":
        return image.point(lambda value: 255 - value)  # as it is stored, which Pillow has inverted
    return image.convert(mode or image.mode)


def _decode(data: Tensor, mode: int, apply_exif_orientation: bool, formats: list[str]) -> Tensor:
    content = _bytes("decode_image", data, 1)
    if not 0 <= mode < len(_MODES):
        raise RuntimeError(f"decode_image: there is no ImageReadMode {mode}")
    try:
        image: Image.Image = Image.open(io.BytesIO(content), formats=formats)
    except Image.UnidentifiedImageError:
        raise RuntimeError(f"decode_image: Unsupported image file. The data is not {' or '.join(formats)}.") from None
    if image.format == "GIF":
        return stack([_pixels(frame.convert("RGB")) for frame in ImageSequence.Iterator(image)]).squeeze(0)
    if image.format == "WEBP":
        return _pixels(image.convert(_MODES[mode] if mode > 2 else image.mode))
    is_png = image.format == "PNG"
    if mode == 1:
        image.draft("L", None)  # a JPEG file's stored brightness, and not one worked out from its colours
    image = ImageOps.exif_transpose(image) if apply_exif_orientation else image
    return _png(image, _MODES[mode], content[24]) if is_png else _pixels(_jpeg(image, _MODES[mode]))


def _decoder(name: str, arguments: str, *formats: str) -> None:
    def decode(data: Tensor, mode: int = 0, apply_exif_orientation: bool = False) -> Tensor:
        return _decode(data, mode, apply_exif_orientation, list(formats))

    decode.__name__ = name
    _operator(f"(Tensor data{arguments}) -> Tensor")(_as_runtime_errors(decode))


_OPTIONS = ", int mode, bool apply_exif_orientation=False"
_decoder("decode_image", _OPTIONS, "JPEG", "PNG", "GIF", "WEBP")
_decoder("decode_jpeg", _OPTIONS, "JPEG")
_decoder("decode_png", _OPTIONS, "PNG")
_decoder("decode_webp", ", int mode", "WEBP")
_decoder("decode_gif", "", "GIF")


def _encode(op: str, data: Tensor, format: str, **options: Any) -> Tensor:
    if data.ndim != 3 or len(data) not in (1, 3):
        raise RuntimeError(f"{op}: needs (channels, height, width) with 1 or 3 channels, got {data._shape}")
    pixels, file = _bytes(op, data.permute(1, 2, 0), 3), io.BytesIO()
    Image.frombytes("L" if len(data) == 1 else "RGB", data._shape[:0:-1], pixels).save(file, format, **options)
    return _tensor(file.getvalue())


@_operator("(Tensor data, int compression_level) -> Tensor")
@_as_runtime_errors
def encode_png(data: Tensor, compression_level: int) -> Tensor:
    if not 0 <= compression_level <= 9:
        raise RuntimeError(f"encode_png: Compression level should be between 0 and 9, got {compression_level}")
    return _encode("encode_png", data, "PNG", compress_level=compression_level)


@_operator("(Tensor data, int quality) -> Tensor")
@_as_runtime_errors
def encode_jpeg(data: Tensor, quality: int) -> Tensor:
    return _encode("encode_jpeg", data, "JPEG", quality=quality)


@_operator("(Tensor[] data, int mode, Device device) -> Tensor[]")
def decode_jpegs_cuda(data: list[Tensor], mode: int, device: Any) -> list[Tensor]:
    return [_as_runtime_errors(_decode)(each, mode, False, ["JPEG"]).to(device) for each in data]


@_operator("(Tensor[] data, int quality) -> Tensor[]")
def encode_jpegs_cuda(data: list[Tensor], quality: int) -> list[Tensor]:
    return [encode_jpeg(each, quality).to(each.device) for each in data]


@_operator("() -> bool")
def _is_compiled_against_turbo() -> bool:
    return bool(features.check_feature("libjpeg_turbo"))
