"""Automatic differentiation of calls on NDArrays. The recording and training modes belong to each thread."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from hybrid._array import tape
from hybrid._array.base import UNTRACKED
from hybrid._array.ndarray import NDArray
from hybrid._array.storage import Kept
from hybrid._base import modes
from hybrid._base.context import Context
from hybrid._base.errors import MXNetError

_Arrays = NDArray | Sequence[NDArray]
_HeadGrads = NDArray | Sequence[NDArray | None] | None


def is_recording() -> bool:
    """Whether calls are being recorded for `backward`."""
    _note_question()
    return modes.current.recording


def is_training() -> bool:
    """Whether layers such as Dropout and BatchNorm behave as in training."""
    _note_question()
    return modes.current.training


def set_recording(is_recording: bool) -> bool:
    """Start or stop recording, and return the previous setting."""
    previous, modes.current.recording = modes.current.recording, bool(is_recording)
    return previous


def set_training(train_mode: bool) -> bool:
    """Choose between training and prediction, and return the previous setting."""
    previous, modes.current.training = modes.current.training, bool(train_mode)
    return previous


def record(train_mode: bool = True) -> AbstractContextManager[None]:
    """A `with` block whose calls are recorded for `backward`."""
    return _scope(True, train_mode)


def pause(train_mode: bool = False) -> AbstractContextManager[None]:
    """A `with` block whose calls are not recorded."""
    return _scope(False, train_mode)


def train_mode() -> AbstractContextManager[None]:
    """A `with` block in training mode. Recording stays as it is."""
    return _scope(None, True)


def predict_mode() -> AbstractContextManager[None]:
    """A `with` block in prediction mode. Recording stays as it is."""
    return _scope(None, False)


def _scope(recording: bool | None, training: bool | None) -> modes.Scope:
    # In `hybrid_forward` it has no effect, as in MXNet. A plain `forward` is written for what it does eagerly.
    if modes.current.in_traced_forward and modes.current.asked is not None:
        raise MXNetError("a hybridized forward has one mode throughout; stop a gradient with x.detach()")
    return modes.Scope(recording, training)


def mark_variables(variables: _Arrays, gradients: _Arrays, grad_reqs: str | Sequence[str] = "write") -> None:
    """As `attach_grad`, with arrays of the caller's to hold the gradients."""
    variables, gradients = _arrays(variables, "variables"), _arrays(gradients, "gradients")
    requests = [grad_reqs] * len(variables) if isinstance(grad_reqs, str) else grad_reqs
    if not len(variables) == len(gradients) == len(requests):
        raise ValueError("mark_variables needs one gradient and one grad_req for each variable")
    for position, (variable, gradient) in enumerate(zip(variables, gradients, strict=True)):
        _check_gradient(gradient, variable.shape, variable.dtype, f"gradient {position}")
        if not gradient.writable:
            raise MXNetError(f"gradient {position} is read-only")
    for variable, leaf in zip(variables, list(map(tape.Leaf, gradients, requests)), strict=True):
        variable._port = (leaf, 0)


def backward(
    heads: _Arrays, head_grads: _HeadGrads = None, retain_graph: bool = False, train_mode: bool = True
) -> None:
    """Fill the `grad` of each array that `heads` were recorded from.

    `head_grads` weigh the elements of the heads, and are ones by default. The record is freed unless `retain_graph` is
    set. The gradient is always that of the forward pass as it ran; `train_mode` is the mode for `Function.backward`.
    """
    heads = _arrays(heads, "heads")
    tape.backward(heads, _head_grads(head_grads, heads), retain_graph, train_mode)


