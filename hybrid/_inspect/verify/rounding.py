"""What rounding can do to a graph's results, so that it is not taken for a fault.

Rounding is amplified where a computation is ill-conditioned, as BatchNorm over a few values is. To measure that, the
graph is interpreted several times in step, with noise of rounding's size in all runs but the first.

Rounding also tips decisions, such as the side of a ReLU or the winner of a pool, which then change results by any
amount. So a witness, a copy of the compiled program, shows values from its inside. Wherever those are within rounding
of the interpreter's, all runs decide on them. Rounding to a code or to bfloat16 is such a decision too.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import hybrid_ir as ir
from hybrid_ir import Array, Graph, Node, Tensor

_DEFAULT_RTOL = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-11}
# The noisy runs come in pairs with opposite noise, so that one of each pair crosses a near tie inside a loop.
_PAIRS = 2
# A result may be this many times further from the first run than any noisy run is.
_MARGIN = 4
# Noise, in units of the dtype's epsilon.
_OPERATION_NOISE = 2  # of the result
_SUM_NOISE = 12  # of each term
_DRIFT_NOISE = 6  # of all terms together
_FLAT_DRIFT_NOISE = 32  # the same where the terms repeat, as from a flat image
_TRANSFORM_NOISE = 6  # of the largest result of a convolution, which may be Winograd's
# Work on float16, sums included, is done in float32 and rounds once.
_FLOAT16_NOISE = 0.75
_FLAT_REPEATS = 16

_VIEWS = (ir.Reshape, ir.Transpose, ir.Broadcast, ir.Slice)
_MOVES = (*_VIEWS, ir.Pad, ir.Concat, ir.Unfold, ir.Gather, ir.Scatter, ir.Select, ir.Bitcast)
_CONVOLUTIONS = (ir.Conv, ir.ConvDataGrad, ir.ConvWeightGrad)
_PRODUCTS = (ir.MatMul, *_CONVOLUTIONS)
_EXACT = ("max", "min", "neg", "abs")
_ARITHMETIC = ("add", "sub", "mul", "div")
_STEPS = ("floor", "ceil", "trunc", "rint", "rem")

# One tensor in each run. The first has no noise.
Runs = Sequence[Array]


class Witness(NamedTuple):
    values: Mapping[Tensor, Array]
    # Whether its results have the bits of the real program's. The runs then go on from its values, so that noise does
    # not pile up from layer to layer until it hides a fault.
    is_exact: bool


class Expected(NamedTuple):
    """The interpreter's value, and how far each element may be from it. Infinity allows anything, even NaN."""

    value: Array
    allowed: Array

    @np.errstate(all="ignore")
    def excess(self, array: Array) -> Array:
        """By how much each element is too far. Zero for those that are near enough."""
        gap = _distance(array, self.value)
        return np.where(gap <= self.allowed, 0, gap - self.allowed)


class Tolerance(NamedTuple):
    rtol: float | None
    atol: float

    @np.errstate(all="ignore")
    def around(self, value: Array, noisy: Runs = ()) -> Expected:
        """With the same tensor from the `noisy` runs, it also allows for rounding. Integers have no tolerance."""
        allowed = np.zeros(value.shape, _wide(value))
        if value.dtype.kind == "f":
            rtol = _DEFAULT_RTOL[value.dtype.name] if self.rtol is None else self.rtol
            size = np.where(np.isfinite(value), abs(value), 0).astype(allowed.dtype)
            allowed += self.atol + rtol * size + np.finfo(value.dtype).smallest_subnormal
        if noisy:
            reach = _MARGIN * np.max([_distance(run, value) for run in noisy], 0)
            unsettled = np.isinf(reach)
            # A few runs say little about one element, so all share the largest reach. That of a huge element, such as
            # a mask's, would hide faults in the others, and `rtol` covers it.
            shared = np.max(reach, where=~unsettled & (reach > allowed), initial=0)
            allowed = np.where(unsettled, np.inf, allowed + shared)
        return Expected(value, allowed)


def _wide(array: Array) -> ir.DType:
    return np.promote_types(array.dtype, "float32")


