"""`mx.profiler`: what is recorded and when, the trace, and the statistics."""

import json
import subprocess
import sys

import numpy as np
import pytest

import hybrid as mx
from hybrid import autograd, gluon, nd, profiler


@pytest.fixture
def events(tmp_path):
    """Starts the profiler, and gives a function that ends it and reads the trace."""
    path = tmp_path / "trace.json"

    def finish():
        profiler.dump()
        return [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] != "M"]

    profiler.set_config(filename=path, aggregate_stats=True)
    profiler.start()
    yield finish
    profiler.dump()
    profiler.dumps(reset=True)
    profiler.set_config()


def names(events, category="operator"):
    return [event["name"] for event in events if event["cat"] == category]


def test_operators_are_recorded_only_while_it_runs(events):
    x = nd.array([1, 2])
    x.exp(), x.exp()
    profiler.pause()
    x.sin()
    profiler.resume()
    x.attach_grad()
    with autograd.record():
        y = x.cos()
    y.backward()
    profiler.stop()
    profiler.resume()
    x.tan()
    assert names(events()) == ["exp", "exp", "cos", "_backward_cos"]
    profiler.start()
    x.log()
    assert names(events()) == ["log"]


def test_training_gives_the_same_weights_with_its_kernels_inside_each_call(events):
    def train():
        net = gluon.nn.Dense(3, in_units=2, activation="tanh", prefix="layer_")
        net.initialize(mx.init.Constant(0.1))
        net.hybridize()
        trainer, x = gluon.Trainer(net.collect_params(), "sgd"), nd.array([[1, 2]])
        with autograd.record():
            y = net(x)
        y.backward()
        trainer.step(1)
        return net(x).asnumpy(), net(x).asnumpy()

    watched, found = train(), events()
    np.testing.assert_array_equal(watched, train())
    calls = [x for x in found if x["cat"] == "operator" and ("layer" in x["name"] or "optimizer" in x["name"])]
    block = calls[0]["name"]
    assert names(calls) == [block, f"_backward_{block}", "the optimizer", block, block]
    for call in calls:
        inside = [x for x in found if call["ts"] <= x["ts"] and x["ts"] + x.get("dur", 0) <= call["ts"] + call["dur"]]
        assert names(inside, "kernel") and not any(name.startswith("step ") for name in names(inside, "kernel"))
    assert "layer" in names(inside, "kernel")[0]


def test_marks_reach_the_trace_and_the_statistics(events):
    domain = profiler.Domain("mine")
    for span in domain.new_task("t\x1b"), domain.new_frame("f"), profiler.Event("e"), domain.new_task("t\x1b"):
        span.start()
        span.stop()
    counter = domain.new_counter("c", 5)
    counter += 3
    counter.decrement()
    domain.new_marker("m").mark("global")
    with profiler.scope("outer"), profiler.scope("inner"):
        pass
    found = events()
    assert [x["args"]["c"] for x in found if x["ph"] == "C"] == [5, 8, 7]
    assert [x["s"] for x in found if x["ph"] == "i"] == ["g"] and names(found, "scope") == ["outer:inner:", "outer:"]
    times = json.loads(profiler.dumps(format="json", sort_by="count", ascending=True))["Time"]
    assert [(name, x["Count"]) for name, x in times["mine"].items()] == [("t\x1b", 2), ("c", 3)]
    assert list(times["mine,frame"]["f"]) == ["Count", "Total", "Min", "Max", "Avg"] and "e" in times["event"]
    text = profiler.dumps(reset=True)
    assert "Total Count" in text and "\x1b" not in text and "mine" not in profiler.dumps()


def test_the_configuration_chooses_what_is_recorded(events, tmp_path):
    profiler.set_config(filename=tmp_path / "trace.json", profile_imperative=False, profile_memory=True)
    nd.array([1]).exp()
    assert [x["name"] for x in events()] == ["Memory: cpu/0"] and profiler.dumps() == ""
    profiler.set_config(filename=tmp_path / "early.json", continuous_dump=True, dump_period=1e-9, aggregate_stats=True)
    with pytest.warns(UserWarning, match="set_state"):
        profiler.profiler_set_state("run")
    nd.array([1]).exp()
    assert '"exp"' in (tmp_path / "early.json").read_text()


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="file_name"):
        profiler.set_config(file_name="x")
    with pytest.raises(ValueError, match="profile_process"):
        profiler.set_state("run", "server")
    with pytest.raises(ValueError, match="sort_by"):
        profiler.dumps(sort_by="name")
    with pytest.raises(mx.MXNetError, match="without being started"):
        profiler.Event("e").stop()


def test_the_trace_is_written_at_exit(tmp_path):
    script = "import hybrid as mx; mx.profiler.set_state('run'); mx.nd.array([1]).exp()"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "profile.json").read_text())["traceEvents"][-1]["name"] == "exp"
