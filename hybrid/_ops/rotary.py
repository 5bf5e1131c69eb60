"""Rotary position embedding. Angles are float64, since float32 would be off by 0.01 at position 100,000."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import hybrid_ir as ir
from hybrid._ops import formulas, rewrites, scalars
from hybrid._ops.attributes import Range
from hybrid._ops.registry import Attrs, Make, operator
from hybrid._ops.shape_rules import first_like_result
from hybrid_ir import Tensor

Given = Literal["nothing", "offset", "positions"]


def _batch_axis(axis: int) -> int:
    return 1 if axis == 0 else 0


def _in_mxnets_operators(make: Make, inputs: Sequence[Any], attrs: Attrs, types: Sequence[ir.TensorType]) -> Any:
    (shape, dtype), rank = types[0], rewrites.rank(types[0])
    axis, features, wide = ir.normalize_axis(attrs["axis"], rank), attrs["features"], rewrites.wide(dtype)
    if features and not shape[-1]:
        raise ir.ShapeError("it needs the number of features of its input; give the variables shapes")
    x = rewrites.cast(make, inputs[0], dtype, wide)

    def cut(begin: int | None, end: int | None, step: int | None = None) -> Any:
        others = (None,) * (rank - 1)
        return make("slice", x, begin=(*others, begin), end=(*others, end), step=(*others, step))

    def count(data: Any, along: int) -> Any:
        """0, 1, 2 and so on along one axis of `data`. The others have length 1."""
        line = make("slice", data, begin=(0,) * rank, end=[None if at == along else 1 for at in range(rank)])
        return make("_contrib_arange_like", make("Cast", line, dtype="float64"))

    if attrs["interleaved"]:
        first, second = cut(0, features, 2), cut(1, features, 2)
    else:
        halves = make("SliceChannel", cut(0, features) if features else x, num_outputs=2, axis=rank - 1)
        first, second = halves.node.outputs

    if attrs["given"] == "nothing":
        positions = count(x, axis)
    else:
        positions = make("Cast", make("BlockGrad", inputs[1]), dtype="float64")
        if attrs["given"] == "offset":
            positions = make("Reshape", positions, shape=ir.with_extent((1,) * rank, _batch_axis(axis), -1))
            positions = make("broadcast_add", positions, count(x, axis))
        elif rewrites.rank(types[1]) == 1:
            positions = make("Reshape", positions, shape=ir.with_extent((1,) * rank, axis, -1))
        else:
            positions = make("transpose", positions) if axis == 0 else positions
            for other in sorted(set(range(rank)) - {axis, _batch_axis(axis)}):
                positions = make("expand_dims", positions, axis=other)

    pair = count(first, rank - 1)
    pairs = make("_plus_scalar", make("max", pair, keepdims=True), scalar=1)
    speeds = make("exp", make("_mul_scalar", make("broadcast_div", pair, pairs), scalar=-math.log(attrs["base"])))
    angles = make("broadcast_mul", positions, speeds)
    cos, sin = (make("Cast", make(name, angles), dtype=wide) for name in ("cos", "sin"))
    parts = [
        make("elemwise_sub", make("broadcast_mul", first, cos), make("broadcast_mul", second, sin)),
        make("elemwise_add", make("broadcast_mul", second, cos), make("broadcast_mul", first, sin)),
    ]
    if attrs["interleaved"]:
        parts = [make("Reshape", make("stack", *parts, axis=rank), shape=(*[0] * (rank - 1), -3))]
    if features and features < shape[-1]:
        parts.append(cut(features, None))
    return rewrites.cast(make, make("Concat", *parts, dim=rank - 1) if parts[1:] else parts[0], wide, dtype)


@operator(
    "_rotary_embedding",
    used_inputs=lambda attrs: ["data"] if attrs["given"] == "nothing" else ["data", "positions"],
    input_shapes=first_like_result,
    written_as=_in_mxnets_operators,
)
def rotary_embedding(
    data: Tensor,
    positions: Tensor | None = None,
    *,
    given: Given = "nothing",
    axis: int = -2,
    base: Annotated[float, Range(1)] = 10000,
    interleaved: bool = False,
    features: Annotated[int, Range(2)] | None = None,
) -> Tensor:
    """What `contrib.rotary_embedding` calls. `given` says whether `positions` holds them all, or only the first."""
    formulas.require_rank("data", data, 2)
    formulas.require_floats("data", data)
    axis, width = ir.normalize_axis(axis, data.ndim), features or data.shape[-1]
    if axis == data.ndim - 1:
        raise ir.ShapeError("axis must be that of the positions, and the last one holds the features")
    if width > data.shape[-1]:
        raise ir.ShapeError(f"features is {width}, but the last axis has only {data.shape[-1]}")
    if width % 2:
        raise ir.ShapeError(f"features turn in pairs, so their number must be even, not {width}")
    x, pairs = formulas.widened(data), width // 2
    speeds = ir.exp(ir.iota((pairs,), "float64") * scalars.ratio(-math.log(base), ir.larger(pairs, 1), "float64"))
    angles = _positions(data.shape, axis, positions, given) * speeds
    if x.dtype != angles.dtype:
        # Less whole turns, an angle is small enough for float32.
        angles = (angles - math.tau * ir.floor(angles * (1 / math.tau) + 0.5)).astype(x.dtype)
    cos, sin = (ir.stop_gradient(ir.elementwise(name, angles)) for name in ("cos", "sin"))

    def turned_back(grad: Tensor, result: Tensor, x: Tensor, cos: Tensor, sin: Tensor) -> ir.Gradients:
        return turned(grad, cos, -sin, interleaved), None, None

    return ir.with_gradient(turned(x, cos, sin, interleaved), turned_back, x, cos, sin).astype(data.dtype)


def turned(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """With as many pairs of its first features turned as `cos` and `sin` have along their last axis."""
    pairs, side = cos.shape[-1], -1 if interleaved else -2
    is_whole = ir.same(width := 2 * pairs, x.shape[-1])
    part = (x if is_whole else x[..., :width]).reshape((*x.shape[:-1], *((pairs, 2) if interleaved else (2, pairs))))
    first, second = (part[..., 0], part[..., 1]) if interleaved else (part[..., 0, :], part[..., 1, :])
    part = ir.stack([first * cos - second * sin, second * cos + first * sin], side).reshape((*x.shape[:-1], width))
    return part if is_whole else ir.concat([part, x[..., width:]], -1)


def _positions(shape: ir.Shape, axis: int, array: Tensor | None, given: Given) -> Tensor:
    """In float64, and shaped to broadcast against data of `shape`."""
    length, batch_axis = shape[axis], _batch_axis(axis)
    layout = ir.with_extent((1,) * len(shape), axis, length)
    if array is None:
        return ir.iota(layout, "float64")
    batch = shape[batch_axis] if len(shape) > 2 else 1
    array = array.astype("float64")
    if given == "offset":
        if array.ndim != 1 or not ir.broadcasts_to(array.shape[0], batch):
            raise ir.ShapeError(f"offset must have the shape (1,) or {(batch,)}, not {array.shape}")
        return formulas.along(array, batch_axis, len(shape)) + ir.iota(layout, "float64")
    fits_batch = array.ndim == 1 or (array.ndim == 2 and ir.broadcasts_to(array.shape[0], batch))
    if not fits_batch or array.shape[-1] != length:
        raise ir.ShapeError(f"positions must have the shape {(length,)} or {(batch, length)}, not {array.shape}")
    if array.ndim == 1:
        return array.reshape(layout)
    return (array.mT if axis == 0 else array).reshape(ir.with_extent(layout, batch_axis, array.shape[0]))
