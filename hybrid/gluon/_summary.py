"""The table that `Block.summary` prints."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

from hybrid._base.errors import printable
from hybrid.gluon._parameter import Parameter
from hybrid.gluon._tree import Tree
from hybrid.ndarray.ndarray import NDArray

_WIDTH = 80


def summarize(root: Tree, inputs: Sequence[Any], keywords: Mapping[str, Any]) -> str:
    """Hybridized blocks run as Python for this one call, so that every layer shows."""
    rows = [("Input", ", ".join(filter(None, map(_shapes, (inputs, keywords)))), 0)]
    used: list[Parameter] = []

    def add_row(block: Tree, arguments: Any, output: Any) -> None:
        own = [parameter for parameter in block.params.values() if parameter._data or parameter._parts]
        used.extend(own)
        rows.append((f"{type(block).__name__}-{len(rows)}", _shapes(output), _count(own)))

    with contextlib.ExitStack() as stack:
        for block in root._descendants():
            if block._is_layer:
                stack.enter_context(block.register_forward_hook(add_row))
            if getattr(block, "_active", False) and block._runs_as_python:
                vars(block)["_active"] = False
                stack.callback(setattr, block, "_active", True)
        root(*inputs, **keywords)
    total, unique = _count(used), _count(list(set(used)))
    trainable = _count([parameter for parameter in used if parameter.grad_req != "null"])
    header, *body = (f"{a:>20}  {b:>42} {c:>15}" for a, b, c in [("Layer (type)", "Output Shape", "Param #"), *rows])
    totals = [
        "Parameters in forward computation graph, duplicate included",
        f"   Total params: {total}",
        f"   Trainable params: {trainable}",
        f"   Non-trainable params: {total - trainable}",
        f"Shared params in forward computation graph: {total - unique}",
        f"Unique parameters in model: {unique}",
    ]
    return "\n".join(["-" * _WIDTH, header, "=" * _WIDTH, *body, "=" * _WIDTH, *totals, "-" * _WIDTH])


def _count(parameters: Sequence[Parameter]) -> int:
    return sum(math.prod(parameter.shape or ()) for parameter in parameters)


def _shapes(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{printable(str(key))}: {_bracketed(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_bracketed, value))
    return str(value.shape if isinstance(value, NDArray) else value)


def _bracketed(value: Any) -> str:
    text = _shapes(value)
    return f"{{{text}}}" if isinstance(value, dict) else f"[{text}]" if isinstance(value, list | tuple) else text
