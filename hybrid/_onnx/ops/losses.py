"""Losses of scores for classes, which lie along axis 1."""

from typing import Literal

import hybrid_ir as ir
from hybrid._onnx.operators import onnx_operator
from hybrid._onnx.ops.logarithms import log_probabilities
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
    logarithms = log_probabilities(formulas.widened(scores), 1)
    loss = negative_log_likelihood(logarithms, labels, weights, ignore_index=ignore_index, reduction=reduction)
    return [loss.astype(scores.dtype), logarithms.astype(scores.dtype)]
