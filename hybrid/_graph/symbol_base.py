"""What a symbol is as a graph: its variables, outputs, shapes, dtypes and text."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from hybrid._array.methods import OperatorMethods
from hybrid._base import modes
from hybrid._base.errors import MXNetError, printable
from hybrid._formats.files import PathLike, atomic_write
from hybrid._graph import infer, write
from hybrid._graph.annotations import BARE, BROADCASTS, EXACT_SHAPE, checked_shape, for_numpy_shape, spelled
from hybrid._graph.nodes import (
    Flat,
    NodeEntry,
    SymbolNode,
    auxiliary,
    depth_first,
    flatten,
    rebuild,
    unflatten,
    variables,
)
from hybrid._graph.spelling import output_name
from hybrid_ir import DType, Shape

# Of the arguments, of the outputs and of the auxiliary states.
Inferred = tuple[list[Any], list[Any], list[Any]] | tuple[None, None, None]


class SymbolBase(OperatorMethods):
    """One or more outputs of a graph of operators."""

    __slots__ = ("_heads", "_outdated")

    def __init__(self, heads: Iterable[NodeEntry]) -> None:
        self._heads = tuple(heads)
        self._outdated = False  # by a write in place that would have changed it eagerly

    @property
    def _entry(self) -> NodeEntry:
        if len(self._heads) != 1:
            raise MXNetError(f"{self} has {len(self._heads)} outputs where one array is needed; pick one with [i]")
        return self._heads[0]

    @property
    def _last(self) -> SymbolNode | None:
        nodes = {head.node for head in self._heads}
        return nodes.pop() if len(nodes) == 1 else None

    @property
    def name(self) -> str | None:
        """None for a group."""
        return self._last.name if self._last else None

    def __repr__(self) -> str:
        label = self.name or f"group [{listed(head.node.name for head in self._heads)}]"
        return f"<Symbol {printable(label)}>"

    def __hash__(self) -> int:
        return id(self) // 16

    def __getstate__(self) -> Flat:
        return flatten(self._heads)

    def __setstate__(self, state: Flat) -> None:
        SymbolBase.__init__(self, unflatten(state))

    def _beside(self, heads: Iterable[NodeEntry]) -> Self:
        return self._frontend.kind(heads)  # type: ignore[no-any-return]

    def _as(self, kind: type) -> Any:
        twin = kind(self._heads)
        twin._outdated = self._outdated
        return twin

    def __call__(self, *args: Self, name: str | None = None, **kwargs: Self) -> Self:
        """A copy in which symbols take the place of variables, given in the order of `list_inputs` or by name."""
        given = self._match(args, kwargs, variables(self._heads))
        if not all(isinstance(value, SymbolBase) for value in given.values()):
            raise TypeError("a symbol is composed with symbols; to run it on arrays, use eval or gluon.SymbolBlock")

        def replace(node: SymbolNode, inputs: list[NodeEntry]) -> Sequence[NodeEntry]:
            return [given[node]._entry] if node in given else node.copy(inputs).outputs if node.op else node.outputs

        result = self._beside(rebuild(self._heads, replace))
        if name and self._last and self._last.op:
            result._heads[0].node.name = name
        return result

    def _variables(self) -> tuple[list[SymbolNode], list[SymbolNode]]:
        """The arguments and the auxiliary states."""
        nodes = depth_first(self._heads)
        state = auxiliary(nodes)
        return [n for n in nodes if n.op is None and n not in state], [n for n in nodes if n in state]

    def list_arguments(self) -> list[str]:
        """The names of the variables, data and parameters alike, other than auxiliary states."""
        return [node.name for node in self._variables()[0]]

    def list_auxiliary_states(self) -> list[str]:
        """The names of the variables that operators update, such as BatchNorm's statistics."""
        return [node.name for node in self._variables()[1]]

    def list_inputs(self) -> list[str]:
        """The names of all variables."""
        return [node.name for node in variables(self._heads)]

    def list_outputs(self) -> list[str]:
        return list(map(output_name, self._heads))

    def get_internals(self) -> Self:
        """A group of every value in the graph, to be picked from by name: `symbol.get_internals()["fc_output"]`."""
        return self._beside(entry for node in depth_first(self._heads) for entry in node.outputs)

    def get_children(self) -> Self | None:
        """A group of the inputs of the last operator, or None for a variable."""
        inputs = [entry for node in dict.fromkeys(head.node for head in self._heads) for entry in node.inputs]
        return self._beside(inputs) if inputs else None

    def attr(self, key: str) -> str | None:
        """An attribute or an annotation of the last node, as text."""
        texts = self.list_attr()
        return texts.get(key, texts.get(f"__{key}__"))

    def list_attr(self) -> dict[str, str]:
        """The attributes and annotations of the last node."""
        return _attributes(self._last) if self._last else {}

    def attr_dict(self) -> dict[str, dict[str, str]]:
        """The attributes and annotations of each node that has any, by its name."""
        return {node.name: texts for node in depth_first(self._heads) if (texts := _attributes(node))}

    def _set_attr(self, **kwargs: str) -> None:
        self._entry.node.annotations.update(spelled(kwargs))

    def debug_str(self) -> str:
        """The graph, a node a line."""
        return "\n".join(
            f"{node.name} = {node.op.name if node.op else 'var'}({listed(map(output_name, node.inputs))})"
            + "".join(f" {key}={value}" for key, value in _attributes(node).items())
            for node in depth_first(self._heads)
        )

    def _match(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], order: Sequence[SymbolNode]
    ) -> dict[SymbolNode, Any]:
        """Values for variables, given by position in `order` or by name."""
        if len(args) > len(order) or (args and kwargs):
            raise ValueError(f"give values for {listed(node.name for node in order)} by position or by name")
        nodes = variables(self._heads)
        if unknown := kwargs.keys() - {node.name for node in nodes}:
            raise MXNetError(f"there is no variable {min(unknown)!r}; there are {listed(self.list_inputs())}")
        given = {**dict(zip(order, args, strict=False)), **{node: kwargs.get(node.name) for node in nodes if kwargs}}
        return {node: value for node, value in given.items() if value is not None}

    def _report(self, found: Mapping[NodeEntry, Any], unknown: Any, complete: Any, what: str) -> Inferred:
        """What was `found`, in MXNet's three lists. Unless `complete` is None, every entry must be in it."""
        arguments, states = ([NodeEntry(node) for node in nodes] for nodes in self._variables())
        if complete is not None and not all(entry in complete for entry in (*arguments, *self._heads, *states)):
            missing = listed(entry.node.name for entry in arguments if entry not in complete)
            warnings.warn(f"cannot infer the {what} of {missing or 'the outputs'}; give more of them", stacklevel=3)
            return None, None, None
        first, second, third = ([found.get(x, unknown) for x in part] for part in (arguments, self._heads, states))
        return first, second, third

    def _solve(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        dtypes: Mapping[SymbolNode, DType] | None = None,
        cautious: bool = False,
    ) -> infer.Solver:
        given = self._match(args, kwargs, self._variables()[0])
        shapes = {node: checked_shape(x, node.name) for node, x in given.items()}
        exact = [node for node, x in given.items() if EXACT_SHAPE in for_numpy_shape(x, node.name)]
        return infer.infer(self._heads, shapes, dtypes, exact if modes.current.np_shape else (), cautious)

    def _dtypes(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[NodeEntry, Any]:
        given = {node: np.dtype(dtype) for node, dtype in self._match(args, kwargs, self._variables()[0]).items()}
        return {entry: dtype.type for entry, dtype in infer.infer_dtypes(self._heads, given).items()}

    def infer_shape(self, *args: Shape | None, **kwargs: Shape | None) -> Inferred:
        """The shapes of the arguments, outputs and auxiliary states, from those of some arguments.

        An extent of 0 is unknown, or in NumPy-shape mode one of -1. If any shape stays unknown, it warns and returns
        three Nones.
        """
        solver = self._solve(args, kwargs)
        return self._report(solver.shapes, (), solver.complete, "shapes")

    def infer_shape_partial(self, *args: Shape | None, **kwargs: Shape | None) -> Inferred:
        """As `infer_shape`, with `()` for an unknown shape and 0 for an extent: in NumPy-shape mode, None and -1."""
        solver = self._solve(args, kwargs, cautious=True)
        if not modes.current.np_shape:
            return self._report(solver.shapes, (), None, "shapes")
        shapes = {
            x: shape if x in solver.complete else tuple(n or -1 for n in shape) for x, shape in solver.shapes.items()
        }
        return self._report(shapes, None, None, "shapes")

    def infer_type(self, *args: Any, **kwargs: Any) -> Inferred:
        """As `infer_shape`, for dtypes."""
        found = self._dtypes(args, kwargs)
        return self._report(found, None, found, "dtypes")

    def infer_type_partial(self, *args: Any, **kwargs: Any) -> Inferred:
        """As `infer_type`, with None for an unknown dtype."""
        return self._report(self._dtypes(args, kwargs), None, None, "dtypes")

    def tojson(self, remove_amp_cast: bool = True) -> str:
        """The text of a `-symbol.json` that MXNet 1.9.1 reads."""
        return write.write(self._heads, {}, remove_amp_cast)

    def save(self, fname: PathLike, remove_amp_cast: bool = True) -> None:
        """Write `tojson()`. A save that fails leaves the previous file as it was."""
        with atomic_write(fname) as file:
            file.write(self.tojson(remove_amp_cast).encode())


def listed(names: Iterable[str]) -> str:
    return printable(", ".join(names))


def _attributes(node: SymbolNode) -> dict[str, str]:
    texts = write.attribute_texts(node)
    texts.pop(BROADCASTS, None)
    texts.pop(EXACT_SHAPE, None)
    return texts | {key: texts[f"__{key}__"] for key in BARE if f"__{key}__" in texts}
