"""A symbol's graph as a table or as a drawing. Also known as `viz`."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hybrid._base.errors import printable
from hybrid._base.publishing import publish
from hybrid._graph.annotations import BROADCASTS
from hybrid._graph.infer import Solver
from hybrid._graph.nodes import NodeEntry, SymbolNode, auxiliary, depth_first
from hybrid._graph.symbol_base import listed
from hybrid.symbol import Symbol
from hybrid_ir import Shape

__all__ = ["plot_network", "print_summary"]

_COLUMNS = ("Layer (type)", "Output Shape", "Param #", "Previous Layer")
_BOX = {"shape": "box", "fixedsize": "true", "width": "1.3", "height": "0.8034", "style": "filled"}
_VARIABLE_COLOUR, _OTHER_COLOUR = "#8dd3c7", "#fccde5"
_COLOURS = {
    **dict.fromkeys(["Convolution", "FullyConnected"], "#fb8072"),
    **dict.fromkeys(["Activation", "LeakyReLU"], "#ffffb3"),
    **dict.fromkeys(["Concat", "Flatten", "Reshape"], "#fdb462"),
    "BatchNorm": "#bebada",
    "Pooling": "#80b1d3",
}
# A recurrent layer's weights are joined before an operator takes them, so only their names tell.
_WEIGHT_NAME = re.compile(r"_(weight|bias|gamma|beta|(moving|running)_(mean|var))$")


def print_summary(
    symbol: Symbol,
    shape: Mapping[str, Shape] | None = None,
    line_length: int = 120,
    positions: Sequence[float] = (0.44, 0.64, 0.74, 1.0),
) -> None:
    """Print a row for each operator, with its shape for one sample and the number of its parameters.

    `shape` gives those of the inputs. Without it, only the parameters that do not depend on them are counted.
    `positions` are where the columns end, in characters or as shares of `line_length`.
    """
    solver = _solved(symbol, shape)
    if len(positions) != len(_COLUMNS):
        raise ValueError(f"positions must say where each of {len(_COLUMNS)} columns ends, not {positions!r:.100}")
    ends = [int(end * line_length if positions[-1] <= 1 else end) for end in positions]
    nodes = depth_first(symbol._heads)
    shown = dict.fromkeys(node for node in nodes if node.op or node is nodes[0])
    states = auxiliary(nodes)
    counted: dict[NodeEntry, int] = {}
    layers = []
    for node in shown:
        known = (entry for entry in node.weights if entry in solver.complete and entry.node not in states)
        sizes = {entry: math.prod(solver.shapes[entry]) for entry in known}
        counted |= sizes
        first, *others = [entry.node.name for entry in node.inputs if entry.node in shown] or [""]
        extents = _crossed(solver.shapes[NodeEntry(node)][1:]) if shape is not None and node.width == 1 else ""
        rows = [(f"{node.name}({_kind(node)})", extents, str(sum(sizes.values())), first)]
        layers.append("\n".join(_line(row, ends) for row in rows + [("", "", "", name) for name in others]))
    thin, thick = "_" * line_length, "=" * line_length
    total = f"Total params: {sum(counted.values())}"
    print(thin, _line(_COLUMNS, ends), thick, f"\n{thin}\n".join(layers), thick, total, thin, sep="\n")


def plot_network(
    symbol: Symbol,
    title: str = "plot",
    save_format: str = "pdf",
    shape: Mapping[str, Shape] | None = None,
    dtype: Mapping[str, Any] | None = None,
    node_attrs: Mapping[str, str] | None = None,
    hide_weights: bool = True,
) -> Any:
    """A `graphviz.Digraph`. Given the `shape` or the `dtype` of the inputs, its edges show those of each value.

    `node_attrs` are Graphviz's attributes for every node.
    """
    try:
        import graphviz
    except ImportError as error:
        raise ImportError("plot_network needs the graphviz package: pip install graphviz") from error
    solver = _solved(symbol, shape)
    dtypes = {} if dtype is None else symbol._dtypes((), dtype)
    nodes = depth_first(symbol._heads)
    if dtype is not None and (unknown := [node.name for node in nodes if NodeEntry(node) not in dtypes]):
        raise ValueError(f"dtype is incomplete: it does not decide those of {listed(unknown[:5])}")
    weights = {entry.node for node in nodes for entry in node.weights}
    if hide_weights:
        nodes = [node for node in nodes if node.op or not (node in weights or _WEIGHT_NAME.search(node.name))]
    keys = _keys(nodes)
    drawing = graphviz.Digraph(title, format=save_format)
    for node in nodes:
        colour = _COLOURS.get(_kind(node), _OTHER_COLOUR) if node.op else _VARIABLE_COLOUR
        look = {**_BOX, **({} if node.op else {"shape": "oval"}), "fillcolor": colour, **(node_attrs or {})}
        drawing.node(keys[node], **{"label": graphviz.escape("\n".join(map(printable, _label(node)))), **look})
    for node in nodes:
        for entry in (entry for entry in node.inputs if entry.node in keys):
            label = "" if shape is None else _crossed(solver.shapes[entry][1:])
            label += "" if dtype is None else f"({np.dtype(dtypes[entry])})"
            # Edges that point backwards put the inputs at the bottom.
            drawing.edge(keys[node], keys[entry.node], label or None, dir="back", arrowtail="open")
    return drawing


def _solved(symbol: Symbol, shapes: Mapping[str, Shape] | None) -> Solver:
    if not isinstance(symbol, Symbol):
        raise TypeError(f"symbol must be a Symbol, not {type(symbol).__name__}; call a block on sym.var('data')")
    solver = symbol._solve((), shapes or {})
    unknown = [node for node in depth_first(symbol._heads) if not solver.complete.issuperset(node.outputs)]
    if shapes is not None and unknown:
        raise ValueError(f"shape is incomplete: it does not decide those of {listed(x.name for x in unknown[:5])}")
    return solver


def _kind(node: SymbolNode) -> str:
    """The operator's name in MXNet, whose arithmetic does not broadcast."""
    if node.op is None:
        return "null"
    return (BROADCASTS in node.annotations and node.op.same_shape_twin) or node.op.name


