"""Symbol: a graph that can stand for an array while a block is traced, and be bound to arrays."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from hybrid._array import calls, eager
from hybrid._array.methods import BINARY, Binary, OperatorMethods
from hybrid._array.ndarray import NDArray, checked_stype
from hybrid._base import attribute, modes
from hybrid._base.context import Context, _resolve, current_context
from hybrid._base.errors import MXNetError
from hybrid._formats.files import PathLike
from hybrid._graph import read
from hybrid._graph.annotations import DETACHES, for_numpy_shape, for_variable, is_annotation, spelled
from hybrid._graph.nodes import SymbolNode, flatten, unflatten, variables
from hybrid._graph.spelling import answers_to, output_name
from hybrid._graph.storage import for_storage_type, storage_types
from hybrid._graph.symbol_base import SymbolBase, listed
from hybrid._jit import compose, in_place, numbers, tracing
from hybrid._jit.bound_arrays import Arrays, Requests, allocate, from_buffer, share
from hybrid._jit.executor import Executor
from hybrid._ops import Operator
from hybrid._ops.getitem import encode_key
from hybrid_ir import Shape


def _augmented(name: str) -> Callable[[Symbol, Any], Symbol]:
    def method(self: Symbol, other: Any) -> Symbol:
        result: Symbol = self._binary(BINARY[name], other, False)
        in_place.note_write(self, result)
        return result

    return method


class Symbol(SymbolBase):
    """One or more outputs of a graph of operators. Inside `hybrid_forward` it stands for an array."""

    __slots__ = ()

    def __copy__(self) -> Any:
        """A graph of its own or, as for an array, a copy through which no gradient flows."""
        is_traced = tracing.current.trace and self._is_array
        return self.detach().copy() if is_traced else self._beside(unflatten(flatten(self._heads)))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.__copy__()

    # As an array, while a block is traced.

    @property
    def shape(self) -> Shape:
        """Known while a block is traced. An extent that varies acts as an `int`, and keeps varying in arithmetic."""
        return numbers.traced_shape(tracing.type_of(self._entry, "shape").shape)

    @property
    def ndim(self) -> int:
        return tracing.rank_of(self._entry)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> Any:
        return tracing.dtype_of(self._entry).type

    @property
    def context(self) -> Context:
        if not tracing.means_arrays():
            raise AttributeError("a symbol has no context")
        return current_context()

    ctx = context

    @property
    def stype(self) -> str:
        if not tracing.means_arrays():
            raise AttributeError("a symbol has no storage type")
        return storage_types([self._entry])[self._entry.node]

    @property
    def _is_array(self) -> bool:
        return len(self._heads) == 1 and tracing.means_arrays()

    @property
    def _is_whole_split(self) -> bool:
        """Whether this is a split into one part, which eagerly is an array and in MXNet's graphs a list."""
        node = self._heads[0].node
        return node.width == 1 and node.op is not None and node.op.splits

    def __len__(self) -> int:
        is_array = tracing.current.trace and self._is_array and not self._is_whole_split
        return self.shape[0] if is_array else len(self._heads)

    def __iter__(self) -> Iterator[Symbol]:
        if tracing.current.trace and self._is_array and not self._is_whole_split:
            return iter([self[row] for row in range(self.shape[0])])
        if tracing.current.trace and self._is_array:
            warnings.warn(
                "a split into one part gives an array, not a list: iterating gives the part here, as in MXNet's "
                "graphs, but its rows eagerly. Write [x] where there is one part",
                stacklevel=2,
            )
        return iter([self._beside([head]) for head in self._heads])

    def __getitem__(self, key: Any) -> Symbol:
        """An output by position or by name, or a group by slice. In `hybrid_forward`, arrays index as eagerly."""
        if isinstance(key, str):
            found = [head for head in self._heads if output_name(head) == key]
            found = found or [head for head in self._heads if answers_to(head, key)]
            if len(found) != 1:
                raise ValueError(f"{len(found)} outputs are named {key!r}; there are {listed(self.list_outputs())}")
            return self._beside(found)
        if isinstance(key, int | np.integer | slice) and not self._is_array:
            return self._beside(self._heads[key] if isinstance(key, slice) else [self._heads[key]])
        if isinstance(key, int) and self._is_whole_split:
            warnings.warn(
                "a split into one part gives an array, not a list, so [i] takes a row of it, as it does eagerly; "
                "MXNet's graphs took the part itself. For that, drop the [i] where there is one part",
                stacklevel=2,
            )
        return self._indexed(key)

    def _indexed(self, key: Any) -> Symbol:
        if any(isinstance(entry, NDArray) for entry in (key if isinstance(key, tuple) else [key])):
            raise tracing.captured_array()
        entries, arrays = encode_key(numbers.unwrapped(key), Symbol)
        operator = "_np_index" if self._is_numpy or modes.current.np_shape else "_index"
        indexed: Symbol = self._frontend.call(operator, self, *(x._as_kind_of(self) for x in arrays), key=entries)
        return indexed if arrays else self._viewed(indexed, lambda array: array[numbers.at_present(key)])

    def _binary(self, binary: Binary, other: Any, reflected: bool) -> Any:
        if isinstance(other, NDArray | np.ndarray) and tracing.means_arrays():
            raise tracing.captured_array()
        return super()._binary(binary, other, reflected)

    __iadd__, __isub__, __imul__ = _augmented("add"), _augmented("subtract"), _augmented("multiply")
    __itruediv__, __imod__ = _augmented("divide"), _augmented("modulo")

    def _viewed(self, result: Symbol, take: Callable[[NDArray], NDArray]) -> Symbol:
        """`result`, noted as what `take` gives eagerly, which may be a view."""
        if trace := tracing.current.trace:
            trace.views[id(result)] = tracing.View(result, self, take)
        return result

    def _as(self, kind: type) -> Any:
        return self._viewed(super()._as(kind), lambda array: array)

    @property
    def T(self) -> Symbol:
        """The axes in reverse order."""
        return self._viewed(super().T, lambda array: array.T)

    def astype(self, dtype: Any, copy: bool = True, **keywords: Any) -> Symbol:
        result = super().astype(dtype, **keywords)
        return result if copy else self._viewed(result, lambda array: array.astype(dtype, copy=False))

    def reshape(self, *shape: Any, **keywords: Any) -> Symbol:
        return self._reshaped(super().reshape(*shape, **keywords), inplace=True)

    def flatten(self, inplace: bool = False, **keywords: Any) -> Symbol:
        """All axes after the first joined into one."""
        return self._reshaped(self._frontend.call("Flatten", self, **keywords), inplace)

    def expand_dims(self, axis: int, inplace: bool = False, **keywords: Any) -> Symbol:
        """With a new axis of length 1."""
        return self._reshaped(self._frontend.call("expand_dims", self, axis=axis, **keywords), inplace)

    def squeeze(self, axis: int | Sequence[int] | None = None, inplace: bool = False, **keywords: Any) -> Symbol:
        """Without the given axes of length 1, or without all of them."""
        given = keywords if axis is None else {"axis": axis, **keywords}
        return self._reshaped(self._frontend.call("squeeze", self, **given), inplace)

    def _reshaped(self, result: Symbol, inplace: bool) -> Symbol:
        operator, attrs = result._entry.node.op, result._entry.node.attrs
        assert operator
        if not inplace:
            return result
        return self._viewed(result, lambda array: array._view(eager.output_shape(operator, array, attrs)))

    def _with_rank(self, rank: int) -> Any:
        # MXNet's tile adds the axes too, and unlike a reshape it does not tie the graph to one rank.
        return self.tile((1,) * rank) if rank > 1 and tracing.means_arrays() else self

    def copy(self) -> Any:
        return self._frontend.call("identity", self)

    def copyto(self, other: Any) -> Any:
        """A copy, if `other` is a context."""
        if isinstance(other, OperatorMethods):
            raise tracing.untraceable("copyto an array", "Use the value itself")
        return self.as_in_context(other).copy()

    def tostype(self, stype: str) -> Any:
        """A copy with the storage type 'default', 'row_sparse' or 'csr'."""
        if checked_stype(stype) == storage_types([self._entry])[self._entry.node]:
            return self.copy()
        return frontend.call("cast_storage", self.as_nd_ndarray(), stype=stype)

    def detach(self) -> Any:
        """The same value, through which no gradient flows."""
        stopped = self._frontend.call("stop_gradient", self)
        stopped._entry.node.annotations[DETACHES] = "1"
        return self._viewed(stopped, NDArray.detach)

    def as_in_context(self, context: Context) -> Any:
        """Itself or, as for an array, a copy if `context` is not its own."""
        return self.copy() if _resolve(context) != current_context() and tracing.current.trace else self

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise tracing.untraceable("x[...] = value", "Build a new array with F.where or F.concat")

    def __bool__(self) -> NoReturn:
        raise tracing.untraceable("a branch on a value (if, while, and, or)", "Use F.where or F.contrib.cond")

    def asnumpy(self, *unused: Any, **ignored: Any) -> NoReturn:
        """Raises, as a symbol has no values."""
        raise tracing.untraceable(
            "reading a value (asnumpy, asscalar, float, int, or a copy into NumPy or an NDArray)",
            "Compute with F's operators",
        )

    asscalar = wait_to_read = __float__ = __int__ = __array__ = asnumpy

    def backward(self, *unused: Any, **ignored: Any) -> NoReturn:
        """Raises: gradients are taken of arrays."""
        raise tracing.untraceable("backward or attach_grad", "Call it on the block's inputs and outputs")

    attach_grad = backward

    # As a program.

    def get_backend_symbol(self, backend: str) -> Symbol:
        """The same graph: `MKLDNN` and `MKLDNN_QUANTIZE` ask MXNet for fusions that the compiler makes by itself."""
        if backend not in ("MKLDNN", "MKLDNN_QUANTIZE"):
            raise MXNetError(f"there is no backend {backend!r}; hybrid has its own compiler")
        return self._beside(self._heads)

    def optimize_for(
        self,
        backend: str,
        args: Arrays | None = None,
        aux: Arrays | None = None,
        ctx: Context | None = None,
        shape_dict: Mapping[str, Shape] | None = None,
        type_dict: Mapping[str, Any] | None = None,
        stype_dict: Mapping[str, str] | None = None,
        skip_infer: bool = False,
        **kwargs: Any,
    ) -> Symbol:
        """As `get_backend_symbol`. The other arguments are hints for MXNet's fusions."""
        return self.get_backend_symbol(backend)

    def bind(
        self,
        ctx: Context | None,
        args: Arrays,
        args_grad: Arrays | None = None,
        grad_req: Requests = "write",
        aux_states: Arrays | None = None,
        group2ctx: Mapping[str, Context] | None = None,
        shared_exec: Executor | None = None,
    ) -> Executor:
        """An executor on these arrays, each set a list in the graph's order or a dict.

        It uses the compiled programs of `shared_exec`, if that has the same graph and weights.
        """
        for context in (ctx, *(group2ctx or {}).values()):
            _resolve(context)
        return Executor(self, args, args_grad, grad_req, aux_states, _sibling=shared_exec)

    def simple_bind(
        self,
        ctx: Context | None,
        grad_req: Requests = "write",
        type_dict: Mapping[str, Any] | None = None,
        stype_dict: Mapping[str, str] | None = None,
        group2ctx: Mapping[str, Context] | None = None,
        shared_arg_names: Sequence[str] | None = None,
        shared_exec: Executor | None = None,
        shared_buffer: dict[str, NDArray] | None = None,
        **kwargs: Shape,
    ) -> Executor:
        """An executor on new arrays of zeros, whose shapes follow from those in `kwargs`.

        The arguments in `shared_arg_names`, their gradients and the auxiliary states are those of `shared_exec`.
        The other arguments and gradients use the memory in `shared_buffer`, a dict that gains what it lacks.
        `group2ctx` gives the context of each variable that has a `ctx_group`.
        As in MXNet, `kwargs` may name inputs that the graph lacks, such as the label of a head that was cut off.
        """
        names = set(self.list_inputs())
        kwargs = {name: shape for name, shape in kwargs.items() if name in names}
        stypes = {name: checked_stype(stype, f"the stype of {name}") for name, stype in (stype_dict or {}).items()}
        if unknown := stypes.keys() - names:
            raise MXNetError(f"stype_dict names {min(unknown)!r}, which is no variable of the graph")
        args, grads, states = allocate(self, ctx, kwargs, type_dict or {}, grad_req, stypes)
        for node in variables(self._heads):
            if context := (group2ctx or {}).get(node.annotations.get("__ctx_group__", "")):
                for arrays in (x for x in (args, grads, states) if node.name in x):
                    arrays[node.name] = arrays[node.name].as_in_context(context)
        shared = shared_arg_names or ()
        if shared_buffer is not None:
            for arrays, prefix in (args, ""), (grads, "grad of "):
                for name in (name for name in arrays if name not in shared):
                    arrays[name] = from_buffer(arrays[name], shared_buffer, prefix + name)
        if shared_exec:
            share(args, shared_exec.arg_dict, shared)
            share(grads, shared_exec.grad_dict, shared)
            share(states, shared_exec.aux_dict, list(states))
        return self.bind(ctx, args, grads, grad_req, states, group2ctx, shared_exec)

    def eval(self, ctx: Context | None = None, **kwargs: NDArray) -> list[NDArray]:
        """The outputs, given an array for each variable."""
        return self.bind(ctx, kwargs, aux_states=kwargs).forward()


