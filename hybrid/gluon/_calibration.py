"""Running a block on calibration data, however the user spelled it."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hybrid import autograd, ndarray
from hybrid._array.ndarray import like_source
from hybrid._exec import rng
from hybrid._graph.annotations import declared_dtype
from hybrid._graph.nodes import variables
from hybrid._jit import nesting
from hybrid._jit.cache import Cache
from hybrid._ops import mixed_precision
from hybrid._precision.probes import Probe
from hybrid._precision.report import OutputError
from hybrid.gluon.block import Block, HybridBlock, SymbolBlock
from hybrid.io import DataBatch
from hybrid.ndarray.ndarray import NDArray
from hybrid_ir import Array, DType

# Ranges come from all the batches. Errors come from the first ones, which are kept with their outputs up to this size.
MAX_KEPT_BYTES = 1 << 30
# A layer's error is an average over many numbers, and hardly changes with more batches than this.
_BATCHES_FOR_LAYERS = 4


class _Batch(NamedTuple):
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    exact: Sequence[Array] = ()  # the outputs in float32


class Calibration:
    """It reads `source` once, and runs `block` as that is at the time."""

    def __init__(self, block: Block, source: Any) -> None:
        if _is_array(source) or isinstance(source, Mapping | DataBatch):
            source = [source]
        if isinstance(source, str | bytes) or not (isinstance(source, Iterable) or hasattr(source, "__getitem__")):
            raise TypeError(f"calibration must be an iterable of inputs, such as a list of arrays, not {source!r:.100}")
        self._block, self._source = block, source
        self.kept: list[_Batch] = []

    def observe(self, probe: Probe) -> None:
        """The first pass, in float32."""
        size = 0
        with self._probed(probe), _progress(self._source, "calibrating") as source:
            for number, item in enumerate(source):
                with _noting(number):
                    batch = self._batch(item)
                    exact = self._run(batch, number)
                if size < MAX_KEPT_BYTES:
                    self.kept.append(batch._replace(exact=exact))
                    size += sum(array.nbytes for array in (*exact, *_arrays(batch[:2])))
        if not self.kept:
            raise ValueError("calibration holds no batch; a generator or an iterator may have been used up")
        if not any(array.size for batch in self.kept for array in _arrays(batch[:2])):
            raise ValueError("the batches of calibration are all empty, so no error can be measured")

    def measure_layers(self, probe: Probe) -> None:
        numbers = range(0, len(self.kept), -(-len(self.kept) // _BATCHES_FOR_LAYERS))
        with self._probed(probe), _progress(numbers, "measuring layers") as chosen:
            for number in chosen:
                self._run(self.kept[number], number)

    def output_error(self) -> float:
        error = OutputError()
        with self._probed(None), _progress(self.kept, "measuring the output") as batches:
            for number, batch in enumerate(batches):
                error.add(self._run(batch, number), batch.exact)
        return error.worst

    @contextlib.contextmanager
    def _probed(self, probe: Any) -> Iterator[None]:
        """Its calls leave nothing in the block: no program, and no history of shapes."""
        with contextlib.ExitStack() as stack:
            for block in self._block._descendants():
                if isinstance(block, HybridBlock):
                    stack.callback(vars(block).update, _op_hook=block._op_hook, _cache=block._cache)
                    block._op_hook, block._cache = probe, Cache()
            yield

    def _run(self, batch: _Batch, number: int) -> list[Array]:
        # A cache among the inputs is written to, and every pass must draw the same random numbers.
        args, kwargs = nesting.map_values(lambda x: x.copy() if isinstance(x, NDArray) else x, batch[:2])
        state = rng.get_state()
        rng.set_state((number, 0))
        try:
            with autograd.pause(), mixed_precision.suspended():
                outputs = _arrays(self._block(*args, **kwargs))
        finally:
            rng.set_state(state)
        if not outputs:
            raise TypeError(f"{self._block._label} returns no array, so its error cannot be measured")
        return [output.copy() for output in outputs]

    def _batch(self, item: Any) -> _Batch:
        formals = self._block._call_formals()
        args, kwargs = formals.spread(item.data if isinstance(item, DataBatch) else item)
        if len(args) > 1 and len(args) - 1 == formals.most_by_position:
            # The last is a label, and the data before it may be several inputs.
            args = args[:-1]
        elif len(args) == 2 and isinstance(args[0], list | tuple) and 1 < len(args[0]) <= formals.least_by_position:
            args = tuple(args[0])
        declared = _declared_dtypes(self._block)
        by_position = [*declared.values(), *[None] * len(args)]
        args = tuple(map(_as_input, args, by_position))
        kwargs = {name: _as_input(value, declared.get(name)) for name, value in kwargs.items()}
        if not (arrays := _arrays((args, kwargs))):
            raise TypeError(f"each item of calibration must be an array, or a tuple or dict of them, not {item!r:.100}")
        if any(array.dtype.kind == "f" and np.isnan(array).any() for array in arrays):
            raise ValueError("the calibration data holds NaN")
        return _Batch(args, kwargs)


def _progress(items: Iterable[Any], title: str) -> contextlib.AbstractContextManager[Iterable[Any]]:
    from tqdm import tqdm  # which would add to the time of `import hybrid`

    return tqdm(items, desc=title, unit="batch", leave=False)


@contextlib.contextmanager
def _noting(number: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"in batch {number} of the calibration data, where each item is the inputs of one call")
        raise


def _is_array(value: Any) -> bool:
    return isinstance(value, NDArray) or (hasattr(value, "__array__") and not isinstance(value, np.generic | type))


def _arrays(value: Any) -> list[Array]:
    found: list[Array] = []
    nesting.map_values(lambda x: found.append(x._data) if isinstance(x, NDArray) else None, value)
    return found


def _declared_dtypes(block: Block) -> dict[str, DType | None]:
    """Those of a graph's inputs, in their order."""
    if not isinstance(block, SymbolBlock):
        return {}
    declared = {node.name: declared_dtype(node) for node in variables(block._graph._heads)}
    return {name: declared.get(name) for name in block._inputs}


def _as_input(value: Any, declared: DType | None) -> Any:
    """Copies, since an iterator may fill the same memory again. NumPy's float64 is seldom meant."""

    def converted(item: Any) -> Any:
        if not _is_array(item):
            return item
        array = item._data if isinstance(item, NDArray) else np.asarray(item)
        dtype = np.dtype("float32") if array.dtype == "float64" else array.dtype
        if declared is not None and declared.kind == array.dtype.kind:
            dtype = declared
        copied = like_source(ndarray.array(array, dtype=dtype), item)
        return copied.reshape(array.shape) if copied._is_numpy else copied

    return nesting.map_values(converted, value)
