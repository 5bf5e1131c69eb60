"""Blocks: layers and models, run as Python or compiled."""

from __future__ import annotations

import copy
import functools
import inspect
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from hybrid import ndarray, symbol
from hybrid._base import modes
from hybrid._base.context import _scopes
from hybrid._base.errors import printable
from hybrid._base.publishing import publish
from hybrid._exec.versions import Choice, Declared, Recipe, digest
from hybrid._formats.files import PathLike
from hybrid._graph import infer
from hybrid._graph.annotations import (
    FIXED_SHAPE,
    MATCHED_AXES,
    check_fixed_shape,
    check_matched_axes,
    declared_dtype,
    declared_shape,
    is_scalar,
    named_axes,
)
from hybrid._graph.nodes import NodeEntry, SymbolNode, depth_first, rebuild, variables
from hybrid._graph.origin import Origin
from hybrid._jit import nesting, tracing
from hybrid._jit.arguments import Formals, GraphInputs, call_with, joined, split
from hybrid._jit.block_program import BlockProgram
from hybrid._jit.cache import Builder, Cache, ticket
from hybrid._jit.dynamic import Dynamic, checked, declared_sizes, sizes_named_by
from hybrid._jit.histories import Identity
from hybrid._jit.op_hook import OpHook
from hybrid._jit.recording import Recording, Traced, Varying
from hybrid._jit.revision import clock
from hybrid._jit.signature import CallSignature, key_of
from hybrid._numpy import kinds
from hybrid._ops.narrow_weights import QUANTIZED, ROUNDED
from hybrid._precision.forms import Form
from hybrid.base import MXNetError
from hybrid.gluon import _export, _narrowing
from hybrid.gluon._block import Block, Hook
from hybrid.gluon._block import HookHandle as HookHandle
from hybrid.gluon._block import indent as _indent
from hybrid.gluon._parameter import Contexts, DeferredInitializationError, Parameter
from hybrid.gluon.parameter import ParameterDict
from hybrid.ndarray.ndarray import NDArray
from hybrid.symbol.symbol import Symbol

__all__ = ["Block", "HybridBlock", "SymbolBlock"]
publish(globals(), "HookHandle")

_modes = modes.current
_ENGINE_HINTS = ("static_alloc", "static_shape", "inline_limit", "forward_bulk_size", "backward_bulk_size")


class _Builder(Builder[BlockProgram]):
    def __init__(self, block: HybridBlock, arguments: Sequence[Any]) -> None:
        self._block, self._arguments = block, arguments
        self.label, self.dynamic = block._label, block._dynamic_axes

    def identity(self) -> Identity:
        blocks = list(self._block._descendants())
        parameters = [parameter for block in blocks for parameter in block._reg_params.values()]
        kind = f"{type(self._block).__name__} {digest([type(block).__name__ for block in blocks])}"
        return Identity.of(kind, self._block.name, self._block._revision, parameters)

    def naming(self, signature: CallSignature) -> tuple[Sequence[str], Declared]:
        formals = self._block._own_formals()
        names, aliases = formals.input_names(signature.pattern), formals.aliases(signature.pattern)
        if self.dynamic is None and (axes := self._block._named_axes):
            return names, sizes_named_by([axes.get(name, {}) for name in names], signature.shapes)
        return names, declared_sizes(self.dynamic, names, signature.shapes, aliases)

    def build(self, signature: CallSignature, recipe: Recipe) -> BlockProgram:
        block, varying = self._block, Varying.of(recipe, signature.types)
        block._apply_own_shape_rule(self._arguments)
        return BlockProgram(block._recording(signature, varying), signature, recipe, varying, block._op_hook, self)


