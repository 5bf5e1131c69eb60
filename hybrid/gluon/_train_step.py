"""Forward pass, loss, backward pass and update as one compiled plan."""

import inspect
import math
import warnings
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

import hybrid_ir as ir
from hybrid import autograd
from hybrid._array.rows import RowGradient
from hybrid._base import modes
from hybrid._exec.versions import Declared, Recipe, axis_name
from hybrid._graph.lower import ForwardPass
from hybrid._jit import nesting
from hybrid._jit.arguments import call_with, split
from hybrid._jit.cache import Builder, Cache, Call, Specialization
from hybrid._jit.dynamic import declared_sizes
from hybrid._jit.histories import Identity
from hybrid._jit.owners import input_aliases, input_names
from hybrid._jit.recording import Recording, Traced, Varying
from hybrid._jit.revision import clock
from hybrid._jit.signature import CallSignature, Key, key_of
from hybrid._ops.values import DependsOnData
from hybrid.base import MXNetError
from hybrid.gluon._step_arguments import loss_first, step_arguments
from hybrid.gluon.block import Block, HybridBlock
from hybrid.gluon.nn import Sequential
from hybrid.gluon.trainer import Trainer, _stale_gradient
from hybrid.ndarray.ndarray import NDArray, wrap
from hybrid.optimizer._builtin import is_fusable
from hybrid.optimizer._clipping import checked_limit, rescale
from hybrid.optimizer._step import CompiledStep, Goal

_grad_req = attrgetter("_grad_req")


def _leaves(value: Any) -> list[Any]:
    leaves: list[Any] = []
    nesting.flatten(value, leaves)
    return leaves


def _is_traceable(function: object) -> bool:
    """The `forward` of a plain Block may do something new on each call, which a trace would miss."""
    if isinstance(function, Sequential) and type(function).forward is Sequential.forward:
        return all(map(_is_traceable, function._children.values()))
    return isinstance(function, HybridBlock) or not isinstance(function, Block)


def _takes(loss: Callable[..., Any], labels: Sequence[Any]) -> bool:
    """Whether the loss can be called with one argument before these."""
    args, kwargs = split(labels)
    count, weights = 1 + len(args), dict[str, Any]()
    if isinstance(loss, HybridBlock) and not loss._traces_forward:
        weights = loss._reg_params
        loss, count = loss.hybrid_forward, count + 1
    try:
        inspect.signature(loss.forward if isinstance(loss, Block) else loss).bind(*range(count), **kwargs, **weights)
    except TypeError:
        return False
    return True


class _Plan(Specialization):
    """One version of the step, with or without a loss scale, and for one `grad_req` of each parameter."""

    def __init__(self, traced: Traced, trainer: Trainer, scaled: bool, gives_gradients: bool) -> None:
        super().__init__(traced.sizes, traced.snapshots)
        self.traced, self.scaled = traced, scaled
        self.arrays = [parameter._copies()[0] for parameter in traced.parameters]
        places = {parameter: at for at, parameter in enumerate(traced.parameters, -len(traced.parameters))}
        wanted = [parameter for parameter in trainer._params if parameter.grad_req != "null"]
        self.unused = [parameter for parameter in wanted if parameter not in places]
        self.trained = [parameter for parameter in wanted if parameter in places]
        self.indices = tuple(trainer._indices[parameter] for parameter in self.trained)
        self.weights = [parameter._copies()[0] for parameter in self.trained]
        self.fusable = bool(self.trained) and "add" not in map(_grad_req, wanted)
        adds = [parameter.grad_req == "add" for parameter in self.trained]
        sparse = [parameter.grad()._rows is not None for parameter in self.trained]
        trained_places = [places[parameter] for parameter in self.trained]
        forward = ForwardPass(traced.graph, traced.draws, traced.graph_at, traced.state)
        self.step = CompiledStep(forward, Goal(1, trained_places, adds, sparse, scaled, gives_gradients), "TrainStep")

    def run_backward(self, arrays: list[NDArray], sizes: Sequence[int]) -> list[NDArray]:
        """Run as far as the gradients, and leave them in the parameters."""
        stored = [parameter.grad() for parameter in self.trained]
        outputs = self.step.program(None)(arrays + [grad for grad in stored if not grad._rows], sizes)
        further = (output._data for output in outputs[len(self.traced.graph.outputs) :])
        for grad, traced, adds in zip(stored, self.step.grads, self.step.goal.adds, strict=True):
            if grad._rows and isinstance(traced, ir.Rows):
                grad._rows.receive(RowGradient(grad.shape, [(next(further), next(further))]), adds)
            elif grad._rows:
                grad._rows.receive(next(further), adds)
        for weight in self.weights:
            weight._fresh_grad = True
        return outputs


