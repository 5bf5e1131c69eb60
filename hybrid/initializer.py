"""Rules that give a parameter its first values. Also reached as `init`."""

import json
import logging
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from hybrid import registry
from hybrid._exec import rng
from hybrid._formats.files import PathLike
from hybrid.ndarray.ndarray import NDArray
from hybrid.ndarray.utils import load
from hybrid_ir import Array

__all__ = [
    "Bilinear",
    "Constant",
    "FusedRNN",
    "InitDesc",
    "Initializer",
    "LSTMBias",
    "Load",
    "MSRAPrelu",
    "Mixed",
    "Normal",
    "One",
    "Orthogonal",
    "Uniform",
    "Xavier",
    "Zero",
    "alias",
    "create",
    "register",
]

_METHOD_BY_SUFFIX = {
    "weight": "_init_weight",
    "bias": "_init_bias",
    "gamma": "_init_gamma",
    "beta": "_init_beta",
    "min": "_init_zero",
    "max": "_init_one",
    "moving_mean": "_init_zero",
    "moving_var": "_init_one",
    "moving_inv_var": "_init_zero",
    "moving_avg": "_init_zero",
}


class InitDesc(str):
    """A parameter's name. `attrs["__init__"]` is the parameter's own initializer, if it has one."""

    attrs: Mapping[str, Any]
    global_init: "Initializer | None"

    def __new__(
        cls, name: str, attrs: Mapping[str, Any] | None = None, global_init: "Initializer | None" = None
    ) -> Self:
        desc = super().__new__(cls, name)
        desc.attrs = attrs or {}
        desc.global_init = global_init
        return desc


class Initializer:
    """Subclass this and write `_init_weight(name, arr)`, which fills `arr` in place."""

    # Defaults for subclasses that never call `__init__`.
    _kwargs: Mapping[str, Any] = {}
    _verbose = False
    _print_func: Callable[[NDArray], object] | None = None

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def set_verbosity(self, verbose: bool = False, print_func: Callable[[NDArray], object] | None = None) -> Self:
        """Log each filled array, as `print_func` describes it or else by its root mean square."""
        self._verbose, self._print_func = verbose, print_func
        return self

    def dumps(self) -> str:
        """JSON text from which `create` rebuilds this initializer."""
        return json.dumps([type(self).__name__.lower(), self._kwargs], default=_jsonable)

    def __call__(self, desc: str, arr: NDArray) -> None:
        """Fill `arr` with the initializer that `desc` carries, or else by the ending of its name."""
        if not isinstance(desc, str) or not isinstance(arr, NDArray):
            raise TypeError(f"an initializer takes a name and an NDArray, not {type(desc)} and {type(arr)}")
        if isinstance(desc, InitDesc) and desc.global_init is None:
            desc.global_init = self
        if own := _own_initializer(desc):
            create(own)._init_weight(desc, arr)
        elif not isinstance(desc, InitDesc) and desc.startswith("upsampling"):
            self._init_bilinear(desc, arr)
        else:
            methods = (method for suffix, method in _METHOD_BY_SUFFIX.items() if desc.endswith(suffix))
            getattr(self, next(methods, "_init_default"))(desc, arr)
        if self._verbose:
            logging.info("Initialized %s: %s", desc, (self._print_func or _root_mean_square)(arr))

    def _init_weight(self, name: str, arr: NDArray) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _init_weight(name, arr)")

    def _init_zero(self, name: str, arr: NDArray) -> None:
        arr[:] = 0

    def _init_one(self, name: str, arr: NDArray) -> None:
        arr[:] = 1

    _init_bias = _init_beta = _init_zero
    _init_gamma = _init_one

    def _init_bilinear(self, name: str, arr: NDArray) -> None:
        if arr.ndim != 4:
            raise ValueError(f"a bilinear kernel has 4 axes, but {name} has shape {arr.shape}")
        # The width sets the slope along both axes, as in MXNet.
        factor = math.ceil(arr.shape[3] / 2)
        centre = (2 * factor - 1 - factor % 2) / (2 * factor)
        rows, columns = (1 - abs(np.arange(extent) / factor - centre) for extent in arr.shape[2:])
        arr[:] = np.broadcast_to(np.outer(rows, columns), arr.shape)

    def _init_default(self, name: str, arr: NDArray) -> None:
        raise ValueError(
            f"cannot tell how to initialize {name}: give it an initializer of its own, "
            f"or a name that ends in one of {', '.join(_METHOD_BY_SUFFIX)}"
        )


register = registry.get_register_func(Initializer, "initializer")
alias = registry.get_alias_func(Initializer, "initializer")
_registry: dict[str, type[Initializer]] = registry._REGISTRY[Initializer]


