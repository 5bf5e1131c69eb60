"""The arrays that an executor is bound to: making, checking, sharing and filling them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hybrid._array import autograd, creation
from hybrid._array.indexing import assign, exact_array
from hybrid._array.ndarray import NDArray
from hybrid._base import modes
from hybrid._base.context import Context
from hybrid._base.errors import MXNetError, printable
from hybrid._base.fallback import announce_fallback
from hybrid._graph.nodes import NodeEntry, SymbolNode
from hybrid._graph.storage import row_sparse_gradients, storage_types
from hybrid._graph.symbol_base import SymbolBase
from hybrid._jit.nesting import GRADIENT_OF_INPUT
from hybrid_ir import Shape, TensorType

Arrays = Sequence[NDArray] | Mapping[str, NDArray]
Requests = str | Sequence[str] | Mapping[str, str]
Named = dict[str, NDArray]


def zeros_of(kind: TensorType, ctx: Context | None, is_numpy: bool, stype: str = "default") -> NDArray:
    with modes.Setting("np_shape", True):
        array: NDArray = creation.zeros(kind.shape, ctx, kind.dtype, "default" if is_numpy else stype)
    return array.as_np_ndarray() if is_numpy else array


def by_name(arrays: Arrays, names: Sequence[str], what: str, optional: bool = False) -> Named:
    if not isinstance(arrays, Mapping):
        if len(arrays) != len(names):
            raise ValueError(
                f"{what} must hold an array for each of ({printable(', '.join(names))}), but has {len(arrays)}"
            )
        arrays = dict(zip(names, arrays, strict=True))
    for name in names:
        if arrays.get(name) is None and not optional:
            raise ValueError(f"{what} lacks an array for {printable(name)}")
        if not isinstance(arrays.get(name), NDArray | None):
            raise TypeError(f"{what}: {printable(name)} must be an NDArray, not {type(arrays[name]).__name__}")
    return {name: arrays[name] for name in names if arrays.get(name) is not None}


def requests_by_name(given: Requests, names: Sequence[str]) -> dict[str, str]:
    if isinstance(given, Mapping):
        return {name: given.get(name, "null") for name in names}
    return dict.fromkeys(names, given) if isinstance(given, str) else dict(zip(names, given, strict=True))


def plan_copies(pairs: Sequence[tuple[Named, Mapping[str, Any]]], allow_extra: bool) -> Callable[[], None]:
    """Check every source against the target of its name, and return the function that copies them."""
    copies = []
    for targets, sources in pairs:
        for name, source in sources.items():
            if name in targets:
                if np.shape(source) != targets[name].shape:
                    raise MXNetError(f"{name} has the shape {targets[name].shape}, not {np.shape(source)}")
                target = targets[name]
                copies.append((target, source if isinstance(source, NDArray) else _converted(name, source, target)))
            elif not allow_extra:
                raise ValueError(f"the graph has no array named {name!r}")

    def copy() -> None:
        for target, source in copies:
            fill(target, source)

    return copy


def fill(target: NDArray, source: Any) -> None:
    """`target[...] = source`, unrecorded. Each batch does it several times, so plain arrays skip the indexing."""
    if type(target) is type(source) is NDArray and not target._port[0].alive:
        with target._storage:
            assign(target._data, ..., source._data)
    else:
        with autograd.pause():
            target[...] = source


def _converted(name: str, source: Any, like: NDArray) -> Any:
    """`source` as numbers that can be assigned, so that no copy fails after another has been made."""
    if creation.is_scipys(source):
        return creation.array(source, dtype=like.dtype)
    values = exact_array(source, np.dtype(like.dtype))
    if values.dtype.kind not in "biuf":
        raise TypeError(f"cannot assign {source!r:.100} to {name}")
    return values


def allocate(
    symbol: SymbolBase,
    ctx: Context | None,
    shapes: Mapping[str, Shape],
    dtypes: Mapping[str, Any],
    grad_req: Requests,
    stypes: Mapping[str, str] | None = None,
) -> tuple[Named, Named, Named]:
    """Zeros for the arguments, for the gradients that are asked for, and for the auxiliary states.

    `stypes` override the storage types that variables declare.
    """
    solver = symbol._solve((), shapes, {node: np.dtype(dtype) for node, dtype in symbol._match((), dtypes, ()).items()})
    solver.close()

    def zeros(node: SymbolNode, stype: str) -> Any:
        if (found := solver.type_of(NodeEntry(node))) is None:
            raise MXNetError(f"cannot infer the shape of {node.name} from {dict(shapes)}; give it too")
        array = zeros_of(found, ctx, symbol._is_numpy, stype)
        if stype == "row_sparse":
            array._table()
        return array

    arguments, states = symbol._variables()
    requests = requests_by_name(grad_req, symbol.list_arguments())
    wanted = [node for node in arguments if requests[node.name] != "null"]
    stored = storage_types(symbol._heads, stypes)
    args, aux = ({node.name: zeros(node, stored[node]) for node in nodes} for nodes in (arguments, states))
    for array in (args[node.name] for node in wanted if stored[node] == "csr"):
        announce_fallback(GRADIENT_OF_INPUT, "csr", array.shape, array.dtype)
    by_rows = row_sparse_gradients(stored)
    grads = {node.name: zeros(node, "row_sparse" if node.name in by_rows else "default") for node in wanted}
    return args, grads, aux


def share(own: Named, theirs: Mapping[str, NDArray | None], names: Sequence[str], owner: str = "shared_exec") -> None:
    """Replace these of `own` by those of another executor."""
    for name in names:
        if name in own and (array := theirs.get(name)) is not None:
            if (array.shape, array.dtype) != (own[name].shape, own[name].dtype):
                wanted, found = (f"{np.dtype(x.dtype)} {x.shape}" for x in (own[name], array))
                raise MXNetError(f"{printable(name)} must be {wanted}, but that of {owner} is {found}")
            own[name] = array


def from_buffer(array: NDArray, buffer: Named, key: str) -> NDArray:
    """The start of what `buffer` holds under `key`, in the shape of `array`. If that is too small, `array` joins it."""
    if array._is_sparse:
        return array
    kept = buffer.get(key)
    if kept is None or kept.size < array.size or kept.dtype != array.dtype or not array.size:
        buffer[key] = array
        return array
    return kept if kept.shape == array.shape else kept.reshape(-1)[: array.size].reshape(array.shape)
