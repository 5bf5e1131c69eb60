"""NumPy's indexing in MXNet's operators, for any input of the same rank."""

from collections.abc import Sequence
from typing import Any

import hybrid_ir as ir
from hybrid._ops.getitem import INPUT, WHOLE, Listed, select, select_at_any_rank
from hybrid._ops.indexing import spell_basic
from hybrid._ops.registry import Attrs, Make


def index_in_files(make: Make, inputs: Sequence[Any], attrs: Attrs, types: Sequence[ir.TensorType]) -> Any:
    key, rank = attrs["key"], len(types[0].shape)
    if any(entry is INPUT or isinstance(entry, Listed) for entry in key):
        if not all(shape for shape, _ in types):
            raise ir.ShapeError("this indexing needs axes in its input and in each index")
        return _by_arrays(make, inputs, key, types)
    if (selection := select(key, rank) if rank else select_at_any_rank(key)) is None:
        raise ir.ShapeError("this indexing needs the rank of its input")
    return spell_basic(make, inputs[0], selection.basic, is_numpy=True)


def _by_arrays(make: Make, inputs: Sequence[Any], key: Sequence[Any], types: Sequence[ir.TensorType]) -> Any:
    """The classic operator does the same, once each mask has become the positions at which it is true."""
    given, entries, indices = zip(inputs[1:], types[1:], strict=False), [], []
    for entry in key:
        index, (shape, dtype) = next(given) if entry is INPUT else (None, types[0])
        if index is None or dtype.kind != "b":
            entries.append(entry)
            indices += [] if index is None else [index]
            continue
        places = make("_npx_nonzero", index)
        entries += [INPUT] * len(shape)
        indices += [spell_basic(make, places, (WHOLE, axis), is_numpy=True) for axis in range(len(shape))]
    return make("_index", inputs[0], *indices, key=tuple(entries))