class Outputs(list[Symbol]):
    """Several outputs of one operator in a trace: a list, as eagerly, that also answers as their group."""

    def __getitem__(self, key: Any) -> Any:
        return Group(self)[key] if isinstance(key, str) else super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(Group(self), name)


def var(
    name: str,
    attr: Mapping[str, str] | None = None,
    shape: Sequence[int] | None = None,
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    dtype: Any = None,
    init: Any = None,
    stype: str | None = None,
    **kwargs: Any,
) -> Symbol:
    """A variable: an input or a parameter. `kwargs` are `__annotations__`.

    An extent of 0 in `shape` is unknown. In NumPy-shape mode one of -1 is, and `()` has no axes.
    """
    if not isinstance(name, str):
        raise TypeError(f"the name of a variable must be a string, not {name!r}")
    for key in kwargs:
        if not is_annotation(key):
            raise ValueError(f"var has no argument {key!r}; the name of an annotation looks like __{key}__")
    notes = for_variable(name, shape, dtype, lr_mult, wd_mult, init)
    if stype is not None:
        notes |= for_storage_type(checked_stype(stype))
    if modes.current.np_shape:
        notes |= for_numpy_shape(shape, name)
    return Symbol(SymbolNode(None, name, annotations=spelled(attribute._current().get(attr) | kwargs) | notes).outputs)


