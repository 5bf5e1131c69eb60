"""A command's findings, for people or as JSON."""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Report(NamedTuple):
    data: dict[str, Any]
    text: str

    def show(self, as_json: bool) -> None:
        print(json.dumps(_strict(self.data), indent=2) if as_json else self.text)


def _strict(value: Any) -> Any:
    """JSON has no NaN, infinity or bytes, so they are spelled as strings."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_strict, value))
    if isinstance(value, np.generic):
        return _strict(value.item())
    foreign = isinstance(value, bytes) or (isinstance(value, float) and not math.isfinite(value))
    return str(value) if foreign else value


def spell_shape(shape: Sequence[int | str]) -> str:
    has_names = any(isinstance(extent, str) for extent in shape)
    return (", " if has_names else "x").join(map(str, shape)) or "scalar"


def spell_number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
