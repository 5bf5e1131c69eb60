"""Convolution and its transpose, in one to three dimensions."""

import math
from typing import Literal

import hybrid_ir as ir
from hybrid._ops import formulas, weight_uses
from hybrid._ops.attributes import Count, Hint, Ints
from hybrid._ops.products import with_bias
from hybrid._ops.registry import Attrs, ShapeRule, operator
from hybrid._ops.shape_rules import Found, Known, is_known
from hybrid_ir import Shape, Tensor, Window

Layout = Literal["NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"] | None
_USUAL_WINDOW = {"stride": 1, "dilate": 1, "pad": 0}


def channel_axis(layout: str | None, data: Tensor) -> int:
    if layout and len(layout) != data.ndim:
        raise ir.ShapeError(f"the layout {layout} does not fit {data.ndim} axes")
    return layout.index("C") if layout else 1


def window(kernel: Ints, stride: Ints, dilate: Ints, pad: Ints) -> Window:
    """An empty tuple stands for the default along each axis."""
    if not kernel:
        raise ir.ShapeError("kernel must not be empty")
    ones, zeros = (1,) * len(kernel), (0,) * len(kernel)
    return Window(kernel, stride or ones, dilate or ones, pad or zeros, pad or zeros)


def _weight_shape(attrs: Attrs, channels: int, transposed: bool) -> Shape:
    first, second = (channels, attrs["num_filter"]) if transposed else (attrs["num_filter"], channels)
    second //= attrs["num_group"]
    channels_last = (attrs["layout"] or "").endswith("C")
    return (first, *attrs["kernel"], second) if channels_last else (first, second, *attrs["kernel"])


def _data_shape(attrs: Attrs, result: Shape) -> Shape:
    """What a convolution's result tells of its data. With a stride, several extents give the same."""
    first = 1 if (attrs["layout"] or "").endswith("C") else 2
    shape = [result[0], *[0] * (len(result) - 1)]
    for at, size in enumerate(attrs["kernel"]):
        stride, dilate, pad = (attrs[key][at] if attrs[key] else usual for key, usual in _USUAL_WINDOW.items())
        if stride == 1 and is_known(result[first + at]):
            shape[first + at] = result[first + at] + dilate * (size - 1) - 2 * pad
    return tuple(shape)


def _parameter_shapes(transposed: bool) -> ShapeRule:
    def rule(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
        channels = inputs[0][(attrs["layout"] or "NC").index("C")] if inputs[0] else 0
        found = {"weight": _weight_shape(attrs, channels, transposed), "bias": (attrs["num_filter"],)}
        return found if transposed or not outputs[0] else {**found, "data": _data_shape(attrs, outputs[0])}

    return rule


def _channels_first(data: Tensor, weight: Tensor, transposed: bool, **attrs: object) -> tuple[Tensor, Tensor]:
    """Check both operands against the attributes."""
    kernel, groups, filters, layout = (attrs[name] for name in ("kernel", "num_group", "num_filter", "layout"))
    assert isinstance(kernel, tuple) and isinstance(groups, int) and isinstance(filters, int)
    formulas.require_rank(f"data for the kernel {kernel}", data, len(kernel) + 2, len(kernel) + 2)
    axis = channel_axis(layout if isinstance(layout, str) else None, data)
    if data.shape[axis] % groups or filters % groups:
        raise ir.ShapeError(f"{data.shape[axis]} channels and {filters} filters must divide into {groups} groups")
    formulas.require_shape("weight", weight, _weight_shape(attrs, data.shape[axis], transposed))
    return data.moveaxis(axis, 1), weight.moveaxis(axis, 1)


def _finish(result: Tensor, bias: Tensor | None, layout: str | None) -> Tensor:
    if bias is not None:
        formulas.require_shape("bias", bias, result.shape[1:2])
        result = result + formulas.along(bias, 1, result.ndim)
    return result.moveaxis(1, channel_axis(layout, result))


@operator(
    "Convolution",
    aliases=["Convolution_v1"],
    used_inputs=with_bias,
    input_shapes=_parameter_shapes(False),
    weights=["weight", "bias"],
    packs_weights=True,
    weight_uses=weight_uses.of_convolution,
)
def convolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Ints,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_filter: Count,
    num_group: Count = 1,
    workspace: Hint = 1024,
    no_bias: bool = False,
    cudnn_tune: Hint = None,
    cudnn_off: Hint = False,
    layout: Layout = None,
) -> Tensor:
    """Slide `num_filter` filters over the spatial axes. The weight is `(num_filter, channels / num_group, *kernel)`."""
    data, weight = _channels_first(
        data, weight, False, kernel=kernel, num_group=num_group, num_filter=num_filter, layout=layout
    )
    return _finish(ir.Conv(window(kernel, stride, dilate, pad), num_group)(data, weight), bias, layout)


