"""Containers, dense layers and normalization."""

import functools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from hybrid import ndarray, numpy, numpy_extension
from hybrid._numpy import kinds
from hybrid.gluon._block import indent
from hybrid.gluon.block import Block, HybridBlock
from hybrid.gluon.nn._arguments import Init
from hybrid.gluon.nn.activations import Activation as Activation
from hybrid.gluon.nn.activations import _optional_activation
from hybrid.gluon.parameter import Parameter, ParameterDict

__all__ = [
    "BatchNorm",
    "BatchNormReLU",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GroupNorm",
    "HybridLambda",
    "HybridSequential",
    "InstanceNorm",
    "Lambda",
    "LayerNorm",
    "RMSNorm",
    "Sequential",
]


class _Stack(Block):
    """Children that are numbered in the order of their addition."""

    def add(self, *blocks: Block) -> None:
        """Append blocks."""
        for block in blocks:
            self.register_child(block)

    def __getitem__(self, key: int | slice) -> Any:
        """One child, or a container of the same kind that shares a slice of them."""
        children = list(self._children.values())
        if not isinstance(key, slice):
            return children[key]
        part = self._empty_like()
        part.add(*children[key])
        return part

    def _empty_like(self) -> "_Stack":
        return type(self)(prefix=self._prefix)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._children.values()))

    def __len__(self) -> int:
        return len(self._children)

    def __repr__(self) -> str:
        lines = "\n".join(f"  ({key}): {indent(repr(child), 2)}" for key, child in self._children.items())
        return f"{type(self).__name__}(\n{lines}\n)"


class Sequential(_Stack):
    """Runs its children one after another."""

    _is_layer = False

    def forward(self, x: Any) -> Any:
        for child in self._children.values():
            x = child(x)
        return x

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """Hybridize each child by itself."""
        if active and len(self) and all(isinstance(child, HybridBlock) for child in self):
            warnings.warn(
                f"every child of {self.name} is a HybridBlock: a HybridSequential would compile them together",
                stacklevel=2,
            )
        super().hybridize(active, **kwargs)


class HybridSequential(_Stack, HybridBlock):
    """Runs its children one after another, as one graph once hybridized."""

    _is_layer = False
    _takes_either_kind = True

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        for child in self._children.values():
            x = child(x)
        return x


class Dense(HybridBlock):
    """`activation(x @ weight.T + bias)`, over all axes but the first if `flatten`, and else over the last.

    With `in_units=0` the first input decides the weight's shape.
    """

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        use_bias: bool = True,
        flatten: bool = True,
        dtype: DTypeLike = "float32",
        weight_initializer: Init = None,
        bias_initializer: Init = "zeros",
        in_units: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._flatten, self._units, self._in_units = flatten, units, in_units
        parameter = functools.partial(self.params.get, dtype=dtype, allow_deferred_init=True)
        with self.name_scope():
            self.weight = parameter("weight", shape=(units, in_units), init=weight_initializer)
            self.bias = parameter("bias", shape=(units,), init=bias_initializer) if use_bias else None
            self.act = _optional_activation(activation)

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        y = F.FullyConnected(
            x, weight, bias, no_bias=bias is None, num_hidden=self._units, flatten=self._flatten, name="fwd"
        )
        return y if self.act is None else self.act(y)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({_mapping(self.weight)}, {self.act or 'linear'})"


class Dropout(HybridBlock):
    """In training, zeroes a share `rate` of the input and scales the rest up. The mask is shared along `axes`."""

    def __init__(self, rate: float, axes: tuple[int, ...] = (), **kwargs: Any) -> None:
        if not 0 <= rate <= 1:
            raise ValueError(f"Dropout's rate must be between 0 and 1, not {rate}")
        super().__init__(**kwargs)
        self._rate, self._axes = rate, axes

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Dropout(x, p=self._rate, axes=self._axes, name="fwd") if self._rate else F.identity(x)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p = {self._rate}, axes={self._axes})"


