"""Random graphs of operators, on random shapes, give the same values and gradients compiled as eagerly.

`HYBRID_GRAPH_SEEDS=100:2000` tries other seeds.
"""

import math
import os
import random

import numpy as np
import pytest

from hybrid import gluon, init, nd
from hybrid._engine import backends, eager
from operator_checks import arrays_of, eager_and_compiled, values_and_gradients

SEEDS = range(*map(int, os.environ.get("HYBRID_GRAPH_SEEDS", "0:25").split(":")))
# Around the vector widths, so that kernels have tails.
EXTENTS = (1, 1, 2, 3, 4, 5, 7, 8, 15, 16, 17, 33, 67)
# Large enough to be shared among threads, and for Winograd's method.
LARGE = ((2, 32, 28, 30), (1, 67, 17, 33), (5, 48, 15, 16), (301, 259), (33, 7, 513))
MAX_SIZE = 200_000


class Graph:
    """Lines of Python over the inputs `x[n]` and the earlier results `v[n]`. Each step method gives an expression."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.inputs, self.lines, self.shapes = [], [], []
        shape = self.rng.choice(LARGE) if seed % 5 == 4 else None
        while not shape or (shape not in LARGE and math.prod(shape) > 10_000):
            shape = self.rng.choices(EXTENTS, k=self.rng.choice((1, 2, 3, 4, 4)))
        self.append(self.fresh(*shape))
        steps = [method for name, method in vars(Graph).items() if name.startswith("step_")]
        length = self.rng.randint(3, 12)
        while len(self.lines) < length:
            source, count = (
                self.rng.choice([len(self.lines) - 1] * 3 + [self.rng.randrange(len(self.lines))]),
                len(self.inputs),
            )
            shape = self.shapes[source]
            line = self.rng.choice(steps)(self, f"v[{source}]", shape, self.rng.randrange(len(shape)))
            if not (line and self.append(line)):
                del self.inputs[count:]
        self.outputs = [-1, *self.rng.sample(range(length), self.rng.randint(0, 2))]

    def append(self, line):
        scope = {"F": nd, "x": arrays_of(self.inputs), "v": [nd.zeros(shape, dtype="float64") for shape in self.shapes]}
        result = eval(line, scope)
        if fits := result.size <= MAX_SIZE and result.ndim <= 5:
            self.lines.append(line)
            self.shapes.append(result.shape)
        return fits

    def fresh(self, *shape, scale=1):
        self.inputs.append(self.numbers.standard_normal(shape) * scale)
        return f"x[{len(self.inputs) - 1}]"

    def partner(self, shape):
        """An earlier result of that shape, or a new input."""
        alike = [f"v[{at}]" for at, other in enumerate(self.shapes) if other == tuple(shape)]
        return self.rng.choice(alike) if alike and self.rng.random() < 0.7 else self.fresh(*shape)

    def run(self, F, *x):
        v = []
        for line in self.lines:
            v.append(eval(line, {"F": F, "x": x, "v": v}))
        return [v[at] for at in self.outputs]

    def step_unary(self, v, shape, axis):
        forms = "F.tanh({})", "F.sigmoid({})", "F.erf({})", "F.sin({})", "({} * 0.5 + 1)", "F.softsign({})", "-{}"
        return self.rng.choice((*forms, "F.exp(F.tanh({}))", "F.log(1 + {}**2)", "F.relu({} - 0.123)")).format(v)

    def step_binary(self, v, shape, axis):
        other = self.partner(self.rng.choice([shape, [self.rng.choice((n, 1)) for n in shape[axis:]]]))
        return self.rng.choice(("{} + {}", "{1} - {0}", "{} * F.tanh({})", "{} / (2 + F.sin({}))")).format(v, other)

    def step_select(self, v, shape, axis):
        return f"F.where({self.fresh(*shape)} > 0, {v}, {self.partner(shape)})"

    def step_reduce(self, v, shape, axis):
        axes = tuple(self.rng.sample(range(len(shape)), self.rng.randint(1, len(shape))))
        form = self.rng.choice(("F.sum({} * 0.1", "F.mean({}", "F.prod(1 + F.tanh({}) * 0.001", "F.max({} + {}"))
        # Noise breaks ties, which rounding would settle either way.
        operand = form.format(v, self.fresh(*shape) if "max" in form else None)
        return f"{operand}, axis={axes}, keepdims={self.rng.random() < 0.5})"

    def step_along_an_axis(self, v, shape, axis):
        return f"F.{self.rng.choice(('softmax', 'log_softmax', 'cumsum', 'flip'))}({v}, axis={axis})"

    def step_sort(self, v, shape, axis):
        return f"F.topk({v} + {self.fresh(*shape)}, axis={axis}, k={self.rng.randint(1, shape[axis])}, ret_typ='value')"

    def step_transpose(self, v, shape, axis):
        return f"F.transpose({v}, {tuple(self.rng.sample(range(len(shape)), len(shape)))})"

    def step_reshape(self, v, shape, axis):
        size, extents = math.prod(shape), []
        for _ in range(self.rng.randint(0, 3)):
            extents.append(self.rng.choice([n for n in range(1, 70) if size % n == 0]))
            size //= extents[-1]
        extents.insert(self.rng.randint(0, len(extents)), size)
        return f"F.reshape({v}, {tuple(extents)})"

    def step_slice(self, v, shape, axis):
        start, stride = self.rng.randrange(shape[axis]), self.rng.choice((1, 1, 2, 3, -1, -2))
        return f"{v}[{':, ' * axis}{self.rng.choice((start, f'{start}::{stride}', f':{start + 1}'))}]"

    def step_join(self, v, shape, axis):
        other = self.partner(shape)
        return self.rng.choice((f"F.concat({v}, {other}, {v}, dim={axis})", f"F.stack({other}, {v}, axis={axis})"))

    def step_repeat(self, v, shape, axis):
        reps = tuple(self.rng.choice((1, 1, 2)) for _ in shape)
        return self.rng.choice((f"F.tile({v}, {reps})", f"F.repeat({v}, 3, axis={axis})"))

    def step_pad(self, v, shape, axis):
        widths = tuple(self.rng.choice((0, 0, 1, 2)) for _ in shape * 2)
        return f"F.pad({v}, {self.rng.choice(('constant', 'edge'))!r}, {widths}, 0.5)"

    def step_take(self, v, shape, axis):
        if self.rng.random() < 0.5:
            return f"F.take({v}, {self.fresh(self.rng.choice(EXTENTS), scale=9)}, axis={axis}, mode='wrap')"
        return f"F.pick({v}, {self.fresh(math.prod(shape) // shape[axis], scale=3)}, axis={axis})"

    def step_dense(self, v, shape, axis):
        units = self.rng.choice(EXTENTS)
        weight = self.fresh(units, shape[-1], scale=shape[-1] ** -0.5)
        return f"F.FullyConnected({v}, {weight}, {self.fresh(units)}, num_hidden={units}, flatten=False)"

    def step_product(self, v, shape, axis):
        first = self.rng.random() < 0.5
        if len(shape) > 1 and math.prod(shape) * max(shape[-2:]) < 20 * MAX_SIZE:
            return f"F.linalg.gemm2(F.tanh({v}), {self.partner(shape)}, {first}, {not first}, 0.2)"
        return None

    def step_norm(self, v, shape, axis):
        gamma, beta = self.fresh(shape[axis]), self.fresh(shape[axis])
        if self.rng.random() < 0.5:
            return f"F.LayerNorm({v}, {gamma}, {beta}, axis={axis}, eps=0.1)"
        return f"F.BatchNorm({v}, {gamma}, {beta}, {beta} * 0, {beta} * 0 + 1, axis={axis}, eps=0.1, fix_gamma=False)"

    def window(self, shape):
        kernel = tuple(min(self.rng.choice((1, 2, 3, 3)), n) for n in shape[2:])
        stride, pad = (
            tuple(self.rng.choice((1, 1, 2)) for _ in kernel),
            tuple(self.rng.randint(0, (k - 1) // 2) for k in kernel),
        )
        return kernel, f"kernel={kernel}, stride={stride}, pad={pad}"

    def step_convolution(self, v, shape, axis):
        if len(shape) < 3 or shape[1] > 100:
            return None
        (kernel, geometry), groups = self.window(shape), self.rng.choice((1, 1, shape[1]))
        filters = self.rng.choice(EXTENTS) if groups == 1 else groups * self.rng.choice((1, 2))
        name, *leading = self.rng.choice(
            [("Convolution", filters, shape[1] // groups)] * 2 + [("Deconvolution", shape[1], filters // groups)]
        )
        weight = self.fresh(*leading, *kernel, scale=(shape[1] // groups * math.prod(kernel)) ** -0.5)
        options = f"{geometry}, num_filter={filters}, num_group={groups}, no_bias=False"
        return f"F.{name}({v}, {weight}, {self.fresh(filters)}, {options})"

    step_another_convolution = step_convolution

    def step_pooling(self, v, shape, axis):
        if len(shape) < 3:
            return None
        source, kind = (f"{v} + {self.fresh(*shape)}", "max") if self.rng.random() < 0.5 else (v, "avg")
        return f"F.Pooling({source}, {self.window(shape)[1]}, pool_type={kind!r})"

    def step_loop(self, v, shape, axis):
        if len(shape) < 2 or shape[0] > 8:
            return None
        state, gain = self.partner(shape[1:]), self.fresh(*shape[1:], scale=0.5)
        body = f"lambda row, s: (row + s, F.tanh(s * {gain} + row))"
        return f"F.contrib.foreach({body}, {v}, {state})[{self.rng.randint(0, 1)}]"


class WithWeights(gluon.HybridBlock):
    """The graph with all inputs but the first as parameters, which the compiler folds and packs ahead of a call."""

    def __init__(self, graph, weights):
        super().__init__()
        self.graph = graph
        for number, value in enumerate(weights):
            parameter = self.params.get(f"w{number}", shape=value.shape, dtype=value.dtype)
            setattr(self, f"w{number}", parameter)
            parameter.initialize(init.Zero())
            parameter.set_data(nd.array(value, dtype=value.dtype))

    def hybrid_forward(self, F, x, **weights):
        return self.graph.run(F, x, *(weights[f"w{number}"] for number in range(len(weights))))


@pytest.fixture(autouse=True)
def interpreted_eager_mode(monkeypatch):
    """Otherwise heavy operators would be compiled on both sides."""
    monkeypatch.setattr(backends, "is_heavy", lambda graph: False)
    eager._traced.cache_clear()
    yield
    eager._traced.cache_clear()


@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_is_eager(seed):
    graph = Graph(seed)
    print(*(f"v[{at}] = {line}  # {graph.shapes[at]}" for at, line in enumerate(graph.lines)), graph.outputs, sep="\n")
    dtype, tolerance = ("float32", 1e-3) if seed % 3 else ("float64", 1e-9)
    values = [x.astype(dtype) for x in graph.inputs]
    varying = [at for at in range(len(values)) if not at or graph.rng.random() < 0.7]
    wanted, got = (values_and_gradients(block, values, varying) for block in eager_and_compiled(graph.run))
    predictor = WithWeights(graph, values[1:])
    for results in wanted, got:
        predictor.hybridize(results is got)
        results += [y.asnumpy() for y in predictor(*arrays_of(values[:1]))]
    for ours, reference in zip(got, wanted, strict=True):
        # A sum that cancels to zero keeps the rounding errors of its terms.
        floor = tolerance * max(1, abs(reference).max())
        np.testing.assert_allclose(ours, reference, rtol=tolerance, atol=floor, strict=True)
