"""Nodes that mean to MXNet, in NumPy-shape mode, what those of a graph with NumPy operators mean here."""

import contextlib
import copy
from collections.abc import Mapping, Sequence

import numpy as np

from hybrid._base.errors import MXNetError
from hybrid._graph import annotations
from hybrid._graph.dtypes import output_dtypes
from hybrid._graph.infer import FLOAT32, Solver
from hybrid._graph.nodes import NodeEntry, SymbolNode, as_created, depth_first, rebuild
from hybrid._graph.respell.draft import is_foreign
from hybrid._graph.respell.graph import in_mxnets_operators
from hybrid._graph.respell.speller import DTYPES
from hybrid._graph.rewriting import known_types, make, rewritten, with_bodies
from hybrid._graph.subgraph import Subgraph
from hybrid._ops.shape_rules import all_alike
from hybrid_ir import DType, TensorType

Types = Mapping[SymbolNode, TensorType]


def needs_numpy_mode(heads: Sequence[NodeEntry], types: Types) -> bool:
    nodes = depth_first(heads)
    if any((node.op and node.op.is_numpy) or annotations.EXACT_SHAPE in node.annotations for node in nodes):
        return True
    if any(not types[node].shape for node in nodes if node in types):
        return True
    return any(needs_numpy_mode(body.heads, {}) for node in nodes for body in node.subgraphs)


def for_numpy_mode(heads: Sequence[NodeEntry], types: Types) -> tuple[Sequence[NodeEntry], Types]:
    """The graph, and `types` for its variables. Only the classic operators' `written_as` rules are left to apply."""
    if any(node.op and node.op.is_numpy and node.op.written_as for node in depth_first(heads)):
        heads = rebuild(heads, _Survey(heads, types).by_own_rule)
    heads = rebuild(heads, _Survey(heads, types).as_mxnet_needs)
    return in_mxnets_operators(heads, types, np_shape=True)


def _to_respell(node: SymbolNode, inputs: Sequence[NodeEntry]) -> list[NodeEntry]:
    """An operator that the registry does not hold is foreign."""
    foreign = node.copy(inputs)
    foreign.op = copy.copy(node.op)
    return foreign.outputs


