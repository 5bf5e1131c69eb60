"""A symbol bound to arrays, and compiled for them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hybrid._array import autograd, creation, tape
from hybrid._array.indexing import exact_array
from hybrid._array.ndarray import NDArray
from hybrid._array.program import Program
from hybrid._array.storage import Kept
from hybrid._base import modes
from hybrid._base.context import Context
from hybrid._base.errors import MXNetError, printable
from hybrid._exec import rng
from hybrid._exec.versions import Declared, Recipe, digest
from hybrid._graph.lower import lower_graph, static_graph
from hybrid._graph.nodes import NodeEntry, SymbolNode, depth_first, state_among, variables
from hybrid._graph.symbol_base import SymbolBase
from hybrid._jit.cache import Builder, Cache, Call, Specialization
from hybrid._jit.histories import Identity
from hybrid._jit.signature import CallSignature, type_of
from hybrid._jit.tracing import Varying
from hybrid_ir import Shape, Sizes, TensorType, replace_extents

Arrays = Sequence[NDArray] | Mapping[str, NDArray]
Requests = str | Sequence[str] | Mapping[str, str]
Named = dict[str, NDArray]


class _BoundProgram(Specialization):
    """`program` takes the inputs and then the weights. `run` takes the inputs alone."""

    def __init__(self, sizes: Sizes | None, program: Program[NDArray], weights: Sequence[NDArray]) -> None:
        super().__init__(sizes)
        self.program, self.run = program, program.with_weights(weights)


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
        groups: dict[str, list[SymbolNode]] = {name: [] for name in (*self._input_names, *self._weight_names)}
        for node in variables(self._heads):
            groups[node.name].append(node)
        sizes, types = Varying.of(recipe, signature.types) or (None, signature.types)
        inputs = list(zip(groups.values(), [*types, *map(type_of, self._weights)], strict=True))
        graph, draws = lower_graph(self._heads, inputs, signature.training, sizes)
        graph_at = functools.partial(static_graph, self._heads, inputs, signature.training, sizes) if sizes else None
        state = state_among(groups.values(), self._heads)
        program = Program(NDArray, graph, draws, len(self._weights), name=self.label, graph_at=graph_at, state=state)
        return _BoundProgram(sizes, program, self._weights)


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
        self.arg_dict = _by_name(args, names, "args")
        self.aux_dict = _by_name(aux_states or [], states, "aux_states")
        grads = _by_name(args_grad or {}, names, "args_grad", optional=True)
        self._requests = {name: x for name, x in _requests(grad_req, names).items() if x != "null" and name in grads}
        self.grad_dict: dict[str, NDArray | None] = {name: grads.get(name) for name in names}
        self.arg_arrays, self.grad_arrays = [self.arg_dict[n] for n in names], [self.grad_dict[n] for n in names]
        self.aux_arrays = [self.aux_dict[name] for name in states]
        # Views, so that attaching gradients leaves the caller's arrays as they are.
        bound = self.arg_dict | self.aux_dict
        self._views = {name: array.detach() for name, array in bound.items()}
        for name, request in self._requests.items():
            autograd.mark_variables(self._views[name], grads[name], request)
        weights = _weight_names(symbol)
        self._input_names = [name for name in self._views if name not in weights]
        self._weight_names = [name for name in self._views if name in weights]
        self._inputs = [self._views[name] for name in self._input_names]
        self._arrays = [*self._inputs, *(self._views[name] for name in self._weight_names)]
        # As bound, since a caller may replace the entries of the public dicts.
        self._bound_weights = [arrays.get(name) for name in self._weight_names for arrays in (bound, grads)]
        signature = CallSignature.of(self._inputs)
        self._keys = {training: signature.in_mode(training).key for training in (False, True)}
        self._cache: Cache[_BoundProgram] = _sibling._cache if _sibling and self._can_share(_sibling) else Cache()
        self._recorded: list[NDArray] | None = None
        # For a forward pass that was not recorded: what it read, and the random state before it.
        self._unrecorded: tuple[Kept, tuple[int, int]] | None = None
        call = self._call(training=False)
        graph = call.program.program.graph
        # Python code in the graph might not do the same when `backward` runs it again.
        self._repeatable = graph.repeatable
        types = replace_extents(tuple(output.type for output in graph.outputs), lambda x: x.at(call.sizes))
        is_numpy = symbol._is_numpy or any(array._is_numpy for array in bound.values())
        self.outputs = [_zeros(kind, None, is_numpy) for kind in types]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is bound anew, since views of arrays would not stay views."""
        bound = self._symbol, self.arg_dict, self.grad_dict, self._requests, self.aux_dict
        return Executor, bound, {"outputs": self.outputs}

    @property
    def output_dict(self) -> Named:
        return dict(zip(self._symbol.list_outputs(), self.outputs, strict=True))

    def _can_share(self, other: Executor) -> bool:
        """A program holds its weights, and through them the arrays that their gradients go to."""
        if self._symbol is not other._symbol or self._requests != other._requests:
            return False
        return all(map(operator.is_, self._bound_weights, other._bound_weights))

    def _call(self, training: bool) -> Call[_BoundProgram]:
        key = self._keys[training]
        return self._cache.get(key) or self._cache.obtain(key, _Builder(self))

    def forward(self, is_train: bool = False, **kwargs: Any) -> list[NDArray]:
        """Copy `kwargs` into the arguments of those names, compute `outputs`, and return them."""
        copy_arguments = _plan_copies([(self.arg_dict, kwargs)], allow_extra=False)
        # Only now, so that a refused call leaves the last pass whole, and before the writes, which would copy for it.
        self._recorded = self._unrecorded = None
        copy_arguments()
        call = self._call(bool(is_train))
        recording = bool(self._requests and (is_train or not self._repeatable))
        if self._requests and not recording:
            self._unrecorded = tape.keep(self._arrays), rng.get_state()
        with autograd.record(bool(is_train)) if recording else autograd.pause():
            results = call.program.run(self._inputs, call.sizes)
        self._recorded = results if recording else None
        with autograd.pause():
            for output, result in zip(self.outputs, results, strict=True):
                output[...] = result._as_kind_of(output)
        return self.outputs

    def backward(self, out_grads: NDArray | Arrays | None = None, is_train: bool = True) -> None:
        """Fill the gradient arrays, for the last `forward`. `out_grads` weigh the outputs, and are ones by default."""
        if not self._requests:
            return
        if self._recorded is None:
            self._recorded = self._predict_again()
        if isinstance(out_grads, Mapping):
            out_grads = [out_grads[name] for name in self._symbol.list_outputs()]
        autograd.backward(self._recorded, out_grads, retain_graph=True, train_mode=is_train)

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
        _plan_copies([(self.arg_dict, arg_params), (self.aux_dict, aux_params or {})], allow_extra_params)()

    def reshape(self, partial_shaping: bool = False, allow_up_sizing: bool = False, **kwargs: Shape) -> Executor:
        """An executor for new shapes of some arguments. It shares each array whose shape stays.

        Unless `partial_shaping`, other arguments may not change shape. `allow_up_sizing` is only a hint.
        """
        dtypes = {name: array.dtype for name, array in self._views.items()}
        fresh = allocate(self._symbol, None, kwargs, dtypes, self._requests)
        present: list[Mapping[str, NDArray | None]] = [self.arg_dict, self.grad_dict, self.aux_dict]
        for new, old in zip(fresh, present, strict=True):
            for name, array in new.items():
                if (kept := old[name]) is not None and kept.shape == array.shape:
                    new[name] = kept
                elif name not in kwargs and not partial_shaping:
                    raise MXNetError(f"the shape of {name} would change; give it too, or pass partial_shaping=True")
        return Executor(self._symbol, fresh[0], fresh[1], self._requests, fresh[2], _sibling=self)

    def debug_str(self) -> str:
        return self._symbol.debug_str()


