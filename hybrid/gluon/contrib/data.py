"""Further samplers."""

from collections.abc import Iterator

from hybrid._base.sampling import at_least
from hybrid.gluon.data import Sampler

__all__ = ["IntervalSampler"]


class IntervalSampler(Sampler):
    """Every `interval`th index below `length`, from 0. With `rollover`, then those from 1, from 2 and so on."""

    def __init__(self, length: int, interval: int, rollover: bool = True) -> None:
        if at_least(1, "interval", interval) > length:
            raise ValueError(f"interval ({interval}) cannot be more than length ({length})")
        self._runs = [range(start, length, interval) for start in range(interval if rollover else 1)]

    def __iter__(self) -> Iterator[int]:
        return (index for run in self._runs for index in run)

    def __len__(self) -> int:
        return sum(map(len, self._runs))
