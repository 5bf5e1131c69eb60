"""The user's Python files together, since one may take MXNet's names from another, and the verdict on each name."""

import ast
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import hybrid
from hybrid_tools.checking import keywords, values
from hybrid_tools.checking.findings import Finding, Place
from hybrid_tools.checking.sources import read_trees
from hybrid_tools.checking.values import NOTHING, UNKNOWN, Instance, Ours, UsersModule, Values, only
from hybrid_tools.checking.walker import Use, Walker

_IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError")


def _file_of(module: Path) -> Path | None:
    return next(filter(os.path.isfile, (module / "__init__.py", module.parent / f"{module.name}.py")), None)


def _roots(file: Path) -> Iterator[Path]:
    """Where its absolute imports may lie: beside it, and beside its package."""
    folder = Path(os.path.abspath(file)).parent
    yield folder
    while (folder / "__init__.py").is_file() and folder != folder.parent:
        folder = folder.parent
    yield folder


class Project:
    def __init__(self, files: Sequence[Path]) -> None:
        self.gpu_calls: list[Place] = []
        self._files = {os.path.abspath(file): file for file in files}
        self._walkers: dict[Path, Walker] = {}
        self._patched: set[tuple[str, str]] = set()
        self._findings: list[Finding] = []
        # Those that are void if the user's code gives some object an attribute of this name.
        self._unless_assigned: list[tuple[str, Finding]] = []

    def check(self) -> list[Finding]:
        """Of the given files. Others are read for what they export."""
        for file in self._files.values():
            try:
                self._walker(file).run_functions()
            except RecursionError:
                self._findings.append(Finding(Place(file), "unread", "", "it is nested too deeply"))
        assigned = set().union(*(walker.attributes for walker in self._walkers.values()))
        found = [*self._findings, *(finding for name, finding in self._unless_assigned if name not in assigned)]
        self.gpu_calls = sorted(place for place in self.gpu_calls if os.path.abspath(place.file) in self._files)
        return [finding for finding in found if os.path.abspath(finding.place.file) in self._files]

    def _walker(self, file: Path) -> Walker:
        file = self._files.get(os.path.abspath(file), file)
        if file not in self._walkers:
            self._walkers[file] = Walker(self, read_trees(file, self._findings))
            self._walkers[file].run_top_level()
        return self._walkers[file]

    def _lacking(self, use: Use, name: str, message: str, *excuses: str) -> Finding:
        if use.guards.isdisjoint(excuses):
            return Finding(use.place, "missing", name, message)
        return Finding(use.place, "note", name, f"{message}, which this code allows for")

    def module(self, use: Use, name: str, level: int) -> Values:
        if not level and name == "numpy":
            return only(Ours(name, np))
        if not level and name.partition(".")[0] in values.ROOTS:
            if found := values.find_module(name):
                return only(found)
            self._findings.append(self._lacking(use, name, f"the module {name} is missing", *_IMPORT_ERRORS))
            return NOTHING
        folders = Path(os.path.abspath(use.place.file)).parents[level - 1 : level] if level else _roots(use.place.file)
        paths = (folder.joinpath(*name.split(".")) for folder in folders)
        return only(next((UsersModule(path) for path in paths if level or _file_of(path)), None))

    def _names_of(self, module: UsersModule) -> dict[str, Values]:
        file = _file_of(module.path)
        return self._walker(file).globals if file else {}

    def exported(self, modules: Values) -> dict[str, Values] | None:
        match list(modules):
            case [Ours() as module] if module.value is not np:
                return values.exported(module)
            case [UsersModule() as users]:
                names = self._names_of(users)
                # Which of them its `__all__` lists is not followed, so then none is bound.
                return None if "__all__" in names else {key: x for key, x in names.items() if not key.startswith("_")}
        return None

    def _member(self, owner: values.Value, name: str) -> Values | None:
        if isinstance(owner, UsersModule):
            inner = UsersModule(owner.path / name) if _file_of(owner.path / name) else None
            return self._names_of(owner).get(name, only(inner))
        return values.member(owner, name) if isinstance(owner, Ours | Instance) else UNKNOWN

    def member(self, use: Use, owners: Values, name: str, node: ast.AST) -> Values:
        """It is reported only if all that the owner may be lack it."""
        members = [found for owner in owners if (found := self._member(owner, name)) is not None]
        if members or not owners:
            return NOTHING.union(*members)
        owner = min((x for x in owners if isinstance(x, Ours | Instance)), key=lambda x: x.path)
        if owner.path == "numpy":
            if self._walkers[use.place.file].uses_mxnet and use.guards.isdisjoint([name, "AttributeError"]):
                message = f"NumPy {np.__version__} has no {name}, even under the alias"
                self._findings.append(Finding(use.place, "note", f"numpy.{name}", message))
            return NOTHING
        is_import = isinstance(node, ast.alias)
        has_one_path = len(owners) == 1 or is_import or isinstance(owner, Instance)
        path = f"{owner.path}.{name}" if has_one_path else ast.unparse(node)
        finding = self._lacking(
            use, path, f"{path} is missing", *(_IMPORT_ERRORS if is_import else (name, "AttributeError"))
        )
        if isinstance(owner, Instance):
            self._unless_assigned.append((name, finding))
        elif (owner.path, name) not in self._patched:
            self._findings.append(finding)
        return NOTHING

    def patch(self, owners: Values, name: str) -> None:
        """The user's code adds this name to one of our modules or classes."""
        self._patched.update((owner.path, name) for owner in owners if isinstance(owner, Ours))

    def call(self, use: Use, callees: Values, call: ast.Call) -> Values:
        ours = [callee for callee in callees if isinstance(callee, Ours)]
        if any(callee.value is hybrid.gpu for callee in ours):
            self.gpu_calls.append(use.place)
        for keyword in call.keywords if ours and len(ours) == len(callees) else ():
            refusals = [keyword.arg and keywords.refusal(callee.value, keyword.arg, keyword.value) for callee in ours]
            if all(refusals):
                path = ours[0].path if len(ours) == 1 else ast.unparse(call.func)
                finding = self._lacking(use, f"{path}({keyword.arg}=)", f"{path} {refusals[0]}", "TypeError")
                self._findings.append(finding._replace(place=use.place._replace(line=keyword.lineno)))
        return frozenset(map(values.result_of, callees)) or UNKNOWN

    def undefined(self, use: Use, name: str, modules: Sequence[str]) -> None:
        message = f"{name} is missing from {' and '.join(dict.fromkeys(modules))}, and is not defined here"
        self._findings.append(self._lacking(use, name, message, "NameError"))
