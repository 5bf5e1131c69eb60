"""Traces a case of the operator table with a name for each axis of its inputs, and finds other sizes to try."""

import contextlib
import functools

import numpy as np

import hybrid as mx
import hybrid_ir as ir
from hybrid import sym
from hybrid._graph.lower import lower_graph
from hybrid._ops import OPERATORS, OpContext

NAMES = "abcdef"
FLOAT64 = np.dtype("float64")


def tracers(case):
    """For the whole case, and then for each of its calls: from the inputs' shapes to the graph in training."""
    variables = [sym.var(name) for name in NAMES[: len(case.inputs)]]
    heads = [result._entry for result in case.run(sym, *variables)]

    def trace(heads, shapes):
        types = [ir.TensorType(shape, FLOAT64) for shape in shapes]
        return lower_graph(heads, [([x._entry.node], kind) for x, kind in zip(variables, types, strict=True)], True)[0]

    calls = [[head for head in heads if head.node is node] for node in dict.fromkeys(head.node for head in heads)]
    return [functools.partial(trace, part) for part in [heads, *(calls if len(calls) > 1 else [])]]


class _Operators:
    """An `F` that works on tensors, and knows operators by their names in files."""

    def __init__(self, context):
        self.context = context

    def __getattr__(self, name):
        operator = OPERATORS[name]
        return lambda *inputs, **attrs: operator.apply(inputs, operator.check(attrs), self.context)[0]


def direct_tracer(call, **names):
    """For a call whose attributes come from the shapes of its inputs."""

    def trace(shapes):
        context, inputs = OpContext(True), [ir.placeholder(shape, FLOAT64) for shape in shapes]
        result = eval(call, {"F": _Operators(context), **names, **dict(zip(NAMES, inputs, strict=False))})
        return context.graph(inputs, [result])

    return trace


def with_gradients(graph, count):
    """Followed by the gradients of its last `count` inputs, and by the gradients of those."""
    inputs, outputs = graph.inputs[len(graph.inputs) - count :], list(graph.outputs)
    results = list(outputs)
    for _ in range(2):
        seeds = [ir.elementwise("cos", ir.iota(y.shape, FLOAT64)).astype(y.dtype) + y for y in outputs]
        grads = ir.gradients(outputs, seeds, inputs)
        outputs = [ir.zeros_like(x) if grad is None else grad for grad, x in zip(grads, inputs, strict=True)]
        results += outputs
    return ir.Graph(graph.inputs, results, graph.updates)


class Varying:
    """Built for the shapes `first`, by default those of `arrays`. Their axes of length 1 may broadcast, and stay."""

    def __init__(self, trace, arrays, first=None):
        self.trace, self.arrays, self.shapes = trace, arrays, tuple(x.shape for x in arrays)
        self.axes = [(at, axis) for at, shape in enumerate(self.shapes) for axis, n in enumerate(shape) if n != 1]
        names, values = [f"{NAMES[at]}{axis}" for at, axis in self.axes], self.values(first or self.shapes)
        self.sizes = ir.Sizes(ir.Size(name, n, n) for name, n in zip(names, values, strict=True))
        self.forward = self.sizes.settle(lambda: trace(self._with(self._extents())))

    def _extents(self):
        return {axis: self.sizes[name] for axis, name in zip(self.axes, self.sizes.names, strict=True)}

    def _with(self, extents):
        return tuple(
            tuple(extents.get((at, axis), n) for axis, n in enumerate(shape)) for at, shape in enumerate(self.shapes)
        )

    def values(self, shapes):
        return [shapes[at][axis] for at, axis in self.axes]

    def failed_guard(self, shapes):
        return self.sizes.failed_guard(self.values(shapes))

    def changes(self, *lengths):
        """The shapes in which one axis has another length, with those that must equal it or that happen to."""
        extents, old = self._extents(), dict(zip(self.axes, self.values(self.shapes), strict=True))
        found = {}
        for axis in self.axes:
            tied = [other for other in old if ir.same(extents[other], extents[axis])]
            for group in tied, [other for other in old if old[other] == old[axis]]:
                found |= {self._with(dict.fromkeys(group, length)): None for length in lengths}
        return list(found)

    def lone_changes(self, length):
        return [self._with({axis: length}) for axis in self.axes]

    def fixed(self, shapes):
        """None if the operators or their gradients refuse these shapes."""
        with contextlib.suppress(mx.MXNetError, ir.ShapeError, IndexError):
            return with_gradients(self.trace(shapes), len(shapes))

    @functools.cached_property
    def graph(self):
        return ir.simplify(with_gradients(self.forward, len(self.shapes)))

    def outcome(self, function, shapes):
        """The results and the updated inputs."""
        key = [np.array([1, 2])] * (len(self.forward.inputs) - len(shapes))
        inputs = key + [np.resize(x, shape) for x, shape in zip(self.arrays, shapes, strict=True)]
        try:
            return function(inputs) + inputs
        except IndexError:
            return []

    def compare(self, shapes):
        fixed = self.fixed(shapes)
        assert fixed, f"the guards let {shapes} pass"
        wanted = self.outcome(ir.Interpreted(fixed), shapes)
        got = self.outcome(ir.Interpreted(ir.specialize(self.graph, self.values(shapes))), shapes)
        assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in wanted], shapes
        for one, other in zip(got, wanted, strict=True):
            assert np.allclose(one, other, 1e-6, 1e-8, equal_nan=True), shapes
