"""Follows one file's names from its imports to their uses, in the order in which its statements would run."""

import ast
import builtins
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from hybrid_tools.checking import values
from hybrid_tools.checking.findings import Place
from hybrid_tools.checking.guards import handled, imports_what_we_have, probed
from hybrid_tools.checking.values import NOTHING, UNKNOWN, Values, only

Scope = ChainMap[str, Values]
Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

# Of Python 2 and of notebooks.
_OTHER_BUILTINS = ("xrange", "unicode", "basestring", "long", "raw_input", "reduce", "display", "get_ipython")


class Use(Protocol):
    """Where a name is used, and whether the code is ready for it to be absent."""

    @property
    def place(self) -> Place: ...

    guards: frozenset[str]  # the exceptions that are handled, and the names that `hasattr` has asked for


class Judge(Protocol):
    def module(self, use: Use, name: str, level: int) -> Values: ...
    def member(self, use: Use, owners: Values, name: str, node: ast.AST) -> Values: ...
    def patch(self, owners: Values, name: str) -> None: ...
    def exported(self, modules: Values) -> dict[str, Values] | None: ...
    def call(self, use: Use, callees: Values, call: ast.Call) -> Values: ...
    def undefined(self, use: Use, name: str, modules: Sequence[str]) -> None: ...


def _bound_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name, ast.Store()) | ast.arg(name) | ast.MatchMapping(rest=str(name)):
            return name
        case ast.alias(name, asname):
            return asname or name.partition(".")[0]
    return getattr(node, "name", None)  # of a function, a class, an exception or a pattern


