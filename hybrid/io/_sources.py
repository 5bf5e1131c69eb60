"""Encoded images with their labels, by index: from a RecordIO file, or from a list of files."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hybrid import recordio
from hybrid._files import PathLike
from hybrid._sampling import check_shard, share
from hybrid.base import MXNetError
from hybrid_ir import Array


class ImageSource:
    """Where there are both records and a list, the list gives the labels."""

    def __init__(
        self,
        path_imgrec: PathLike | None,
        path_imgidx: PathLike | None,
        path_imglist: PathLike | None,
        num_parts: int,
        part_index: int,
        imglist: Sequence[Any] | None = None,
        path_root: PathLike | None = None,
    ) -> None:
        check_shard(num_parts, part_index, ("num_parts", "part_index"))
        self._root, self._listed = path_root or "", {}
        self._records: recordio.MXRecordIO | None = None
        if path_imglist:
            self._listed = _read_list(path_imglist)
        elif imglist:
            self._listed = {key: (np.ravel(entry[:-1]), entry[-1]) for key, entry in enumerate(imglist, 1)}
        elif not path_imgrec:
            raise ValueError("give the images as path_imgrec, path_imglist or imglist")
        keys = list(self._listed)
        if path_imgrec and path_imgidx:
            self._records = indexed = recordio.MXIndexedRecordIO(path_imgidx, path_imgrec, "r")
            keys = [indexed.idx[key] for key in indexed.keys]
        elif path_imgrec:
            self._records = recordio.MXRecordIO(path_imgrec, "r")
            keys = list(self._records._positions())
        self._keys = [keys[index] for index in share(len(keys), num_parts, part_index)]

    def __len__(self) -> int:
        return len(self._keys)

    def read(self, index: int) -> tuple[Array, bytes, int, str]:
        """The label, the encoded image, its id, and what to call it in an error."""
        key = self._keys[index]
        if self._records is None:
            label, name = self._listed[key]
            path = os.path.join(self._root, name)
            return label, Path(path).read_bytes(), key, repr(path)
        header, content = recordio.unpack(self._records._read_at(key)[0])
        name = f"record {header.id} of {self._records.uri!r}"
        if self._listed and header.id not in self._listed:
            raise MXNetError(f"the image list has no label for {name}")
        return self._listed[header.id][0] if self._listed else np.ravel(header.label), content, header.id, name


def _read_list(path: PathLike) -> dict[int, tuple[Array, str]]:
    listed = {}
    for number, line in enumerate(Path(path).read_text("utf-8-sig", "surrogateescape").split("\n"), 1):
        if line.strip():
            try:
                key, first, *more, name = line.strip().split("\t")
                listed[int(key)] = np.array([first, *more], np.float64), name
            except ValueError:
                raise MXNetError(
                    f"{os.fspath(path)!r}, line {number}: expected an id, labels and a file name with tabs between "
                    f"them, not {line[:60]!r}"
                ) from None
    return listed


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
