"""Forward pass, loss, backward pass and update as one compiled plan."""

import inspect
import math
import warnings
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

import hybrid_ir as ir
from hybrid import autograd
from hybrid._array.program import Program
from hybrid._base import modes
from hybrid._jit import nesting
from hybrid._jit.cache import MAX_PROGRAMS, WARN_AFTER
from hybrid._jit.recording import Traced, trace_function
from hybrid._ops import Context
from hybrid.gluon.block import Block, HybridBlock
from hybrid.gluon.nn import Sequential
from hybrid.gluon.trainer import Trainer, _stale_gradient
from hybrid.ndarray.ndarray import NDArray, wrap
from hybrid.optimizer._builtin import Layout, is_fusable, working_dtype

_grad_req = attrgetter("_grad_req")


def _spread(value: Any) -> Sequence[Any]:
    return value if isinstance(value, tuple | list) else () if value is None else (value,)


def _leaves(value: Any) -> list[Any]:
    leaves: list[Any] = []
    nesting.flatten(value, leaves)
    return leaves


def _is_traceable(function: object) -> bool:
    """The `forward` of a plain Block may do something new on each call, which a trace would miss."""
    if isinstance(function, Sequential) and type(function).forward is Sequential.forward:
        return all(map(_is_traceable, function._children.values()))
    return isinstance(function, HybridBlock) or not isinstance(function, Block)


def _takes(loss: Callable[..., Any], count: int) -> bool:
    """Whether the loss can be called with so many arguments."""
    weights: dict[str, Any] = {}
    if isinstance(loss, HybridBlock):
        weights = loss._reg_params
        loss, count = loss.hybrid_forward, count + 1
    try:
        inspect.signature(loss.forward if isinstance(loss, Block) else loss).bind(*range(count), **weights)
    except TypeError:
        return False
    return True


class _Plan:
    """The step for one set of input types."""

    def __init__(self, traced: Traced, trainer: Trainer, scaled: bool, gives_gradients: bool) -> None:
        self.traced, self.scaled, self.gives_gradients = traced, scaled, gives_gradients
        self.requests = list(map(_grad_req, trainer._params))
        self.arrays = [parameter.data() for parameter in traced.parameters]
        places = {parameter: at for at, parameter in enumerate(traced.parameters, -len(traced.parameters))}
        wanted = [parameter for parameter in trainer._params if parameter.grad_req != "null"]
        self.unused = [parameter for parameter in wanted if parameter not in places]
        self.trained = [parameter for parameter in wanted if parameter in places]
        self.indices = tuple(trainer._indices[parameter] for parameter in self.trained)
        self.weights = [parameter.data() for parameter in self.trained]
        self.fusable = bool(self.trained) and "add" not in self.requests
        self._inputs = [traced.graph.inputs[places[parameter]] for parameter in self.trained]
        # The program counts its runs here. After Ctrl-C nothing else tells whether it had updated the weights.
        self.steps = wrap(np.zeros(1, "int64"))
        self._layout: Layout | None = None
        self._programs: dict[Layout | None, Program[NDArray]] = {}
        self._program: Program[NDArray] | None = None

    def program(self, layout: Layout | None) -> Program[NDArray]:
        """With a layout, it updates the weights. Without, it writes their gradients, which are its last inputs."""
        if layout is not self._layout or self._program is None:
            if layout not in self._programs:
                self._programs[layout] = self._build(layout)
            self._layout, self._program = layout, self._programs[layout]
        return self._program

    def _build(self, layout: Layout | None) -> Program[NDArray]:
        graph, context = self.traced.graph, Context(training=True)
        inputs = list(graph.inputs)
        if self.traced.draws:
            context.key, context.draws = inputs.pop(0), self.traced.draws
        context.updates = {graph.inputs[at]: value for at, value in graph.updates.items()}
        scale = ir.constant(1.0)
        if self.scaled:
            inputs.append(ir.placeholder((1,), "float64"))
            scale = inputs[-1][0]
        loss = graph.outputs[0]
        seed = scale.astype(loss.dtype).broadcast_to(loss.shape) if self.scaled else ir.full(loss.shape, 1, loss.dtype)
        grads = []
        for weight, grad in zip(self._inputs, ir.gradients([loss], [seed], self._inputs), strict=True):
            grad = (ir.zeros_like(weight) if grad is None else grad).astype(working_dtype(weight.dtype))
            grads.append(grad / scale.astype(grad.dtype) if self.scaled else grad)
        outputs = list(graph.outputs)
        if layout:
            inputs += layout.trace(context, self._inputs, grads)
            inputs.append(steps := ir.placeholder((1,), "int64"))
            context.updates[steps] = steps + 1
            if self.gives_gradients:
                outputs += [grad.astype(weight.dtype) for grad, weight in zip(grads, self._inputs, strict=True)]
        else:
            for parameter, weight, grad in zip(self.trained, self._inputs, grads, strict=True):
                inputs.append(stored := ir.placeholder(*weight.type))
                grad = grad.astype(weight.dtype)
                context.updates[stored] = stored + grad if parameter.grad_req == "add" else grad
        return Program(NDArray, context.graph(inputs, outputs), context.draws, name="TrainStep")


