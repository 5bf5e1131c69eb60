"""The nodes of a `-symbol.json` that would not load. The reader judges each one, in a graph of its own."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hybrid._formats.files import parse_json
from hybrid._graph import read, stand_ins
from hybrid._ops import OPERATORS
from hybrid.base import MXNetError
from hybrid_tools.checking.findings import Finding, Place

_STRINGS_AND_LINES = re.compile(r'"(?:[^"\\]|\\.)*"(?:[ \t]*:)?|\n')


def _with_op(value: Any) -> Iterator[dict[str, Any]]:
    """Every object that has the key "op", in the order of those keys in the text."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ()):
        if key == "op":
            yield value
        yield from _with_op(item)


def _lines_of_ops(text: str) -> Iterator[int]:
    line = 1
    for token in _STRINGS_AND_LINES.findall(text):
        line += token == "\n"
        if token.startswith('"op"') and token.endswith(":"):
            yield line


def _node_refusal(node: dict[str, Any], version: Any) -> str | None:
    if node.get("subgraphs") and node["op"] in OPERATORS:
        return None  # the nodes inside have their own turn
    variables = [{"op": "null", "name": f"input{at}", "inputs": []} for at in range(len(node["inputs"]))]
    alone: dict[str, Any] = {key: node[key] for key in ("op", "param", "attr", "attrs") if key in node}
    alone |= {"name": "alone", "inputs": [[at, 0] for at in range(len(variables))]}
    graph = {"nodes": [*variables, alone], "arg_nodes": [], "heads": [[len(variables), 0]], "attrs": version}
    try:
        read.read(json.dumps(graph), "")
    except MXNetError as error:
        return str(error).removeprefix(": ").removeprefix("node alone: ")
    return None


def check_graph(path: Path) -> list[Finding]:
    try:
        read.read_file(path)
    except OSError as error:
        return [Finding(Place(path), "unread", "", str(error.strerror))]
    except MXNetError as error:
        unread = Finding(Place(path), "unread", "", str(error))
    else:
        return []
    try:
        content = path.read_bytes() if path.stat().st_size <= read.MAX_BYTES else b""
        graph = parse_json(content)
        nodes = list(_with_op(graph)) if isinstance(graph, dict) else []
    except (ValueError, RecursionError):
        return [unread]
    lines = _lines_of_ops(content.decode(json.detect_encoding(content), "replace"))
    refused: dict[tuple[str, str], list[tuple[int, str]]] = {}
    for node, line in zip(nodes, lines, strict=False):
        if _is_judged(node) and (reason := _node_refusal(node, graph.get("attrs", {}))):
            refused.setdefault((node["op"], reason), []).append((line, str(node.get("name"))))
    return [_finding(path, kind, reason, places) for (kind, reason), places in refused.items()] or [unread]


def _is_judged(node: dict[str, Any]) -> bool:
    """One that stands for an operator of ours makes sense only with the nodes before it."""
    is_operator = isinstance(node["op"], str) and node["op"] != "null" and isinstance(node.get("inputs"), list)
    return is_operator and stand_ins.STANDS_FOR not in str(node.get("attrs"))


def _finding(path: Path, kind: str, reason: str, places: list[tuple[int, str]]) -> Finding:
    (line, name), *others = places
    message = f"node {name:.200}{f' and {len(others)} more' * bool(others)}: {reason}"
    # The program that loads the graph registers its custom operators.
    return Finding(Place(path, 0, line), "note" if kind == "Custom" else "missing", kind, message)
