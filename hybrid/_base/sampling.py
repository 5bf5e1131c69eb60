"""Argument checks and index arithmetic that samplers, datasets and iterators share."""

from collections.abc import Sequence
from typing import Any

from hybrid._base.numbers import integer_types


def at_least(minimum: int, name: str, value: Any) -> int:
    if not isinstance(value, integer_types) or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}")
    return int(value)


def one_of(choices: Sequence[Any], name: str, value: Any) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_shard(count: int, index: int, names: tuple[str, str] = ("num_shards", "index")) -> None:
    if at_least(1, names[0], count) <= at_least(0, names[1], index):
        raise ValueError(f"{names[1]} must be less than {names[0]} ({count}), not {index}")


def share(length: int, count: int, index: int) -> range:
    """Run number `index` of `count` runs that cover `range(length)`. The longer runs come first."""
    size, rest = divmod(length, count)
    return range(size * index + min(index, rest), size * (index + 1) + min(index + 1, rest))
