"""Turning samples into batches of tensors."""

from __future__ import annotations

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

from ... import _api, _dtypes
from ..._core.tensor import Tensor
from ...backends import _host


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


def default_collate(batch: Any) -> Any:
    """Stack the matching tensors, arrays and numbers of samples, keeping their dicts and sequences. Text stays text."""
    first = batch[0]
    if isinstance(first, Tensor):
        return _api.stack(list(batch))
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, _host.ARRAY_TYPE) and _is_numeric_array(first):
        return _api.stack([_api.as_tensor(each, device="cpu") for each in batch])
    if isinstance(first, int | float) or _is_numeric_array(first):
        return _api.tensor(list(batch), dtype=_dtypes.float64 if isinstance(first, float) else None, device="cpu")
    if isinstance(first, Mapping):
        return _like(first, {key: default_collate([sample[key] for sample in batch]) for key in first})
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(f"default_collate: each element in list of batch should be of equal size, got {lengths}")
        return _like(first, [default_collate(column) for column in zip(*batch)])
    raise TypeError(
        "default_collate: batch must contain tensors, numpy arrays, numbers, dicts or lists; found "
        f"{getattr(first, 'dtype', type(first))}. For other samples, pass a collate_fn."
    )