Variable = var


def Group(symbols: Iterable[Symbol]) -> Symbol:
    """One symbol with the outputs of all of `symbols`."""
    symbols = [symbols] if isinstance(symbols, Symbol) else list(symbols)
    symbols = [Group(symbol) if isinstance(symbol, Outputs) else symbol for symbol in symbols]
    if not symbols or not all(isinstance(symbol, Symbol) for symbol in symbols):
        raise TypeError("Group takes a list of one or more symbols")
    return symbols[0]._beside(head for symbol in symbols for head in symbol._heads)


def load(fname: PathLike) -> Symbol:
    """Read a `-symbol.json` written by any MXNet from 0.8 to 1.9, or by `save` or `export`."""
    return Symbol(read.read_file(fname))


def load_json(json_str: str) -> Symbol:
    """As `load`, from the text of a file."""
    return Symbol(read.read(json_str, "the graph"))


def _call(kind: type[Symbol], operator: Operator, inputs: list[Any], keywords: dict[str, Any]) -> Symbol | Outputs:
    if keywords.pop("out", None) is not None:
        raise tracing.untraceable("out=", "Use the operator's result")
    if ctx := keywords.pop("ctx", None):
        _resolve(ctx)
    if operator.takes_inplace:
        keywords.pop("inplace", None)  # a symbol has no memory to share
    name, hint = keywords.pop("name", None), keywords.pop("_hint", None)
    result = kind(compose.new_node(operator, inputs, keywords, name, hint).outputs)
    return Outputs(result) if len(result._heads) > 1 and (tracing.current.trace or kind._is_numpy) else result


class SymbolFrontend(calls.Frontend):
    def __init__(self, kind: type[Symbol], classic: calls.Frontend | None = None) -> None:
        super().__init__(kind, functools.partial(_call, kind), classic)

    def bind(self, operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if tracing.means_arrays() and any(isinstance(value, NDArray) for value in (*arguments, *keywords.values())):
            raise tracing.captured_array()
        return super().bind(operator, arguments, keywords)

    def function(self, operator: Operator, name: str, module: str) -> Callable[..., Any]:
        """Nodes are named after the spelling that made them: `split0` or `slicechannel0`."""
        plain = super().function(operator, name, module)

        @functools.wraps(plain)
        def function(*arguments: Any, **keywords: Any) -> Any:
            return plain(*arguments, **keywords, _hint=name.lower())

        return function


frontend = Symbol._frontend = SymbolFrontend(Symbol)
