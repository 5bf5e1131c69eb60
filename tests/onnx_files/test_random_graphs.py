"""Random graphs of shape arithmetic and of sizes that depend on data. One block serves many calls, in any order."""

import os
import random
from typing import NamedTuple

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from hybrid import autograd, nd
from onnx_helpers import IR_VERSION, assert_same, loaded, run, run_onnxruntime

# A longer search is `HYBRID_ONNX_SEEDS=100:2000 pytest ...`.
SEEDS = range(*map(int, os.environ.get("HYBRID_ONNX_SEEDS", "0:8").split(":")))
LAST = 2**63 - 1


class Value(NamedTuple):
    name: str
    rank: int


class RandomGraph:
    """Its floats are small whole numbers, so that no rounding decides a size. A `number` is an int64 vector of one."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.opset = self.random.choice([11, 12, 13, 17, 21])
        self.nodes, self.count = [], 0
        self.tensors, self.numbers = [Value("x", 2), Value("y", 1)], ["k"]

    def node(self, kind, *inputs, outputs=1, **attrs):
        inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        names = [f"v{self.count + at}" for at in range(outputs)]
        self.count += outputs
        self.nodes.append(helper.make_node(kind, inputs, names, **attrs))
        return names[0] if outputs == 1 else names

    def constant(self, value):
        return self.node("Constant", value=numpy_helper.from_array(np.asarray(value)))

    def along(self, kind, data, axes, **attrs):
        is_input = self.opset >= (13 if kind in ("Squeeze", "Unsqueeze", "ReduceSum") else 18)
        return self.node(kind, data, axes, **attrs) if is_input else self.node(kind, data, axes=axes, **attrs)

    def cast(self, data, to):
        return self.node("Cast", data, to=getattr(TensorProto, to))

    def vector(self, numbers):
        return self.node("Concat", *numbers, axis=0)

    def extent(self, tensor, axis):
        return self.node("Gather", self.node("Shape", tensor.name), [axis - self.random.choice([0, tensor.rank])])

    def choice(self, first, second, a, b):
        return self.node("Where", self.node(self.random.choice(["Less", "Greater", "Equal"]), first, second), a, b)

    def clipped(self, number, low, high):
        if self.opset >= 12:
            return self.node("Min", self.node("Max", number, low), high)
        number = self.node("Where", self.node("Less", number, low), low, number)
        return self.node("Where", self.node("Greater", number, high), high, number)

    def number(self, depth=2):
        pick, tensor = self.random.choice, self.random.choice([x for x in self.tensors if x.rank])
        if depth and self.random.random() < 0.7:
            self.numbers.append(self.arithmetic(self.number(depth - 1), self.number(depth - 1)))
            return self.numbers[-1]
        match pick(["extent", "extent", "extent", "constant", "earlier", "size"]):
            case "extent":
                return self.extent(tensor, self.random.randrange(tensor.rank))
            case "size":
                return self.along("Unsqueeze", self.node("Size", tensor.name), [0])
            case "constant":
                return self.constant([self.random.randint(-3, 4)])
        return pick(self.numbers)

    def arithmetic(self, a, b):
        pick = self.random.choice
        match pick(["ring", "ring", "divide", "floats", "floats", "narrow", "where", "unary", "reduce", "bool"]):
            case "ring":
                return self.node(pick(["Add", "Sub", "Mul", *(["Min", "Max"] if self.opset >= 12 else [])]), a, b)
            case "divide":
                divisor = pick([[2], [3], [-2], self.node("Add", self.node("Abs", b), [1])])
                return self.node(pick(["Div", "Mod"]), a, divisor)
            case "floats":
                to, dtype = pick([("FLOAT", "float32"), ("DOUBLE", "float64")])
                value = self.cast(a, to)
                for _ in range(pick([1, 1, 2, 3])):
                    factor = np.array([pick([0.5, 2, 3, 7, 1.5, 0.1, 0.7, -2, 1 / 3, 41])], dtype)
                    kind = pick(["Mul", "Div", "Add", "Sub"])
                    value = self.node(kind, value, factor if kind == "Div" else pick([factor, self.cast(b, to)]))
                return self.cast(self.node(pick(["Floor", "Ceil", "Identity", "Round"]), value), "INT64")
            case "narrow":
                return self.cast(self.cast(a, pick(["INT32", "INT32", "UINT8", "INT8"])), "INT64")
            case "where":
                return self.choice(a, b, self.number(0), self.number(0))
            case "unary":
                return self.node(pick(["Neg", "Abs", "Sign"]), a)
            case "reduce":
                return self.along(pick(["ReduceProd", "ReduceSum"]), self.vector([a, b]), [0])
        return self.cast(self.cast(a, "BOOL"), "INT64")

    def small(self, low=0, high=4):
        return self.clipped(self.number(), [low], [high])

    def scalar(self, number):
        return self.along("Squeeze", number, [0])

    def flat(self, tensor):
        return self.node("Reshape", tensor.name, [-1])

    def total(self, name):
        return self.along("ReduceSum", self.node("Reshape", name, [-1]), [0])

    def branch(self):
        outer = self.nodes, self.tensors, self.numbers
        self.nodes, self.tensors, self.numbers = [], [*self.tensors], [*self.numbers]
        result = helper.make_tensor_value_info(self.flat(self.step(nested=True)), TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "branch", [], [result])
        self.nodes, self.tensors, self.numbers = outer
        return graph

    def loop(self, tensor):
        """The state may change its length, and the body may end the loop early."""
        initial, trips = self.flat(tensor), self.scalar(self.small(0, 3))
        count, running, state = (f"{initial}_{role}" for role in ("count", "running", "state"))
        outer = self.nodes, self.tensors, self.numbers
        self.nodes, self.tensors = [], [Value(state, 1)]
        self.numbers = [*self.numbers, self.along("Unsqueeze", count, [0])]
        goes_on = self.node("Less", self.scalar(self.number(1)), 4)
        results = [goes_on, self.flat(self.step(nested=True))]
        kinds = [(TensorProto.INT64, []), (TensorProto.BOOL, []), (TensorProto.FLOAT, [None])]
        inputs = [helper.make_tensor_value_info(x, *y) for x, y in zip((count, running, state), kinds, strict=True)]
        outputs = [helper.make_tensor_value_info(x, *y) for x, y in zip(results, kinds[1:], strict=True)]
        body = helper.make_graph(self.nodes, "body", inputs, outputs)
        self.nodes, self.tensors, self.numbers = outer
        return Value(self.node("Loop", trips, True, initial, body=body), 1)

    def step(self, nested=False):
        pick, node = self.random.choice, self.node
        name, rank = tensor = pick([x for x in self.tensors if x.rank][-3:])
        axis = self.random.randrange(rank)
        extent = self.extent(tensor, axis)
        kinds = "reshape slice slice expand pad tile split range fill nonzero compress topk count sum gather concat"
        match pick(kinds.split() + ["if", "if", "loop"] * (not nested)):
            case "reshape":
                shape = pick([[extent, [-1]], [[-1], extent], [[0], [-1]], [[1], [-1], extent]])
                return Value(node("Reshape", name, self.vector(shape)), len(shape))
            case "slice":
                step = pick([1, 1, 2, 3, -1, -2])
                far = [LAST if step > 0 else -LAST]
                end = pick([self.number(), self.number(), far, self.choice(self.number(), [1], far, self.number())])
                return Value(node("Slice", name, self.number(), end, [axis], [step]), rank)
            case "expand" if rank < 4:
                return Value(node("Expand", name, self.vector([self.small(1), *[[1]] * rank])), rank + 1)
            case "pad":
                mode, pads = pick(["constant", "constant", "edge"]), [[0]] * (2 * rank)
                pads[axis], pads[rank + axis] = self.small(), self.small(-1 if mode == "constant" else 0)
                return Value(node("Pad", name, self.vector(pads), mode=mode), rank)
            case "tile":
                repeats = [self.small(0, 3) if at == axis else [1] for at in range(rank)]
                return Value(node("Tile", name, self.vector(repeats)), rank)
            case "split" if self.opset >= 13:
                first = self.clipped(self.number(), [0], extent)
                lengths = self.vector([first, node("Sub", extent, first)])
                return Value(pick(node("Split", name, lengths, axis=axis, outputs=2)), rank)
            case "range":
                ends = [self.scalar(self.small(-9, 9)) for _ in range(2)]
                return Value(self.cast(node("Range", *ends, pick([1, 2, -1, -3])), "FLOAT"), 1)
            case "fill":
                ones = numpy_helper.from_array(np.ones(1, "float32"))
                return Value(node("ConstantOfShape", self.vector([self.small(), extent]), value=ones), 2)
            case "nonzero":
                return Value(self.cast(node("NonZero", name), "FLOAT"), 2)
            case "compress":
                return Value(node("Compress", name, node("Greater", "y", np.float32(0)), axis=axis), rank)
            case "topk":
                return Value(
                    node("TopK", name, self.clipped(self.number(), [0], extent), axis=axis, outputs=2)[0], rank
                )
            case "count":
                self.numbers += [self.cast(self.total(name), "INT64")] * 3
            case "sum":
                return Value(self.along("ReduceSum", name, [axis], keepdims=0), rank - 1)
            case "gather":
                return Value(node("Gather", name, self.scalar(node("Mod", self.number(), extent)), axis=axis), rank - 1)
            case "concat":
                return Value(self.vector([self.flat(tensor), self.flat(pick(self.tensors))]), 1)
            case "loop":
                return self.loop(tensor)
            case "if":
                condition = node("Less", self.number(), self.number())
                return Value(node("If", condition, then_branch=self.branch(), else_branch=self.branch()), 1)
        return Value(node("Add", name, self.cast(self.small(-9, 9), "FLOAT")), rank)

    def model(self):
        for _ in range(self.random.randint(2, 6)):
            self.tensors.append(self.step())
        results = [x.name for x in self.tensors[2:]] + [self.vector(self.numbers)]
        declared = [("x", TensorProto.FLOAT, "nm"), ("y", TensorProto.FLOAT, "n"), ("k", TensorProto.INT64, [1])]
        inputs = [helper.make_tensor_value_info(name, kind, list(shape)) for name, kind, shape in declared]
        graph = helper.make_graph(self.nodes, "g", inputs, list(map(helper.make_empty_tensor_value_info, results)))
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=IR_VERSION)


def valid_calls(model, seed):
    """Inputs that ONNX Runtime accepts, with its results."""
    rng = np.random.default_rng(seed)
    for _ in range(8):
        n, m = rng.choice([0, 1, 1, 2, 3, 4, 5, 7, 12], 2)
        inputs = [*(rng.integers(-1, 3, shape).astype("float32") for shape in [(n, m), n]), rng.integers(-4, 7, 1)]
        try:
            yield inputs, run_onnxruntime(model, inputs)
        except Exception:  # it has no common class for its errors
            continue


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_agrees_with_onnx_runtime(tmp_path, compiles, seed):
    model = RandomGraph(seed).model()
    calls = list(valid_calls(model, seed))
    for order in calls, calls[::-1]:
        block = loaded(model, tmp_path)
        for inputs, expected in order:
            assert_same(run(block, inputs), expected)


def weighted_total(outputs):
    floats = [x.reshape(-1) for x in outputs if x.dtype == np.float32 and x.size]
    return sum((x * (nd if isinstance(x, nd.NDArray) else np).arange(1, x.size + 1)).sum() for x in floats)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_its_gradient_agrees_with_a_difference(tmp_path, compiles, seed):
    """The graph is linear in `x` while that moves too little to change a size."""
    model, step = RandomGraph(seed).model(), np.float32(2**-10)
    block = loaded(model, tmp_path)
    for (x, *others), _ in valid_calls(model, seed):
        direction = np.random.default_rng(seed).integers(1, 3, x.shape) * np.abs(x)
        near, far = ((x + direction * step * at).astype("float32") for at in (1, 2))
        try:
            before, after = (run_onnxruntime(model, [moved, *others]) for moved in (near, far))
        except Exception:
            continue
        given = [nd.array(array, dtype=array.dtype) for array in (near, *others)]
        for array in given[:2]:
            array.attach_grad()
        with autograd.record():
            outputs = block(*given)
            total = weighted_total(outputs) + 0 * given[1].sum()
        total.backward()
        assert_same([y.asnumpy() for y in outputs], before)
        if all(a.shape == b.shape and np.abs(a - b).max(initial=0) < 0.5 for a, b in zip(before, after, strict=True)):
            slope = weighted_total([b - a for a, b in zip(before, after, strict=True)]) / step
            np.testing.assert_allclose((given[0].grad.asnumpy() * direction).sum(), slope, 1e-3, 1e-3)