class Walker:
    def __init__(self, judge: Judge, trees: Sequence[tuple[Place, ast.Module]]) -> None:
        self.globals: dict[str, Values] = {}
        self.guards: frozenset[str] = frozenset()
        self._judge, self._trees, self._line = judge, trees, 0
        self._scope: Scope = ChainMap(self.globals)
        self._class: tuple[Scope, values.Subclass | None] | None = None  # the scope around it, and what it is
        self._declared_global: set[str] = set()
        self._waiting: list[tuple[Function, Scope, values.Subclass | None, Place]] = []
        self._starred: list[str | None] = []  # our modules, and None for any other
        nodes = [node for _, tree in trees for node in ast.walk(tree)]
        self._defined = {*map(_bound_by, nodes), *dir(builtins), *_OTHER_BUILTINS}
        # What the file gives to any object, which that object's class need not have.
        self.attributes = {x.attr for x in nodes if isinstance(x, ast.Attribute) and isinstance(x.ctx, ast.Store)}
        self.attributes |= {x.name for x in nodes if isinstance(x, ast.FunctionDef | ast.ClassDef)}
        imports = (ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom))
        words = {word for line in imports for word in line.replace(".", " ").split()}
        self.uses_mxnet = not words.isdisjoint((*values.ROOTS, "mx")) or "hybrid_forward" in self.attributes

    @property
    def place(self) -> Place:
        return self._part._replace(line=self._line)

    def run_top_level(self) -> None:
        trees, self._trees = self._trees, ()
        for part, tree in trees:
            self._part = part
            self._run(tree.body)

    def run_functions(self) -> None:
        """Each sees the names around it as they are in the end. Those that set globals go first."""
        while self._waiting:
            waiting, self._waiting = self._waiting, []
            waiting.sort(key=lambda item: not any(isinstance(x, ast.Global) for x in ast.iter_child_nodes(item[0])))
            for function, scope, owner, part in waiting:
                self._part = part
                self._scope, self._declared_global = scope.new_child(self._parameters(function, owner)), set()
                self._run(function.body if isinstance(function.body, list) else [function.body])

    def _parameters(self, function: Function, owner: values.Subclass | None) -> dict[str, Values]:
        names = [node.arg for node in ast.iter_child_nodes(function.args) if isinstance(node, ast.arg)]
        bound = {name: self._guess(name) for name in names}
        if owner and names[:1] == ["self"]:
            bound["self"] = only(owner.instance)
        if getattr(function, "name", "") == "hybrid_forward" and len(function.args.args) > 1:
            bound[function.args.args[1].arg] = values.array_modules()
        return bound

    def _guess(self, name: str) -> Values:
        """Code for MXNet hands `F` on to its helpers under that name."""
        return values.array_modules() if name == "F" and self.uses_mxnet else UNKNOWN

    def _run(self, nodes: Iterable[ast.AST | None]) -> None:
        for node in filter(None, nodes):
            self._visit(node)

    @contextmanager
    def _guarded(self, guards: Iterable[str]) -> Iterator[None]:
        outer, self.guards = self.guards, self.guards.union(guards)
        yield
        self.guards = outer

    def _either(self, *branches: tuple[Sequence[ast.AST], Iterable[str]]) -> None:
        """Afterwards a name may be what any of the branches left it."""
        own, ends = self._scope.maps[0], []
        start = dict(own)
        for body, guards in branches:
            with self._guarded(guards):
                self._run(body)
            ends.append(dict(own))
            own.clear()
            own.update(start)
        for name in {name for end in ends for name in end}:
            own[name] = NOTHING.union(*(end.get(name, NOTHING) for end in ends))

    def _bind(self, name: str, found: Values) -> None:
        if name in self._declared_global:
            self.globals[name] = self.globals.get(name, NOTHING) | found
        else:
            self._scope[name] = found

    def _assign(self, target: ast.expr, value: ast.expr, found: Values) -> None:
        if isinstance(target, ast.Name):
            is_handed_on = found == UNKNOWN and isinstance(value, ast.Attribute | ast.Call)
            is_getter = is_handed_on and ast.unparse(getattr(value, "func", value)).endswith("F")
            self._bind(target.id, self._guess(target.id) if is_getter else found)
        else:
            self._visit(target)

    def _visit(self, node: ast.AST) -> Values:
        match node:
            case ast.Constant(None):
                return NOTHING
            case ast.Name(name, ast.Load()):
                return self._load(node, name)
            case ast.Attribute(owner, name, ast.Load()):
                owners, self._line = self._visit(owner), node.end_lineno or node.lineno
                return self._judge.member(self, owners, name, node)
            case ast.Attribute(owner, name, ast.Store()):
                self._judge.patch(self._visit(owner), name)
            case ast.Call(function, arguments, keywords):
                callees = self._visit(function)
                self._run([*arguments, *keywords])
                self._line = node.lineno
                return self._judge.call(self, callees, node)
            case ast.IfExp(test, first, second):
                with self._guarded(probed(test)):
                    self._visit(test)
                    return self._visit(first) | self._visit(second)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(items)) if len(targets) == len(items):
                for target, item, found in zip(targets, items, list(map(self._visit, items)), strict=True):
                    self._assign(target, item, found)
            case ast.Assign(targets, value):
                found = self._visit(value)
                for target in targets:
                    self._assign(target, value, found)
            case ast.AnnAssign(target, annotation, ast.expr() as value):
                self._visit(annotation)
                self._assign(target, value, self._visit(value))
            case ast.Import() | ast.ImportFrom():
                self._import(node)
            case ast.Global(names):
                self._declared_global.update(names)
            case ast.If(test, body, orelse):
                with self._guarded(probed(test)):
                    self._visit(test)
                    self._either((body, ()), (orelse, ()))
            case ast.Try(body, handlers, orelse, finalbody):
                spare = ["ImportError"] * all(map(imports_what_we_have, body))
                self._either(([*body, *orelse], handled(node)), *(([handler], spare) for handler in handlers))
                self._run(finalbody)
            case ast.For(target, items, body, orelse):
                self._visit(items)
                self._either(([target, *body], ()), ([], ()))
                self._run(orelse)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda() | ast.ClassDef():
                self._define(node)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                outer, self._scope = self._scope, self._scope.new_child()
                for loop in node.generators:
                    self._run([loop.iter, loop.target, *loop.ifs])
                self._run(x for x in ast.iter_child_nodes(node) if not isinstance(x, ast.comprehension))
                self._scope = outer
            case _:
                if bound := _bound_by(node):
                    self._bind(bound, UNKNOWN)
                self._run(ast.iter_child_nodes(node))
        return UNKNOWN

    def _load(self, node: ast.expr, name: str) -> Values:
        if name in self._scope:
            return self._scope[name]
        if name not in self._defined and not name.startswith("__") and self._starred and all(self._starred):
            self._line = node.lineno
            self._judge.undefined(self, name, list(filter(None, self._starred)))
        return UNKNOWN

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        self._line = node.lineno
        if isinstance(node, ast.Import):
            for alias in node.names:
                found, top = self._judge.module(self, alias.name, 0), alias.name.partition(".")[0]
                self._bind(alias.asname or top, found if alias.asname else self._judge.module(self, top, 0))
            return
        source = node.module or ""
        modules = self._judge.module(self, source, node.level)
        for alias in node.names:
            if alias.name == "*":
                names = self._judge.exported(modules)
                is_ours = not node.level and source.partition(".")[0] in values.ROOTS
                self._starred.append(source if is_ours and names else None)
                self._scope.update(names or {})
            else:
                self._line = alias.lineno
                found = self._judge.member(self, modules, alias.name, alias)
                self._bind(alias.asname or alias.name, found)

    def _define(self, node: Function | ast.ClassDef) -> None:
        self._run(getattr(node, "decorator_list", ()))
        around, owner = self._class or (self._scope, None)
        defined: values.Value = None
        if isinstance(node, ast.ClassDef):
            defined = values.subclass_of(list(map(self._visit, node.bases)))
            outer = self._scope, self._class
            self._scope, self._class = around.new_child(), (around, defined)
            self._run(node.body)
            self.attributes.update(self._scope.maps[0])
            self._scope, self._class = outer
        else:
            parameters = (x for x in ast.iter_child_nodes(node.args) if isinstance(x, ast.arg))
            self._run([*node.args.defaults, *node.args.kw_defaults, *(x.annotation for x in parameters)])
            self._run([getattr(node, "returns", None)])
            self._waiting.append((node, around, owner, self._part))
        if not isinstance(node, ast.Lambda):
            self._bind(node.name, only(defined))
