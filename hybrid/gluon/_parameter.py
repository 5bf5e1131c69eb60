"""One weight of a block: its array, its gradient and how it is initialized."""

import contextlib
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from hybrid import autograd, initializer, ndarray
from hybrid._array.eager import invoke
from hybrid._array.ndarray import SPARSE_KINDS, checked_stype, in_mode
from hybrid._base import modes
from hybrid._graph import annotations
from hybrid._graph.nodes import NodeEntry, SymbolNode
from hybrid._graph.storage import for_storage_type
from hybrid._jit import tracing
from hybrid._jit.revision import Revision, clock
from hybrid._ops.narrow_weights import QUANTIZED, ROUNDED
from hybrid._precision import forms
from hybrid.base import MXNetError
from hybrid.context import Context
from hybrid.gluon._copies import Contexts as Contexts
from hybrid.gluon._copies import Copies, listed_contexts, spread
from hybrid.gluon._copies import DeferredInitializationError as DeferredInitializationError
from hybrid.kvstore._sums import copy_into
from hybrid.ndarray.ndarray import NDArray
from hybrid.symbol.symbol import Symbol
from hybrid_ir import Shape

_modes = modes.current


class MismatchError(MXNetError, AssertionError):
    """Names, shapes or dtypes do not fit. MXNet's programs catch this as an AssertionError."""


def merged_shape(old: Shape | None, new: Shape) -> Shape | None:
    """What both shapes say, where 0 is unknown, or None if they clash."""
    if old is None:
        return new
    if len(old) != len(new) or any(a and b and a != b for a, b in zip(old, new, strict=True)):
        return None
    return tuple(map(max, old, new))


