import pytest

from hybrid._array import eager
from hybrid._exec import backends
from hybrid_codegen.target import find_target, runs_here

_LEVELS = [name for name in ("x86-64-v2", "x86-64-v3", "x86-64-v4") if runs_here(find_target(name))]


@pytest.fixture(params=_LEVELS or ["native"])
def every_width(request, monkeypatch):
    monkeypatch.setenv("HYBRID_TARGET", request.param)


@pytest.fixture
def compiles(monkeypatch):
    """The graphs that reach the compiler. They are interpreted, so that hundreds take no time."""
    graphs, interpreted = [], backends.INTERPRETED

    class Codegen:
        def Compiled(graph, weights):
            graphs.append(graph)
            return interpreted.plain(graph, weights)[0]

        def CompiledJoint(joint):
            graphs.append(joint.graph)
            return interpreted.joint(joint)[0]

    def forget():
        eager.forget_traces()
        backends._shared_plain.cache_clear()
        backends._shared_joint.cache_clear()

    monkeypatch.setattr(backends, "_codegen", lambda: Codegen)
    monkeypatch.setattr(eager, "histories", {})
    forget()
    yield graphs
    forget()
