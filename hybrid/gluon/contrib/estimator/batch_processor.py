"""What an Estimator computes for one batch."""

from typing import Any

from hybrid import autograd
from hybrid.gluon.utils import split_and_load

__all__ = ["BatchProcessor"]

# The data, the labels, the predictions and the losses, each a list with one array for each context.
_Results = tuple[list[Any], list[Any], list[Any], list[Any]]


class BatchProcessor:
    """For batches of one input and one label. Subclass it for others, or for another loss or backward pass."""

    def _get_data_and_label(self, batch: Any, ctx: Any, batch_axis: int = 0) -> tuple[list[Any], list[Any]]:
        data, label = (split_and_load(array, ctx, batch_axis, even_split=False) for array in (batch[0], batch[1]))
        return data, label

    def evaluate_batch(self, estimator: Any, val_batch: Any, batch_axis: int = 0) -> _Results:
        """The data, the labels, and the predictions and losses of `val_net` and `val_loss`."""
        data, label = self._get_data_and_label(val_batch, estimator.context, batch_axis)
        return data, label, *_forward(estimator.val_net, estimator.val_loss, data, label)

    def fit_batch(self, estimator: Any, train_batch: Any, batch_axis: int = 0) -> _Results:
        """The same for `net` and `loss`, with the backward pass. A handler then updates the weights."""
        data, label = self._get_data_and_label(train_batch, estimator.context, batch_axis)
        with autograd.record():
            predictions, losses = _forward(estimator.net, estimator.loss, data, label)
        autograd.backward(losses)
        return data, label, predictions, losses


def _forward(net: Any, loss: Any, data: list[Any], label: list[Any]) -> tuple[list[Any], list[Any]]:
    predictions = [net(part) for part in data]
    return predictions, [loss(*pair) for pair in zip(predictions, label, strict=True)]