@operator(
    "Deconvolution",
    used_inputs=with_bias,
    input_shapes=_parameter_shapes(True),
    weights=["weight", "bias"],
    packs_weights=True,
    weight_uses=weight_uses.of_transposed_convolution,
)
def deconvolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Ints,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    adj: Ints = (),
    target_shape: Ints = (),
    num_filter: Count,
    num_group: Count = 1,
    workspace: Hint = 512,
    no_bias: bool = True,
    cudnn_tune: Hint = None,
    cudnn_off: Hint = False,
    layout: Layout = None,
) -> Tensor:
    """Transposed convolution. The weight is `(channels, num_filter / num_group, *kernel)`.

    `pad` trims both ends of the result and `adj` extends its far end. `target_shape` sets both to reach that size.
    """
    data, weight = _channels_first(
        data, weight, True, kernel=kernel, num_group=num_group, num_filter=num_filter, layout=layout
    )
    geometry = window(kernel, stride, dilate, pad)
    whole = [
        (n - 1) * step + span for n, step, span in zip(data.shape[2:], geometry.stride, geometry.span, strict=True)
    ]
    if any(len(given) not in (0, len(kernel)) for given in (adj, target_shape)):
        raise ir.ShapeError(f"adj {adj} and target_shape {target_shape} must have one entry per spatial axis")
    if any(target_shape):
        surplus = [int(extent) - wanted for extent, wanted in zip(whole, target_shape, strict=True)]
        geometry = window(kernel, stride, dilate, tuple((n + 1) // 2 for n in surplus))
        adj = tuple(n % 2 for n in surplus)
    adj = adj or (0,) * len(kernel)
    extents = tuple(extent - 2 * low + more for extent, low, more in zip(whole, geometry.low, adj, strict=True))
    # The far padding takes up `adj`, so that exactly as many windows fit as `data` has positions.
    high = tuple(max(low - more, 0) for low, more in zip(geometry.low, adj, strict=True))
    geometry = Window(kernel, geometry.stride, geometry.dilation, geometry.low, high)
    if min(adj) < 0 or any(extent < 1 for extent in extents):
        raise ir.ShapeError(f"pad {geometry.low} and adj {adj} leave a result of the size {extents}")
    return _finish(ir.ConvDataGrad(geometry, num_group, extents)(data, weight), bias, layout)


@operator()
def im2col(data: Tensor, *, kernel: Ints, stride: Ints = (), dilate: Ints = (), pad: Ints = ()) -> Tensor:
    """Every window as a column: `(batch, channels * kernel size, positions)`."""
    rank = len(kernel)
    formulas.require_rank("data", data, rank + 2, rank + 2)
    windows = ir.Unfold(window(kernel, stride, dilate, pad))(data)
    shape = (data.shape[0], data.shape[1] * math.prod(kernel), math.prod(windows.shape[2 : 2 + rank]))
    return windows.transpose(_halves_swapped(rank)).reshape(shape)


@operator(takes_extents=["output_size"])
def col2im(
    data: Tensor, *, output_size: Ints, kernel: Ints, stride: Ints = (), dilate: Ints = (), pad: Ints = ()
) -> Tensor:
    """Add the columns of `im2col` back onto images of `output_size`."""
    return folded(data, window(kernel, stride, dilate, pad), output_size)


def folded(data: Tensor, geometry: Window, output_size: Shape) -> Tensor:
    formulas.require_rank("data", data, 3, 3)
    kernel = geometry.size
    channels, positions = data.shape[1] // math.prod(kernel), geometry.positions(output_size)
    formulas.require_shape("data", data, (data.shape[0], channels * math.prod(kernel), math.prod(positions)))
    shape = (data.shape[0], channels, *kernel, *positions)
    return ir.Fold(geometry, output_size)(data.reshape(shape).transpose(_halves_swapped(len(kernel))))


def _halves_swapped(rank: int) -> Ints:
    return (0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank))
