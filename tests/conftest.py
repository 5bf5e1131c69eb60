import pytest

from hybrid_codegen.target import find_target, runs_here

_LEVELS = [name for name in ("x86-64-v2", "x86-64-v3", "x86-64-v4") if runs_here(find_target(name))]


@pytest.fixture(params=_LEVELS or ["native"])
def every_width(request, monkeypatch):
    monkeypatch.setenv("HYBRID_TARGET", request.param)
