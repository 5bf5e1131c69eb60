"""MXNet's automatic mixed precision, in bfloat16. New code has `hybrid.optimize(net, precision="bfloat16")`.

The layers of `list_lp16_ops` round their weight and their input, and sum in float32. Every array stays float32, so the
weights are their own master copies, and no other operator needs a cast.
"""

import contextlib
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hybrid._array import eager
from hybrid._graph.mixed_precision import with_float16_layers, with_rounded_weights
from hybrid._graph.origin import user_stacklevel
from hybrid._jit.revision import clock
from hybrid._ops import OPERATORS, Operator, attributes, mixed_precision
from hybrid._ops.mixed_precision import Selection, layer_operators
from hybrid.contrib._graphs import Model, names_in, nodes_named, require
from hybrid.gluon import HybridBlock, SymbolBlock, Trainer
from hybrid.gluon._parameter import Contexts
from hybrid.ndarray.ndarray import NDArray
from hybrid.optimizer._clipping import rescale
from hybrid.optimizer._loss_scaler import LossScaler
from hybrid.symbol.symbol import Symbol

__all__ = [
    "convert_hybrid_block",
    "convert_model",
    "convert_symbol",
    "init",
    "init_trainer",
    "list_conditional_fp32_ops",
    "list_fp32_ops",
    "list_loss_output_functions",
    "list_lp16_fp32_ops",
    "list_lp16_ops",
    "list_lp16_use_fp32_params",
    "list_widest_type_cast",
    "scale_loss",
    "unscale",
]

_Names = Sequence[str] | None
_Conditions = Sequence[tuple[str, str, Sequence[str]]] | None


def init(
    target_dtype: Any = "float16",
    target_precision_ops: _Names = None,
    conditional_fp32_ops: _Conditions = None,
    fp32_ops: _Names = None,
) -> None:
    """Run layers in bfloat16 from now on, in all threads: eagerly, in blocks, in `TrainStep` and in executors.

    "float16" means bfloat16 too. `target_precision_ops` picks among `list_lp16_ops`, and `fp32_ops` takes some out, as
    does `conditional_fp32_ops` where an attribute has a value, as in `[("Convolution", "num_group", ["32"])]`. The
    layers of an ONNX file are narrowed unless any operator is taken out. A later call replaces these choices.

    A weight that `hybrid.optimize` has narrowed keeps its precision. `export` and ONNX files get the float32 model.
    """
    selection = _selection("target_precision_ops", target_precision_ops, fp32_ops, conditional_fp32_ops)
    if _check_target(target_dtype) == "float16" and mixed_precision.selection is None:
        message = "amp runs float16 as bfloat16, which is what CPUs multiply; pass target_dtype='bfloat16' to say so"
        warnings.warn(message, stacklevel=user_stacklevel())
    _switch(selection)


def _switch(selection: Selection | None) -> None:
    with clock.lock:
        if selection != mixed_precision.selection:
            mixed_precision.selection = selection
            eager.forget_traces()
            clock.ticks += 1  # at which every cache checks its programs


def init_trainer(optimizer_or_trainer: Trainer) -> None:
    """Make a trainer skip each step whose gradients are not finite, and ready it for `scale_loss`.

    That is what `clip_global_norm` does, so a trainer that has none gets an infinite one.
    """
    require("optimizer_or_trainer", trainer := optimizer_or_trainer, Trainer)
    if mixed_precision.selection is None:
        raise RuntimeError("call amp.init() before amp.init_trainer()")
    if trainer._amp_loss_scaler is None:
        in_float16 = any(np.dtype(x.dtype) == "float16" and x.grad_req != "null" for x in trainer._params)
        trainer._amp_loss_scaler = LossScaler(in_float16, trainer._scale)
    trainer.clip_global_norm = trainer.clip_global_norm or math.inf


@contextlib.contextmanager
def scale_loss(loss: Any, optimizer_or_trainer: Trainer) -> Iterator[Any]:
    """Gives the loss, or the list of losses, to call `backward` on. The trainer's next step undoes the scale.

    That is 1, since bfloat16 has float32's range, unless the network was cast to float16.
    """
    scaler = _scaler_of(trainer := optimizer_or_trainer)
    scale = scaler.next_scale()
    trainer._scale = scaler.rescale_grad / scale

    def scaled(one: NDArray) -> Any:
        return one if scale == 1 else one * scale

    yield list(map(scaled, loss)) if isinstance(loss, list | tuple) else scaled(loss)


