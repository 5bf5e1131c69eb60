"""The type of symbolic graphs."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from hybrid import attribute
from hybrid._engine import eager
from hybrid._files import PathLike, atomic_write, printable
from hybrid._frontend.operand import BINARY, Binary, Operand
from hybrid._ops.getitem import encode_key
from hybrid.base import MXNetError
from hybrid.context import Context, _resolve, current_context
from hybrid.ndarray.ndarray import NDArray, _require_dense
from hybrid.symbol import _annotations, _in_place, _infer, _node, _read, _write
from hybrid.symbol import _tracing as tracing
from hybrid.symbol._node import Entry, Node
from hybrid.symbol._spelling import output_name
from hybrid_ir import Shape

if TYPE_CHECKING:
    from hybrid.executor import Arrays, Executor, Requests

__all__ = ["Group", "Symbol", "Variable", "load", "load_json", "var"]

# Of the arguments, of the outputs and of the auxiliary states.
Inferred = tuple[list[Any], list[Any], list[Any]] | tuple[None, None, None]


def _augmented(name: str) -> Callable[[Symbol, Any], Symbol]:
    def method(self: Symbol, other: Any) -> Symbol:
        result: Symbol = self._binary(BINARY[name], other, False)
        _in_place.note_write(self, result)
        return result

    return method


class Symbol(Operand):
    """One or more outputs of a graph of operators. Inside `hybrid_forward` it stands for an array."""

    __slots__ = ("_heads", "_outdated")

    def __init__(self, heads: Iterable[Entry]) -> None:
        self._heads = tuple(heads)
        self._outdated = False  # by a write in place that would have changed it eagerly

    @property
    def _entry(self) -> Entry:
        if len(self._heads) != 1:
            raise MXNetError(f"{self} has {len(self._heads)} outputs where one array is needed; pick one with [i]")
        return self._heads[0]

    @property
    def _last(self) -> Node | None:
        nodes = {head.node for head in self._heads}
        return nodes.pop() if len(nodes) == 1 else None

    @property
    def name(self) -> str | None:
        """None for a group."""
        return self._last.name if self._last else None

    def __repr__(self) -> str:
        label = self.name or f"group [{_listed(head.node.name for head in self._heads)}]"
        return f"<Symbol {printable(label)}>"

    def __hash__(self) -> int:
        return id(self) // 16

    def __getstate__(self) -> _node.Flat:
        return _node.flatten(self._heads)

    def __setstate__(self, state: _node.Flat) -> None:
        Symbol.__init__(self, _node.unflatten(state))

    def __copy__(self) -> Any:
        """A graph of its own or, as for an array, a copy through which no gradient flows."""
        is_traced = tracing.current.trace and self._is_array
        return self.detach().copy() if is_traced else Symbol(_node.unflatten(_node.flatten(self._heads)))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.__copy__()

    def __call__(self, *args: Symbol, name: str | None = None, **kwargs: Symbol) -> Symbol:
        """A copy in which symbols take the place of variables, given in the order of `list_inputs` or by name."""
        given = self._match(args, kwargs, _node.variables(self._heads))
        if not all(isinstance(value, Symbol) for value in given.values()):
            raise TypeError("a symbol is composed with symbols; to run it on arrays, use eval or gluon.SymbolBlock")

        def replace(node: Node, inputs: list[Entry]) -> Sequence[Entry]:
            return [given[node]._entry] if node in given else node.copy(inputs).outputs if node.op else node.outputs

        result = Symbol(_node.rebuild(self._heads, replace))
        if name and self._last and self._last.op:
            result._heads[0].node.name = name
        return result

    # As an array, while a block is traced.

    @property
    def shape(self) -> Shape:
        """Known while a block is traced. Reading it makes the block trace again for each new input shape."""
        return tracing.type_of(self._entry, "shape").shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> Any:
        return tracing.type_of(self._entry, "dtype").dtype.type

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
        return "default"

    @property
    def _is_array(self) -> bool:
        return len(self._heads) == 1 and tracing.means_arrays()

    @property
    def _is_whole_split(self) -> bool:
        """Whether this is a split into one part, which eagerly is an array and in MXNet's graphs a list."""
        node = self._heads[0].node
        return node.width == 1 and node.op is not None and node.op.name in ("SliceChannel", "_split_v2")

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
        return iter([Symbol([head]) for head in self._heads])

    def __getitem__(self, key: Any) -> Symbol:
        """An output by position or by name, or a group by slice. In `hybrid_forward`, arrays index as eagerly."""
        if isinstance(key, str):
            found = [head for head in self._heads if output_name(head) == key]
            if len(found) != 1:
                raise ValueError(f"{len(found)} outputs are named {key!r}; there are {_listed(self.list_outputs())}")
            return Symbol(found)
        if isinstance(key, int | np.integer | slice) and not self._is_array:
            return Symbol(self._heads[key] if isinstance(key, slice) else [self._heads[key]])
        if isinstance(key, int) and self._is_whole_split:
            warnings.warn(
                "a split into one part gives an array, not a list, so [i] takes a row of it, as it does eagerly; "
                "MXNet's graphs took the part itself. For that, drop the [i] where there is one part",
                stacklevel=2,
            )
        if any(isinstance(entry, NDArray) for entry in (key if isinstance(key, tuple) else [key])):
            raise tracing.captured_array()
        entries, arrays = encode_key(key, Symbol)
        indexed: Symbol = self._frontend.call("_index", self, *arrays, key=entries)
        return indexed if arrays else self._viewed(indexed, lambda array: array[key])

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
        if isinstance(other, Operand):
            raise tracing.untraceable("copyto an array", "Use the value itself")
        return self.as_in_context(other).copy()

    def tostype(self, stype: str) -> Any:
        """A copy. The only storage type is 'default'."""
        _require_dense(stype)
        return self.copy()

    def detach(self) -> Any:
        """The same value, through which no gradient flows."""
        return self._viewed(self._frontend.call("stop_gradient", self), NDArray.detach)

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

    # As a graph.

    def _variables(self) -> tuple[list[Node], list[Node]]:
        """The arguments and the auxiliary states."""
        nodes = _node.depth_first(self._heads)
        state = _node.auxiliary(nodes)
        return [n for n in nodes if n.op is None and n not in state], [n for n in nodes if n in state]

    def list_arguments(self) -> list[str]:
        """The names of the variables, data and parameters alike, other than auxiliary states."""
        return [node.name for node in self._variables()[0]]

    def list_auxiliary_states(self) -> list[str]:
        """The names of the variables that operators update, such as BatchNorm's statistics."""
        return [node.name for node in self._variables()[1]]

    def list_inputs(self) -> list[str]:
        """The names of all variables."""
        return [node.name for node in _node.variables(self._heads)]

    def list_outputs(self) -> list[str]:
        return list(map(output_name, self._heads))

    def get_internals(self) -> Symbol:
        """A group of every value in the graph, to be picked from by name: `symbol.get_internals()["fc_output"]`."""
        return Symbol(entry for node in _node.depth_first(self._heads) for entry in node.outputs)

    def get_children(self) -> Symbol | None:
        """A group of the inputs of the last operator, or None for a variable."""
        inputs = [entry for node in dict.fromkeys(head.node for head in self._heads) for entry in node.inputs]
        return Symbol(inputs) if inputs else None

    def attr(self, key: str) -> str | None:
        """An attribute or an annotation of the last node, as text."""
        texts = self.list_attr()
        return texts.get(key, texts.get(f"__{key}__"))

    def list_attr(self) -> dict[str, str]:
        """The attributes and annotations of the last node."""
        return _attributes(self._last) if self._last else {}

    def attr_dict(self) -> dict[str, dict[str, str]]:
        """The attributes and annotations of each node that has any, by its name."""
        return {node.name: texts for node in _node.depth_first(self._heads) if (texts := _attributes(node))}

    def _set_attr(self, **kwargs: str) -> None:
        self._entry.node.annotations.update(_annotations.spelled(kwargs))

    def debug_str(self) -> str:
        """The graph, a node a line."""
        return "\n".join(
            f"{node.name} = {node.op.name if node.op else 'var'}({_listed(map(output_name, node.inputs))})"
            + "".join(f" {key}={value}" for key, value in _attributes(node).items())
            for node in _node.depth_first(self._heads)
        )

    def _match(self, args: Sequence[Any], kwargs: Mapping[str, Any], order: Sequence[Node]) -> dict[Node, Any]:
        """Values for variables, given by position in `order` or by name."""
        if len(args) > len(order) or (args and kwargs):
            raise ValueError(f"give values for {_listed(node.name for node in order)} by position or by name")
        nodes = _node.variables(self._heads)
        if unknown := kwargs.keys() - {node.name for node in nodes}:
            raise MXNetError(f"there is no variable {min(unknown)!r}; there are {_listed(self.list_inputs())}")
        given = {**dict(zip(order, args, strict=False)), **{node: kwargs.get(node.name) for node in nodes if kwargs}}
        return {node: value for node, value in given.items() if value is not None}

    def _report(self, found: Mapping[Entry, Any], unknown: Any, complete: Any, what: str) -> Inferred:
        """What was `found`, in MXNet's three lists. Unless `complete` is None, every entry must be in it."""
        arguments, states = ([Entry(node) for node in nodes] for nodes in self._variables())
        if complete is not None and not all(entry in complete for entry in (*arguments, *self._heads, *states)):
            missing = _listed(entry.node.name for entry in arguments if entry not in complete)
            warnings.warn(f"cannot infer the {what} of {missing or 'the outputs'}; give more of them", stacklevel=3)
            return None, None, None
        first, second, third = ([found.get(x, unknown) for x in part] for part in (arguments, self._heads, states))
        return first, second, third

    def _solve(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _infer.Solver:
        given = self._match(args, kwargs, self._variables()[0])
        return _infer.infer(self._heads, {node: _annotations.checked_shape(x, node.name) for node, x in given.items()})

    def _dtypes(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[Entry, Any]:
        given = {node: np.dtype(dtype) for node, dtype in self._match(args, kwargs, self._variables()[0]).items()}
        return {entry: dtype.type for entry, dtype in _infer.infer_dtypes(self._heads, given).items()}

    def infer_shape(self, *args: Shape | None, **kwargs: Shape | None) -> Inferred:
        """The shapes of the arguments, outputs and auxiliary states, from those of some arguments.

        An extent of 0 is unknown. If any shape stays unknown, it warns and returns three Nones.
        """
        solver = self._solve(args, kwargs)
        return self._report(solver.shapes, (), solver.complete, "shapes")

    def infer_shape_partial(self, *args: Shape | None, **kwargs: Shape | None) -> Inferred:
        """As `infer_shape`, with `()` for an unknown shape and 0 for an unknown extent."""
        return self._report(self._solve(args, kwargs).shapes, (), None, "shapes")

    def infer_type(self, *args: Any, **kwargs: Any) -> Inferred:
        """As `infer_shape`, for dtypes."""
        found = self._dtypes(args, kwargs)
        return self._report(found, None, found, "dtypes")

    def infer_type_partial(self, *args: Any, **kwargs: Any) -> Inferred:
        """As `infer_type`, with None for an unknown dtype."""
        return self._report(self._dtypes(args, kwargs), None, None, "dtypes")

    def tojson(self, remove_amp_cast: bool = True) -> str:
        """The text of a `-symbol.json` that MXNet 1.9.1 reads."""
        return _write.write(self._heads, {}, remove_amp_cast)

    def save(self, fname: PathLike, remove_amp_cast: bool = True) -> None:
        """Write `tojson()`. A save that fails leaves the previous file as it was."""
        with atomic_write(fname) as file:
            file.write(self.tojson(remove_amp_cast).encode())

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
        """An executor on these arrays, each set a list in the graph's order or a dict. `shared_exec` is only a hint."""
        from hybrid.executor import Executor

        for context in (ctx, *(group2ctx or {}).values()):
            _resolve(context)
        return Executor(self, args, args_grad, grad_req, aux_states)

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
        `shared_buffer` is only a hint.
        """
        from hybrid.executor import _allocate

        for stype in (stype_dict or {}).values():
            _require_dense(stype)
        args, grads, states = _allocate(self, ctx, kwargs, type_dict or {}, grad_req)
        if shared_exec:
            for own, theirs in (args, shared_exec.arg_dict), (grads, shared_exec.grad_dict):
                own.update({name: x for name in shared_arg_names or () if (x := theirs.get(name)) is not None})
            states.update(shared_exec.aux_dict)
        return self.bind(ctx, args, grads, grad_req, states, group2ctx)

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


def _listed(names: Iterable[str]) -> str:
    return printable(", ".join(names))


def _attributes(node: Node) -> dict[str, str]:
    texts = _write.attribute_texts(node)
    texts.pop(_annotations.BROADCASTS, None)
    return texts | {key: texts[f"__{key}__"] for key in _annotations.BARE if f"__{key}__" in texts}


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
    """A variable: an input or a parameter. An extent of 0 in `shape` is unknown. `kwargs` are `__annotations__`."""
    if not isinstance(name, str):
        raise TypeError(f"the name of a variable must be a string, not {name!r}")
    for key in kwargs:
        if not _annotations.is_annotation(key):
            raise ValueError(f"var has no argument {key!r}; the name of an annotation looks like __{key}__")
    _require_dense(stype)
    notes = _annotations.for_variable(name, shape, dtype, lr_mult, wd_mult, init)
    return Symbol(
        Node(None, name, annotations=_annotations.spelled(attribute._current().get(attr) | kwargs) | notes).outputs
    )


Variable = var


def Group(symbols: Iterable[Symbol]) -> Symbol:
    """One symbol with the outputs of all of `symbols`."""
    symbols = [symbols] if isinstance(symbols, Symbol) else list(symbols)
    symbols = [Group(symbol) if isinstance(symbol, Outputs) else symbol for symbol in symbols]
    if not symbols or not all(isinstance(symbol, Symbol) for symbol in symbols):
        raise TypeError("Group takes a list of one or more symbols")
    return Symbol(head for symbol in symbols for head in symbol._heads)


def load(fname: PathLike) -> Symbol:
    """Read a `-symbol.json` written by any MXNet from 0.8 to 1.9, or by `save` or `export`."""
    return Symbol(_read.read_file(fname))


def load_json(json_str: str) -> Symbol:
    """As `load`, from the text of a file."""
    return Symbol(_read.read(json_str, "the graph"))