def create(initializer: Initializer | str, *args: Any, **kwargs: Any) -> Initializer:
    """An initializer from itself, from a registered name and its arguments, or from the text of `dumps`."""
    if isinstance(initializer, Initializer):
        if args or kwargs:
            raise TypeError(f"this {type(initializer).__name__} is already built, so it takes no arguments")
        return initializer
    if not isinstance(initializer, str):
        raise TypeError(f"expected an initializer such as init.Xavier(), or the name of one, not {initializer!r}")
    name = initializer
    if name.startswith("["):
        match json.loads(name):
            case [str(name), dict(saved)]:
                kwargs = saved | kwargs
            case _:
                raise ValueError(f"expected the JSON of [name, arguments], not {initializer!r}")
    _check_choice("initializer", name.lower(), sorted(_registry))
    return _registry[name.lower()](*args, **kwargs)


@register
@alias("zeros")
class Zero(Initializer):
    """All zeros."""

    _init_weight = Initializer._init_zero


@register
@alias("ones")
class One(Initializer):
    """All ones."""

    _init_weight = Initializer._init_one


@register
class Constant(Initializer):
    """A number, or an array that broadcasts to the parameter's shape."""

    def __init__(self, value: Any) -> None:
        super().__init__(value=value)
        self.value = value

    def _init_weight(self, name: str, arr: NDArray) -> None:
        arr[:] = self.value


@register
class Uniform(Initializer):
    """Uniform between `-scale` and `scale`."""

    def __init__(self, scale: float = 0.07) -> None:
        super().__init__(scale=scale)
        self.scale = scale

    def _init_weight(self, name: str, arr: NDArray) -> None:
        arr[:] = _sample("uniform", self.scale, arr)


@register
class Normal(Initializer):
    """Normal around zero, with standard deviation `sigma`."""

    def __init__(self, sigma: float = 0.01) -> None:
        super().__init__(sigma=sigma)
        self.sigma = sigma

    def _init_weight(self, name: str, arr: NDArray) -> None:
        arr[:] = _sample("normal", self.sigma, arr)


@register
class Orthogonal(Initializer):
    """`scale` times a matrix with orthonormal rows or columns. Axes after the first count as one."""

    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        _check_choice("rand_type", rand_type, ["uniform", "normal"])
        super().__init__(scale=scale, rand_type=rand_type)
        self.scale, self.rand_type = scale, rand_type

    def _init_weight(self, name: str, arr: NDArray) -> None:
        matrix = _sample(self.rand_type, 1, arr).reshape(arr.shape[0], -1).astype(np.float64)
        left, _, right = np.linalg.svd(matrix, full_matrices=False)
        arr[:] = self.scale * (left if left.shape == matrix.shape else right).reshape(arr.shape)


@register
class Xavier(Initializer):
    """Random with scale sqrt(magnitude / fan), where the fan counts inputs, outputs or their average."""

    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3) -> None:
        _check_choice("rnd_type", rnd_type, ["uniform", "gaussian"])
        _check_choice("factor_type", factor_type, ["avg", "in", "out"])
        super().__init__(rnd_type=rnd_type, factor_type=factor_type, magnitude=magnitude)
        self.rnd_type, self.factor_type, self.magnitude = rnd_type, factor_type, float(magnitude)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if arr.ndim < 2:
            raise ValueError(f"{type(self).__name__} needs at least 2 axes, but {name} has shape {arr.shape}")
        outputs, inputs, *kernel = arr.shape
        fan = {"avg": (inputs + outputs) / 2, "in": inputs, "out": outputs}[self.factor_type] * math.prod(kernel)
        arr[:] = _sample(self.rnd_type, math.sqrt(self.magnitude / fan), arr)


@register
class MSRAPrelu(Xavier):
    """He's normal initialization, for a rectifier with this negative `slope`."""

    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + slope**2))
        self._kwargs = {"factor_type": factor_type, "slope": slope}


@register
class Bilinear(Initializer):
    """The kernel with which a transposed convolution upsamples bilinearly."""

    _init_weight = Initializer._init_bilinear


@register
class LSTMBias(Initializer):
    """Zero, except for the forget gate, which is the second of four."""

    def __init__(self, forget_bias: float = 1.0) -> None:
        super().__init__(forget_bias=forget_bias)
        self.forget_bias = forget_bias

    def _init_weight(self, name: str, arr: NDArray) -> None:
        hidden = arr.shape[0] // 4
        arr[:] = 0
        arr[hidden : 2 * hidden] = self.forget_bias