class Embedding(HybridBlock):
    """Looks up a learned vector of `output_dim` numbers for each index below `input_dim`.

    With `sparse_grad`, a lazy optimizer such as SGD or Adam updates only the rows that a batch uses.
    """

    _weight_options: ClassVar[dict[str, str]] = {}

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: DTypeLike = "float32",
        weight_initializer: Init = None,
        sparse_grad: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {
            "input_dim": input_dim,
            "output_dim": output_dim,
            "dtype": dtype,
            "sparse_grad": bool(sparse_grad),
        }
        sparse = {"grad_stype": "row_sparse"} if sparse_grad else {}
        self.weight = self.params.get(
            "weight",
            shape=(input_dim, output_dim),
            init=weight_initializer,
            dtype=dtype,
            allow_deferred_init=True,
            **sparse,
            **self._weight_options,
        )

    def cast(self, dtype: Any) -> None:
        super().cast(dtype)
        self._kwargs["dtype"] = np.dtype(dtype).name

    def hybrid_forward(self, F: Any, x: Any, weight: Any) -> Any:
        return F.Embedding(x, weight, name="fwd", **self._kwargs)

    def __repr__(self) -> str:
        return "{}({input_dim} -> {output_dim}, {dtype})".format(type(self).__name__, **self._kwargs)