class _Builder(Builder[_Plan]):
    label = "TrainStep"

    def __init__(self, step: "TrainStep") -> None:
        self._step = step
        self.dynamic = step._net._dynamic_axes if isinstance(step._net, Block) else None

    def identity(self) -> Identity:
        return Identity.of(self.label, "", None, self._step._trainer._given)

    def naming(self, signature: CallSignature) -> tuple[Sequence[str], Declared]:
        net, shapes, (data, labels) = self._step._net, signature.shapes, signature.pattern
        pattern = nesting.parts_of(data) + (nesting.parts_of(labels) if self._step._loss is None else ())
        count = nesting.count_leaves(pattern)
        names = [*input_names(net, pattern), *(f"label{number}" for number in range(len(shapes) - count))]
        aliases = input_aliases(net, pattern) if self.dynamic else None
        declared = dict(declared_sizes(self.dynamic, names[:count], shapes, aliases))
        # The net's setting cannot name the labels' axes, and a fixed one would pin the size that it has to equal.
        # That may be a product, as with one label for each token of a batch.
        values: set[int] = set()
        for (position, axis), *_ in declared.values():
            values |= {shapes[position][axis] * other for other in (1, *values)}
        for position in range(count, len(shapes)):
            for axis, extent in enumerate(shapes[position]):
                if extent in values:
                    declared[axis_name(names[position], (position, axis), declared)] = [(position, axis)]
        return names, declared

    def build(self, signature: CallSignature, recipe: Recipe) -> _Plan:
        step, varying = self._step, Varying.of(recipe, signature.types)
        recording = step._cache.recording(
            signature, varying is not None, lambda: Recording(signature, None, varying).run(step._forward)
        )
        plan = _Plan(recording.lower(signature, varying), step._trainer, step._scaled, step._gives_gradients)
        if plan.unused and not step._ignore_stale:
            raise _stale_gradient(plan.unused[0])
        return plan