class Parameter(Copies):
    """An array that a block learns. An extent of 0 in `shape` is settled by the first forward pass or by a load.

    `grad_req` is 'write', 'add' or 'null'. `init` overrides the initializer given to `Block.initialize`.
    With `grad_stype='row_sparse'`, lazy optimizers update only the rows that were used.
    """

    # What `hybrid.optimize` made of it. In bfloat16 it keeps its float32 array. A quantized one has only `_parts`.
    _precision = "float32"
    _axes = (0, 0)
    _parts: Mapping[str, "Parameter"] = MappingProxyType({})
    _narrow_value: SymbolNode | None = None
    # Whether it was made or first filled after `set_np()`, so that its array and its variable are those of `mx.np`.
    _is_numpy = False
    # Whether its shape of `()` is that of a 0-d array, and not unknown.
    _is_scalar = False
    _is_listed = True  # in a ParameterDict. Older pickles lack the field
    _is_traced_by_data = False  # so that what an override of `data` computes is part of the graph

    def __init__(
        self,
        name: str,
        grad_req: str = "write",
        shape: int | Sequence[int] | None = None,
        dtype: Any = np.float32,
        lr_mult: float = 1.0,
        wd_mult: float = 1.0,
        init: Any = None,
        allow_deferred_init: bool = False,
        differentiable: bool = True,
        stype: str = "default",
        grad_stype: str = "default",
    ) -> None:
        stype = checked_stype(stype)
        if grad_stype not in ("default", "row_sparse"):
            raise MXNetError(f"grad_stype must be 'default' or 'row_sparse', not {grad_stype!r}")
        self.name, self.lr_mult, self.wd_mult, self.init = name, lr_mult, wd_mult, init
        self._shape = None if shape is None else annotations.checked_shape(shape, name)
        self._is_numpy, self._is_listed = modes.current.np_array, False
        self._is_scalar = modes.current.np_shape and self._shape == ()
        self._dtype = dtype
        self._allow_deferred_init, self._differentiable = allow_deferred_init, differentiable
        self._stype, self._grad_stype = stype, grad_stype
        self._data, self._grad, self._deferred_init = None, None, ()
        self._variable: SymbolNode | None = None
        self._revision = Revision()
        self._precision_revision = Revision()  # which, unlike a new array, changes the graphs that read it
        self._on_initialized: Callable[[Parameter], None] | None = None
        self._grad_req = "null"
        self.grad_req = grad_req

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self._label} (shape={self.shape}, dtype={self.dtype})"

    def __getstate__(self) -> dict[str, Any]:
        used = {"_used_rows": self._used_rows_of_copies()} if self._grad_stype == "row_sparse" else {}
        return {**vars(self), "_variable": None, "_narrow_value": None, "_on_initialized": None, **used}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_precision_revision": Revision(), **state})
        # Earlier releases had one context, and stored no lists.
        used = vars(self).pop("_used_rows", None)
        self._track_rows(self._data or (), used if isinstance(used, list) else [used])
        if self._deferred_init and isinstance(context := self._deferred_init[1], Context):
            self._defer_to([context])

    @property
    def grad_req(self) -> str:
        return "null" if self._parts else self._grad_req

    @grad_req.setter
    def grad_req(self, request: str) -> None:
        if request not in ("write", "add", "null"):
            raise ValueError(f"grad_req of {self._label} must be one of 'write', 'add', 'null', not {request!r}")
        if self._differentiable and request != self._grad_req:
            self._grad_req = request
            if self._data:
                self._attach_grads(self._data)

    @property
    def dtype(self) -> Any:
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self.cast(dtype)

    @property
    def shape(self) -> Shape | None:
        """Setting it can only fill in unknown extents. After `set_np()` those read as -1."""
        if modes.current.np_shape and self._shape and not self._data:
            return tuple(extent or -1 for extent in self._shape)
        return self._shape

    @shape.setter
    def shape(self, shape: Sequence[int]) -> None:
        self._shape = self._fitted(annotations.checked_shape(shape, self.name))

    def _fitted(self, shape: Shape) -> Shape:
        if (merged := merged_shape(self._shape, shape)) is None:
            raise MismatchError(f"the parameter {self._label} has the shape {self._shape}, which {shape} does not fit")
        return merged

    @property
    def _has_shape(self) -> bool:
        return self._is_scalar or bool(self._shape and all(self._shape))

    def initialize(
        self, init: Any = None, ctx: Contexts = None, default_init: Any = None, force_reinit: bool = False
    ) -> None:
        """Fill the array by `init`, else the parameter's own initializer, else `default_init`, else `Uniform()`.

        If `ctx` is a list, each of its contexts gets a copy of the same values.
        """
        if (self._data is not None or self._parts) and not force_reinit:
            warnings.warn(f"{self._label} is initialized already; pass force_reinit=True to do it again", stacklevel=2)
            return
        self._require_array()
        if not self._has_shape and not self._allow_deferred_init:
            raise ValueError(
                f"cannot initialize {self._label}, whose shape {self._shape} is incomplete; "
                "give its shape, or allow_deferred_init=True"
            )
        self._note_mode()
        default_init = initializer.Uniform() if default_init is None else default_init
        init = next(choice for choice in (init, self.init, default_init) if choice is not None)
        if self._has_shape:
            self._draw(init, listed_contexts(ctx), default_init)
        else:
            self._deferred_init = init, listed_contexts(ctx), default_init

    def _note_mode(self) -> None:
        if modes.current.np_array and not self._is_numpy and not self._data:
            self._is_numpy = True
            self._precision_revision.advance()

    def _of_own_kind(self, value: Any) -> Any:
        return value.as_np_ndarray() if self._is_numpy else value.as_nd_ndarray()

    def _finish_deferred_init(self) -> None:
        with clock.lock:
            if self._deferred_init:
                if not self._has_shape:
                    raise DeferredInitializationError(
                        f"the shape of {self._label} is {self._shape}, and the rest does not follow from the inputs; "
                        "give it in full (in_units, in_channels)"
                    )
                self._draw(*self._deferred_init)

    def _defer_to(self, contexts: list[Context]) -> None:
        init, _, default_init = self._deferred_init
        self._deferred_init = init, contexts, default_init

    def _draw(self, init: Any, contexts: Sequence[Context], default_init: Any) -> None:
        assert self._shape is not None
        with autograd.pause():
            first = self._of_own_kind(ndarray.zeros(self._shape, contexts[0], self._dtype)._view(self._shape))
            initializer.create(default_init)(initializer.InitDesc(self.name, {"__init__": init}), first)
        self._adopt(first, *spread(first, contexts[1:]))

    def _adopt(self, *arrays: NDArray, notify: bool = True) -> None:
        """Take an array for each context, which nothing else refers to, in place of the present ones."""
        copies = list(map(self._of_own_kind, arrays))
        if self._stype != "default" and not self._is_numpy:
            kind = SPARSE_KINDS[self._stype]
            copies = [kind._over(x._beside(x._table(), x._storage), np.arange(len(x))) for x in copies]
        if self._data and len(self._data) != len(copies):
            self._precision_revision.advance()  # a layer such as SyncBatchNorm must see that when it is traced
        self._attach_grads(copies)
        self._is_scalar, self._shape = not copies[0].ndim, copies[0].shape
        self._data, self._deferred_init = copies, ()
        self._revision.advance()
        if notify and self._on_initialized:
            self._on_initialized(self)

    def _set_precision(
        self, precision: str, axes: tuple[int, int], parts: Mapping[str, "Parameter"], shape: Shape | None
    ) -> None:
        """With `parts` it drops its array, and takes their `shape`. Without, it keeps whatever array it has."""
        if parts:
            self._shape, self._data, self._grad, self._deferred_init = shape, None, None, ()
        if parts or precision != self._precision:
            self._precision, self._axes, self._parts, self._narrow_value = precision, axes, dict(parts), None
            self._revision.advance()
            self._precision_revision.advance()

    def _require_array(self) -> None:
        if self._parts:
            raise MismatchError(
                f"the parameter {self._label} is {self._precision}, and takes no floats; "
                "give them to the float32 block, and optimize that again"
            )

    def _require_castable(self, dtype: Any) -> None:
        if self._precision != "float32" and np.dtype(dtype) != "float32":
            raise MXNetError(
                f"the parameter {self._label} is {self._precision}, and cannot be cast to {np.dtype(dtype)}; "
                "hybrid.optimize(block, 'float32') gives a block that can"
            )

    def _check_loadable(self, data: NDArray, cast_dtype: bool) -> None:
        self._fitted(data.shape)
        if not data.size and data.shape != self._shape:
            raise MismatchError(f"the parameter {self._label} cannot take an empty array of shape {data.shape}")
        if not cast_dtype and np.dtype(self._dtype) != data.dtype:
            raise MismatchError(
                f"the parameter {self._label} is {np.dtype(self._dtype)}, but the array is {np.dtype(data.dtype)}; "
                "pass cast_dtype=True to convert it"
            )

    def _load_init(
        self, data: NDArray, ctx: Contexts = None, cast_dtype: bool = False, dtype_source: str = "current"
    ) -> None:
        """Take a copy of `data`, whether or not the parameter has been initialized."""
        self._require_array()
        self._check_loadable(data, cast_dtype)
        self._note_mode()
        contexts = listed_contexts(self.list_ctx() if ctx is None and (self._data or self._deferred_init) else ctx)
        if dtype_source == "saved" and np.dtype(self._dtype) != data.dtype:
            self.cast(data.dtype)
        with autograd.pause():
            if self._data:
                if set(contexts) != set(self.list_ctx()):
                    self.reset_ctx(contexts)
                self._data[0][:] = data
                copy_into(self._data[1:], self._data[0])
            else:
                first = ndarray.array(
                    np.asarray(data) if data._is_sparse else data._data, contexts[0], self._dtype
                )._view(data.shape)
                self._adopt(first, *spread(first, contexts[1:]))

    def set_data(self, data: Any) -> None:
        """Copy an array of the parameter's shape into it, on every context."""
        if isinstance(data, Symbol):
            advice = "Return the new value, and call set_data after the block"
            raise tracing.untraceable(f"writing to the parameter {self._label}", advice)
        if (trace := tracing.current.trace) and trace.hooks:
            warnings.warn(
                f"set_data on {self._label} runs only while the hybridized block is traced, not at each call",
                stacklevel=2,
            )
        self._require_array()
        if not self._deferred_init:
            self._copies()
        self._load_init(data if isinstance(data, NDArray) else ndarray.array(data, dtype=self._dtype), cast_dtype=True)

    def data(self, ctx: Context | None = None) -> NDArray:
        """The array itself: writing to it changes the parameter. Of a quantized one, a read-only float32 copy.

        On several contexts it is the copy on `ctx`, by default the current context.
        """
        if _modes.in_traced_forward:
            self._is_traced_by_data = True
            return self.var()  # type: ignore[return-value]
        if ctx is None and (copies := self._data) and len(copies) == 1:
            return copies[0]
        return self._on(ctx, self._copies())

    @property
    def _computes_data(self) -> bool:
        """Whether a program must ask `data` at each call, since a subclass computes it, as for weight dropout."""
        return type(self).data is not Parameter.data and not self._is_traced_by_data

    def _predicted(self) -> NDArray:
        """The value that a prediction reads, for a model that runs without this object."""
        if not self._computes_data:
            return self._merged()
        with autograd.pause():
            return self.data(self._copies()[0]._context)

    def list_data(self) -> list[NDArray]:
        """The array on each context, in the order of `list_ctx`."""
        return [self.data()] if _modes.in_traced_forward else list(self._copies())

    def _copies(self) -> list[NDArray]:
        return self._data or (self._dequantized() if self._parts else super()._copies())

    def _dequantized(self) -> list[NDArray]:
        """One read-only array, under the label of each context that the parts are on."""
        attrs = forms.attributes(self._precision, self._axes, self._parts)
        with autograd.pause():
            (array,) = invoke(NDArray, QUANTIZED, [part._copies()[0] for part in self._parts.values()], attrs)
        array._data.flags.writeable = False
        contexts = next(iter(self._parts.values())).list_ctx()
        return [self._of_own_kind(NDArray(array._data, context, array._storage)) for context in contexts]

    def reset_ctx(self, ctx: Contexts) -> None:
        """Move to a context, or to each of a list. Copies that differ give way to their mean."""
        contexts = listed_contexts(ctx)
        if self._parts:
            for part in self._parts.values():
                part.reset_ctx(contexts)
        elif self._deferred_init:
            self._defer_to(contexts)
        elif not self._data:
            raise ValueError(f"the parameter {self._label} cannot be moved, since it has not been initialized")
        elif contexts != self.list_ctx() or len(contexts) > 1:
            self._adopt(*spread(self._merged(), contexts), notify=False)

    def cast(self, dtype: Any) -> None:
        """Convert the array to `dtype`. Its gradient starts again from zero."""
        annotations.dtype_code(dtype)
        self._require_castable(dtype)
        if self._data and self._data[0].dtype != np.dtype(dtype):
            self._adopt(*(array.detach().astype(dtype) for array in self._data), notify=False)
        self._dtype = dtype

    def var(self) -> Symbol:
        """The variable that stands for this parameter in graphs or, if it is narrow, the float32 value of that."""
        nodes = [parameter._describe() for parameter in self._parts.values() or [self]]
        if self._precision != "float32":
            if self._narrow_value is None:
                attrs = forms.attributes(self._precision, self._axes, self._parts) if self._parts else {}
                operator, name = QUANTIZED if self._parts else ROUNDED, forms.part_name(self.name, "value")
                self._narrow_value = SymbolNode(operator, name, map(NodeEntry, nodes), attrs)
            nodes.append(self._narrow_value)
        if tracing.current.trace:
            tracing.current.trace.nodes += nodes
        variable = Symbol(nodes[-1].outputs)
        is_numpy = self._is_numpy or (modes.current.np_array and not self._data)
        return variable.as_np_ndarray() if is_numpy else variable

    def _describe(self) -> SymbolNode:
        """The variable's node, with its annotations brought up to date."""
        if self._variable is None:
            self._variable = SymbolNode(None, self.name)
            self._variable.owner = weakref.ref(self)
        node = self._variable
        node.name = self.name
        node.annotations = annotations.for_variable(
            self.name, self._shape, self.dtype, self.lr_mult, self.wd_mult, None
        )
        if self._stype != "default":
            node.annotations |= for_storage_type(self._stype)
        if self._is_scalar:
            node.annotations[annotations.EXACT_SHAPE] = "1"
        # An initializer that holds arrays or other objects has no short spelling, and loading needs none.
        with contextlib.suppress(AttributeError, TypeError):
            if not isinstance(getattr(self.init, "value", 0), NDArray | np.ndarray):
                node.annotations |= annotations.for_variable(self.name, None, None, None, None, self.init)
        return node


class Constant(Parameter):
    """A parameter that keeps `value`: it has no gradient, and no initializer overrides it."""

    def __init__(self, name: str, value: Any) -> None:
        self.value = value if isinstance(value, NDArray) else in_mode(ndarray.array(value))
        init = initializer.Constant(self.value)
        super().__init__(name, "null", self.value.shape, self.value.dtype, init=init, differentiable=False)
        self._is_scalar = not self.value.ndim
