"""The disk cache and the switch for Winograd convolution."""

import gc
import sys
import threading
from collections import OrderedDict

import numpy as np
import pytest

import hybrid_ir as ir
from compiling import assert_same, normal, trace
from hybrid_codegen import cache, current_target, native, translator
from hybrid_codegen.compiled import Compiled


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """Asks as a new process would, and gives `fresh` only if it had to build."""
    monkeypatch.setenv("HYBRID_CACHE_DIR", str(tmp_path / "cache"))

    def ask(key, fresh):
        monkeypatch.setattr(cache, "_recent", OrderedDict())
        if (found := cache.read(key)) is None:
            cache.write(key, fresh)
        return found or fresh

    return ask


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_code_is_kept_by_key_and_by_compiler(fetch, monkeypatch):
    assert [fetch("a", b"1"), fetch("a", b"2"), fetch("b", b"3")] == [b"1", b"1", b"3"]
    monkeypatch.setattr(cache, "_compiler_digest", lambda: b"another release")
    assert fetch("a", b"4") == b"4"


@pytest.mark.parametrize("damage", [lambda _: b"", lambda old: old[:-1], lambda old: old[:-1] + b"?"])
def test_a_damaged_entry_is_built_again(fetch, tmp_path, damage):
    fetch("a", b"old")
    (entry,) = entries(tmp_path)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [fetch("a", b"new"), fetch("a", b"newer")] == [b"new", b"new"]


def test_a_folder_that_others_can_write_is_not_trusted(fetch, tmp_path):
    fetch("a", b"old")
    (folder,) = (tmp_path / "cache").iterdir()
    assert not folder.stat().st_mode & 0o077
    folder.chmod(0o777)
    assert fetch("a", b"new") == b"new"


def test_a_folder_that_cannot_be_made_costs_a_build(fetch, tmp_path):
    (tmp_path / "cache").write_text("a file is in the way")
    assert [fetch("a", b"1"), fetch("a", b"2")] == [b"1", b"2"]


@pytest.mark.parametrize(
    ("variable", "value", "folder"),
    [
        ("XDG_CACHE_HOME", "{}/xdg", "xdg/hybrid"),
        ("XDG_CACHE_HOME", "", "home/.cache/hybrid"),
        ("XDG_CACHE_HOME", "relative", "home/.cache/hybrid"),
        ("XDG_CACHE_HOME", "~/other", "home/.cache/hybrid"),
        ("HYBRID_CACHE_DIR", "~/other", "home/other"),
        ("HYBRID_CACHE_DIR", "relative", "relative"),
    ],
)
def test_where_the_cache_is(fetch, tmp_path, monkeypatch, variable, value, folder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HYBRID_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv(variable, value.format(tmp_path))
    fetch("a", b"1")
    assert [entry.parents[2] for entry in entries(tmp_path)] == [tmp_path / folder]


def test_the_cache_is_bounded(fetch, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_DISK_BYTES", 1 << 20)
    for key in range(600):
        fetch(str(key), bytes(4000))
    assert 1 << 19 < sum(path.stat().st_size for path in entries(tmp_path)) <= 1 << 20


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("stage", ["emit_kernel", "_machine"])
def test_an_error_in_translation_reaches_the_caller_and_leaves_python_as_it_was(fetch, monkeypatch, stage):
    def fail(*arguments):
        raise RuntimeError

    monkeypatch.setattr(cache, "_recent", OrderedDict())
    monkeypatch.setattr(translator if stage == "emit_kernel" else native, stage, fail)
    before = gc.isenabled(), sys.getswitchinterval(), threading.active_count()
    with pytest.raises(RuntimeError):
        Compiled(trace(lambda x: [x.sum(0), x.sum(1), x + 1], [normal(9, 5)]))
    assert (gc.isenabled(), sys.getswitchinterval(), threading.active_count()) == before


def test_no_two_translations_share_a_machine():
    target = current_target()
    with native._machine(target) as first, native._machine(target) as second:
        assert first is not second
    with native._machine(target) as again:
        assert again is first


def test_winograd_can_be_switched_off(monkeypatch):
    convolve = ir.Conv(ir.Window((3, 3), (1, 1), (1, 1), (1, 1), (1, 1)))
    arrays = [normal(2, 64, 18, 21), normal(64, 64, 3, 3)]
    graph = ir.differentiate(trace(convolve, arrays), [0, 1]).graph
    arrays.append(np.flip(arrays[0]).copy())
    for setting, transforms in ("1", 3), ("0", 0):
        monkeypatch.setenv("HYBRID_WINOGRAD", setting)
        compiled = Compiled(graph)
        assert compiled.explain("fusion").count("winograd product") == transforms
        assert_same(compiled(arrays), ir.Interpreted(graph)(arrays))
    monkeypatch.setenv("HYBRID_WINOGRAD", "no")
    with pytest.raises(ValueError, match="HYBRID_WINOGRAD must be 0 or 1"):
        Compiled(graph)
