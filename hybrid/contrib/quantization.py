"""MXNet's functions for int8. New code has `hybrid.optimize(net, precision="int8")`, which does their work.

Some arguments pick among MXNet's methods, which that has one of its own for. So every valid value gives the same:

- `quantized_dtype` ("auto", "int8", "uint8"): weights are int8, and a layer's input is uint8 with a zero point.
- `quantize_granularity` ("tensor-wise", "channel-wise"): each output channel has a scale.
- `quantize_mode` ("full", "smart"): every layer with a weight is quantized, unless it is excluded.
- `calib_mode` ("naive", "entropy"): the ranges come from `calib_data`. With "none", layers find them as they run.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hybrid import ndarray
from hybrid._array.ndarray import in_mode
from hybrid._base.context import Context, _resolve
from hybrid._graph.annotations import declared_dtype
from hybrid._graph.nodes import depth_first, variables
from hybrid._ops import OPERATORS
from hybrid.contrib._batches import Batches, descriptions
from hybrid.contrib._graphs import Model, names_in, nodes_named, require, warn_of_unknown
from hybrid.gluon import HybridBlock, SymbolBlock
from hybrid.gluon._optimize import optimized_symbol
from hybrid.io import DataDesc
from hybrid.ndarray.ndarray import NDArray
from hybrid.symbol.symbol import Symbol

__all__ = ["quantize_model", "quantize_model_mkldnn", "quantize_net", "quantize_net_v2"]

_Names = Sequence[str] | None
_VALUES = {
    "quantized_dtype": ("auto", "int8", "uint8"),
    "quantize_granularity": ("tensor-wise", "channel-wise"),
    "quantize_mode": ("full", "smart"),
    "calib_mode": (None, "none", "naive", "entropy"),
}
# What layers are called once MXNet has fused them, which is before it looks at the exclusions.
_FUSED = {"_sg_mkldnn_conv": "Convolution", "_sg_mkldnn_fully_connected": "FullyConnected"}


def quantize_model(
    sym: Symbol,
    arg_params: Mapping[str, NDArray],
    aux_params: Mapping[str, NDArray],
    data_names: _Names = ("data",),
    label_names: _Names = ("softmax_label",),
    ctx: Context | None = None,
    excluded_sym_names: _Names = None,
    excluded_op_names: _Names = None,
    calib_mode: str | None = "entropy",
    calib_data: Any = None,
    num_calib_examples: int | None = None,
    quantized_dtype: str = "int8",
    quantize_mode: str = "smart",
    quantize_granularity: str = "tensor-wise",
    logger: Any = None,
) -> tuple[Symbol, dict[str, NDArray], dict[str, NDArray]]:
    """The graph in int8, its arguments and its auxiliary states, to bind or to save as a checkpoint.

    The weights of the nodes in `excluded_sym_names`, and of the operators in `excluded_op_names`, stay in float32.
    `calib_data` is read up to the batch that completes `num_calib_examples`. `logger` is told each layer's error.
    """
    require("sym", sym, Symbol)
    require("arg_params", arg_params, Mapping)
    require("aux_params", aux_params, Mapping)
    calibrates = _check(ctx, calib_data, quantized_dtype, quantize_granularity, quantize_mode, calib_mode)
    excluded = nodes_named("excluded_sym_names", excluded_sym_names, sym)
    excluded |= _nodes_of_operators("excluded_op_names", excluded_op_names, sym)
    data_names, label_names = names_in("data_names", data_names), names_in("label_names", label_names)
    arrays = {name: x for name, x in {**arg_params, **aux_params}.items() if name not in data_names + label_names}
    model = Model(sym, arrays, list(dict.fromkeys(name for name in sym.list_inputs() if name not in arrays)))
    calibration = None
    if calibrates:
        batches = Batches(calib_data, num_calib_examples)
        calibration = _with_labels(model, batches, _data_inputs(model, batches, data_names, label_names), label_names)
    graph, narrow, _ = _quantized(model, calibration, excluded, logger)
    states = {name: narrow[name] for name in graph.list_auxiliary_states() if name in narrow}
    return graph, {name: array for name, array in narrow.items() if name not in states}, states


def quantize_model_mkldnn(*args: Any, **kwargs: Any) -> tuple[Symbol, dict[str, NDArray], dict[str, NDArray]]:
    """The same as `quantize_model`, since the compiler always fuses."""
    return quantize_model(*args, **kwargs)


def quantize_net_v2(
    network: HybridBlock,
    quantized_dtype: str = "auto",
    quantize_mode: str = "full",
    quantize_granularity: str = "tensor-wise",
    exclude_layers: _Names = None,
    exclude_layers_match: _Names = None,
    exclude_operators: _Names = None,
    calib_data: Any = None,
    data_shapes: Sequence[Any] | None = None,
    calib_mode: str | None = "none",
    num_calib_examples: int | None = None,
    ctx: Context | None = None,
    LayerOutputCollector: None = None,
    logger: Any = None,
) -> SymbolBlock:
    """`network` in int8, as a new block. It is hybridized itself, and traced on `data_shapes` or on `calib_data`'s.

    `calib_data` is a DataIter, or a DataLoader whose arrays become float32 and whose labels are left out. As in
    MXNet, the first two axes of a loader's data of more than four are joined, unless `data_shapes` has that rank. The
    exclusions are names of nodes, parts of such names, and operators. The rest is as in `quantize_model`.
    """
    require("network", network, HybridBlock)
    if LayerOutputCollector is not None:
        raise ValueError("LayerOutputCollector is not supported, as ranges cannot be given; use calib_mode='naive'")
    calibrates = _check(ctx, calib_data, quantized_dtype, quantize_granularity, quantize_mode, calib_mode)
    batches = None if calib_data is None else Batches(calib_data, num_calib_examples)
    if data_shapes:
        inputs = descriptions("data_shapes", data_shapes)
    elif batches:
        inputs = batches.described()
    else:
        raise ValueError("give data_shapes or calib_data, from which the inputs of the network are known")
    inputs = _taken_inputs(network, inputs)
    model = Model.of(network)
    parts = names_in("exclude_layers_match", exclude_layers_match)
    excluded = {node.name for node in depth_first(model.graph._heads) if node.op and any(x in node.name for x in parts)}
    excluded |= nodes_named("exclude_layers", exclude_layers, model.graph)
    excluded |= _nodes_of_operators("exclude_operators", exclude_operators, model.graph)
    calibration = (data for data, _ in batches.read(inputs)) if batches and calibrates else None
    return _quantized(model, calibration, excluded, logger).as_block(ctx)


def quantize_net(
    network: HybridBlock,
    quantized_dtype: str = "auto",
    quantize_mode: str = "full",
    exclude_layers: _Names = None,
    exclude_layers_match: _Names = None,
    exclude_operators: _Names = None,
    calib_data: Any = None,
    data_shapes: Sequence[Any] | None = None,
    calib_mode: str | None = "none",
    num_calib_examples: int | None = None,
    ctx: Context | None = None,
    logger: Any = None,
) -> SymbolBlock:
    """`quantize_net_v2` with its earlier arguments."""
    return quantize_net_v2(
        network,
        quantized_dtype=quantized_dtype,
        quantize_mode=quantize_mode,
        exclude_layers=exclude_layers,
        exclude_layers_match=exclude_layers_match,
        exclude_operators=exclude_operators,
        calib_data=calib_data,
        data_shapes=data_shapes,
        calib_mode=calib_mode,
        num_calib_examples=num_calib_examples,
        ctx=ctx,
        logger=logger,
    )


def _check(ctx: Context | None, data: object, dtype: str, granularity: str, mode: str, calib_mode: str | None) -> bool:
    """Returns whether to calibrate."""
    _resolve(ctx)
    for (argument, values), value in zip(_VALUES.items(), (dtype, granularity, mode, calib_mode), strict=True):
        if value not in values:
            raise ValueError(f"{argument} must be one of {', '.join(repr(x) for x in values if x)}, not {value!r:.100}")
    calibrates = calib_mode not in (None, "none")
    if calibrates and data is None:
        raise ValueError(f"calib_mode={calib_mode!r} needs calib_data; without any, pass calib_mode='none'")
    return calibrates


def _quantized(model: Model, calibration: Iterator[Any] | None, excluded: set[str], logger: Any) -> Model:
    graph, arrays, report = optimized_symbol(*model, "int8", calibration=calibration, exclude=sorted(excluded))
    if logger:
        logger.info(f"Quantized to int8:\n{report}")
    return Model(graph, arrays, model.input_names)


def _nodes_of_operators(argument: str, given: _Names, graph: Symbol) -> set[str]:
    names = {_FUSED.get(name, name) for name in names_in(argument, given)}
    names = {OPERATORS[name].name if name in OPERATORS else name for name in names}
    nodes = [(node.name, node.op.name) for node in depth_first(graph._heads) if node.op]
    warn_of_unknown(argument, "operator", names - OPERATORS.keys() - {kind for _, kind in nodes})
    return {name for name, kind in nodes if kind in names}


def _taken_inputs(network: HybridBlock, offered: list[DataDesc]) -> list[DataDesc]:
    """Trace it on as many of the arrays on offer as it takes. The others are labels."""
    if isinstance(network, SymbolBlock):
        declared = {node.name: declared_dtype(node) for node in variables(network._graph._heads)}
        pairs = zip(network._inputs, offered, strict=False)
        return [DataDesc(x, y.shape, y.dtype if declared.get(x) is None else declared[x]) for x, y in pairs]
    inputs = offered[: network._own_formals().most_by_position]
    try:
        network.optimize_for(*(in_mode(ndarray.zeros(x.shape, dtype=x.dtype)) for x in inputs))
    except TypeError:  # with which GluonCV's detectors refuse labels
        if len(inputs) <= max(network._own_formals().least_by_position, 1):
            raise
        return _taken_inputs(network, inputs[:-1])
    return inputs


def _data_inputs(model: Model, batches: Batches, data_names: list[str], label_names: list[str]) -> list[DataDesc]:
    """In the order of a batch's arrays."""
    if strangers := set(data_names).difference(model.input_names):
        raise ValueError(f"data_names: the graph has no input {min(strangers)!r}")
    # As for a Module, a label need not be declared.
    if missing := [x for x in model.input_names if x not in data_names + label_names and not x.endswith("_label")]:
        raise ValueError(f"{missing[0]!r:.200} is in neither arg_params, aux_params, data_names nor label_names")
    if not batches.provided:
        return [DataDesc(name, x.shape) for name, x in zip(data_names, batches.described(), strict=False)]
    if sorted(names := [x.name for x in batches.provided]) != sorted(data_names):
        raise ValueError(f"calib_data provides {names}, but data_names are {data_names}")
    return batches.provided


def _with_labels(
    model: Model, batches: Batches, inputs: Sequence[DataDesc], label_names: Sequence[str]
) -> Iterator[tuple[NDArray, ...]]:
    """All of the graph's inputs. A loss such as `SoftmaxOutput` has a label, which is zeros if a batch lacks it."""
    for data, labels in batches.read(inputs):
        given = dict(zip(label_names, labels, strict=False)) | {x.name: y for x, y in zip(inputs, data, strict=True)}
        if lacking := set(model.input_names) - given.keys():
            known = {name: given[name].shape for name in model.input_names if name in given}
            inferred = model.graph.infer_shape_partial(**known)[0] or ()
            shapes = dict(zip(model.graph.list_arguments(), inferred, strict=True))
            if unknown := [name for name in lacking if not (shapes[name] and all(shapes[name]))]:
                raise ValueError(f"calib_data has no array for {min(unknown)!r}, whose shape cannot be inferred")
            given |= {name: ndarray.zeros(shapes[name]) for name in lacking}
        yield tuple(given[name] for name in model.input_names)
