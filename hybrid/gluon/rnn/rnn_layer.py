"""Recurrent layers over the fused `RNN` operator."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

from numpy.typing import DTypeLike

from hybrid import ndarray
from hybrid._ops.recurrent import GATES
from hybrid.gluon.block import HybridBlock
from hybrid.gluon.nn._arguments import Init
from hybrid.gluon.parameter import Parameter
from hybrid.gluon.rnn import _sequences

__all__ = ["GRU", "LSTM", "RNN"]


class _RNNLayer(HybridBlock):
    """Call it as `layer(x)` for the output, or as `layer(x, states)` for the output and the last states."""

    def __init__(
        self,
        mode: str,
        hidden_size: int,
        num_layers: int,
        layout: str,
        dropout: float,
        bidirectional: bool,
        input_size: int,
        initializers: dict[str, Init],
        dtype: DTypeLike,
        projection_size: int | None = None,
        use_sequence_length: bool = False,
        **kwargs: Any,
    ) -> None:
        if layout not in ("TNC", "NTC"):
            raise ValueError(f"layout must be 'TNC' or 'NTC', not {layout!r}")
        super().__init__(**kwargs)
        self._mode, self._hidden_size, self._num_layers, self._layout = mode, hidden_size, num_layers, layout
        self._dropout, self._dir, self._input_size, self._dtype = dropout, 1 + bool(bidirectional), input_size, dtype
        self._projection_size, self._use_sequence_length = projection_size or None, use_sequence_length
        self._clipping: dict[str, Any] = {}
        width, outputs = GATES[mode] * hidden_size, projection_size or hidden_size
        parameter = functools.partial(self.params.get, dtype=dtype, allow_deferred_init=True)
        for number, unit in enumerate(self._units()):
            shapes = {
                "i2h_weight": (width, input_size if number < self._dir else outputs * self._dir),
                "h2h_weight": (width, outputs),
                "i2h_bias": (width,),
                "h2h_bias": (width,),
                **({"h2r_weight": (projection_size, hidden_size)} if projection_size else {}),
            }
            for kind, shape in shapes.items():
                setattr(self, f"{unit}_{kind}", parameter(f"{unit}_{kind}", shape=shape, init=initializers[kind]))

    def _units(self) -> Iterator[str]:
        return (f"{side}{layer}" for layer in range(self._num_layers) for side in "lr"[: self._dir])

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        # In MXNet's files, the weights are named as those of a stack of cells.
        collected = super()._collect_params_with_prefix(prefix)
        prefix += "." if prefix else ""
        cell = r"_unfused.\2.\1_cell." if self._dir == 2 else r"_unfused.\2."
        return {prefix + re.sub(r"^([lr])(\d+)_", cell, name.removeprefix(prefix)): x for name, x in collected.items()}

    def __repr__(self) -> str:
        width, inputs = self._reg_params["l0_i2h_weight"].shape or (0, 0)
        parts = [f"{inputs or None} -> {width // GATES[self._mode]}", self._layout]
        parts += [f"num_layers={self._num_layers}"] * (self._num_layers != 1)
        parts += [f"dropout={self._dropout}"] * bool(self._dropout) + ["bidirectional"] * (self._dir == 2)
        return f"{type(self).__name__}({', '.join(parts)})"

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        """The shape and the layout of each state."""
        sizes = [self._projection_size or self._hidden_size] + [self._hidden_size] * (self._mode == "lstm")
        return [{"shape": (self._num_layers * self._dir, batch_size, size), "__layout__": "LNC"} for size in sizes]

    def begin_state(self, batch_size: int = 0, func: Callable[..., Any] = ndarray.zeros, **kwargs: Any) -> list[Any]:
        """The first states, each made by `func(shape=..., **kwargs)`."""
        infos = enumerate(self.state_info(batch_size))
        more = {"dtype": self._dtype, **kwargs}
        return [_sequences.make_state(func, f"{self.prefix}h0_{number}", info, more) for number, info in infos]

    def cast(self, dtype: Any) -> None:
        super().cast(dtype)
        self._dtype = dtype

    def __call__(self, inputs: Any, states: Any = None, sequence_length: Any = None) -> Any:
        if (sequence_length is not None) != self._use_sequence_length:
            raise ValueError(f"{self.name} takes a sequence_length if, and only if, it has use_sequence_length=True")
        if states is None:
            first = _sequences.zero_states(self, inputs, self._layout.index("N"))
        else:
            first = list(states) if isinstance(states, list | tuple) else [states]
        outputs, last = super().__call__(inputs, first, *[sequence_length] * self._use_sequence_length)
        return outputs if states is None else (outputs, last)

    def hybrid_forward(  # type: ignore[override]
        self, F: Any, inputs: Any, states: Any, sequence_length: Any = None, **params: Any
    ) -> Any:
        weights = ["i2h", "h2h", "h2r"] if self._projection_size else ["i2h", "h2h"]
        names = [f"{unit}_{kind}_weight" for unit in self._units() for kind in weights]
        names += [f"{unit}_{kind}_bias" for unit in self._units() for kind in ("i2h", "h2h")]
        outputs, *last = F.RNN(
            F.swapaxes(inputs, dim1=0, dim2=1) if self._layout == "NTC" else inputs,
            F._internal._rnn_param_concat(*(F.reshape(params[name], shape=-1) for name in names), dim=0),
            *states,
            *[sequence_length] * self._use_sequence_length,
            state_size=self._hidden_size,
            num_layers=self._num_layers,
            bidirectional=self._dir == 2,
            mode=self._mode,
            p=self._dropout,
            state_outputs=True,
            projection_size=self._projection_size,
            use_sequence_length=self._use_sequence_length,
            **self._clipping,
        )
        return F.swapaxes(outputs, dim1=0, dim2=1) if self._layout == "NTC" else outputs, last


def _by_kind(*initializers: Init) -> dict[str, Init]:
    return dict(zip(("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias", "h2r_weight"), initializers, strict=False))


class RNN(_RNNLayer):
    """Elman layers: `h = activation(x @ i2h.T + h @ h2h.T + biases)`, with `relu` or `tanh`."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        activation: str = "relu",
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        i2h_weight_initializer: Init = None,
        h2h_weight_initializer: Init = None,
        i2h_bias_initializer: Init = "zeros",
        h2h_bias_initializer: Init = "zeros",
        input_size: int = 0,
        dtype: DTypeLike = "float32",
        **kwargs: Any,
    ) -> None:
        if activation not in ("relu", "tanh"):
            raise ValueError(f"activation must be 'relu' or 'tanh', not {activation!r}")
        inits = _by_kind(i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer)
        mode = f"rnn_{activation}"
        super().__init__(
            mode, hidden_size, num_layers, layout, dropout, bidirectional, input_size, inits, dtype, **kwargs
        )


