"""Parameters, and dictionaries of them."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any

import numpy as np

from hybrid import initializer, ndarray
from hybrid._base.publishing import publish
from hybrid._formats.files import PathLike
from hybrid._precision.forms import part_name
from hybrid.context import Context
from hybrid.gluon import _loading
from hybrid.gluon._parameter import Constant, Contexts, DeferredInitializationError, MismatchError, Parameter
from hybrid.ndarray.ndarray import NDArray

__all__ = ["Constant", "DeferredInitializationError", "Parameter", "ParameterDict"]
publish(globals(), "MismatchError")


class ParameterDict:
    """Parameters by full name. `get` puts `prefix` before a name, and looks in `shared` before it makes one."""

    def __init__(self, prefix: str = "", shared: ParameterDict | None = None) -> None:
        self._prefix, self._shared = prefix, shared
        self._params: OrderedDict[str, Parameter] = OrderedDict()

    def __repr__(self) -> str:
        lines = "\n".join(f"  {parameter!r}" for parameter in self.values())
        return f"{self._prefix}{' ' if self._prefix else ''}(\n{lines}\n)"

    def __getitem__(self, key: str) -> Parameter:
        return self._params[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __contains__(self, key: object) -> bool:
        return key in self._params

    def items(self) -> ItemsView[str, Parameter]:
        return self._params.items()

    def keys(self) -> KeysView[str]:
        return self._params.keys()

    def values(self) -> ValuesView[Parameter]:
        return self._params.values()

    @property
    def prefix(self) -> str:
        return self._prefix

    def _get_impl(self, name: str) -> Parameter | None:
        if name not in self._params and self._shared is not None and name in self._shared:
            self._params[name] = self._shared[name]
        return self._params.get(name)

    def _add(self, parameter: Parameter) -> Parameter:
        parameter._is_listed = True
        return self._params.setdefault(parameter.name, parameter)

    def get(self, name: str, **kwargs: Any) -> Parameter:
        """The parameter `prefix + name`. It is made from `kwargs`, or if it exists must agree with them."""
        name = self._prefix + name
        parameter = self._get_impl(name)
        if parameter is None:
            if self._shared is not None and part_name(name, "codes") in self._shared:
                raise MismatchError(
                    f"{name} is quantized, so collect_params() holds only its parts; share its layer's own `params`"
                )
            return self._add(Parameter(name, **kwargs))
        for key, value in kwargs.items():
            existing = getattr(parameter, key, None)
            if value is None or (key == "dtype" and np.dtype(value) == existing):
                continue
            if existing is None or key == "shape":
                setattr(parameter, key, value)
            elif value != existing:
                raise MismatchError(f"the parameter {name} exists with {key}={existing!r}, not {value!r}")
        return parameter

    def get_constant(self, name: str, value: Any = None) -> Parameter:
        """The constant `prefix + name`. It is made from `value`, or if it exists must equal it."""
        name = self._prefix + name
        constant = self._get_impl(name)
        if constant is None:
            if value is None:
                raise KeyError(f"there is no constant {name}; give a value to make one")
            return self._add(Constant(name, value))
        if value is not None and not (
            isinstance(constant, Constant) and np.array_equal(constant.value, np.asarray(value, constant.dtype))
        ):
            raise MismatchError(f"{name} exists, and is not a constant with this value")
        return constant

    def update(self, other: ParameterDict | Mapping[str, Parameter]) -> None:
        """Add the parameters of `other`. Two different ones cannot have one name."""
        for name, parameter in other.items():
            if self._params.get(name, parameter) is not parameter:
                raise MismatchError(f"two different parameters are named {name}; give their blocks different prefixes")
        self._params.update(other.items())

    def initialize(
        self, init: Any = None, ctx: Contexts = None, verbose: bool = False, force_reinit: bool = False
    ) -> None:
        """Initialize each parameter, by `init` (`Uniform()` by default) unless it has an initializer of its own."""
        init = initializer.Uniform() if init is None else init
        if verbose:
            init = initializer.create(init)
            init.set_verbosity(verbose=True)
        for parameter in self.values():
            parameter.initialize(None, ctx, init, force_reinit=force_reinit)

    def zero_grad(self) -> None:
        for parameter in self.values():
            parameter.zero_grad()

    def reset_ctx(self, ctx: Contexts) -> None:
        for parameter in self.values():
            parameter.reset_ctx(ctx)

    def list_ctx(self) -> list[Context]:
        return list(dict.fromkeys(context for parameter in self.values() for context in parameter.list_ctx()))

    def setattr(self, name: str, value: Any) -> None:
        """Set an attribute of every parameter: `params.setattr("grad_req", "null")` freezes them."""
        for parameter in self.values():
            setattr(parameter, name, value)

    def save(self, filename: PathLike, strip_prefix: str = "") -> None:
        """Write the arrays under their full names, less `strip_prefix`."""
        for parameter in self.values():
            if not parameter.name.startswith(strip_prefix):
                raise ValueError(f"cannot strip the prefix {strip_prefix!r}: {parameter._label} does not start with it")
        ndarray.save(filename, {p.name.removeprefix(strip_prefix): p._merged() for p in self.values()})

    def load(
        self,
        filename: PathLike,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Read arrays by full name, as `save` and `export` write them. See `load_dict`."""
        arrays = _loading.read_named(filename)
        self.load_dict(arrays, ctx, allow_missing, ignore_extra, restore_prefix, filename, cast_dtype, dtype_source)

    def load_dict(
        self,
        param_dict: Mapping[str, NDArray],
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        filename: PathLike | None = None,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Copy in all of the arrays or, on an error, none. Names lose `arg:` and `aux:`, and gain `restore_prefix`.

        With `cast_dtype`, differing dtypes become the parameter's ('current') or the array's ('saved').
        """
        arrays = {restore_prefix + _loading.bare(name): array for name, array in param_dict.items()}
        _loading.plan_load(
            self._params,
            arrays,
            filename,
            _loading.Options(ctx, allow_missing, ignore_extra, cast_dtype, dtype_source),
            lambda: _loading.advise(list(param_dict), list(self), filename),
        )()
