"""The elements of small tensors that follow from constants and shapes alone, found while a graph is built."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from hybrid_ir.extents import Extent, at_least, larger, present, same, smaller, varies
from hybrid_ir.primitives.contractions import Conv, ConvDataGrad
from hybrid_ir.primitives.custom import WithGradient
from hybrid_ir.primitives.elementwise import COMPARISONS, Cast, Elementwise, Select
from hybrid_ir.primitives.indexing import CheckIndex, Gather, Scatter
from hybrid_ir.primitives.loop import Loop
from hybrid_ir.primitives.reductions import Reduce
from hybrid_ir.primitives.sources import Constant, ExtentValue, Input, constant
from hybrid_ir.primitives.views import Broadcast, Concat, Reshape, Slice, Transpose, Unfold, stack
from hybrid_ir.specialize import sizes_of
from hybrid_ir.tensor import Node, Tensor
from hybrid_ir.types import Array, DType

# Shapes, paddings and short lists of positions are smaller. Anything larger is left to the compiled code.
MAX_FOLDED = 256
_MOVES = (Reshape, Transpose, Broadcast, Slice, Concat)
# A window's padding may make these costly, however small their results are.
_WINDOWS = (Conv, ConvDataGrad, Unfold)
# Floats hold sizes exactly, and so do their products with fractions whose parts are at most this.
_MAX_FRACTION = 1 << 10
# Arithmetic on larger integers might wrap around, which that of extents does not.
_MAX_INTEGER = 1 << 31
# No size is this large.
_ENDLESS = 1 << 62
# A formula is left to the compiled code if sizes of this much would take it out of its dtype's exact range.
_MODEST_SIZE = 16
_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": abs,
    "max": larger,
    "min": smaller,
}


@dataclass(frozen=True)
class _Ratio:
    """A float that follows from extents."""

    numerator: int
    denominator: int = 1

    @property
    def is_exact(self) -> bool:
        return self.denominator.bit_count() == 1


class Folder:
    """Gives an array of a tensor's own dtype, or else of objects: numbers, extents, and None for what depends on data.

    With `guards`, it decides a comparison of extents as it stands in the present call. It never pins a size.
    """

    def __init__(self, guards: bool) -> None:
        self._guards = guards
        self._found: dict[Tensor, Array | None] = {}
        self._given: dict[Tensor, Array] = {}

    def __call__(self, tensor: Tensor) -> Array | None:
        """None if it is large, or if nothing is known of it."""
        waiting = [tensor]
        while waiting:
            node = waiting[-1].node
            if waiting[-1] in self._found:
                waiting.pop()
            elif not _may_fold(node):
                self._found[waiting.pop()] = None
            elif missing := [operand for operand in node.operands if operand not in self._found]:
                waiting += missing
            else:
                self._found[waiting.pop()] = self._fold(node)
        return self._found[tensor]

    def learn(self, tensor: Tensor, elements: Array) -> None:
        """Take `elements` for those of `tensor`, which a run has shown."""
        self._given[tensor] = elements
        self._found = {known: found for known, found in self._found.items() if is_complete(found)} | self._given

    def copy(self, tensor: Tensor, equal: Tensor) -> None:
        if (found := self(tensor)) is not None:
            self._given[equal] = self._found[equal] = found

    def folded(self, tensor: Tensor) -> Tensor:
        """The same value without the arithmetic that led to it, if all of that is known."""
        if not tensor.node.operands or (found := self(tensor)) is None:
            return tensor
        if found.dtype != object:
            result = constant(found)
        elif tensor.dtype.kind == "i" and is_complete(found):
            result = stack([constant(x, tensor.dtype) for x in found.flat]).reshape(tensor.shape)
        else:
            return tensor
        self._found[result] = found
        return result

    def _fold(self, node: Node) -> Array | None:
        primitive, given = node.primitive, [self._found[operand] for operand in node.operands]
        if isinstance(primitive, ExtentValue):
            return _objects([primitive.extent], ())
        if isinstance(primitive, WithGradient):
            return given[0] if all(map(is_complete, given)) else None
        if isinstance(primitive, CheckIndex):
            return given[0] if is_complete(given[0]) and self._is_inside(given[0], primitive.extent) else None
        if sizes_of(primitive):
            return None
        if all(x is not None and x.dtype != object for x in given):
            with np.errstate(all="ignore"):
                return np.asarray(primitive.evaluate(*given)) if primitive.pure else None
        if all(x is None for x in given) or not all(map(_is_small, node.operands)):
            return None
        arrays = [np.full(x.shape, None) if y is None else y for x, y in zip(node.operands, given, strict=True)]
        found = self._on_objects(node, arrays)
        if found is None or any(x is None or isinstance(x, Extent | _Ratio) for x in found.flat):
            return found
        return found.astype(node.results[0].dtype)

    def _is_inside(self, index: Any, extent: int) -> bool:
        return all(at_least(x, -extent) and at_least(extent - 1, x) for x in index.astype(object).flat)

    def _on_objects(self, node: Node, arrays: list[Array]) -> Array | None:
        primitive, (result,), objects = node.primitive, node.results, [x.astype(object) for x in arrays]
        if isinstance(primitive, _MOVES):
            moved = primitive.evaluate(*objects)
            return moved if isinstance(moved, np.ndarray) else _objects([moved], ())
        if isinstance(primitive, Gather | Scatter) and arrays[1].dtype != object:
            return np.asarray(primitive.evaluate(objects[0], arrays[1], *objects[2:]))
        dtype = node.operands[0].dtype
        function: Callable[..., Any]
        if isinstance(primitive, Reduce):
            rows = np.moveaxis(objects[0], primitive.axes, range(-len(primitive.axes), 0)).reshape(result.size, -1)
            step = functools.partial(self._apply, primitive.op, dtype)
            return _objects([functools.reduce(step, row) for row in rows], result.shape)
        if isinstance(primitive, Elementwise):
            function = functools.partial(self._apply, primitive.op, dtype)
        elif isinstance(primitive, Cast):
            function = functools.partial(self._cast, dtype, primitive.dtype)
        elif isinstance(primitive, Select):
            function = _select
        else:
            return None
        columns = (np.broadcast_to(x, result.shape).flat for x in objects)
        return _objects(list(map(function, *columns)), result.shape)

    def _apply(self, op: str, dtype: DType, *operands: Any) -> Any:
        if op in ("and", "or") and any(x is (op == "or") for x in operands):
            return op == "or"
        if any(x is None for x in operands):
            return None
        if not any(isinstance(x, Extent | _Ratio) for x in operands):
            with np.errstate(all="ignore"):
                return np.asarray(Elementwise(op).evaluate(*(np.array(x, dtype) for x in operands))).item()
        if dtype.kind == "f":
            ratios = [ratio for ratio in map(_as_ratio, operands) if ratio]
            return _if_exact(self._on_ratios(op, *ratios), dtype) if len(ratios) == len(operands) else None
        if op in COMPARISONS:
            return self._compare(op, *operands)
        if op in ("min", "max") and any(not varies(x) and abs(x) >= _ENDLESS for x in operands):
            return (min if op == "min" else max)(operands, key=present)
        if any(not varies(x) and abs(x) > _MAX_INTEGER for x in operands):
            return None
        if op in ("div", "rem"):
            quotient = self._quotient(*operands)
            return quotient if op == "div" or quotient is None else operands[0] - quotient * operands[1]
        return _if_exact(_ON_INTEGERS[op](*operands), dtype) if op in _ON_INTEGERS else None

    def _compare(self, op: str, a: int, b: int) -> bool | None:
        if self._guards:
            return bool(getattr(operator, op)(a, b))
        if op in ("lt", "le"):
            bound = b - (op == "lt")
            return True if at_least(bound, a) else False if at_least(a, bound + 1) else None
        if same(a, b):
            return op == "eq"
        return op == "ne" if at_least(a, b + 1) or at_least(b, a + 1) else None

    def _quotient(self, dividend: int, divisor: int) -> int | None:
        """Rounded towards zero."""
        is_negative = self._compare("lt", dividend, 0)
        if is_negative is None or not self._compare("lt", 0, divisor):
            return None
        return -(-dividend // divisor) if is_negative else dividend // divisor

    def _on_ratios(self, op: str, a: _Ratio, b: _Ratio | None = None) -> _Ratio | bool | None:
        if op == "floor":
            return _Ratio(a.numerator // a.denominator)
        if op == "ceil":
            return _Ratio(-(-a.numerator // a.denominator))
        if b is None or not (a.is_exact and b.is_exact):
            return None
        if op == "mul":
            return _Ratio(a.numerator * b.numerator, a.denominator * b.denominator)
        left, right = a.numerator * b.denominator, b.numerator * a.denominator
        if op == "div":
            return _Ratio(left, right) if not varies(right) and right > 0 else None
        if op in COMPARISONS:
            return self._compare(op, left, right)
        return _Ratio(_ON_INTEGERS[op](left, right), a.denominator * b.denominator) if op in _ON_INTEGERS else None

    def _cast(self, source: DType, target: DType, value: Any) -> Any:
        if not isinstance(value, Extent | _Ratio):
            return None if value is None else np.asarray(Cast(target).evaluate(np.array(value, source))).item()
        ratio = value if isinstance(value, _Ratio) else _Ratio(value)
        if target.kind == "b":
            return self._compare("ne", ratio.numerator, 0)
        if target.itemsize < 4 or target.kind == "u":
            return None
        if target.kind == "f":
            return _if_exact(ratio, target)
        whole = ratio.numerator if ratio.denominator == 1 else self._quotient(ratio.numerator, ratio.denominator)
        return _if_exact(whole, target)


def is_known(element: object) -> bool:
    """Whether an element of a folded array is a number or an extent."""
    return element is not None and not isinstance(element, _Ratio)


def is_complete(found: Array | None) -> bool:
    return found is not None and (found.dtype != object or all(map(is_known, found.flat)))


def _is_small(tensor: Tensor) -> bool:
    return not varies(*tensor.shape) and tensor.size <= MAX_FOLDED


def _may_fold(node: Node) -> bool:
    if isinstance(node.primitive, Constant):
        return True
    return (
        len(node.results) == 1
        and not isinstance(node.primitive, (Input, Loop, *_WINDOWS))
        and _is_small(node.results[0])
    )


def _if_exact(element: Any, dtype: DType) -> Any:
    """None if arithmetic in `dtype` might round it or wrap around, which that of extents does not."""
    if element is None or isinstance(element, bool):
        return element
    number = element.numerator if isinstance(element, _Ratio) else element
    largest = abs(present(number))
    if isinstance(number, Extent):
        terms = number.polynomial.items()
        largest = max(largest, sum(abs(count) * _MODEST_SIZE ** len(factors) for factors, count in terms))
    if dtype.kind == "f":
        return element if max(largest, element.denominator) <= 2 << np.finfo(dtype).nmant else None
    may_wrap = largest >= min(_ENDLESS, 1 << 8 * dtype.itemsize - 1) or (dtype.kind == "u" and not at_least(number, 0))
    return None if may_wrap else element


def _objects(elements: list[Any], shape: tuple[int, ...]) -> Array:
    return np.fromiter(elements, object, len(elements)).reshape(shape)


def _select(condition: bool | None, chosen: Any, otherwise: Any) -> Any:
    return None if condition is None else chosen if condition else otherwise


def _as_ratio(value: Any) -> _Ratio | None:
    if isinstance(value, _Ratio):
        return value
    if not np.isfinite(value):
        return None
    numerator, denominator = Fraction(value).as_integer_ratio()
    return _Ratio(numerator, denominator) if max(abs(numerator), denominator) <= _MAX_FRACTION else None
