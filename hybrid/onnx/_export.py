"""From a block, or from MXNet's graph and parameters, to an ONNX file."""

import logging
import os
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import hybrid_ir as ir
from hybrid import ndarray, symbol
from hybrid._array import saving
from hybrid._base import modes
from hybrid._exec.versions import Recipe
from hybrid._formats.files import PathLike
from hybrid._graph.annotations import as_declared
from hybrid._graph.lower import lower_graph
from hybrid._graph.nodes import SymbolNode, variables
from hybrid._graph.origin import user_stacklevel
from hybrid._jit.dynamic import declared_recipe
from hybrid._jit.inference import Inference, trace_block
from hybrid._jit.tracing import Varying
from hybrid._onnx.package import require_onnx
from hybrid._ops import mixed_precision
from hybrid.base import MXNetError
from hybrid.deploy._compile import Axes, by_traced_names, renamed, with_names_of_state
from hybrid.deploy._guards import limits, refuse_pinned

_OPSET = 18
# For each input, the axes that vary. None stands for all that can.
_Listed = Sequence[Sequence[int]] | None


def export(
    block: Callable[..., Any],
    example_inputs: Any,
    path: PathLike,
    dynamic: Axes | None = None,
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset: int = _OPSET,
) -> None:
    """Write `block`'s inference pass, with its present weights, to the ONNX file `path`.

    `example_inputs` gives the shapes and dtypes: an array, a tuple of `block`'s arguments, or a dict. `dynamic` names
    the axes that may have any size, as in `{"data": {0: "batch"}}`. The names are by default those of `deploy.compile`.
    Weights that would take the file beyond 2 GB go to `path` + ".data".

    An array that `block` updates in place, such as a cache, is an input. Its new value follows the block's own outputs,
    under its name with "_new" added.
    """
    require_onnx()
    with mixed_precision.suspended():
        input_names = input_names and with_names_of_state(block, example_inputs, input_names)
        inference, _ = trace_block(block, example_inputs, by_traced_names(dynamic, block, example_inputs, input_names))
    inference = inference._replace(
        input_names=renamed(inference.input_names, input_names, "input"),
        output_names=renamed(inference.output_names, output_names, "output"),
    )
    if shared := [name for name in output_names or () if name in inference.input_names]:
        raise ValueError(f"an input and an output of an ONNX file cannot both be named {shared[0]!r:.100}")
    if "" in [*inference.input_names, *(output_names or ())]:
        raise ValueError("the inputs and outputs of an ONNX file cannot have an empty name")
    refuse_pinned(inference)
    _write(inference, path, opset)


def _write(inference: Inference, path: PathLike, opset: int, **options: bool) -> None:
    from hybrid._onnx.write.saving import save

    save(inference, path, opset, **options)
    for limit in limits([inference]):
        warnings.warn(f"{path} is right only for sizes for which {limit}", stacklevel=user_stacklevel())