def _zeros(kind: TensorType, ctx: Context | None, is_numpy: bool) -> NDArray:
    with modes.Setting("np_shape", True):
        array: NDArray = creation.zeros(kind.shape, ctx, kind.dtype)
    return array.as_np_ndarray() if is_numpy else array


def _weight_names(symbol: SymbolBase) -> set[str]:
    return {entry.node.name for node in depth_first(symbol._heads) for entry in node.weights if entry.node.op is None}


def _by_name(arrays: Arrays, names: Sequence[str], what: str, optional: bool = False) -> Named:
    if not isinstance(arrays, Mapping):
        if len(arrays) != len(names):
            raise ValueError(
                f"{what} must hold an array for each of ({printable(', '.join(names))}), but has {len(arrays)}"
            )
        arrays = dict(zip(names, arrays, strict=True))
    for name in names:
        if arrays.get(name) is None and not optional:
            raise ValueError(f"{what} lacks an array for {printable(name)}")
        if not isinstance(arrays.get(name), NDArray | None):
            raise TypeError(f"{what}: {printable(name)} must be an NDArray, not {type(arrays[name]).__name__}")
    return {name: arrays[name] for name in names if arrays.get(name) is not None}


def _requests(given: Requests, names: Sequence[str]) -> dict[str, str]:
    if isinstance(given, Mapping):
        return {name: given.get(name, "null") for name in names}
    return dict.fromkeys(names, given) if isinstance(given, str) else dict(zip(names, given, strict=True))


def _plan_copies(pairs: Sequence[tuple[Named, Mapping[str, Any]]], allow_extra: bool) -> Callable[[], None]:
    """Check every source against the target of its name, and return the function that copies them."""
    copies = []
    for targets, sources in pairs:
        for name, source in sources.items():
            if name in targets:
                if np.shape(source) != targets[name].shape:
                    raise MXNetError(f"{name} has the shape {targets[name].shape}, not {np.shape(source)}")
                target = targets[name]
                copies.append((target, source if isinstance(source, NDArray) else _converted(name, source, target)))
            elif not allow_extra:
                raise ValueError(f"the graph has no array named {name!r}")

    def copy() -> None:
        with autograd.pause():
            for target, source in copies:
                target[...] = source

    return copy


def _converted(name: str, source: Any, like: NDArray) -> Any:
    """`source` as numbers that can be assigned, so that no copy fails after another has been made."""
    values = exact_array(source, like._data.dtype)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"cannot assign {source!r:.100} to {name}")
    return values


def allocate(
    symbol: SymbolBase, ctx: Context | None, shapes: Mapping[str, Shape], dtypes: Mapping[str, Any], grad_req: Requests
) -> tuple[Named, Named, Named]:
    """Zeros for the arguments, for the gradients that are asked for, and for the auxiliary states."""
    solver = symbol._solve((), shapes, {node: np.dtype(dtype) for node, dtype in symbol._match((), dtypes, ()).items()})
    solver.close()

    def zeros(node: SymbolNode) -> Any:
        if (found := solver.type_of(NodeEntry(node))) is None:
            raise MXNetError(f"cannot infer the shape of {node.name} from {dict(shapes)}; give it too")
        return _zeros(found, ctx, symbol._is_numpy)

    arguments, states = symbol._variables()
    requests = _requests(grad_req, symbol.list_arguments())
    wanted = [node for node in arguments if requests[node.name] != "null"]
    args, grads, aux = ({node.name: zeros(node) for node in nodes} for nodes in (arguments, wanted, states))
    return args, grads, aux
