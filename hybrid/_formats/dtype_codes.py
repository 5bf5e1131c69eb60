"""What each file format calls each dtype."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from hybrid_ir import Array, DType

Format = Literal["params", "symbol", "model", "safetensors", "idx"]


class Encoding(NamedTuple):
    """One dtype, with its code in each format that can hold it."""

    name: str
    params: int | None
    symbol: int | None  # a variable's `__dtype__` in a -symbol.json
    model: int | None  # `hybrid_dtype` in c_api.h
    safetensors: str | None
    idx: int | None
    # For a float that NumPy lacks: the unsigned integer that holds its bits, and their values as float32.
    bits: str | None = None
    widen: Callable[[Array], Array] | None = None

    @property
    def stored(self) -> DType:
        """The dtype in which to read a little-endian file's bytes."""
        return np.dtype("<" + np.dtype(self.bits or self.name).str[1:])

    def values(self, stored: Array) -> Array:
        """The numbers that an array in the `stored` dtype stands for."""
        if self.widen:
            return self.widen(stored)
        # Generated code takes a bool to be 0 or 1.
        return stored.view(np.uint8) != 0 if stored.dtype.kind == "b" else stored


def _bfloat16(bits: Array) -> Array:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def _float8(mantissa_bits: int, bias: int, nans: list[int], infinity: int | None = None) -> Callable[[Array], Array]:
    exponent, mantissa = np.divmod(np.arange(128), 1 << mantissa_bits)
    magnitudes = np.ldexp((exponent > 0) + mantissa / (1 << mantissa_bits), np.maximum(exponent, 1) - bias)
    if infinity is not None:
        magnitudes[infinity] = np.inf
    values = np.concatenate([magnitudes, -magnitudes], dtype=np.float32)
    values[nans] = np.nan
    return values.__getitem__


_E4M3 = _float8(3, bias=7, nans=[0x7F, 0xFF])
_E5M2 = _float8(2, bias=15, nans=[0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF], infinity=0x7C)
_E4M3FNUZ = _float8(3, bias=8, nans=[0x80])
_E5M2FNUZ = _float8(2, bias=16, nans=[0x80])
_E8M0 = np.append(2.0 ** np.arange(-127, 128), np.nan).astype(np.float32).__getitem__

# fmt: off
ENCODINGS = (
    #        name               params symbol model safetensors    idx
    Encoding("float32",         0,     0,     0,    "F32",         0x0D),
    Encoding("float64",         1,     1,     1,    "F64",         0x0E),
    Encoding("float16",         2,     2,     2,    "F16",         None),
    Encoding("uint8",           3,     3,     3,    "U8",          0x08),
    Encoding("int32",           4,     4,     4,    "I32",         0x0C),
    Encoding("int8",            5,     5,     5,    "I8",          0x09),
    Encoding("int64",           6,     6,     6,    "I64",         None),
    Encoding("bool",            7,     7,     7,    "BOOL",        None),
    Encoding("int16",           8,     8,     8,    "I16",         0x0B),
    Encoding("uint16",          9,     9,     9,    "U16",         None),
    Encoding("uint32",          10,    10,    10,   "U32",         None),
    Encoding("uint64",          11,    11,    11,   "U64",         None),
    Encoding("bfloat16",        12,    None,  None, "BF16",        None, "uint16", _bfloat16),
    Encoding("float8_e4m3",     None,  None,  None, "F8_E4M3",     None, "uint8", _E4M3),
    Encoding("float8_e5m2",     None,  None,  None, "F8_E5M2",     None, "uint8", _E5M2),
    Encoding("float8_e4m3fnuz", None,  None,  None, "F8_E4M3FNUZ", None, "uint8", _E4M3FNUZ),
    Encoding("float8_e5m2fnuz", None,  None,  None, "F8_E5M2FNUZ", None, "uint8", _E5M2FNUZ),
    Encoding("float8_e8m0",     None,  None,  None, "F8_E8M0",     None, "uint8", _E8M0),
)
# fmt: on

# Those that NumPy has. A checkpoint spells a dtype by its name.
BY_NAME: dict[str, DType] = {row.name: np.dtype(row.name) for row in ENCODINGS if not row.widen}


def readable(file_format: Format) -> dict[Any, Encoding]:
    """What each of a format's codes stands for."""
    return {code: row for row in ENCODINGS if (code := getattr(row, file_format)) is not None}


def writable(file_format: Format) -> dict[DType, Any]:
    """The code for each of NumPy's dtypes that a format can hold."""
    return {BY_NAME[row.name]: code for code, row in readable(file_format).items() if row.name in BY_NAME}
