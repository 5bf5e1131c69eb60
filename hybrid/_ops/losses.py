"""Losses, and the output layers whose gradient is that of a loss whatever flows back into them."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import hybrid_ir as ir
from hybrid._ops import formulas, lookups, scalars
from hybrid._ops.formulas import as_index, widened
from hybrid._ops.registry import Attrs, OpContext, operator
from hybrid._ops.shape_rules import Found, Known, all_alike, per_channel
from hybrid_ir import Tensor

Normalization = Literal["null", "batch", "valid"]
# Stands for the logarithm of 0, since differences of infinities would be NaN.
_IMPOSSIBLE = -1e30


@operator()
def softmax_cross_entropy(data: Tensor, label: Tensor) -> Tensor:
    """The cross-entropy of each row's softmax with its label, summed over the rows."""
    formulas.require_rank("data", data, 2, 2)
    return -lookups.pick(formulas.log_softmax(widened(data), 1), label).sum(keepdims=True).astype(data.dtype)


def _class_label_shape(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    data = inputs[0]
    if not data:
        return {}
    if attrs.get("multi_output"):
        return {"label": (data[0], math.prod(data[2:]))}
    return {"label": data[:-1] or (1,)}


def _fitted(label: Tensor, shape: ir.Shape) -> Tensor:
    """Only the gradient reads the label, so it need not fit. If it does, the gradient will need the guards."""
    return label.reshape(shape) if ir.present(label.size) == ir.present(math.prod(shape)) else label


def _reshaped(name: str, label: Tensor, shape: ir.Shape) -> Tensor:
    """The label within a gradient, where no caller would add the operator's name to an error."""
    try:
        return label.reshape(shape)
    except ir.ShapeError:
        needed = ir.present(math.prod(shape))
        raise ir.ShapeError(f"{name} needs {needed} labels for this batch, but label is {label.shape}") from None


@operator("SoftmaxOutput", aliases=["Softmax"], input_shapes=_class_label_shape)
def softmax_output(
    data: Tensor,
    label: Tensor,
    *,
    grad_scale: float = 1,
    ignore_label: float = -1,
    multi_output: bool = False,
    use_ignore: bool = False,
    preserve_shape: bool = False,
    normalization: Normalization = "null",
    out_grad: bool = False,
    smooth_alpha: float = 0,
) -> Tensor:
    """A softmax whose gradient is that of its cross-entropy with `label`, which holds classes or probabilities.

    It is taken over each sample, along axis 1 with `multi_output`, or along the last axis with `preserve_shape`.
    """
    if multi_output:
        formulas.require_rank("data", data, 2)
        scores = data.reshape((*data.shape[:2], math.prod(data.shape[2:])))
    else:
        scores = formulas.rows(data, -1 if preserve_shape else 1)[:, :, None]
    samples, classes, places = scores.shape
    soft = label.ndim == data.ndim and label.shape == data.shape
    label = label if soft else _fitted(label, (samples, 1, places))

    def gradient(grad: Tensor, result: Tensor, scores: Tensor, label: Tensor) -> ir.Gradients:
        if soft:
            error = (result - label.astype(result.dtype).reshape(result.shape)) * grad_scale
            return error * grad if out_grad else error, None
        index = _reshaped("SoftmaxOutput", as_index(label), (samples, 1, places))
        on = ir.like(1 - smooth_alpha, result)
        off = smooth_alpha and scalars.ratio(smooth_alpha, ir.larger(classes - 1, 1), result.dtype)
        error = result - ir.where(ir.equal(ir.iota((classes, 1)), index), on, off)
        counted = ir.not_equal(index, int(ignore_label))
        valid = ir.maximum(counted.astype(result.dtype).sum(), 1) if use_ignore else ir.larger(samples * places, 1)
        divisor: ir.Operand = {"null": places, "batch": samples * places}.get(normalization, valid)
        error = error * grad_scale / divisor
        error = error * grad if out_grad else error
        return ir.where(counted, error, 0) if use_ignore else error, None

    result = ir.with_gradient(ir.softmax(widened(scores), 1), gradient, widened(scores), label, is_loss=not out_grad)
    return result.reshape(data.shape).astype(data.dtype)


@operator("SVMOutput", input_shapes=_class_label_shape)
def svm_output(
    data: Tensor, label: Tensor, *, margin: float = 1, regularization_coefficient: float = 1, use_linear: bool = False
) -> Tensor:
    """A copy whose gradient is that of the squared hinge loss, or with `use_linear` of the hinge loss."""
    formulas.require_rank("data", data, 2, 2)

    def gradient(grad: Tensor, result: Tensor, data: Tensor, label: Tensor) -> ir.Gradients:
        is_label = ir.equal(ir.iota(data.shape[1]), _reshaped("SVMOutput", as_index(label), (data.shape[0], 1)))
        side = ir.where(is_label, ir.like(1, data), -1)
        shortfall = ir.maximum(margin - side * data, 0)
        return -side * (ir.sign(shortfall) if use_linear else 2 * shortfall) * regularization_coefficient, None

    return ir.with_gradient(data, gradient, data, _fitted(label, (data.shape[0], 1)), is_loss=True)


def _target_shape(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    data = inputs[0] or ()
    return {"label": data[:1] if ir.same(data[1:], (1,)) else data}


def _regression(name: str, summary: str, link: Callable[[Tensor], Tensor], slope: Callable[[Tensor], Tensor]) -> None:
    def definition(data: Tensor, label: Tensor, *, grad_scale: float = 1) -> Tensor:
        def gradient(grad: Tensor, result: Tensor, data: Tensor, label: Tensor) -> ir.Gradients:
            error = slope(result - _reshaped(name, label, data.shape).astype(data.dtype))
            count = ir.larger(math.prod(data.shape[1:]), 1)
            return formulas.in_floats(lambda x: x * scalars.ratio(grad_scale, count, x.dtype), error), None

        return ir.with_gradient(link(data), gradient, data, _fitted(label, data.shape), is_loss=True)

    definition.__doc__ = summary
    operator(name, input_shapes=_target_shape)(definition)


_regression("LinearRegressionOutput", "A copy with the gradient of the squared error.", lambda x: x, lambda e: e)
_regression("MAERegressionOutput", "A copy with the gradient of the absolute error.", lambda x: x, ir.sign)
_regression(
    "LogisticRegressionOutput",
    "A sigmoid with the gradient of its cross-entropy.",
    lambda x: formulas.in_floats(formulas.sigmoid, x),
    lambda e: e,
)


@operator("MakeLoss", input_shapes=all_alike, in_float32=True)
def make_scaled_loss(
    data: Tensor, *, grad_scale: float = 1, valid_thresh: float = 0, normalization: Normalization = "null"
) -> Tensor:
    """A copy whose gradient is `grad_scale`, divided by the batch size or by the count above `valid_thresh`."""

    def gradient(grad: Tensor, result: Tensor, data: Tensor) -> ir.Gradients:
        valid = ir.maximum((data > valid_thresh).astype(data.dtype).sum(), 1)
        divisor: ir.Operand = {"null": 1, "batch": data.shape[0]}.get(normalization, valid)
        return [ir.full(data.shape, grad_scale, data.dtype) / divisor]

    return ir.with_gradient(data, gradient, data, is_loss=True)


@operator(input_shapes=all_alike, output_names=["loss"])
def make_loss(data: Tensor) -> Tensor:
    """A copy whose gradient is 1."""
    return make_scaled_loss(data)


def _ctc_inputs(attrs: Attrs) -> Sequence[str]:
    return ["data", "label", *(name for name in ("data_lengths", "label_lengths") if attrs[f"use_{name}"])]


def _log_sum(*terms: Tensor) -> Tensor:
    top = terms[0]
    for term in terms[1:]:
        top = ir.maximum(top, term)
    top = ir.stop_gradient(top)
    return top + ir.log(sum((ir.exp(term - top) for term in terms[1:]), ir.exp(terms[0] - top)))


@operator(
    "CTCLoss",
    aliases=["ctc_loss", "_contrib_CTCLoss", "_contrib_ctc_loss"],
    used_inputs=_ctc_inputs,
    numbers_single_output=True,
)
def ctc_loss(
    data: Tensor,
    label: Tensor,
    data_lengths: Tensor | None = None,
    label_lengths: Tensor | None = None,
    *,
    use_data_lengths: bool = False,
    use_label_lengths: bool = False,
    blank_label: Literal["first", "last"] = "first",
) -> Tensor:
    """Connectionist temporal classification of the scores `(steps, batch, classes)` against `(batch, length)`.

    Labels are padded with 0 if the blank is the first class, and with -1 if it is the last. A label that is too long
    for its steps has the loss 0.
    """
    formulas.require_rank("data", data, 3, 3)
    steps, batch, classes = data.shape
    formulas.require_shape("label", label, (batch, label.shape[-1]))
    blank, padding = (0, 0) if blank_label == "first" else (int(classes) - 1, -1)
    label, width = as_index(label), label.shape[1]
    if label_lengths is None:
        label_lengths = formulas.first_true(ir.equal(ir.pad(label, [(0, 0), (0, 1)], padding), padding), 1)
    used = as_index(label_lengths).reshape((batch, 1)).clip(0, width)
    duration = ir.constant(steps) if data_lengths is None else as_index(data_lengths).reshape((batch, 1))
    if data_lengths is not None:
        # The recursion skips the padding, but its gradient of zero times a NaN there would be NaN.
        data = ir.where(ir.iota((steps, 1, 1)) < duration, data, 0)
    # The states are the labels with a blank before, between and after them.
    paired = ir.stack([label, ir.full(label.shape, blank, "int64")], 2).reshape((batch, 2 * width))
    states = ir.pad(paired, [(0, 0), (1, 0)], blank)

    def shifted(x: Tensor, places: int, fill: float) -> Tensor:
        return ir.pad(x, [(0, 0), (places, 0)], fill)[:, :-places]

    may_skip = ir.not_equal(states, blank) & ir.not_equal(states, shifted(states, 2, blank))
    emitted = formulas.gather(formulas.log_softmax(widened(data), 2), states[None], 2)

    def advance(state: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        (reached,), (scores, time) = state, items
        skipped = ir.where(may_skip, shifted(reached, 2, _IMPOSSIBLE), _IMPOSSIBLE)
        moved = _log_sum(reached, shifted(reached, 1, _IMPOSSIBLE), skipped) + scores
        return [ir.where(time < duration, ir.maximum(moved, _IMPOSSIBLE), reached)], []

    start = ir.pad(ir.full((batch, 1), 0, emitted.dtype), [(0, 0), (0, 2 * width)], _IMPOSSIBLE)
    (reached,), _ = ir.scan(advance, [start], [emitted, ir.iota(steps)], steps)
    on_label = ir.where(used > 0, formulas.gather(reached, 2 * used - 1, 1), _IMPOSSIBLE)
    total = _log_sum(formulas.gather(reached, 2 * used, 1), on_label)
    return ir.where(total < _IMPOSSIBLE / 2, 0, -total).reshape((batch,)).astype(data.dtype)


@operator(
    "IdentityAttachKLSparseReg",
    weights=["moving_avg"],
    auxiliary=["moving_avg"],
    input_shapes=per_channel("moving_avg"),
    initializers={"moving_avg": '["zero", {}]'},
)
def identity_with_sparseness_penalty(
    data: Tensor,
    moving_avg: Tensor,
    *,
    sparseness_target: float = 0.1,
    penalty: float = 0.001,
    momentum: float = 0.9,
    context: OpContext,
) -> Tensor:
    """A copy whose gradient also pulls each unit's average activation, in `moving_avg`, to `sparseness_target`."""
    formulas.require_rank("data", data, 2, 2)
    formulas.require_floats("data", data)
    formulas.require_shape("moving_avg", moving_avg, data.shape[1:])
    average = context.current(moving_avg).astype(data.dtype)
    if context.training:
        average = momentum * average + (1 - momentum) * widened(data).mean(0).astype(data.dtype)
        context.update(moving_avg, average.astype(moving_avg.dtype))

    def gradient(grad: Tensor, result: Tensor, data: Tensor, average: Tensor) -> ir.Gradients:
        return grad + penalty * ((1 - sparseness_target) / (1 - average) - sparseness_target / average), None

    return ir.with_gradient(data, gradient, data, ir.stop_gradient(average), is_loss=True)
