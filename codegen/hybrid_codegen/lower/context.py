"""The state of one lowering, and how a tensor becomes an expression or a buffer."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import hybrid_ir as ir
from hybrid_codegen.kernel.expr import STATIC, ZERO, Axis, Buffer, Clamp, Expr, Guard, Index, Indices, walk
from hybrid_codegen.kernel.nest import Nest, Schedule, Store
from hybrid_codegen.kernel.schedule import by_stride, dominant_load, plan_loops
from hybrid_codegen.kernel.view import View, domain
from hybrid_codegen.lower.fusion import ANCHORS, is_view, keeps_positions
from hybrid_codegen.lower.steps import Work
from hybrid_codegen.target import Target
from hybrid_ir import Primitive, Shape, Tensor, at_least, hint

T = TypeVar("T")


class Element(NamedTuple):
    indices: Indices
    value: Expr
    guard: Guard = ()


class Piece(NamedTuple):
    """One nest's share of a tensor, before it has a place to go."""

    axes: Sequence[Axis]
    elements: Sequence[Element]
    reduction: Sequence[Axis] = ()
    kind: str = "elementwise"
    schedule: Callable[[Sequence[Store]], Schedule] | None = None
    when: int = 1  # see `Nest`


class Draft(NamedTuple):
    pieces: Sequence[Piece]
    # The dimensions from outermost to innermost, if the pieces are scheduled for one layout.
    order: tuple[int, ...] | None = None
    labels: tuple[str, ...] = ()

    def preferred_order(self) -> tuple[int, ...]:
        if self.order is not None:
            return self.order
        indices = self.pieces[0].elements[0].indices
        leaders = [_leader(index) for index in indices]
        source = dominant_load(walk(element.value for element in self.pieces[0].elements), leaders)
        return tuple(map(leaders.index, by_stride(leaders, source.index if source else None)))

    def suits(self, view: View) -> bool:
        inner = [dim for dim in self.order or () if view.shape[dim] != 1]
        return not inner or view.strides[inner[-1]] == 1


def _leader(index: Index) -> Axis:
    """The axis with the longest step."""
    return max(index.axes, key=lambda axis: hint(index.terms[axis]), default=Axis(1))


def align(values: Sequence[T], source: Shape, target: Shape, filler: T) -> tuple[T, ...]:
    """One value per dimension of `source`, for a `target` that differs only by dimensions of extent 1."""
    kept = iter(value for value, extent in zip(values, source, strict=True) if extent != 1)
    return tuple(filler if extent == 1 else next(kept) for extent in target)


