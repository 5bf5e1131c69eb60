"""Calibration data as MXNet takes it: a `DataIter`, or a loader whose batches end with labels."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any

from hybrid import ndarray
from hybrid.io import DataBatch, DataDesc
from hybrid.ndarray.ndarray import NDArray


def descriptions(argument: str, given: Iterable[Any]) -> list[DataDesc]:
    """From DataDescs, or pairs of a name and a shape."""
    found = []
    for item in given:
        match item:
            case [str(name), list(shape) | tuple(shape)]:
                found.append(item if isinstance(item, DataDesc) else DataDesc(name, tuple(shape)))
            case _:
                raise ValueError(f"{argument} must be a list of io.DataDesc, but has {item!r:.100}")
    return found


class Batches:
    """It reads `source` once, and no further than the batch that completes `limit` examples."""

    def __init__(self, source: Any, limit: int | None) -> None:
        if not (limit is None or (isinstance(limit, Integral) and limit > 0)):
            raise ValueError(f"num_calib_examples must be a positive whole number or None, not {limit!r:.100}")
        if hasattr(source, "shape") or not isinstance(source, Iterable):
            raise TypeError(f"calib_data must be a DataIter, a DataLoader or a list, not {type(source).__name__}")
        self._source, self._limit, self.examples = source, limit, 0
        self.provided = descriptions("provide_data", getattr(source, "provide_data", None) or ())

    def described(self) -> list[DataDesc]:
        """Those of a loader's arrays are float32, as in MXNet. They include its labels."""
        if self.provided:
            return self.provided
        source = iter(self._source)
        if (first := next(source, None)) is None:
            raise ValueError("calib_data holds no batch; an iterator may have been used up")
        self._source = itertools.chain([first], source)
        arrays = itertools.takewhile(lambda x: hasattr(x, "shape"), _arrays_of(first))
        shapes = [tuple(array.shape) for array in arrays]
        if not shapes:
            raise TypeError(f"each batch of calib_data must be an array or a list of them, not {first!r:.100}")
        # MXNet takes the second axis of such a batch for the clips of a video.
        shapes[0] = _with_clips_joined(shapes[0]) if len(shapes[0]) > 4 else shapes[0]
        return [DataDesc(f"data{at}", shape) for at, shape in enumerate(shapes)]

    def read(self, inputs: Sequence[DataDesc]) -> Iterator[tuple[tuple[NDArray, ...], Sequence[NDArray]]]:
        """For each batch, its arrays for these inputs, and a DataIter's labels."""
        for batch in self._source:
            given = _arrays_of(batch)
            if len(given) < len(inputs):
                raise ValueError(f"a batch of calib_data has {len(given)} arrays, for {len(inputs)} inputs")
            data = [ndarray.array(array, dtype=wanted.dtype) for array, wanted in zip(given, inputs, strict=False)]
            self.examples += getattr(self._source, "batch_size", 0) or len(data[0])
            if data[0].ndim > max(4, len(inputs[0].shape)):
                data[0] = data[0].reshape(_with_clips_joined(data[0].shape))
            yield tuple(data), getattr(batch, "label", None) or ()
            if self._limit is not None and self.examples >= self._limit:
                return


def _arrays_of(batch: Any) -> Sequence[Any]:
    if isinstance(batch, DataBatch):
        return list(batch.data)
    return batch if isinstance(batch, list | tuple) else [batch]


def _with_clips_joined(shape: Sequence[int]) -> tuple[int, ...]:
    return shape[0] * shape[1], *shape[2:]
