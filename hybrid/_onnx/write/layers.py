"""The idioms of layers that have weights: products with a bias, lookups and normalisation."""

import math

import hybrid_ir as ir
from hybrid._onnx.write.calls import call, call_all, number
from hybrid._onnx.write.indexing import clipped, picks_slices
from hybrid._onnx.write.matching import Surroundings, as_vector, idiom, is_count, match, operands_of
from hybrid._onnx.write.windows import LAYER_DTYPES, convolution, transposed_convolution
from hybrid_ir import Tensor

_LAYER_NORM_OPSET, _RMS_NORM_OPSET = 17, 23


def _with_bias(result: Tensor, surroundings: Surroundings, axis: int) -> tuple[Tensor, list[Tensor]]:
    """What a vector along `axis` is added to, and that vector. Otherwise `result` alone."""
    if (terms := operands_of("add", result)) and result.ndim > axis:
        product, bias = terms[0], as_vector(terms[1], result, axis)
        if bias is not None and surroundings.uses[product] <= 1 and ir.same(product.shape, result.shape):
            return product, [bias]
    return result, []


def _untransposed(matrix: Tensor) -> tuple[Tensor, int]:
    return (matrix.node.operands[0], 1) if matrix.node.primitive == ir.Transpose((1, 0)) else (matrix, 0)


@idiom
def _convolution(result: Tensor, surroundings: Surroundings) -> Tensor | None:
    product, bias = _with_bias(result, surroundings, 1)
    primitive, operands = product.node.primitive, product.node.operands
    if not bias or ir.same(result.size, 0):
        return None
    if isinstance(primitive, ir.Conv):
        return convolution(primitive, result, *operands, *bias)
    return (
        transposed_convolution(primitive, result, *operands, *bias) if isinstance(primitive, ir.ConvDataGrad) else None
    )


def _dense_parts(result: Tensor, surroundings: Surroundings) -> tuple[Tensor, ...]:
    """The two matrices, and the bias if there is one."""
    product, bias = _with_bias(result, surroundings, 1)
    if not isinstance(product.node.primitive, ir.MatMul) or result.ndim != 2 or result.dtype.kind != "f":
        return ()
    return () if any(ir.same(x.size, 0) for x in product.node.operands) else (*product.node.operands, *bias)


@idiom
def _dense(result: Tensor, surroundings: Surroundings) -> Tensor | None:
    if not (parts := _dense_parts(result, surroundings)):
        return None
    (a, flips_a), (b, flips_b) = map(_untransposed, parts[:2])
    flips = {name: 1 for name, flipped in (("transA", flips_a), ("transB", flips_b)) if flipped}
    if not flips and len(parts) == 2:
        return None
    return call_all("Gemm", [a, b, *parts[2:]], [result.type], (), **flips)[0]


@idiom
def _dense_on_last_axis(result: Tensor, surroundings: Surroundings) -> Tensor | None:
    """`MatMul` takes leading axes as they are, so they need not be joined and split again."""
    if not isinstance(result.node.primitive, ir.Reshape) or surroundings.uses[matrix := result.node.operands[0]] > 1:
        return None
    if not (parts := _dense_parts(matrix, surroundings)):
        return None
    rows, weight, *bias = parts
    data = rows.under(ir.Reshape)
    if ir.same(result.shape[-1:], matrix.shape[-1:]):
        data = data.reshape(result.shape[:-1] + rows.shape[-1:])
    if data.ndim <= 2 or not ir.same(data.shape[-1], rows.shape[-1]):
        return None
    product = sum(bias, start=data @ weight)
    ir.label_nodes([product], [data, weight, *bias], matrix.node.label)
    return product.reshape(result.shape)


@idiom
def _lookup(result: Tensor, surroundings: Surroundings) -> Tensor | None:
    """`Gather` takes an index of any rank."""
    if not isinstance(result.node.primitive, ir.Reshape) or surroundings.uses[taken := result.node.operands[0]] > 1:
        return None
    if not isinstance(gather := taken.node.primitive, ir.Gather) or ir.same(result.size, 0):
        return None
    (data, index), axis = taken.node.operands, gather.axis
    if not picks_slices(index, axis):
        return None
    index = index.under(ir.Reshape)
    shape = data.shape[:axis] + index.shape + data.shape[axis + 1 :]
    return call("Gather", data, clipped(index, data.shape[axis]), shape=shape, axis=axis).reshape(result.shape)


def _by_statistics(x: Tensor, gain: Tensor, shift: Tensor, mean: Tensor, variance: Tensor, eps: Tensor) -> Tensor:
    scale = gain * (1 / ir.sqrt(variance + eps))
    return x * scale + (shift - mean * scale)


def _standardized(x: Tensor, gain: Tensor, shift: Tensor, count: Tensor, eps: Tensor) -> Tensor:
    centred = x - x.sum(0, keepdims=True) / count
    return centred * (1 / ir.sqrt((centred * centred).sum(0, keepdims=True) / count + eps)) * gain + shift


def _by_mean_square(x: Tensor, gain: Tensor, count: Tensor, eps: Tensor) -> Tensor:
    return x * (1 / ir.sqrt((x * x).sum(0, keepdims=True) / count + eps)) * gain


def _normalization(op: str, x: Tensor, axis: int, parameters: list[Tensor], eps: Tensor) -> Tensor | None:
    """None unless each parameter is a vector along `axis`. An epsilon in a file is too coarse for float64."""
    vectors = [vector for tensor in parameters if (vector := as_vector(tensor, x, axis)) is not None]
    if len(vectors) < len(parameters) or number(eps) is None or x.dtype not in LAYER_DTYPES or ir.same(x.size, 0):
        return None
    return call(op, x, *vectors, epsilon=number(eps))


@idiom
def _batch_norm(result: Tensor, surroundings: Surroundings) -> Tensor | None:
    if not (found := match(_by_statistics, result)) or result.ndim < 2:
        return None
    x, *parameters, eps = found.arguments
    return _normalization("BatchNormalization", x, 1, parameters, eps)


@idiom
def _norm_of_each_sample(result: Tensor, surroundings: Surroundings) -> Tensor | None:
    centred = match(_standardized, result)
    if not (found := centred or match(_by_mean_square, result)):
        return None
    (x, *parameters, count, eps), axes = found
    if not is_count(count, math.prod(x.shape[axis] for axis in axes)):
        return None
    op, since = ("LayerNormalization", _LAYER_NORM_OPSET) if centred else ("RMSNormalization", _RMS_NORM_OPSET)
    is_on_last_axis = axes == (x.ndim - 1,) and surroundings.opset >= since
    if is_on_last_axis and (normalized := _normalization(op, x, x.ndim - 1, parameters, eps)) is not None:
        return normalized
    if centred and axes == tuple(range(2, x.ndim)):
        return _normalization("InstanceNormalization", x, 1, parameters, eps)
    return None
