"""One graph for all shapes, of code that reads them, and the axes for which there can be none.

A guard of the user's code fixes its axes. An operator's guard mostly says what the graph needs anyway, but it may only
describe the traced call, as when an axis of 1 was broadcast. So the code is traced again at shapes that break it.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import hybrid_ir as ir
from hybrid._exec.versions import Axis, NamedSize, Recipe, Shapes, hint
from hybrid._graph import formulas
from hybrid._graph.any_shape import solved_for, without_formulas
from hybrid._graph.infer import Solver
from hybrid._graph.nodes import NodeEntry, depth_first
from hybrid._graph.origin import Origin, applying
from hybrid._jit import tracing
from hybrid._jit.recording import Recording
from hybrid._jit.signature import CallSignature
from hybrid_ir import Shape, polynomials

Record = Callable[[CallSignature, tracing.Varying | None], Recording]
Values = tuple[int, ...]
# A least size up to this is tried at every value below it, and so fixes no axis if the code fails at them all.
_SMALL = 4


class General(NamedTuple):
    recording: Recording
    heads: list[NodeEntry]
    fixed: dict[Axis, Origin]
    matched: dict[Axis, int]  # the graph is right only if axes with the same number are equally long


class _Cause(NamedTuple):
    origin: Origin
    is_operator: bool


def _cause() -> _Cause:
    if applying.origin or not tracing.current.trace:
        return _Cause(applying.origin or Origin(), True)
    return _Cause(tracing.origin(), False)


def generalize(record: Record, signature: CallSignature) -> General:
    best = _Draft(record, signature)
    wrong = best.wrong_at()
    # Axes that are 1 or alike by chance are told apart by a trace in which they are not.
    for values in wrong[:_SMALL]:
        with contextlib.suppress(Exception):
            other = _Draft(record, best.signature_at(values))
            serves = other.admits(best.values) and other.is_right_at(best.values)
            if serves and other.fixed.keys() <= best.fixed.keys() and not other.wrong_at():
                best, wrong = other, []
                break
    for values in wrong:
        if best.admits(values):
            guard = best.sizes.failed_guard(values)
            origin = guard.origin.origin if guard and isinstance(guard.origin, _Cause) else Origin()
            changed = zip(best.sizes.names, values, best.values, strict=True)
            best.fixed |= {name: origin for name, new, old in changed if new != old}
    implied = best.fixed_by_weights() if best.fixed else set()
    fixed = {x.axes[0]: best.fixed[x.name] for x in best.recipe.named if x.name in best.fixed.keys() - implied}
    best.output_shapes(best.recording, best.heads, signature.shapes)  # which tells each body the types of this call
    axes = {size.name: size.axes[0] for size in best.recipe.named}
    matched = {axes[name]: number for number, tie in enumerate(best.matched, 1) for name in tie}
    return General(best.recording, best.heads, fixed, matched)


class _Draft:
    """The graph from one trace with every axis named."""

    def __init__(self, record: Record, signature: CallSignature) -> None:
        self._record, self._signature = record, signature
        shapes = signature.shapes
        axes = [(at, axis) for at, shape in enumerate(shapes) for axis in range(len(shape))]
        named = (NamedSize(f"input{at}_{axis}", hint(shapes[at][axis]), ((at, axis),)) for at, axis in axes)
        self.recipe = Recipe(shapes, tuple(named))
        self.values: Values = tuple(itertools.chain(*shapes))
        self.sizes, varying = self.recipe.open(_cause)
        typed = signature.with_shapes(varying)
        self.recording = record(signature, tracing.Varying(self.sizes, typed.types))
        self.fixed: dict[str, Origin] = {}
        self.matched: list[list[str]] = []
        for guard in self.sizes.guards:
            assert isinstance(guard.origin, _Cause)
            if not guard.origin.is_operator and not _is_small_bound(guard):
                for name in polynomials.sizes_in(guard.polynomial):
                    self.fixed.setdefault(name, guard.origin.origin)
        for pinned_name in sorted(self.fixed):
            int(self.sizes[pinned_name])
        self.heads, pinned = without_formulas(self.recording.heads, self.recording.types(typed), self.sizes)
        self.fixed = pinned | self.fixed

    def signature_at(self, values: Values) -> CallSignature:
        return self._signature.with_shapes(self.recipe.shapes_at(values))

    def admits(self, values: Values) -> bool:
        pairs = zip(self.sizes.names, values, self.values, strict=True)
        return all(new == old for name, new, old in pairs if name in self.fixed)

    def wrong_at(self) -> list[Values]:
        """Sizes that the code takes and the graph does not. Where inputs differ that it took to match, they must."""
        ties: dict[str, list[str]] = {}
        for name in self.sizes.names:
            if ir.varies(self.sizes[name]):
                ties.setdefault(repr(self.sizes[name]), []).append(name)
        wrong = []
        for values in dict.fromkeys(self._trials()):
            known = dict(zip(self.sizes.names, values, strict=True))
            broken = [tie for tie in ties.values() if len({known[name] for name in tie}) > 1]
            is_open = self.admits(values) and not any(tie in self.matched for tie in broken)
            if is_open and self.sizes.failed_guard(values) and not self.is_right_at(values):
                self.matched += broken
                wrong += [] if broken else [values]
        return wrong

    def _trials(self) -> Iterator[Values]:
        """Sizes near the edge of each guard: changed one at a time, and together with those that equal them."""
        now = dict(zip(self.sizes.names, self.values, strict=True))
        free = {name: repr(self.sizes[name]) for name in now if name not in self.fixed}
        for guard in self.sizes.guards:
            edge = abs(guard.polynomial.get((), 0))
            for name in sorted(polynomials.sizes_in(guard.polynomial) & free.keys()):
                others = [now[name] + 1, 2 * now[name], 1]
                if guard.relation != "==":
                    others += [edge - 1, edge, edge + 1, *range(2, min(edge, _SMALL))]
                alike = [x for x in free if now[x] == now[name]]
                tied = [x for x in free if free[x] == free[name]]
                groups: list[list[str]] = [[name], tied, [x for x in tied if x != name], alike]
                for group, value in itertools.product(groups, others):
                    if value > 0:
                        yield tuple((now | dict.fromkeys(group, value)).values())

    def is_right_at(self, values: Values) -> bool:
        """Whether the code makes the same graph at these sizes, if it takes them at all."""
        signature = self.signature_at(values)
        try:
            plain = self._record(signature, None)
            wanted = self.output_shapes(plain, plain.heads, signature.shapes)
        except Exception:
            return True
        if any(0 in shape for shape in wanted):
            return True  # MXNet has no empty arrays
        try:
            heads = formulas.Substitution(self.sizes, lambda x: _at(self.sizes.refreshed(x), values))(
                self.recording.heads
            )
            is_same = _outline(heads) == _outline(plain.heads)
            return is_same and self.output_shapes(self.recording, self.heads, signature.shapes) == wanted
        except Exception:
            return False

    def output_shapes(self, recording: Recording, heads: Sequence[NodeEntry], shapes: Shapes) -> list[Shape]:
        solver = solved_for(heads, recording.types(self._signature.with_shapes(shapes)))
        return [solver.shapes[head] if head in solver.complete else _partial(solver, head) for head in heads]

    def fixed_by_weights(self) -> set[str]:
        """The sizes that a layer's weights allow only one value of, whatever the code does."""
        sizes, shapes = self.recipe.open(lambda: applying.origin)
        layers = {id(node.origin) for node in depth_first(self.heads) if node.weights}
        self.output_shapes(self.recording, self.heads, shapes)
        guards = (x for x in sizes.guards if x.relation == "==" and id(x.origin) in layers)
        terms = ([factors for factors in guard.polynomial if factors] for guard in guards)
        return {found[0][0] for found in terms if len(found) == 1 and len(found[0]) == 1}


