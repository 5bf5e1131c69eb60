"""A graph as a function of NDArrays: for an eager operator, a hybridized block or an optimizer step alike."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

import hybrid_ir as ir
from hybrid._array import tape
from hybrid._array.base import AnyArray, NDArrayBase, Port
from hybrid._array.binding import Binding, Run
from hybrid._array.rows import RowGradient
from hybrid._array.storage import Kept, Storage
from hybrid._base import modes, timeline
from hybrid._base.context import current_context
from hybrid._base.errors import MXNetError
from hybrid._exec import backends, kernel_times, rng
from hybrid._exec.versions import describe
from hybrid_ir import Array, collector, forks

_modes = modes.current
_STATIC_STAND_INS = 64

Part = TypeVar("Part")


class _Recordable(NamedTuple):
    """The forward and the backward pass, for one choice of the inputs that want gradients."""

    joint: Any
    leading: Sequence[Array]  # what it takes before the inputs
    read: list[int]  # the inputs that the gradients depend on
    by_rows: tuple[int, ...]  # those whose gradients are rows
    losses: Sequence[int]  # the outputs that depend on a loss layer


class _Gradient(NamedTuple):
    """The backward pass as a program that computes the forward pass again, so that it can be differentiated."""

    program: Program[Any]  # it takes the inputs at `used`, counting the key, and then the seeds
    used: list[int]
    presence: ir.Presence


class Program(Generic[AnyArray]):
    """Call it on arrays of exactly the graph's input types, less the random key. The last `weights` seldom change.

    `kind` is NDArray, whose own methods run programs. The inputs at `state`, such as caches, must not overlap.
    A graph with named sizes is called with their values, which must pass the guards. It comes with `graph_at`, which
    builds it for fixed values: the guards are closed by the time that it is differentiated or compiled.
    Executors are built on first use and without a lock, which a fork could leave held: threads that race build twins.
    """

    def __init__(
        self,
        kind: type[AnyArray],
        graph: ir.Graph,
        draws: int = 0,
        weights: int = 0,
        compiled: bool | backends.Backend = True,
        name: str = "a hybridized block",
        graph_at: Callable[[Sequence[int]], ir.Graph] | None = None,
        state: Sequence[int] = (),
        is_operator: bool = False,
    ) -> None:
        self.is_operator = is_operator
        self._timed: dict[Any, Any] = {}  # for the profiler: a twin of each executor
        self.kind, self.graph, self.draws, self.name, self._state = kind, graph, draws, name, state
        if isinstance(compiled, bool):
            compiled = backends.COMPILED if compiled else backends.INTERPRETED
        self._backend = compiled
        self._keys = 1 if draws else 0
        self._updated = [position - self._keys for position in graph.updates]
        # Weights that each run changes would have to be packed for each run.
        changing = any(position >= len(graph.inputs) - weights for position in graph.updates)
        self._weights = 0 if changing else weights
        self._plain: tuple[Any, Sequence[Array]] | None = None
        self._bare: Run | None = None  # the executor, once it is built, if it takes the inputs and nothing else
        self._joints: dict[tuple[tuple[int, ...], tuple[int, ...]], _Recordable] = {}
        self._gradients: dict[tuple[int, ...], _Gradient] = {}
        self._varies = graph_at is not None and ir.sizes_of(graph) is not None
        self._refused: set[Hashable] = set()  # the parts that could not be built for every size

        def static(sizes: tuple[int, ...]) -> Program[AnyArray]:
            assert graph_at
            return Program(kind, graph_at(sizes), draws, weights, compiled, name, state=state, is_operator=is_operator)

        self._static = functools.lru_cache(_STATIC_STAND_INS)(static) if self._varies else static

    @property
    def is_light(self) -> bool:
        return self._backend is backends.LIGHT

    @property
    def executor(self) -> Any:
        """What runs the graph when nothing is recorded."""
        return (self._plain or self._build())[0]

    def __call__(self, inputs: Sequence[AnyArray], sizes: Sequence[int] = (), timed: bool = False) -> list[AnyArray]:
        """`timed` says that the profiler has begun this call's span."""
        if timeline.running and not timed:
            return timeline.timed(self.name, self.is_operator, self, inputs, sizes, True)
        if sizes and not self._varies:
            sizes = ()
        if _modes.recording and self.graph.outputs:
            wanted = tuple([at for at, array in enumerate(inputs) if array._port[0].alive])
            if wanted:
                return self._record(inputs, wanted, sizes, timed)
        if self._bare and not timed:
            # Plain loops, since each comprehension would add a tenth to a small call.
            values, outputs = [], []
            for array in inputs:
                values.append(array._data)
            for result in self._bare(values):
                outputs.append(self.kind(result, inputs[0]._context))
            return outputs
        if not (plain := self._plain or self._attempt(Program._build, sizes)):
            return self._static(tuple(sizes))(inputs, (), timed)
        run, leading = plain
        if timed:
            run = self._timing(run, kernel_times.timed_plain)
        context = inputs[0]._context if inputs else current_context()
        if self._weights:
            run, inputs = self._bound(run, inputs[-self._weights :]), inputs[: -self._weights]
        if self.draws:
            leading = [*leading, rng.reserve(self.draws)]
        if self._updated:
            results = self._update(run, leading, inputs, sizes)
        else:
            values = [*leading, *[array._data for array in inputs]]
            results = run(values, sizes) if sizes else run(values)
        return [self.kind(result, context) for result in results]

    def with_weights(self, weights: Sequence[AnyArray]) -> Callable[..., list[AnyArray]]:
        """A function of the other inputs and the sizes. While no weight changes, their number costs it nothing."""
        weights = list(weights)
        if len(weights) != self._weights or self._backend is backends.COMPILED_FOR_ANY_SCALARS:
            return lambda inputs, sizes=(): self([*inputs, *weights], sizes)
        make, draws, varies, updates = self.kind, self.draws, self._varies, bool(self._updated)
        binding = Binding()

        def call(inputs: Sequence[AnyArray], sizes: Sequence[int] = ()) -> list[AnyArray]:
            nonlocal binding
            if _modes.recording or timeline.running or not inputs:
                return self([*inputs, *weights], sizes)
            run = binding.run
            if run is None:
                if not (self._plain or self._attempt(Program._build, sizes)):
                    return self([*inputs, *weights], sizes)
                binding, run = Binding.of(self.executor, weights)
            first = inputs[0]
            if updates:
                results = self._update(run, [rng.reserve(draws)] if draws else (), inputs, sizes if varies else ())
            else:
                values = [first._data] if len(inputs) == 1 else [array._data for array in inputs]
                if draws:
                    values = [rng.reserve(draws), *values]
                results = run(values, sizes) if varies else run(values)
            if len(results) == 1:
                return [make(results[0], first._context)]
            return [make(result, first._context) for result in results]

        return call

    def _attempt(self, build: Callable[..., Part], sizes: Sequence[int], *arguments: Hashable) -> Part | None:
        """`build(self, *arguments)`, or None if that works only for fixed sizes, so that `_static` must serve."""
        if not self._varies:
            return build(self, *arguments)
        if (build, arguments) in self._refused:
            return None
        try:
            return build(self, *arguments)
        except Exception as error:
            reason = describe(error)
        build(self._static(tuple(sizes)), *arguments)  # which raises if the sizes were not at fault
        self._refused.add((build, arguments))
        message = f"{self.name} is compiled for each shape, as building it for every size raised {reason}"
        warnings.warn(message, stacklevel=1)
        return None

    def _build(self) -> tuple[Any, Sequence[Array]]:
        with collector.paused():
            self._plain = self._backend.plain(self.graph, self._weights)
        executor, leading = self._plain
        if self.graph.inputs and not (leading or self._weights or self.draws or self._updated or self._varies):
            self._bare = executor
        return self._plain

    def _timing(self, executor: Any, make_twin: Callable[..., Any], *arguments: Any) -> Any:
        """The executor, or for a compiled graph its twin that gives the profiler its kernels."""
        if self.is_operator or self._backend is not backends.COMPILED or not timeline.with_graphs:
            return executor
        if executor not in self._timed:
            self._timed[executor] = make_twin(executor, *arguments)
        return self._timed[executor]

    def _timing_joint(self, joint: Any, wanted: tuple[int, ...], by_rows: tuple[int, ...]) -> Any:
        return self._timing(joint, kernel_times.timed_joint, functools.partial(self._differentiated, wanted, by_rows))

    def _bound(self, executor: Any, weights: Sequence[NDArrayBase]) -> Run:
        home = weights[0]._storage
        last: Binding | None = home.binding
        run = last.run if last and last.serves(executor, weights) else None
        if run is None:
            home.binding, run = Binding.of(executor, weights)
        return run

    def _update(
        self, run: Callable[..., Any], leading: Sequence[Array], inputs: Sequence[NDArrayBase], sizes: Sequence[int]
    ) -> Any:
        """Run a graph that writes some of its inputs."""
        values = [array._data for array in inputs]
        storages = [array._storage for array in inputs]
        if len(set(storages)) != len(storages) or any(storage.loans for storage in storages):
            self._separate(values, storages)
        for position in self._updated:
            storages[position].before_write()
        try:
            return run([*leading, *values], sizes) if sizes else run([*leading, *values])
        finally:
            for position in self._updated:
                storages[position].after_write()

    def _separate(self, values: list[Array], storages: Sequence[Storage]) -> None:
        """Replace by a copy each input that overlaps one that will be written."""
        groups: dict[Storage | None, list[int]] = {}
        for position, storage in enumerate(storages):
            groups.setdefault(None if storage.loans else storage, []).append(position)
        for written in self._updated:
            if not values[written].flags.writeable:
                raise MXNetError(f"{self.name} must update its input {written}, which is read-only")
            for other in groups[None if storages[written].loans else storages[written]]:
                if other != written and np.may_share_memory(values[written], values[other]):
                    if written in self._state and other in self._state:
                        raise MXNetError(
                            f"{self.name} updates its inputs {written} and {other} in place, but they share memory; "
                            "give each layer a cache of its own, and each part of a cache an array of its own"
                        )
                    values[other] = values[other].copy()

    @forks.cached_property
    def _tables(self) -> list[int]:
        """The inputs whose gradients can be had as rows."""
        return sorted(self.graph.inputs.index(table) - self._keys for table in ir.lookups_of(self.graph))

    def _differentiated(self, wanted: tuple[int, ...], by_rows: tuple[int, ...]) -> ir.Joint:
        keys = self._keys
        return ir.differentiate(self.graph, [at + keys for at in wanted], by_rows=[at + keys for at in by_rows])

    def _build_joint(self, wanted: tuple[int, ...], by_rows: tuple[int, ...]) -> _Recordable:
        both = self._differentiated(wanted, by_rows)
        read = [at - self._keys for at in both.inputs_read() if at >= self._keys]
        nodes = self.graph.nodes
        after_loss = ir.depending_on(ir.losses_among(nodes), nodes)
        losses = [at for at, output in enumerate(self.graph.outputs) if output in after_loss]
        self._joints[wanted, by_rows] = _Recordable(*self._backend.joint(both), read, by_rows, losses)
        return self._joints[wanted, by_rows]

    def _record(
        self, inputs: Sequence[AnyArray], wanted: tuple[int, ...], sizes: Sequence[int], timed: bool
    ) -> list[AnyArray]:
        key = wanted, tuple([at for at in self._tables if tape.wants_rows(inputs[at])]) if self._tables else ()
        if not (recordable := self._joints.get(key) or self._attempt(Program._build_joint, sizes, *key)):
            return self._static(tuple(sizes))(inputs, (), timed)
        joint, leading, read, _, _ = recordable
        if timed:
            joint = self._timing_joint(joint, *key)
        if self.draws:
            leading = [*leading, rng.reserve(self.draws)]
        kept = tape.keep(inputs, read)
        if self._updated:
            results, saved = self._update(joint.forward, leading, inputs, sizes)
        else:
            results, saved = joint.forward([*leading, *kept.values], sizes)
        outputs = [self.kind(result, inputs[0]._context) for result in results]
        _ProgramEntry(self, wanted, recordable, leading, [array._port for array in inputs], kept, outputs, saved, sizes)
        return outputs

    def _gradient(self, wanted: tuple[int, ...]) -> _Gradient:
        if wanted not in self._gradients:
            joint = ir.differentiate(self.graph, [at + self._keys for at in wanted], final=False)
            inputs, grads = joint.graph.inputs, joint.graph.outputs[joint.outputs :]
            used = joint.inputs_read()
            graph = ir.Graph([*(inputs[at] for at in used), *inputs[joint.inputs :]], grads)
            graph_at = functools.partial(ir.specialize, graph) if self._varies else None
            program = Program(
                self.kind, graph, 0, 0, self._backend, f"{self.name}'s gradient", graph_at, (), self.is_operator
            )
            self._gradients[wanted] = _Gradient(program, used, joint.presence)
        return self._gradients[wanted]


