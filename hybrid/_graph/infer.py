"""Shapes and dtypes of a symbolic graph: forwards through the operators, and backwards by their rules."""

import contextlib
import heapq
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

import hybrid_ir as ir
from hybrid._base.errors import MXNetError, printable
from hybrid._graph import formulas
from hybrid._graph.annotations import BROADCASTS, DETACHES, EXACT_SHAPE, declared_dtype, declared_shape
from hybrid._graph.dtypes import input_dtype, output_dtypes, propagate
from hybrid._graph.mixed_precision import weights_to_round
from hybrid._graph.nodes import NodeEntry, SymbolNode, as_created, variables
from hybrid._graph.origin import applying, locate
from hybrid._ops import OpContext, mixed_precision
from hybrid._ops.creation import FLOAT32 as FLOAT32
from hybrid._ops.values import DependsOnData
from hybrid_ir import DType, Shape, TensorType

# Stand-ins for an unknown extent. They divide by most things, and are unlike any extent of a real network.
_TRIALS = (840 * 11, 840 * 13)


def apply(
    node: SymbolNode, operands: Sequence[ir.Tensor], context: OpContext, shape: Shape | None = None
) -> list[ir.Tensor]:
    """Trace one node. `shape` is what inference found for a source whose own shape is open."""
    assert node.op
    if selection := mixed_precision.in_force():
        weights = weights_to_round(node, selection, lambda variable: variable.owner)
        operands = mixed_precision.rounded_operands(operands, weights)
    outer, applying.origin = applying.origin, node.origin
    if node.op.reads_values or node.op.sizes_from_data:
        context.values.node = node.name
    try:
        if shape and open_shape(node):
            return node.op.apply_in_shape(shape, node.attrs, context)
        # Without a loss it stays the plain stop, which the search for softmax knows.
        if DETACHES in node.annotations and ir.losses_among(ir.ancestors(operands)):
            return list(map(ir.detach, operands))
        return formulas.apply(node.op, operands, node.attrs, context)
    except MXNetError as error:
        raise _located(error, node) from None
    finally:
        applying.origin = outer


def _is_known(extent: int) -> bool:
    """One that varies is, and asking must not keep it from being 0."""
    return not ir.same(extent, 0)


def _last(shape: Shape, rank: int, filler: int) -> Shape:
    """The extents that broadcasting lines up with those of an array of this rank."""
    return ((filler,) * rank + shape)[len(shape) :]


def _without_ones(shape: Shape) -> Shape:
    """An extent of 1 says nothing of those that it is broadcast with."""
    return tuple(0 if ir.same(extent, 1) else extent for extent in shape)


def open_shape(node: SymbolNode) -> bool:
    """Whether the node is a source such as `zeros((0, 4))`, whose 0 stands for what its consumer needs."""
    return node.op is not None and not node.inputs and node.op.leaves_shape_open(node.attrs)


def _located(error: MXNetError, node: SymbolNode) -> MXNetError:
    if not getattr(error, "_located", False):
        error.args = (f"{error}\n  at node {printable(node.name)}",)
    locate(error, node.origin)
    return error


