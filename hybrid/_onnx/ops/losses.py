"""Losses of scores for classes, which lie along axis 1."""

from typing import Literal

import hybrid_ir as ir
from hybrid._onnx.operators import onnx_operator
from hybrid._ops import formulas
from hybrid._ops.getitem import checked_index
from hybrid_ir import Tensor

Reduction = Literal["none", "sum", "mean"]


@onnx_operator("NegativeLogLikelihoodLoss", settings=["weights"])
def negative_log_likelihood(
    data: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    formulas.require_rank("the input", data, 2)
    formulas.require_floats("the input", data)
    formulas.require_shape("the labels", labels, data.shape[:1] + data.shape[2:])
    classes, labels = data.shape[1], formulas.as_index(labels)
    counts = ir.full(labels.shape, True, "bool") if ignore_index is None else ir.not_equal(labels, ignore_index)
    labels = checked_index(ir.where(counts, labels, 0), classes, 1)
    picked = formulas.widened(formulas.gather(data, labels.expand_dims(1), 1).squeeze(1))
    shares = counts.astype(picked.dtype)
    if weights is not None:
        formulas.require_shape("the weights", weights, (classes,))
        shares = ir.where(counts, ir.take(weights, labels, 0).astype(picked.dtype), 0)
    losses = ir.where(counts, -picked, 0) * shares
    if reduction != "none":
        losses = losses.sum() / shares.sum() if reduction == "mean" else losses.sum()
    return losses.astype(data.dtype)


def _log_probabilities(scores: Tensor) -> Tensor:
    """The largest term of the sum is 1. It is left to `log1p`, or a small loss would round to 0."""
    shifted = scores - scores.max(1, keepdims=True)
    is_largest = ir.equal(shifted, 0)
    ties = is_largest.astype(scores.dtype).sum(1, keepdims=True) - 1
    value = shifted - ir.elementwise("log1p", ir.where(is_largest, 0, ir.exp(shifted)).sum(1, keepdims=True) + ties)
    return ir.with_gradient(value, lambda g, y, x: [g - ir.exp(y) * g.sum(1, keepdims=True)], scores)


@onnx_operator("SoftmaxCrossEntropyLoss", settings=["weights"])
def softmax_cross_entropy(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
) -> list[Tensor]:
    formulas.require_rank("the scores", scores, 2)
    formulas.require_floats("the scores", scores)
    logarithms = _log_probabilities(formulas.widened(scores))
    loss = negative_log_likelihood(logarithms, labels, weights, ignore_index=ignore_index, reduction=reduction)
    return [loss.astype(scores.dtype), logarithms.astype(scores.dtype)]