class Flatten(HybridBlock):
    """Joins all axes but the first."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Flatten(x)

    def __repr__(self) -> str:
        return type(self).__name__


class _Norm(HybridBlock):
    """A normalization followed by a scale `gamma` and a shift `beta`, each learned or fixed."""

    _kwargs: dict[str, Any]

    def _add_affine(self, size: int, scale: bool, gamma_init: Init, center: bool, beta_init: Init) -> None:
        self.gamma = self._vector("gamma", size, gamma_init, learned=scale)
        self.beta = self._vector("beta", size, beta_init, learned=center)

    def _vector(self, name: str, size: int, init: Init, learned: bool) -> Parameter:
        grad_req = "write" if learned else "null"
        return self.params.get(name, grad_req=grad_req, shape=(size,), init=init, allow_deferred_init=True)

    def _printed(self) -> Mapping[str, object]:
        return self._kwargs | {"in_channels": _shape(self.gamma)[0]}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in self._printed().items())})"


class _BatchNorm(_Norm):
    fuse_relu = False

    def __init__(
        self,
        axis: int = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Init = "zeros",
        gamma_initializer: Init = "ones",
        running_mean_initializer: Init = "zeros",
        running_variance_initializer: Init = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {
            "axis": axis,
            "eps": epsilon,
            "momentum": momentum,
            "fix_gamma": not scale,
            "use_global_stats": use_global_stats,
        }
        if in_channels:
            self.in_channels = in_channels
        self._add_affine(in_channels, scale, gamma_initializer, center, beta_initializer)
        self.running_mean = self._vector("running_mean", in_channels, running_mean_initializer, learned=False)
        self.running_var = self._vector("running_var", in_channels, running_variance_initializer, learned=False)

    def _vector(self, name: str, size: int, init: Init, learned: bool) -> Parameter:
        # What is fixed here stays fixed under `collect_params().setattr("grad_req", "write")`.
        grad_req = "write" if learned else "null"
        return self.params.get(
            name, grad_req=grad_req, shape=(size,), init=init, allow_deferred_init=True, differentiable=learned
        )

    def cast(self, dtype: Any) -> None:
        """A float16 network keeps these parameters in float32."""
        super().cast("float32" if np.dtype(dtype) == np.float16 else dtype)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any) -> Any:
        return self._operator(F)(x, gamma, beta, running_mean, running_var, name="fwd", **self._kwargs)

    def _operator(self, F: Any) -> Any:
        return F.contrib.BatchNormWithReLU if self.fuse_relu else F.BatchNorm

    def _printed(self) -> Mapping[str, object]:
        return self._kwargs | {"in_channels": _shape(self.gamma)[0] or None}


class BatchNorm(_BatchNorm):
    """Normalizes each channel along `axis`: by the batch's statistics in training, and else by running ones.

    `momentum` is the share of the running statistics that a training pass keeps.
    """


class BatchNormReLU(_BatchNorm):
    """`BatchNorm` followed by a ReLU."""

    fuse_relu = True


class InstanceNorm(_Norm):
    """Normalizes each channel (along `axis`) of each sample."""

    def __init__(
        self,
        axis: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = False,
        beta_initializer: Init = "zeros",
        gamma_initializer: Init = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"eps": epsilon, "axis": axis, "center": center, "scale": scale}
        self._axis, self._epsilon = axis, epsilon
        self._add_affine(in_channels, scale, gamma_initializer, center, beta_initializer)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        def swap(data: Any) -> Any:
            return data if self._axis == 1 else F.swapaxes(data, 1, self._axis)

        return swap(F.InstanceNorm(swap(x), gamma, beta, eps=self._epsilon, name="fwd"))


class LayerNorm(_Norm):
    """Normalizes along `axis`."""

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Init = "zeros",
        gamma_initializer: Init = "ones",
        in_channels: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._axis, self._epsilon, self._center, self._scale = axis, epsilon, center, scale
        self._kwargs = {"eps": epsilon, "axis": axis, "center": center, "scale": scale}
        self._add_affine(in_channels, scale, gamma_initializer, center, beta_initializer)

    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        return F.LayerNorm(data, gamma, beta, axis=self._axis, eps=self._epsilon)


class RMSNorm(_Norm):
    """Divides by the root of the mean square along `axis`, and scales by `gamma`. Nothing is centred or shifted."""

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-6,
        scale: bool = True,
        gamma_initializer: Init = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"eps": epsilon, "axis": axis, "scale": scale}
        self.gamma = self._vector("gamma", in_channels, gamma_initializer, learned=scale)

    def hybrid_forward(self, F: Any, data: Any, gamma: Any) -> Any:
        return F.contrib.RMSNorm(data, gamma, axis=self._kwargs["axis"], eps=self._kwargs["eps"], name="fwd")


class GroupNorm(_Norm):
    """Normalizes each group of channels of each sample.

    `gamma` and `beta` hold one number a group, as in MXNet 1.9.1. With `per_channel` they hold one a channel, as in
    PyTorch, and `in_channels=0` leaves their length to the first input.
    """

    _per_channel = False  # for pickles that lack the field

    def __init__(
        self,
        num_groups: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Init = "zeros",
        gamma_initializer: Init = "ones",
        prefix: str | None = None,
        params: ParameterDict | None = None,
        *,
        per_channel: bool = False,
        in_channels: int = 0,
    ) -> None:
        in_channels = 0 if in_channels == -1 else in_channels  # unknown, as `mx.np` spells it
        if in_channels and not per_channel:
            raise ValueError("GroupNorm takes in_channels only with per_channel=True; without it, it scales by group")
        if in_channels and (num_groups < 1 or in_channels % num_groups):
            raise ValueError(f"GroupNorm's {in_channels} channels do not divide into {num_groups} groups")
        super().__init__(prefix=prefix, params=params)
        self._per_channel = per_channel
        self._num_groups, self._epsilon, self._center, self._scale = num_groups, epsilon, center, scale
        self._kwargs = {"eps": epsilon, "num_groups": num_groups, "center": center, "scale": scale}
        self._add_affine(in_channels if per_channel else num_groups, scale, gamma_initializer, center, beta_initializer)

    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        operator = F.contrib.GroupNormPerChannel if self._per_channel else F.GroupNorm
        return operator(data, gamma, beta, num_groups=self._num_groups, eps=self._epsilon)

    def _printed(self) -> Mapping[str, object]:
        return {**super()._printed(), "per_channel": True} if self._per_channel else self._kwargs


class Lambda(Block):
    """A function of arrays as a block, or the name of one: in `nd` or, for the arrays of `mx.np`, in `np` or `npx`."""

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix=prefix)
        self._func_name = _function_name(function)
        self._func_impl = functools.partial(_call_eager, function) if isinstance(function, str) else function

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._func_impl(*args, **kwargs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._func_name})"


class HybridLambda(HybridBlock):
    """A function `(F, x, ...)`, or a name as for `Lambda`, as a block."""

    _takes_either_kind = True

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix=prefix)
        self._func_name = _function_name(function)
        self._func = functools.partial(_call_named, function) if isinstance(function, str) else function

    def hybrid_forward(self, F: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        return self._func(F, x, *args, **kwargs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._func_name})"


def _call_named(name: str, F: Any, /, *args: Any, **kwargs: Any) -> Any:
    if hasattr(F, name) and not kinds.holds_numpy(args):
        return getattr(F, name)(*args, **kwargs)
    function = getattr(F.np, name, None) or getattr(F.npx, name, None) or kinds.on_classic_views(getattr(F, name))
    return function(*args, **kwargs)


def _call_eager(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return _call_named(name, ndarray, *args, **kwargs)


def _function_name(function: object) -> str:
    if callable(function):
        return getattr(function, "__name__", type(function).__name__)
    if isinstance(function, str) and any(hasattr(space, function) for space in (ndarray, numpy, numpy_extension)):
        return function
    raise ValueError(f"expected a function or the name of one in nd, np or npx, not {function!r}")


def _shape(parameter: Parameter) -> tuple[int, ...]:
    """A layer's parameters always have a shape, with 0 for what is not known yet, or -1 after `set_np()`."""
    return parameter.shape or ()


def _mapping(weight: Parameter) -> str:
    outputs, inputs, *_ = _shape(weight)
    return f"{inputs or None} -> {outputs}"
