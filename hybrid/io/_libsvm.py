"""Batches of LibSVM files, as CSR matrices."""

import array
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hybrid._array.creation import _dtype
from hybrid._array.sparse.arrays import from_content
from hybrid._base.sampling import check_shard, share
from hybrid._formats.compressed import Csr
from hybrid._formats.files import PathLike, identify
from hybrid.base import MXNetError
from hybrid.io._csv import FileIter, _shape, narrowed
from hybrid.io._paths import expand
from hybrid.ndarray.ndarray import NDArray
from hybrid_ir import Array, DType


class LibSVMIter(FileIter):
    """CSR batches of files with lines such as `1 0:0.5 7:2`: a label, and then columns from 0 with their values.

    A path may be a folder, or several joined by semicolons. With `label_libsvm`, the labels are the CSR rows of that
    file instead. The last batch is padded with the first samples, which the next epoch skips if `round_batch`.
    `prefetch_buffer` and `ctx` are hints for MXNet's engine.
    """

    def __init__(
        self,
        *,
        data_libsvm: PathLike,
        data_shape: int | Sequence[int],
        batch_size: int,
        label_libsvm: PathLike | None = None,
        label_shape: int | Sequence[int] = (1,),
        num_parts: int = 1,
        part_index: int = 0,
        dtype: Any = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        round_batch: bool = True,
        prefetch_buffer: int = 4,
        ctx: str = "cpu",
    ) -> None:
        check_shard(num_parts, part_index, ("num_parts", "part_index"))
        dtype, label_width = _dtype(dtype), _width(label_shape, "label_shape")
        data, labels = _read(data_libsvm, _width(data_shape, "data_shape"), "data_shape", dtype)
        rows = np.array(share(len(labels), num_parts, part_index), "int64")
        if label_libsvm is None or label_libsvm == "NULL":  # MXNet's default
            if label_width != 1:
                raise ValueError(f"a line has one label, so label_shape {label_shape} needs label_libsvm")
            label = NDArray(labels[rows])
        else:
            if label_width == 1:
                raise ValueError("label_libsvm is for labels of several values; give their number as label_shape")
            matrix, others = _read(label_libsvm, label_width, "label_shape", dtype)
            if len(others) != len(labels):
                names = os.fspath(data_libsvm), os.fspath(label_libsvm)
                raise MXNetError(f"{names[0]!r} has {len(labels)} samples, but {names[1]!r} {len(others)} labels")
            label = from_content(matrix.take(rows))
        super().__init__(from_content(data.take(rows)), label, batch_size, data_name=data_name, label_name=label_name)
        self._round_batch = round_batch


def _width(shape: Any, name: str) -> int:
    if len(extents := _shape(shape, name)) != 1:
        raise ValueError(f"{name} must have one axis, as a sample is a row of a matrix, not {shape!r}")
    return extents[0]


class _Samples(NamedTuple):
    matrix: Csr
    labels: Array


def _read(paths: PathLike, width: int, argument: str, dtype: DType) -> _Samples:
    parts = [_read_file(path, width, argument, dtype) for path in expand(paths)]
    if not any(len(part.labels) for part in parts):
        raise MXNetError(f"cannot read {os.fspath(paths)!r} as LibSVM: it is empty")
    return _Samples(Csr.stacked([part.matrix for part in parts]), np.concatenate([part.labels for part in parts]))


def _read_file(path: str, width: int, argument: str, dtype: DType) -> _Samples:
    labels, values = array.array("d"), array.array("d")
    columns, indptr, lines = array.array("q"), array.array("q", [0]), array.array("q")

    def refusal(line: int, reason: object) -> MXNetError:
        return MXNetError(f"cannot read {path!r} as LibSVM: line {line}: {reason}")

    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(file, 1):
            if words := line.partition("#")[0].split():
                try:
                    label, own_columns, own_values = _parse(words, width, argument)
                except ValueError as error:
                    kind = identify(line.encode(errors="surrogateescape"))
                    raise refusal(number, f"it is {kind}" if kind else error) from None
                labels.append(label)
                columns.extend(own_columns)
                values.extend(own_values)
                indptr.append(len(columns))
                lines.append(number)
    try:
        matrix = Csr((len(labels), width), narrowed(np.array(values), dtype), np.array(columns), np.array(indptr))
        return _Samples(matrix.canonical, narrowed(np.array(labels), dtype))
    except ValueError:
        # Again one by one, to name the line.
        for at, number in enumerate(lines):
            try:
                narrowed(np.array([labels[at], *values[indptr[at] : indptr[at + 1]]]), dtype)
            except ValueError as error:
                raise refusal(number, error) from None
        raise


def _parse(words: list[str], width: int, argument: str) -> tuple[float, list[int], list[float]]:
    # A label may be followed by a weight and by the number of a query, which MXNet's batches do not hold either.
    try:
        label, *_ = map(float, words[0].split(":", 1))
    except ValueError:
        raise ValueError(f"it must start with one number, the label, not {words[0]!r:.50}") from None
    columns, values = [], []
    for word in words[2:] if words[1:] and words[1].startswith("qid:") else words[1:]:
        column, has_value, value = word.partition(":")
        try:
            columns.append(int(column))
            values.append(float(value) if has_value else 1.0)
        except ValueError:
            raise ValueError(f"{word!r:.50} is not of the form column:value") from None
    if columns and not 0 <= min(columns) <= max(columns) < width:
        outside = next(column for column in columns if not 0 <= column < width)
        hint = f"; if they count from 1, make {argument} one larger" if outside == width else ""
        raise ValueError(f"it has the column {outside}, but {argument} allows 0 to {width - 1}{hint}")
    if len(set(columns)) != len(columns):
        raise ValueError(f"it has the column {next(x for x in columns if columns.count(x) > 1)} twice")
    return label, columns, values
