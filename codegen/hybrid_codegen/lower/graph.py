"""Lowers a whole graph, or the body of a loop: its nodes in order, then its outputs, then its updates in place."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import hybrid_ir as ir
from hybrid_codegen.costs import Costs
from hybrid_codegen.kernel.expr import PER_CALL, STATIC, Buffer
from hybrid_codegen.kernel.nest import Nest
from hybrid_codegen.kernel.view import View, domain
from hybrid_codegen.lower import products, scatters  # noqa: F401  (they register their rules)
from hybrid_codegen.lower.context import Draft, Lowering, Piece, Scope
from hybrid_codegen.lower.fusion import OPAQUE, POINTWISE, choose_stored, group_updates, is_view
from hybrid_codegen.lower.opaque import lower_opaque
from hybrid_codegen.lower.steps import Work
from hybrid_ir import Graph, Node, Tensor


class GraphLowering:
    """`run` may be called for one part of the outputs after another. What an earlier part stored is then reused."""

    def __init__(self, lowering: Lowering, graph: Graph, inputs: Sequence[View]) -> None:
        self._nodes = graph.nodes
        self._lowering = lowering
        self._level = len(lowering.blocks) - 1
        self._updates = {graph.inputs[position]: value for position, value in graph.updates.items()}
        self._inputs = set(graph.inputs)
        self._done: set[Node] = set()
        self._used = {*graph.results, *(operand for node in graph.nodes for operand in node.operands)}
        lowering.views.update(zip(graph.inputs, inputs, strict=True))
        # The scatter that gives each of some updates, but for reshapes and transposes.
        updates = {target: value for target, value in self._updates.items() if target.size}
        sources = {target: _source_of(value, lowering.views[target])[0] for target, value in updates.items()}
        self._scatters = {target: x for target, x in sources.items() if isinstance(x.node.primitive, ir.Scattering)}
        lowering.scattered_inputs.update(lowering.views[target].buffer for target in self._scatters)
        self._groups = group_updates({target: x for target, x in updates.items() if target not in self._scatters})
        self._groups += [[target] for target in self._scatters]
        levels = lowering.levels
        levels.update((tensor, view.buffer.level) for tensor, view in zip(graph.inputs, inputs, strict=True))
        # For a tensor that is reshaped after transposes: their combined order, and the new shape.
        self._reshapes: dict[Tensor, tuple[list[int], ir.Shape]] = {}
        for node in graph.nodes:
            level = max((levels[operand] for operand in node.operands), default=STATIC)
            if lowering.sizes_vary and level == STATIC and ir.sizes_of(node.primitive):
                level = PER_CALL
            pinned = isinstance(node.primitive, ir.Scan) or not node.primitive.pure
            levels.update(dict.fromkeys(node.results, self._level if pinned else level))
            if isinstance(node.primitive, ir.Reshape) and node.results[0].size:
                source = node.operands[0]
                order = list(range(source.ndim))
                if isinstance(transpose := source.node.primitive, ir.Transpose):
                    source, order = source.node.operands[0], list(transpose.axes)
                if not (source in self._reshapes and len(node.primitive.shape) > len(self._reshapes[source][1])):
                    self._reshapes[source] = order, node.primitive.shape
        values = [[self._updates[target] for target in group] for group in self._groups]
        self._stored = choose_stored(graph.nodes, graph.outputs, values, levels, lowering.target.costs)

    def run(
        self,
        outputs: Sequence[Tensor],
        homes: Sequence[View],
        update: bool = True,
        after_node: Callable[[int], None] | None = None,
    ) -> None:
        """`after_node` gets the number of nodes that have been lowered."""
        lowering = self._lowering
        wanted: dict[Tensor, View] = {}
        for tensor, home in zip(outputs, homes, strict=True):
            tensor, home = _source_of(tensor, home)
            if lowering.levels[tensor] == home.buffer.level and tensor not in self._scatters.values():
                wanted.setdefault(tensor, home)
        for target, value in self._updates.items():
            for source, home in self._homes_like(target, value):
                wanted.setdefault(source, home)
        for node in ir.ancestors([*outputs, *(self._updates.values() if update else ())], self._inputs):
            if node not in self._done:
                self._done.add(node)
                self._lower(node, wanted)
                if after_node:
                    after_node(len(self._done))
        for tensor, home in zip(outputs, homes, strict=True):
            source, place = _source_of(tensor, home)
            if tensor.size and lowering.views.get(source) != place:
                lowering.commit(lowering.draft(source, place), place)
        if update:
            self._update_in_place()

    def still_needed(self) -> set[Buffer]:
        """The buffers that hold an operand of a node that has not been lowered yet."""
        views = self._lowering.views
        return {views[x].buffer for node in self._nodes if node not in self._done for x in node.operands if x in views}

    def _homes_like(self, target: Tensor, value: Tensor) -> Iterator[tuple[Tensor, View]]:
        """A place for each product that an update reads, laid out as the target is, so that neither is transposed."""
        waiting, seen = [value], set()
        while waiting:
            tensor = waiting.pop()
            if tensor.shape != target.shape or tensor in seen:
                continue
            seen.add(tensor)
            if isinstance(tensor.node.primitive, POINTWISE):
                waiting += tensor.node.operands
                continue
            source, home = _source_of(tensor, View.dense(tensor.shape, tensor.dtype, self._lowering.levels[tensor]))
            if isinstance(source.node.primitive, ir.MatMul | ir.ConvWeightGrad):
                yield source, home

    def _lower(self, node: Node, homes: Mapping[Tensor, View]) -> None:
        lowering, used = self._lowering, [result for result in node.results if result in self._used]
        lowering.labels = (node.label,) if node.label else ()
        if isinstance(node.primitive, OPAQUE) and any(result.size for result in used):
            lower_opaque(node.primitive, lowering, node, {result: homes.get(result) for result in used})
            return
        for result in used:
            if result in lowering.views or result not in self._stored:
                continue
            if is_view(node) and result not in homes:
                lowering.view(result)
            elif not is_view(node) or node.operands[0] not in lowering.views:
                lowering.store(result, homes.get(result), functools.partial(self._choose_layout, result))

    def _choose_layout(self, tensor: Tensor, draft: Draft) -> View:
        """The layout that the draft prefers, unless a reshape would then have to copy it."""
        new = functools.partial(View.dense, tensor.shape, tensor.dtype, self._lowering.levels[tensor])
        view = new(draft.preferred_order())
        if tensor in self._reshapes:
            order, shape = self._reshapes[tensor]
            if not view.transpose(order).reshape(shape) and draft.suits(new(order)):
                return new(order)
        return view

    def _update_in_place(self) -> None:
        """A group that reads old values anywhere but where it writes them is computed aside, and copied last."""
        lowering = self._lowering
        targets = {lowering.views[target].buffer for target in self._updates}
        direct: list[Nest] = []
        staged: list[tuple[View, View]] = []
        for group in self._groups:
            scope, (axes, indices) = Scope(lowering), domain(group[0].shape)
            values = [scope.element(self._updates[target], indices) for target in group]
            views = [lowering.views[target] for target in group]

            def write(places: Sequence[View], scope: Scope = scope) -> Nest:
                stores = [place.store(indices, value) for place, value in zip(places, values, strict=True)]  # noqa: B023
                return lowering.nest(Piece(axes, (), kind="update"), stores, scope.layers)  # noqa: B023

            nest = write(views)
            own = {store.buffer: store.index for store in nest.stores}
            if all(load.buffer not in targets or load.index == own.get(load.buffer) for load in nest.loads):
                direct.append(nest)
                if group[0] in self._scatters and nest.loads[0].index == nest.stores[0].index:
                    lowering.duplicates.add(nest)
            else:
                aside = [View.dense(view.shape, view.buffer.dtype, self._level) for view in views]
                lowering.emit(write(aside))
                staged += zip(aside, views, strict=True)
        lowering.blocks[self._level][:] = _interleave(lowering.blocks[self._level], direct, lowering.target.costs)
        for aside_view, view in staged:
            lowering.copy(aside_view, view)


def _source_of(tensor: Tensor, home: View) -> tuple[Tensor, View]:
    """The tensor that reshapes and transposes turn into `tensor`, and where it lies if that one is at `home`."""
    while tensor.size:
        primitive = tensor.node.primitive
        if isinstance(primitive, ir.Transpose):
            home = home.transpose([primitive.axes.index(axis) for axis in range(tensor.ndim)])
        elif isinstance(primitive, ir.Reshape) and (reshaped := home.reshape(tensor.node.operands[0].shape)):
            home = reshaped
        else:
            break
        tensor = tensor.node.operands[0]
    return tensor, home


def _interleave(steps: Sequence[Work], updates: Sequence[Nest], costs: Costs) -> list[Work]:
    """Run each update as soon as nothing needs the old value, while its gradient is still in cache."""
    written = {buffer: at for at, step in enumerate(steps) for buffer in step.writes}
    touched = {buffer: at for at, step in enumerate(steps) for buffer in (*step.reads, *step.writes)}
    # If a step raises, nothing should have changed.
    fallible = max((at for at, step in enumerate(steps) if not isinstance(step, Nest) and step.may_raise), default=-1)
    placed: list[tuple[float, Work]] = list(enumerate(steps))
    for nest in updates:
        after = [fallible, *(written.get(x, -1) for x in nest.reads), *(touched.get(x, -1) for x in nest.writes)]
        # Ctrl-C has to wait once the first update has run, so those that gain nothing by being early come last.
        if sum(ir.hint(buffer.nbytes) for buffer in nest.writes) < costs.update_worth_interleaving:
            after.append(len(steps))
        placed.append((max(after) + 0.5, nest))
    return [step for _, step in sorted(placed, key=lambda entry: entry[0])]
