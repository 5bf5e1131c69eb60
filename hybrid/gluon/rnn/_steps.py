"""The arithmetic of one recurrent step, for the cells of `gluon.rnn`, `gluon.contrib.rnn` and `mx.rnn`.

Nodes are made in MXNet's order, since their automatic names are numbered by it.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from hybrid import symbol

# Called as `activation(value, name=...)`.
Activation = Callable[..., Any]


def add(a: Any, b: Any, name: str | None) -> Any:
    """`a + b`, under a name in a graph."""
    return a + b if name is None else a._frontend.call("broadcast_add", a, b, name=name)


def multiply(a: Any, b: Any, name: str | None) -> Any:
    return a * b if name is None else a._frontend.call("broadcast_mul", a, b, name=name)


def by_act_type(F: Any, act_type: str) -> Activation:
    return functools.partial(F.Activation, act_type=act_type)


@dataclass
class Step:
    """Gives the next states, of which the first is the output.

    `fed` and `recurrent` are what the input and the last output contribute to the gates, which lie along `axis`.
    """

    F: Any
    stem: str
    squash: Activation
    gate: Activation
    axis: int = 1
    # The cells of `gluon.rnn` name their intermediate values too. In the others these get automatic names.
    names_all: bool = False

    def name(self, role: str) -> str | None:
        return self.stem + role if self.F is symbol else None

    def _minor(self, role: str) -> str | None:
        return self.name(role) if self.names_all else None

    def _split(self, value: Any, count: int, role: str) -> Any:
        return self.F.split(value, num_outputs=count, axis=self.axis, name=self.name(role))

    def rnn(self, fed: Any, recurrent: Any, states: Sequence[Any]) -> list[Any]:
        return [self.squash(add(fed, recurrent, self._minor("plus0")), name=self.name("out"))]

    def lstm(self, fed: Any, recurrent: Any, states: Sequence[Any], output_role: str = "out") -> list[Any]:
        parts = self._split(add(fed, recurrent, self._minor("plus0")), 4, "slice")
        activations = zip((self.gate, self.gate, self.squash, self.gate), parts, "ifco", strict=True)
        admit, keep, candidate, emit = (apply(part, name=self.name(role)) for apply, part, role in activations)
        kept = multiply(keep, states[1], self._minor("mul0"))
        cell = add(kept, multiply(admit, candidate, self._minor("mul1")), self.name("state"))
        return [multiply(emit, self.squash(cell, name=self._minor("activation0")), self.name(output_role)), cell]

    def gru(self, fed: Any, recurrent: Any, states: Sequence[Any], infix: str = "") -> list[Any]:
        """`infix` goes into the names of the gates."""
        x_reset, x_keep, x_new = self._split(fed, 3, f"{infix}i2h_slice")
        h_reset, h_keep, h_new = self._split(recurrent, 3, f"{infix}h2h_slice")
        reset = self.gate(add(x_reset, h_reset, self._minor("plus0")), name=self.name(f"{infix}r_act"))
        keep = self.gate(add(x_keep, h_keep, self._minor("plus1")), name=self.name(f"{infix}z_act"))
        total = add(x_new, multiply(reset, h_new, self._minor("mul0")), self._minor("plus2"))
        candidate = self.squash(total, name=self.name(f"{infix}h_act"))
        admitted = multiply(self._complement(keep), candidate, self._minor("mul1"))
        return [add(admitted, multiply(keep, states[0], self._minor("mul20")), self.name("out"))]

    def _complement(self, share: Any) -> Any:
        if (name := self._minor("minus0")) is None:
            return 1 - share
        return self.F.elemwise_sub(self.F.ones_like(share, name=self.name("ones_like0")), share, name=name)


def dropout_mask(F: Any, like: Any, rate: float) -> Any:
    return F.Dropout(F.ones_like(like), p=rate)


def zoneout(F: Any, rate: float, new: Any, old: Any) -> Any:
    """In training, each unit stays `old` with probability `rate`. None stands for zeros."""
    if not rate:
        return new
    return F.where(dropout_mask(F, new, rate), new, F.zeros_like(new) if old is None else old)


@dataclass(frozen=True)
class ConvGeometry:
    """A convolutional cell's two convolutions. The one from the state is padded so that it keeps the extents."""

    layout: str
    i2h_kernel: tuple[int, ...]
    i2h_stride: tuple[int, ...]
    i2h_pad: tuple[int, ...]
    i2h_dilate: tuple[int, ...]
    h2h_kernel: tuple[int, ...]
    h2h_dilate: tuple[int, ...]

    def __post_init__(self) -> None:
        if not all(extent % 2 for extent in self.h2h_kernel):
            raise ValueError(f"h2h_kernel must be odd, so that the state keeps its shape, but it is {self.h2h_kernel}")

    @property
    def channel_axis(self) -> int:
        return self.layout.index("C")

    def with_channels(self, leading: int, channels: int, extents: Sequence[int]) -> tuple[int, ...]:
        """The shape of a batch or of a weight."""
        return (leading, channels, *extents) if self.channel_axis == 1 else (leading, *extents, channels)

    def state_shape(self, batch_size: int, channels: int, sample_shape: Sequence[int]) -> tuple[int, ...]:
        if len(sample_shape) != len(self.layout) - 1:
            raise ValueError(
                f"input_shape gives a sample the shape {tuple(sample_shape)}, which is not {self.layout[1:]}"
            )
        extents = sample_shape[1:] if self.channel_axis == 1 else sample_shape[:-1]
        axes = zip(extents, self.i2h_kernel, self.i2h_stride, self.i2h_pad, self.i2h_dilate, strict=True)
        found = []
        for extent, kernel, stride, pad, dilate in axes:
            room = extent + 2 * pad - dilate * (kernel - 1) - 1
            if extent and room < 0:
                raise ValueError(f"i2h_kernel {self.i2h_kernel} is larger than an input of {tuple(extents)}")
            found.append(room // stride + 1 if extent else 0)  # 0 is unknown
        return self.with_channels(batch_size, channels, found)

    def products(self, step: Step, width: int, i2h: Sequence[Any], h2h: Sequence[Any]) -> tuple[Any, Any]:
        """`i2h` and `h2h` each hold the data, the weight and the bias."""
        convolve = functools.partial(step.F.Convolution, num_filter=width, layout=self.layout)
        window = {"kernel": self.i2h_kernel, "stride": self.i2h_stride, "pad": self.i2h_pad, "dilate": self.i2h_dilate}
        pad = tuple(dilate * (kernel // 2) for kernel, dilate in zip(self.h2h_kernel, self.h2h_dilate, strict=True))
        return (
            convolve(*i2h, **window, name=step.name("i2h")),
            convolve(*h2h, kernel=self.h2h_kernel, pad=pad, dilate=self.h2h_dilate, name=step.name("h2h")),
        )


def dense_products(step: Step, width: int, i2h: Sequence[Any], h2h: Sequence[Any], infix: str = "") -> tuple[Any, Any]:
    """`i2h` and `h2h` each hold the data, the weight and the bias."""
    dense = functools.partial(step.F.FullyConnected, num_hidden=width)
    return dense(*i2h, name=step.name(f"{infix}i2h")), dense(*h2h, name=step.name(f"{infix}h2h"))
