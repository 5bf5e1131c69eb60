"""Operator attributes: checked against their annotations, and read from and written to MXNet's strings."""

import ast
import numbers
import re
import types
import typing
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np

from hybrid_ir import DTYPES, DType, Extent

MAX_TEXT = 10_000


@dataclass(frozen=True)
class Range:
    """Inclusive limits on a number, or on each number of a tuple: `Annotated[int, Range(1)]`."""

    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        if self.low is not None and self.high is not None:
            return f"from {self.low} to {self.high}"
        return f"at least {self.low}" if self.high is None else f"at most {self.high}"

    def holds(self, value: Any) -> bool:
        return all(
            item is None or ((self.low is None or item >= self.low) and (self.high is None or item <= self.high))
            for item in (value if isinstance(value, tuple) else [value])
        )


Ints = tuple[int, ...]
Floats = tuple[float, ...]
Count = Annotated[int, Range(1)]
# An argument that only steers MXNet's engine, such as `cudnn_off`. Any value is accepted.
Hint = Annotated[Any, "hint"]


def describe(kind: Any) -> str:
    """What an annotation allows, in words."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if kind == Hint:
        return "a hint for MXNet's engine, with no effect here"
    if kind == DType:
        return f"one of {', '.join(dtype.name for dtype in DTYPES)}"
    if origin is Annotated:
        return f"{describe(parts[0])}, {parts[1]}"
    if origin is Literal:
        return f"one of {', '.join(map(repr, parts))}"
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(describe, parts))
    if origin is tuple:
        return f"tuple of {describe(parts[0])}"
    return "None" if kind is type(None) else str(getattr(kind, "__name__", kind))


def convert(kind: Any, value: Any) -> Any:
    """`value`, or the string that stands for it, as a hashable value of the annotated kind. Raises ValueError."""
    if kind is int and type(value) is int and abs(value) <= 2**63:  # by far the most usual
        return value
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if kind == Hint:
        return str(value)
    if kind is Any:
        return value
    if kind == DType:
        return _dtype(value)
    if origin is Annotated:
        value = convert(parts[0], value)
        if parts[1].holds(value):
            return value
    elif origin is Literal:
        for choice in parts:
            if str(choice) == str(value):
                return choice
    elif origin in (typing.Union, types.UnionType):
        for part in sorted(parts, key=lambda part: part is not type(None)):
            try:
                return convert(part, value)
            except ValueError:
                continue
    elif kind is str:
        if isinstance(value, str):
            return value
    else:
        return _literal(kind, _parse(value) if isinstance(value, str) else value)
    raise ValueError


def pinned(value: Any) -> Any:
    """With each extent as a plain integer, so that the graph is right only for its present size."""
    if type(value) in (tuple, list):
        return type(value)(map(pinned, value))
    return int(value) if isinstance(value, Extent) else value


def to_text(value: Any) -> str:
    """The spelling of a converted value in a `-symbol.json`."""
    return value.name if isinstance(value, np.dtype) else str(pinned(value))


def _dtype(value: Any) -> DType:
    try:
        dtype: DType = np.dtype(value)
    except (TypeError, SyntaxError):
        raise ValueError from None
    if value is None or dtype not in DTYPES:
        raise ValueError
    return dtype


def _parse(text: str) -> Any:
    text = text.strip()
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if text.lower().lstrip("+-") in ("inf", "infinity", "nan"):
        return float(text)
    if len(text) > MAX_TEXT:
        raise ValueError
    try:
        return ast.literal_eval(re.sub(r"(?<=\d)L", "", text))  # Python 2 wrote long integers as 3L
    except (SyntaxError, TypeError, RecursionError, MemoryError):
        raise ValueError from None


def _literal(kind: Any, value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if typing.get_origin(kind) is tuple:
        if value is not None:
            items = value if isinstance(value, tuple | list | range) else [value]
            return tuple(convert(typing.get_args(kind)[0], item) for item in items)
    elif kind is type(None):
        if value is None:
            return None
    elif isinstance(value, Extent):
        if kind in (int, float):
            return value
    elif isinstance(value, numbers.Real):
        if kind is float and not (isinstance(value, int) and abs(value) >= 2**1023):
            # A 64-bit integer that a float would round stays as it is, for the sake of integer arrays.
            rounded = isinstance(value, int) and float(value) != value and -(2**63) <= value < 2**64
            return value if rounded else float(value)
        if kind is bool and value in (0, 1):
            return bool(value)
        if kind is int and abs(value) <= 2**63 and value == int(float(value) if isinstance(value, float) else value):  # type: ignore
            return int(value)  # type: ignore[call-overload]
    raise ValueError
