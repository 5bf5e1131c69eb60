"""Activation functions as blocks."""

import warnings
from typing import Any

from hybrid.gluon.block import HybridBlock
from hybrid.gluon.nn._arguments import Init
from hybrid.gluon.parameter import ParameterDict
from hybrid.initializer import Constant

__all__ = ["ELU", "GELU", "SELU", "Activation", "LeakyReLU", "PReLU", "Swish"]

_QUARTER = Constant(0.25)


class Activation(HybridBlock):
    """One of `relu`, `sigmoid`, `tanh`, `softrelu` and `softsign`."""

    def __init__(self, activation: str, **kwargs: Any) -> None:
        self._act_type = activation
        super().__init__(**kwargs)

    def _alias(self) -> str:
        return self._act_type

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Activation(x, act_type=self._act_type, name="fwd")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._act_type})"


class LeakyReLU(HybridBlock):
    """`x` above zero and `alpha * x` below."""

    def __init__(self, alpha: float, **kwargs: Any) -> None:
        if alpha < 0:
            raise ValueError(f"LeakyReLU's alpha must not be negative, but it is {alpha}")
        super().__init__(**kwargs)
        self._alpha = alpha

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="leaky", slope=self._alpha, name="fwd")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._alpha})"


class PReLU(HybridBlock):
    """A leaky ReLU that learns its slope: one in all, or one for each of `in_channels`."""

    def __init__(self, alpha_initializer: Init = _QUARTER, in_channels: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.alpha = self.params.get("alpha", shape=(in_channels,), init=alpha_initializer)

    def hybrid_forward(self, F: Any, x: Any, alpha: Any) -> Any:
        return F.LeakyReLU(x, gamma=alpha, act_type="prelu", name="fwd")


class ELU(HybridBlock):
    """`x` above zero and `alpha * (exp(x) - 1)` below."""

    def __init__(self, alpha: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._alpha = alpha

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="elu", slope=self._alpha)


class SELU(HybridBlock):
    """An ELU with the constants that keep zero mean and unit variance."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="selu", name="fwd")


class GELU(HybridBlock):
    """`x` times the standard normal distribution function at `x`: exact with 'erf', or approximated with 'tanh'."""

    _approximation = "erf"  # for pickles and subclasses that lack the field

    def __init__(
        self, prefix: str | None = None, params: ParameterDict | None = None, *, approximation: str = "erf"
    ) -> None:
        if approximation not in ("erf", "tanh"):
            raise ValueError(f"GELU's approximation must be 'erf' or 'tanh', not {approximation!r}")
        if prefix in ("erf", "tanh"):
            warnings.warn(f"GELU's first argument is its prefix; did you mean approximation={prefix!r}?", stacklevel=2)
        super().__init__(prefix=prefix, params=params)
        self._approximation = approximation

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        if self._approximation == "tanh":
            return F.contrib.gelu_tanh(x, name="fwd")
        return F.LeakyReLU(x, act_type="gelu", name="fwd")


class Swish(HybridBlock):
    """`x * sigmoid(beta * x)`."""

    def __init__(self, beta: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._beta = beta

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x * F.sigmoid(self._beta * x, name="fwd")


def _optional_activation(activation: str | None) -> Activation | None:
    """The `act` child of a layer. Call it in that layer's name scope."""
    return None if activation is None else Activation(activation, prefix=f"{activation}_")