def _partial(solver: Solver, entry: NodeEntry) -> Shape:
    """With -1 for an extent that depends on data."""
    return tuple(extent if ir.varies(extent) else extent or -1 for extent in solver.shapes.get(entry, (0,)))


def _at(extent: int, values: Values) -> int:
    return extent.at(values) if isinstance(extent, ir.Extent) else extent


def _is_small_bound(guard: ir.Guard) -> bool:
    terms = [(factors, count) for factors, count in guard.polynomial.items() if factors]
    is_bound = guard.relation == ">=" and len(terms) == 1 and len(terms[0][0]) == 1 and terms[0][1] == 1
    return is_bound and terms[0][0][0].kind is polynomials.Kind.SIZE and guard.polynomial.get((), 0) >= -_SMALL


def _outline(heads: Sequence[NodeEntry]) -> list[Any]:
    """What two traces have in common if they compute the same, whatever their operators are named."""
    places = {node: place for place, node in enumerate(depth_first(heads))}
    outline: list[Any] = [[(places[node], position) for node, position in heads]]
    for node in places:
        attrs = formulas.at_present({name: value for name, value in node.attrs.items() if name != "subgraphs"})
        inputs = [(places[source], position) for source, position in node.inputs]
        outline.append((node.op, attrs, inputs, [_outline(body.heads) for body in node.subgraphs]))
    return outline