@dataclass
class Lowering:
    target: Target
    winograd: bool
    sizes_vary: bool = False
    # The work at each level: once per binding, once per call, then one list per enclosing loop.
    blocks: list[list[Work]] = field(default_factory=lambda: [[], []])
    levels: dict[Tensor, int] = field(default_factory=dict)
    views: dict[Tensor, View] = field(default_factory=dict)
    constants: dict[Buffer, ir.Constant] = field(default_factory=dict)
    # Rearranged copies of a view, by that view, for contractions to share. Each has its borders of zeros.
    copies: dict[View, list[tuple[View, tuple[tuple[int, int], ...]]]] = field(default_factory=dict)
    # The operands of narrow products as lanes, by their view and by how its steps were joined.
    words: dict[tuple[View, int, int, int], View] = field(default_factory=dict)
    # Nests that copy all of one buffer to another as it lies, before or after a scatter.
    duplicates: set[Nest] = field(default_factory=set)
    scattered_inputs: set[Buffer] = field(default_factory=set)  # those whose updates are scatters
    labels: tuple[str, ...] = ()  # of the tensor being lowered

    def emit(self, work: Work) -> None:
        self.blocks[max((buffer.level for buffer in work.writes), default=-1)].append(work)

    def view(self, tensor: Tensor) -> View:
        """The tensor in memory, stored now if need be."""
        chain = []
        while tensor not in self.views and is_view(tensor.node) and self._keeps_all(tensor):
            chain.append(tensor)
            tensor = tensor.node.operands[0]
        if tensor not in self.views:
            self.store(tensor)
        view = self.views[tensor]
        for step in reversed(chain):
            view = self.views[step] = self._apply_view(step, view)
        return view

    def _keeps_all(self, tensor: Tensor) -> bool:
        """False for a slice of what is not stored yet, which is better computed alone."""
        source = tensor.node.operands[0]
        while source not in self.views and is_view(source.node):
            source = source.node.operands[0]
        return source in self.views or not isinstance(tensor.node.primitive, ir.Slice)

    def _apply_view(self, tensor: Tensor, source: View) -> View:
        if not tensor.size:
            return View.dense(tensor.shape, tensor.dtype, STATIC)
        if isinstance(tensor.node.primitive, ir.Reshape):
            reshaped = source.reshape(tensor.shape) or self.contiguous(source).reshape(tensor.shape)
            assert reshaped
            return reshaped
        axes, indices = domain(tensor.shape)
        return source.through(axes, source_indices(tensor.node.primitive, tensor, indices))

    def contiguous(self, view: View) -> View:
        if view.contiguous:
            return view
        copy = View.dense(view.shape, view.buffer.dtype, view.level)
        self.copy(view, copy)
        return copy

    def with_innermost(self, view: View, dim: int) -> View:
        """A copy whose elements lie side by side along `dim`."""
        copies = self.copies.setdefault(view, [])
        for copy, _ in copies:
            if copy.shape == view.shape and copy.strides[dim] == 1:
                return copy
        order = [*(other for other in view.order if other != dim), dim]
        copy = View.dense(view.shape, view.buffer.dtype, view.level, order)
        self.copy(view, copy)
        copies.append((copy, ((0, 0),) * len(view.shape)))
        return copy

    def copy(self, source: View, destination: View, kind: str = "copy") -> None:
        if source.size:
            axes, indices = domain(source.shape)
            self.commit(Draft([Piece(axes, [Element(indices, source.load(indices))], kind=kind)]), destination)

    def store(self, tensor: Tensor, home: View | None = None, choose: Callable[[Draft], View] | None = None) -> None:
        """Compute a tensor into `home` if that suits it, else into a new buffer, which `choose` may lay out."""
        level = self.levels[tensor]
        if not tensor.size:
            self.views[tensor] = View.dense(tensor.shape, tensor.dtype, level)
        elif isinstance(tensor.node.primitive, ir.Constant):
            self.views[tensor] = View.dense(tensor.shape, tensor.dtype, STATIC)
            self.constants[self.views[tensor].buffer] = tensor.node.primitive
        else:
            draft = self.draft(tensor, home)
            if not (home and draft.suits(home)):
                home = (
                    choose(draft) if choose else View.dense(tensor.shape, tensor.dtype, level, draft.preferred_order())
                )
            self.commit(draft, home)
            self.views[tensor] = home

    def draft(self, tensor: Tensor, home: View | None = None) -> Draft:
        anchor, labels = self._find_anchor(tensor), {tensor.node.label: None}
        if anchor is None:
            axes, indices = domain(tensor.shape)
            scope = Scope(self, labels)
            return Draft([Piece(axes, [Element(indices, scope.element(tensor, indices))])], None, scope.layers)
        self.labels = Scope(self, {anchor.node.label: None}).layers
        place = home and home._replace(shape=anchor.shape, strides=align(home.strides, tensor.shape, anchor.shape, 0))
        core = draft_anchor(anchor.node.primitive, self, anchor, place)
        labels = dict.fromkeys([anchor.node.label, *core.labels])
        innermost = [dim for dim in core.order or () if anchor.shape[dim] != 1][-1:]
        pieces = []
        for piece in core.pieces:
            elements = []
            for indices, value, guard in piece.elements:
                scope = Scope(self, labels, guard, {(anchor, indices): value}, [indices[dim] for dim in innermost])
                indices = align(indices, anchor.shape, tensor.shape, ZERO)
                elements.append(Element(indices, scope.element(tensor, indices), guard))
            pieces.append(piece._replace(elements=elements))
        order = core.order
        if order is not None:
            ranks = align([order.index(dim) for dim in range(anchor.ndim)], anchor.shape, tensor.shape, -1)
            order = tuple(sorted(range(tensor.ndim), key=ranks.__getitem__))
        return Draft(pieces, order, Scope(self, labels).layers)

    def _find_anchor(self, tensor: Tensor) -> Tensor | None:
        seen, waiting = set(), [tensor]
        while waiting:
            current = waiting.pop()
            if current not in seen and current not in self.views:
                seen.add(current)
                if isinstance(current.node.primitive, ANCHORS):
                    return current
                waiting += [operand for operand in current.node.operands if keeps_positions(current.node, operand)]
        return None

    def commit(self, draft: Draft, view: View) -> None:
        if not draft.suits(view):
            staging = View.dense(view.shape, view.buffer.dtype, view.level, draft.order)
            self.commit(draft, staging)
            return self.copy(staging, view)
        for piece in draft.pieces:
            stores = [view.store(*element) for element in piece.elements]
            self.emit(self.nest(piece, stores, draft.labels))

    def nest(self, piece: Piece, stores: Sequence[Store], labels: tuple[str, ...] = ()) -> Nest:
        schedule = (
            piece.schedule(stores) if piece.schedule else plan_loops(piece.axes, piece.reduction, stores, self.target)
        )
        return Nest(tuple(stores), schedule, labels or self.labels, piece.kind, when=piece.when)


