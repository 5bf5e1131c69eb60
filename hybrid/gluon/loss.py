"""Losses. Unless it says otherwise, a loss gives one number for each sample along `batch_axis`.

`weight` scales the whole loss, and `sample_weight` is broadcast against its elements before they are averaged.
As arrays of `mx.np`, labels and weights may have any dtype, and take that of the predictions.
"""

import math
from numbers import Integral
from typing import Any

import numpy as np

from hybrid._base import modes
from hybrid._jit import tracing
from hybrid._numpy.kinds import on_classic_views
from hybrid.gluon.block import HybridBlock
from hybrid.initializer import _check_choice
from hybrid.ndarray.ndarray import NDArray

__all__ = [
    "CTCLoss",
    "CosineEmbeddingLoss",
    "HingeLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "L2Loss",
    "LogisticLoss",
    "Loss",
    "PoissonNLLLoss",
    "SDMLLoss",
    "SigmoidBCELoss",
    "SigmoidBinaryCrossEntropyLoss",
    "SoftmaxCELoss",
    "SoftmaxCrossEntropyLoss",
    "SquaredHingeLoss",
    "TripletLoss",
]

_TINY = 1e-12


def _in_dtype_of(x: Any, y: Any) -> Any:
    """Programs in `mx.np` count on promotion, which the classic operators lack. A bare symbol has no dtype."""
    if modes.current.in_classic_layer and (isinstance(x, NDArray) or tracing.current.trace):
        return x.astype(y.dtype) if x.dtype != y.dtype and np.dtype(y.dtype).kind == "f" else x
    return x


def _weighted(F: Any, loss: Any, weight: float | None = None, sample_weight: Any = None) -> Any:
    if sample_weight is not None:
        loss = F.broadcast_mul(loss, _in_dtype_of(sample_weight, loss))
    return loss if weight is None else loss * weight


def _like(F: Any, x: Any, y: Any) -> Any:
    return F.reshape_like(_in_dtype_of(x, y), y)


# Losses written for MXNet import these two, and call them with either kind of array.
_apply_weighting = on_classic_views(_weighted)


@on_classic_views
def _reshape_like(F: Any, x: Any, y: Any) -> Any:
    return F.reshape_like(x, y)


def _has_no_axes(x: Any) -> bool:
    if isinstance(x, NDArray):
        return not x.ndim
    # Reading `ndim` ties a trace to its shapes, so that comes last.
    seen = tracing.current.trace and tracing.current.trace.peek(x._entry)
    return bool(seen and not seen.shape and not x.ndim)


def _softplus(F: Any, x: Any) -> Any:
    return F.Activation(x, act_type="softrelu")


def _logit_cross_entropy(F: Any, logit: Any, label: Any) -> Any:
    return F.relu(logit) - logit * label + _softplus(F, -F.abs(logit))


class Loss(HybridBlock):
    """The base of all losses. A subclass writes `hybrid_forward`."""

    def __init__(self, weight: float | None, batch_axis: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._weight, self._batch_axis = weight, batch_axis

    def _mean_per_sample(self, F: Any, loss: Any, sample_weight: Any) -> Any:
        return self._averaged(F, _weighted(F, loss, self._weight, sample_weight))

    def _averaged(self, F: Any, loss: Any) -> Any:
        if modes.current.in_classic_layer and _has_no_axes(loss):
            return loss
        return F.mean(loss, axis=self._batch_axis, exclude=True)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_axis={self._batch_axis}, w={self._weight})"


class _Elementwise(Loss):
    """A loss of one prediction and one label at a time. Labels may come in any shape of the right size."""

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._mean_per_sample(F, self._elements(F, pred, _like(F, label, pred)), sample_weight)

    def _elements(self, F: Any, pred: Any, label: Any) -> Any:
        raise NotImplementedError


