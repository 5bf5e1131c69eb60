"""Parsing an ONNX file without its large weights, which are then read straight into their arrays.

Protobuf would hold the file twice over while the arrays are made.
"""

import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hybrid._base.errors import MXNetError
from hybrid._formats.files import identify, starts_like_onnx
from hybrid._onnx.package import messages

MAX_BYTES = 2 << 30  # protobuf's own limit; external data has none
MAX_FIELDS = 4_000_000
# Numbers of fields: a model's graph, a graph's initializers, and in a tensor its bytes and where they are kept.
_GRAPH, _INITIALIZER, _RAW_DATA, _EXTERNAL_DATA, _DATA_LOCATION = 7, 5, 9, 13, 14
_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_WORTH_LEAVING = 1024


class _Field(NamedTuple):
    tag: int
    start: int
    content: int
    end: int


def parse(path: Path) -> Any:
    """The ModelProto, in which large initializers are external data at the location "", meaning this file."""
    outline, onnx = read_outline(path), messages()
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    try:
        model = onnx.ModelProto.FromString(outline)
    except DecodeError:
        raise MXNetError("the file is damaged, or nested too deeply for protobuf") from None
    if not model.HasField("graph"):
        raise MXNetError("the file holds no graph: it is cut short, or not an ONNX model")
    return model


def read_outline(path: Path) -> bytes:
    with open(path, "rb") as file:
        start = file.read(512)
        if not starts_like_onnx(start):
            raise MXNetError(f"the file is {identify(start) or _other_kind(start)}")
        if path.stat().st_size > MAX_BYTES:
            raise MXNetError(f"the file is larger than {MAX_BYTES >> 30} GB, the limit for one without external data")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                return _outline(data, 0, len(data), [_GRAPH, _INITIALIZER])
            except IndexError:
                raise MXNetError("the file is cut short, probably by a failed download, or is damaged") from None


def _other_kind(start: bytes) -> str:
    if start[4:8] == b"ORTM":
        return "in ONNX Runtime's own .ort format; load the .onnx file from which it was made"
    if b"ir_version" in start or b"irVersion" in start:
        return "an ONNX model as text; make it binary with onnx.save(onnx.load(path), 'model.onnx')"
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        return "JSON; a -symbol.json is loaded by SymbolBlock.imports"
    return "not an ONNX model"


def _outline(data: mmap.mmap, start: int, end: int, way: list[int]) -> bytes:
    """The message between two offsets, with the tensors at the end of `way` replaced."""
    parts, copied = list[bytes](), start
    for field in _fields(data, start, end, way[0] if way else _RAW_DATA):
        if way:
            new = _delimited(way[0], _outline(data, field.content, field.end, way[1:]))
        else:
            place = {b"offset": field.content, b"length": field.end - field.content}
            entries = (_delimited(1, key) + _delimited(2, b"%d" % value) for key, value in place.items())
            new = b"".join(_delimited(_EXTERNAL_DATA, entry) for entry in entries)
        parts += data[copied : field.start], new
        copied = field.end
    # This goes last, since it must override a location that the tensor gives.
    is_external = bytes([_DATA_LOCATION << 3 | _VARINT, 1]) if parts and not way else b""
    return b"".join([*parts, data[copied:end], is_external])


def _fields(data: mmap.mmap, position: int, end: int, number: int) -> Iterator[_Field]:
    """The large fields of that number. Raises IndexError unless all fields fit."""
    for _ in range(MAX_FIELDS):
        if position == end:
            return
        start = position
        tag, position = _varint(data, position)
        if tag & 7 in _FIXED_WIDTHS:
            position += _FIXED_WIDTHS[tag & 7]
        elif tag & 7 in (_VARINT, _DELIMITED):
            value, content = _varint(data, position)
            position = content + (value if tag & 7 == _DELIMITED else 0)
        else:
            raise IndexError
        if position > end:
            raise IndexError
        if tag == number << 3 | _DELIMITED and value >= _WORTH_LEAVING:
            yield _Field(tag, start, content, position)
    raise MXNetError(f"a part of the file has more than {MAX_FIELDS:,} fields, the limit")


def _varint(data: mmap.mmap, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        value, position = value | (byte & 0x7F) << shift, position + 1
        if byte < 0x80:
            return value, position
    raise IndexError


def _delimited(number: int, content: bytes) -> bytes:
    head, length = [number << 3 | _DELIMITED], len(content)
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + content
