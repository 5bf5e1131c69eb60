"""Imports point one way: tools -> hybrid -> codegen -> ir."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FORBIDDEN = {
    "ir/hybrid_ir": {"hybrid_codegen", "hybrid_runtime", "llvmlite", "hybrid", "hybrid_tools"},
    "codegen/hybrid_codegen": {"hybrid", "hybrid_tools"},
    "hybrid": {"llvmlite", "hybrid_tools"},
    "tools/hybrid_tools": {"llvmlite"},
}
PEERS = {"mxnet", "torch"}


def imported_packages(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names=names):
                yield from (alias.name.partition(".")[0] for alias in names)
            case ast.ImportFrom(module=str(name), level=0):
                yield name.partition(".")[0]
            case ast.Call(ast.Attribute(attr="import_module") | ast.Name("import_module"), [ast.Constant(name), *_]):
                yield name.partition(".")[0]


@pytest.mark.parametrize("package", FORBIDDEN)
def test_a_package_imports_only_those_below_it(package):
    banned = FORBIDDEN[package] | PEERS
    found = {path: banned.intersection(imported_packages(path.read_bytes())) for path in (ROOT / package).rglob("*.py")}
    assert found
    assert {path: names for path, names in found.items() if names} == {}


def test_late_imports_count_too():
    source = "import a.b\ndef f():\n    from c.d import e\n    importlib.import_module('g.h')\n"
    assert set(imported_packages(source)) == {"a", "c", "g"}
