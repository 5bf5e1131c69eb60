"""Float32 tensors that are known to stand for narrower numbers, so that `narrow_products` can use those."""

from dataclasses import dataclass
from typing import NamedTuple

from hybrid_ir.primitives.contractions import GROUP
from hybrid_ir.primitives.custom import WithGradient
from hybrid_ir.primitives.elementwise import elementwise
from hybrid_ir.primitives.sources import Constant
from hybrid_ir.primitives.views import Broadcast, Reshape, Transpose
from hybrid_ir.tensor import Gradients, Node, Tensor
from hybrid_ir.types import ShapeError, bfloat16, broadcast_shapes, highest, lowest, with_extent


class Coded(NamedTuple):
    """`(codes - zero_point) * multipliers * scale / input_scale`. The next three have the rank of `codes`.

    Only a weight has a `channel_axis`, which its products sum over. It asks that they quantize their other operand.
    """

    codes: Tensor
    scale: Tensor
    zero_point: Tensor | None = None
    multipliers: Tensor | None = None  # one for each group of channels
    input_scale: Tensor | None = None  # this and the next are vectors, for the channels of that other operand
    input_zero_point: Tensor | None = None
    channel_axis: int | None = None

    def integers(self) -> Tensor:
        """What the scales apply to."""
        whole = self.codes.astype("int32" if self.codes.dtype.itemsize < 4 else "int64")
        if self.zero_point is not None:
            whole = whole - self.zero_point.astype(whole.dtype)
        if self.multipliers is None or self.channel_axis is None:
            return whole
        multipliers = self.multipliers.astype(whole.dtype).expand_dims(self.channel_axis + 1)
        groups = whole.reshape(with_extent(multipliers.shape, self.channel_axis + 1, GROUP))
        return (groups * multipliers).reshape(whole.shape)

    def value(self, output_axis: int = 0) -> Tensor:
        """Groups of a convolution's filters, which lie along `output_axis`, have input channels of their own."""
        value = self.integers().astype(self.scale.dtype) * self.scale
        if self.input_scale is None or self.channel_axis is None:
            return value
        return value / by_filter(self.input_scale, value, output_axis, self.channel_axis)