def _distance(a: Array, b: Array) -> Array:
    """NaN is no distance from NaN, and infinitely far from all else."""
    gap = abs(a.astype(_wide(a), copy=False) - b)
    if a.dtype.kind != "f":
        return np.asarray(np.maximum(gap, a != b))  # floats cannot tell large integers apart
    if np.isfinite(gap).all():
        return np.asarray(gap)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.where(np.isnan(gap), np.inf, gap))


def _operation(node: Node) -> str:
    return node.primitive.op if isinstance(node.primitive, ir.Elementwise) else ""


def _decides(node: Node) -> bool:
    """Whether the smallest change of a float can make the result jump."""
    discrete = _operation(node) in _STEPS or all(result.dtype.kind != "f" for result in node.results)
    return discrete and node.primitive.pure and any(operand.dtype.kind == "f" for operand in node.operands)


def narrows_values(graph: Graph) -> bool:
    """Whether it rounds floats to codes or to bfloat16. Then some of the many near ties always fall differently."""
    casts = (node for node in graph.nodes if isinstance(node.primitive, ir.Cast) and _decides(node))
    return any(x.dtype in ("int8", "uint8") or ir.is_bfloat16(x.dtype) for node in casts for x in node.results)


def worth_witnessing(graph: Graph) -> list[Tensor]:
    """The computed floats that decisions and products read. Compiled code mostly stores these anyway."""
    found: dict[Tensor, None] = {}
    for node in graph.nodes:
        if _decides(node):
            found.update(dict.fromkeys(node.operands))
        elif isinstance(node.primitive, _PRODUCTS):
            found.update(dict.fromkeys(x.under(*_VIEWS) for x in node.operands))
    return [x for x in found if x.dtype.kind == "f" and x.node.operands]


@np.errstate(all="ignore")
def expect(graph: Graph, inputs: Sequence[Array], witness: Witness | None, tolerance: Tolerance) -> list[Expected]:
    """The graph's results, and how far from them compiled code may be. With no witness, the noise tips decisions."""
    random, count = np.random.default_rng(0), 1 + 2 * _PAIRS
    values: dict[Tensor, Runs] = {x: [array] * count for x, array in zip(graph.inputs, inputs, strict=True)}
    last_reader = {operand: node for node in graph.nodes for operand in node.operands}
    results = set(graph.results)
    expected = {x: tolerance.around(values[x][0]) for x in results if x in values}
    to_decide_on: dict[Tensor, Array] = {}
    for node in graph.nodes:
        if (witness and _decides(node)) or not node.operands:
            operands = [to_decide_on.get(operand, values[operand][0]) for operand in node.operands]
            found: Sequence[Runs] = [[result] * count for result in _evaluate(node, operands)]
        else:
            found = _evaluate_with_noise(node, [values[operand] for operand in node.operands], random)
        for tensor, runs in zip(node.results, found, strict=True):
            values[tensor] = runs
            if tensor in results:
                expected[tensor] = tolerance.around(runs[0], runs[1:])
            if witness and (shown := witness.values.get(tensor)) is not None:
                too_far = tolerance.around(runs[0], runs[1:]).excess(shown) > 0
                to_decide_on[tensor] = np.where(too_far, runs[0], shown)
                if witness.is_exact:
                    values[tensor] = [np.where(too_far, run, shown) for run in runs]
        for operand in node.operands:
            if last_reader[operand] is node:
                values.pop(operand, None)
                to_decide_on.pop(operand, None)
    return [expected[result] for result in graph.results]


def _evaluate(node: Node, operands: Sequence[Array]) -> list[Array]:
    if isinstance(node.primitive, ir.Product) and (dtype := node.results[0].dtype).kind == "f":
        # BLAS keeps a long running total, and drifts further than compiled code.
        return [node.primitive.multiply(*(operand.astype(np.float64) for operand in operands)).astype(dtype)]
    return [np.asarray(result) for result in node.primitive.evaluate_all(operands)]


def _evaluate_each(node: Node, operands: Sequence[Runs]) -> list[Runs]:
    return list(zip(*(_evaluate(node, run) for run in zip(*operands, strict=True)), strict=True))