class TrainStep:
    """`step(data, label)` trains `net` on one batch in one compiled plan, and returns the loss of each sample.

    It gives the weights that `loss(net(data), label).backward()` and `trainer.step(len(data))` give. `data` and
    `label` may be tuples of arguments. With `loss=None` the net takes them all and returns its own loss. Where a loss
    returns several arrays, the first is minimised.

    `loss_scale` multiplies the loss before the backward pass and divides the gradients after it; the attribute may
    be changed between steps. `return_outputs` and `return_gradients` make the result a tuple: the loss, the net's
    outputs, and a dict of gradients by parameter name. `ignore_stale_grad` is as in `Trainer.step`.
    """

    def __init__(
        self,
        net: Callable[..., Any],
        loss: Callable[..., Any] | None,
        trainer: Trainer,
        *,
        loss_scale: float = 1.0,
        return_outputs: bool = False,
        return_gradients: bool = False,
        ignore_stale_grad: bool = False,
    ) -> None:
        if not callable(net) or not (loss is None or callable(loss)) or not isinstance(trainer, Trainer):
            given = ", ".join(type(argument).__name__ for argument in (net, loss, trainer))
            raise TypeError(f"TrainStep takes a block, a loss block or None, and a Trainer, not {given}")
        self._net, self._loss, self._trainer = net, loss, trainer
        self.loss_scale = loss_scale
        self._gives_outputs, self._gives_gradients = return_outputs, return_gradients
        self._ignore_stale = ignore_stale_grad
        self._plans: dict[Any, _Plan] = {}
        self._builds = 0

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_plans": {}}

    @property
    def loss_scale(self) -> float:
        return float(self._scale._data[0])

    @loss_scale.setter
    def loss_scale(self, scale: float) -> None:
        if not 0 < scale < math.inf:
            raise ValueError(f"loss_scale must be a positive number, not {scale}")
        self._scale, self._scaled = wrap(np.array([scale], "float64")), scale != 1

    def __call__(self, data: Any, label: Any = None, *, batch_size: float | None = None) -> Any:
        """Take one step. `batch_size` is by default the length of the first array of `data`."""
        if modes.current.recording:
            with autograd.pause():
                return self(data, label, batch_size=batch_size)
        arguments = _spread(data), _spread(label)
        arrays: list[NDArray] = []
        pattern = nesting.flatten(arguments, arrays)
        if not arrays:
            raise TypeError("TrainStep needs at least one NDArray as data")
        batch_size = len(arrays[0]._data) if batch_size is None else batch_size
        key = pattern, self._scaled, *[(array._data.shape, array._data.dtype) for array in arrays]
        trainer, plan = self._trainer, self._plans.get(key)
        if not (plan and plan.traced.is_current() and plan.requests == list(map(_grad_req, trainer._params))):
            if not (_is_traceable(self._net) and _is_traceable(self._loss)):
                return self._run_loop(arguments, batch_size)
            plan = self._add_plan(key, arguments)
        arrays += plan.arrays
        if plan.scaled:
            arrays.append(self._scale)
        if plan.fusable and not trainer._ranks and is_fusable(trainer._optimizer):
            trainer._rescale(batch_size)
            update = trainer._updaters[0]._fused(plan.indices, plan.weights)
            layout, steps = update.advance(), plan.steps._data[0]
            try:
                outputs = plan.program(layout)([*arrays, *update.arrays, plan.steps])
            finally:
                if plan.steps._data[0] == steps:
                    update.retreat()
            grads = outputs[len(plan.traced.graph.outputs) :]
            return self._result(plan.traced.unflatten(outputs), plan.trained, grads)
        outputs = plan.program(None)(arrays + [parameter.grad() for parameter in plan.trained])
        for weight in plan.weights:
            weight._fresh_grad = True
        return self._finish(plan.traced.unflatten(outputs), batch_size)

    def _forward(self, data: Sequence[Any], labels: Sequence[Any]) -> list[Any]:
        """The loss, and the net's outputs if they are wanted."""
        if self._loss is None:
            loss = outputs = self._net(*data, *labels)
        else:
            outputs = self._net(*data)
            several = isinstance(outputs, list | tuple) and not _takes(self._loss, 1 + len(labels))
            loss = self._loss(*(outputs if several else [outputs]), *labels)
        if not _leaves(loss):
            raise TypeError(f"the loss must be an array, not {loss!r:.100}")
        return [loss, outputs] if self._gives_outputs else [loss]

    def _add_plan(self, key: Any, arguments: Sequence[Any]) -> _Plan:
        traced = trace_function(self._forward, arguments, training=True)
        plan = _Plan(traced, self._trainer, self._scaled, self._gives_gradients)
        if plan.unused and not self._ignore_stale:
            raise _stale_gradient(plan.unused[0])
        self._plans = {
            key: old for key, old in list(self._plans.items())[1 - MAX_PROGRAMS :] if old.traced.is_current()
        }
        self._plans[key] = plan
        self._builds += 1
        if self._builds == WARN_AFTER:
            warnings.warn(f"TrainStep has been compiled {WARN_AFTER} times; pad inputs to a few shapes", stacklevel=3)
        return plan

    def _run_loop(self, arguments: Sequence[Any], batch_size: float) -> Any:
        warnings.warn("TrainStep compiles HybridBlocks only, so this Block runs as an ordinary loop", stacklevel=3)
        with autograd.record():
            results = self._forward(*arguments)
        loss = _leaves(results)[0]
        trained = [x for x in self._trainer._params if x._grad and self._scaled]
        for parameter in trained:
            if parameter.grad_req == "add":
                parameter.grad()[:] *= self.loss_scale
        loss.backward(loss.ones_like() * self.loss_scale)
        for parameter in trained:
            if parameter.grad_req == "add" or parameter.data()._fresh_grad:
                parameter.grad()[:] /= self.loss_scale
        return self._finish(results, batch_size)

    def _finish(self, results: list[Any], batch_size: float) -> Any:
        """End a step whose gradients are in the parameters."""
        self._trainer.allreduce_grads()
        wanted = self._trainer._params if self._gives_gradients else []
        reached = [parameter for parameter in wanted if parameter._grad and parameter.data()._fresh_grad]
        grads = [parameter.grad().copy() for parameter in reached]
        self._trainer.update(batch_size, self._ignore_stale)
        return self._result(results, reached, grads)

    def _result(self, results: list[Any], parameters: Sequence[Any], grads: Sequence[NDArray]) -> Any:
        if self._gives_gradients:
            results.append({parameter.name: grad for parameter, grad in zip(parameters, grads, strict=True)})
        return results[0] if len(results) == 1 else tuple(results)