class _Survey:
    """What is known of a graph's values, and the two passes that go by it."""

    def __init__(self, heads: Sequence[NodeEntry], types: Types) -> None:
        self._solver = Solver()
        self._solver.give(types)
        # A graph whose shapes clash can be saved all the same.
        with contextlib.suppress(MXNetError):
            self._solver.solve(heads)
        nodes = as_created(heads)
        given = {x: types[x].dtype if x in types else annotations.declared_dtype(x) for x in nodes if x.op is None}
        self._are_typed = all(dtype is not None for dtype in given.values())
        # A variable without a dtype is taken for a float. What follows from its width is unknown.
        self._dtypes = self._forward(nodes, given, FLOAT32)
        self._wider = self._dtypes if self._are_typed else self._forward(nodes, given, np.dtype("float64"))

    def _forward(
        self, nodes: Sequence[SymbolNode], given: Mapping[SymbolNode, DType | None], trial: DType
    ) -> dict[NodeEntry, DType]:
        found = {NodeEntry(node): trial if dtype is None else dtype for node, dtype in given.items()}
        for node in nodes:
            if node.op is None:
                continue
            is_solved = all(x in self._solver.complete for x in node.outputs)
            if is_solved and all(self._solver.dtypes.get(x) == found[x] for x in node.inputs):
                dtypes: Sequence[DType] = [self._solver.dtypes[x] for x in node.outputs]
            else:
                dtypes = output_dtypes(node, [found[x] for x in node.inputs], self._solver.shapes)
            found.update(zip(node.outputs, dtypes or [trial] * node.width, strict=True))
        return found

    def _operand_dtypes(self, node: SymbolNode, dtypes: Mapping[NodeEntry, DType]) -> Sequence[DType]:
        assert node.op
        given = [dtypes[entry] for entry in node.inputs]
        return node.op.operand_dtypes({**node.op.defaults, **node.attrs}, given) if node.op.operand_dtypes else given

    def _cast(self, node: SymbolNode, inputs: Sequence[NodeEntry]) -> list[NodeEntry]:
        """MXNet would truncate the number beside an integer array, and refuses most mixed dtypes."""
        casts = list(inputs)
        targets = zip(self._operand_dtypes(node, self._dtypes), self._operand_dtypes(node, self._wider), strict=True)
        for at, (entry, (dtype, wider)) in enumerate(zip(node.inputs, targets, strict=True)):
            if dtype == wider and {self._dtypes[entry], self._wider[entry]} != {dtype}:
                if dtype.name not in DTYPES and any(self._dtypes[x].kind != "b" for x in node.outputs):
                    raise MXNetError(f"cannot save {node.name}: it computes in {dtype}, which MXNet lacks{node.origin}")
                casts[at] = make(
                    f"{node.name}_cast{at}", "Cast", inputs[at], dtype=dtype if dtype.name in DTYPES else "int64"
                )
        return casts

    def _is_respelled(self, node: SymbolNode) -> bool:
        assert node.op
        dtypes = self._operand_dtypes(node, self._dtypes)
        return bool(node.op.respelled and node.op.respelled({**node.op.defaults, **node.attrs}, dtypes))

    def _is_on_empty(self, node: SymbolNode) -> bool:
        """On an empty array many of MXNet's operators fail, crash or give wrong numbers."""
        assert node.op
        if node.op.sizes_from_data and any(self._dtypes[entry].kind == "b" for entry in node.inputs[1:]):
            return False  # a mask has no spelling
        solved = [self._solver.type_of(entry) for entry in (*node.inputs, *node.outputs)]
        return node.op.is_numpy and bool(node.inputs) and all(solved) and any(x and 0 in x.shape for x in solved)

    def by_own_rule(self, node: SymbolNode, inputs: list[NodeEntry]) -> Sequence[NodeEntry]:
        """An operator that may be respelled too is, where its rule refuses."""
        if node.op is None:
            return node.outputs
        if not (node.op.is_numpy and node.op.written_as):
            return node.copy(inputs).outputs
        if self._is_on_empty(node):
            return _to_respell(node, inputs)
        dtypes = [*self._operand_dtypes(node, self._dtypes), self._dtypes[NodeEntry(node)]]
        types = [TensorType(x.shape, dtype) for x, dtype in zip(known_types(node, self._solver), dtypes, strict=True)]
        try:
            return rewritten(node, self._cast(node, inputs), types)
        except MXNetError:
            if not self._is_respelled(node):
                raise
            return _to_respell(node, inputs)

    def as_mxnet_needs(self, node: SymbolNode, inputs: list[NodeEntry]) -> Sequence[NodeEntry]:
        if node.op is None:
            return node.outputs
        if is_foreign(node):
            return node.copy(inputs).outputs
        if node.subgraphs:
            return _with_prepared_bodies(node.copy(inputs)).outputs
        if self._is_respelled(node) or self._is_on_empty(node) or self._is_classic_on_scalars(node):
            return _to_respell(node, inputs)
        inputs = self._cast(node, inputs)
        return node.copy(inputs).outputs if node.op.is_numpy else self._classic(node, inputs)

    def _booleans_read(self, node: SymbolNode) -> list[int]:
        """Of a classic node's inputs. MXNet's casts and copies take them, but few of its other classic operators."""
        assert node.op
        if node.op.input_shapes is all_alike and len(node.inputs) == 1:
            return []
        unread = [at for at, name in enumerate(node.op.input_names(node.attrs)) if name in node.op.shape_only]
        # A mask is no number.
        data = node.inputs[:1] if node.op.sizes_from_data else node.inputs
        return [at for at, entry in enumerate(data) if self._dtypes[entry].kind == "b" and at not in unread]

    def _classic(self, node: SymbolNode, inputs: list[NodeEntry]) -> list[NodeEntry]:
        assert node.op
        for at in (booleans := self._booleans_read(node)):
            inputs[at] = make(f"{node.name}_cast{at}", "Cast", inputs[at], dtype=FLOAT32)
        outputs = node.copy(inputs).outputs
        for at, entry in enumerate(node.outputs):
            if booleans and self._wider[entry] == self._dtypes[entry] != FLOAT32:
                outputs[at] = make(f"{node.name}_result{at}", "Cast", outputs[at], dtype=self._dtypes[entry])
            # In this mode MXNet may leave no axis to the parts of a vector, or to the result of a NumPy twin.
            is_part = node.op.splits and len(self._solver.shapes.get(node.inputs[0], ())) == 1
            if is_part or (node.op.numpy_twin and self._solver.shapes.get(entry) == (1,)):
                outputs[at] = make(f"{node.name}_vector{at}", "Reshape", outputs[at], shape=(-1,))
        return outputs

    def _is_classic_on_scalars(self, node: SymbolNode) -> bool:
        """Only MXNet's plainest classic operators give a result without axes. The others fail, or add one."""
        assert node.op
        if node.op.is_numpy or node.op.input_shapes is all_alike or node.op.same_shape_twin:
            return False
        return any(found and not found.shape for found in map(self._solver.type_of, node.outputs))


def _with_prepared_bodies(node: SymbolNode) -> SymbolNode:
    assert node.op and node.op.body_inputs
    bodies, fed = [], []
    for body, places in zip(node.subgraphs, node.op.body_inputs(node.attrs), strict=True):
        heads, types = for_numpy_mode(body.heads, body.types)
        bodies.append(new := Subgraph(heads))
        new.types = dict(types)
        by_name = {variable.name: at for variable, at in zip(body.variables, places, strict=True)}
        if unread := by_name.keys() - {variable.name for variable in new.variables}:
            raise MXNetError(f"cannot save {node.name}: MXNet's body would not read {min(unread)}{node.origin}")
        fed.append({variable: by_name[variable.name] for variable in new.variables})
    is_same = all(old.variables == new.variables for old, new in zip(node.subgraphs, bodies, strict=True))
    if is_same:
        node.attrs = {**node.attrs, "subgraphs": tuple(bodies)}
    return node if is_same else with_bodies(node, bodies, fed)
