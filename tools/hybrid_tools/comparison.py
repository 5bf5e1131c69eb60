"""`diff`: how two files of arrays differ."""

from argparse import Namespace
from typing import Any

import numpy as np

from hybrid._inspect.tables import table
from hybrid.base import MXNetError
from hybrid_ir import Array
from hybrid_tools.array_files import read_named
from hybrid_tools.report import Report, counted, spell_shape


def diff(arguments: Namespace) -> int:
    if not (arguments.rtol >= 0 and arguments.atol >= 0):
        raise MXNetError("--rtol and --atol must be numbers from 0 up")
    first, second = read_named(arguments.first), read_named(arguments.second)
    names = list(first | second)
    entries, rows = [], []
    for name in names:
        if name in first and name in second:
            found = _compare(first[name], second[name], arguments.rtol, arguments.atol)
        else:
            side = "first" if name in first else "second"
            found = Report({"only_in": side}, f"only in {getattr(arguments, side)}")
        if found.data:
            entries.append({"name": name, **found.data})
            rows.append((name, found.text))
    lines = [table(("name", "difference"), rows, "<<")] if rows else []
    lines.append(f"{counted(len(names), 'array')}: {len(names) - len(rows)} the same, {len(rows)} different")
    Report({"arrays": len(names), "differences": entries}, "\n".join(lines)).show(arguments.json)
    return int(bool(entries))


def _compare(a: Array, b: Array, rtol: float, atol: float) -> Report:
    """Its data is empty if they are the same. NaN equals NaN."""
    if a.shape != b.shape:
        return Report({"shapes": [a.shape, b.shape]}, f"shape {spell_shape(a.shape)} against {spell_shape(b.shape)}")
    data: dict[str, Any] = {}
    notes = []
    if a.dtype != b.dtype:
        data["dtypes"] = [a.dtype.name, b.dtype.name]
        notes.append(f"dtype {a.dtype} against {b.dtype}")
    unequal = (a != b) & ~(np.isnan(a) & np.isnan(b))
    # Extended precision holds every int64 exactly.
    wide = np.float64 if a.dtype.kind == b.dtype.kind == "f" else np.longdouble
    x, y = a[unequal].astype(wide), b[unequal].astype(wide)
    with np.errstate(all="ignore"):
        gaps = abs(x - y)
        if count := np.count_nonzero(~((gaps <= atol + rtol * abs(y)) & np.isfinite(gaps))):
            data |= {"size": a.size, "different": int(count), "max_difference": float(gaps.max())}
            notes.append(f"{count:,} of {counted(a.size, 'value')}, by up to {gaps.max():.4g}")
    return Report(data, "; ".join(notes))
