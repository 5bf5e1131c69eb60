"""Imports point one way: between packages, between the layers of `hybrid`, and between files."""

import ast
import graphlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = {"hybrid_ir": "ir", "hybrid_codegen": "codegen", "hybrid": ".", "hybrid_tools": "tools"}
FORBIDDEN = {
    "hybrid_ir": {"hybrid_codegen", "hybrid_runtime", "llvmlite", "hybrid", "hybrid_tools"},
    "hybrid_codegen": {"hybrid", "hybrid_tools"},
    "hybrid": {"llvmlite", "hybrid_tools"},
    "hybrid_tools": {"llvmlite"},
}
PEERS = {"mxnet", "torch"}
# From the bottom up. The public modules, with the private files inside their packages, are the floor above the last.
LAYERS = [
    "_base",
    "_formats",
    "_images",
    "_ops",
    "_exec",
    "_array",
    "_graph",
    "_jit",
    "_numpy",
    "_onnx",
    "_inspect",
    "_precision",
]
# Above the public modules: the alias `mxnet`, which adds to them.
ROOF = ("_compat", "compat")


def parents(module):
    parts = module.split(".")
    return {".".join(parts[:count]) for count in range(1, len(parts))}


def dynamic_targets(argument, module, modules):
    """What `import_module(argument)` may load. A computed name may be any of this package's that starts as it does."""
    match argument:
        case ast.Constant(name):
            return {name}
        case ast.JoinedStr([ast.FormattedValue(ast.Name("__name__")), *_]):
            start = f"{module}."
        case ast.JoinedStr([ast.Constant(start), *_]):
            pass
        case _:
            start = module.partition(".")[0] + "."
    found = {name for name in modules if name.startswith(start) and not name.endswith("__main__")} - {module}
    return {name for name in found if floor(name) <= len(LAYERS)}


def named_modules(source, module, modules):
    """Every import counts, wherever it stands: in a function, or under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=name, names=names, level=level):
                assert not level, f"{module} has a relative import"
                yield from (f"{name}.{x.name}" if f"{name}.{x.name}" in modules else name for x in names)
            case ast.Call(ast.Attribute(attr="import_module") | ast.Name("import_module" | "__import__"), [name, *_]):
                yield from dynamic_targets(name, module, modules)


def import_graph(folder, package):
    """For each module, those that it imports, with the packages whose `__init__` that runs."""
    sources = {
        ".".join(path.relative_to(folder).with_suffix("").parts).removesuffix(".__init__"): path.read_bytes()
        for path in (folder / package).rglob("*.py")
    }
    graph = {}
    for module, source in sources.items():
        named = set(named_modules(source, module, sources))
        graph[module] = named | set().union(*map(parents, named)) - parents(module) - {module}
    return graph


def find_cycle(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def floor(module):
    layer = [*module.split("."), ""][1]
    return LAYERS.index(layer) if layer in LAYERS else len(LAYERS) + (layer in ROOF)


def upward_imports(graph):
    return [
        (module, imported)
        for module in graph
        for imported in sorted(graph[module] & graph.keys())
        if floor(imported) > floor(module)
    ]


def strays(folder):
    """What is private at the top of the package, and is no layer."""
    found = {path.relative_to(folder).parts[0] for path in folder.rglob("*.py")}
    return {name for name in found if name.startswith("_")} - {*LAYERS, *ROOF, "__init__.py"}


@pytest.fixture(scope="module")
def graphs():
    return {package: import_graph(ROOT / folder, package) for package, folder in PACKAGES.items()}


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_imports_only_those_below_it(graphs, package):
    banned = FORBIDDEN[package] | PEERS
    assert graphs[package]
    assert {module: names & banned for module, names in graphs[package].items() if names & banned} == {}


@pytest.mark.parametrize("package", PACKAGES)
def test_no_file_imports_itself_through_others(graphs, package):
    assert find_cycle(graphs[package]) is None


def test_a_layer_imports_only_those_below_it(graphs):
    assert upward_imports(graphs["hybrid"]) == []


def test_every_file_is_in_a_layer_or_on_the_public_floor(graphs):
    assert strays(ROOT / "hybrid") == set()
    assert {f"hybrid.{layer}" for layer in LAYERS} <= graphs["hybrid"].keys()


def write_package(folder, files):
    for name, source in files.items():
        path = folder / "hybrid" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    return import_graph(folder, "hybrid")


SPELLINGS = [
    "import hybrid.{0}.{1}",
    "def late():\n    from hybrid.{0} import {1}",
    "if TYPE_CHECKING:\n    from hybrid.{0}.{1} import Thing",
    "importlib.import_module('hybrid.{0}.{1}')",
    "importlib.import_module(f'hybrid.{0}.{{name}}')",
    "importlib.import_module(name)",
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_checker_finds_a_cycle_however_it_is_spelled(tmp_path, spelling):
    files = {"_jit/a.py": "from hybrid._jit import b", "_jit/b.py": "import hybrid._jit.c", "_jit/c.py": ""}
    assert find_cycle(write_package(tmp_path, files)) is None
    files["_jit/c.py"] = spelling.format("_jit", "a")
    assert {"hybrid._jit.b", "hybrid._jit.c"} <= set(find_cycle(write_package(tmp_path, files)))


def test_the_checker_finds_a_cycle_through_a_package_that_is_run_on_the_way(tmp_path):
    files = {"model.py": "import hybrid.gluon.nn", "gluon/nn.py": "", "gluon/__init__.py": "import hybrid.model"}
    assert set(find_cycle(write_package(tmp_path, files))) == {"hybrid.model", "hybrid.gluon"}


@pytest.mark.parametrize("above", ["_jit", "gluon"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_checker_finds_an_upward_import(tmp_path, spelling, above):
    graph = write_package(tmp_path, {f"{above}/high.py": "", "_array/low.py": spelling.format(above, "high")})
    assert upward_imports(graph) == [("hybrid._array.low", f"hybrid.{above}.high")]


def test_the_checker_finds_a_layer_that_imports_the_whole_package(tmp_path):
    graph = write_package(tmp_path, {"__init__.py": "", "_ops/custom.py": "from hybrid import nd"})
    assert upward_imports(graph) == [("hybrid._ops.custom", "hybrid")]


def test_the_checker_finds_private_files_outside_the_layers(tmp_path):
    write_package(tmp_path, dict.fromkeys(["_loose.py", "_engine/tape.py", "_jit/cache.py", "gluon/_block.py"], ""))
    assert strays(tmp_path / "hybrid") == {"_loose.py", "_engine"}
