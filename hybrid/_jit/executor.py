"""A symbol bound to arrays, and compiled for them."""

from __future__ import annotations

import contextlib
import functools
import operator
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from hybrid._array import autograd, tape
from hybrid._array.ndarray import NDArray
from hybrid._array.program import Program
from hybrid._array.storage import Kept
from hybrid._base.errors import MXNetError
from hybrid._base.stack import user_stacklevel
from hybrid._exec import rng
from hybrid._exec.versions import Declared, Recipe, digest
from hybrid._graph import watching
from hybrid._graph.infer import Solver
from hybrid._graph.lower import ForwardPass, lower_graph, static_graph
from hybrid._graph.nodes import NodeEntry, SymbolNode, depth_first, rebuild, state_among, variables
from hybrid._graph.storage import row_sparse_gradients, storage_types
from hybrid._graph.symbol_base import SymbolBase
from hybrid._jit import nesting
from hybrid._jit.bound_arrays import Arrays, Requests, by_name, fill, plan_copies, requests_by_name, zeros_of
from hybrid._jit.bound_arrays import Named as Named
from hybrid._jit.bound_arrays import allocate as allocate
from hybrid._jit.cache import Builder, Cache, Call, Specialization
from hybrid._jit.histories import Identity
from hybrid._jit.signature import CallSignature, key_of, type_of
from hybrid._jit.tracing import Varying
from hybrid._ops.residents import Residents
from hybrid_ir import Shape, Sizes, replace_extents

MonitorCallback = Callable[[str, NDArray], object]


class _BoundProgram(Specialization):
    """`program` takes the inputs and then the weights. `run` takes the inputs alone."""

    def __init__(self, sizes: Sizes | None, forward: ForwardPass, weights: Sequence[NDArray], name: str) -> None:
        super().__init__(sizes)
        graph, draws, graph_at, state = self.forward = forward
        self.program = Program(NDArray, graph, draws, len(weights), name=name, graph_at=graph_at, state=state)
        self.run = self.program.with_weights(weights)
        self.steps: dict[tuple[str, ...], Any] = {}  # a module's training steps on its graph, by what they train


class _Builder(Builder[_BoundProgram]):
    label = "an executor"

    def __init__(self, executor: Executor) -> None:
        self._heads, self._weights = executor._symbol._heads, executor._arrays[len(executor._inputs) :]
        self._input_names, self._weight_names = executor._input_names, executor._weight_names

    def identity(self) -> Identity:
        operators = [node.op.name for node in depth_first(self._heads) if node.op]
        return Identity(f"Executor {digest(operators)}", shapes=[weight.shape for weight in self._weights])

    def naming(self, signature: CallSignature) -> tuple[Sequence[str], Declared]:
        return self._input_names, {}

    def build(self, signature: CallSignature, recipe: Recipe) -> _BoundProgram:
        heads = _unpacking(self._heads, dict(zip(self._input_names, signature.pattern, strict=True)))
        groups: dict[str, list[SymbolNode]] = {name: [] for name in (*self._input_names, *self._weight_names)}
        for node in variables(heads):
            groups[node.name].append(node)
        sizes, types = Varying.of(recipe, signature.types) or (None, signature.types)
        inputs = list(zip(groups.values(), [*types, *map(type_of, self._weights)], strict=True))
        graph, draws = lower_graph(heads, inputs, signature.training, sizes)
        graph_at = functools.partial(static_graph, heads, inputs, signature.training, sizes) if sizes else None
        forward = ForwardPass(graph, draws, graph_at, state_among(groups.values(), heads))
        return _BoundProgram(sizes, forward, self._weights, self.label)


def _unpacking(heads: Sequence[NodeEntry], patterns: Mapping[str, nesting.Pattern]) -> Sequence[NodeEntry]:
    """The graph that takes its CSR inputs packed."""
    packed = {name: pattern for name, pattern in patterns.items() if isinstance(pattern, nesting.Packed)}

    def replace(node: SymbolNode, inputs: list[NodeEntry]) -> Sequence[NodeEntry]:
        if node.op:
            return node.copy(inputs).outputs
        if node.name not in packed:
            return node.outputs
        return packed[node.name].unpacked(NodeEntry(SymbolNode(None, node.name)))

    return rebuild(heads, replace) if packed else heads


