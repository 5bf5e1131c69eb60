"""Encoded images with their labels, by index: from RecordIO files, or from a list of files."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hybrid import recordio
from hybrid._base.sampling import check_shard, share
from hybrid._formats.files import PathLike, split_columns
from hybrid.base import MXNetError
from hybrid.io._paths import expand
from hybrid_ir import Array


class _Listed(NamedTuple):
    identity: int
    label: Array
    file_name: str


class _Record(NamedTuple):
    reader: recordio.MXRecordIO
    position: int
    key: int | None = None  # in the list, if that is not the id in the record's header


class ImageSource:
    """Where there are both records and a list, the list gives the labels.

    With `by_index`, records have the order and the keys of the `.idx` file, as in MXNet's ImageIter. Otherwise they
    have the order of the `.rec` file and the ids in their headers, as in its ImageRecordIter.
    """

    def __init__(
        self,
        path_imgrec: PathLike | None,
        path_imgidx: PathLike | None,
        path_imglist: PathLike | None,
        num_parts: int,
        part_index: int,
        label_width: int,
        imglist: Sequence[Any] | None = None,
        path_root: PathLike | None = None,
        by_index: bool = False,
    ) -> None:
        check_shard(num_parts, part_index, ("num_parts", "part_index"))
        listed = []
        if path_imglist:
            listed = _read_list(path_imglist, label_width if path_imgrec else None)
        elif imglist is not None:
            listed = [_Listed(key, np.ravel(entry[:-1]), entry[-1]) for key, entry in enumerate(imglist, 1)]
            if not listed:
                raise ValueError("imglist is empty")
        elif not path_imgrec:
            raise ValueError("give the images as path_imgrec, path_imglist or imglist")
        self._root = path_root or ""
        self._labels = _labels_by_id(listed, path_imglist) if path_imgrec and listed else {}
        samples: Sequence[_Listed | _Record] = (
            _find_records(path_imgrec, path_imgidx, by_index) if path_imgrec else listed
        )
        self._samples = [samples[index] for index in share(len(samples), num_parts, part_index)]

    def __len__(self) -> int:
        return len(self._samples)

    def read(self, index: int) -> tuple[Array, bytes, int, str]:
        """The label, the encoded image, its id, and what to call it in an error."""
        sample = self._samples[index]
        if isinstance(sample, _Listed):
            path = os.path.join(self._root, sample.file_name)
            return sample.label, Path(path).read_bytes(), sample.identity, repr(path)
        header, content = recordio.unpack(sample.reader._read_at(sample.position)[0])
        key = header.id if sample.key is None else sample.key
        name = f"record {key} of {sample.reader.uri!r}"
        if self._labels and key not in self._labels:
            raise MXNetError(f"the image list has no label for {name}")
        return self._labels[key] if self._labels else np.ravel(header.label), content, header.id, name


def _find_records(paths: PathLike, index_path: PathLike | None, by_index: bool) -> list[_Record]:
    # im2rec leaves its lists and indices beside the records.
    files = [path for path in expand(paths) if path == os.fspath(paths) or not path.endswith((".idx", ".lst"))]
    if index_path:
        if len(files) != 1:
            raise MXNetError(f"path_imgidx is the index of one file, but {os.fspath(paths)!r} names {len(files)}")
        indexed = recordio.MXIndexedRecordIO(index_path, files[0], "r")
        indexed._check_index()
        if by_index:
            return [_Record(indexed, *entry) for entry in zip(indexed._indexed_positions, indexed.keys, strict=True)]
        return [_Record(indexed, position) for position in sorted(indexed._indexed_positions)]
    readers = [recordio.MXRecordIO(path, "r") for path in files]
    records = [_Record(reader, position) for reader in readers for position in reader._positions()]
    if not records:
        raise MXNetError(f"cannot read {os.fspath(paths)!r} as RecordIO: it is empty")
    return records


def _read_list(path: PathLike, labels_without_name: int | None) -> list[_Listed]:
    """A line that has just `labels_without_name` columns after its id needs no file name."""
    listed = []
    for number, line in enumerate(Path(path).read_text("utf-8-sig", "surrogateescape").split("\n"), 1):
        if columns := split_columns(line):
            if len(columns) - 1 == labels_without_name:
                columns.append("")
            try:
                key, first, *more, name = columns
                listed.append(_Listed(int(key), np.array([first, *more], np.float64), name))
            except ValueError:
                raise MXNetError(
                    f"{os.fspath(path)!r}, line {number}: expected an id, labels and a file name with tabs between "
                    f"them, not {line[:60]!r}"
                ) from None
    if not listed:
        raise MXNetError(f"the image list {os.fspath(path)!r} is empty")
    return listed


def _labels_by_id(listed: Sequence[_Listed], path: PathLike | None) -> dict[int, Array]:
    labels: dict[int, Array] = {}
    for identity, label, _ in listed:
        if identity in labels and not np.array_equal(labels[identity], label, equal_nan=True):
            raise MXNetError(f"{str(path)!r} repeats the id {identity} with another label, so its record has two")
        labels[identity] = label
    return labels


def image_shape(data_shape: Sequence[int], channels: Sequence[int]) -> tuple[int, ...]:
    if len(data_shape) != 3 or data_shape[0] not in channels or min(data_shape) < 1:
        raise ValueError(f"data_shape must be (channels, height, width) with channels in {channels}, not {data_shape}")
    return tuple(data_shape)


def label_shape(batch_size: int, label_width: int) -> tuple[int, ...]:
    return (batch_size, label_width) if label_width > 1 else (batch_size,)


def checked_label(label: Array, label_width: int, name: str) -> Array:
    if label.size != label_width:
        raise MXNetError(f"{name} has {label.size} labels, but label_width is {label_width}")
    return label
