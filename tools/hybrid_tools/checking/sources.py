"""Scripts and notebooks as syntax trees. Nothing in them is run."""

import ast
import codecs
import importlib.util
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from hybrid._formats.files import parse_json
from hybrid_tools.checking.findings import Finding, Place

# The commonest statements of Python 2, as ones that use the same names on the same lines.
_FROM_PYTHON_2 = {
    r"(^|[:;])([ \t]*(?:print|exec))[ \t]*(?=[ \t][^\s(=>]|['\"])": r"\1\2, ",
    r"^([ \t]*except [^:\n]+),[ \t]*(\w+)[ \t]*:": r"\1 as \2:",
    r"^([ \t]*raise [\w.]+),": r"\1;",
    r"\b(\d+)L\b": r"\1",
}
_MAGICS = {r"^([ \t]*)%time(?:it)?[ \t]+(?!-)": r"\1", r"^([ \t]*)(?:[%!?]|\w+[ \t]*=[ \t]*[%!]|[\w.]+\?).*": r"\1pass"}
_CELLS_OF_PYTHON = ("%%time", "%%capture", "%%prun")


def _decoded(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace")
    try:
        return importlib.util.decode_source(content)
    except (SyntaxError, UnicodeError, LookupError):  # the names that matter are ASCII in any encoding
        return content.decode("latin-1")


def _cells(content: bytes) -> Iterator[tuple[int, str]]:
    notebook = parse_json(content)
    if not isinstance(notebook, dict) or not isinstance(notebook.get("cells"), list):
        raise ValueError("not a notebook of format 4")
    for number, cell in enumerate(notebook["cells"], 1):
        match cell:
            case {"cell_type": "code", "source": str() | list() as lines}:
                text = "".join(map(str, lines))
                if not text.lstrip().startswith("%%") or text.lstrip().startswith(_CELLS_OF_PYTHON):
                    yield number, text


def _parse(text: str, rewrites: dict[str, str]) -> ast.Module:
    for pattern, replacement in rewrites.items():
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text)


def _tree(text: str, place: Place, findings: list[Finding]) -> ast.Module | None:
    magics = _MAGICS if place.cell else {}
    for rewrites in {}, magics, magics | _FROM_PYTHON_2:
        try:
            tree = _parse(text, rewrites)
        except SyntaxError as error:
            failure = Finding(place._replace(line=error.lineno or 0), "unread", "", f"syntax error: {error.msg}")
        except (ValueError, RecursionError, MemoryError) as error:
            failure = Finding(place, "unread", "", f"Python cannot parse it: {error}")
        else:
            if len(rewrites) > len(magics):
                findings.append(
                    Finding(
                        failure.place._replace(line=0), "note", "", "this is Python 2, and must be converted to run"
                    )
                )
            return tree
    findings.append(failure)
    return None


def read_trees(path: Path, findings: list[Finding]) -> list[tuple[Place, ast.Module]]:
    """One tree, or one for each cell. What cannot be read joins `findings`."""
    try:
        content = path.read_bytes()
        texts = list(_cells(content)) if path.suffix == ".ipynb" else [(0, _decoded(content))]
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else f"the file is {error}"
        findings.append(Finding(Place(path), "unread", "", str(reason)))
        return []
    trees = ((Place(path, cell), _tree(text, Place(path, cell), findings)) for cell, text in texts)
    return [(place, tree) for place, tree in trees if tree]
