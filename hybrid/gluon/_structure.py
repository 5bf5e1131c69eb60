"""MXNet's `-model.json`: the tree of a model's blocks, which pairs saved parameters with children by position."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hybrid._formats.files import PathLike, atomic_write, parse_json
from hybrid.base import MXNetError
from hybrid.gluon import _loading
from hybrid.gluon._parameter import MismatchError, Parameter
from hybrid.gluon._tree import Tree


def _key(block: Tree, numbers: Iterator[int]) -> str:
    return f"{type(block).__name__.lower()}{next(numbers)}"


def _describe(block: Tree, numbers: Iterator[int]) -> dict[str, Any]:
    key = _key(block, numbers)
    # MXNet takes "hybridized" to mean that a graph follows. Ours is traced from the code, so another key says it.
    entry = {"orig_name": block.name, "hybridized": False, "active": getattr(block, "_active", False)}
    entry["children"] = {child.name: name for name, child in block._children.items()}
    for child in block._children.values():
        entry |= _describe(child, numbers)
    return {key: entry}


def save(block: Tree, prefix: PathLike) -> None:
    # The tree is put in place last, so a failure while writing either file leaves the old pair whole.
    with atomic_write(f"{os.fspath(prefix)}-model.json") as file:
        file.write(json.dumps(_describe(block, itertools.count())).encode())
        file.flush()
        block.save_parameters(f"{os.fspath(prefix)}-model.params")


class _Matcher:
    """Walks a model beside a saved tree, and gathers its parameters under the names that they were saved by."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self.parameters: dict[str, Parameter] = {}
        self.active: list[Tree] = []

    def entry(self, block: Tree, parent: Any) -> dict[str, Any]:
        key = _key(block, self._numbers)
        entry: Any = parent.get(key) if isinstance(parent, dict) else None
        match entry:
            case {"orig_name": str(), "children": dict()}:
                return dict(entry)
        raise ValueError(f"it has no {key} for {block._label}; build the model in the order of the one that was saved")

    def walk(self, block: Tree, entry: dict[str, Any], path: str) -> None:
        self.parameters |= {path + name: parameter for name, parameter in block._reg_params.items()}
        if entry.get("active") or entry.get("hybridized"):
            self.active.append(block)
        # The table is by the children's names, so it is of no use where two have the same.
        saved_keys = entry["children"] if len(entry["children"]) == len(block._children) else {}
        for key, child in block._children.items():
            inner = self.entry(child, entry)
            self.walk(child, inner, f"{path}{saved_keys.get(inner['orig_name'], key)}.")


def load(block: Tree, prefix: PathLike) -> None:
    tree_path, arrays_path = (f"{os.fspath(prefix)}-model.{kind}" for kind in ("json", "params"))
    matcher = _Matcher()
    try:
        tree = parse_json(Path(tree_path).read_bytes())
    except ValueError as error:
        raise MXNetError(f"cannot load {tree_path}: it is {error}") from None
    try:
        matcher.walk(block, matcher.entry(block, tree), "")
    except ValueError as error:
        raise MismatchError(f"cannot load {tree_path}: {error}") from None
    arrays = _loading.read_named(arrays_path)
    block._commit_load(
        _loading.plan_load(matcher.parameters, arrays, arrays_path, advice=lambda: "It was saved from another model.")
    )
    for active in matcher.active:
        active.hybridize()