def unscale(optimizer_or_trainer: Trainer) -> None:
    """Divide the gradients by the loss scale now, as for clipping. As in MXNet, this applies `rescale_grad` too."""
    _scaler_of(trainer := optimizer_or_trainer)
    if trainer._scale != 1:
        for grad in trainer._trained()[2]:
            rescale(grad, trainer._scale)
        trainer._scale = 1.0


def _scaler_of(trainer: Trainer) -> LossScaler:
    require("optimizer_or_trainer", trainer, Trainer)
    if trainer._amp_loss_scaler is None:
        raise RuntimeError("call amp.init_trainer(trainer) first")
    return trainer._amp_loss_scaler


def convert_symbol(
    sym: Symbol,
    target_dtype: Any = "float16",
    target_dtype_ops: _Names = None,
    fp32_ops: _Names = None,
    conditional_fp32_ops: _Conditions = None,
    excluded_sym_names: _Names = None,
    data_names: _Names = None,
    cast_optional_params: bool = False,
) -> Symbol:
    """A graph with the same variables, whose layers run in `target_dtype` without `init`.

    "bfloat16" changes no dtype. "float16" puts MXNet's casts around each layer, and is no faster than float32.

    The lists are as in `init`. The nodes of `excluded_sym_names`, and the bodies of loops, stay in float32.
    `data_names` tells the inputs from the weights, for the matrix products of an ONNX file. `cast_optional_params`
    concerns arrays, and so `convert_model`: the graph takes its weights in either dtype.
    """
    choices = target_dtype, target_dtype_ops, fp32_ops, conditional_fp32_ops, excluded_sym_names
    return _converted(sym, *choices, data_names)[0]


def _converted(
    sym: Symbol, dtype: Any, narrow: _Names, wide: _Names, conditions: _Conditions, kept: _Names, data_names: _Names
) -> tuple[Symbol, set[str]]:
    """The graph, and the variables that may as well be float16."""
    require("sym", sym, Symbol)
    selection = _selection("target_dtype_ops", narrow, wide, conditions)
    excluded = nodes_named("excluded_sym_names", kept, sym)
    inputs = None if data_names is None else names_in("data_names", data_names)
    if _check_target(dtype) == "bfloat16":
        return Symbol(with_rounded_weights(sym._heads, selection, excluded, inputs)), set()
    heads, optional = with_float16_layers(sym._heads, selection, excluded)
    return Symbol(heads), optional


def convert_model(
    sym: Symbol,
    arg_params: Mapping[str, NDArray],
    aux_params: Mapping[str, NDArray],
    target_dtype: Any = "float16",
    target_dtype_ops: _Names = None,
    fp32_ops: _Names = None,
    conditional_fp32_ops: _Conditions = None,
    excluded_sym_names: _Names = None,
    cast_optional_params: bool = False,
) -> tuple[Symbol, dict[str, NDArray], dict[str, NDArray]]:
    """What `convert_symbol` gives, and the arrays. `cast_optional_params` casts those only read in float16."""
    require("sym", sym, Symbol)
    require("arg_params", arg_params, Mapping)
    require("aux_params", aux_params, Mapping)
    inputs = [name for name in sym.list_inputs() if name not in arg_params and name not in aux_params]
    choices = target_dtype, target_dtype_ops, fp32_ops, conditional_fp32_ops, excluded_sym_names
    graph, optional = _converted(sym, *choices, inputs)
    casts = optional if cast_optional_params else set()
    return (
        graph,
        {name: x.astype("float16") if name in casts else x for name, x in arg_params.items()},
        dict(aux_params),
    )


def convert_hybrid_block(
    block: HybridBlock,
    target_dtype: Any = "float16",
    target_dtype_ops: _Names = None,
    fp32_ops: _Names = None,
    conditional_fp32_ops: _Conditions = None,
    excluded_sym_names: _Names = None,
    ctx: Contexts = None,
    cast_optional_params: bool = False,
) -> SymbolBlock:
    """As `convert_symbol`, for a block that has been hybridized and called. The result has weights of its own."""
    require("block", block, HybridBlock)
    model = Model.of(block)
    choices = target_dtype, target_dtype_ops, fp32_ops, conditional_fp32_ops, excluded_sym_names
    graph, arrays, _ = convert_model(model.graph, model.arrays, {}, *choices, cast_optional_params)
    return Model(graph, arrays, model.input_names).as_block(ctx)


