"""The nested lists of arrays or symbols that loops and branches take and give."""

from collections.abc import Iterable, Iterator
from typing import Any, SupportsInt


def _unpacked(value: Any) -> Any:
    """A symbol with several outputs counts as a list of them."""
    return list(value) if len(getattr(value, "_heads", [None])) != 1 else value


def leaves(value: Any, kind: type, role: str) -> list[Any]:
    value = _unpacked(value)
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item, kind, role)]
    if not isinstance(value, kind):
        raise TypeError(f"{role} must be of type {kind.__name__} or a nested list of them, not {type(value).__name__}")
    return [value]


def shaped_like(model: Any, items: Iterable[Any]) -> Any:
    supply: Iterator[Any] = iter(items)
    model = _unpacked(model)
    return [shaped_like(part, supply) for part in model] if isinstance(model, list | tuple) else next(supply)


def same_count(model: Any, value: Any, kind: type, role: str) -> Any:
    """`value`, which must have as many leaves as `model`, with a tuple as a list."""
    given, wanted = leaves(value, kind, role), len(leaves(model, kind, role))
    if len(given) != wanted:
        raise ValueError(f"{role} has {wanted} entries, but a step returned {len(given)}")
    return shaped_like(value, given)


def arguments(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def iteration_limit(max_iterations: SupportsInt | None) -> int:
    # In a trace, `int()` would pin a size that varies.
    limit = max_iterations if isinstance(max_iterations, int | None) else int(max_iterations)
    if limit is None or limit < 1:
        raise ValueError(f"while_loop needs a positive max_iterations, not {max_iterations}")
    return limit
