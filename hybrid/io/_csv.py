"""Batches of CSV files of numbers."""

import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hybrid import ndarray as nd
from hybrid._formats.files import PathLike, identify
from hybrid._ops import attributes
from hybrid.base import MXNetError
from hybrid.io._arrays import NDArrayIter
from hybrid.io._base import DataBatch
from hybrid.io._paths import expand
from hybrid_ir import Array, DType, Shape

_LINES_AT_ONCE = 1024


class FileIter(NDArrayIter):
    """Its batches say which samples of the file they hold."""

    def _read(self, indices: Array, pad: int) -> DataBatch:
        batch = super()._read(indices, pad)
        batch.index = indices.astype(np.uint64)
        return batch


class CSVIter(FileIter):
    """Batches of CSV files of numbers, a sample a line. A path may be a folder, or several joined by semicolons.

    Without `label_csv` the labels are 0. Labels of one value have the shape (batch,). The last batch is padded with
    the first samples, which the next epoch skips if `round_batch`. `prefetch_buffer` and `ctx` are hints for MXNet's
    engine.
    """

    def __init__(
        self,
        *,
        data_csv: PathLike,
        data_shape: int | Sequence[int],
        batch_size: int,
        label_csv: PathLike | None = None,
        label_shape: int | Sequence[int] = (1,),
        dtype: Any = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        round_batch: bool = True,
        prefetch_buffer: int = 4,
        ctx: str = "cpu",
    ) -> None:
        dtype = np.dtype(dtype or np.float32)
        data = _read_samples(data_csv, _shape(data_shape, "data_shape"), dtype)
        if label_csv is None or label_csv == "NULL":  # MXNet's default
            label = np.zeros(len(data), dtype)
        else:
            shape = _shape(label_shape, "label_shape")
            label = _read_samples(label_csv, shape if math.prod(shape) > 1 else (), dtype)
            if len(label) != len(data):
                raise MXNetError(
                    f"{os.fspath(data_csv)!r} has {len(data)} samples, but {os.fspath(label_csv)!r} {len(label)} labels"
                )
        arrays = nd.array(data, dtype=dtype), nd.array(label, dtype=dtype)
        super().__init__(*arrays, batch_size, data_name=data_name, label_name=label_name)
        self._round_batch = round_batch


def _shape(value: Any, name: str) -> Shape:
    try:
        shape: Shape = attributes.convert(Shape, value)
    except ValueError:
        shape = (0,)
    if min(shape, default=1) < 1:
        raise ValueError(f"{name} must be a positive integer or a tuple of them, not {value!r}")
    return shape


def _read_samples(paths: PathLike, shape: Shape, dtype: DType) -> Array:
    blocks = [block for path in expand(paths) for block in _read_blocks(path, shape, dtype)]
    if not blocks:
        raise MXNetError(f"cannot read {os.fspath(paths)!r} as CSV: it is empty")
    return np.concatenate(blocks)


def _read_blocks(path: str, shape: Shape, dtype: DType) -> Iterator[Array]:
    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        numbered = ((number, line) for number, line in enumerate(file, 1) if line.strip())
        while block := dict(itertools.islice(numbered, _LINES_AT_ONCE)):
            try:
                yield _parse(list(block.values()), shape, dtype)
            except ValueError:
                # Again one by one, to name the line.
                for number, line in block.items():
                    yield _parse_line(line, shape, dtype, f"cannot read {path!r} as CSV: line {number}")


def _parse_line(line: str, shape: Shape, dtype: DType, where: str) -> Array:
    try:
        return _parse([line], shape, dtype)
    except ValueError as error:
        kind = identify(line.encode(errors="surrogateescape"))
        reason = f"it is {kind}" if kind else re.sub(r" to \w+ at row 0,", " to a number in", str(error))
        raise MXNetError(f"{where}: {reason}") from None


def _parse(lines: list[str], shape: Shape, dtype: DType) -> Array:
    lines = [line.rstrip(", \t\n") for line in lines]
    if not all(lines):
        raise ValueError("its cells are all empty")
    # Integers may be spelled 1.0 or 1e3. Extended precision holds every int64 exactly.
    wide = np.longdouble if dtype == np.int64 else np.float64
    values = np.loadtxt(lines, wide, comments=None, delimiter=",", ndmin=2)
    if values.shape[1] != math.prod(shape):
        raise ValueError(f"it has {values.shape[1]} values, and the shape {shape or (1,)} needs {math.prod(shape)}")
    return narrowed(values, dtype).reshape(-1, *shape)


def narrowed(values: Array, dtype: DType) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        result = values.astype(dtype)
    changed = np.isinf(result) & np.isfinite(values) if dtype.kind == "f" else result != values
    if changed.any():
        raise ValueError(f"{dtype} cannot hold {values[changed][0]!s}")
    return result
