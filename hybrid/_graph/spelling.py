"""MXNet's habits in naming nodes, outputs and the variables that it makes unasked."""

from collections.abc import Mapping

from hybrid._graph.nodes import Entry, Node
from hybrid._ops import Operator

# MXNet's symbols do Python arithmetic with same-shape operators. Ours use the broadcasting ones, as arrays do.
BROADCASTING = {
    **{f"elemwise_{name}": f"broadcast_{name}" for name in ("add", "sub", "mul", "div")},
    **{
        f"_{name}": f"broadcast_{name}"
        for name in (
            *("mod", "power", "maximum", "minimum", "hypot"),
            *("equal", "not_equal", "greater", "greater_equal", "lesser", "lesser_equal"),
        )
    },
}
SAME_SHAPE = {broadcasting: same for same, broadcasting in BROADCASTING.items()}

_HINTS = {
    "broadcast_add": "_plus",
    "broadcast_sub": "_minus",
    "broadcast_axis": "broadcast_axes",
    "reverse": "flip",
    "SliceChannel": "split",
    "SwapAxis": "swapaxes",
}
_OUTPUTS = {
    "BatchNorm": ("output", "mean", "var"),
    "_contrib_SyncBatchNorm": ("output", "mean", "var"),
    "_contrib_BatchNormWithReLU": ("output", "mean", "var"),
    "_contrib_Proposal": ("output", "score"),
    "_contrib_MultiProposal": ("output", "score"),
    "LayerNorm": ("output", "mean", "std"),
    "GroupNorm": ("output", "mean", "std"),
    "RNN": ("output", "state_output", "statecell_output"),
    "_contrib_MultiBoxTarget": ("loc_target", "loc_mask", "cls_target"),
}
_ALWAYS_NUMBERED = ("SliceChannel", "_contrib_box_nms")
_INITS = {
    "moving_mean": '["zero", {}]',
    "moving_var": '["one", {}]',
    "LeakyReLU gamma": '["Constant", {"value": 0.25}]',
    "UpSampling weight": '["bilinear", {}]',
}


def output_name(entry: Entry) -> str:
    node, position = entry
    if node.op is None:
        return node.name
    if node.op.name in _OUTPUTS:
        return f"{node.name}_{_OUTPUTS[node.op.name][position]}"
    return f"{node.name}_output{position if node.width > 1 or node.op.name in _ALWAYS_NUMBERED else ''}"


def implied_variable(op: Operator, name: str, argument: str, annotations: Mapping[str, str]) -> Entry:
    """The variable for an input that the node `name` was not given."""
    init = _INITS.get(argument) or _INITS.get(f"{op.name} {argument}")
    return Entry(Node(None, f"{name}_{argument}", annotations={**annotations, **({"__init__": init} if init else {})}))


def default_hint(op: Operator) -> str:
    """The stem of the automatic name of a node made by arithmetic, by a method or by a helper function."""
    if op.name in _HINTS:
        return _HINTS[op.name]
    if op.name.endswith("_scalar") and not any(word in op.name for word in ("equal", "greater", "lesser", "logical")):
        return op.name.removesuffix("_scalar") + "scalar"
    return SAME_SHAPE.get(op.name, op.name).replace("elemwise_", "_").lower()
