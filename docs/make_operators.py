"""Write operators.md from the registry: `python docs/make_operators.py`."""

import inspect
import itertools
import typing
from pathlib import Path

from hybrid._ops import OPERATORS, Operator, attributes

PAGE = Path(__file__).with_name("operators.md")
# The modules of hybrid._ops under each heading.
SECTIONS = {
    "One element": ["unary"],
    "Two elements": ["binary"],
    "Reductions and order": ["reducing", "ordering"],
    "Creation": ["creation"],
    "Shapes and slices": ["reshaping", "slicing"],
    "Indices": ["lookups", "indexing"],
    "Products": ["products", "matmul", "narrow_weights"],
    "Activations and norms": ["activations", "normalization", "rectified_norm"],
    "Convolution and pooling": ["convolution", "deformable", "correlation", "pooling"],
    "Losses": ["losses"],
    "Sequences": ["recurrent", "sequences", "attention", "rotary"],
    "Control flow and Python": ["control_flow", "custom"],
    "Resampling and regions": ["resampling", "regions"],
    "Detection": ["boxes", "multibox", "proposals"],
    "Images": ["images"],
    "Linear algebra": ["linalg"],
    "Random numbers": ["sampling", "densities"],
    "Optimizer updates": ["updates"],
}
HEAD = """\
# Operators

<!-- Written by docs/make_operators.py. -->

Each operator is a function of `nd`, of `sym` and of `F` in `hybrid_forward`. The tables give the names that a
`-symbol.json` holds: `_contrib_X`, `_linalg_X`, `_image_X` and `_random_X` are `F.contrib.X`, `F.linalg.X` and so on,
and other names with a leading underscore are in `F._internal`. Arrays come before the semicolon and attributes after
it. `help(nd.X)` adds each attribute's type, range and choices, and the hints for MXNet's engine, such as `cudnn_off`,
which are accepted and have no effect. [differences.md](differences.md) lists the operators that are absent.
"""


def _arguments(operator: Operator) -> str:
    named = [
        f"{name}={attributes.to_text(operator.defaults[name])}" if name in operator.defaults else name
        for name, kind in operator.kinds.items()
        if kind != attributes.Hint and kind is not typing.Any
    ]
    inputs = ", ".join([*operator.inputs, *["*inputs"] * operator.variadic])
    return f"{inputs}; {', '.join(named)}".strip() if named else inputs


def _row(operator: Operator) -> str:
    names = ", ".join(f"`{name}`" for name in (operator.name, *operator.aliases))
    summary = (inspect.getdoc(operator.function) or "").split("\n\n")[0].replace("\n", " ")
    return f"| {names} | `{_arguments(operator)}` | {summary} |"


def page() -> str:
    places = {module: (rank, title) for rank, (title, modules) in enumerate(SECTIONS.items()) for module in modules}

    def section(operator: Operator) -> tuple[int, str]:
        return places[operator.function.__module__.rpartition(".")[2]]

    ordered = sorted(
        set(OPERATORS.values()), key=lambda found: (section(found), found.name.lstrip("_").lower(), found.name)
    )
    lines = [HEAD]
    for (_, title), operators in itertools.groupby(ordered, section):
        lines += [f"## {title}", "", "| Names | Arguments | Result |", "|---|---|---|", *map(_row, operators), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
