"""The axes that a model's file names, as the argument `dynamic` would name them."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import hybrid_ir as ir
from hybrid._base.errors import printable
from hybrid._formats.files import PathLike
from hybrid._graph.origin import user_stacklevel
from hybrid._jit.chain import trace_whole_or_chain
from hybrid._jit.dynamic import sizes_named_by
from hybrid._jit.inference import Inference, as_arguments
from hybrid._jit.owners import formals_of, input_names
from hybrid._jit.signature import CallSignature


def files_axes(net: Callable[..., Any], arguments: Sequence[Any]) -> dict[str, dict[int, str]]:
    """For a call with these bound arguments. It is empty unless `net` comes from a file with named axes."""
    if not (named := getattr(net, "_named_axes", None)):
        return {}
    signature = CallSignature.of(arguments)
    names, axes = input_names(net, signature.pattern), dict[str, dict[int, str]]()
    for size, places in sizes_named_by([named.get(name, {}) for name in names], signature.shapes).items():
        for position, axis in places:
            axes.setdefault(names[position], {})[axis] = size
    return axes


def trace_with_files_axes(net: Callable[..., Any], inputs: Any, path: PathLike) -> Inference:
    """Exporters also name axes that their graph fixes. Those become numbers, with a warning about `path`."""
    axes = files_axes(net, as_arguments(net, *formals_of(net).spread(inputs))[0])
    while True:
        inference = trace_whole_or_chain(net, inputs, axes if any(axes.values()) else None)
        if not (pinned := pinned_sizes(inference.sizes)):
            return inference
        for size, value in pinned.items():
            warnings.warn(
                printable(f"{path} takes only sizes for which {size} == {value}"), stacklevel=user_stacklevel()
            )
        axes = {name: {axis: size for axis, size in x.items() if size not in pinned} for name, x in axes.items()}


def pinned_sizes(sizes: ir.Sizes | None) -> dict[str, int]:
    """Those for which the graph holds at one value only."""
    return {name: sizes[name] for name in sizes.names if not ir.varies(sizes[name])} if sizes else {}
