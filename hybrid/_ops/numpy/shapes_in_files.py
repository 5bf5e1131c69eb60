"""The `written_as` rules of the operators that move or select elements."""

import itertools
from collections.abc import Sequence
from typing import Any

import hybrid_ir as ir
from hybrid._ops.numpy.defining import always
from hybrid._ops.registry import Attrs, Make, Rewrite

Types = Sequence[ir.TensorType]


def by_rule(rule: Rewrite) -> dict[str, Any]:
    """The facts of one that files say by `rule`. It is respelled for empty arrays, and for what the rule refuses."""
    return {"written_as": rule, "respelled": always}


def as_classic(name: str) -> dict[str, Any]:
    """For one with the inputs and the attributes of that operator."""
    return by_rule(lambda make, inputs, attrs, types: make(name, *inputs, **attrs))


def _with_an_axis(make: Make, data: Any, known: ir.TensorType) -> Any:
    return data if known.shape else make("_np_atleast_1d", data)


def repeat(make: Make, inputs: Sequence[Any], attrs: Attrs, types: Types) -> Any:
    return make("repeat", _with_an_axis(make, inputs[0], types[0]), **attrs)


def take(make: Make, inputs: Sequence[Any], attrs: Attrs, types: Types) -> Any:
    """In the mode "raise" MXNet refuses negative indices. Wrapping agrees wherever no error is due."""
    index = make("Cast", inputs[1], dtype="int64") if types[1].dtype != "int64" else inputs[1]
    mode = "wrap" if attrs["mode"] == "raise" else attrs["mode"]
    return make("take", _with_an_axis(make, inputs[0], types[0]), index, axis=attrs["axis"], mode=mode)


def split(make: Make, inputs: Sequence[Any], attrs: Attrs, types: Types) -> Any:
    if any(start > stop for start, stop in itertools.pairwise([0, *attrs["indices"]])):
        raise ir.ShapeError("MXNet cuts only at rising positions")
    return make("_split_v2", *inputs, **attrs).node.outputs


def split_equally(make: Make, inputs: Sequence[Any], attrs: Attrs, types: Types) -> Any:
    return make("_split_v2", *inputs, indices=(), axis=attrs["axis"], sections=attrs["num_outputs"]).node.outputs


def hsplit(make: Make, inputs: Sequence[Any], attrs: Attrs, types: Types) -> Any:
    return split(make, inputs, {**attrs, "axis": 0 if len(types[0].shape) == 1 else 1}, types)


def unique(make: Make, inputs: Sequence[Any], attrs: Attrs, types: Types) -> Any:
    """MXNet's takes no booleans."""
    if types[0].dtype.kind != "b":
        return make("_npi_unique", *inputs, **attrs).node.outputs
    values, *others = make("_npi_unique", make("Cast", *inputs, dtype="int32"), **attrs).node.outputs
    return [make("Cast", values, dtype="bool"), *others]
