"""The factor of `amp.scale_loss`."""

import math

_FIRST_SCALE = 2.0**15  # the greatest power of two in float16
_GREATEST_SCALE = 2.0**24


class LossScaler:
    """It is 1 unless gradients are float16. Then a step that overflows halves it, and many good ones double it.

    Scripts set and save the private fields, so those have MXNet's names.
    """

    def __init__(self, in_float16: bool, rescale_grad: float) -> None:
        self.rescale_grad = rescale_grad  # the trainer's own factor
        self._loss_scale = self._next_loss_scale = _FIRST_SCALE if in_float16 else 1.0
        self._max_loss_scale = _GREATEST_SCALE if in_float16 else 1.0
        self._scale_seq_len, self._unskipped = 2000, 0

    @property
    def loss_scale(self) -> float:
        """The factor of the latest loss."""
        return self._loss_scale

    def next_scale(self) -> float:
        self._loss_scale = min(self._next_loss_scale, self._max_loss_scale)
        return self._loss_scale

    def note_step(self, grad_norm: float) -> None:
        if not math.isfinite(grad_norm):
            self._next_loss_scale, self._unskipped = max(self._loss_scale / 2, 1.0), 0
            return
        self._unskipped += 1
        if self._unskipped >= self._scale_seq_len:
            self._next_loss_scale, self._unskipped = self._loss_scale * 2, 0