@dataclass
class Scope:
    """Builds expressions for one nest. Every load in it is made only where `guard` holds."""

    lowering: Lowering
    labels: dict[str, None] = field(default_factory=dict)
    guard: Guard = ()
    known: dict[tuple[Tensor, Indices], Expr] = field(default_factory=dict)
    # In an epilogue, the index that runs along the lanes.
    along_lanes: Sequence[Index] = ()

    @property
    def layers(self) -> tuple[str, ...]:
        return tuple(filter(None, self.labels))

    def within(self, guard: Guard) -> "Scope":
        return Scope(self.lowering, self.labels, self.guard + guard) if guard else self

    def element(self, tensor: Tensor, indices: Indices) -> Expr:
        key = tensor, indices
        if key not in self.known:
            value = None if tensor in self.lowering.views else inline(tensor.node.primitive, self, tensor, indices)
            if value is None:
                value = self.load(self.for_lanes(self.lowering.view(tensor), indices), indices)
            elif tensor.node.operands:  # layers share equal constants, which carry the first one's label
                self.labels[tensor.node.label] = None
            self.known[key] = value
        return self.known[key]

    def for_lanes(self, view: View, indices: Indices) -> View:
        """A transposing copy is faster, and far less code, than loading each vector of a tile lane by lane."""
        dims = [dim for dim, index in enumerate(indices) if index in self.along_lanes]
        if not dims or view.strides[dims[0]] in (0, 1):
            return view
        is_worth_it = self.lowering.target.costs.worth_transposing <= hint(view.size) <= hint(view.buffer.size)
        return self.lowering.with_innermost(view, dims[0]) if is_worth_it else view

    def load(self, view: View, indices: Indices) -> Expr:
        # A position that is clamped to an empty axis lies outside it, and any check may be the one that says so.
        if any(isinstance(term, Clamp) and not at_least(term.extent, 1) for index in indices for term in index.terms):
            return view.load(indices, self.guard)
        # Otherwise a check on axes that the address lacks protects nothing, and would keep the load from being shared.
        axes = view.address(indices).axes
        return view.load(indices, tuple(check for check in self.guard if not check.axes or check.axes & axes))


@functools.singledispatch
def source_indices(primitive: Primitive, result: Tensor, indices: Indices) -> Indices:
    """Which element of its operand a view shows at `indices`."""
    raise NotImplementedError(f"{primitive} is not a view")


@functools.singledispatch
def inline(primitive: Primitive, scope: Scope, result: Tensor, indices: Indices) -> Expr | None:
    """One element of `result` as an expression, or None if it has to come from memory."""
    if isinstance(primitive, ANCHORS):
        return None
    raise NotImplementedError(f"the compiler has no lowering for {primitive}")


@functools.singledispatch
def draft_anchor(primitive: Primitive, lowering: Lowering, result: Tensor, home: View | None) -> Draft:
    """The loops that compute `result`. `home` has the strides that its users would like."""
    raise NotImplementedError(f"the compiler has no lowering for {primitive}")