def _evaluate_with_noise(node: Node, operands: Sequence[Runs], random: np.random.Generator) -> list[Runs]:
    primitive, operation = node.primitive, _operation(node)
    extreme = isinstance(primitive, ir.Reduce) and primitive.op in _EXACT
    in_integers = ir.precision_of(node) in ("int8", "int4")
    if isinstance(primitive, _MOVES) or extreme or operation in _EXACT or in_integers or _decides(node):
        return _evaluate_each(node, operands)
    if ir.precision_of(node):
        operands = [[run.astype("float32") for run in runs] for runs in operands]
    if isinstance(primitive, ir.Elementwise | ir.Cast):
        approximate = bool(operation) and operation not in _ARITHMETIC
        return [_shaken(x, _OPERATION_NOISE, random, approximate) for x in _evaluate_each(node, operands)]
    # A sum's error goes with its terms, which may cancel. Loops and callbacks are taken to hold sums.
    operands = [_shaken(x, _SUM_NOISE, random) for x in operands]
    results = _evaluate_each(node, operands)
    sums = isinstance(primitive, _PRODUCTS) or (isinstance(primitive, ir.Reduce) and primitive.op == "add")
    if sums and node.results[0].dtype.kind == "f":
        results = [_with_noise(results[0], _drift(node, operands), random)]
    if isinstance(primitive, _CONVOLUTIONS):
        return [_as_any_convolution(node, operands, results[0], random)]
    return [_shaken(x, _OPERATION_NOISE, random) for x in results]


def _drift(node: Node, operands: Sequence[Runs]) -> Any:
    """A running total of like terms errs to one side, and the error stays when later terms cancel them."""
    first, *others = (np.where(np.isfinite(x), abs(x), 0).astype(_wide(x)) for x, *_ in operands)
    epsilons = _FLAT_DRIFT_NOISE if all(map(_is_flat, (first, *others))) else _DRIFT_NOISE
    return node.primitive.evaluate(first * (float(np.finfo(first.dtype).eps) * epsilons), *others)


def _is_flat(array: Array) -> bool:
    """Whether it holds few values, many times each. Zeros add no error, so they do not count."""
    values = array[array != 0]
    return len(np.unique(values)) * _FLAT_REPEATS < len(values)


def _shaken(runs: Runs, epsilons: float, random: np.random.Generator, whole_numbers_too: bool = False) -> Runs:
    """Whole numbers are mostly exact, and may be indices, counters or masks."""
    value = runs[0]
    if value.dtype.kind != "f":
        return runs
    limits = np.finfo(value.dtype)
    size = np.maximum(abs(value), limits.tiny).astype(_wide(value))
    inexact = np.isfinite(value) & (whole_numbers_too or value != np.rint(value))
    relative = float(limits.eps) * (_FLOAT16_NOISE if value.dtype == "float16" else epsilons)
    return _with_noise(runs, np.where(inexact, size, 0) * relative, random)


def _with_noise(runs: Runs, amplitude: Any, random: np.random.Generator) -> Runs:
    """Equal values tend to round alike, and then their errors add up. So half of the noise is a hash of the value."""
    noisy, bits = [runs[0]], runs[0].astype(np.float32, copy=False).view(np.int32)
    for up, down in zip(runs[1::2], runs[2::2], strict=True):
        hashed = (bits * (random.integers(2**31, dtype=np.int32) | 1)).astype(np.float32) / 2**31
        noise = (hashed + 2 * random.random(up.shape, np.float32) - 1) * amplitude
        noisy += np.asarray(up + noise, up.dtype), np.asarray(down - noise, down.dtype)
    return noisy


def _as_any_convolution(node: Node, operands: Sequence[Runs], runs: Runs, random: np.random.Generator) -> Runs:
    """`runs`, moved as far as the choice of a kernel can move them."""
    largest = np.max(abs(runs[0]), where=np.isfinite(runs[0]), initial=0)
    runs = list(_with_noise(runs, float(largest) * float(np.finfo(_wide(runs[0])).eps) * _TRANSFORM_NOISE, random))
    # Kernels differ in the zeros that they multiply a NaN or an infinity by, so how far it spreads in its sample is
    # open. One run takes it to spread everywhere, and another nowhere.
    first, second = (~np.isfinite(operand[1]) for operand in operands)
    if second.any() or first.any():
        by_sample = not second.any() and not isinstance(node.primitive, ir.ConvWeightGrad)
        reached = first.any(tuple(range(1, first.ndim)), keepdims=True) if by_sample else np.True_
        runs[1], runs[2] = np.where(reached, np.nan, runs[1]), np.where(reached, 0, runs[2])
    return runs
