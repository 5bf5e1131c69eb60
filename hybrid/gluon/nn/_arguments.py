"""The argument types that layers share."""

import operator
from collections.abc import Iterable
from typing import SupportsIndex

from hybrid.initializer import Initializer

Init = Initializer | str | None
Extents = SupportsIndex | Iterable[SupportsIndex]


def per_axis(argument: str, value: Extents, rank: int) -> tuple[int, ...]:
    """One integer for each of `rank` spatial axes, from that many or from one for all."""
    try:
        extents = tuple(map(operator.index, value if isinstance(value, Iterable) else [value] * rank))
    except TypeError:
        raise TypeError(f"{argument} must be an integer or {rank} of them, not {value!r}") from None
    if len(extents) != rank:
        raise ValueError(f"{argument} must be an integer or {rank} of them, not {value!r}")
    return extents