class Executor:
    """Made by `Symbol.bind` and `simple_bind`. It reads its arrays afresh on each `forward`, and refills `outputs`."""

    def __init__(
        self,
        symbol: SymbolBase,
        args: Arrays,
        args_grad: Arrays | None,
        grad_req: Requests,
        aux_states: Arrays | None,
        *,
        _sibling: Executor | None = None,
    ) -> None:
        """It shares the programs of `_sibling`, if that has the same graph and weights."""
        self._symbol = symbol
        names, states = symbol.list_arguments(), symbol.list_auxiliary_states()
        # Older programs give a custom operator's states among the arguments.
        if states and not aux_states and len(args) == len(inputs := symbol.list_inputs()):
            args, args_grad = by_name(args, inputs, "args"), by_name(args_grad or {}, inputs, "args_grad", True)
        aux_states = aux_states or (args if isinstance(args, Mapping) else [])
        arguments, auxiliary = by_name(args, names, "args"), by_name(aux_states, states, "aux_states")
        grads = by_name(args_grad or {}, names, "args_grad", optional=True)
        self._requests = {
            name: x for name, x in requests_by_name(grad_req, names).items() if x != "null" and name in grads
        }
        self.arg_arrays, self.grad_arrays = [arguments[name] for name in names], [grads.get(name) for name in names]
        self.aux_arrays = [auxiliary[name] for name in states]
        # As bound, since a caller may replace the entries of the public dicts and lists.
        self._arguments, self._grads, self._auxiliary = arguments, grads, auxiliary
        # Views, so that attaching gradients leaves the caller's arrays as they are.
        bound = arguments | auxiliary
        self._views = {name: array.detach() for name, array in bound.items()}
        for name, request in self._requests.items():
            autograd.mark_variables(self._views[name], grads[name], request)
        weights = _weight_names(symbol)
        self._input_names = [name for name in self._views if name not in weights]
        self._weight_names = [name for name in self._views if name in weights]
        stypes = storage_types(symbol._heads, {name: array.stype for name, array in bound.items()})
        for name in (name for name, array in bound.items() if array.stype == "row_sparse"):
            if name not in weights and name not in row_sparse_gradients(stypes):
                bound[name]._announce("an executor")  # its operators read every row
            bound[name]._table()  # programs read and write it in place
        self._has_matrices = any(self._views[name].stype == "csr" for name in self._input_names)
        self._gather_inputs()
        self._bound_weights = [arrays.get(name) for name in self._weight_names for arrays in (bound, grads)]
        self._cache: Cache[_BoundProgram] = _sibling._cache if _sibling and self._can_share(_sibling) else Cache()
        self._recorded: list[NDArray] | None = None
        # For a forward pass that was not recorded: what it read, and the random state before it.
        self._unrecorded: tuple[Kept, tuple[int, int]] | None = None
        call = self._call(training=False)
        graph = call.program.program.graph
        # Python code in the graph might not do the same when `backward` runs it again.
        self._repeatable = graph.repeatable
        self._residents = Residents(auxiliary)
        types = replace_extents(tuple(output.type for output in graph.outputs), lambda x: x.at(call.sizes))
        is_numpy = symbol._is_numpy or any(array._is_numpy for array in bound.values())
        context = self._arrays[0].context if self._arrays else None
        self.outputs = [
            zeros_of(kind, context, is_numpy, stypes[head.node])
            for kind, head in zip(types, symbol._heads, strict=True)
        ]
        # By `monitor_all`; the one that the next `forward` will use; and the one that the last did.
        self._watchers: dict[bool, _Watcher] = {}
        self._watcher: _Watcher | None = None
        self._watched_by: _Watcher | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is bound anew, since views of arrays would not stay views."""
        bound = self._symbol, self.arg_dict, self.grad_dict, self._requests, self.aux_dict
        return Executor, bound, {"outputs": self.outputs}

    @functools.cached_property
    def arg_dict(self) -> Named:
        return dict(self._arguments)

    @functools.cached_property
    def grad_dict(self) -> dict[str, NDArray | None]:
        """None for an argument without a gradient."""
        return {name: self._grads.get(name) for name in self._arguments}

    @functools.cached_property
    def aux_dict(self) -> Named:
        return dict(self._auxiliary)

    @property
    def output_dict(self) -> Named:
        return dict(zip(self._symbol.list_outputs(), self.outputs, strict=True))

    def _can_share(self, other: Executor) -> bool:
        """A program holds its weights, and through them the arrays that their gradients go to."""
        if self._symbol is not other._symbol or self._requests != other._requests:
            return False
        return all(map(operator.is_, self._bound_weights, other._bound_weights))

    def _gather_inputs(self) -> None:
        """The arrays that programs take. That of a CSR matrix is packed from its present entries."""
        self._inputs: list[NDArray] = []
        pattern = nesting.flatten([self._views[name] for name in self._input_names], self._inputs)
        self._arrays = [*self._inputs, *(self._views[name] for name in self._weight_names)]
        self._keys = {training: key_of(pattern, self._inputs, training, training) for training in (False, True)}

    def _call(self, training: bool) -> Call[_BoundProgram]:
        key = self._keys[training]
        return self._cache.get(key) or self._cache.obtain(key, _Builder(self))

    def _one_pass(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self._repeatable else self._residents.one_pass()

    def forward(self, is_train: bool = False, **kwargs: Any) -> list[NDArray]:
        """Copy `kwargs` into the arguments of those names, compute `outputs`, and return them."""
        self._take(kwargs)
        watcher = self._watched_by = self._watcher
        return self._give(watcher.forward(bool(is_train)) if watcher else self._run(bool(is_train)))

    def _take(self, arguments: Mapping[str, Any]) -> None:
        copy_arguments = plan_copies([(self.arg_dict, arguments)], allow_extra=False)
        # Only now, so that a refused call leaves the last pass whole, and before the writes, which would copy for it.
        self._recorded = self._unrecorded = None
        copy_arguments()
        if self._has_matrices:
            self._gather_inputs()

    def _give(self, results: Sequence[NDArray]) -> list[NDArray]:
        for output, result in zip(self.outputs, results, strict=True):
            fill(output, result._as_kind_of(output))
        return self.outputs

    def _run(self, training: bool) -> list[NDArray]:
        self._recorded = self._unrecorded = None
        call = self._call(training)
        recording = bool(self._requests and (training or not self._repeatable))
        if self._requests and not recording:
            self._unrecorded = tape.keep(self._arrays), rng.get_state()
        with self._one_pass(), autograd.record(training) if recording else autograd.pause():
            results = call.program.run(self._inputs, call.sizes)
        self._recorded = results if recording else None
        return results

    def backward(self, out_grads: NDArray | Arrays | None = None, is_train: bool = True) -> None:
        """Fill the gradient arrays, for the last `forward`. `out_grads` weigh the outputs, and are ones by default."""
        if not self._requests:
            return
        if isinstance(out_grads, Mapping):
            out_grads = [out_grads[name] for name in self._symbol.list_outputs()]
        given = [out_grads] if isinstance(out_grads, NDArray) else list(out_grads or ())
        self._drop_repeats(given)
        # The last outputs need none if they ignore it, as losses do.
        weights = [*given, *[None] * (len(self.outputs) - len(given))]
        if self._watched_by:
            self._watched_by.backward(weights, is_train)
        else:
            self._differentiate(len(self.outputs), weights, is_train)

    def _drop_repeats(self, given: list[NDArray]) -> None:
        """As in MXNet, a value that is several of the outputs takes only the last gradient that is given for it."""
        heads = self._symbol._heads[: len(given)]
        last = {head: at for at, head in enumerate(heads)}
        for at, head in enumerate(heads):
            if at != last[head]:
                warnings.warn(
                    f"the outputs {at} and {last[head]} are one value, so as in MXNet only the later one's gradient "
                    "counts; to have both summed, make one of them a sym.identity",
                    stacklevel=user_stacklevel(),
                )
                given[at] = zeros_of(type_of(self.outputs[at]), self.outputs[at].context, self.outputs[at]._is_numpy)

    def _differentiate(self, count: int, weights: Sequence[NDArray | None], is_train: bool) -> None:
        """The backward pass from the first `count` outputs."""
        if self._recorded is None:
            self._recorded = self._predict_again()
        with self._one_pass():
            autograd.backward(self._recorded[:count], weights, retain_graph=True, train_mode=is_train)

    def _predict_again(self) -> list[NDArray]:
        """Record the last forward pass, with the same arguments and the same random numbers."""
        kept, state = self._unrecorded or (tape.keep(self._arrays), rng.get_state())
        inputs = tape.restore(NDArray, kept, [array._port for array in self._arrays], self._arrays[0].context)
        call = self._call(training=False)
        with autograd.record(train_mode=False), rng.Stream(*state):
            return call.program.program(inputs, call.sizes)

    def copy_params_from(
        self,
        arg_params: Mapping[str, NDArray],
        aux_params: Mapping[str, NDArray] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        """Copy arrays into those of the same names: all of them or, on an error, none."""
        plan_copies([(self.arg_dict, arg_params), (self.aux_dict, aux_params or {})], allow_extra_params)()

    def reshape(self, partial_shaping: bool = False, allow_up_sizing: bool = False, **kwargs: Shape) -> Executor:
        """An executor for new shapes of some arguments. It shares each array whose shape stays.

        Unless `partial_shaping`, other arguments may not change shape. `allow_up_sizing` is only a hint.
        """
        dtypes = {name: array.dtype for name, array in self._views.items()}
        stypes = {name: array.stype for name, array in self._views.items()}
        fresh = allocate(self._symbol, None, kwargs, dtypes, self._requests, stypes)
        present: list[Mapping[str, NDArray | None]] = [self.arg_dict, self.grad_dict, self.aux_dict]
        for new, old in zip(fresh, present, strict=True):
            for name, array in new.items():
                if (kept := old[name]) is not None and kept.shape == array.shape:
                    new[name] = kept
                elif name not in kwargs and not partial_shaping:
                    raise MXNetError(f"the shape of {name} would change; give it too, or pass partial_shaping=True")
        return Executor(self._symbol, fresh[0], fresh[1], self._requests, fresh[2], _sibling=self)

    def set_monitor_callback(self, callback: MonitorCallback | None, monitor_all: bool = False) -> None:
        """Have `callback(name, array)` see each operator's outputs, and in `backward` the gradients of its inputs.

        With `monitor_all` it sees the inputs too. None takes the callback away.
        """
        if callback is None:
            self._watcher = None
            return
        if monitor_all not in self._watchers:
            self._watchers[monitor_all] = _Watcher(self, callback, monitor_all)
        self._watcher = self._watchers[monitor_all]
        self._watcher.callback = callback

    def get_optimized_symbol(self) -> SymbolBase:
        """The graph as it was bound: the compiler's fusions are no symbols. `hybrid.explain` shows them."""
        return self._symbol

    def debug_str(self) -> str:
        return self._symbol.debug_str()


