"""Runs graphs on NumPy: the reference for compiled code, and the way of eager calls too large to replay.

`hybrid_codegen.Compiled` and `CompiledJoint` have the same interfaces as the two classes here.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from hybrid_ir.graph import Graph, ancestors
from hybrid_ir.joint import Joint
from hybrid_ir.primitives.indexing import Scatter
from hybrid_ir.primitives.sources import Constant, placeholder
from hybrid_ir.primitives.views import Reshape
from hybrid_ir.simplify import simplify
from hybrid_ir.specialize import specialize
from hybrid_ir.types import Array, Shape


class Interpreted:
    """Call it on C-contiguous arrays. Outputs are new C-contiguous arrays; updates are written into the inputs.

    `sizes` are the values of the graph's named sizes, if it has any, and must pass their guards.
    `bind` fixes the last `weights` inputs. It packs nothing, so it needs no `stamps` to share packed weights by.
    """

    def __init__(self, graph: Graph, weights: int = 0) -> None:
        self.graph = graph = simplify(graph)
        self.weights = weights
        # An update that scatters into its own input is done there, from its index and its values.
        self._writes: list[tuple[int, Callable[..., None], int]] = []
        results = list(graph.outputs)
        for position, value in graph.updates.items():
            scatter = value.before(Reshape).node
            if isinstance(scatter.primitive, Scatter) and scatter.operands[0].before(Reshape) is graph.inputs[position]:
                self._writes.append((position, partial(_scatter, scatter.primitive, scatter.results[0].shape), 2))
                results += scatter.operands[1:]
            else:
                self._writes.append((position, np.copyto, 1))
                results.append(value)
        graph = Graph(graph.inputs, results)
        places = {tensor: place for place, tensor in enumerate(graph.inputs)}
        for node in graph.nodes:
            places.update({result: len(places) + offset for offset, result in enumerate(node.results)})
        self._initial: list[Any] = [None] * (len(places) - len(graph.inputs))
        last_reader = {operand: node for node in graph.nodes for operand in node.operands}
        for result in graph.results:
            last_reader.pop(result, None)
        self._steps = []
        for node in graph.nodes:
            first = places[node.results[0]]
            if isinstance(node.primitive, Constant):
                self._initial[first - len(graph.inputs)] = node.primitive.evaluate()
                continue
            finished = [places[operand] for operand in node.operands if last_reader.get(operand) is node]
            operands = [places[operand] for operand in node.operands]
            self._steps.append((node.primitive.evaluate_all, operands, first, finished))
        self._results = [places[result] for result in graph.results]

    @np.errstate(all="ignore")
    def __call__(self, inputs: Sequence[Array], sizes: Sequence[int] = ()) -> list[Array]:
        if sizes:
            return Interpreted(specialize(self.graph, sizes))(inputs)
        values = [*inputs, *self._initial]
        for evaluate, operands, first, finished in self._steps:
            for place, result in enumerate(evaluate([values[operand] for operand in operands]), first):
                values[place] = np.asarray(result)
            for place in finished:
                values[place] = None
        taken = {id(array) for array in inputs}
        results = []
        for place in self._results:
            result = values[place]
            if result.base is not None or id(result) in taken or not result.flags.c_contiguous:
                result = result.copy()
            taken.add(id(result))
            results.append(result)
        for position, write, count in reversed(self._writes):
            write(inputs[position], *results[-count:])
            del results[-count:]
        return results

    def bind(self, weights: Sequence[Array], stamps: object = None) -> Callable[..., list[Array]]:
        """A function of the other inputs and the sizes. Bind again after any change to the weights' content."""
        return lambda inputs, sizes=(): self([*inputs, *weights], sizes)


def _scatter(primitive: Scatter, shape: Shape, target: Array, index: Array, updates: Array) -> None:
    primitive.write(target.reshape(shape), index, updates)


class InterpretedJoint:
    """A forward pass and its backward pass.

    `backward` reads the forward inputs at `needed_inputs` and the outputs at `needed_outputs`, which must not have
    changed since `forward`; the other entries of both lists may be None. It can run any number of times.
    `executor` makes what runs each pass, which is given sizes only if there are any.
    """

    def __init__(self, joint: Joint, executor: Callable[[Graph], Callable[..., list[Array]]] = Interpreted) -> None:
        graph = simplify(joint.graph)
        inputs, seeds = graph.inputs[: joint.inputs], graph.inputs[joint.inputs :]
        outputs, grads = graph.outputs[: joint.outputs], graph.outputs[joint.outputs :]
        known = {result for node in Graph(inputs, outputs, graph.updates).nodes for result in node.results}
        read = dict.fromkeys([*(operand for node in ancestors(grads, known) for operand in node.operands), *grads])
        saved = [tensor for tensor in read if tensor in known and tensor not in outputs]
        self.needed_inputs = tuple(position for position, tensor in enumerate(inputs) if tensor in read)
        self.needed_outputs = tuple(position for position, x in enumerate(outputs) if x in read and x in known)
        self._count, self._presence = len(outputs), joint.presence
        self._forward = executor(Graph(inputs, [*outputs, *saved], graph.updates))
        needed = [inputs[at] for at in self.needed_inputs] + [outputs[at] for at in self.needed_outputs]
        sources = [*saved, *needed, *seeds]
        fresh = [placeholder(*tensor.type) for tensor in sources]
        self._backward = executor(Graph(fresh, Graph(sources, grads).inline(fresh)))

    def forward(self, inputs: Sequence[Array], sizes: Sequence[int] = ()) -> tuple[list[Array], Any]:
        """The outputs, and what `backward` needs besides."""
        results = self._forward(inputs, sizes) if sizes else self._forward(inputs)
        return results[: self._count], results[self._count :]

    def backward(
        self,
        saved: Any,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        seeds: Sequence[Array | None],
        into: Sequence[Array | None] | None = None,
        sizes: Sequence[int] = (),
    ) -> list[Array | None]:
        """The wanted gradients. None stands for the seed of an unused output, and for a gradient that none reaches.

        A gradient with an array in `into`, which must alias nothing else, is written there even if it is absent.
        """
        # Plain loops, since comprehensions would take as long as a small pass.
        values = [*saved]
        for at in self.needed_inputs:
            values.append(inputs[at])
        for at in self.needed_outputs:
            values.append(outputs[at])
        values += self._presence.seeds(seeds, sizes)
        grads = self._backward(values, sizes) if sizes else self._backward(values)
        for position, target in enumerate(into or ()):
            if target is not None:
                target[...] = grads[position]
                grads[position] = target
        return self._presence.gradients(grads, grads[-1])
