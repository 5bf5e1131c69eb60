"""Rewriting a graph whose nodes have formulas into one that has none, and is right for all sizes."""

from collections.abc import Mapping, Sequence

import hybrid_ir as ir
from hybrid._base.errors import MXNetError
from hybrid._graph import formulas
from hybrid._graph.infer import Solver, apply
from hybrid._graph.nodes import NodeEntry, SymbolNode, rebuild
from hybrid._graph.origin import Origin
from hybrid._graph.respell.gradients import with_stops_kept
from hybrid._graph.respell.rules import RULES
from hybrid._graph.respell.speller import NeedsFixedSizeError, Speller
from hybrid._graph.rewriting import known_types, with_bodies
from hybrid._graph.subgraph import Subgraph
from hybrid._graph.writer import GraphWriter
from hybrid._ops.registry import OpContext, UnsayableError
from hybrid_ir import DType, TensorType, polynomials

Types = Mapping[SymbolNode, TensorType]


def without_formulas(
    heads: Sequence[NodeEntry], types: Types, sizes: ir.Sizes
) -> tuple[list[NodeEntry], dict[str, Origin]]:
    """The new graph, and the sizes that had to be pinned because MXNet cannot say what a node does with them."""
    pinned: dict[str, Origin] = {}

    def equalities() -> int:
        return sum(guard.relation == "==" for guard in sizes.guards)

    def build() -> list[NodeEntry]:
        fresh = {node: ir.replace_extents(x, sizes.refreshed) for node, x in types.items()}
        fresh_heads, known = formulas.Substitution(sizes, sizes.refreshed)(heads), equalities()
        solved_for(fresh_heads, fresh)
        # Until equal extents have one spelling, a size may seem to be in no array, and would be pinned for nothing.
        return _rewrite(fresh_heads, fresh, GraphWriter(sizes), pinned) if equalities() == known else build()

    return sizes.settle(build), pinned


def solved_for(heads: Sequence[NodeEntry], types: Types) -> Solver:
    solver = Solver()
    solver.give(types)
    solver.solve(heads)
    solver.close()
    return solver


def _rewrite(
    heads: Sequence[NodeEntry], types: Types, writer: GraphWriter, pinned: dict[str, Origin]
) -> list[NodeEntry]:
    solver = solved_for(heads, types)
    for variable, (shape, _) in types.items():
        if not variable.owner:
            writer.offer(NodeEntry(variable), shape)

    def replace(node: SymbolNode, inputs: list[NodeEntry]) -> Sequence[NodeEntry]:
        if node.op is None:
            return node.outputs
        # After a size that depends on data, only a part of each shape is known.
        is_solved = all(entry in solver.complete for entry in (*node.inputs, *node.outputs))
        *operands, result = known_types(node, solver)
        writer.begin(node, [shape for shape, _ in operands], result)
        varies = ir.sizes_of(*node.attrs.values()) is not None
        try:
            if varies and (dtype := _dtype_for_number(node, solver)) is not None:
                outputs: Sequence[NodeEntry] = [_beside_scalar(node, inputs[0], dtype, writer)]
            elif not is_solved and node.subgraphs:
                raise MXNetError(f"the shapes in the body of {node.name} depend on data")
            elif not is_solved and varies:
                raise UnsayableError
            elif varies and node.op.is_numpy and not node.op.for_any_shape:
                outputs = _respelled(node, inputs, solver, writer, pinned)
            else:
                outputs = _said(node, inputs, writer, pinned)
        except UnsayableError:
            _pin(node, pinned)
            outputs = _plain(node, inputs).outputs
        for new, old in zip(outputs, node.outputs, strict=True):
            if is_solved:
                writer.offer(new, solver.shapes[old])
        return outputs

    return rebuild(heads, replace)


def _pin(node: SymbolNode, pinned: dict[str, Origin]) -> None:
    def pin(extent: ir.Extent) -> int:
        for name in sorted(polynomials.sizes_in(extent.polynomial)):
            pinned.setdefault(name, node.origin)
            int(extent.sizes[name])
        return extent

    ir.replace_extents(tuple(node.attrs.values()), pin)


def _plain(node: SymbolNode, inputs: Sequence[NodeEntry]) -> SymbolNode:
    copy = node.copy(inputs)
    if node.formulas:
        assert node.op
        copy.attrs, copy.formulas = node.op.check(formulas.at_present(node.attrs)), None
    return copy


