"""Layers that tell attention where each token lies."""

from typing import Any

from hybrid._ops import OPERATORS
from hybrid.gluon.block import HybridBlock

__all__ = ["RotaryEmbedding"]


class RotaryEmbedding(HybridBlock):
    """Turns pairs of features, on the last axis, by angles that grow with the position along `axis`.

    `layer(x)` counts positions from 0, and `layer(x, offset)` from a number, or from an array of one number or of one
    for each sample. `layer(x, None, positions)` takes them all, in the shape `(length,)` or `(batch, length)`.

    Pair `i` of `n` turns by `base ** (-i / n)` a position. It is features `i` and `n + i`, or if `interleaved`
    `2 * i` and `2 * i + 1`. With `features`, only that many turn, and the rest pass unchanged.
    """

    def __init__(
        self, base: float = 10000, interleaved: bool = False, features: int | None = None, axis: int = -2, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        given = {"base": base, "interleaved": interleaved, "features": features, "axis": axis}
        self._kwargs = OPERATORS["_rotary_embedding"].check(given)

    def hybrid_forward(self, F: Any, x: Any, offset: Any = None, positions: Any = None) -> Any:
        return F.contrib.rotary_embedding(x, positions, offset, name="fwd", **self._kwargs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in self._kwargs.items())})"