class Solver:
    """Runs inference to a fixed point. It can be given more of a graph later, and visits only what has changed.

    `shapes` has 0 for an unknown extent, except for the entries in `complete`, where 0 means empty.
    A `cautious` one finds what MXNet's partial inference does: it assumes nothing about the operands of `broadcast_add`
    and its kin, nor about the weights of a layer whose data are unknown.
    """

    def __init__(self, cautious: bool = False) -> None:
        self._cautious = cautious
        self.shapes: dict[NodeEntry, Shape] = {}
        self.dtypes: dict[NodeEntry, DType] = {}
        self.complete: set[NodeEntry] = set()
        self.after_data: set[SymbolNode] = set()  # the probed nodes at or after a size that depends on data
        self._consumers: defaultdict[SymbolNode, list[SymbolNode]] = defaultdict(list)
        self._missing: dict[SymbolNode, int] = {}  # how many of a node's inputs are incomplete; -1 once it has run
        self._ready: list[SymbolNode] = []
        self._stalled: list[tuple[int, SymbolNode]] = []
        self._doubtful: list[tuple[int, SymbolNode]] = []  # those that may broadcast, to be guessed at last
        self._queued: set[SymbolNode] = set()
        self._known: dict[NodeEntry, ir.Tensor] = {}  # those whose elements follow from constants and shapes

    def give(self, types: Mapping[SymbolNode, TensorType]) -> None:
        """Fix the types of variables."""
        for node, (shape, dtype) in types.items():
            self.dtypes[NodeEntry(node)] = dtype
            self._finish(NodeEntry(node), shape)

    def type_of(self, entry: NodeEntry) -> TensorType | None:
        return TensorType(self.shapes[entry], self.dtypes.get(entry, FLOAT32)) if entry in self.complete else None

    def solve(self, heads: Iterable[NodeEntry]) -> None:
        for node in as_created(heads, self._missing):
            self._add(node)
        # Nothing is guessed while something can be computed, and early nodes guess first.
        while self._ready or self._stalled or self._doubtful:
            if self._ready:
                self._forward(self._ready.pop())
            elif not self._stalled:
                self._assume_no_broadcast(heapq.heappop(self._doubtful)[1], even_of_ones=True)
            else:
                node = heapq.heappop(self._stalled)[1]
                self._queued.remove(node)
                if self._missing[node] > 0 and not node.like:
                    self._backward(node)

    def close(self) -> None:
        """Take the zeros that are still open in the shapes of sources as empty axes."""
        for node in list(self._missing):
            if open_shape(node) and self._missing[node] >= 0:
                self._ready.append(node)
                self.solve(())

    def _add(self, node: SymbolNode) -> None:
        if node in self._missing:
            return
        if node.like:
            for source in as_created([node.like[0]], self._missing):
                self._add(source)
        sources = node.like[:1] if node.like else node.inputs
        self._missing[node] = sum(entry not in self.complete for entry in sources)
        for source in {entry.node for entry in sources}:
            self._consumers[source].append(node)
        if open_shape(node):
            self.dtypes.update(zip(node.outputs, output_dtypes(node, [], {}), strict=False))
            self._refine(NodeEntry(node), node.attrs.get("shape"))
        elif node.op is None and not node.like:
            self._declare(node)
        elif self._missing[node]:
            self._stall(node)
        else:
            self._ready.append(node)

    def _declare(self, node: SymbolNode) -> None:
        if (dtype := declared_dtype(node)) is not None:
            self.dtypes.setdefault(NodeEntry(node), dtype)
        if EXACT_SHAPE in node.annotations and NodeEntry(node) not in self.shapes:
            self._finish(NodeEntry(node), declared_shape(node) or ())
        self._refine(NodeEntry(node), declared_shape(node))

    def _stall(self, node: SymbolNode) -> None:
        if node not in self._queued and self._missing.get(node, 0) > 0:
            self._queued.add(node)
            heapq.heappush(self._stalled, (node.serial, node))

    def _refine(self, entry: NodeEntry, shape: Shape | None) -> None:
        """Fill in unknown extents. A clash is left for the operator, which can say what it wants."""
        known = self.shapes.get(entry)
        if not shape or entry in self.complete or (known and len(known) != len(shape)):
            return
        pairs = zip(known or [0] * len(shape), shape, strict=True)
        shape = tuple(old if _is_known(old) else ir.larger(new, 0) for old, new in pairs)
        if all(map(_is_known, shape)) and not entry.node.inputs:
            self._finish(entry, shape)
        elif not ir.same(shape, known):
            self._learn(entry, shape)

    def _learn(self, entry: NodeEntry, shape: Shape) -> None:
        self.shapes[entry] = shape
        for node in (entry.node, *self._consumers[entry.node]):
            self._stall(node)

    def _finish(self, entry: NodeEntry, shape: Shape) -> None:
        self.shapes[entry] = shape
        if entry not in self.complete:
            self.complete.add(entry)
            for node in self._consumers[entry.node]:
                if count := (node.like[:1] if node.like else node.inputs).count(entry):
                    self._missing[node] -= count
                    self._stall(node) if self._missing[node] else self._ready.append(node)

    def _forward(self, node: SymbolNode) -> None:
        self._missing[node] = -1
        if node.like:
            source, dropped = node.like
            types = [TensorType(self.shapes[source][dropped:] or (1,), self.dtypes.get(source, FLOAT32))]
        else:
            for entry in node.inputs:
                if entry not in self.dtypes:
                    self.dtypes[entry] = input_dtype(node, entry, self.dtypes) or FLOAT32
            try:
                types = self._trace(node, [self.shapes[entry] for entry in node.inputs])
            except DependsOnData:
                if node.op and node.op.sizes_from_data:
                    self.after_data.add(node)
                    # The probe's sizes may not fit the other inputs.
                    dtypes = output_dtypes(node, [self.dtypes[entry] for entry in node.inputs], self.shapes)
                    self.dtypes.update(zip(node.outputs, dtypes, strict=False))
                    self._probe(node)
                return
        for entry, (shape, dtype) in zip(node.outputs, types, strict=True):
            self.dtypes[entry] = dtype
            self._finish(entry, shape)

    def _trace(self, node: SymbolNode, shapes: Sequence[Shape], assumed: int | None = None) -> list[TensorType]:
        dtypes = [self.dtypes.get(entry) or input_dtype(node, entry, self.dtypes) or FLOAT32 for entry in node.inputs]
        try:
            operands = list(map(ir.placeholder, shapes, dtypes))
        except ir.ShapeError as error:
            raise _located(MXNetError(str(error)), node) from None
        context, reads_values = OpContext(False), node.op and node.op.reads_values
        if assumed is not None:
            context.values.assumed = assumed
        if reads_values:
            operands = [self._known.get(entry, x) for entry, x in zip(node.inputs, operands, strict=True)]
        results = apply(node, operands, context, self.shapes.get(NodeEntry(node)))
        if reads_values:
            pairs = zip(node.outputs, results, strict=True)
            self._known.update((entry, x) for entry, x in pairs if context.values.may_know(x))
        return [result.type for result in results]

    def _backward(self, node: SymbolNode) -> None:
        assert node.op
        inputs = [self.shapes.get(entry) for entry in node.inputs]
        outputs = [self.shapes.get(entry) for entry in node.outputs]
        if node.op.same_shape_twin:
            self._through_broadcast(node)
        elif node.op.input_shapes:
            try:
                found = node.op.input_shapes({**node.op.defaults, **node.attrs}, inputs, outputs)
            except (ir.ShapeError, IndexError, ZeroDivisionError):
                shapes = " and ".join(str(shape) for shape in inputs if shape)
                raise _located(MXNetError(f"{node.op.name} cannot take inputs of shape {shapes}"), node) from None
            positions = {name: at for at, name in enumerate(node.op.input_names(node.attrs))}
            waiting = node.op.weight_positions(node.attrs) if self._cautious and inputs[0] is None else ()
            for key, shape in found.items():
                if isinstance(at := positions.get(key, key), int) and at < len(inputs) and at not in waiting:
                    self._refine(node.inputs[at], shape)
        if self._missing[node] > 0 and not node.op.reads_values and all(entry in self.shapes for entry in node.inputs):
            self._probe(node)

    def _through_broadcast(self, node: SymbolNode) -> None:
        """An operand has the result's extent where the other has 1. Python's arithmetic never broadcasts in MXNet."""
        if all(entry in self.shapes for entry in node.inputs):
            rank = max(len(self.shapes[entry]) for entry in node.inputs)
            for entry in node.inputs:
                self._refine(NodeEntry(node), _without_ones(_last(self.shapes[entry], rank, 0)))
        result = self.shapes.get(NodeEntry(node), ())
        for entry, other in (node.inputs, node.inputs[::-1]) if result else ():
            if entry in self.shapes and other in self.shapes:
                rank = len(self.shapes[entry])
                pairs = zip(_last(result, rank, 0), _last(self.shapes[other], rank, 1), strict=True)
                self._refine(entry, tuple(extent if ir.same(theirs, 1) else 0 for extent, theirs in pairs))
        is_arithmetic = BROADCASTS in node.annotations
        if is_arithmetic:
            self._assume_no_broadcast(node, even_of_ones=False)
        if is_arithmetic or not self._cautious:
            heapq.heappush(self._doubtful, (node.serial, node))

    def _assume_no_broadcast(self, node: SymbolNode, even_of_ones: bool) -> None:
        """With nothing else to go on, the unknown extents of an operand are those of the result, or of the other."""
        for known in (NodeEntry(node), *node.inputs):
            for entry in node.inputs:
                shape = self.shapes.get(known, ())
                shape = shape if even_of_ones else _without_ones(shape)
                self._refine(entry, _last(shape, len(self.shapes.get(entry, shape)), 0))

    def _probe(self, node: SymbolNode) -> None:
        """Try two values for the unknown extents. What stays is known, and what follows them equals them."""
        inputs = [self.shapes[entry] for entry in node.inputs]

        def tried(entry: NodeEntry, trial: int) -> Shape:
            shape = self.shapes[entry]
            return shape if entry in self.complete else tuple(x if _is_known(x) else trial for x in shape)

        try:
            first, second = (self._trace(node, [tried(x, trial) for x in node.inputs], trial) for trial in _TRIALS)
        except MXNetError:
            return
        least = first
        if node in self.after_data or any(x.node in self.after_data for x in node.inputs):
            self.after_data.add(node)
            # Code may read such a rank, and nothing guards it. That of `squeeze` falls where a size is 1.
            with contextlib.suppress(MXNetError):
                least = self._trace(node, [tried(x, 1) for x in node.inputs], 1)
        for entry, one, other, small in zip(node.outputs, first, second, least, strict=True):
            if not len(one.shape) == len(other.shape) == len(small.shape):
                continue
            pairs = list(zip(one.shape, other.shape, strict=True))
            self.dtypes[entry] = one.dtype
            if not pairs and entry not in self.shapes:
                self._learn(entry, ())
            self._refine(entry, tuple(a if ir.same(a, b) else 0 for a, b in pairs))
            found = {x for pair, x in zip(pairs, self.shapes[entry], strict=False) if ir.same(pair, _TRIALS)}
            if len(found) == 1 and all(sum(not _is_known(x) for x in shape) <= 1 for shape in inputs):
                for source, shape in zip(node.inputs, inputs, strict=True):
                    self._refine(source, (*found,) * len(shape))