def list_lp16_ops(target_dtype: Any) -> list[str]:
    """The operators that multiply in bfloat16. Each of these functions makes a new list, which `init` never reads."""
    _check_target(target_dtype)
    return layer_operators()


def list_fp32_ops(target_dtype: Any) -> list[str]:
    """All the others, by each of their names."""
    narrow = list_lp16_ops(target_dtype)
    return sorted(name for name, op in OPERATORS.items() if op.name not in narrow)


def list_lp16_use_fp32_params(target_dtype: Any) -> dict[str, list[str]]:
    """For each of `list_lp16_ops`, its inputs in order: the name of one that is not rounded, or else ""."""
    operators = [OPERATORS[name] for name in list_lp16_ops(target_dtype)]
    return {op.name: [name if name not in _factors(op) else "" for name in op.inputs] for op in operators}


def _factors(op: Operator) -> set[str]:
    assert op.weight_uses
    return {op.inputs[0], *(use.weight for use in op.weight_uses(op.defaults))}


def list_lp16_fp32_ops(target_dtype: Any) -> list[str]:
    """Empty: no operator gets bfloat16 from another, since results are float32."""
    _check_target(target_dtype)
    return []


def list_conditional_fp32_ops(target_dtype: Any) -> list[tuple[str, str, list[str]]]:
    """Empty: no attribute decides an operator's precision, unless `conditional_fp32_ops` says so."""
    _check_target(target_dtype)
    return []


def list_widest_type_cast(target_dtype: Any) -> list[str]:
    """Empty: narrowing a layer gives no operator inputs of different dtypes."""
    _check_target(target_dtype)
    return []


def list_loss_output_functions(target_dtype: Any) -> list[str]:
    """Empty: only `scale_loss` scales a gradient, and never an operator such as `SoftmaxOutput`."""
    _check_target(target_dtype)
    return []


def _check_target(given: Any) -> str:
    name = given
    if isinstance(given, type | np.dtype):
        # MXNet's bfloat16 is a record with one field of that name.
        name = (np.dtype(given).names or [np.dtype(given).name])[0]
    if name not in ("float16", "bfloat16"):
        raise ValueError(f"target_dtype must be 'bfloat16' or 'float16', not {given!r:.100}")
    return str(name)


def _selection(argument: str, narrow: _Names, wide: _Names, conditions: _Conditions) -> Selection:
    possible = set(layer_operators())
    asked = {_operator(argument, name).name for name in names_in(argument, narrow)}
    kept = {_operator("fp32_ops", name).name for name in names_in("fp32_ops", wide)}
    if others := asked - possible:
        raise ValueError(f"{argument}: {min(others)} cannot run in bfloat16; only {', '.join(sorted(possible))} can")
    if both := asked & kept:
        raise ValueError(f"{min(both)} is both in {argument} and in fp32_ops")
    chosen = frozenset(possible - kept if narrow is None else asked)
    exceptions = [exception for condition in conditions or () for exception in _exceptions(condition)]
    return Selection(chosen, tuple(exception for exception in exceptions if exception[0] in chosen))


def _exceptions(condition: object) -> list[tuple[str, str, object]]:
    match condition:
        case [str(name), str(attribute), list(values) | tuple(values)]:
            op = _operator("conditional_fp32_ops", name)
            with contextlib.suppress(KeyError, ValueError):
                return [(op.name, attribute, attributes.convert(op.kinds[attribute], value)) for value in values]
            raise ValueError(f"conditional_fp32_ops: {name} has no attribute {attribute!r} with the values {values}")
    raise ValueError(f"conditional_fp32_ops must hold (operator, attribute, list of values), not {condition!r:.100}")


def _operator(argument: str, name: str) -> Operator:
    if name not in OPERATORS:
        raise ValueError(f"{argument}: there is no operator {name!r:.100}")
    return OPERATORS[name]
