"""Write operators.md from the registry, and functions.md from `np` and `npx`: `python docs/make_operators.py`."""

import inspect
import itertools
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

from hybrid import np, npx
from hybrid._ops import OPERATORS, Operator, attributes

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
    "Losses": ["losses", "hawkes"],
    "Sequences": ["recurrent", "sequences", "attention", "rotary"],
    "Control flow and Python": ["control_flow", "custom"],
    "Resampling and regions": ["resampling", "regions"],
    "Detection": ["boxes", "multibox", "proposals"],
    "Images": ["images"],
    "Linear algebra": ["linalg", "fourier"],
    "Random numbers": ["sampling", "densities", "zipfian_sampling"],
    "Optimizer updates": ["updates", "fused_updates"],
    "Sparse arrays": ["sparse", "packed_csr"],
}
HEAD = """\
# Operators

<!-- Written by docs/make_operators.py. -->

Each operator is a function of `nd`, of `sym` and of `F` in `hybrid_forward`. The tables give the names that a
`-symbol.json` holds: `_contrib_X`, `_linalg_X`, `_image_X` and `_random_X` are `F.contrib.X`, `F.linalg.X` and so on,
and other names with a leading underscore are in `F._internal`. Arrays come before the semicolon and attributes after
it. `help(nd.X)` adds each attribute's type, range and choices, and the hints for MXNet's engine, such as `cudnn_off`,
which are accepted and have no effect. [differences.md](differences.md) lists the operators that are absent, and
[functions.md](functions.md) has `mx.np` and `mx.npx`.
"""
FUNCTIONS_HEAD = """\
# The functions of `mx.np` and `mx.npx`

<!-- Written by docs/make_operators.py. -->

Those in the tables take arrays and symbols alike; [numpy.md](numpy.md) has their rules and limits.
Those under "Eager only" are computed by NumPy, as in MXNet: they have no gradient, and cannot be hybridized.
"""
MODULES = {
    "np": np,
    "np.linalg": np.linalg,
    "np.random": np.random,
    "npx": npx,
    "npx.random": npx.random,
    "npx.image": npx.image,
}


def _arguments(operator: Operator) -> str:
    named = [
        f"{name}={attributes.to_text(operator.defaults[name])}" if name in operator.defaults else name
        for name, kind in operator.kinds.items()
        if kind != attributes.Hint and kind is not typing.Any
    ]
    inputs = ", ".join([*operator.inputs, *["*inputs"] * operator.variadic])
    return f"{inputs}; {', '.join(named)}".strip() if named else inputs


def _row(names: list[str], arguments: str, function: Callable[..., object]) -> str:
    summary = (inspect.getdoc(function) or "").split("\n\n")[0].replace("\n", " ").replace("|", "\\|")
    return f"| {', '.join(f'`{name}`' for name in names)} | {f'`{arguments}`' if arguments else ''} | {summary} |"


def _table(title: str, rows: list[str]) -> list[str]:
    return [f"## {title}", "", "| Names | Arguments | Result |", "|---|---|---|", *rows, ""]


def _operators_page() -> str:
    places = {module: (rank, title) for rank, (title, modules) in enumerate(SECTIONS.items()) for module in modules}

    def section(operator: Operator) -> tuple[int, str]:
        return places[operator.function.__module__.rpartition(".")[2]]

    classic = {operator for operator in OPERATORS.values() if not operator.is_numpy}
    ordered = sorted(classic, key=lambda found: (section(found), found.name.lstrip("_").lower(), found.name))
    lines = [HEAD]
    for (_, title), operators in itertools.groupby(ordered, section):
        lines += _table(title, [_row([x.name, *x.aliases], _arguments(x), x.function) for x in operators])
    return "\n".join(lines)


def _functions(module: ModuleType) -> Iterator[tuple[Callable[..., object], list[str]]]:
    """Each with all its names. NumPy's own, such as `set_printoptions`, are left out."""
    names: dict[Callable[..., object], list[str]] = {}
    for name in sorted(module.__all__):
        if inspect.isfunction(found := getattr(module, name)) and found.__module__.startswith("hybrid"):
            names.setdefault(found, []).append(name)
    return iter(names.items())


def _signature(function: Callable[..., object]) -> str:
    parameters = inspect.signature(function).parameters.values()
    return ", ".join(str(x.replace(annotation=x.empty)) for x in parameters if x.name not in ("name", "labels"))


def _functions_page() -> str:
    lines = [FUNCTIONS_HEAD]
    for title, module in MODULES.items():
        rows, eager_only = [], []
        for function, names in _functions(module):
            if hasattr(function, "is_handed_over"):
                eager_only += names
            else:
                rows.append(_row(names, _signature(function), function))
        lines += _table(f"`{title}`", rows)
        if eager_only:
            lines += [f"**Eager only:** {', '.join(f'`{name}`' for name in eager_only)}.", ""]
    return "\n".join(lines)


def pages() -> dict[Path, str]:
    folder = Path(__file__).parent
    return {folder / "operators.md": _operators_page(), folder / "functions.md": _functions_page()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