def by_filter(vector: Tensor, weight: Tensor, output_axis: int, channel_axis: int) -> Tensor:
    """What `vector` holds for each input channel of a layer, so that it broadcasts to `weight`."""
    outputs, depth = weight.shape[output_axis], weight.shape[channel_axis]
    shape = with_extent((1,) * weight.ndim, channel_axis, depth)
    if vector.size == depth:
        return vector.reshape(shape)
    groups = vector.size // depth
    if not groups or vector.size % depth or outputs % groups:
        raise ShapeError(f"{vector.size} input channels do not fit a weight of shape {weight.shape}")
    rows = vector.reshape((groups, 1, depth)).broadcast_to((groups, outputs // groups, depth)).reshape((outputs, depth))
    return (rows if output_axis < channel_axis else rows.mT).reshape(with_extent(shape, output_axis, outputs))


@dataclass(frozen=True)
class _CodedMark:
    """A gradient rule, whose operands are the plain value and then the tensors that are `present`."""

    present: tuple[str, ...]
    channel_axis: int | None

    def __call__(self, grad: Tensor, result: Tensor, value: Tensor, *parts: Tensor) -> Gradients:
        return grad, *[None] * len(parts)


def _marked(value: Tensor, coded: Coded) -> Tensor:
    parts = {name: part for name, part in coded._asdict().items() if isinstance(part, Tensor)}
    return WithGradient(_CodedMark(tuple(parts), coded.channel_axis))(value, value, *parts.values())


def coded_by(node: Node) -> Coded | None:
    if not (isinstance(node.primitive, WithGradient) and isinstance(mark := node.primitive.rule, _CodedMark)):
        return None
    parts = dict(zip(mark.present, node.operands[2:], strict=True))
    return Coded(**parts, channel_axis=mark.channel_axis)


def _straight_through(grad: Tensor, result: Tensor, original: Tensor) -> Gradients:
    return [grad]


ROUNDED = WithGradient(_straight_through)


def standing_for(value: Tensor, original: Tensor) -> Tensor:
    """`value`, whose gradient goes to `original`."""
    return WithGradient(_straight_through)(value, original)


def is_mark(node: Node) -> bool:
    primitive = node.primitive
    return isinstance(primitive, WithGradient) and (primitive is ROUNDED or isinstance(primitive.rule, _CodedMark))


def in_bfloat16(weight: Tensor) -> Tensor:
    """`weight`, rounded. Products that read it round their other operand too. The gradient passes unchanged."""
    if weight.dtype != "float32":
        raise ShapeError(f"a weight in bfloat16 is made from float32, not from {weight.dtype}")
    return ROUNDED(weight.astype(bfloat16()).astype("float32"), weight)


def quantized_weight(
    codes: Tensor,
    scale: Tensor,
    output_axis: int,
    channel_axis: int,
    multipliers: Tensor | None = None,
    input_scale: Tensor | None = None,
    input_zero_point: Tensor | None = None,
) -> Tensor:
    """The float32 weight for what `weight_codes` gave. Products that read it quantize their other operand to uint8.

    They divide that operand by `input_scale` first. With `input_zero_point`, that gives its codes. Otherwise each row
    or sample gets its range as the product runs. A shortcut reads fixed codes too.
    """
    expected = [("the codes", codes, codes.shape, "int8"), ("the scale", scale, (codes.shape[output_axis],), "float32")]
    if multipliers is not None:
        if codes.ndim != 2 or codes.shape[channel_axis] % GROUP:
            raise ShapeError(f"a weight of shape {codes.shape} does not divide into groups of {GROUP} channels")
        shape = with_extent(codes.shape, channel_axis, codes.shape[channel_axis] // GROUP)
        expected.append(("the multipliers", multipliers, shape, "int8"))
    if input_scale is not None:
        expected.append(("the input's scale", input_scale, (input_scale.size,), "float32"))
    if input_zero_point is not None:
        shape = () if input_scale is None else input_scale.shape
        expected.append(("the input's zero point", input_zero_point, shape, "uint8"))
    for name, part, shape, dtype in expected:
        if part.shape != shape or part.dtype != dtype:
            raise ShapeError(f"{name} of a quantized weight must be {dtype} of shape {shape}, not {part.type}")
    scale = scale.reshape(with_extent((1,) * codes.ndim, output_axis, scale.size))
    coded = Coded(codes, scale, None, multipliers, input_scale, input_zero_point, channel_axis)
    return _marked(coded.value(output_axis), coded)


def quantize(data: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """The nearest codes that the dtype of `zero_point` has. Halves go to an even distance from it."""
    dtype = zero_point.dtype
    steps = elementwise("rint", data / scale) + zero_point.astype(data.dtype)
    return steps.clip(lowest(dtype), highest(dtype)).astype(dtype)


def dequantize(codes: Tensor, scale: Tensor, zero_point: Tensor | None = None) -> Tensor:
    """In the dtype of `scale`. A product of two such tensors, of float32 and from 8 bits, multiplies their codes."""
    codes = codes.broadcast_to(broadcast_shapes(*(x.shape for x in (codes, scale, zero_point) if x is not None)))

    def in_rank(part: Tensor) -> Tensor:
        return part.reshape((1,) * (codes.ndim - part.ndim) + part.shape)

    coded = Coded(
        codes, in_rank(scale), None if zero_point is None or holds_everywhere(zero_point, 0) else in_rank(zero_point)
    )
    is_narrow = codes.dtype.itemsize == 1 and scale.dtype == "float32"
    return _marked(coded.value(), coded) if is_narrow else coded.value()


def holds_everywhere(tensor: Tensor, byte: int) -> bool:
    """Whether each of its bytes is known to be this one."""
    source = tensor.under(Reshape, Broadcast, Transpose).node.primitive
    return isinstance(source, Constant) and set(source.content) == {byte}
