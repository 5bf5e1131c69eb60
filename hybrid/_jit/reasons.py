"""Why a call runs the version that it does, in words."""

from collections.abc import Sequence
from typing import Any

import hybrid_ir as ir
from hybrid._base.errors import printable
from hybrid._exec.versions import Choice
from hybrid._graph.origin import Origin
from hybrid._jit.dynamic import Dynamic


def _guard(guard: ir.Guard) -> str:
    origin = guard.origin if isinstance(guard.origin, Origin) else Origin()
    place = str(origin) if origin.line else f"\n  in block {printable(origin.block)}" if origin.block else ""
    return f"{guard}{place}"


def _indented(text: str) -> str:
    return "  " + "\n  ".join(map(printable, text.split("\n")))


def for_version(sizes: ir.Sizes | None, values: Sequence[int], refusal: str) -> str:
    """The start of `explain`. It is empty for a program that was meant to be static."""
    if refusal:
        return f"this program is for one shape, as building it for every size raised\n{_indented(refusal)}\n\n"
    if sizes is None:
        return ""
    named = (f"{x.name} = {value} (tuned for {x.hint})" for x, value in zip(sizes.declared, values, strict=True))
    guards = "".join(f"\n{_indented(_guard(guard))}" for guard in sizes.guards)
    return f"sizes that vary: {', '.join(named)}\nguards:{guards or ' none'}\n\n"


def for_compiling_again(choice: Choice[Any], dynamic: Dynamic) -> str:
    """The end of the warning that an owner keeps compiling."""
    if dynamic is False:
        return ", once for each shape, as dynamic=False asks. Without it, one program serves every size"
    if refusal := choice.recipe.refusal:
        return f", once for each shape, as building it for every size raised\n{_indented(refusal)}"
    if choice.missed:
        return (
            ", because its code depends on the value of a size. Keep sizes out of int(), len(), range() and branches,"
            f" or pad inputs to a few shapes. An earlier program holds only if\n{_indented(_guard(choice.missed))}"
        )
    return (
        ", once for each new dtype, rank or plain argument, and after each change to its children or parameters."
        " Pass changing numbers as arrays, or run the code eagerly"
    )
