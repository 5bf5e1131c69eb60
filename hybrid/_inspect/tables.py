"""Tables and sizes for the terminal."""

from collections.abc import Iterable, Sequence

from hybrid._base.errors import printable

# One very long cell must not widen every row.
_WIDEST_PADDING = 70


def table(header: Sequence[str], rows: Iterable[Sequence[str]], alignment: str) -> str:
    """`alignment` has a `<` or a `>` for each column."""
    lines = [header, *([printable(cell) for cell in row] for row in rows)]
    widths = [min(max(map(len, column)), _WIDEST_PADDING) for column in zip(*lines, strict=True)]
    layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip(alignment, widths, strict=True))
    return "\n".join(layout.format(*line).rstrip() for line in lines)


def quantity(count: float, unit: str) -> str:
    """Three digits and a decimal prefix: `46.7 MB`."""
    prefixes = ("", "k", "M", "G", "T", "P")
    power = sum(count >= 999.5 * 1000**step for step in range(len(prefixes) - 1))
    return f"{count / 1000**power:.3g} {prefixes[power]}{unit}"