def _crossed(extents: Shape) -> str:
    return "x".join(map(str, extents))


def _line(cells: Sequence[str], ends: Sequence[int]) -> str:
    widths = (max(end - start, 0) for start, end in zip([0, *ends], ends, strict=False))
    return "".join(f"{printable(cell):{width or ''}.{width}}" for cell, width in zip(cells, widths, strict=True))


def _label(node: SymbolNode) -> list[str]:
    """The commonest layers show their settings, and all else its name."""
    attrs = {**node.op.defaults, **node.attrs} if node.op else {}
    match kind := _kind(node):
        case "Convolution":
            return [kind, f"{_window(attrs)}, {attrs['num_filter']}"]
        case "Pooling":
            return [kind, f"{attrs['pool_type']}, {_window(attrs)}"]
        case "FullyConnected":
            return [kind, str(attrs["num_hidden"])]
        case "Activation" | "LeakyReLU":
            return [kind, node.attrs.get("act_type", "Leaky")]
    return [node.name]


def _window(attrs: Mapping[str, Any]) -> str:
    return f"{_crossed(attrs['kernel']) or 'global'}/{_crossed(attrs['stride']) or 1}"


def _keys(nodes: Sequence[SymbolNode]) -> dict[SymbolNode, str]:
    """What the drawing knows each node by: its name, unless another has it too, or Graphviz would read more into it."""
    counts = Counter(node.name for node in nodes)
    plain = {name for name, count in counts.items() if count == 1 and re.fullmatch(r"[\w.-]+", name, re.ASCII)}
    return {node: node.name if node.name in plain else f"node {at}" for at, node in enumerate(nodes)}


publish(globals())
