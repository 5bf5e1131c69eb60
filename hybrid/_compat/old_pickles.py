"""Loading what MXNet pickled. It makes an array or a symbol from None, and then hands it its contents as a `handle`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hybrid import symbol
from hybrid._array.sparse.arrays import BaseSparseNDArray
from hybrid._compat.adding import add, around
from hybrid._formats import params
from hybrid.base import MXNetError
from hybrid.context import Context
from hybrid.ndarray import NDArray
from hybrid.symbol import Symbol


def _fields(state: dict[Any, Any]) -> dict[str, Any]:
    """A pickle from Python 2 may have been opened with `encoding="bytes"`."""
    return {key.decode() if isinstance(key, bytes) else key: value for key, value in state.items()}


def _restore_array(ours: Callable[..., None], array: NDArray, state: Any) -> None:
    if not isinstance(state, dict):
        return ours(array, state)
    record = params.parse_record(bytes(_fields(state)["handle"]), "an array that MXNet pickled", array._is_numpy)
    if not isinstance(record, array._format if isinstance(array, BaseSparseNDArray) else np.ndarray):
        raise MXNetError(f"cannot load a {type(array).__name__} that MXNet pickled: it holds another kind of array")
    type(array).__init__(array, record)  # type: ignore[arg-type]


def _start_symbol(ours: Callable[..., None], graph: Symbol, heads: Any) -> None:
    ours(graph, () if heads is None else heads)


def _restore_symbol(ours: Callable[..., None], graph: Symbol, state: Any) -> None:
    if not isinstance(state, dict):
        return ours(graph, state)
    text = _fields(state)["handle"]
    Symbol.__init__(graph, symbol.load_json(text.decode() if isinstance(text, bytes) else text)._heads)


def _restore_context(context: Context, state: dict[Any, Any]) -> None:
    fields = _fields(state)
    Context.__init__(context, Context.devtype2str[fields["device_typeid"]], fields["device_id"])


def install() -> None:
    around(NDArray, "__setstate__")(_restore_array)
    around(Symbol, "__init__")(_start_symbol)
    around(Symbol, "__setstate__")(_restore_symbol)
    add(Context, __setstate__=_restore_context)
