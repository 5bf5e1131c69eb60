"""Giving parameters another precision, and what files and graphs hold of narrow ones."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from hybrid._base.errors import printable
from hybrid._graph.nodes import NodeEntry, SymbolNode, depth_first, rebuild
from hybrid._ops.narrow_weights import PARTS, QUANTIZED, ROUNDED
from hybrid._precision import forms
from hybrid._precision.forms import MARKER, Form, part_name
from hybrid._precision.rounding import has_headroom
from hybrid.base import MXNetError
from hybrid.gluon._parameter import Constant, MismatchError, Parameter
from hybrid.ndarray.ndarray import NDArray, wrap
from hybrid_ir import Array

_OF_THE_INPUT = ("input_scale", "input_zero_point")


def install(chosen: Mapping[Parameter, Form]) -> None:
    """Give the parameters these forms, whose arrays they keep.

    Equal scales of inputs become one parameter, so that layers which read one tensor quantize it once.
    """
    shared: dict[tuple[bytes, ...], dict[str, Parameter]] = {}
    for parameter, form in chosen.items():
        of_input = {name: array for name, array in form.parts.items() if name in _OF_THE_INPUT}
        if (key := tuple(array.tobytes() for array in of_input.values())) not in shared:
            shared[key] = {name: _part(parameter, name, array) for name, array in of_input.items()}
        parts = {name: shared[key].get(name) or _part(parameter, name, array) for name, array in form.parts.items()}
        parameter._set_precision(form.precision, form.axes, parts, form.shape if parts else None)


def _part(weight: Parameter, name: str, array: Array) -> Parameter:
    part = Constant(part_name(weight.name, name), wrap(array))
    part.lr_mult = part.wd_mult = 0  # for a Module, which reads no grad_req
    part._adopt(part.value)
    return part


def expanded(parameters: Mapping[str, Parameter]) -> dict[str, Parameter]:
    """By structural name, with its parts in place of each quantized weight."""
    found: dict[str, Parameter] = {}
    for name, parameter in parameters.items():
        found |= {part_name(name, key): part for key, part in parameter._parts.items()} or {name: parameter}
    return found


def to_save(parameters: Mapping[str, Parameter]) -> tuple[dict[str, NDArray], list[str]]:
    """The arrays of a file, and the names of those that it holds in bfloat16."""
    arrays = {name: parameter._merged() for name, parameter in expanded(parameters).items()}
    narrow = {name: parameter for name, parameter in parameters.items() if parameter._precision != "float32"}
    arrays |= {part_name(name, MARKER): wrap(forms.marker(x._precision, x._axes)) for name, x in narrow.items()}
    return arrays, [name for name, parameter in narrow.items() if not parameter._parts]


def forms_among(
    arrays: Mapping[str, NDArray], parameters: Mapping[str, Parameter]
) -> tuple[dict[str, Form], dict[str, NDArray]]:
    """The forms that `arrays` give the parameters of the same names, and the other arrays. A misfit raises an error.

    If any weight is marked, those that are not are float32. Otherwise the arrays say nothing of precision.
    """
    found, rest = {}, dict(arrays)
    for name, parameter in parameters.items():
        if part_name(name, MARKER) in arrays and part_name(name, MARKER) not in parameters:
            try:
                found[name] = _taken_form(rest, name, parameter)
            except MXNetError as error:
                raise MismatchError(f"{name}: {error}") from None
    plain = [name for name in rest if name in parameters and parameters[name]._precision != "float32"] if found else []
    return dict.fromkeys(plain, Form("float32")) | found, rest


def _taken_form(arrays: dict[str, NDArray], name: str, parameter: Parameter) -> Form:
    parts = {key: arrays.pop(part_name(name, key)) for key in (MARKER, *PARTS) if part_name(name, key) in arrays}
    if strangers := [type(part).__name__ for part in parts.values() if not isinstance(part, NDArray)]:
        raise MXNetError(f"its parts must be NDArrays, not {strangers[0]}")
    form = forms.from_file(parts.pop(MARKER)._data, {key: part.asnumpy() for key, part in parts.items()})
    if np.dtype(parameter.dtype) != "float32":
        raise MXNetError(
            f"it is {form.precision}, so {parameter._label} must be float32, not {np.dtype(parameter.dtype)}"
        )
    if bool(form.parts) == (name in arrays):
        raise MXNetError(f"it is marked as {form.precision}, but has {'' if form.parts else 'no '}floats")
    if form.parts:
        parameter._fitted(form.shape)
    elif isinstance(arrays[name], NDArray) and arrays[name].dtype != np.float32:
        raise MXNetError(f"it is marked as bfloat16, but holds {np.dtype(arrays[name].dtype)}")
    return form


def narrow_variables(heads: Sequence[NodeEntry], operators: Collection[object] = (ROUNDED, QUANTIZED)) -> set[str]:
    """The names of the variables that these operators read, and nothing else does."""
    inside, outside = set[SymbolNode](), {head.node for head in heads}
    for node in depth_first(heads):
        (inside if node.op in operators else outside).update(entry.node for entry in node.inputs)
    return {node.name for node in inside - outside if node.op is None}


def require_headroom(heads: Sequence[NodeEntry], parameters: Mapping[str, Parameter], source: str) -> None:
    """Of the 8-bit codes that a graph reads. Whatever else is wrong with them, its operators refuse."""
    for node in depth_first(heads):
        if node.op is QUANTIZED and node.attrs["bits"] == 8 and (part := parameters.get(node.inputs[0].node.name)):
            codes, axis = part._data[0]._data if part._data else np.zeros(0), node.attrs["channel_axis"]
            if codes.dtype == "int8" and codes.size and axis < codes.ndim and not has_headroom(codes, axis):
                raise MismatchError(printable(f"cannot load {source}: {part.name}: {forms.WITHOUT_HEADROOM}"))


def without_rounding(heads: Sequence[NodeEntry], names: Collection[str]) -> list[NodeEntry]:
    """A graph that reads these variables as they are, for parameters that round themselves."""

    def replace(node: SymbolNode, inputs: list[NodeEntry]) -> Sequence[NodeEntry]:
        if node.op is ROUNDED and inputs[0].node.op is None and inputs[0].node.name in names:
            return inputs
        return node.copy(inputs).outputs if node.op else node.outputs

    return rebuild(heads, replace)


def with_narrow_weights(heads: Sequence[NodeEntry], parameters: Mapping[str, Parameter]) -> list[NodeEntry]:
    """The reverse, for every precision: a graph that itself says what the parameters of its variables' names do."""

    def replace(node: SymbolNode, inputs: list[NodeEntry]) -> Sequence[NodeEntry]:
        if node.op:
            return node.copy(inputs).outputs
        parameter = parameters.get(node.name)
        return parameter.var()._heads if parameter and parameter._precision != "float32" else node.outputs

    return rebuild(heads, replace)
