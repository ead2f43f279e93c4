"""Turning samples into batches of tensors."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

from .... import _api, _dtypes
from ...._core.tensor import Tensor
from ....backends import _host


def _like(model: Any, parts: Any) -> Any:
    """A container of the same type as ``model`` where that can be made. A plain tuple gives a list."""
    if isinstance(model, tuple):
        return type(model)(*parts) if hasattr(model, "_fields") else parts
    if isinstance(model, MutableMapping):  # a copy keeps whatever else a subclass holds
        result = copy.copy(model)
        result.update(parts)
        return result
    try:
        return type(model)(parts)
    except TypeError:
        return parts


def _is_numeric_array(value: Any) -> bool:
    return isinstance(value, _host.ARRAY_TYPE | _host.SCALAR_TYPE) and value.dtype.kind not in "OSU"


def default_convert(data: Any) -> Any:
    """Turn the NumPy arrays and scalars in one sample into tensors."""
    if _is_numeric_array(data):
        return _api.as_tensor(data, device="cpu")
    if isinstance(data, Mapping):
        return _like(data, {key: default_convert(data[key]) for key in data})
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _like(data, [default_convert(each) for each in data])
    return data


def collate(batch: Any, *, collate_fn_map: dict[Any, Callable[..., Any]] | None = None) -> Any:
    """Keep the samples' dicts and sequences, and join their leaves by the function for their type."""
    first, by_type = batch[0], collate_fn_map or {}
    kind = type(first) if type(first) in by_type else next((each for each in by_type if isinstance(first, each)), None)
    if kind is not None:
        return by_type[kind](batch, collate_fn_map=collate_fn_map)
    if isinstance(first, Mapping):
        return _like(first, {key: collate([each[key] for each in batch], collate_fn_map=by_type) for key in first})
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(f"default_collate: each element in list of batch should be of equal size, got {lengths}")
        return _like(first, [collate(column, collate_fn_map=by_type) for column in zip(*batch)])
    raise _unknown(type(first))


def _unknown(kind: Any) -> TypeError:
    return TypeError(
        f"default_collate: batch must contain tensors, numpy arrays, numbers, dicts or lists; found {kind}. "
        "For other samples, pass a collate_fn."
    )


def _tensors(batch: Any, collate_fn_map: Any = None) -> Tensor:
    return _api.stack(list(batch))


def _arrays(batch: Any, collate_fn_map: Any) -> Tensor:
    if not _is_numeric_array(batch[0]):
        raise _unknown(batch[0].dtype)
    return collate([_api.as_tensor(each, device="cpu") for each in batch], collate_fn_map=collate_fn_map)


def _numbers(batch: Any, collate_fn_map: Any = None) -> Tensor:
    return _api.tensor(list(batch), dtype=_dtypes.float64 if isinstance(batch[0], float) else None, device="cpu")


default_collate_fn_map: dict[Any, Callable[..., Any]] = {
    Tensor: _tensors,
    _host.ARRAY_TYPE: _arrays,
    (str, bytes): lambda batch, **_: batch,
    (int, float, _host.SCALAR_TYPE): _numbers,
}


def default_collate(batch: Any) -> Any:
    """Stack the matching tensors, arrays and numbers of samples, keeping their dicts and sequences. Text stays text."""
    return collate(batch, collate_fn_map=default_collate_fn_map)