def export_model(
    sym: symbol.Symbol | PathLike,
    params: Mapping[str, Any] | Sequence[Mapping[str, Any]] | PathLike,
    in_shapes: Sequence[Sequence[int]] | None = None,
    in_types: Any = np.float32,
    onnx_file_path: PathLike = "model.onnx",
    verbose: bool = False,
    dynamic: bool = False,
    dynamic_input_shapes: Sequence[Sequence[int | None]] | None = None,
    run_shape_inference: bool = False,
    input_type: Any = None,
    input_shape: Sequence[Sequence[int]] | None = None,
    large_model: bool = False,
) -> PathLike:
    """Write a graph and its parameters, as objects or as files, to `onnx_file_path`, and return that.

    `params` may also be the pair of arguments and auxiliary states. Every other variable is an input, with a shape in
    `in_shapes` and a dtype in `in_types`, except for the label of an output such as `SoftmaxOutput`. `input_shape` and
    `input_type` are older names of those two.

    With `dynamic`, the axes that are None in `dynamic_input_shapes` vary, or by default all, as far as the graph lets
    them. `run_shape_inference` adds the shapes of the inner values, and `large_model` gives the weights their own file.
    """
    require_onnx()
    graph = sym if isinstance(sym, symbol.Symbol) else symbol.load(sym)
    arrays = _parameters(params)
    shapes = in_shapes if input_shape is None else input_shape
    if shapes is None or not all(isinstance(shape, list | tuple) for shape in shapes):
        raise TypeError(f"in_shapes must be a list with a shape for each input, not {shapes!r:.100}")
    dtypes = in_types if input_type is None else input_type
    dtypes = dtypes if isinstance(dtypes, list | tuple) else [dtypes] * len(shapes)
    if len(dtypes) != len(shapes):
        raise ValueError(f"in_types has {len(dtypes)} dtypes, but in_shapes has {len(shapes)} shapes")
    types = [ir.TensorType(tuple(map(int, shape)), _dtype(dtype)) for shape, dtype in zip(shapes, dtypes, strict=True)]
    inference = _lowered(graph, arrays, types, _varying_axes(types, dynamic, dynamic_input_shapes))
    _write(inference, onnx_file_path, _OPSET, external_data=large_model, inner_shapes=run_shape_inference)
    if verbose:
        for name, tensor in zip(inference.input_names, inference.inputs, strict=True):
            logging.info("Input %s: %s", name, tensor.type)
        logging.info("Exported %s, with the outputs %s", onnx_file_path, ", ".join(inference.output_names))
    return onnx_file_path


def _dtype(given: Any) -> ir.DType:
    dtype: ir.DType = np.dtype(given)
    if dtype not in ir.DTYPES:
        raise ValueError(f"in_types must be among {', '.join(map(str, ir.DTYPES))}, not {dtype}")
    return dtype


def _parameters(params: Any) -> dict[str, ir.Array]:
    given = (saving.load(params, saving.as_stored) or {}) if isinstance(params, str | os.PathLike) else params
    groups = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(group, Mapping) for group in groups):
        raise ValueError("params must be a dict of named arrays, a pair of such dicts, or a file that holds one")
    return {
        re.sub("^(arg|aux):", "", name): array._data if isinstance(array, ndarray.NDArray) else np.asarray(array)
        for group in groups
        for name, array in group.items()
    }


def _varying_axes(
    types: Sequence[ir.TensorType], dynamic: bool, patterns: Sequence[Sequence[int | None]] | None
) -> _Listed:
    if patterns is None:
        return None if dynamic else [() for _ in types]
    if not dynamic:
        raise ValueError("dynamic_input_shapes needs dynamic=True")
    if [len(pattern) for pattern in patterns] != [len(shape) for shape, _ in types] or any(
        wanted not in (None, extent)
        for pattern, (shape, _) in zip(patterns, types, strict=True)
        for wanted, extent in zip(pattern, shape, strict=True)
    ):
        raise ValueError(f"dynamic_input_shapes must be in_shapes with None for what varies, not {patterns!r:.200}")
    return [[axis for axis, wanted in enumerate(pattern) if wanted is None] for pattern in patterns]


