"""Cuts the work on weights into independent passes, and names each result by how it is made."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from hybrid_codegen.assemble import Assembly, Unit, assemble, touched
from hybrid_codegen.costs import Costs
from hybrid_codegen.formulas import Formulas
from hybrid_codegen.image import Move
from hybrid_codegen.kernel.expr import Axis, Buffer, Clamp, Load, Position
from hybrid_codegen.kernel.kernel import Kernel
from hybrid_codegen.kernel.nest import Nest
from hybrid_codegen.kernel.strips import Fuser
from hybrid_codegen.lower.steps import HostCall, Work
from hybrid_codegen.plan import Operand
from hybrid_codegen.target import Target
from hybrid_ir import with_extent


class Recipe(NamedTuple):
    """What a buffer holds, as a function of `weights`. The digest tells nothing of the graph around it."""

    digest: str
    weights: tuple[Buffer, ...] = ()


class Packing(NamedTuple):
    """Its slots follow the order of the fields."""

    assembly: Assembly
    weights: list[Buffer]
    constants: list[Buffer]
    results: dict[Buffer, Recipe]
    moves: list[Move]  # if there are any, they do the work of the assembly


def plan_packing(
    steps: Sequence[Work],
    weights: Collection[Buffer],
    constants: dict[Buffer, bytes],
    wanted: Collection[Buffer],
    target: Target,
) -> list[Packing]:
    """`steps` derive the `wanted` buffers from the others."""
    packings = []
    for buffers, group in _independent(steps, {*weights, *constants}, wanted):
        read = touched(group)
        own_weights = [buffer for buffer in read if buffer in weights]
        own_constants = [buffer for buffer in read if buffer in constants]
        results = [buffer for buffer in buffers if buffer in wanted]
        outside = [*own_weights, *own_constants, *results]
        places = {buffer: Operand(slot, 0) for slot, buffer in enumerate(outside, 1)}
        assembly = assemble(group, places, 1 + len(places), Fuser(target), Formulas())
        recipes = {buffer: Recipe(_digest(target.features, buffer.size, buffer.dtype.str)) for buffer in buffers}
        recipes |= {buffer: Recipe(_digest("weight", buffer.nbytes), (buffer,)) for buffer in own_weights}
        recipes |= {buffer: Recipe(hashlib.sha256(constants[buffer]).hexdigest()) for buffer in own_constants}
        for unit in assembly.units:
            _follow(unit, recipes)
        if results:
            moves = _as_moves(group, target.costs) if len(outside) == 2 else []
            packings.append(Packing(assembly, own_weights, own_constants, {x: recipes[x] for x in results}, moves))
    return packings


def _as_moves(steps: Sequence[Work], costs: Costs) -> list[Move]:
    """None unless the steps are one plain copy, which is done sooner than a kernel for it is compiled."""
    if not (len(steps) == 1 and isinstance(nest := steps[0], Nest) and len(nest.stores) == 1):
        return []
    (store,) = nest.stores
    if not (isinstance(load := store.value, Load) and store.buffer.size <= costs.worth_a_packer):
        return []
    axes = [term for term in store.index.terms if isinstance(term, Axis)]
    is_plain = not (load.guard or store.guard) and load.buffer.dtype == store.buffer.dtype and load.is_one_element
    if not (is_plain and len(axes) == len(store.index.terms) and load.axes <= set(axes)):
        return []
    source, target = ([index.terms.get(axis, 0) for axis in axes] for index in (load.index, store.index))
    whole = Move(tuple(axis.extent for axis in axes), load.index.constant, source, store.index.constant, target)
    match [(term, factor) for term, factor in load.index.terms.items() if isinstance(term, Clamp)]:
        case []:
            return [whole]
        case [(Clamp(operands=[Position(index=start)], extent=limit), factor)] if len(start.axes) == 1:
            # The last panel moves back to end with its axis.
            (panel,) = start.axes
            at, width, last = axes.index(panel), start.terms.get(panel, 0), panel.extent - 1
            if start == panel.index * width and not source[at] and 0 <= (last - 1) * width < limit <= last * width:
                source[at] = width * factor
                return [
                    whole._replace(shape=with_extent(whole.shape, at, last)),
                    whole._replace(
                        shape=with_extent(whole.shape, at, 1),
                        source_start=whole.source_start + (limit - 1) * factor,
                        target_start=whole.target_start + last * target[at],
                    ),
                ]
    return []


def _independent(
    steps: Sequence[Work], given: Collection[Buffer], wanted: Iterable[Buffer]
) -> list[tuple[list[Buffer], list[Work]]]:
    """Groups of steps that share only `given` buffers, each with the others that it touches."""
    leaders = {buffer: buffer for buffer in (*touched(steps), *wanted) if buffer not in given}

    def leader(buffer: Buffer) -> Buffer:
        while leaders[buffer] is not buffer:
            leaders[buffer] = leaders[leaders[buffer]]
            buffer = leaders[buffer]
        return buffer

    for step in steps:
        for buffer in touched([step]):
            if buffer not in given:
                leaders[leader(buffer)] = leader(step.writes[0])
    groups: dict[Buffer, tuple[list[Buffer], list[Work]]] = {leader(buffer): ([], []) for buffer in leaders}
    for buffer in leaders:
        groups[leader(buffer)][0].append(buffer)
    for step in steps:
        groups[leader(step.writes[0])][1].append(step)
    return list(groups.values())


def _follow(unit: Unit, recipes: dict[Buffer, Recipe]) -> None:
    """Replace the recipes of what `unit` writes. They include the old ones, since it may write only a part."""
    if isinstance(unit, Kernel):
        action: object = unit.name, unit.tasks  # one kernel may serve any number of tasks
        operands = list(unit.arguments.items())
        written = {buffer for nest in unit.nests for buffer in nest.writes}
    else:
        assert isinstance(unit, HostCall)  # loops and index checks run in each call
        action = unit.routine, unit.parameters
        operands = [(view.buffer, view.offset) for view in (*unit.inputs, *unit.outputs)]
        written = set(unit.writes)
    weights = tuple(dict.fromkeys(weight for buffer, _ in operands for weight in recipes[buffer].weights))
    numbers = {weight: number for number, weight in enumerate(weights)}
    sources = [(recipes[x].digest, [numbers[weight] for weight in recipes[x].weights], start) for x, start in operands]
    for position, (buffer, _) in enumerate(operands):
        if buffer in written:
            recipes[buffer] = Recipe(_digest(action, sources, position), weights)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
