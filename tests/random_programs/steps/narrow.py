"""Products in int8, int4 and bfloat16."""

import math

import numpy as np

from random_programs.reference.narrow import GROUP
from random_programs.scope import require
from random_programs.steps import elements, layers, views

# Around a lane of four bytes, and a run of sixteen.
_DEPTHS = (2, 3, 4, 6, 8, 12, 16, 20, 24, 32, 35, 48, 64, 96)
_RUN, _HEADROOM = 16, 128


def _extremes(s, shape, dtype):
    """Many are at the ends of the range, where sums of 16 bits would saturate."""
    limits, numbers = np.iinfo(dtype), s.draft.numbers
    centre = s.pick((limits.min + limits.max) / 2, limits.max)
    return numbers.normal(centre, 128, shape).clip(limits.min, limits.max).astype(dtype)


def _with_headroom(s, shape):
    """Channels are last. In most sets of `ir.Accumulation`, the codes of one sign nearly reach the limit."""
    *outer, channels = shape
    numbers = s.draft.numbers.normal(s.pick(0, 2, -2), 1, shape) ** s.pick(1, 5)
    sets = np.pad(numbers, [(0, 0)] * len(outer) + [(0, -channels % _RUN)]).reshape(*outer, -1, _RUN // 4, 2, 2)
    larger = np.maximum(*(np.maximum(sign * sets, 0).sum((-3, -1), keepdims=True) for sign in (1, -1)))
    codes = np.trunc(sets * _HEADROOM / np.maximum(larger, 1e-9)).clip(-128, 127)
    return codes.reshape(*outer, -1)[..., :channels].astype("int8")


def _codes(s, x, dtype):
    """`x` as bytes, or a view of those."""
    if x.dtype == "float32" and s.chance(0.7):
        x = s.let(f"F.to_codes(F.BlockGrad({x}) * {s.pick(16, 64, 128)} + {s.pick(0, 100)}, dtype={dtype!r})")
    elif x.is_float or x.dtype == "bool":
        x = s.given(_extremes(s, x.shape, dtype), role="data")
    x = s.cast(x, dtype)
    return s.pick(views.chain, views.cut, views.transpose, views.pad, views.join)(s, x) if s.chance(0.3) else x


def _with_depth(s, x, axis, depth):
    """`x`, repeated or cut along `axis`."""
    if x.shape[axis] < depth:
        x = s.let(f"F.repeat({x}, {-(-depth // x.shape[axis])}, axis={axis})")
    if x.shape[axis] == depth:
        return x
    start = s.random.randint(0, x.shape[axis] - depth)
    return s.let(f"{x}[{':, ' * axis}{start}:{start + depth}]")


def _stored(s, array, role="weight"):
    """An input that gives `array`, at times through a transpose."""
    if s.chance(0.5):
        return s.given(np.ascontiguousarray(array), role=role)
    order = s.random.sample(range(array.ndim), array.ndim)
    stored = s.given(np.ascontiguousarray(array.transpose(order)), role=role)
    return s.let(f"F.transpose({stored}, {tuple(np.argsort(order).tolist())})")


def _weight(s, shape, channel_axis):
    """And whether it has headroom."""
    require(math.prod(shape) <= 2 * s.draft.max_size)
    if s.chance(0.5):
        codes = _with_headroom(s, (*shape[:channel_axis], *shape[channel_axis + 1 :], shape[channel_axis]))
        return _stored(s, np.moveaxis(codes, -1, channel_axis), "headroom"), True
    weight = _stored(s, _extremes(s, shape, s.pick("int8", "int8", "uint8")))
    return s.let(f"F.flip({weight}, axis={s.axis(weight)})") if s.chance(0.15) else weight, False


def _operands(s, a, b, has_headroom, usual_axes):
    """As source, with zero points. Most are the same everywhere, or differ along one of an operand's `usual_axes`."""
    points = {}
    for name, x, axes in zip("ab", (a, b), usual_axes, strict=True):
        if s.chance(0.5):
            along = s.pick(None, *axes, *axes, s.axis(x))
            shape = tuple(extent if axis == along else 1 for axis, extent in enumerate(x.shape))
            points[name] = s.given(_extremes(s, shape, x.dtype), role="weight")
    return f"{', '.join(map(str, [a, b, *points.values()]))}, zeros={''.join(points)!r}, has_headroom={has_headroom}"


def _epilogue(s, sums):
    if s.chance(0.3):
        return sums
    largest = int(abs(s.values[sums.name].value.astype("int64")).max())
    y = s.let(f"{sums}.astype('float32') * {2.0 ** (1 - largest.bit_length())}")
    return s.pick(elements.unary, elements.binary)(s, y) if s.chance(0.5) else y


def integer_product(s, x):
    x = _codes(s, x, s.pick("uint8", "uint8", "int8"))
    require(x.ndim > 1)
    x = _with_depth(s, x, x.ndim - 1, s.pick(*_DEPTHS)) if s.chance(0.4) else x
    batch, columns = tuple(s.pick(n, n, 1) for n in x.shape[:-2]) if s.chance(0.3) else (), s.extent()
    require(x.size // x.shape[-1] * columns <= s.draft.max_size)
    weight, has_headroom = _weight(s, (*batch, x.shape[-1], columns), len(batch))
    axes = (x.ndim - 1, x.ndim - 2), (weight.ndim - 1,)
    return _epilogue(s, s.let(f"F.integer_dot({_operands(s, x, weight, has_headroom, axes)})"))


def integer_convolution(s, x):
    x = _codes(s, x, s.pick("uint8", "uint8", "int8"))
    require(x.ndim >= 3)
    x = _with_depth(s, x, 1, s.pick(*_DEPTHS)) if s.chance(0.3) else x
    geometry, kernel, groups, filters = layers.draw_geometry(s, x, transposed=False)
    weight, has_headroom = _weight(s, (filters, x.shape[1] // groups, *kernel), 1)
    operands = _operands(s, x, weight, has_headroom, ((0, 1), (0,)))
    return _epilogue(s, s.let(f"F.integer_convolution({operands}, {geometry}, num_group={groups})"))


def grouped_product(s, x):
    x, groups, columns = _codes(s, x, "uint8"), s.pick(1, 2, 3, 9), s.extent()
    require(x.ndim > 1)
    x = _with_depth(s, x if x.ndim == 2 else s.let(f"F.reshape({x}, (0, -1))"), 1, groups * GROUP)
    codes = _stored(s, _extremes(s, (groups * GROUP, columns), "int8") >> 4)
    multipliers = _stored(s, _extremes(s, (groups, columns), "int8"))
    return _epilogue(s, s.let(f"F.grouped_dot({x}, {codes}, {multipliers})"))


def bfloat16_layer(s, x):
    """Any step with layers, all of which then round."""
    require(not s.depth)  # in a loop they would not
    x = s.cast(x, "float32")
    layer = s.pick(layers.dense, layers.product, layers.project, layers.perceptron, *[layers.convolve] * 4)
    s.layer_prefix = "bfloat16_"
    try:
        return layers.convolve_view(s, x) if s.chance(0.1) else layer(s, x)
    finally:
        s.layer_prefix = ""


STEPS = {integer_product: 2, integer_convolution: 4, grouped_product: 1, bfloat16_layer: 5}