class _Watcher:
    """A second executor on the same arrays, whose graph also gives out what a monitor's callback is to see."""

    def __init__(self, executor: Executor, callback: MonitorCallback, monitor_all: bool) -> None:
        self.callback, self._count = callback, len(executor.outputs)
        symbol, model = executor._symbol, executor.outputs[0]
        values = list(watching.watched(symbol._heads, monitor_all, with_variables=True))
        self._names = [value.name for value in values]
        solver = Solver()
        solver.give({node: type_of(executor._views[node.name]) for node in variables(symbol._heads)})
        solver.solve(symbol._heads)
        heads, taps = watching.with_taps([*symbol._heads, *watching.as_outputs(values)], executor._requests, solver)
        zeros, self._gradients = (
            {tap.name: zeros_of(tap.type, model.context, model._is_numpy) for tap in taps} for _ in range(2)
        )
        requests = executor._requests | dict.fromkeys(zeros, "write")
        arrays = executor._arguments | zeros, executor._grads | self._gradients
        self._twin = Executor(symbol._beside(heads), *arrays, requests, executor._auxiliary)
        self._twin._residents = executor._residents

    def forward(self, training: bool) -> list[NDArray]:
        self._twin._take({})
        results = self._twin._run(training)
        self._report(zip(self._names, results[self._count :], strict=True))
        return results[: self._count]

    def backward(self, weights: Sequence[NDArray | None], is_train: bool) -> None:
        self._twin._differentiate(self._count, weights, is_train)
        self._report((name, gradient.copy()) for name, gradient in self._gradients.items())

    def _report(self, values: Iterable[tuple[str, NDArray]]) -> None:
        with autograd.pause():
            for name, array in values:
                self.callback(name, array._as_kind_of(self._twin.outputs[0]).detach())


def _weight_names(symbol: SymbolBase) -> set[str]:
    return {entry.node.name for node in depth_first(symbol._heads) for entry in node.weights if entry.node.op is None}
