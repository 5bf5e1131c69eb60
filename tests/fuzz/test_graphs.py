"""`-symbol.json`."""

import json

from hypothesis import given
from hypothesis import strategies as st

from fuzzing import damaged, edited, json_values, result_or_refusal, seeded
from hybrid import sym
from hybrid._ops import OPERATORS


def sample():
    net = sym.Convolution(sym.var("data", shape=(1, 2, 6, 6)), kernel=(3, 3), num_filter=2, name="conv")
    net = sym.Pooling(sym.BatchNorm(net, name="norm"), kernel=(2, 2), stride=(2, 2), name="pool")
    net = sym.concat(*sym.split(net, 2, name="split"), name="join").reshape((0, -1), name="flat")
    return sym.argmax(sym.FullyConnected(net, num_hidden=3, name="dense"), axis=-1, name="best").tojson()


NUMBERS = ["-1", "0", "1", "2", "7", "0.5", "1e999", "nan", str(2**31), str(2**70), "None", "True", ""]
TUPLES = ["()", "(0,)", "(-1,)", "(1, 1)", "(0, 0)", "(-4, 2)", "(9, 9, 9)", "(None, 1)", f"({2**40}, {2**40})"]
WORDS = [*NUMBERS, *TUPLES, "null", "axis", "op", "__shape__", "__dtype__", "RNN", "_foreach", "add_n"]


def read(path, content):
    path.write_bytes(content)
    graph = None
    with result_or_refusal(path.name):
        graph = sym.load(path)
    if graph is not None:
        with result_or_refusal():
            names = sym.load_json(graph.tojson(remove_amp_cast=False)).list_outputs()
            # The other operators in which a file may say one of NumPy's cannot number its outputs.
            is_respelled = any(x.op and x.op.is_numpy and (x.width > 1 or x.op.splits) for x, _ in graph._heads)
            assert len(names) == len(graph.list_outputs()) if is_respelled else names == graph.list_outputs()
            assert len(sym.load_json(graph.tojson()).list_outputs()) == len(graph.list_outputs())
            graph.infer_shape_partial()


@seeded(300)
@given(damaged(sample().encode()) | edited(json.loads(sample()), json_values(WORDS)).map(json.dumps).map(str.encode))
def test_a_damaged_graph(tmp_path, content):
    read(tmp_path / "fuzzed", content)


@st.composite
def one_operator(draw):
    """A well-formed graph of any operator, with doubtful attributes and shapes."""
    chance = draw(st.randoms(use_true_random=True))
    name = chance.choice(sorted(OPERATORS))
    operator = OPERATORS[name]
    keys = [key for key in operator.kinds if key not in operator.defaults or chance.random() < 0.2]
    attrs = {key: chance.choice(NUMBERS[:5] if chance.random() < 0.5 else NUMBERS + TUPLES) for key in keys}
    shapes = [str(tuple(chance.choices([1, 2, 2, 3], k=chance.randint(1, 4)))) for _ in range(2)]
    count = max(len(operator.inputs) - chance.choice([0, 0, 1]), 2 * operator.variadic)
    nodes = [
        {"op": "null", "name": f"x{at}", "attrs": {"__shape__": chance.choice(shapes)}, "inputs": []}
        for at in range(count)
    ]
    nodes.append({"op": name, "name": "y", "attrs": attrs, "inputs": [[at, 0, 0] for at in range(count)]})
    version = {"mxnet_version": ["int", 10901]}
    return {"nodes": nodes, "arg_nodes": list(range(count)), "heads": [[count, 0, 0]], "attrs": version}


@seeded(500)
@given(one_operator())
def test_any_operator_with_any_attributes(tmp_path, graph):
    read(tmp_path / "fuzzed", json.dumps(graph).encode())
