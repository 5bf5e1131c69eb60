"""The discrete Fourier transform, as products with small tables.

A signal is `(..., samples, 1)` if it is real, and `(..., samples, 2)` with an imaginary part.
"""

import math

import hybrid_ir as ir
from hybrid._ops import formulas
from hybrid._ops.attributes import Hint
from hybrid._ops.registry import operator
from hybrid_ir import DType, Tensor

# Up to this length, one product with a table is faster than two smaller ones with the moves between them.
_LONGEST_TABLE = 256
_LARGEST_FACTOR = 64


def transform(signal: Tensor, length: int, bins: int, sign: int) -> Tensor:
    """The first `bins` sums of `signal[j] * exp(sign * 2 pi i j k / length)`. It is cut or padded to the length."""
    signal = signal[..., : ir.smaller(signal.shape[-2], length), :]
    if length <= _LONGEST_TABLE:
        return _by_table(signal, length, bins, sign)
    if not ir.varies(length):
        for factor in range(min(math.isqrt(length), _LARGEST_FACTOR), 1, -1):
            if length % factor == 0:
                return _by_factors(padded_to(signal, length), factor, bins, sign)
    return _by_convolution(signal, length, bins, sign)


def padded_to(signal: Tensor, length: int) -> Tensor:
    return ir.pad(signal, [*[(0, 0)] * (signal.ndim - 2), (0, length - signal.shape[-2]), (0, 0)])


def _roots(powers: Tensor, order: int, sign: int, dtype: DType) -> Tensor:
    """Those powers of the root of unity. They are reduced as integers, so that large ones lose nothing."""
    angle = ir.iota(order, "float64") * (sign * 2 * math.pi) / order
    circle = ir.stack([ir.elementwise("cos", angle), ir.elementwise("sin", angle)], 1)
    # The quarter turns are exact, so that a sum that must be real is real, and its phase has no random sign.
    circle = ir.where(abs(circle) < 1e-15, 0, circle).astype(dtype)
    return ir.take(circle, powers % order, 0)


def _times_i(x: Tensor) -> Tensor:
    return x[..., ::-1] * ir.constant([-1, 1], x.dtype)


def _product(x: Tensor, factor: Tensor) -> Tensor:
    real = x[..., :1] * factor
    return real if x.shape[-1] == 1 else real + x[..., 1:] * _times_i(factor)


def _by_table(signal: Tensor, length: int, bins: int, sign: int) -> Tensor:
    *lead, samples, parts = signal.shape
    roots = _roots(ir.iota((samples, 1)) * ir.iota(bins), length, sign, signal.dtype)
    table = roots[:, None] if parts == 1 else ir.stack([roots, _times_i(roots)], 1)
    return (formulas.rows(signal, len(lead)) @ formulas.rows(table, 2)).reshape((*lead, bins, 2))


def _by_factors(signal: Tensor, factor: int, bins: int, sign: int) -> Tensor:
    """Cooley and Tukey's way: as a matrix, it is transformed along its columns, turned, and then along its rows."""
    *lead, length, parts = signal.shape
    rest = length // factor
    columns = _by_table(signal.reshape((*lead, factor, rest, parts)).moveaxis(-3, -2), factor, factor, sign)
    turned = _product(columns, _roots(ir.iota((rest, 1)) * ir.iota(factor), length, sign, signal.dtype))
    needed = ir.ceil_divide(bins, factor)
    rows = transform(turned.moveaxis(-3, -2), rest, needed, sign)
    return rows.moveaxis(-3, -2).reshape((*lead, needed * factor, 2))[..., :bins, :]


def _by_convolution(signal: Tensor, length: int, bins: int, sign: int) -> Tensor:
    """Bluestein's way, for a length that has no small factor or that varies: a convolution with a chirp."""
    size = 2 * _LONGEST_TABLE
    while size < 2 * length:  # so one program serves all lengths up to a power of two
        size *= 2

    def chirp(at: Tensor, sign: int) -> Tensor:
        return _roots(at * at, 2 * length, sign, signal.dtype)

    lags = ir.minimum(ir.iota(size), size - ir.iota(size))
    response = transform(chirp(lags, -sign) / size, size, size, -1)
    spectrum = transform(padded_to(_product(signal, chirp(ir.iota(signal.shape[-2]), sign)), size), size, size, -1)
    convolved = transform(_product(spectrum, response), size, size // 2, 1)
    return _product(convolved[..., :bins, :], chirp(ir.iota(bins), sign))


@operator("_contrib_fft", in_float32=True)
def fft(data: Tensor, *, compute_size: Hint = 128) -> Tensor:
    """The Fourier transform of real data along the last axis, with real and imaginary parts in turn."""
    formulas.require_floats("data", data)
    *lead, length = data.shape
    if length == 0:
        raise ir.ShapeError("the last axis is empty")
    return transform(data[..., None], length, length, -1).reshape((*lead, 2 * length))


@operator("_contrib_ifft", in_float32=True)
def ifft(data: Tensor, *, compute_size: Hint = 128) -> Tensor:
    """The real part of the inverse of `fft`, not divided by the length."""
    formulas.require_floats("data", data)
    *lead, parts = data.shape
    if parts == 0 or parts % 2 != 0:
        raise ir.ShapeError("the last axis must hold pairs of a real and an imaginary part")
    return transform(data.reshape((*lead, parts // 2, 2)), parts // 2, parts // 2, 1)[..., 0]