@mixed_precision.suspended()
def _lowered(
    graph: symbol.Symbol, arrays: Mapping[str, ir.Array], types: Sequence[ir.TensorType], axes: _Listed
) -> Inference:
    groups: dict[str, list[SymbolNode]] = {}
    for node in variables(graph._heads):
        groups.setdefault(node.name, []).append(node)
    weights = {name: as_declared(arrays[name], groups[name]) for name in groups if name in arrays}
    free = [name for name in groups if name not in weights]
    labels = [name for name in free if name.endswith("_label") and len(free) > len(types)]
    names = [name for name in free if name not in labels]
    if len(names) != len(types):
        raise MXNetError(f"in_shapes has {len(types)} shapes, but the variables that params lacks are {names!r:.300}")
    fixed = [ir.TensorType(array.shape, array.dtype) for array in weights.values()]
    label_types = _label_types(graph, dict(zip([*names, *weights], [*types, *fixed], strict=True)), labels)

    inputs, given = [*names, *labels], [*types, *label_types]

    def lower(dynamic: Axes) -> tuple[ir.Graph, int, ir.Sizes | None, Recipe]:
        recipe = declared_recipe(dynamic, inputs, tuple(shape for shape, _ in given))
        sizes, varying = Varying.of(recipe, given) or (None, given)
        bound = list(zip((groups[name] for name in (*inputs, *weights)), (*varying, *fixed), strict=True))
        return *lower_graph(graph._heads, bound, False, sizes), sizes, recipe

    # The axes that nobody listed are first all set free, to see which of them the graph fixes or makes equal.
    listed = dict(zip(names, axes or (), strict=False))
    varies = axes is None or any(axes)
    dynamic = {
        name: {axis: _size_name(name, at, axis) for axis in listed.get(name, range(len(given[at].shape) * varies))}
        for at, name in enumerate(inputs)
    }
    lowered, draws, sizes, recipe = lower(dynamic)
    if sizes and (found := {name: _as_found(dynamic[name], sizes) for name in inputs if name not in listed}):
        lowered, draws, sizes, recipe = lower(dynamic | found)
    lowered = _without_labels(ir.simplify(lowered), dict(enumerate(labels, bool(draws) + len(names))))
    outputs = list(map(_output_name, graph.list_outputs()))
    arrays_in_order = list(weights.values())
    return Inference(lowered, draws, arrays_in_order, names, outputs, sizes, recipe.sources, weight_names=list(weights))


def _size_name(name: str, position: int, axis: int) -> str:
    return f"{name}_{axis}" if name.isidentifier() else f"input{position}_{axis}"


def _as_found(axes: Mapping[int, str], sizes: ir.Sizes) -> dict[int, str]:
    """Without the axes that have been fixed, and with one name for those that are equal."""
    extents = {axis: sizes[name] for axis, name in axes.items() if ir.varies(sizes[name])}
    return {axis: str(extent) if str(extent) in sizes.names else axes[axis] for axis, extent in extents.items()}


def _label_types(
    graph: symbol.Symbol, known: Mapping[str, ir.TensorType], labels: Sequence[str]
) -> list[ir.TensorType]:
    if not labels:
        return []
    with modes.Setting("np_shape", False):
        shapes, *_ = graph.infer_shape_partial(**{name: shape for name, (shape, _) in known.items()})
    dtypes, *_ = graph.infer_type_partial(**{name: dtype for name, (_, dtype) in known.items()})
    found = dict(zip(graph.list_arguments(), zip(shapes or (), dtypes or (), strict=False), strict=False))
    if unknown := [label for label in labels if label not in found or not found[label][0]]:
        raise MXNetError(f"the shape of {unknown[0]!r:.100} does not follow from the others, so in_shapes must give it")
    return [
        ir.TensorType(tuple(shape), np.dtype(dtype or "float32")) for shape, dtype in map(found.__getitem__, labels)
    ]


def _without_labels(graph: ir.Graph, labels: Mapping[int, str]) -> ir.Graph:
    read = {*graph.results, *(operand for node in graph.nodes for operand in node.operands)}
    if needed := [label for at, label in labels.items() if graph.inputs[at] in read]:
        raise MXNetError(f"the outputs depend on {needed[0]!r:.100}, so in_shapes must have a shape for it")
    inputs = [tensor for at, tensor in enumerate(graph.inputs) if at not in labels]
    updates = {inputs.index(graph.inputs[at]): value for at, value in graph.updates.items()}
    return ir.Graph(inputs, graph.outputs, updates)


def _output_name(name: str) -> str:
    """As in MXNet's files: the node's name, and the output's number if there are several."""
    for suffix, number in ("_state_output", "1"), ("_statecell_output", "2"):
        if name.endswith(suffix):
            return name.removesuffix(suffix) + number
    return re.sub(r"_output(\d?)$", r"\1", name)
