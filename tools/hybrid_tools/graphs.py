"""From a `-symbol.json` or an ONNX file, and `--input` options, to IR."""

import copy
import re
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import NamedTuple

import hybrid_ir as ir
from hybrid import symbol
from hybrid._exec.versions import Axis
from hybrid._graph.annotations import STATE_SHAPE, as_declared, declared_dtype, declared_shape
from hybrid._graph.guesses import BATCH
from hybrid._graph.infer import Solver, infer
from hybrid._graph.lower import lower_graph
from hybrid._graph.nodes import NodeEntry, SymbolNode, as_created, state_variables, variables
from hybrid._graph.numpy_nodes import needs_numpy_mode
from hybrid._graph.origin import Origin
from hybrid._jit.dynamic import declared_recipe
from hybrid._jit.file_axes import pinned_sizes
from hybrid._jit.tracing import Varying
from hybrid._onnx.model import read_model
from hybrid._ops.values import DependsOnData
from hybrid.base import MXNetError
from hybrid_ir import Array, TensorType
from hybrid_tools.array_files import kind_of, read_named
from hybrid_tools.inputs import Input, declared_inputs, examples, named_sizes, overridden, spell_inputs


class Lowered(NamedTuple):
    graph: ir.Graph  # its inputs: the key if it draws, the given inputs, then the weights
    draws: int
    weights: dict[str, TensorType]  # the other variables that the graph reads; only training reads a loss's label
    solver: Solver
    sizes: ir.Sizes | None
    size_sources: Sequence[Axis]
    inputs: Mapping[str, Input]  # with a value for every size


class StagedError(MXNetError):
    """Shapes depend on data, so there is no one graph. Up to that point, `inputs` fit."""

    inputs: Mapping[str, Input]


class GraphFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = read_model(path) if kind_of(path) == "onnx" else None
        loaded = symbol.Symbol(self.model.heads) if self.model else symbol.load(path)
        self.output_names: list[str] = loaded.list_outputs()
        self._own_weights: dict[str, Array] | None = None
        self._take(loaded._heads)

    def _take(self, heads: Sequence[NodeEntry]) -> None:
        self.heads = heads
        self.variables: dict[str, list[SymbolNode]] = {}
        for node in dict.fromkeys([*(self.model.variables if self.model else ()), *variables(self.heads)]):
            self.variables.setdefault(node.name, []).append(node)

    def with_graph(self, graph: symbol.Symbol, weights: dict[str, Array]) -> "GraphFile":
        """As if the file held this graph, which has the same inputs and outputs, and these weights."""
        other, heads = copy.copy(self), list(graph._heads)
        if model := self.model:
            nodes = {node.name: node for node in variables(heads)}
            inputs = [nodes.get(node.name, node) for node in model.variables]
            frozen = model.frozen | (weights.keys() - model.arrays.keys())
            other.model = model._replace(heads=heads, variables=inputs, arrays=weights, frozen=frozen)
        other._own_weights = weights
        other._take(heads)
        return other

    def weights(self, path: Path | None) -> dict[str, Array] | None:
        """Those in the graph's own file, or else in this one. After `with_graph` they are those that it was given."""
        if self._own_weights is not None:
            return self._own_weights
        if self.model and path:
            raise MXNetError(f"{self.path} holds its own weights, so leave out {path}")
        if self.model or not path:
            return self.model.arrays if self.model else None
        arrays = {re.sub("^(arg|aux):", "", name): array for name, array in read_named(path).items()}
        return {name: self.fitted(name, array) for name, array in arrays.items()}

    def fitted(self, name: str, array: Array) -> Array:
        """A stored array for that variable. Only in a graph for NumPy-shape mode may it have no axes."""
        if not array.ndim and not self.model and needs_numpy_mode(self.heads, {}):
            return array
        return as_declared(array, self.variables.get(name, ()))

    def all_inputs(self, inputs: Mapping[str, Input]) -> dict[str, Input]:
        """`inputs`, and those that the file itself describes."""
        if not self.model:
            return self._with_state(inputs)
        try:
            return overridden(declared_inputs(self.model.inputs), inputs)
        except MXNetError as error:
            raise MXNetError(f"{self.path}: {error}") from None

    def _with_state(self, inputs: Mapping[str, Input]) -> dict[str, Input]:
        """`inputs`, and then the other arrays that the graph updates: as exported, with the first input's batch."""
        completed, first = dict(inputs), next(iter(inputs.values()), None)
        state = set(state_variables(as_created(self.heads)))
        for node in sorted(state, key=lambda node: _natural(node.name)):
            if node.name in completed:
                continue
            if not (first and (shape := declared_shape(node, STATE_SHAPE))) or 0 in shape:
                raise MXNetError(f"{self.path} updates {node.name!r:.100}; give its shape with --input")
            names = tuple((axis, size) for axis, size in first.names if axis == 0)
            completed[node.name] = Input((first.shape[0], *shape[1:]), declared_dtype(node), names)
        return completed

    def lower(
        self,
        given: Mapping[str, Input],
        weights: Mapping[str, TensorType],
        training: bool = False,
        batch: int = BATCH,
        asked: Set[str] | None = None,
    ) -> Lowered:
        """The forward pass, for `all_inputs`. The types of variables that are in neither mapping are inferred.

        A size that the graph fixes becomes a number, unless it was `asked` for. By default those in `given` were.
        """
        inputs, asked = self.all_inputs(given), named_sizes(given) if asked is None else asked
        for name in inputs:
            if name not in self.variables:
                free = [known for known in self.variables if known not in weights]
                raise MXNetError(f"{self.path} has no input {name!r:.100}; it has {some(free)}")
        refusals = []
        for guessed, completed in examples(inputs, batch):
            try:
                lowered = self._lower(completed, weights, training)
                # Exporters also name axes that their graph fixes.
                while pinned := pinned_sizes(lowered.sizes).keys() - asked:
                    completed = {name: x.fixing(pinned) for name, x in completed.items()}
                    lowered = self._lower(completed, weights, training)
                return lowered
            except StagedError:
                raise
            except MXNetError as error:
                refusals.append(f"{error}{self._advice(guessed, completed)}")
        raise MXNetError(refusals[0])

    def _advice(self, guessed: Mapping[str, int], inputs: Mapping[str, Input]) -> str:
        values = ", ".join(f"{size}={value}" for size, value in guessed.items())
        if not (guessed and self.model):
            return f" (taking {values}; write other values so in --input)" if guessed else ""
        # The first input that has a size serves for all.
        first = (next(name for name, x in inputs.items() if size in dict(x.names).values()) for size in guessed)
        options = " ".join(f"--input {spell_inputs({name: inputs[name]})}" for name in dict.fromkeys(first))
        return f" (no guess at the sizes fits; pass {options:.1000} with values that do)"

    def _lower(self, inputs: Mapping[str, Input], weights: Mapping[str, TensorType], training: bool) -> Lowered:
        dynamic = {name: dict(given.names) for name, given in inputs.items()}
        recipe = declared_recipe(dynamic, list(inputs), tuple(given.shape for given in inputs.values()))
        kinds: dict[str, Input | TensorType] = {**weights, **inputs}
        given = {node: kind for name, kind in kinds.items() for node in self.variables.get(name, ())}
        try:
            solver = infer(
                self.heads,
                {node: kind.shape for node, kind in given.items()},
                {node: kind.dtype for node, kind in given.items() if kind.dtype is not None},
                exact=[node for node, kind in given.items() if not kind.shape or node.name not in inputs],
            )
            # An ONNX file may have inputs that nothing reads.
            solver.solve(NodeEntry(self.variables[name][0]) for name in inputs)
            solver.close()
            found = {name: solver.type_of(NodeEntry(self.variables[name][0])) for name in (*inputs, *self.variables)}
            types = {name: kind for name, kind in found.items() if kind}
            if unknown := [name for name in found if name not in types]:
                raise MXNetError(f"the shape of {some(unknown)} is unknown; give --input {unknown[0]}:SHAPE")
            sizes = None
            if varying := Varying.of(recipe, [types[name] for name in inputs]):
                sizes, types = varying.sizes, types | dict(zip(inputs, varying.types, strict=True))
                # A guard keeps the origin of its node, and a file gives none.
                for node in as_created(self.heads):
                    node.origin = Origin(node.name)
            graph, draws = lower_graph(self.heads, [(self.variables[x], types[x]) for x in types], training, sizes)
        except (MXNetError, ir.ShapeError) as error:
            reason = without_users_line(error)
            if not isinstance(error, DependsOnData):
                raise MXNetError(f"{self.path}: {reason}") from None
            place = reason.partition(", at node ")[2]
            staged = StagedError(
                f"{self.path} runs in stages, not as one program: a shape depends on data at node {place}"
            )
            staged.inputs = inputs
            raise staged from None
        if not training:  # simplifying drops the gradients that operators give by hand
            graph = ir.simplify(graph)
        edge = bool(draws) + len(inputs)
        used = {*graph.results, *(operand for node in graph.nodes for operand in node.operands)}
        used.update(graph.inputs[at] for at in graph.updates)
        others = zip(list(types)[len(inputs) :], graph.inputs[edge:], strict=True)
        read = {name: tensor for name, tensor in others if tensor in used}
        kept = [*graph.inputs[:edge], *read.values()]
        updates = {kept.index(graph.inputs[at]): value for at, value in graph.updates.items()}
        graph = ir.Graph(kept, graph.outputs, updates)
        return Lowered(graph, draws, {name: types[name] for name in read}, solver, sizes, recipe.sources, inputs)


def without_users_line(error: Exception) -> str:
    """The line that ends its message would be one of ours."""
    return re.split("\n  (?:in block|File) ", str(error))[0].replace("\n  at node", ", at node")


def require_weights(file: GraphFile, lowered: Lowered, weights: Mapping[str, Array]) -> None:
    if missing := [name for name in lowered.weights if name not in weights]:
        raise MXNetError(f"{file.path} reads {some(missing)}, which must be among the weights or given with --input")


def _natural(name: str) -> list[tuple[int, str]]:
    """By which data2 comes before data10."""
    return [(len(part) if part.isdigit() else 0, part) for part in re.split(r"(\d+)", name)]


def some(names: Sequence[str]) -> str:
    return ", ".join(f"{name!r:.100}" for name in names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")