class L2Loss(Loss):
    """Half the squared error."""

    def __init__(self, weight: float | None = 1.0, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        squares = F.square(_like(F, label, pred) - pred)
        half = 0.5 if self._weight is None else self._weight / 2
        return self._averaged(F, _weighted(F, squares, half, sample_weight))


class L1Loss(_Elementwise):
    """The absolute error."""

    def __init__(self, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    def _elements(self, F: Any, pred: Any, label: Any) -> Any:
        return F.abs(label - pred)


class HuberLoss(_Elementwise):
    """Quadratic for errors up to `rho`, and linear with slope 1 beyond."""

    def __init__(self, rho: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._rho = rho

    def _elements(self, F: Any, pred: Any, label: Any) -> Any:
        error = F.abs(label - pred)
        return F.where(error > self._rho, error - self._rho / 2, F.square(error) * (0.5 / self._rho))


class _Margin(Loss):
    def __init__(self, margin: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin


class HingeLoss(_Margin, _Elementwise):
    """`max(0, margin - pred * label)`, for labels of -1 and 1."""

    def _elements(self, F: Any, pred: Any, label: Any) -> Any:
        return F.relu(self._margin - pred * label)


class SquaredHingeLoss(_Margin, _Elementwise):
    """The square of `HingeLoss`."""

    def _elements(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(F.relu(self._margin - pred * label))


class TripletLoss(_Margin):
    """`max(0, |pred - positive|² - |pred - negative|² + margin)`."""

    def hybrid_forward(self, F: Any, pred: Any, positive: Any, negative: Any, sample_weight: Any = None) -> Any:
        near, far = (F.square(_like(F, other, pred) - pred) for other in (positive, negative))
        gap = F.sum(near - far, axis=self._batch_axis, exclude=True)
        return _weighted(F, F.relu(gap + self._margin), self._weight, sample_weight)


class LogisticLoss(_Elementwise):
    """`log(1 + exp(-pred * label))`, for labels that are `signed` (-1 and 1) or `binary` (0 and 1)."""

    def __init__(
        self, weight: float | None = None, batch_axis: int = 0, label_format: str = "signed", **kwargs: Any
    ) -> None:
        _check_choice("label_format", label_format, ["signed", "binary"])
        super().__init__(weight, batch_axis, **kwargs)
        self._label_format = label_format

    def _elements(self, F: Any, pred: Any, label: Any) -> Any:
        return _logit_cross_entropy(F, pred, (label + 1) / 2 if self._label_format == "signed" else label)


class SigmoidBinaryCrossEntropyLoss(Loss):
    """Binary cross-entropy of logits, or of probabilities if `from_sigmoid`. `pos_weight` scales the positive term."""

    def __init__(
        self, from_sigmoid: bool = False, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_sigmoid = from_sigmoid

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None, pos_weight: Any = None) -> Any:
        label = _like(F, label, pred)
        if self._from_sigmoid:
            positive = _weighted(F, F.log(pred + _TINY) * label, None, pos_weight)
            loss = -(positive + F.log(1 - pred + _TINY) * (1 - label))
        elif pos_weight is None:
            loss = _logit_cross_entropy(F, pred, label)
        else:
            loss = _weighted(F, _softplus(F, -pred) * label, None, pos_weight) + _softplus(F, pred) * (1 - label)
        return self._mean_per_sample(F, loss, sample_weight)


class SoftmaxCrossEntropyLoss(Loss):
    """Cross-entropy over `axis`, against class numbers if `sparse_label` and else against probabilities.

    `from_logits=True` says that `pred` has already been through `log_softmax`.

    A label equal to `ignore_index` gives no loss and no gradient, whatever its `pred` holds. A sample's loss is the
    mean over its other labels, or 0 if it has none.
    """

    _ignore_index: int | None = None  # a default, which older pickles lack

    def __init__(
        self,
        axis: int = -1,
        sparse_label: bool = True,
        from_logits: bool = False,
        weight: float | None = None,
        batch_axis: int = 0,
        *,
        ignore_index: int | None = None,
        **kwargs: Any,
    ) -> None:
        if ignore_index is not None:
            if isinstance(ignore_index, bool) or not isinstance(ignore_index, Integral):
                raise TypeError(f"ignore_index must be an integer or None, not {ignore_index!r}")
            if not sparse_label:
                raise ValueError("ignore_index is a class number, so it needs sparse_label=True")
        super().__init__(weight, batch_axis, **kwargs)
        self._axis, self._sparse_label, self._from_logits = axis, sparse_label, from_logits
        self._ignore_index = None if ignore_index is None else int(ignore_index)

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        if self._ignore_index is not None:
            return self._ignoring(F, pred, label, sample_weight)
        if not self._from_logits:
            pred = F.log_softmax(pred, axis=self._axis)
        if self._sparse_label:
            likelihood = F.pick(pred, label, axis=self._axis, keepdims=True)
        else:
            likelihood = F.sum(pred * _like(F, label, pred), axis=self._axis, keepdims=True)
        return self._mean_per_sample(F, -likelihood, sample_weight)

    def _ignoring(self, F: Any, pred: Any, label: Any, sample_weight: Any) -> Any:
        # In the labels' own dtype, such as uint8, the index might wrap around to a real class.
        counts = F.cast(F.stop_gradient(label), dtype="float32") != self._ignore_index
        counts = F.reshape_like(counts, F.stop_gradient(F.slice_axis(pred, axis=self._axis, begin=0, end=1)))
        if not self._from_logits:
            # Masked before the softmax too, whose gradient would be NaN where a score is not finite.
            scores = F.where(F.broadcast_like(counts, F.stop_gradient(pred)), pred, F.zeros_like(pred))
            pred = F.log_softmax(scores, axis=self._axis)
        loss = -F.pick(pred, label, axis=self._axis, keepdims=True)
        zeros = F.zeros_like(loss)
        # A ratio of means, since float16 may not hold the sums.
        share = F.mean(F.where(counts, F.ones_like(loss), zeros), axis=self._batch_axis, exclude=True)
        mean = self._mean_per_sample(F, F.where(counts, loss, zeros), sample_weight)
        return F.broadcast_div(mean, share + (share == 0))


SigmoidBCELoss = SigmoidBinaryCrossEntropyLoss
SoftmaxCELoss = SoftmaxCrossEntropyLoss


class KLDivLoss(Loss):
    """The Kullback-Leibler divergence from `label`, summed over each sample.

    `pred` holds log-probabilities if `from_logits`, and else scores for a softmax over `axis`.
    """

    def __init__(
        self, from_logits: bool = True, axis: int = -1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._axis = from_logits, axis

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        if not self._from_logits:
            pred = F.log_softmax(pred, axis=self._axis)
        label = _in_dtype_of(label, pred)
        loss = _weighted(F, label * (F.log(label + _TINY) - pred), self._weight, sample_weight)
        return F.sum(loss, axis=self._batch_axis, exclude=True)


class CTCLoss(Loss):
    """Connectionist temporal classification. The last class is the blank, and labels are padded with -1."""

    def __init__(
        self, layout: str = "NTC", label_layout: str = "NT", weight: float | None = None, **kwargs: Any
    ) -> None:
        _check_choice("layout", layout, ["NTC", "TNC"])
        _check_choice("label_layout", label_layout, ["NT", "TN"])
        super().__init__(weight, label_layout.index("N"), **kwargs)
        self._layout, self._label_layout = layout, label_layout

    def hybrid_forward(
        self,
        F: Any,
        pred: Any,
        label: Any,
        pred_lengths: Any = None,
        label_lengths: Any = None,
        sample_weight: Any = None,
    ) -> Any:
        loss = F.CTCLoss(
            pred if self._layout == "TNC" else F.swapaxes(pred, 0, 1),
            label if self._label_layout == "NT" else F.swapaxes(label, 0, 1),
            data_lengths=pred_lengths,
            label_lengths=label_lengths,
            use_data_lengths=pred_lengths is not None,
            use_label_lengths=label_lengths is not None,
            blank_label="last",
        )
        return _weighted(F, loss, self._weight, sample_weight)


class PoissonNLLLoss(Loss):
    """The negative log-likelihood of counts, as one mean over the whole batch.

    `pred` is the log of the rate if `from_logits`. `compute_full` adds Stirling's estimate of `log(target!)`.
    """

    def __init__(
        self,
        weight: float | None = None,
        from_logits: bool = True,
        batch_axis: int = 0,
        compute_full: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._compute_full = from_logits, compute_full

    def hybrid_forward(self, F: Any, pred: Any, target: Any, sample_weight: Any = None, epsilon: float = 1e-8) -> Any:
        target = _like(F, target, pred)
        loss = F.exp(pred) - target * pred if self._from_logits else pred - target * F.log(pred + epsilon)
        if self._compute_full:
            count = F.maximum(target, 1)  # keeps log(0) out of the terms that are masked anyway
            loss = loss + (count * F.log(count) - count + F.log(count * (2 * math.pi)) / 2) * (target > 1)
        mean = F.mean(_weighted(F, loss, self._weight, sample_weight))
        return mean.as_np_ndarray().reshape(()) if modes.current.in_classic_layer else mean


class CosineEmbeddingLoss(Loss):
    """`1 - cos` for pairs labelled 1 and `max(0, cos - margin)` for pairs labelled -1, as a column."""

    def __init__(self, weight: float | None = None, batch_axis: int = 0, margin: float = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def hybrid_forward(self, F: Any, input1: Any, input2: Any, label: Any, sample_weight: Any = None) -> Any:
        input1 = _like(F, input1, input2)
        lengths = F.maximum(F.norm(input1, axis=-1) * F.norm(input2, axis=-1), _TINY)
        cosine = F.reshape(F.sum(input1 * input2, axis=-1) / lengths, (-1, 1))
        label = F.reshape(_in_dtype_of(label, cosine), (-1, 1))
        loss = (1 - cosine) * (label == 1) + (label == -1) * F.relu(cosine - self._margin)
        return _weighted(F, loss, self._weight, sample_weight)


class SDMLLoss(Loss):
    """Smoothed deep metric learning: row i of `x1` should be nearer to row i of `x2` than to its other rows."""

    def __init__(
        self, smoothing_parameter: float = 0.3, weight: float | None = 1.0, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self.kl_loss = KLDivLoss(from_logits=True)
        self.smoothing_parameter = smoothing_parameter

    def hybrid_forward(self, F: Any, x1: Any, x2: Any) -> Any:
        if self._batch_axis:
            x1, x2 = F.transpose(x1), F.transpose(x2)
        distances = F.sum(F.square(F.broadcast_sub(F.expand_dims(x1, 1), F.expand_dims(x2, 0))), axis=2)
        ones = F.ones_like(distances)
        paired = F.cumsum(ones, axis=0) == F.cumsum(ones, axis=1)
        shares = F.broadcast_div(1 - paired, F.sum(1 - paired, axis=1, keepdims=True))
        labels = paired * (1 - self.smoothing_parameter) + shares * self.smoothing_parameter
        return _weighted(F, self.kl_loss(F.log_softmax(-distances, axis=1), labels), self._weight)
