"""One program on one set of arrays, run both ways."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

import hybrid_ir as ir
from hybrid._array.ndarray import NDArray
from hybrid._array.program import Program
from hybrid._exec import backends, rng
from hybrid._graph.nodes import NodeEntry
from hybrid._inspect.verify.rounding import Expected, Tolerance, Witness, expect, narrows_values, worth_witnessing
from hybrid_ir import Array, Graph


class Variable(NamedTuple):
    name: str
    array: Array
    learns: bool = False  # whether training asks for its gradient


class Mismatch(NamedTuple):
    """A result that differs, and its worst element."""

    in_gradients: bool
    result: str
    shape: ir.Shape
    wrong: int
    position: tuple[int, ...]
    compiled: float
    interpreted: float
    allowed: float

    def __str__(self) -> str:
        ours, theirs = (f"{x:.8g}" if isinstance(x, float) else x for x in (self.compiled, self.interpreted))
        return (
            f"{self.result}, of shape {self.shape}, differs in {self.wrong:,} of its elements: at {self.position} it is"
            f" {ours} compiled and {theirs} interpreted, where {self.allowed:.2g} is allowed"
        )


@dataclass(frozen=True)
class Trial:
    """`variables` match the graph's inputs, and `wanted` are the positions of those whose gradients are checked."""

    graph: Graph
    heads: Sequence[NodeEntry]  # the symbols that the graph was made from
    variables: Sequence[Variable]
    output_names: Sequence[str]
    weights: int
    training: bool
    wanted: Sequence[int] = ()
    sizes: Sequence[int] = ()  # the values of the graph's named sizes

    @classmethod
    def each(
        cls,
        graph: Graph,
        heads: Sequence[NodeEntry],
        inputs: Sequence[Variable],
        weights: Sequence[Variable],
        training: bool,
        sizes: Sequence[int] = (),
    ) -> Iterator[Trial]:
        """The programs of one mode. In training, asking for the inputs' gradients as well makes a second one."""
        draws = len(graph.inputs) > len(inputs) + len(weights)
        key = [Variable("the random key", np.array(rng.get_state(), np.int64))] if draws else []
        variables = [*key, *inputs, *weights]
        names = [f"output {number}" for number in range(len(graph.outputs))]
        trial = cls(graph, heads, variables, names, len(weights), training, sizes=sizes)
        if not training:
            yield trial
            return
        floats = [at for at, variable in enumerate(variables) if variable.array.dtype.kind == "f"]
        usual = [at for at in floats if variables[at].learns]
        with_inputs = [at for at in floats if variables[at].learns or at < len(key) + len(inputs)]
        if usual and usual != with_inputs:
            yield replace(trial, wanted=usual)
        yield replace(trial, wanted=with_inputs)

    def mismatch(self, tolerance: Tolerance) -> Mismatch | None:
        """The first result that differs, of the outputs, the updated inputs and the gradients."""
        seeds = self._seeds()
        compiled = self._run(backends.COMPILED, seeds)
        plain = [tolerance.around(array) for array in self._run(backends.INTERPRETED, seeds)]
        if self._compare(compiled, plain) is None:
            return None
        graph, arrays = self._as_one_graph(), [*(variable.array for variable in self.variables), *seeds]
        graph, witness, witnessed = self._witness(graph, seeds, compiled)

        def compare(results: Sequence[Array], witness: Witness | None) -> Mismatch | None:
            with _scratch_stream():
                return self._compare(results, expect(graph, arrays, witness, tolerance))

        if witness.is_exact or not (witnessed and narrows_values(graph)):
            return compare(compiled, witness)
        # The witness's codes are not all the program's. So it is held to its own, and the program to a step either way.
        return compare(witnessed, witness._replace(is_exact=True)) or compare(compiled, None)

    def shape_of(self, tensor: ir.Tensor) -> ir.Shape:
        return ir.replace_extents(tensor.shape, lambda extent: extent.at(self.sizes))

    def _sizes_for(self, graph: Graph) -> Sequence[int]:
        return self.sizes if self.sizes and ir.sizes_of(graph) else ()

    def _seeds(self) -> list[Array]:
        """Random, since ones would hide a misplaced element, and give a softmax no gradient at all."""
        random = np.random.default_rng(0)
        return [
            np.asarray(random.standard_normal(self.shape_of(output)) * (output.dtype.kind == "f"), output.dtype)
            for output in (self.graph.outputs if self.wanted else ())
        ]

    def _copies(self) -> list[Array]:
        return [variable.array.copy() for variable in self.variables]

    def _run(self, backend: backends.Backend, seeds: Sequence[Array]) -> list[Array]:
        """The outputs, the gradients, and then the updated inputs."""
        inputs, grads, sizes = self._copies(), [], self._sizes_for(self.graph)
        with _scratch_stream():
            if self.wanted:
                joint, _ = backend.joint(ir.differentiate(self.graph, self.wanted))
                outputs, saved = joint.forward(inputs, sizes)
                # The backward pass reads a statistic as it was before the forward pass moved it.
                found = joint.backward(saved, self._copies(), outputs, seeds, None, sizes)
                pairs = zip(found, self.wanted, strict=True)
                grads = [np.zeros_like(inputs[at]) if grad is None else grad for grad, at in pairs]
            else:
                outputs = Program(NDArray, self.graph, weights=self.weights, compiled=backend).executor(inputs, sizes)
        return [*outputs, *grads, *(inputs[at] for at in self.graph.updates)]

    def _as_one_graph(self) -> Graph:
        """Both passes as a function of the inputs and the seeds, whose results are those of `_run`."""
        graph = self.graph
        if not self.wanted:
            return ir.simplify(graph)
        seeds = [ir.placeholder(*output.type) for output in graph.outputs]
        sources = [graph.inputs[at] for at in self.wanted]
        found = zip(ir.gradients(graph.outputs, seeds, sources), sources, strict=True)
        grads = [ir.zeros_like(source) if grad is None else grad for grad, source in found]
        return ir.simplify(Graph([*graph.inputs, *seeds], [*graph.outputs, *grads], graph.updates))

    def _witness(
        self, graph: Graph, seeds: Sequence[Array], compiled: Sequence[Array]
    ) -> tuple[Graph, Witness, list[Array]]:
        """The graph for the present sizes, what a compiled copy makes of its delicate values, and its results."""
        sizes, tensors = self._sizes_for(graph), [x for x in worth_witnessing(graph) if all(self.shape_of(x))]
        edge, fixed = len(graph.outputs), Graph(graph.inputs, [*graph.outputs, *tensors], graph.updates)
        fixed = ir.specialize(fixed, sizes) if sizes else fixed
        reference = Graph(fixed.inputs, fixed.outputs[:edge], fixed.updates)
        if not tensors:
            return reference, Witness({}, False), []
        # An output has a fixed layout, which would change the kernels and their rounding. A callback's operand has not,
        # but its shape must be fixed.
        shown = tensors if sizes else ir.Callback(lambda *x: x, tuple(x.type for x in tensors)).apply(*tensors)
        showing = Graph(graph.inputs, [*graph.outputs, *shown], graph.updates)
        inputs = [*self._copies(), *seeds]
        with _scratch_stream():
            results = Program(NDArray, showing, weights=0 if self.wanted else self.weights).executor(inputs, sizes)
        is_exact = all(np.array_equal(a, b, equal_nan=True) for a, b in zip(results[:edge], compiled, strict=False))
        witness = Witness(dict(zip(fixed.outputs[edge:], results[edge:], strict=True)), is_exact)
        return reference, witness, [*results[:edge], *(inputs[at] for at in graph.updates)]

    def _compare(self, compiled: Sequence[Array], expected: Sequence[Expected]) -> Mismatch | None:
        results = [
            *((False, name) for name in self.output_names),
            *((True, f"the gradient of {self.variables[at].name}") for at in self.wanted),
            *((False, f"the new value of {self.variables[at].name}") for at in self.graph.updates),
        ]
        values_first = sorted(zip(results, compiled, expected, strict=True), key=lambda entry: entry[0][0])
        for (in_gradients, name), array, reference in values_first:
            excess = reference.excess(array)
            if wrong := int(np.count_nonzero(excess)):
                worst = tuple(map(int, np.unravel_index(excess.argmax(), excess.shape)))
                numbers = array[worst].item(), reference.value[worst].item(), reference.allowed[worst].item()
                return Mismatch(in_gradients, name, array.shape, wrong, worst, *numbers)
        return None


def _scratch_stream() -> rng.Stream:
    """A custom operator may draw numbers itself. Each run gets the same ones, and the process's stream stays."""
    return rng.Stream(0)
