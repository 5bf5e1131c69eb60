"""Released pickles load, and new ones name nothing that is free to move."""

import contextlib
import pickle
import pickletools
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import hybrid as mx
from pickles.samples import plain, public_names, samples, write_files

RELEASES = sorted(Path(__file__).parent.glob("*.zip"))


@pytest.fixture(scope="module", autouse=True)
def among_files(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("pickles")):
        write_files()
        yield


def outcome(thing, use):
    mx.random.seed(1)
    return plain(use(thing))


@pytest.fixture(scope="module")
def present(among_files):
    """By name: a pickle of today's, the use of its object, and what that gave on the original."""
    return {name: (pickle.dumps(thing), use, outcome(thing, use)) for name, (thing, use) in samples().items()}


def private_paths(value):
    """Protocol 2 spells each global in one argument. It reaches a nested name by `getattr`, with a plain string."""
    named = {argument for code, argument, _ in pickletools.genops(pickle.dumps(value, 2)) if code.name == "GLOBAL"}
    return {path for path in named if path.startswith("hybrid") and ("._" in path or " _" in path)}


def test_the_search_for_private_paths_finds_them():
    assert private_paths([mx._array.storage.Storage(), mx.cpu()]) == {"hybrid._array.storage Storage"}
    assert private_paths(mx.gluon.nn.basic_layers._Stack) == {"hybrid.gluon.nn.basic_layers _Stack"}


def test_new_pickles_load_and_name_only_public_paths(present):
    for name, (content, use, expected) in present.items():
        loaded = pickle.loads(content)
        assert private_paths(loaded) == set(), name
        assert outcome(loaded, use) == expected, name


def test_executors_name_only_public_paths():
    module = mx.mod.Module(mx.sym.var("data") + 1, label_names=None)
    module.bind([("data", (2,))])
    assert private_paths(module) == set()


def test_a_profile_with_an_estimate_names_only_public_paths():
    profile = mx.profile(lambda x: x + 1, mx.nd.ones(2), repeats=1, threads=4)
    assert private_paths(profile) == set()
    assert pickle.loads(pickle.dumps(profile)) == profile


def test_every_public_class_and_function_has_a_public_home():
    assert {path for path, value in public_names().items() if "._" in value.__module__} == set()


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_released_pickles_load_and_work(release, present):
    with zipfile.ZipFile(release) as archive:
        stored = {name: archive.read(name) for name in archive.namelist()}
    now = public_names()
    for path, reference in pickle.loads(stored.pop("references")).items():
        assert pickle.loads(reference).__qualname__ == now[path].__qualname__, path
    assert len(stored) > 50
    for name, content in stored.items():
        loaded, (_, use, expected) = pickle.loads(content), present[name]
        assert private_paths(loaded) == set(), name
        assert outcome(loaded, use) == expected, name


@pytest.mark.parametrize("path", ["hybrid.gluon._cache\nCache", "hybrid._engine.rng\ngenerator"])
def test_a_released_path_loads_before_anything_has_imported_hybrid(path):
    content = f"c{path}\n.".encode()
    subprocess.run([sys.executable, "-c", f"import pickle; pickle.loads({content!r})"], check=True)
