"""The ways to run a graph, and the choice between them for an eager operator."""

import functools
import math
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import hybrid_ir as ir
from hybrid._exec.replay import light_executor
from hybrid_ir import Array, forks

T = TypeVar("T")

# Multiply-adds from which BLAS may start threads, which would then spin against ours.
_PRODUCTS = 1 << 16
# Elements touched, over all passes, from which a compile of some 20 ms pays within a hundred calls or so.
_FUSED_WORK, _PLAIN_WORK = 1 << 18, 1 << 20
# How many elementwise passes NumPy needs for one element of these.
_SORT_COST, _WINDOW_COST, _PYTHON_COST = 32, 64, 256
_IN_PYTHON = (ir.Elementwise("erf"), ir.Elementwise("lgamma"))
# No work, or a plain copy whose offsets or fill may change at each call.
_FREE = (ir.Reshape, ir.Broadcast, ir.Constant, ir.WithGradient, ir.Slice, ir.Pad)


class Backend(NamedTuple):
    """Each function gives an executor, and the arrays that must go before the graph's own inputs."""

    plain: Callable[[ir.Graph, int], tuple[Any, Sequence[Array]]]
    joint: Callable[[ir.Joint], tuple[Any, Sequence[Array]]]


def _codegen() -> Any:
    with forks.compiling:
        import hybrid_codegen  # loading LLVM takes longer than all the rest of `import hybrid`

    return hybrid_codegen


@dataclass(frozen=True)
class _Structure:
    """A graph that compares by what it computes."""

    key: Hashable
    graph: ir.Graph = field(compare=False)
    presence: ir.Presence | None = field(default=None, compare=False)


def _lift_scalars(graph: ir.Graph) -> tuple[_Structure, list[Array]]:
    """`graph` with its scalar constants as leading inputs, and their values."""
    # Constants that happen to be equal are not merged, so the structure is the same whatever their values.
    constants = [node for node in graph.nodes if isinstance(node.primitive, ir.Constant)]
    scalars = [node for node in constants if not node.results[0].shape]
    sources = [*(node.results[0] for node in scalars), *graph.inputs]
    inputs = [ir.placeholder(*source.type) for source in sources]
    results = ir.Graph(sources, graph.results).inline(inputs)
    count = len(graph.outputs)
    updates = {len(scalars) + at: value for at, value in zip(graph.updates, results[count:], strict=True)}
    lifted = ir.simplify(ir.Graph(inputs, results[:count], updates))
    tensors = [*inputs, *(result for node in lifted.nodes for result in node.results)]
    number = {tensor: at for at, tensor in enumerate(tensors)}.__getitem__
    steps = tuple((node.primitive, *map(number, node.operands)) for node in lifted.nodes)
    key = (tuple(x.type for x in inputs), steps, tuple(map(number, lifted.results)), tuple(updates))
    return _Structure(_comparable(key), lifted), [node.primitive.evaluate().copy() for node in scalars]


_first_sizes: weakref.WeakValueDictionary[Hashable, ir.Sizes] = weakref.WeakValueDictionary()


def _comparable(value: T) -> T:
    """With extents that equal those of any other graph that has the same sizes, hints and guards."""

    def shared(extent: ir.Extent) -> int:
        sizes = extent.sizes
        return _first_sizes.setdefault((sizes.declared, sizes.digest), sizes).extent(extent.polynomial)

    return ir.replace_extents(value, shared)


@functools.lru_cache(maxsize=256)
def _shared_plain(structure: _Structure, weights: int) -> Any:
    return _codegen().Compiled(structure.graph, weights)


@functools.lru_cache(maxsize=256)
def _shared_joint(structure: _Structure, inputs: int, outputs: int) -> Any:
    assert structure.presence
    return _codegen().CompiledJoint(ir.Joint(structure.graph, inputs, outputs, structure.presence))


def _lifted_plain(graph: ir.Graph, weights: int) -> tuple[Any, Sequence[Array]]:
    structure, scalars = _lift_scalars(ir.fuse_attention(graph))  # which goes by the values of some
    return _shared_plain(structure, weights), scalars


