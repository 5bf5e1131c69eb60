"""`x[key]` in MXNet's own operators, for a graph file. The result holds for any input of the same rank."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from hybrid._base.errors import MXNetError
from hybrid._graph.nodes import Entry, Node
from hybrid._ops import OPERATORS
from hybrid._ops.getitem import INPUT, Listed, Span

_ALL = Span(None, None, None)
Make = Callable[..., Entry]


def spell_index(node: Node, inputs: Sequence[Entry], rank: int | None, result_rank: int | None) -> Entry:
    """Nodes that do what the `_index` node does to `inputs`, the first of which has `rank` axes."""
    numbers = itertools.count()

    def make(kind: str, *operands: Entry, **attrs: Any) -> Entry:
        op = OPERATORS[kind]
        if "num_args" in op.kinds:
            attrs["num_args"] = len(operands)
        return Entry(Node(op, f"{node.name}_{next(numbers)}", operands, op.check(attrs)))

    key = list(node.attrs["key"])
    picked = [at for at, entry in enumerate(key) if _is_array(entry) or isinstance(entry, int)]
    arrays = list(filter(_is_array, key))
    if rank is None and (arrays or ... in key[:-1]):
        raise MXNetError(
            f"cannot save {node.name}: this indexing needs the rank of its input; give the variables shapes, "
            f"or use HybridBlock.export{node.origin}"
        )
    gap = key.index(...) if ... in key else len(key)
    skipped = rank - sum(entry not in (None, ...) for entry in key) if rank else 0
    full = [*key[:gap], *[_ALL] * skipped, *key[gap + 1 :]]
    result = _basic(make, inputs[0], full)
    if arrays:
        assert result_rank
        axes = [entry for entry in full if not isinstance(entry, int)]
        # As in NumPy, the picked axes stay in place if they are neighbours in the key, and go first otherwise.
        together = picked[-1] - picked[0] == len(picked) - 1
        place = next(at for at, entry in enumerate(axes) if _is_array(entry)) if together else 0
        result = _gather(make, result, axes, inputs[1:], place, result_rank)
    result.node.name = node.name
    return result


def _is_array(entry: Any) -> bool:
    return entry is INPUT or isinstance(entry, Listed)


def _basic(make: Make, data: Entry, key: Sequence[Any]) -> Entry:
    spans = [
        Span(entry, entry + 1 or None, None) if isinstance(entry, int) else _ALL if _is_array(entry) else entry
        for entry in key
        if entry is not None
    ]
    begin, end, step = zip(*spans or [_ALL], strict=True)
    data = make("slice", data, begin=begin, end=end, step=step)
    for axis, entry in enumerate(key):
        if entry is None:
            data = make("expand_dims", data, axis=axis)
    dropped = [axis for axis, entry in enumerate(key) if isinstance(entry, int)]
    return make("squeeze", data, axis=dropped) if dropped else data


def _gather(make: Make, data: Entry, axes: Sequence[Any], inputs: Sequence[Entry], place: int, rank: int) -> Entry:
    given = iter(inputs)
    indices = [
        make("Cast", next(given), dtype="int64") if entry is INPUT else _constant(make, entry)
        for entry in filter(_is_array, axes)
    ]
    if len(indices) > 1:
        widest = indices[0]
        for index in indices[1:]:
            widest = make("broadcast_add", widest, index)
        zeros = make("zeros_like", widest)
        indices = [make("broadcast_add", zeros, index) for index in indices]
    data = _transposed(make, data, sorted(range(len(axes)), key=lambda axis: not _is_array(axes[axis])))
    data = make("gather_nd", data, make("stack", *indices, axis=0))
    new = rank - len(axes) + len(indices)
    return _transposed(make, data, [*range(new, new + place), *range(new), *range(new + place, rank)])


def _constant(make: Make, listed: Listed) -> Entry:
    """MXNet's graphs hold no tables, so each element is a node."""
    if not listed.values:
        raise MXNetError("cannot save indexing by an empty list: MXNet has no empty arrays")
    elements = [make("_full", shape=(1,), value=value, dtype="int64") for value in listed.values]
    return make("Reshape", make("Concat", *elements, dim=0), shape=listed.shape)


def _transposed(make: Make, data: Entry, axes: list[int]) -> Entry:
    return data if axes == sorted(axes) else make("transpose", data, axes=axes)
