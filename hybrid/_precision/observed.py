"""What calibration has seen of a layer's input."""

from collections.abc import Sequence

import numpy as np

from hybrid_ir import Array

# At most so many rows are kept, and at least half as many if there were that many.
MAX_ROWS = 4096


class Observed:
    """The range of each channel, and a sample of the rows. A row has all the channels at one position."""

    def __init__(self, channels: int) -> None:
        self.low, self.high = np.full(channels, np.inf), np.full(channels, -np.inf)
        self.count = self.samples = 0  # of the rows that the ranges are from, and of the samples that had them
        self._kept: list[Array] = []
        self._offered, self._stride = 0, 1

    @classmethod
    def of_all(cls, tensors: Sequence["Observed"]) -> "Observed":
        if len(tensors) == 1:
            return tensors[0]
        joined = cls(tensors[0].low.size)
        for seen in tensors:
            joined.add(seen.low, seen.high, seen.rows, seen.count, seen.samples)
        return joined

    def add(self, low: Array, high: Array, rows: Array, count: int, samples: int) -> None:
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
        self.count, self.samples = self.count + count, self.samples + samples
        self._kept.append(rows[-self._offered % self._stride :: self._stride].copy())
        self._offered += len(rows)
        while self._offered > MAX_ROWS * self._stride:
            self._kept, self._stride = [self.rows[::2].copy()], 2 * self._stride

    @property
    def rows(self) -> Array:
        if len(self._kept) > 1:
            self._kept = [np.concatenate(self._kept)]
        return self._kept[0]