@register
class FusedRNN(Initializer):
    """Fills the flat parameter vector of the `RNN` operator, applying `init` to each gate's matrix and bias."""

    def __init__(
        self,
        init: Initializer | str | None,
        num_hidden: int,
        num_layers: int,
        mode: str,
        bidirectional: bool = False,
        forget_bias: float = 1.0,
    ) -> None:
        gates = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}
        _check_choice("mode", mode, list(gates))
        self._init = None if init is None else create(init)
        super().__init__(
            init=self._init and self._init.dumps(),
            num_hidden=num_hidden,
            num_layers=num_layers,
            mode=mode,
            bidirectional=bidirectional,
            forget_bias=forget_bias,
        )
        self._gates, self._directions = gates[mode], 1 + bidirectional

    def _init_weight(self, name: str, arr: NDArray) -> None:
        init = self._init or getattr(name, "global_init", None)
        if init is None or init is self:
            raise ValueError(f"FusedRNN needs `init` for {name}")
        hidden, layers, gates = self._kwargs["num_hidden"], self._kwargs["num_layers"], self._gates
        later_widths = [hidden * self._directions] * (layers - 1)
        per_unit, rest = divmod(arr.size, self._directions * gates * hidden)
        first_width = per_unit - sum(later_widths) - layers * (hidden + 2)
        if rest or first_width < 1:
            raise ValueError(f"{name} has {arr.size} elements, which fits no RNN with {self._kwargs}")
        widths = [width for inputs in [first_width, *later_widths] for width in [inputs, hidden] * self._directions]
        weights = [arr._beside(np.zeros((hidden, width), arr.dtype)) for width in widths for _ in range(gates)]
        biases = [arr._beside(np.zeros(hidden, arr.dtype)) for _ in weights]
        for weight, bias in zip(weights, biases, strict=True):
            init(InitDesc(f"{name}_weight"), weight)
            init(InitDesc(f"{name}_bias"), bias)
        if self._kwargs["mode"] == "lstm":
            for bias in biases[1::gates]:
                bias[:] = self._kwargs["forget_bias"]
        arr[:] = np.concatenate([part.asnumpy().ravel() for part in weights + biases])


class Mixed(Initializer):
    """The initializer of the first regular expression that matches the start of the parameter's name."""

    def __init__(self, patterns: Sequence[str], initializers: Sequence[Initializer | str]) -> None:
        if len(patterns) != len(initializers):
            raise ValueError(f"Mixed got {len(patterns)} patterns for {len(initializers)} initializers")
        self.map = [(re.compile(pattern), create(init)) for pattern, init in zip(patterns, initializers, strict=True)]

    def __call__(self, desc: str, arr: NDArray) -> None:
        chosen = next((init for pattern, init in self.map if pattern.match(desc)), None)
        if chosen is None:
            raise ValueError(f"no pattern of Mixed matches {desc}; end the list with '.*' to give a default")
        _delegate(self, chosen, desc, arr)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        self(InitDesc(name, {"__init__": self}), arr)


class Load(Initializer):
    """Values by name from a dict or a `.params` file, and `default_init` for the names that it lacks."""

    def __init__(
        self,
        param: PathLike | Mapping[str, NDArray],
        default_init: Initializer | str | None = None,
        verbose: bool = False,
    ) -> None:
        arrays = load(param) if isinstance(param, str | os.PathLike) else param
        if not isinstance(arrays, Mapping):
            raise TypeError("Load needs arrays with names: a dict, or a file saved from one")
        self.param = {re.sub("^(arg|aux):", "", name): array for name, array in arrays.items()}
        self.default_init = None if default_init is None else create(default_init)
        self.verbose = verbose

    def __call__(self, desc: str, arr: NDArray) -> None:
        if (saved := self.param.get(desc)) is not None:
            if saved.shape != arr.shape:
                raise ValueError(f"{desc} has shape {arr.shape}, but its saved value has shape {saved.shape}")
            arr[:] = saved
        elif self.default_init is None:
            raise ValueError(f"{desc} is not among the saved arrays, and Load has no default_init")
        else:
            _delegate(self, self.default_init, desc, arr)
        if self.verbose:
            logging.info("Initialized %s from %s", desc, "default_init" if saved is None else "its saved value")

    def _init_weight(self, name: str, arr: NDArray) -> None:
        self(InitDesc(name, {"__init__": self}), arr)


def _own_initializer(desc: str) -> Any:
    return desc.attrs.get("__init__") if isinstance(desc, InitDesc) else None


def _delegate(chooser: Initializer, chosen: Initializer, desc: str, arr: NDArray) -> None:
    """Gluon names the default as a parameter's own initializer, so `chosen` has to take that place too."""
    chosen(InitDesc(desc, {"__init__": chosen}) if _own_initializer(desc) is chooser else desc, arr)


def _sample(distribution: str, scale: float, like: NDArray) -> Array:
    """Uniform within `scale` of zero, or else normal with that deviation."""
    generator = rng.generator()
    dtype: Any = np.float64 if like.dtype == np.float64 else np.float32
    values: Array
    if distribution == "uniform":
        values = generator.random(like.shape, dtype)
        values -= 0.5
        values *= 2 * scale
    else:
        values = generator.standard_normal(like.shape, dtype)
        values *= scale
    return values


def _check_choice(argument: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ValueError(f"{argument} must be one of {', '.join(choices)}, not {value!r}")


def _root_mean_square(arr: NDArray) -> float:
    return math.sqrt(np.square(arr.asnumpy(), dtype=np.float64).mean())


def _jsonable(value: object) -> object:
    if isinstance(value, NDArray | np.ndarray | np.generic):
        return np.asarray(value).tolist()
    raise TypeError(f"an initializer's argument of type {type(value).__name__} cannot be written as JSON")