def grad(
    heads: _Arrays,
    variables: _Arrays,
    head_grads: _HeadGrads = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> Any:
    """As `backward`, but return the gradients of `variables` and leave every `grad` alone.

    With `create_graph` they are recorded, so they can be differentiated in turn, and `retain_graph` defaults to True.
    """
    heads = _arrays(heads, "heads")
    retain = create_graph if retain_graph is None else retain_graph
    with modes.Scope(create_graph, train_mode):
        grads = tape.gradients(heads, _head_grads(head_grads, heads), _arrays(variables, "variables"), retain)
    return grads[0] if isinstance(variables, NDArray) else grads


class Function:
    """A computation on NDArrays with a gradient written by hand. Subclass it, and call each instance once."""

    saved_tensors: tuple[Any, ...] = ()
    _used = False

    def forward(self, *inputs: Any) -> Any:
        """Compute one output or a tuple of them. Nothing in here is recorded."""
        raise NotImplementedError

    def backward(self, *output_grads: Any) -> Any:
        """Given a gradient for each output, return one for each input."""
        raise NotImplementedError

    def save_for_backward(self, *args: Any) -> None:
        """Keep values for `backward`, which finds them in `saved_tensors`."""
        self.saved_tensors = args

    def __call__(self, *inputs: NDArray) -> Any:
        name = type(self).__name__
        if self._used:
            raise MXNetError(f"this {name} was called before, and holds that call's saved values; make a new one")
        self._used = True
        with modes.Scope(False, None):
            returned = self.forward(*inputs)
        if not modes.current.recording or not any(map(tape.is_recorded, _arrays(inputs, f"the inputs of {name}"))):
            return returned
        outputs: list[NDArray] = []
        for output in _arrays(returned, f"the results of {name}.forward"):
            # An array that has another role keeps its own place on the tape.
            taken = output._port is not UNTRACKED or any(output is other for other in (*inputs, *outputs))
            outputs.append(output.detach() if taken else output)
        types = [(array.shape, array.dtype) for array in inputs]
        blanks = [(array.shape, array.dtype, array._frontend.kind) for array in outputs]
        context = inputs[0].context
        saved = {at: value for at, value in enumerate(self.saved_tensors) if isinstance(value, NDArray)}
        kept = tape.keep(saved.values())

        def rule(*seeds: NDArray | None) -> list[NDArray]:
            self._restore_saved(saved, kept, context)
            given = [
                kind(np.zeros(shape, dtype), context) if seed is None else seed.copy()._as(kind)
                for seed, (shape, dtype, kind) in zip(seeds, blanks, strict=True)
            ]
            grads = _arrays(self.backward(*given), f"the results of {name}.backward")
            if len(grads) != len(types):
                raise MXNetError(f"{name}.backward returned {len(grads)} gradient(s) for {len(types)} input(s)")
            for position, gradient in enumerate(grads):
                _check_gradient(gradient, *types[position], f"gradient {position} from {name}.backward")
            return [grad.copy() for grad in grads]  # they may be buffers that the next call fills again

        tape.RuleEntry(name, inputs, outputs, rule)
        return outputs[0] if isinstance(returned, NDArray) else tuple(outputs)

    def _restore_saved(self, saved: dict[int, NDArray], kept: Kept, context: Context) -> None:
        """Give `saved_tensors`, at the positions in `saved`, the content that they had in `forward`."""
        arrays = tape.restore(NDArray, kept, [x._port for x in saved.values()], context)
        restored = {at: array._as_kind_of(saved[at]) for at, array in zip(saved, arrays, strict=True)}
        self.saved_tensors = tuple(restored.get(at, value) for at, value in enumerate(self.saved_tensors))


def _note_question() -> None:
    if modes.current.asked is not None:
        modes.current.asked.add("mode")


def _arrays(value: Any, what: str) -> list[NDArray]:
    listed = list(value) if isinstance(value, list | tuple) else [value]
    for item in listed:
        if not isinstance(item, NDArray):
            raise TypeError(f"{what} must be NDArrays, not {type(item).__name__}")
    return listed


def _head_grads(head_grads: Any, heads: Sequence[NDArray]) -> Sequence[NDArray | None]:
    if head_grads is None:
        return [None] * len(heads)
    return head_grads if isinstance(head_grads, list | tuple) else [head_grads]


def _check_gradient(gradient: NDArray, shape: tuple[int, ...], dtype: Any, what: str) -> None:
    if (gradient.shape, gradient.dtype) != (shape, dtype):
        raise MXNetError(
            f"{what} must be {np.dtype(dtype)} of shape {shape}, not {gradient._data.dtype} of shape {gradient.shape}"
        )
