"""The file of `--calibration`, as calls."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from hybrid.base import MXNetError
from hybrid_ir import Array, DType
from hybrid_tools.array_files import read_named
from hybrid_tools.graphs import some
from hybrid_tools.inputs import Input

Call = dict[str, Array]

# The number of a call, and then an input's name or position.
_OF_A_CALL = re.compile(r"(\d{1,18})\.(.+)", re.ASCII | re.DOTALL)


def read_calls(path: Path, inputs: Mapping[str, Input]) -> list[Call]:
    """Each has all the `inputs`, in their order and their dtypes."""
    arrays = read_named(path)
    try:
        calls = _calls_among(arrays, inputs)
        return [{name: _fitted(name, call[name], given) for name, given in inputs.items()} for call in calls]
    except MXNetError as error:
        raise MXNetError(f"cannot calibrate on {path}: {error}") from None


def _calls_among(arrays: Mapping[str, Array], inputs: Mapping[str, Input]) -> list[Call]:
    if not arrays:
        raise MXNetError("it holds no array")
    if arrays.keys() == inputs.keys():
        return _batches(arrays, inputs)
    if all(map(_OF_A_CALL.fullmatch, arrays)):
        return _numbered_calls(arrays, list(inputs))
    if len(arrays) == len(inputs) == 1:
        return _batches(dict(zip(inputs, arrays.values(), strict=True)), inputs)
    raise MXNetError(
        f"it holds {some([*arrays])}, but needs an array of samples for each of the inputs {some([*inputs])}, "
        f"or those of whole calls under names such as '0.{next(iter(inputs)):.100}'"
    )


def _numbered_calls(arrays: Mapping[str, Array], names: list[str]) -> list[Call]:
    known = {str(position): name for position, name in enumerate(names)} | {name: name for name in names}
    calls: dict[int, Call] = {}
    for key, array in arrays.items():
        number, _, place = key.partition(".")
        if place not in known:
            raise MXNetError(f"{key!r:.100} gives neither the name nor the position of one of the inputs {some(names)}")
        call = calls.setdefault(int(number), {})
        if known[place] in call:
            raise MXNetError(f"call {number} has the input {known[place]!r:.100} twice")
        call[known[place]] = array
    for index, call in calls.items():
        if missing := [name for name in names if name not in call]:
            raise MXNetError(f"call {index} lacks the input {some(missing)}")
    return [calls[index] for index in sorted(calls)]


def _batches(arrays: Mapping[str, Array], inputs: Mapping[str, Input]) -> list[Call]:
    """A graph may fix its batch, so the first samples fill up the last one."""
    cut = {}
    for name, array in arrays.items():
        shape = inputs[name].shape
        if not (array.ndim and len(array)):
            raise MXNetError(f"it has no sample of {name!r:.100}")
        if array.ndim == len(shape) + 1:
            cut[name] = list(array)
        else:
            size = shape[0] or 1
            cut[name] = [array.take(range(at, at + size), 0, mode="wrap") for at in range(0, len(array), size)]
    if len({(len(arrays[name]), len(batches)) for name, batches in cut.items()}) > 1:
        counts = ", ".join(f"{name!r:.100} has {len(arrays[name])} in {len(cut[name])}" for name in cut)
        raise MXNetError(f"all inputs need as many samples, in as many batches, but {counts:.500}")
    return [dict(zip(cut, call, strict=True)) for call in zip(*cut.values(), strict=True)]


def _fitted(name: str, array: Array, given: Input) -> Array:
    array = np.atleast_1d(array) if given.shape else np.asarray(array)
    if array.ndim != len(given.shape):
        raise MXNetError(f"the input {name!r:.100} has {len(given.shape)} axes, unlike a batch of shape {array.shape}")
    dtype: DType = np.dtype("float32") if given.dtype is None else given.dtype
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, copy=False)
    if dtype.kind != "f" and not np.array_equal(converted, array):
        raise MXNetError(f"the input {name!r:.100} is {dtype}, which cannot hold its {array.dtype} values")
    return converted
