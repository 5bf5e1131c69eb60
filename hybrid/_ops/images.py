"""The operators of `nd.image`, on one image `(height, width, channels)` or on a batch, where each image draws alone."""

import functools
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

import hybrid_ir as ir
from hybrid._images import colours as _colours
from hybrid._images import pixels as _pixels
from hybrid._ops import formulas
from hybrid._ops.attributes import Count, Floats, Ints, Range
from hybrid._ops.registry import OpContext, operator
from hybrid_ir import Array, Tensor

Factor = Annotated[float, Range(0)]
Adjustment = Callable[[Tensor, Tensor], Tensor]
_LUMA = (0.299, 0.587, 0.114)
_image_operator = functools.partial(operator, takes_images=True)


def _per_image(data: Tensor) -> ir.Shape:
    formulas.require_rank("an image or a batch", data, 3, 4)
    return (*data.shape[:-3], 1, 1, 1)


def _in_range(adjust: Adjustment, data: Tensor, amount: Tensor) -> Tensor:
    """Adjust in floats. Bytes saturate."""
    if data.shape[-1] not in (1, 3):
        raise ir.ShapeError(f"an image must have 1 or 3 channels, not {data.shape[-1]}")
    wide = formulas.widened(data)
    result = adjust(wide, amount.astype(wide.dtype))
    return (result.clip(0, 255) if data.dtype == "uint8" else result).astype(data.dtype)


def _grey(image: Tensor) -> Tensor:
    return image if image.shape[-1] == 1 else (image * ir.constant(_LUMA, image.dtype)).sum(-1, keepdims=True)


def _brightness(image: Tensor, factor: Tensor) -> Tensor:
    return image * factor


def _contrast(image: Tensor, factor: Tensor) -> Tensor:
    return image * factor + _grey(image).mean((-3, -2), keepdims=True) * (1 - factor)


def _saturation(image: Tensor, factor: Tensor) -> Tensor:
    return image * factor + _grey(image) * (1 - factor)


def _hue(image: Tensor, turns: Tensor) -> Tensor:
    """Turn the hue, which leaves each pixel's largest and smallest channel values as they are."""
    if image.shape[-1] == 1:
        return image
    red, green, blue = (image[..., channel : channel + 1] for channel in range(3))
    high, low = image.max(-1, keepdims=True), image.min(-1, keepdims=True)
    spread = ir.where(high > low, high - low, 1)
    not_red = ir.where(ir.equal(high, green), (blue - red) / spread + 2, (red - green) / spread + 4)
    sixths = ir.where(ir.equal(high, red), (green - blue) / spread, not_red) + turns * 6
    phase = (sixths + ir.constant([5, 3, 1], image.dtype)) % 6
    return high - (high - low) * ir.minimum(phase, 4 - phase).clip(0, 1)


def _drawn(data: Tensor, low: float, high: float, context: OpContext) -> Tensor:
    return low + ir.uniform(context.next_key(), _per_image(data)) * (high - low)


def _define_random(name: str, adjust: Adjustment, effect: str) -> None:
    def function(data: Tensor, *, min_factor: Factor, max_factor: Factor, context: OpContext) -> Tensor:
        return _in_range(adjust, data, _drawn(data, min_factor, max_factor, context))

    function.__doc__ = f"{effect} a random number between `min_factor` and `max_factor`."
    _image_operator(f"_image_random_{name}")(function)


_define_random("brightness", _brightness, "Multiply by")
_define_random("contrast", _contrast, "Scale the distance from the mean grey by")
_define_random("saturation", _saturation, "Scale each pixel's distance from its grey by")
_define_random("hue", _hue, "Turn the hue, in whole turns, by")


@_image_operator("_image_random_color_jitter")
def random_color_jitter(
    data: Tensor, *, brightness: Factor, contrast: Factor, saturation: Factor, hue: Factor, context: OpContext
) -> Tensor:
    """Change each of the four by up to the given amount, in a random order."""
    ranges = [(_brightness, 1, brightness), (_contrast, 1, contrast), (_saturation, 1, saturation), (_hue, 0, hue)]
    changes = [(adjust, _drawn(data, mid - by, mid + by, context)) for adjust, mid, by in ranges if by]
    order = ir.ArgSort()(ir.uniform(context.next_key(), (*_per_image(data), len(changes))))
    for turn in range(len(changes)):
        before = data
        for number, (adjust, amount) in enumerate(changes):
            data = ir.where(ir.equal(order[..., turn], number), _in_range(adjust, before, amount), data)
    return data


