"""Products, convolutions, norms and recurrent layers."""

import math

from random_programs.scope import require
from random_programs.steps import elements, views

# Of the reference's table of windows, in arrays of the largest size.
_MAX_TABLE = 8


def fully_connected(s, x, units, flatten=False):
    terms = x.size // x.shape[0] if flatten else x.shape[-1]
    require(x.size // terms * units <= s.draft.max_size)
    weight, bias = s.weight((units, terms), x.dtype, terms), s.weight((units,), x.dtype)
    return s.let(f"F.{s.layer_prefix}FullyConnected({x}, {weight}, {bias}, num_hidden={units}, flatten={flatten})")


def dense(s, x):
    require(x.is_float and x.ndim > 1)
    return fully_connected(s, x, s.extent(), flatten=s.chance(0.2))


def perceptron(s, x):
    """Two dense layers over the channels, with a wide one between them."""
    require(x.is_float and x.ndim > 2)
    x = s.let(f"F.transpose({x}, {(0, *range(2, x.ndim), 1)})")
    hidden = fully_connected(s, x, min(s.pick(7, 96, 700), s.draft.max_size * x.shape[-1] // x.size))
    x = fully_connected(s, s.let(f"F.tanh({hidden})"), s.extent())
    return s.let(f"F.transpose({x}, {(0, x.ndim - 1, *range(1, x.ndim - 1))})")


def product(s, x):
    require(x.ndim > 1 and x.dtype != "bool")
    left, right = s.chance(0.5), s.chance(0.5)
    rows, terms = x.shape[-2:][:: -1 if left else 1]
    columns = s.pick(rows, s.extent())
    require(x.size // terms * columns <= s.draft.max_size)
    other = s.partner((*x.shape[:-2], *(terms, columns)[:: -1 if right else 1]), x.dtype)
    scale = f" * {2.0 ** -(terms.bit_length() // 2)}" if x.is_float else ""
    name = f"{s.layer_prefix}{'batch_' * (x.ndim > 2)}dot"
    return s.let(f"F.{name}({x}, {other}, transpose_a={left}, transpose_b={right}){scale}")


def project(s, x):
    """Views of a product and elementwise work on them, which may also read a second product through the same views."""
    require(x.is_float and x.ndim > 1)
    units, state = s.extent(), s.random.getrandbits(32)
    branches = [fully_connected(s, x, units) for _ in range(s.pick(1, 1, 2))]
    for at in range(len(branches)):
        s.random.seed(state)
        for _ in range(s.pick(1, 1, 2)):
            branches[at] = s.pick(views.reshape, views.transpose)(s, branches[at])
    y = s.let(f"F.tanh({branches[0]}) * {branches[-1]}")
    return s.pick(elements.unary, elements.binary, elements.binary, elements.select, elements.cast)(s, y)


def draw_geometry(s, x, transposed):
    """A window as source, its size, and the numbers of groups and of filters."""
    channels, space = x.shape[1], x.shape[2:]
    if s.chance(0.45):
        # The geometry that Winograd's method takes.
        kernel, stride, dilate = (3,) * len(space), (1,) * len(space), (1,) * len(space)
    else:
        kernel = s.pick((1,) * len(space), *(tuple(s.pick(1, 2, 3, 3, 5) for _ in space) for _ in range(3)))
        stride, dilate = (tuple(s.pick(1, 1, 2) for _ in space) for _ in range(2))
    spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilate, strict=True)]
    widths = tuple(s.pick(0, span // 2, span // 2, span // 2) for span in spans)
    for extent, span, step, width in zip(space, spans, stride, widths, strict=True):
        require((extent - 1) * step + span > 2 * width if transposed else extent + 2 * width >= span)
    groups = s.pick(1, 1, 1, 1, channels, s.pick(*(n for n in range(1, 5) if channels % n == 0)))
    filters = s.pick(channels, s.extent()) if groups == 1 else s.pick(channels, channels, groups * 2)
    require(x.size // channels * max(channels, filters) * math.prod(kernel) <= _MAX_TABLE * s.draft.max_size)
    return f"kernel={kernel}, stride={stride}, dilate={dilate}, pad={widths}", kernel, groups, filters


def convolve(s, x):
    require(x.is_float and x.ndim >= 3)
    channels, transposed = x.shape[1], s.chance(0.2)
    geometry, kernel, groups, filters = draw_geometry(s, x, transposed)
    leading = (channels, filters // groups) if transposed else (filters, channels // groups)
    weight = s.weight((*leading, *kernel), x.dtype, channels // groups * math.prod(kernel))
    call = f"{x}, {weight}, {s.weight((filters,), x.dtype)}, {geometry}, num_filter={filters}, num_group={groups}"
    call = f"Deconvolution({call}, no_bias=False)" if transposed else f"Convolution({call})"
    y = s.let(f"F.{s.layer_prefix}{call}")
    if s.chance(0.5):
        return y
    return s.let(f"F.{s.pick('tanh', 'tanh', 'relu')}({y}{f' + {x}' * (y.shape == x.shape)})")


def convolve_view(s, x):
    """Of an image that is broadcast along one axis, or is any other view."""
    require(x.is_float and x.ndim >= 3)
    if s.chance(0.4):
        return convolve(s, views.chain(s, x))
    first = s.let(f"{x}[{':, ' * s.axis(x)}:1]")
    return convolve(s, s.let(f"F.broadcast_to({first}, {s.spell(x.shape, x)})"))


def normalize(s, x):
    require(x.is_float)
    kind = s.pick("LayerNorm", "BatchNorm", "BatchNorm", "InstanceNorm" if x.ndim > 2 else "LayerNorm")
    axis = 1 if kind == "InstanceNorm" else s.pick(s.axis(x), min(1, x.ndim - 1))
    operands = [x, *(s.weight((x.shape[axis],), x.dtype) for _ in range(2))]
    options = "eps=0.125" + f", axis={axis}" * (kind != "InstanceNorm")
    if kind == "BatchNorm":
        statistics = s.draft.numbers.uniform(0.5, 1.5, (2, x.shape[axis])).astype(x.dtype)
        operands += [s.given(row, differentiable=False, role="statistic") for row in statistics]
        options += f", fix_gamma={s.chance(0.2)}, use_global_stats={not s.draft.training or s.chance(0.1)}"
    return s.let(f"F.{kind}({', '.join(map(str, operands))}, {options})")


def rnn(s, x):
    require(x.is_float and x.ndim >= 3 and x.shape[0] <= 17)
    x = x if x.ndim == 3 else s.let(f"F.reshape({x}, (0, -1, {x.shape[1]}))")
    (mode, gates), size, directions = s.pick(("rnn_tanh", 1), ("gru", 3), ("lstm", 4)), s.extent(), s.pick(1, 2)
    require(x.size // x.shape[2] * size * gates * directions <= s.draft.max_size)
    terms = x.shape[2] + size + 2
    # Small weights, so that the bounds do not grow with each step.
    operands = [x, s.weight((directions * gates * size * terms,), x.dtype, 8 * terms)]
    operands += [s.partner((directions, x.shape[1], size), x.dtype) for _ in range(2 if mode == "lstm" else 1)]
    options = f"state_size={size}, num_layers=1, bidirectional={directions == 2}, mode={mode!r}, state_outputs=True"
    results = s.let_several(len(operands) - 1, f"F.RNN({', '.join(map(str, operands))}, {options})")
    return s.random.sample(results, s.pick(1, 1, 2))


STEPS = {
    dense: 2,
    perceptron: 0.5,
    product: 1.5,
    convolve: 4.5,
    convolve_view: 1,
    normalize: 2,
    rnn: 0.4,
    project: 1.5,
}