def _lifted_joint(joint: ir.Joint) -> tuple[Any, Sequence[Array]]:
    structure, scalars = _lift_scalars(joint.graph)
    structure = _Structure((structure.key, _comparable(joint.presence)), structure.graph, joint.presence)
    return _shared_joint(structure, len(scalars) + joint.inputs, joint.outputs), scalars


INTERPRETED = Backend(
    lambda graph, weights: (ir.Interpreted(graph, weights), ()), lambda joint: (ir.InterpretedJoint(joint), ())
)
# For an eager call that is not worth compiling. It takes neither weights nor sizes.
LIGHT = Backend(
    lambda graph, weights: (light_executor(graph), ()), lambda joint: (ir.InterpretedJoint(joint, light_executor), ())
)
COMPILED = Backend(
    lambda graph, weights: (_codegen().Compiled(graph, weights), ()),
    lambda joint: (_codegen().CompiledJoint(joint), ()),
)
# Compiled once for all values of the graph's scalars, so that one that changes at each call costs no compile.
COMPILED_FOR_ANY_SCALARS = Backend(_lifted_plain, _lifted_joint)


class Workload(NamedTuple):
    """What decides whether a graph is worth compiling. Its numbers are extents if the graph's sizes vary."""

    has_loop: bool
    products: Sequence[int]  # the multiply-adds of each
    # How many passes there are of each kind: the sizes of the arrays that it moves, and its cost for an element.
    passes: Mapping[tuple[tuple[int, ...], int], int]

    @classmethod
    def of(cls, graph: ir.Graph) -> "Workload":
        has_loop, products = False, []
        passes: dict[tuple[tuple[int, ...], int], int] = {}
        for node in graph.nodes:
            if not isinstance(node.primitive, _FREE):
                kind = _moved(node, bool(graph.updates)), _cost(node.primitive)
                passes[kind] = passes.get(kind, 0) + 1
                has_loop |= isinstance(node.primitive, ir.Scan)
                if count := _products(node):
                    products.append(count)
        return cls(has_loop, products, passes)

    def measure(self, sizes: Sequence[int] = ()) -> tuple[int, int, int]:
        """The largest product, the work of all passes, and that of the largest."""
        known: dict[int, int] = {}

        def number(extent: int) -> int:
            if isinstance(extent, ir.Extent):
                return known.get(id(extent)) or known.setdefault(id(extent), extent.at(sizes))
            return extent

        work = largest = 0
        for (moved, cost), count in self.passes.items():
            one = max(map(number, moved)) * cost
            work, largest = work + one * count, max(largest, one)
        return max(map(number, self.products), default=0), work, largest

    def is_heavy(self, sizes: Sequence[int] = ()) -> bool:
        """Whether to compile. Only the graph counts, never how often it ran, so that runs repeat bit for bit."""
        product, work, largest = self.measure(sizes)
        return self.has_loop or product >= _PRODUCTS or work >= (_FUSED_WORK if work >= 2 * largest else _PLAIN_WORK)


def _moved(node: ir.Node, may_be_in_place: bool) -> tuple[int, ...]:
    if isinstance(node.primitive, ir.Scatter) and not may_be_in_place:
        return (node.operands[2].size,)  # the rest is a plain copy either way
    tensors = node.results if isinstance(node.primitive, ir.Gather) else (*node.results, *node.operands)
    return tuple(map(math.prod, {tensor.shape: None for tensor in tensors})) or (0,)


def _cost(primitive: ir.Primitive) -> int:
    if isinstance(primitive, ir.Unfold | ir.Fold):
        return _WINDOW_COST
    if isinstance(primitive, ir.ArgSort):
        return _SORT_COST
    return _PYTHON_COST if isinstance(primitive, ir.Suppress) or primitive in _IN_PYTHON else 1


def _products(node: ir.Node) -> int:
    if isinstance(node.primitive, ir.MatMul | ir.GroupedMatMul):
        return node.results[0].size * node.operands[0].shape[-1]
    if isinstance(node.primitive, ir.Conv):
        output, weight = node.results[0], node.operands[1]
    elif isinstance(node.primitive, ir.ConvDataGrad):
        output, weight = node.operands
    elif isinstance(node.primitive, ir.ConvWeightGrad):
        output, weight = node.operands[1], node.results[0]
    else:
        return 0
    return output.size * math.prod(weight.shape[1:])