class HybridBlock(Block):
    """A block that can be compiled. Define `hybrid_forward(F, x, ...)`, where `F` is `nd` or, while tracing, `sym`.

    The parameters that are attributes of the block are passed to it by keyword. A block for the arrays of `mx.np` may
    instead define `forward(x, ...)`, which calls `np` and `npx`, and reads its parameters by their `data()`.
    """

    # Whether its `hybrid_forward` only hands its arrays on. Our other layers are written in the classic operators.
    _takes_either_kind = False
    # For each input, the axes to which the block's file gives names.
    _named_axes: Mapping[str, Mapping[int, str]] = MappingProxyType({})

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix=prefix, params=params)
        self._active = False
        self._op_hook: OpHook | None = None
        self._cache: Cache[BlockProgram] = Cache()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        is_ours = cls.__module__.startswith("hybrid.")
        if is_ours and "hybrid_forward" in vars(cls) and not vars(cls).get("_takes_either_kind"):
            cls.hybrid_forward = kinds.on_classic_views(cls.hybrid_forward)  # type: ignore[method-assign]
        has_only_forward = cls._overrides(HybridBlock.forward) and not cls._overrides(HybridBlock.hybrid_forward)
        cls._traces_forward = cls._runs_as_python and has_only_forward

    @classmethod
    def _overrides(cls, method: Callable[..., Any]) -> bool:
        """`use_np` wraps the methods that a class inherits, which does not count."""
        found = getattr(cls, method.__name__)
        return inspect.unwrap(found, stop=lambda function: not hasattr(function, "_sets_mode")) is not method

    def __copy__(self) -> HybridBlock:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _cache=Cache(copy.copy(self._cache.histories)))
        return twin

    def register_child(self, block: Block, name: str | None = None) -> None:
        if isinstance(block, Block) and not isinstance(block, HybridBlock):
            raise ValueError(
                f"the children of a HybridBlock must be HybridBlocks, and {type(block).__name__} is not one; "
                "use HybridSequential for Sequential, or make the parent a Block"
            )
        super().register_child(block, name)

    def hybridize(
        self,
        active: bool = True,
        backend: str | None = None,
        clear: bool = True,
        *,
        dynamic: Dynamic = None,
        **kwargs: Any,
    ) -> None:
        """Compile the block from its next call on or, if not `active`, run it as Python again.

        The first shape gets a program of its own. Once an axis has changed, one more serves every size of it.
        `dynamic={"data": {0: "batch"}}` says so from the start, by the names that `export` gives the inputs or by those
        of `hybrid_forward`'s arguments. `dynamic=False` keeps one program for each shape.

        The old trace is dropped, so changed attributes take effect. `static_alloc`, `static_shape`, the bulk sizes,
        `inline_limit` and `backend="MKLDNN"` are hints for MXNet's engine, with no effect here.
        """
        if backend not in (None, "MKLDNN"):
            raise MXNetError(f"there is no backend {backend!r}; hybrid has its own compiler")
        if unknown := kwargs.keys() - {*_ENGINE_HINTS, "backend_opts"}:
            known = ", ".join(["active", "dynamic", *_ENGINE_HINTS])
            raise TypeError(f"hybridize has no argument {min(unknown)!r}; it takes {known}")
        dynamic = checked(dynamic)
        if clear or bool(active) != self._active or dynamic != self._dynamic_axes:
            self._clear_cached_op()
        self._active = bool(active)
        # The names are those of this block's inputs, and mean nothing to its children.
        super().hybridize(active, **kwargs, **({"dynamic": False} if dynamic is False else {}))
        self._dynamic_axes = dynamic

    def optimize_for(self, x: Any, *args: Any, backend: str | None = None, clear: bool = False, **kwargs: Any) -> None:
        """Hybridize, and trace for these inputs, so that `export` can follow."""
        self.hybridize(True, backend=backend, clear=clear, **{"dynamic": self._dynamic_axes, **kwargs})
        self._cache.obtain(CallSignature.of((x, *args)).key, _Builder(self, (x, *args)))

    def register_op_hook(self, callback: Hook | None, monitor_all: bool = False) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function or None, not {type(callback).__name__}")
        self._op_hook = None if callback is None else OpHook(callback, monitor_all)
        self._clear_cached_op()
        super().register_op_hook(callback, monitor_all)

    def _hybridize_around(self, weights: set[Parameter]) -> bool:
        holds_any = super()._hybridize_around(weights)
        self._active = self._active or holds_any
        return holds_any

    def _owns_narrow_weight(self) -> bool:
        """Only compiled code can keep to a weight's precision, so such a block never runs as Python."""
        for parameter in self._reg_params.values():  # noqa: SIM110 (`any` shows in the time of a call)
            if parameter._precision != "float32":
                return True
        return False

    def _clear_cached_op(self) -> None:
        # The histories stay, or a resumed run's numbers would depend on whether this came before its load.
        self._cache = Cache(self._cache.histories)
        self._revision.advance()

    def cast(self, dtype: Any) -> None:
        self._clear_cached_op()
        super().cast(dtype)

    def infer_shape(self, /, *args: Any, **kwargs: Any) -> None:
        """Complete the shapes of deferred parameters from example inputs, by one trace."""
        signature = CallSignature.of(self._own_formals().bind(args, kwargs))
        with clock.lock:
            recording = Recording(signature, hooks=False)
            try:
                recording.run(self._forward_symbols)
            except tracing.TracingError:
                # Code that can only run eagerly still gets its parameters, if it used them before it stopped.
                recording.infer_shapes(signature)
                if not all(parameter._has_shape for parameter in self._reg_params.values()):
                    raise
            recording.infer_shapes(signature)

    def _apply_own_shape_rule(self, args: Sequence[Any]) -> None:
        """A subclass may override `infer_shape` to say what the operators cannot."""
        overridden = self._overrides(HybridBlock.infer_shape)
        if overridden and not all(parameter._has_shape for parameter in self.collect_params().values()):
            self._infer_shape_from(args)

    def _infer_shape_from(self, arguments: Sequence[Any]) -> None:
        """An override of `infer_shape` need not take the keywords that say nothing of shapes."""
        (args, kwargs), formals = split(arguments), Formals(self.infer_shape, self._label)
        self.infer_shape(*args, **{keyword: value for keyword, value in kwargs.items() if formals.takes(keyword)})

    def infer_type(self, /, *args: Any, **kwargs: Any) -> None:
        """Give each parameter the dtype that these example inputs call for."""
        signature = CallSignature.of(self._own_formals().bind(args, kwargs))
        with clock.lock:
            recording = Recording(signature, hooks=False).run(self._forward_symbols)
        given = {node: dtype for node, (_, dtype) in zip(recording.inputs, signature.types, strict=True)}
        narrow = _narrowing.narrow_variables(recording.heads)
        given |= {node: np.dtype(x.dtype) for node, x in recording.parameters.items() if node.name in narrow}
        found = infer.infer_dtypes(recording.heads, given, declared=False)
        for node, parameter in recording.parameters.items():
            parameter.cast(found.get(NodeEntry(node), np.dtype(parameter.dtype)).type)

    def export(self, path: PathLike, epoch: int = 0, remove_amp_cast: bool = True) -> tuple[str, str]:
        """Write `PATH-symbol.json` and `PATH-0000.params`, which MXNet 1.9.1 loads too, and return their names.

        The block must have been called since `hybridize()`. The inputs are named `data`, or `data0`, `data1`... or, if
        the latest call gave an array by keyword or in a dict, after the arguments and the keys.
        """
        is_users = not inspect.unwrap(type(self).forward).__module__.startswith("hybrid.")
        if is_users and not self._traces_forward:
            warnings.warn(
                f"{self._label} has both forward and hybrid_forward, and export holds only the second. "
                "To export the first, make this block a child of a HybridSequential",
                stacklevel=2,
            )
        with clock.lock:
            signature = self._cache.latest()
            if signature is None:
                raise RuntimeError("there is no graph to export yet: call hybridize(), and then the block on an input")
            signature = signature.in_mode(training=False).as_dense()
            formals = self._own_formals()
            names = formals.input_names(signature.pattern, self._cache.latest_has_keywords())

            def record(at: CallSignature, varying: Varying | None) -> Recording:
                if at is signature and varying is None and names == formals.input_names(signature.pattern):
                    return self._recording(signature)
                return Recording(at, names, varying).run(self._forward_symbols)

            return _export.export(record, signature, os.fspath(path), epoch, remove_amp_cast)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs `hybrid_forward`: on arrays, as a compiled program, or on symbols."""
        if kwargs:
            return self._forward_keywords(args, kwargs)
        if not (len(args) == 1 and type(args[0]) is NDArray):
            if nesting.holds(Symbol, args):
                return self._forward_symbols(*args)
            if not (self._active or self._owns_narrow_weight()):
                return self._forward_arrays(args)
            arrays: Any = []
            key = key_of(nesting.flatten(args, arrays), arrays, _modes.training, _modes.recording)
        elif self._active or self._owns_narrow_weight():
            arrays, data = args, args[0]._data
            key = None, _modes.training, _modes.recording, data.shape, data.dtype
        else:
            return self._forward_arrays(args)
        # `Cache.get` is written out, as is `key_of` for one array: a call of either shows in the time of a small block.
        cache = self._cache
        if cache.ticks != clock.ticks or (call := cache.calls.get(key)) is None:
            call = cache.obtain(key, _Builder(self, args))
        call.called, program = next(ticket), call.program
        outputs = program.run(arrays, call.sizes)
        return outputs[0] if program.pattern is None else nesting.unflatten(program.pattern, iter(outputs))

    def _forward_keywords(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        arguments = self._own_formals().bind(args, kwargs)
        result = HybridBlock.forward(self, *arguments)
        if self._active and nesting.holds(NDArray, kwargs):
            self._cache.note_keywords()
        return result

    def _forward_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
        # On classic arrays such a `forward` runs as Python, as in MXNet 1.9.1, where it may read values.
        is_traced = self._traces_forward and kinds.holds_numpy((args, kwargs))
        return functools.partial(HybridBlock.forward, self) if is_traced else self.forward

    def _own_formals(self) -> Formals:
        if self._traces_forward:
            return Formals(self.forward, self._label)
        return Formals(self.hybrid_forward, self._label, skip=1, weights=self._reg_params)

    def _forward_formals(self) -> Formals:
        return Formals(self.forward, self._label) if self._overrides_forward() else self._own_formals()

    def _overrides_forward(self) -> bool:
        return self._overrides(HybridBlock.forward) or "forward" in vars(self)

    def _recording(self, signature: CallSignature, varying: Varying | None = None) -> Recording:
        names = self._own_formals().input_names(signature.pattern)
        return self._cache.recording(
            signature, varying is not None, lambda: Recording(signature, names, varying).run(self._forward_symbols)
        )

    def _call_is_program(self, arguments: Sequence[Any]) -> bool:
        """False if the block runs as Python, or if a subclass does more in a call than run its program."""
        is_traced = kinds.holds_numpy(arguments) if self._traces_forward else not self._overrides_forward()
        return self._active and is_traced and not self._overrides(Block.__call__)

    def _kept_recording(
        self, signature: CallSignature, varying: Varying | None, arguments: Sequence[Any]
    ) -> Recording | None:
        if not self._call_is_program(arguments):
            return None
        self._apply_own_shape_rule(arguments)
        return self._recording(signature, varying)

    def _kept_version(self, signature: CallSignature, arguments: Sequence[Any]) -> Choice[Traced] | None:
        if not self._call_is_program(arguments):
            return None
        recipe, program, values, missed = self._cache.preview(signature.key, _Builder(self, arguments))
        return Choice(recipe, program.traced, values, missed)

    def _forward_arrays(self, args: Sequence[Any]) -> Any:
        # The first array's context chooses the parameters' copies, and is where new arrays go.
        first = args[0] if args and isinstance(args[0], NDArray) else nesting.first_array(args)
        if (
            first is not None
            and (context := first._context) is not (current := _scopes.stack[-1])
            and context != current
        ):
            with context:
                return self._forward_arrays(args)
        if self._traces_forward:
            if any(parameter._deferred_init for parameter in self._reg_params.values()):
                self._settle(args)
            return call_with(self.forward, args)
        try:
            weights = {key: parameter.data() for key, parameter in self._reg_params.items()}
        except DeferredInitializationError:
            weights = None
        if weights is None:
            self._settle(args)
            weights = {key: parameter.data() for key, parameter in self._reg_params.items()}
        if args and type(args[-1]) is nesting.Keywords:
            return self.hybrid_forward(ndarray, *args[:-1], **(args[-1] | weights))
        return self.hybrid_forward(ndarray, *args, **weights)

    def _settle(self, args: Sequence[Any]) -> None:
        with clock.lock:
            if not all(parameter._has_shape for parameter in self._reg_params.values()):
                self._infer_shape_from(args)
            for parameter in self._reg_params.values():
                parameter._finish_deferred_init()

    def _forward_symbols(self, /, *args: Any, **kwargs: Any) -> Any:
        state = tracing.current
        outer, state.block = state.block, self._label
        try:
            with modes.Setting("in_traced_forward", self._traces_forward):
                return self._build_graph(joined(args, kwargs))
        finally:
            state.block = outer

    def _build_graph(self, arguments: Sequence[Any]) -> Any:
        if self._traces_forward:
            with self.name_scope():
                return call_with(self.forward, arguments)
        args, kwargs = split(arguments)
        weights = {key: parameter.var() for key, parameter in self._reg_params.items()}
        with self.name_scope():
            return self.hybrid_forward(symbol, *args, **{**kwargs, **weights})

    def hybrid_forward(self, F: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        """What the block computes, written with the operators of `F`."""
        raise NotImplementedError(f"{type(self).__name__} does not define hybrid_forward")


class SymbolBlock(HybridBlock):
    """A block that computes the symbols `outputs` from the variables `inputs`. It is always compiled.

    Every other variable becomes a parameter of its name, or is taken from `params`. A call gives the inputs in order,
    or by name as keywords or in a dict.
    """

    _runs_as_python = False

    def __init__(
        self, outputs: Symbol | Sequence[Symbol], inputs: Symbol | Sequence[Symbol], params: ParameterDict | None = None
    ) -> None:
        super().__init__()
        self._prefix, self._params, self._active = "", ParameterDict("", params), True
        results: list[Symbol] = []
        variables: list[Symbol] = []
        single = isinstance(outputs, list | tuple) and len(outputs) == 1
        self._pattern = nesting.flatten(outputs[0] if single else outputs, results)
        nesting.flatten(inputs, variables)
        self._graph = symbol.Group(results)
        if not all(isinstance(variable, Symbol) and variable._entry.node.op is None for variable in variables):
            raise TypeError("the inputs of a SymbolBlock must be variables, made by sym.var")
        self._inputs = [variable._entry.node.name for variable in variables]
        arguments, states = self._graph._variables()
        known = {node.name for node in arguments + states}
        if not known & set(self._inputs) and known.difference(params or ()) and self._inputs:
            names = printable(", ".join(node.name for node in arguments[:5]))
            raise MXNetError(f"the graph has no input {self._inputs[0]!r}; its variables start with {names}")
        declared = {variable.name: declared_dtype(variable._entry.node) for variable in variables}
        given = {node: found for node in arguments if (found := declared.get(node.name)) is not None}
        self._named_axes = {x.name: axes for x in arguments if x.name in self._inputs and (axes := named_axes(x))}
        infer_dtypes = functools.cache(lambda: infer.infer_dtypes(self._graph._heads, given))
        frozen = _narrowing.narrow_variables(self._graph._heads, [QUANTIZED]) | {node.name for node in states}
        rounded = _narrowing.narrow_variables(self._graph._heads, [ROUNDED]) - set(self._inputs)
        for node in arguments + states:
            if node.name not in self._inputs and self.params._get_impl(node.name) is None:
                dtype = infer_dtypes().get(NodeEntry(node), infer.FLOAT32).type
                request, shape = "null" if node.name in frozen else "write", declared_shape(node)
                made = self.params.get(node.name, grad_req=request, shape=shape, dtype=dtype, allow_deferred_init=True)
                if is_scalar(node):
                    made._shape, made._is_scalar = (), True
                if node.name in rounded:
                    _narrowing.install({made: Form("bfloat16")})
        if rounded := {name for name in rounded if self.params[name]._precision == "bfloat16"}:
            self._graph = Symbol(_narrowing.without_rounding(self._graph._heads, rounded))
        common = os.path.commonprefix(list(self.params))  # noqa: RUF071 (names, not paths)
        self._reg_params = {name.removeprefix(common): parameter for name, parameter in self.params.items()}

    @staticmethod
    def imports(
        symbol_file: PathLike,
        input_names: str | Sequence[str],
        param_file: PathLike | None = None,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
    ) -> SymbolBlock:
        """Load what `export` or a Module checkpoint wrote, here or in MXNet. Parameters keep the file's dtypes."""
        names = [input_names] if isinstance(input_names, str) else input_names
        block = SymbolBlock(symbol.load(symbol_file), [symbol.var(name) for name in names])
        if param_file is not None:
            block.params.load(param_file, ctx, allow_missing, ignore_extra, cast_dtype=True, dtype_source="saved")
            _narrowing.require_headroom(block._graph._heads, block.params._params, os.fsdecode(param_file))
        return block

    def __repr__(self) -> str:
        summary = f"{self._graph} : {len(self._inputs)} -> {len(self._graph._heads)}"
        return f"{type(self).__name__}(\n{_indent(summary, 2)}\n)"

    def hybridize(self, active: bool = True, backend: str | None = None, clear: bool = True, **kwargs: Any) -> None:
        super().hybridize(True, backend, clear, **kwargs)

    def cast(self, dtype: Any) -> None:
        """Convert the parameters. Under float16, BatchNorm's stay float32, as those of `nn.BatchNorm` do."""
        for parameter in self.params.values():
            parameter._require_castable(dtype)
        if narrow := _narrowing.narrow_variables(self._graph._heads):
            raise MXNetError(f"{self._label} cannot be cast, since {printable(min(narrow))} is part of a narrow weight")
        nodes = depth_first(self._graph._heads)
        if any(node.op and node.op.reads_values for node in nodes):
            if any(np.dtype(x.dtype).kind == "f" and x.dtype != np.dtype(dtype) for x in self.params.values()):
                raise MXNetError(f"{self._label} cannot be cast to {np.dtype(dtype)}: an ONNX file fixes its dtypes")
            return
        self._clear_cached_op()
        nodes = nodes if np.dtype(dtype) == np.float16 else []
        wide = {entry.node.name for node in nodes if node.op and node.op.float32_weights for entry in node.weights}
        for name, parameter in self.params.items():
            parameter.cast("float32" if name in wide else dtype)

    def reset_ctx(self, ctx: Contexts) -> None:
        self.params.reset_ctx(ctx)

    def export(self, path: PathLike, epoch: int = 0, remove_amp_cast: bool = True) -> tuple[str, str]:
        """As `HybridBlock.export`, with the inputs under their own names. No call need come first."""
        if self._cache.latest() is not None:
            return super().export(path, epoch, remove_amp_cast)
        graph, arrays = self._graph_and_arrays()
        return _export.write_pair(graph, graph.tojson(remove_amp_cast), arrays, os.fspath(path), epoch)

    def _graph_and_arrays(self) -> tuple[Symbol, dict[str, NDArray]]:
        """The graph itself says which weights are narrow."""
        arrays = {name: parameter._merged() for name, parameter in self.collect_params().items()}
        if not self._owns_narrow_weight():
            return self._graph, arrays
        return Symbol(_narrowing.with_narrow_weights(self._graph._heads, self.params._params)), arrays

    def _own_formals(self) -> Formals:
        return GraphInputs(self._inputs, self._label)

    def _build_graph(self, arguments: Sequence[Any]) -> Any:
        leaves: list[Any] = []
        pattern = nesting.flatten(arguments, leaves)
        if not all(isinstance(leaf, Symbol) for leaf in leaves):
            raise tracing.captured_array()
        given = {name: parameter.var() for name, parameter in self.params.items()}
        given.update(zip(self._own_formals().input_names(pattern), leaves, strict=True))
        trace, origin = tracing.current.trace, Origin(self._label)
        if trace:
            marked = (node for node in variables(self._graph._heads) if MATCHED_AXES in node.annotations)
            check_matched_axes({node: given[node.name].shape for node in marked})

        def replace(node: SymbolNode, inputs: list[NodeEntry]) -> Sequence[NodeEntry]:
            if node.op is None:
                if trace and FIXED_SHAPE in node.annotations:
                    check_fixed_shape(node, given[node.name].shape)
                return given[node.name]._heads
            copy = node.copy(inputs)
            copy.origin = origin
            return copy.outputs

        heads = rebuild(self._graph._heads, replace)
        outputs = nesting.unflatten(self._pattern, (Symbol([head]) for head in heads))
        return kinds.as_numpy(outputs) if kinds.holds_numpy(leaves) else outputs
