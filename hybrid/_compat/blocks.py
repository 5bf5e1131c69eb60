"""MXNet's private names for blocks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hybrid._compat.adding import add
from hybrid._jit import nesting
from hybrid._jit.revision import clock
from hybrid._jit.signature import CallSignature
from hybrid.gluon import HybridBlock, SymbolBlock, block
from hybrid.ndarray import NDArray
from hybrid.symbol import Symbol, var

# How arrays nest: 0 is an array, -1 is None, a larger number is a symbol with so many outputs, and a list is a list.
Format = Any


def _flatten(args: Any, inout_str: str) -> tuple[list[Any], Format]:
    if isinstance(args, list | tuple):
        parts = [_flatten(item, inout_str) for item in args]
        return [leaf for leaves, _ in parts for leaf in leaves], [form for _, form in parts]
    if isinstance(args, Symbol):
        return [args], len(args) if len(args) > 1 else 0
    if args is None or isinstance(args, NDArray):
        return [args], -1 if args is None else 0
    raise ValueError(f"a block's {inout_str} must be arrays, symbols or lists of them, not {type(args).__name__}")


def _regroup(args: Sequence[Any], fmt: Format) -> Any:
    waiting = list(args)

    def take(form: Format) -> Any:
        if not isinstance(form, int):
            return [take(part) for part in form]
        return [waiting.pop(0) for _ in range(form)] if form > 0 else waiting.pop(0)

    return take(fmt)


def _format_of(pattern: nesting.Pattern) -> Format:
    """MXNet has no format for other plain values than None. They too are no inputs of the graph."""
    if nesting.is_leaf(pattern):
        return 0
    return -1 if isinstance(pattern, nesting.Fixed) else [_format_of(part) for part in nesting.parts_of(pattern)]


def _pattern_of(form: Format) -> nesting.Pattern:
    if not isinstance(form, int):
        return tuple(map(_pattern_of, form))
    return (None,) * form if form > 0 else nesting.flatten(None, []) if form < 0 else None


class _Graph(NamedTuple):
    inputs: list[Symbol]
    output: Symbol
    in_format: Format
    out_format: Format


def _graph_of(net: HybridBlock, signature: CallSignature | None = None) -> _Graph | None:
    """What a block traces for `signature`, or did for its latest call."""
    if isinstance(net, SymbolBlock):
        in_format = vars(net).get("_in_format", [0] * len(net._inputs))
        return _Graph(list(map(var, net._inputs)), net._graph, in_format, _format_of(net._pattern))
    if (signature := signature or net._cache.latest()) is None:
        return None
    with clock.lock:
        recording = net._recording(signature)
    inputs = [Symbol(node.outputs) for node in recording.inputs]
    return _Graph(inputs, Symbol(recording.heads), _format_of(signature.pattern), _format_of(recording.pattern))


def _cached_graph(net: HybridBlock) -> tuple[Any, ...]:
    return graph[:2] if (graph := _graph_of(net)) else ()


def _drop_graph(net: HybridBlock, graph: Any) -> None:
    if graph:
        raise AttributeError(f"{net._label} traces its own graph, which can only be dropped; make a SymbolBlock")
    net._clear_cached_op()


def _get_graph(net: HybridBlock, *args: Any) -> tuple[Any, ...]:
    return _cached_graph(net) or _graph_of(net, CallSignature.of(args))[:2]  # type: ignore[index]


def _in_format(net: HybridBlock) -> Format:
    return (graph := _graph_of(net)) and graph.in_format


def _out_format(net: HybridBlock) -> Format:
    return (graph := _graph_of(net)) and graph.out_format


def _set_in_format(net: SymbolBlock, form: Format) -> None:
    """It is only kept, since a SymbolBlock takes its inputs in any nesting."""
    vars(net)["_in_format"] = form


def _set_out_format(net: SymbolBlock, form: Format) -> None:
    pattern = _pattern_of(form)
    if (count := nesting.count_leaves(pattern)) != len(net._graph):
        raise ValueError(f"the format {form} is for {count} outputs, but {net._label} has {len(net._graph)}")
    net._pattern = pattern
    net._clear_cached_op()


def install() -> None:
    add(block, _flatten=_flatten, _regroup=_regroup)
    add(HybridBlock, _cached_graph=property(_cached_graph, _drop_graph), _get_graph=_get_graph)
    add(HybridBlock, _in_format=property(_in_format), _out_format=property(_out_format))
    add(
        SymbolBlock, _in_format=property(_in_format, _set_in_format), _out_format=property(_out_format, _set_out_format)
    )