def _said(
    node: SymbolNode, inputs: list[NodeEntry], writer: GraphWriter, pinned: dict[str, Origin]
) -> Sequence[NodeEntry]:
    assert node.op
    varies = ir.sizes_of(*node.attrs.values()) is not None
    if node.subgraphs and not varies:
        return _with_bodies(node, inputs, writer, pinned).outputs
    if not varies:
        return _plain(node, inputs).outputs
    if formulas.takes_real(node.op, "scalar"):
        result = _beside_number(node, inputs[0], writer)
    elif node.op.for_any_shape:
        result = node.op.for_any_shape(writer, inputs, {**node.op.defaults, **node.attrs})
    else:
        raise UnsayableError
    if result in inputs:
        result = writer.make("identity", result)  # to bear the name
    result.node.name = node.name
    result.node.annotations |= node.annotations
    return [result]


def _dtype_for_number(node: SymbolNode, solver: Solver) -> DType | None:
    """For NumPy's arithmetic with a number: the dtype in which it computes, if that holds any size."""
    assert node.op
    if not (node.op.operand_dtypes and formulas.takes_real(node.op, "scalar") and node.inputs[0] in solver.dtypes):
        return None
    (dtype,) = node.op.operand_dtypes({**node.op.defaults, **node.attrs}, [solver.dtypes[node.inputs[0]]])
    return dtype if dtype.itemsize >= 4 else None


def _beside_scalar(node: SymbolNode, data: NodeEntry, dtype: DType, writer: GraphWriter) -> NodeEntry:
    assert node.op
    on_arrays, reflected = formulas.ON_ARRAYS[node.op]
    operands = [data, writer.make("_np_reshape", writer.number(node.attrs["scalar"], dtype), newshape=())]
    result = writer.make(on_arrays.name, *(operands[::-1] if reflected else operands))
    result.node.name = node.name
    return result


def _respelled(
    node: SymbolNode, inputs: Sequence[NodeEntry], solver: Solver, writer: GraphWriter, pinned: dict[str, Origin]
) -> Sequence[NodeEntry]:
    """A NumPy operator needs no rule of its own, since its primitives can be spelled for all sizes."""
    sizes, context = writer.sizes, OpContext(False)
    operands = [ir.placeholder(solver.shapes[entry], solver.dtypes[entry]) for entry in node.inputs]
    results = apply(node, operands, context)
    if context.draws:
        raise UnsayableError
    graph = ir.simplify(with_stops_kept(ir.Graph(operands, results)))
    free = [name for name in sizes.names if ir.varies(sizes[name])]
    speller = Speller(sizes, RULES, np_shape=True)
    speller.share_sizes(writer)
    try:
        for operand, entry in zip(operands, inputs, strict=True):
            speller.give(operand, entry, node)
        return [speller.result_of(result, node) for result in graph.outputs]
    except (NeedsFixedSizeError, MXNetError):
        raise UnsayableError from None
    finally:
        pinned.update({name: node.origin for name in free if not ir.varies(sizes[name])})


def _beside_number(node: SymbolNode, data: NodeEntry, writer: GraphWriter) -> NodeEntry:
    assert node.op
    on_arrays, reflected = formulas.ON_ARRAYS[node.op]
    dtype, number = writer.result.dtype, node.attrs["scalar"]
    if dtype.kind != "f" and (dtype.kind == "b" or isinstance(number, formulas.Real)):
        raise UnsayableError
    # A narrow dtype may not hold the number.
    wide = dtype if dtype.itemsize >= 4 else "float32" if dtype.kind == "f" else "int64"
    operands = [data if wide is dtype else writer.make("Cast", data, dtype=wide), writer.number(number, wide)]
    result = writer.make(on_arrays.name, *(operands[::-1] if reflected else operands))
    return result if wide is dtype else writer.make("Cast", result, dtype=dtype)


def _with_bodies(
    node: SymbolNode, inputs: list[NodeEntry], writer: GraphWriter, pinned: dict[str, Origin]
) -> SymbolNode:
    assert node.op and node.op.body_inputs
    bodies, feeding = [], []
    for body, places in zip(node.subgraphs, node.op.body_inputs(node.attrs), strict=True):
        inner = GraphWriter(writer.sizes, writer)
        bodies.append(Subgraph(_rewrite(body.heads, body.varying_types, inner, pinned)))
        fed = dict(zip(body.variables, places, strict=True))
        for variable, source in inner.borrowed.items():
            fed[variable] = len(inputs)
            inputs = [*inputs, source]
        feeding.append(fed)
    copy = with_bodies(_plain(node, inputs), bodies, feeding)
    copy.attrs = {**copy.attrs, "num_args": node.attrs["num_args"] + len(inputs) - len(node.inputs)}
    return copy
