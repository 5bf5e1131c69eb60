"""MXNet's RecordIO files (`.rec`, with an optional `.idx`), and the header that image records carry."""

import contextlib
import io
import numbers
import os
import struct
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from hybrid._base.sampling import one_of
from hybrid._formats.files import PathLike, Replacement, identify, split_columns
from hybrid._images import pixels
from hybrid.base import MXNetError
from hybrid_ir import Array

__all__ = ["IRHeader", "MXIndexedRecordIO", "MXRecordIO", "pack", "pack_img", "unpack", "unpack_img"]

# A record is stored in parts, cut wherever it holds the magic number at a multiple of four bytes.
_MAGIC = struct.pack("<I", 0xCED7230A)
_PART = struct.Struct("<4sI")
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_LENGTH_BITS = 29
_HEADER = struct.Struct("<IfQQ")


class _Output:
    """The files that one writer is making. They take the place of the old ones when it ends well."""

    def __init__(self, paths: list[str]) -> None:
        self._process, self._earlier_error = os.getpid(), getattr(sys, "last_value", None)
        self.files: list[Replacement] = []
        with self._or_discard():
            self.files.extend(map(Replacement, paths))

    @contextlib.contextmanager
    def _or_discard(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.end(keep=False)
            raise

    def append(self, *contents: bytes | bytearray) -> None:
        """Add each content to its file. Half a record is of no use, so a failure ends the writing."""
        if os.getpid() != self._process:
            raise MXNetError("a RecordIO writer belongs to the process that opened it")
        with self._or_discard():
            for replacement, content in zip(self.files, contents, strict=False):
                # Past the buffer, so that a forked child has nothing to flush a second time.
                rest = memoryview(content)
                with replacement.naming_errors():
                    while rest:
                        rest = rest[os.write(replacement.file.fileno(), rest) :]

    def end(self, keep: bool) -> None:
        files, self.files = self.files, []
        if os.getpid() != self._process:
            return
        try:
            for step in (Replacement.finish, Replacement.commit) if keep else ():
                for replacement in files:
                    step(replacement)
        finally:
            for replacement in files:
                replacement.discard()

    def end_unclosed(self) -> None:
        """MXNet's scripts, im2rec among them, never close their writers. Keep their work unless they crashed."""
        crashed = getattr(sys, "last_value", self._earlier_error) is not self._earlier_error
        self.end(keep=not crashed or hasattr(sys, "ps1"))


class MXRecordIO:
    """Reads (`flag='r'`) or writes (`'w'`) records in order. Readers can be pickled and survive `fork`.

    A writer replaces the file when it is closed or dropped. If it fails or is killed first, the old file stays.
    """

    _file: io.FileIO | None = None
    _output: _Output | None = None

    def __init__(self, uri: PathLike, flag: str) -> None:
        one_of(("r", "w"), "flag", flag)
        self.uri, self.flag, self.writable = os.fspath(uri), flag, flag == "w"
        self.open()

    @property
    def is_open(self) -> bool:
        return self._file is not None or bool(self._output and self._output.files)

    def open(self) -> None:
        """Start at the first record. A writer starts an empty file."""
        self.close()
        self._position = 0
        if self.writable:
            self._output = _Output(self._paths())
            weakref.finalize(self, self._output.end_unclosed)
        elif Path(self.uri).is_fifo():  # which has no size, and would seem empty
            raise MXNetError(f"cannot read {self.uri!r} as RecordIO: it is a pipe; save it to a file first")
        else:
            self._file = io.FileIO(self.uri)

    def _paths(self) -> list[str]:
        return [self.uri]

    def close(self) -> None:
        file, output, self._file, self._output = self._file, self._output, None, None
        if file is not None:
            file.close()
        if output is not None:
            output.end(keep=True)

    def reset(self) -> None:
        """Open the file anew."""
        self.open()

    def __del__(self) -> None:
        if self._file is not None:
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        if kind is not None and self._output is not None:
            self._output.end(keep=False)
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        if self.writable and self.is_open:
            raise TypeError(f"cannot copy the open writer of {self.uri!r}")
        return {**vars(self), "_file": self.is_open, "_output": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _file=io.FileIO(state["uri"]) if state["_file"] else None)

    def write(self, buf: bytes) -> None:
        """Append a record of less than 512 MiB."""
        self._append(buf)

    def _append(self, buf: bytes, *index_line: bytes) -> None:
        if self._output is None or not self._output.files:
            raise ValueError(f"{self.uri!r} is not open for writing")
        record = memoryview(buf).cast("B")
        if len(record) >> _LENGTH_BITS:
            raise MXNetError(f"{self.uri!r}: a record must be under 512 MiB, and this one has {len(record)} bytes")
        words = np.frombuffer(record, "<u4", len(record) // 4)
        cuts = (4 * np.flatnonzero(words == int.from_bytes(_MAGIC, "little"))).tolist()
        kinds = [_FIRST, *[_MIDDLE] * (len(cuts) - 1), _LAST] if cuts else [_WHOLE]
        stored = bytearray()
        for kind, cut, stop in zip(kinds, [-4, *cuts], [*cuts, len(record)], strict=True):
            part = record[cut + 4 : stop]
            stored += _PART.pack(_MAGIC, kind << _LENGTH_BITS | len(part)) + part + bytes(-len(part) % 4)
        self._output.append(stored, *index_line)
        self._position += len(stored)

    def read(self) -> bytes | None:
        """The next record, or None at the end."""
        if self._position == self._size():
            return None
        record, self._position = self._read_at(self._position)
        return record

    def _opened(self) -> io.FileIO:
        if self._file is None:
            raise ValueError(f"{self.uri!r} is not open for reading")
        return self._file

    def _size(self) -> int:
        return os.fstat(self._opened().fileno()).st_size

    def _read_at(self, position: int) -> tuple[bytes, int]:
        """A record and the position after it. `pread` shares no offset with other threads or processes."""
        descriptor = self._opened().fileno()
        parts, end = self._locate(position)
        return _MAGIC.join(os.pread(descriptor, length, start) for start, length in parts), end

    def _positions(self) -> Iterator[int]:
        position, size = 0, self._size()
        while position < size:
            yield position
            position = self._locate(position)[1]

    def _locate(self, position: int) -> tuple[list[tuple[int, int]], int]:
        descriptor, size = self._opened().fileno(), self._size()
        parts: list[tuple[int, int]] = []
        while 0 <= position <= size - _PART.size:
            magic, word = _PART.unpack(os.pread(descriptor, _PART.size, position))
            kind, length = divmod(word, 1 << _LENGTH_BITS)
            if magic != _MAGIC or kind not in ((_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)):
                raise self._damaged(f"no record starts at byte {position}")
            parts.append((position + _PART.size, length))
            position += _PART.size + length + -length % 4
            if kind in (_WHOLE, _LAST) and position <= size:
                return parts, position
        raise self._damaged(f"it is cut short: a record reaches past byte {position}, and the file has {size}")

    def _damaged(self, reason: str) -> MXNetError:
        kind = identify(os.pread(self._opened().fileno(), 512, 0))
        return MXNetError(f"cannot read {self.uri!r} as RecordIO: {f'the file is {kind}' if kind else reason}")


class MXIndexedRecordIO(MXRecordIO):
    """Records by key. The index file has a line for each: the key, a tab, and the position."""

    def __init__(self, idx_path: PathLike, uri: PathLike, flag: str, key_type: Callable[[Any], Any] = int) -> None:
        self.idx_path, self.key_type = os.fspath(idx_path), key_type
        super().__init__(uri, flag)

    def open(self) -> None:
        super().open()
        self.idx: dict[Any, int] = {}
        self.keys: list[Any] = []
        self._indexed_positions: list[int] = []  # one for each of `keys`, which may repeat
        self._repeated_keys: set[Any] = set()
        if self.writable:
            return
        lines = Path(self.idx_path).read_text("utf-8-sig", "replace").split("\n")
        for number, line in enumerate(lines, 1):
            if columns := split_columns(line):
                try:
                    key, position, *_ = columns
                    self._enter(self.key_type(key), int(position))
                except ValueError:
                    raise MXNetError(
                        f"{self.idx_path!r}, line {number}: expected a key, a tab and a position, not {line[:60]!r}"
                    ) from None

    def _paths(self) -> list[str]:
        return [self.uri, self.idx_path]

    def seek(self, idx: Any) -> None:
        """Make the record with this key the next that `read` returns."""
        self._opened()
        self._position = self._position_of(idx)

    def tell(self) -> int:
        """The position of the next record."""
        return self._position

    def read_idx(self, idx: Any) -> bytes:
        """The record with this key."""
        record, self._position = self._read_at(self._position_of(idx))
        return record

    def write_idx(self, idx: Any, buf: bytes) -> None:
        """Append a record under a key."""
        key, position = self.key_type(idx), self._position
        if set(str(key)) & set("\t\r\n"):
            raise ValueError(f"a key cannot hold a tab or a line break, as {key!r} does")
        self._append(buf, f"{key}\t{position}\n".encode())
        self._enter(key, position)

    def _enter(self, key: Any, position: int) -> None:
        if self.idx.get(key, position) != position:
            self._repeated_keys.add(key)
        self.idx[key] = position
        self.keys.append(key)
        self._indexed_positions.append(position)

    def _position_of(self, key: Any) -> int:
        if key in self._repeated_keys:
            warnings.warn(f"{self.idx_path!r} repeats keys; each gives only the last of its records", stacklevel=3)
        return self.idx[key]

    def _check_index(self) -> None:
        """For readers that take the index as the whole data set. Checking more than the end would read every record."""
        if not self._indexed_positions:
            raise MXNetError(f"the index {self.idx_path!r} is empty")
        unlisted = self._size() - self._locate(max(self._indexed_positions))[1]
        if not unlisted:
            return
        fault = f"{self.idx_path!r} lists no record in the last {unlisted} bytes of {self.uri!r}"
        if self._indexed_positions.count(0) > 1:
            raise MXNetError(f"{fault}, and starts twice at byte 0: joined .rec files need a new index")
        warnings.warn(f"{fault}, so they are not read", stacklevel=3)


class IRHeader(NamedTuple):
    """What precedes an image in a record. `label` is a number or an array, and `pack` sets `flag` to match."""

    flag: int
    label: Any
    id: int
    id2: int


def pack(header: tuple[int, Any, int, int], s: bytes) -> bytes:
    """A record made of a header and any bytes."""
    _, label, first_id, second_id = header
    if isinstance(label, numbers.Real):
        return _HEADER.pack(0, label, first_id, second_id) + s
    labels = np.asarray(label, "<f4")
    return _HEADER.pack(labels.size, 0, first_id, second_id) + labels.tobytes() + s


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    """The header of a record, and the bytes after it."""
    end = _HEADER.size + 4 * int.from_bytes(s[:4], "little")
    if len(s) < end:
        raise MXNetError(f"the record has {len(s)} bytes, but its header and labels need {end}")
    header = IRHeader(*_HEADER.unpack_from(s))
    if header.flag:
        header = header._replace(label=np.frombuffer(s, "<f4", header.flag, _HEADER.size).copy())
    return header, s[end:]


def pack_img(header: tuple[int, Any, int, int], img: Array, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """A record of a BGR image. `quality` is 1 to 100 for '.jpg', and the compression level, up to 9, for '.png'."""
    return pack(header, pixels.encode(np.asarray(img), img_fmt, quality))


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, Array]:
    """The header and the image of a record: BGR if `iscolor` is 1, grey if 0, and as stored if -1."""
    header, content = unpack(s)
    return header, pixels.decode_bgr(content, iscolor, f"record {header.id}")