class TrainStep:
    """`step(data, label)` trains `net` on one batch in one compiled plan, and returns the loss of each sample.

    It gives the weights that `loss(net(data), label).backward()` and `trainer.step(len(data))` give. `data` and
    `label` may be tuples of arguments, or dicts of keywords. With `loss=None` the net takes them all and returns its
    own loss. Where a loss returns several arrays, the first is minimised, or the item "loss" of a dict.

    `loss_scale` multiplies the loss before the backward pass and divides the gradients after it; the attribute may
    be changed between steps. `return_outputs` and `return_gradients` make the result a tuple: the loss, the net's
    outputs, and a dict of gradients by parameter name. `ignore_stale_grad` is as in `Trainer.step`.
    `clip_global_norm` is as in `Trainer`, and takes the place of the trainer's own in these steps.
    """

    _max_norm: float | None = None  # a default, which older pickles lack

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
        clip_global_norm: float | None = None,
    ) -> None:
        if not callable(net) or not (loss is None or callable(loss)) or not isinstance(trainer, Trainer):
            given = ", ".join(type(argument).__name__ for argument in (net, loss, trainer))
            raise TypeError(f"TrainStep takes a block, a loss block or None, and a Trainer, not {given}")
        self._net, self._loss, self._trainer = net, loss, trainer
        self.loss_scale, self.clip_global_norm = loss_scale, clip_global_norm
        self._gives_outputs, self._gives_gradients = return_outputs, return_gradients
        self._ignore_stale = ignore_stale_grad
        # With the trainer's histories, a resumed run's numbers do not depend on when its steps are made.
        self._cache: Cache[_Plan] = Cache(trainer._histories)
        self._staged: dict[Key, int] = {}  # calls that have no plan, and the clock's ticks when that was found

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_cache", "_staged")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _staged={}, _cache=Cache(getattr(state["_trainer"], "_histories", None)))

    @property
    def loss_scale(self) -> float:
        return float(self._scale._data[0])

    @loss_scale.setter
    def loss_scale(self, scale: float) -> None:
        if not 0 < scale < math.inf:
            raise ValueError(f"loss_scale must be a positive number, not {scale}")
        self._scale, self._scaled = wrap(np.array([scale], "float64")), scale != 1

    @property
    def clip_global_norm(self) -> float | None:
        """The limit in force: this step's, or else the trainer's."""
        return self._max_norm or self._trainer._max_norm

    @clip_global_norm.setter
    def clip_global_norm(self, max_norm: float | None) -> None:
        self._max_norm = checked_limit(max_norm)

    def __call__(self, data: Any, label: Any = None, *, batch_size: float | None = None) -> Any:
        """Take one step. `batch_size` is by default the length of the first array of `data`."""
        if modes.current.recording:
            with autograd.pause():
                return self(data, label, batch_size=batch_size)
        arguments = step_arguments(self._net, self._loss, data, label)
        arrays: list[NDArray] = []
        pattern = nesting.flatten(arguments, arrays)
        if not arrays:
            raise TypeError("TrainStep needs at least one NDArray as data")
        if batch_size is None:
            if not arrays[0]._data.ndim:
                raise ValueError("TrainStep needs a batch_size, since the first array of the data has no axes")
            batch_size = len(arrays[0]._data)
        trainer = self._trainer
        key, variant = key_of(pattern, arrays, True, True), (self._scaled, tuple(map(_grad_req, trainer._params)))
        if (call := self._cache.get(key, variant)) is None:
            if trainer._has_copies():
                raise MXNetError(
                    "TrainStep takes parameters on one context, which uses every core already; "
                    "call net.collect_params().reset_ctx(mx.cpu()) and give it the whole batch"
                )
            if not (_is_traceable(self._net) and _is_traceable(self._loss)):
                return self._run_loop(arguments, batch_size, "HybridBlocks only, so this Block runs")
            if any(parameter._computes_data for parameter in trainer._params):
                return self._run_loop(arguments, batch_size, "no Parameter that overrides data, so this step runs")
            if (call := self._obtain(key, variant)) is None:
                return self._run_loop(arguments, batch_size, "no step whose shapes depend on data, so this one runs")
        plan = call.program
        arrays += plan.arrays
        if plan.scaled:
            arrays.append(self._scale)
        if plan.fusable and trainer._is_alone and is_fusable(trainer._optimizer):
            trainer._rescale(batch_size)
            update = trainer._updaters[0]._fused(plan.indices, plan.weights)
            max_norm = self.clip_global_norm
            outputs = plan.step.run(arrays, call.sizes, update, max_norm)
            trainer._report(None if max_norm is None else update.settle())
            grads = outputs[len(plan.traced.graph.outputs) :]
            return self._result(plan.traced.unflatten(outputs), plan.trained, grads)
        return self._finish(plan.traced.unflatten(plan.run_backward(arrays, call.sizes)), batch_size)

    def _obtain(self, key: Key, variant: Hashable) -> Call[_Plan] | None:
        """None if the step has a shape that depends on data, as after a boolean mask."""
        family = CallSignature.split(key)[1]
        if self._staged.get(family) != clock.ticks:
            try:
                return self._cache.obtain(key, _Builder(self), variant)
            except DependsOnData:
                self._staged[family] = clock.ticks
        return None

    def _forward(self, data: Sequence[Any], labels: Sequence[Any]) -> list[Any]:
        """The loss, and the net's outputs if they are wanted."""
        if self._loss is None:
            loss = outputs = call_with(self._net, (*data, *labels))
        else:
            outputs = call_with(self._net, data)
            several = isinstance(outputs, list | tuple) and not _takes(self._loss, labels)
            loss = call_with(self._loss, (*(outputs if several else [outputs]), *labels))
        if not _leaves(loss := loss_first(loss)):
            raise TypeError(f"the loss must be an array, not {loss!r:.100}")
        return [loss, outputs] if self._gives_outputs else [loss]

    def _run_loop(self, arguments: Sequence[Any], batch_size: float, reason: str) -> Any:
        warnings.warn(f"TrainStep compiles {reason} as an ordinary loop", stacklevel=3)
        with autograd.record():
            results = self._forward(*arguments)
        loss = _leaves(results)[0]
        trained = [x for x in self._trainer._params if x._grad and self._scaled]
        for parameter in trained:
            if parameter.grad_req == "add":
                rescale(parameter.grad(), self.loss_scale)
        loss.backward(loss._beside(np.ones_like(loss._data)) * self.loss_scale)
        for parameter in trained:
            if parameter.grad_req == "add" or parameter._copies()[0]._fresh_grad:
                rescale(parameter.grad(), 1 / self.loss_scale)
        return self._finish(results, batch_size)

    def _finish(self, results: list[Any], batch_size: float) -> Any:
        """End a step whose gradients are in the parameters."""
        self._trainer.allreduce_grads()
        wanted = self._trainer._params if self._gives_gradients else []
        reached = [parameter for parameter in wanted if parameter._grad and parameter._copies()[0]._fresh_grad]
        grads = [parameter.grad().copy() for parameter in reached]
        self._trainer._update(batch_size, self._ignore_stale, self.clip_global_norm)
        return self._result(results, reached, grads)

    def _result(self, results: list[Any], parameters: Sequence[Any], grads: Sequence[NDArray]) -> Any:
        if self._gives_gradients:
            results.append({x.name: x._of_own_kind(grad) for x, grad in zip(parameters, grads, strict=True)})
        return results[0] if len(results) == 1 else tuple(results)
