"""What `hybrid.optimize` did to each weight, and how its errors are measured."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hybrid._inspect.tables import table
from hybrid_ir import Array


@dataclass(frozen=True)
class LayerReport:
    """`error` is that of the layer's result on float32's input, if it was measured. `note` explains the precision."""

    name: str
    precision: str
    error: float | None = None
    note: str = ""


@dataclass(frozen=True)
class PrecisionReport:
    """Each error is the root mean square of the difference from float32, over that of float32's values.

    `output_error` is the worst output's, over the first `batches` of the calibration data. It is None without any.
    """

    precision: str
    layers: tuple[LayerReport, ...]
    output_error: float | None = None
    batches: int = 0

    def __str__(self) -> str:
        rows = [(x.name, x.precision, "" if x.error is None else f"{x.error:.2e}", x.note) for x in self.layers]
        text = table(("weight", "precision", "error", "note"), rows, "<<><")
        if self.output_error is None:
            return text
        batches = f"{self.batches} batch{'es' * (self.batches != 1)}"
        return f"{text}\nerror of the output: {self.output_error:.2e} (relative RMS against float32, on {batches})"


def relative_error(squares: Array) -> float:
    """From the sums of the squares of the errors and of the exact values."""
    error, size = squares.tolist()
    if not error:
        return 0.0
    return math.sqrt(error / size) if size and math.isfinite(error) else math.inf


class OutputError:
    """The worst of the outputs' errors, over many calls. For integers, it is the root of the share that differ."""

    def __init__(self) -> None:
        self._squares: dict[int, Array] = {}

    def add(self, outputs: Sequence[Array], exact: Sequence[Array]) -> None:
        if len(outputs) != len(exact):
            self._squares[-1] = np.array([math.inf, 1])
        for at, pair in enumerate(zip(outputs, exact, strict=False)):
            self._squares[at] = self._squares.get(at, 0) + np.array(_squares(*pair), "float64")

    @property
    def worst(self) -> float:
        return max(map(relative_error, self._squares.values()))


def _squares(output: Array, exact: Array) -> tuple[float, float]:
    if output.shape != exact.shape:
        return math.inf, 1
    if exact.dtype.kind != "f":
        return float(np.count_nonzero(output != exact)), exact.size
    if not (finite := np.isfinite(exact)).all():  # such as the scores of what is masked
        if not np.array_equal(output[~finite], exact[~finite], equal_nan=True):
            return math.inf, 1
        output, exact = output[finite], exact[finite]
    return np.square(output - exact, dtype="float64").sum(), np.square(exact, dtype="float64").sum()