def _lit(image: Tensor, alpha: Tensor) -> Tensor:
    components = ir.constant(_colours.EIGENVECTORS * _colours.EIGENVALUES, image.dtype)
    return image if image.shape[-1] == 1 else image + (alpha * components).sum(-1)


@_image_operator("_image_adjust_lighting")
def adjust_lighting(data: Tensor, *, alpha: Floats) -> Tensor:
    """Add the principal components of ImageNet's colours, weighted by the three numbers `alpha`."""
    if len(alpha) != 3:
        raise ir.ShapeError(f"alpha must be three numbers, not {alpha}")
    return _in_range(_lit, data, ir.constant(alpha))


@_image_operator("_image_random_lighting")
def random_lighting(data: Tensor, *, alpha_std: float = 0.05, context: OpContext) -> Tensor:
    """`adjust_lighting` with normal weights."""
    return _in_range(_lit, data, ir.normal(context.next_key(), (*_per_image(data), 3)) * alpha_std)


def _define_flips(name: str, axis: int) -> None:
    def flip(data: Tensor) -> Tensor:
        _per_image(data)
        return data.slice_axis(axis, None, None, -1)

    def random_flip(data: Tensor, *, p: Annotated[float, Range(0, 1)] = 0.5, context: OpContext) -> Tensor:
        return ir.where(_drawn(data, 0, 1, context) < p, flip(data), data)

    flip.__doc__ = f"Swap {name.replace('_', ' and ')}."
    random_flip.__doc__ = f"Swap {name.replace('_', ' and ')} with probability `p`."
    _image_operator(f"_image_flip_{name}")(flip)
    _image_operator(f"_image_random_flip_{name}", has_no_attributes_in_mxnet=True)(random_flip)


_define_flips("left_right", -2)
_define_flips("top_bottom", -3)


@_image_operator("_image_to_tensor")
def to_tensor(data: Tensor) -> Tensor:
    """Channels first, as float32, divided by 255."""
    _per_image(data)
    return data.moveaxis(-1, -3).astype("float32") / 255


@_image_operator("_image_normalize")
def normalize(data: Tensor, *, mean: Floats = (0,), std: Floats = (1,)) -> Tensor:
    """`(data - mean) / std` on channels-first data, with one number for all channels or one for each."""
    _per_image(data)
    if any(len(values) not in (1, data.shape[-3]) for values in (mean, std)):
        raise ir.ShapeError(f"mean {mean} and std {std} must have 1 or {data.shape[-3]} entries")
    wide = formulas.widened(data)
    centre, scale = (ir.constant(values, wide.dtype)[:, None, None] for values in (mean, std))
    return ((wide - centre) / scale).astype(data.dtype)


@_image_operator("_image_crop")
def crop(data: Tensor, *, x: int, y: int, width: Count, height: Count) -> Tensor:
    """The `width` by `height` pixels from column `x` and row `y`."""
    _per_image(data)
    if min(x, y) < 0 or y + height > data.shape[-3] or x + width > data.shape[-2]:
        raise ir.ShapeError(f"{width} by {height} pixels at ({x}, {y}) reach outside the image")
    return data[..., y : y + height, x : x + width, :]


def _resized(shape: ir.Shape, interp: int, data: Array) -> list[Any]:
    images = data.reshape(-1, *data.shape[-3:])
    return [np.array([_pixels.resize(image, shape[-2], shape[-3], interp) for image in images]).reshape(shape)]


@_image_operator("_image_resize")
def resize(data: Tensor, *, size: Annotated[Ints, Range(1)], keep_ratio: bool = False, interp: int = 1) -> Tensor:
    """Resize to `(width, height)`, to a square or, with `keep_ratio`, by the shorter side. A host call to OpenCV."""
    _per_image(data)
    *batch, height, width, channels = map(int, data.shape)  # a host call has fixed shapes
    if len(size) not in (1, 2) or not data.size:
        raise ir.ShapeError(f"it needs pixels, and a size of one or two numbers, not {size}")
    if len(size) == 1 and keep_ratio:
        size = (width * size[0] // min(height, width), height * size[0] // min(height, width))
    shape = (*batch, size[-1], size[0], channels)
    return ir.Callback(functools.partial(_resized, shape, interp), (ir.TensorType(shape, data.dtype),))(data)
