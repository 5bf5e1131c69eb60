"""`inspect --plot`: a small histogram of each array, all in one picture."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from hybrid._base.errors import printable
from hybrid._formats.files import atomic_write
from hybrid.base import MXNetError
from hybrid_ir import Array

MAX_ARRAYS = 2000
_BINS = 48
_NAME_LENGTH = 36
_CELL_INCHES = (2.4, 1.4)


def finite_values(array: Array) -> Array:
    finite = np.isfinite(array)
    return array.reshape(-1) if finite.all() else array[finite]


def plot_histograms(arrays: Mapping[str, Array], path: Path) -> None:
    if not 0 < len(arrays) <= MAX_ARRAYS:
        raise MXNetError(f"--plot draws 1 to {MAX_ARRAYS} arrays, not {len(arrays)}")
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise MXNetError("--plot needs matplotlib: pip install 'hybrid[plot]'") from None
    columns = math.ceil(math.sqrt(len(arrays) / 2))
    rows = math.ceil(len(arrays) / columns)
    figure = Figure(figsize=(columns * _CELL_INCHES[0], rows * _CELL_INCHES[1]))
    # One set of axes with a unit square for each array: hundreds of subplots would take a minute.
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, columns), ylim=(rows, 0))
    axes.set_axis_off()
    for number, (name, array) in enumerate(arrays.items()):
        y, x = divmod(number, columns)
        name = printable(name)
        title = name if len(name) <= _NAME_LENGTH else f"...{name[3 - _NAME_LENGTH :]}"
        labels = [(0.5, 0.16, "center", title)]
        values = finite_values(array).astype(np.float64)
        if values.size:
            low, high = values.min(), values.max()
            # Halves, so that the span of float64 values cannot overflow.
            span = high / 2 - low / 2
            counts = np.histogram((values / 2 - low / 2) / span if span else [0.5], _BINS, (0, 1))[0]
            edges = x + np.linspace(0.06, 0.94, _BINS + 1)
            axes.stairs(y + 0.8 - 0.58 * counts / counts.max(), edges, baseline=y + 0.805, fill=True, color="C0")
            labels += [(0.06, 0.91, "left", f"{low:.3g}"), (0.94, 0.91, "right", f"{high:.3g}")]
        if values.size < array.size:
            labels.append((0.5, 0.91, "center", f"{array.size - values.size} NaN/inf"))
        for across, down, side, text in labels:
            axes.text(x + across, y + down, text, ha=side, size=8, parse_math=False)
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:] or "png")
