"""The array type."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from operator import is_
from typing import Any, ClassVar

import numpy as np

from hybrid._array import dlpack, eager, indexing, patching, tape
from hybrid._array.base import UNTRACKED, NDArrayBase
from hybrid._array.calls import Frontend
from hybrid._array.methods import BINARY, Binary
from hybrid._array.rows import no_rows
from hybrid._base import modes
from hybrid._base.context import Context, _is_missing, _resolve, cpu
from hybrid._base.errors import MXNetError
from hybrid._exec import memory
from hybrid._ops import OPERATORS, Operator
from hybrid._ops.getitem import normalize_key
from hybrid_ir import Array, Shape

_modes, _shortcuts = modes.current, eager.shortcuts
# The subclasses of NDArray, by their storage types. They list themselves.
SPARSE_KINDS: dict[str, Any] = {}


def _in_place(name: str) -> Callable[[NDArray, Any], NDArray]:
    def method(self: NDArray, other: Any) -> NDArray:
        self._check_writable()
        return self._adopt(self._binary(BINARY[name], other, False), name)

    return method


class NDArray(NDArrayBase):
    """An array of one dtype, with at least one axis unless `set_np()` is on. Make one with `nd.array` and its kin."""

    @property
    def context(self) -> Context:
        return self._context

    ctx = context

    @property
    def stype(self) -> str:
        """The storage type, which is 'default' for a dense array."""
        return "default"

    @property
    def writable(self) -> bool:
        return self._data.flags.writeable

    @property
    def T(self) -> NDArray:
        """A copy with the axes in reverse order. An array with one axis is returned itself."""
        return self if self.ndim < 2 else super().T

    def __repr__(self) -> str:
        return f"\n{self._data}\n<{type(self).__name__} {'x'.join(map(str, self.shape))} @{self._context}>"

    def __hash__(self) -> int:
        return id(self) // 16

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[NDArray]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        if self.size > 1:
            raise ValueError(f"an array of shape {self.shape} has no single truth value")
        return bool(self._data.any())

    def __float__(self) -> float:
        return float(self.asscalar())

    def __int__(self) -> int:
        return int(self.asscalar())

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._data, self._context, *[type(self)] * self._is_numpy), self._attachment()

    def _attachment(self) -> tuple[NDArrayBase, str, bool] | None:
        producer = self._port[0]
        return (producer.grad, producer.request, producer.fresh) if isinstance(producer, tape.Leaf) else None

    def __setstate__(self, attached: tuple[NDArray, str, bool]) -> None:
        self._port = (tape.Leaf(*attached[:2]), 0)
        self._fresh_grad = attached[2]

    def __copy__(self) -> NDArray:
        return self.detach().copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """A copy, unless `copy` is False."""
        if copy is False:
            return np.asarray(np.from_dlpack(self), dtype, copy=False)
        return self.asnumpy() if dtype is None else self._data.astype(dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return dlpack.export(self, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._data.__dlpack_device__()

    def to_dlpack_for_read(self) -> Any:
        """A DLPack capsule that shares this array's memory."""
        return dlpack.to_dlpack_for_read(self)

    def to_dlpack_for_write(self) -> Any:
        """A DLPack capsule that shares this array's memory, which must be writable."""
        return dlpack.to_dlpack_for_write(self)

    def asscalar(self) -> Any:
        """The only element, as a NumPy scalar."""
        if self.size != 1:
            raise ValueError(f"an array of shape {self.shape} is not a scalar")
        return self._data.flat[0]

    def wait_to_read(self) -> None:
        """Returns at once: every call has finished by the time that it returns."""

    def astype(self, dtype: Any, copy: bool = True, *, name: str | None = None) -> NDArray:  # type: ignore[override]
        """The elements converted to `dtype`. Without `copy`, an array that has that dtype is returned itself."""
        return self if not copy and np.dtype(dtype) == self._data.dtype else super().astype(dtype)

    def tostype(self, stype: str) -> NDArray:
        """A copy with the storage type 'default', 'row_sparse' or 'csr'."""
        if checked_stype(stype) == self.stype:
            return self.copy()
        converted: NDArray = NDArray._frontend.call("cast_storage", self.as_nd_ndarray(), stype=stype)
        return converted

    def copy(self) -> NDArray:
        """A copy, through which gradients flow."""
        return self.copyto(self._context)

    def copyto(self, other: NDArray | Context) -> NDArray:
        """Copy into an array of the same shape, converting the dtype, or into a new array on a context."""
        if isinstance(other, NDArray):
            other._check_writable()
            return other._adopt(self.astype(other.dtype, copy=False), "copyto")
        copy: NDArray = self._frontend.kind(self.asnumpy(), _resolve(other))
        return tape.record_linear("copy", self, copy, lambda seed: seed)

    def as_in_context(self, context: Context) -> NDArray:
        """Itself if it is on `context`, or else a copy there."""
        return self if context == self._context else self.copyto(context)

    # As for any operator, `name` matters only to symbols.

    def reshape(self, *shape: Any, name: str | None = None, **keywords: Any) -> NDArray:
        """A view in another shape, given as a tuple or as separate numbers. See `nd.reshape` for the special codes."""
        if shape:
            keywords["shape"] = shape[0] if len(shape) == 1 else shape
        return self._view(eager.output_shape(OPERATORS["Reshape"], self, keywords))

    def flatten(self, inplace: bool = False, *, name: str | None = None) -> NDArray:
        """All axes after the first joined into one: a copy, or with `inplace` a view."""
        return self._reshaped("Flatten", inplace)

    def expand_dims(self, axis: int, inplace: bool = False, *, name: str | None = None) -> NDArray:
        """With a new axis of length 1: a copy, or with `inplace` a view."""
        return self._reshaped("expand_dims", inplace, axis=axis)

    def squeeze(
        self, axis: int | Sequence[int] | None = None, inplace: bool = False, *, name: str | None = None
    ) -> NDArray:
        """Without the given axes of length 1, or without all of them: a copy, or with `inplace` a view."""
        return self._reshaped("squeeze", inplace, axis=axis)

    def broadcast_like(self, other: Any = None, *arguments: Any, **keywords: Any) -> Any:
        # Only its shape is read, so it must not draw the result onto the tape.
        return super().broadcast_like(other.detach() if isinstance(other, NDArray) else other, *arguments, **keywords)

    def split_v2(self, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Any:
        # In a graph the parts may be unequal, as they are in MXNet's for `np.array_split`.
        if isinstance(indices_or_sections, int | np.integer):
            return self.split(num_outputs=indices_or_sections, axis=axis, squeeze_axis=squeeze_axis)
        return super().split_v2(indices_or_sections, axis, squeeze_axis)

    def _with_rank(self, rank: int) -> NDArray:
        return self._view((1,) * (rank - self.ndim) + self.shape)

    def _reshaped(self, name: str, inplace: bool, **attrs: Any) -> NDArray:
        view = self._view(eager.output_shape(OPERATORS[name], self, attrs))
        return view if inplace else view.copy()

    def _view(self, shape: Shape) -> NDArray:
        view, original = self._beside(self._data.reshape(shape), self._storage), self.shape
        return tape.record_linear("reshape", self, view, lambda seed: seed._view(original))

    def __getitem__(self, key: Any) -> NDArray:
        """NumPy's indexing. The result is a view only if it is one contiguous run picked without index arrays."""
        return indexing.read(self, normalize_key(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        if not indexing.is_being_filled(self):
            self._check_writable()
        indexing.write(self, normalize_key(key), value)

    def slice_assign(self, rhs: Any, begin: Sequence[Any], end: Sequence[Any], step: Sequence[Any]) -> NDArray:
        """Assign to the slice `begin:end:step` of each leading axis, and return this array."""
        self[tuple(map(slice, begin, end, step or [None] * len(begin)))] = rhs
        return self

    def slice_assign_scalar(
        self, value: float, begin: Sequence[Any], end: Sequence[Any], step: Sequence[Any]
    ) -> NDArray:
        """As `slice_assign`, with a number."""
        return self.slice_assign(value, begin, end, step)

    __iadd__, __isub__, __imul__ = _in_place("add"), _in_place("subtract"), _in_place("multiply")
    __itruediv__, __imod__ = _in_place("divide"), _in_place("modulo")

    def _binary(self, binary: Binary, other: Any, reflected: bool) -> Any:
        if type(other) is not NDArray:
            dtype = self._data.dtype
            # With the number as an array, a new number needs no new trace.
            if not _fits_float32(other) or not OPERATORS[binary.arrays].serves_for_numbers or dtype.char not in "fd":
                return super()._binary(binary, other, reflected)
            other = NDArray(np.array([other] if self._data.ndim else other, dtype), self._context)
        inputs = (other, self) if reflected else (self, other)
        left, right = inputs[0]._data, inputs[1]._data
        if program := _shortcuts.get(key := (binary.arrays, left.shape, left.dtype, right.shape, right.dtype)):
            return program(inputs)[0]
        return eager.invoke(NDArray, OPERATORS[binary.arrays], inputs, {}, key)[0]

    def _check_writable(self) -> None:
        if tape.is_recorded(self):
            raise MXNetError(
                "cannot write in place (+=, x[...] =, out=) to an array that autograd is recording; "
                "make a new array (x = x + y), or write under autograd.pause()"
            )

    def _adopt(self, result: NDArray, name: str) -> NDArray:
        """Take the content of `result`, and its place on the tape."""
        target, source = self._data, result.asnumpy() if result._is_sparse else result._data
        if source.shape != target.shape or source.dtype != target.dtype:
            raise MXNetError(
                f"{name}: cannot write a {source.dtype} result of shape {source.shape} "
                f"to a {target.dtype} array of shape {target.shape}"
            )
        with self._storage:
            target[...] = source
        return tape.record_linear(name, result, self, lambda seed: seed)

    @property
    def grad(self) -> NDArray | None:
        """The attached gradient. None if there is none, or its `grad_req` is 'null'."""
        producer = self._port[0]
        grad: NDArray | None = producer.grad if producer.alive else None
        return None if grad is None else grad._as_kind_of(self)

    @property
    def _fresh_grad(self) -> bool:
        """Whether a backward pass has written the gradient since this was last set to False."""
        return self._port[0].fresh

    @_fresh_grad.setter
    def _fresh_grad(self, fresh: bool) -> None:
        if self._port is not UNTRACKED:
            self._port[0].fresh = bool(fresh)

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        """Give this array a gradient of zeros, for backward to 'write' or 'add' to, and cut it from its history.

        With `stype='row_sparse'`, lookups and products with a CSR matrix give it only the rows that they used.
        """
        grad = self._beside(memory.untouched_zeros(self.shape, np.dtype(self.dtype)))
        if checked_stype(stype) != "default":
            grad = SPARSE_KINDS[stype or ""]._over(grad, no_rows())
        self._port = (tape.Leaf(grad, grad_req), 0)

    def detach(self) -> NDArray:
        """A view through which no gradient flows."""
        return self._beside(self._data, self._storage)

    def backward(self, out_grad: NDArray | None = None, retain_graph: bool = False, train_mode: bool = True) -> None:
        """Compute the gradients of the arrays that this one was recorded from. See `autograd.backward`."""
        tape.backward([self], [out_grad], retain_graph, train_mode)


def wrap(array: Array) -> NDArray:
    """Adopt a NumPy array of a supported dtype that nothing else will write. It is copied only if not contiguous."""
    return NDArray(np.asarray(array, order="C") if _modes.np_shape else np.ascontiguousarray(array))


def in_mode(array: NDArray) -> NDArray:
    """As an `np.ndarray` after `set_np()`, for what the library makes from nothing, such as a batch or an image."""
    converted: NDArray = array.as_np_ndarray() if _modes.np_array else array
    return converted


def like_source(array: NDArray, source: object) -> NDArray:
    """Of the kind of the array that it was made from or, if `source` is something else, of the mode's."""
    return array._as_kind_of(source) if isinstance(source, NDArray) else in_mode(array)


def _restore(data: Array, context: Context, kind: type[NDArray] = NDArray) -> NDArray:
    if _is_missing(context):  # it was pickled under `gpu_as_cpu`
        context = cpu(context.device_id)
    # Pickle's out-of-band buffers may be read-only, or still be the memory of the original.
    return kind(data if data.flags.owndata else data.copy(), context)


def _fits_float32(value: Any) -> bool:
    return isinstance(value, (float, int, np.float32)) and abs(float(value)) < 3e38


def checked_stype(stype: str | None, name: str = "stype") -> str:
    if stype not in (None, "default", *SPARSE_KINDS):
        raise MXNetError(f"{name} must be 'default', 'row_sparse' or 'csr', not {stype!r}")
    return stype or "default"


def _invoke(
    kind: type[NDArray],
    definition: Operator,
    inputs: list[Any],
    keywords: dict[str, Any],
    shortcut: eager.Shortcut | None = None,
) -> Any:
    inputs = [array for array in inputs if array is not None]
    keywords.pop("name", None)
    keywords.pop("attr", None)  # both label a symbol's node
    out = keywords.pop("out", None)
    context = _resolve(keywords.pop("ctx", None)) if not inputs or "ctx" in keywords else None
    if out is not None:
        return _invoke_into(out, definition, inputs, keywords)
    if _is_sparse_call(definition, inputs, keywords):
        results = ArrayFrontend.invoke_sparse(definition, inputs, keywords, None)
    else:
        results = eager.invoke(kind, definition, inputs, keywords, shortcut)
    if context is not None:
        for result in results:
            result._context = context
    return results[0] if len(results) == 1 else results


def _is_sparse_call(definition: Operator, inputs: list[NDArray], attrs: dict[str, Any]) -> bool:
    for array in inputs:
        if array._is_sparse:
            return True
    return bool(definition.result_storage) and attrs.get(definition.result_storage) in SPARSE_KINDS


def _invoke_into(out: Any, definition: Operator, inputs: list[NDArray], attrs: dict[str, Any]) -> Any:
    targets = out if isinstance(out, list | tuple) else [out]
    for target in targets:
        if not isinstance(target, NDArray):
            raise TypeError(f"{definition.name}: out must be an NDArray or a list of them, not {type(target).__name__}")
        target._check_writable()
    if not inputs and targets:
        implied = {"shape": targets[0].shape, "dtype": targets[0].dtype}
        attrs = {name: value for name, value in implied.items() if name in definition.kinds} | attrs
    is_in_place = definition.patches and len(targets) == 1 and bool(inputs) and targets[0] is inputs[0]
    if is_in_place and not any(map(tape.is_recorded, inputs)):
        patching.patch(NDArray, definition, inputs, attrs)
        return out
    if _is_sparse_call(definition, inputs, attrs):
        results = ArrayFrontend.invoke_sparse(definition, inputs, attrs, targets[0] if targets else None)
    else:
        results = eager.invoke(NDArray, definition, inputs, attrs)
    if len(results) != len(targets):
        raise MXNetError(f"{definition.name} has {len(results)} output(s), but out has {len(targets)}")
    for target, result in zip(targets, results, strict=True):
        if result is not target:
            target._adopt(result, definition.name)
    return out


def _gives_one_array(operator: Operator, arguments: Sequence[Any]) -> bool:
    """From inputs, so that `out` implies no shape, and all of it new."""
    return operator.outputs == 1 and not operator.patches and bool(arguments) and type(arguments[0]) is NDArray


class ArrayFrontend(Frontend):
    # Given the operator, its inputs, its attributes and `out`. The sparse forms, which need NDArray, set it.
    invoke_sparse: ClassVar[Callable[[Operator, list[NDArray], dict[str, Any], Any], list[NDArray]]]

    def __init__(self, kind: type[NDArray], classic: Frontend | None = None) -> None:
        super().__init__(kind, functools.partial(_invoke, kind), classic)

    def bind(self, operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """A light call that was made before, with its inputs by position, goes straight to its program."""
        if "out" in keywords and type(out := keywords["out"]) is NDArray and _gives_one_array(operator, arguments):
            del keywords["out"]
            out._check_writable()
            return out._adopt(self.bind(operator, arguments, keywords), operator.name)
        kind: Any = self.kind
        arrays = []
        parts = [kind, operator, _modes.training, *keywords.items()]
        for value in arguments:
            if type(value) is kind:
                arrays.append(value)
                value = (kind, value._data.shape, value._data.dtype)
            else:
                value = (value,)
            parts.append(value)
        try:
            program = _shortcuts.get(key := tuple(parts))
        except TypeError:  # an attribute is a list, say
            return super().bind(operator, arguments, keywords)
        if program is None:
            inputs = [array for array in self.inputs_of(operator, arguments, keywords) if array is not None]
            is_by_position = len(inputs) == len(arrays) and all(map(is_, inputs, arrays))
            is_plain = is_by_position and keywords.keys().isdisjoint(("out", "ctx"))
            return _invoke(kind, operator, inputs, keywords, key if is_plain else None)
        if not arrays:
            _resolve(None)  # the result goes to the scope's context, which may name a GPU
        results = program(arrays)
        return results[0] if len(results) == 1 else results


NDArray._frontend = ArrayFrontend(NDArray)