class LSTM(_RNNLayer):
    """Long short-term memory layers. The states are the output and the cell; `projection_size` narrows the output."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Init = None,
        h2h_weight_initializer: Init = None,
        i2h_bias_initializer: Init = "zeros",
        h2h_bias_initializer: Init = "zeros",
        projection_size: int | None = None,
        h2r_weight_initializer: Init = None,
        state_clip_min: float | None = None,
        state_clip_max: float | None = None,
        state_clip_nan: bool = False,
        dtype: DTypeLike = "float32",
        **kwargs: Any,
    ) -> None:
        weights, biases = (i2h_weight_initializer, h2h_weight_initializer), (i2h_bias_initializer, h2h_bias_initializer)
        inits = _by_kind(*weights, *biases, h2r_weight_initializer)
        kwargs["projection_size"] = projection_size
        super().__init__(
            "lstm", hidden_size, num_layers, layout, dropout, bidirectional, input_size, inits, dtype, **kwargs
        )
        self._clipping = {
            "lstm_state_clip_min": state_clip_min,
            "lstm_state_clip_max": state_clip_max,
            "lstm_state_clip_nan": state_clip_nan,
        }


class GRU(_RNNLayer):
    """Gated recurrent layers, in cuDNN's form: the reset gate applies after the product with `h2h`."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Init = None,
        h2h_weight_initializer: Init = None,
        i2h_bias_initializer: Init = "zeros",
        h2h_bias_initializer: Init = "zeros",
        dtype: DTypeLike = "float32",
        **kwargs: Any,
    ) -> None:
        inits = _by_kind(i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer)
        super().__init__(
            "gru", hidden_size, num_layers, layout, dropout, bidirectional, input_size, inits, dtype, **kwargs
        )