def solved(
    heads: Sequence[NodeEntry],
    shapes: Mapping[SymbolNode, Shape],
    dtypes: Mapping[SymbolNode, DType],
    exact: Container[SymbolNode] = (),
    cautious: bool = False,
) -> Solver:
    """One pass, in which a variable without a dtype takes it from the first operator that reads it."""
    solver = _seeded(shapes, dtypes, exact, cautious)
    solver.solve(heads)
    return solver


def _seeded(
    shapes: Mapping[SymbolNode, Shape],
    dtypes: Mapping[SymbolNode, DType],
    exact: Container[SymbolNode] = (),
    cautious: bool = False,
) -> Solver:
    solver = Solver(cautious)
    solver.dtypes.update({NodeEntry(node): dtype for node, dtype in dtypes.items()})
    for node, shape in shapes.items():
        (solver._finish if node in exact else solver._refine)(NodeEntry(node), shape)
    return solver


def infer(
    heads: Sequence[NodeEntry],
    shapes: Mapping[SymbolNode, Shape],
    dtypes: Mapping[SymbolNode, DType] | None = None,
    exact: Container[SymbolNode] = (),
    cautious: bool = False,
) -> Solver:
    """Solve a graph from what is known of its variables, with the dtypes of `infer_dtypes`.

    0 is an unknown extent, and `()` an unknown shape, except for the variables in `exact`.
    """
    dtypes = dtypes or {}
    first = _seeded(shapes, dtypes, exact, cautious)
    with contextlib.suppress(MXNetError):  # a clash that the right dtypes do not cure is raised below
        first.solve(heads)
        if all(dtype == FLOAT32 for dtype in first.dtypes.values()):
            return first
    found = propagate(heads, _declared(heads) | dict(dtypes), first.shapes)
    settled = {node: found[NodeEntry(node)] for node in variables(heads) if NodeEntry(node) in found}
    return solved(heads, shapes, settled, exact, cautious)


def infer_dtypes(
    heads: Sequence[NodeEntry], given: Mapping[SymbolNode, DType], declared: bool = True
) -> dict[NodeEntry, DType]:
    """The dtypes that follow from those `given`, and from those that variables have `declared`. It needs no shapes."""
    # What is known of shapes still counts, since the length of an axis decides which dtype holds its indices.
    solver = _seeded({}, given)
    with contextlib.suppress(MXNetError):
        solver.solve(heads)
    return propagate(heads, (_declared(heads) if declared else {}) | dict(given), solver.shapes)


def _declared(heads: Sequence[NodeEntry]) -> dict[SymbolNode, DType]:
    return {node: dtype for node in variables(heads) if (dtype := declared_dtype(node)) is not None}