class _ProgramEntry(tape.Entry):
    def __init__(
        self,
        program: Program[Any],
        wanted: tuple[int, ...],
        recordable: _Recordable,
        leading: Sequence[Array],
        ports: list[Port],
        inputs: Kept,
        outputs: Sequence[NDArrayBase],
        saved: Any,
        sizes: Sequence[int],
    ) -> None:
        """`leading` is what the executor took before the inputs: lifted scalars, and then the key."""
        self.program, self.wanted, self.joint, self.by_rows = program, wanted, recordable.joint, recordable.by_rows
        self.leading, self.ports, self.inputs, self.saved, self.sizes = leading, ports, inputs, saved, sizes
        needed = [outputs[at] for at in self.joint.needed_outputs]
        self.results = tape.keep(needed) if needed else None
        if recordable.losses:
            self.losses = {
                at: ir.TensorType(outputs[at]._data.shape, outputs[at]._data.dtype) for at in recordable.losses
            }
        super().__init__(program.name, [ports[at] for at in wanted], outputs)

    def backward(self, seeds: list[Array | None], into: list[Array | None]) -> Sequence[Any]:
        results: list[Array | None] = [None] * self.outputs
        if self.results:
            for at, value in zip(self.joint.needed_outputs, self.results.values, strict=True):
                results[at] = value
        inputs = [*self.leading, *self.inputs.values]
        into = into + [None] * len(self.by_rows)
        arguments, program = (self.saved, inputs, results, seeds, into, self.sizes), self.program
        if timeline.running:
            joint = program._timing_joint(self.joint, self.wanted, self.by_rows)
            grads: list[Any] = timeline.timed(
                f"_backward_{program.name}", program.is_operator, joint.backward, *arguments
            )
        else:
            grads = self.joint.backward(*arguments)
        for table in reversed(self.by_rows):
            at, numbers = self.wanted.index(table), grads.pop()
            grads[at] = RowGradient(self.inputs.values[table].shape, [(numbers, grads[at])])
        return grads

    def recorded_backward(self, seeds: list[NDArrayBase | None]) -> Sequence[NDArrayBase | None]:
        gradient = self.program._attempt(Program._gradient, self.sizes, self.wanted)
        program, used, presence = gradient or self.program._static(tuple(self.sizes))._gradient(self.wanted)
        key = [self.kind(self.leading[-1], self.context)] if self.program.draws else []
        inputs = [*key, *tape.restore(self.kind, self.inputs, self.ports, self.context)]
        values = [None if seed is None else seed._data for seed in seeds]
        filled = [self.kind(value, self.context) for value in presence.seeds(values, self.sizes)]
        filled[: len(seeds)] = [zeros if seed is None else seed for seed, zeros in zip(seeds, filled, strict=False)]
        results = program([*(inputs[at] for at in used), *filled], self.sizes)
        if not results[0]._port[0].alive:
            # The gradient of a linear function is constant, and differentiating it must give zeros, not an error.
            _ConstantEntry(program.name, self.sources, results)
        grads = presence.gradients(results, results[-1]._data)
        if not program.graph.repeatable:
            # Python code that ran again may have drawn other random numbers than it did in the forward pass.
            for grad, exact in zip(grads, self.backward(values, [None] * len(grads)), strict=True):
                if grad is not None:
                    grad._data = np.zeros_like(grad._data) if exact is None else exact.copy()
        return grads


class _ConstantEntry(tape.Entry):
    """Outputs that do not vary with their sources."""

    def recorded_backward(self, seeds: list[NDArrayBase | None]) -> Sequence[NDArrayBase | None]:
        return [None] * len(self.sources)
