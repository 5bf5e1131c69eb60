"""Blocks: layers and models, run as Python or compiled."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from hybrid import ndarray, symbol
from hybrid._base import modes
from hybrid._base.errors import printable
from hybrid._formats.files import PathLike
from hybrid._graph import infer
from hybrid._graph.annotations import FIXED_SHAPE, check_fixed_shape, declared_dtype, declared_shape
from hybrid._graph.nodes import Entry, Node, depth_first, rebuild
from hybrid._graph.origin import Origin
from hybrid._jit import nesting, tracing
from hybrid._jit.cache import Cache, calls
from hybrid._jit.op_hook import OpHook
from hybrid._jit.recording import Recording, Signature
from hybrid._jit.revision import clock
from hybrid.base import MXNetError
from hybrid.gluon import _export
from hybrid.gluon._block import Block, Hook
from hybrid.gluon._block import indent as _indent
from hybrid.gluon._parameter import Contexts, DeferredInitializationError
from hybrid.gluon.parameter import ParameterDict
from hybrid.ndarray.ndarray import NDArray
from hybrid.symbol.symbol import Symbol

__all__ = ["Block", "HybridBlock", "SymbolBlock"]

_modes = modes.current
_ENGINE_HINTS = ("static_alloc", "static_shape", "inline_limit", "forward_bulk_size", "backward_bulk_size")


class HybridBlock(Block):
    """A block that can be compiled. Define `hybrid_forward(F, x, ...)`, where `F` is `nd` or, while tracing, `sym`.

    The parameters that are attributes of the block are passed to it by keyword.
    """

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix=prefix, params=params)
        self._active = False
        self._op_hook: OpHook | None = None
        self._cache = Cache()

    def __copy__(self) -> HybridBlock:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _cache=Cache())
        return twin

    def register_child(self, block: Block, name: str | None = None) -> None:
        if isinstance(block, Block) and not isinstance(block, HybridBlock):
            raise ValueError(
                f"the children of a HybridBlock must be HybridBlocks, and {type(block).__name__} is not one; "
                "use HybridSequential for Sequential, or make the parent a Block"
            )
        super().register_child(block, name)

    def hybridize(self, active: bool = True, backend: str | None = None, clear: bool = True, **kwargs: Any) -> None:
        """Compile the block from its next call on or, if not `active`, run it as Python again.

        The old trace is dropped, so changed attributes take effect. `static_alloc`, `static_shape`, the bulk sizes,
        `inline_limit` and `backend="MKLDNN"` are hints for MXNet's engine, with no effect here.
        """
        if backend not in (None, "MKLDNN"):
            raise MXNetError(f"there is no backend {backend!r}; hybrid has its own compiler")
        if unknown := kwargs.keys() - {*_ENGINE_HINTS, "backend_opts"}:
            raise TypeError(f"hybridize has no argument {min(unknown)!r}; it takes active, {', '.join(_ENGINE_HINTS)}")
        if clear or bool(active) != self._active:
            self._clear_cached_op()
        self._active = bool(active)
        super().hybridize(active, **kwargs)

    def optimize_for(self, x: Any, *args: Any, backend: str | None = None, clear: bool = False, **kwargs: Any) -> None:
        """Hybridize, and trace for these inputs, so that `export` can follow."""
        self.hybridize(True, backend=backend, clear=clear, **kwargs)
        self._cache.find(self, Signature.of((x, *args)), (x, *args))

    def register_op_hook(self, callback: Hook | None, monitor_all: bool = False) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function or None, not {type(callback).__name__}")
        self._op_hook = None if callback is None else OpHook(callback, monitor_all)
        self._clear_cached_op()
        super().register_op_hook(callback, monitor_all)

    def _clear_cached_op(self) -> None:
        self._cache = Cache()
        self._revision.advance()

    def cast(self, dtype: Any) -> None:
        self._clear_cached_op()
        super().cast(dtype)

    def infer_shape(self, *args: Any) -> None:
        """Complete the shapes of deferred parameters from example inputs, by one trace."""
        signature = Signature.of(args)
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
        overridden = type(self).infer_shape is not HybridBlock.infer_shape
        if overridden and not all(parameter._has_shape for parameter in self.collect_params().values()):
            self.infer_shape(*args)

    def infer_type(self, *args: Any) -> None:
        """Give each parameter the dtype that these example inputs call for."""
        signature = Signature.of(args)
        with clock.lock:
            recording = Recording(signature, hooks=False).run(self._forward_symbols)
        given = {node: dtype for node, (_, dtype) in zip(recording.inputs, signature.types, strict=True)}
        found = infer.infer_dtypes(recording.heads, given, declared=False)
        for node, parameter in recording.parameters.items():
            parameter.cast(found.get(Entry(node), np.dtype(parameter.dtype)).type)

    def export(self, path: PathLike, epoch: int = 0, remove_amp_cast: bool = True) -> tuple[str, str]:
        """Write `PATH-symbol.json` and `PATH-0000.params`, which MXNet 1.9.1 loads too, and return their names.

        The block must have been called since `hybridize()`. The inputs are named `data`, or `data0`, `data1`...
        """
        with clock.lock:
            signature = self._cache.latest()
            if signature is None:
                raise RuntimeError("there is no graph to export yet: call hybridize(), and then the block on an input")
            signature = signature._replace(training=False, recording=False)
            recording = self._cache.recording(self, signature)
            return _export.export(recording, signature, os.fspath(path), epoch, remove_amp_cast)

    def forward(self, *args: Any) -> Any:
        """Runs `hybrid_forward`: on arrays, as a compiled program, or on symbols."""
        if not (len(args) == 1 and type(args[0]) is NDArray):
            if nesting.holds_symbols(args):
                return self._forward_symbols(*args)
            if not self._active:
                return self._forward_arrays(args)
            arrays: Any = []
            pattern = nesting.flatten(args, arrays)
            key: Any = pattern, *[(x._data.shape, x._data.dtype) for x in arrays], _modes.training, _modes.recording
        elif self._active:
            arrays, data = args, args[0]._data
            key = data.shape, data.dtype, _modes.training, _modes.recording
        else:
            return self._forward_arrays(args)
        cache = self._cache
        if cache.ticks != clock.ticks or (program := cache.programs.get(key)) is None:
            program = cache.find(self, key, args)
        program.called = next(calls)
        outputs = program.run(arrays)
        return outputs[0] if program.pattern is None else nesting.unflatten(program.pattern, iter(outputs))

    def _forward_arrays(self, args: Sequence[Any]) -> Any:
        try:
            weights = {key: parameter.data() for key, parameter in self._reg_params.items()}
        except DeferredInitializationError:
            weights = None
        if weights is None:
            self._settle(args)
            weights = {key: parameter.data() for key, parameter in self._reg_params.items()}
        return self.hybrid_forward(ndarray, *args, **weights)

    def _settle(self, args: Sequence[Any]) -> None:
        with clock.lock:
            if not all(parameter._has_shape for parameter in self._reg_params.values()):
                self.infer_shape(*args)
            for parameter in self._reg_params.values():
                parameter._finish_deferred_init()

    def _forward_symbols(self, *args: Any) -> Any:
        state = tracing.current
        outer, state.block = state.block, self._label
        try:
            return self._build_graph(args)
        finally:
            state.block = outer

    def _build_graph(self, args: Sequence[Any]) -> Any:
        weights = {key: parameter.var() for key, parameter in self._reg_params.items()}
        with self.name_scope():
            return self.hybrid_forward(symbol, *args, **weights)

    def hybrid_forward(self, F: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        """What the block computes, written with the operators of `F`."""
        raise NotImplementedError(f"{type(self).__name__} does not define hybrid_forward")


class SymbolBlock(HybridBlock):
    """A block that computes the symbols `outputs` from the variables `inputs`. It is always compiled.

    Every other variable becomes a parameter of its name, or is taken from `params`.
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
        if not known & set(self._inputs) and known and self._inputs:
            names = printable(", ".join(node.name for node in arguments[:5]))
            raise MXNetError(f"the graph has no input {self._inputs[0]!r}; its variables start with {names}")
        declared = {variable.name: declared_dtype(variable._entry.node) for variable in variables}
        given = {node: found for node in arguments if (found := declared.get(node.name)) is not None}
        dtypes = infer.infer_dtypes(self._graph._heads, given)
        for nodes, request in (arguments, "write"), (states, "null"):
            for node in nodes:
                if node.name not in self._inputs and self.params._get_impl(node.name) is None:
                    dtype = dtypes.get(Entry(node), infer.FLOAT32).type
                    shape = declared_shape(node)
                    self.params.get(node.name, grad_req=request, shape=shape, dtype=dtype, allow_deferred_init=True)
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
        return block

    def __repr__(self) -> str:
        summary = f"{self._graph} : {len(self._inputs)} -> {len(self._graph._heads)}"
        return f"{type(self).__name__}(\n{_indent(summary, 2)}\n)"

    def hybridize(self, active: bool = True, backend: str | None = None, clear: bool = True, **kwargs: Any) -> None:
        super().hybridize(True, backend, clear, **kwargs)

    def cast(self, dtype: Any) -> None:
        """Convert the parameters. Under float16, BatchNorm's stay float32, as those of `nn.BatchNorm` do."""
        self._clear_cached_op()
        nodes = depth_first(self._graph._heads) if np.dtype(dtype) == np.float16 else []
        wide = {entry.node.name for node in nodes if node.op and node.op.auxiliary for entry in node.inputs[1:]}
        for name, parameter in self.params.items():
            parameter.cast("float32" if name in wide else dtype)

    def reset_ctx(self, ctx: Contexts) -> None:
        self.params.reset_ctx(ctx)

    def export(self, path: PathLike, epoch: int = 0, remove_amp_cast: bool = True) -> tuple[str, str]:
        """As `HybridBlock.export`, with the inputs under their own names. No call need come first."""
        if self._cache.latest() is not None:
            return super().export(path, epoch, remove_amp_cast)
        arrays = {name: parameter.data() for name, parameter in self.params.items()}
        return _export.write_pair(self._graph, self._graph.tojson(remove_amp_cast), arrays, os.fspath(path), epoch)

    def _input_names(self, count: int) -> Sequence[str]:
        if count != len(self._inputs):
            raise MXNetError(printable(f"the graph takes the inputs ({', '.join(self._inputs)}), but got {count}"))
        return self._inputs

    def _build_graph(self, args: Sequence[Any]) -> Any:
        leaves: list[Any] = []
        nesting.flatten(args, leaves)
        if not all(isinstance(leaf, Symbol) for leaf in leaves):
            raise tracing.captured_array()
        given = {name: parameter.var() for name, parameter in self.params.items()}
        given.update(zip(self._input_names(len(leaves)), leaves, strict=True))
        trace, origin = tracing.current.trace, Origin(self._label)

        def replace(node: Node, inputs: list[Entry]) -> Sequence[Entry]:
            if node.op is None:
                if trace and FIXED_SHAPE in node.annotations:
                    check_fixed_shape(node, given[node.name].shape)
                return given[node.name]._heads
            copy = node.copy(inputs)
            copy.origin = origin
            return copy.outputs

        heads = rebuild(self._graph._heads, replace)
        return nesting.unflatten(self._pattern, (Symbol([head]) for head in heads))
