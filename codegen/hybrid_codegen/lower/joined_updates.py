"""Makes a weight's update the epilogue of the product that gives its gradient, which then never goes to memory."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from hybrid_codegen.kernel.expr import Apply, Axis, Buffer, Clamp, Const, Expr, Load
from hybrid_codegen.kernel.nest import Nest, Schedule, Store
from hybrid_codegen.lower import prefetching
from hybrid_codegen.lower.steps import Work
from hybrid_codegen.target import Target
from hybrid_ir import hint, varies


def join_updates(steps: Sequence[Work], kept: Collection[Buffer], target: Target) -> list[Work]:
    """The product waits for the update's turn. The content of the `kept` buffers is needed after these steps."""
    users: dict[Buffer, list[int]] = defaultdict(list)
    for at, step in enumerate(steps):
        for buffer in {*step.reads, *step.writes}:
            users[buffer].append(at)
    joined: dict[int, Work] = dict(enumerate(steps))
    for at, update in enumerate(steps):
        if not (isinstance(update, Nest) and update.kind == "update" and _is_flat(update)):
            continue
        numbers = {load.buffer for load in update.loads if not load.axes}
        for gradient in (buffer for buffer in update.reads if buffer not in numbers):
            first, *others = users[gradient]
            product, waited_for = steps[first], steps[first + 1 : at + 1]
            if (
                others == [at]
                and gradient not in kept
                and gradient.size == update.writes[0].size
                and hint(gradient.nbytes) >= target.costs.update_worth_joining
                and len(waited_for) <= target.costs.max_update_wait
                and isinstance(product, Nest)
                and _can_write_once(product, gradient)
                and not any(buffer in product.reads for step in waited_for for buffer in step.writes)
            ):
                del joined[first]
                joined[at] = _joined(product, update, target)
                break
    return list(joined.values())


def _is_flat(update: Nest) -> bool:
    """Whether each element that it stores follows from numbers, and from the same place in whole other buffers."""
    index, size = update.stores[0].index, update.writes[0].size
    accesses: list[Load | Store] = [*update.stores, *(load for load in update.loads if load.axes)]
    is_plain = all(isinstance(node, Apply | Const | Load) for node in update.nodes if node.axes)
    covers_all = update.points == size and not update.schedule.reduction
    return is_plain and covers_all and all(x.index == index and x.buffer.size == size and not x.guard for x in accesses)


def _can_write_once(product: Nest, result: Buffer) -> bool:
    """Panels and tiles that overlap would update an element twice. Tiles along the rows can be made not to."""
    schedule, (store, *others) = product.schedule, product.stores
    if not schedule.overlap or others or store.buffer is not result or store.guard or product.in_place:
        return False
    if varies(*schedule.extents.values()) or any(isinstance(term, Clamp) for term in store.index.terms):
        return False
    return not _rests(schedule).get(schedule.vector)


def _rests(schedule: Schedule) -> dict[Axis | None, int]:
    """What whole tiles leave of each axis. Of two loops over one, the later has the tile."""
    return {loop.axis: schedule.extents[loop.axis] % loop.tile for loop in schedule.loops}


def _joined(product: Nest, update: Nest, target: Target) -> Nest:
    (result,), schedule = product.stores, product.schedule
    moved: dict[Expr, Expr] = {}
    for node in update.nodes:
        if isinstance(node, Load) and node.axes:
            moved[node] = result.value if node.buffer is result.buffer else Load(node.buffer, result.index)
        elif isinstance(node, Apply) and node.axes:
            moved[node] = Apply(node.op, tuple(moved.get(x, x) for x in node.operands), node.dtype)
    stores = tuple(Store(store.buffer, result.index, moved.get(store.value, store.value)) for store in update.stores)
    rests = _rests(schedule)
    if any(rests.values()):
        loops = tuple(loop._replace(short=rests[loop.axis] or 1) for loop in schedule.loops)
        schedule = schedule._replace(loops=loops, overlap=False)
    if schedule.vector:
        warm = dict.fromkeys(prefetching.epilogue_accesses(stores, schedule.vector, target))
        schedule = schedule._replace(warm=tuple(warm))
    return Nest(stores, schedule, (*product.labels, *update.labels), f"{product.kind} and update")
