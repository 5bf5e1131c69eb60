"""Turns lowered work into a plan: nests become kernels, and buffers get slots and offsets in the arena."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hybrid_codegen import arena
from hybrid_codegen.costs import Costs
from hybrid_codegen.formulas import Amount, Formulas, Operation
from hybrid_codegen.kernel.expr import Buffer
from hybrid_codegen.kernel.kernel import Kernel
from hybrid_codegen.kernel.nest import Nest
from hybrid_codegen.kernel.strips import Fuser
from hybrid_codegen.kernel.sweep import Sweep
from hybrid_codegen.kernel.view import View
from hybrid_codegen.lower.steps import HostCall, IndexCheck, Repeat, Work
from hybrid_codegen.plan import Bound, CheckStep, Cursor, HostStep, KernelStep, LoopStep, Operand, Plan, Scratch, Step
from hybrid_ir import hint, varies

_ARENA_SLOT = 0


class FusedRepeat(NamedTuple):
    loop: Repeat
    units: Sequence["Unit"]


# What becomes one step of the plan.
Unit = Kernel | HostCall | IndexCheck | FusedRepeat


class Assembly(NamedTuple):
    plan: Plan
    units: Sequence[Unit]  # one for each top-level step
    kernels: Sequence[Kernel]  # by number
    callbacks: Sequence[HostCall]
    arena_bytes: Amount

    def steps_from_first_write(self, buffers: Iterable[Buffer]) -> int:
        """How many top-level steps are left when the first one that writes any of `buffers` begins."""
        wanted = set(buffers)
        for at, unit in enumerate(self.units):
            if isinstance(unit, Kernel) and any(x.memory in wanted for nest in unit.nests for x in nest.writes):
                return len(self.units) - at
        return 0


def touched(steps: Iterable[Work]) -> dict[Buffer, None]:
    return dict.fromkeys(buffer.memory for step in steps for buffer in (*step.reads, *step.writes))


def count_users(steps: Iterable[Work]) -> Counter[Buffer]:
    return Counter(buffer for step in steps for buffer in touched([step]))


def assemble(
    steps: Sequence[Work],
    outside: Mapping[Buffer, Operand],
    slots: int,
    fuser: Fuser,
    formulas: Formulas,
    ports: arena.Ports | None = None,
) -> Assembly:
    """Buffers that are not `outside` go in the arena, or in the outputs among `ports`.

    The plan's own slots start at `slots`.
    """
    units = _fuse(steps, outside, fuser)
    uses = list(map(_buffers, units))
    if ports:
        large = [x for listed in uses for x in listed if hint(x.nbytes) >= fuser.target.costs.worth_lodging]
        hosts = arena.lodge(uses, dict.fromkeys(x for x in large if x not in outside), ports)
        outside = {**outside, **{guest: outside[host] for guest, host in hosts.items()}}
    layout = arena.place([[buffer for buffer in listed if buffer not in outside] for listed in uses], formulas)
    inside = {buffer: Operand(_ARENA_SLOT, offset) for buffer, offset in layout.offsets.items()}
    # All kernels share the scratch, at the end of the arena, so that it stays in cache.
    encoder = _Encoder({**inside, **outside}, Operand(_ARENA_SLOT, layout.nbytes), slots, fuser.target.costs, formulas)
    encoded = encoder.block(units)
    scratch_bytes = max((kernel.scratch_bytes for kernel in encoder.kernels), default=0)
    arena_bytes = formulas.apply(Operation.ADD, layout.nbytes, scratch_bytes)
    return Assembly(Plan(encoder.slots, encoded), units, encoder.kernels, encoder.callbacks, arena_bytes)


def _fuse(steps: Sequence[Work], outside: Iterable[Buffer], fuser: Fuser) -> list[Unit]:
    """Join each run of nests into kernels. A buffer that is needed `outside` these steps cannot become scratch."""
    users = count_users(steps)
    users.update(list(outside))
    units: list[Unit] = []
    for _, group in itertools.groupby(steps, type):
        run = list(group)
        nests = [step for step in run if isinstance(step, Nest)]
        units += fuser.kernels(nests, users)
        for step in run:
            if isinstance(step, Repeat):
                sliding = [slider.buffer for slider in step.sliders]
                units.append(FusedRepeat(step, _fuse(step.steps, sliding, fuser)))
            elif isinstance(step, Sweep):
                units.append(Kernel.sweeping(step))
            elif not isinstance(step, Nest):
                units.append(step)
    return units


def _buffers(unit: Unit) -> list[Buffer]:
    """What must be in memory while `unit` runs."""
    if isinstance(unit, Kernel):
        return [buffer.memory for buffer in unit.arguments]
    if not isinstance(unit, FusedRepeat):
        return list(touched([unit]))
    wholes = {slider.buffer: slider.whole.memory for slider in unit.loop.sliders}
    buffers = [wholes.get(buffer, buffer) for inner in unit.units for buffer in _buffers(inner)]
    if unit.loop.bound:
        buffers.append(unit.loop.bound.memory)
    return buffers


class _Encoder:
    """Makes steps of units, and numbers the kernels, callbacks and loop cursors that it meets."""

    def __init__(
        self, addresses: dict[Buffer, Operand], scratch: Operand, slots: int, costs: Costs, formulas: Formulas
    ) -> None:
        self.slots = slots
        self.kernels: list[Kernel] = []
        self.callbacks: list[HostCall] = []
        self._addresses = addresses
        self._scratch = scratch
        self._costs = costs
        self._formulas = formulas
        self._numbers: dict[str, int] = {}

    def block(self, units: Sequence[Unit]) -> tuple[Step, ...]:
        return tuple(map(self._step, units))

    def _step(self, unit: Unit) -> Step:
        if isinstance(unit, Kernel):
            return self._kernel(unit)
        if isinstance(unit, HostCall):
            return self._host_call(unit)
        if isinstance(unit, IndexCheck):
            check, layer = unit.primitive, ", ".join(unit.labels)
            size, extent = map(self._formulas.of, (unit.indices.size, check.extent))
            return CheckStep(size, extent, check.axis, self._start(unit.indices), layer)
        return self._loop(unit.loop, unit.units)

    def _kernel(self, kernel: Kernel) -> KernelStep:
        if kernel.name not in self._numbers:
            self._numbers[kernel.name] = len(self.kernels)
            self.kernels.append(kernel)
        operands = tuple(self._address(buffer, element) for buffer, element in kernel.arguments.items())
        scratch = Scratch(self._scratch, kernel.scratch_bytes) if kernel.scratch_bytes else None
        tasks = self._formulas.of(kernel.tasks)
        threads = self._formulas.apply(Operation.MINIMUM, tasks, self._threads_worth(kernel))
        return KernelStep(self._numbers[kernel.name], tasks, threads, operands, scratch)

    def _threads_worth(self, kernel: Kernel) -> Amount:
        costs, formulas = self._costs, self._formulas
        cycles = {nest: nest.cycles(costs) * hint(kernel.runs(nest)) for nest in kernel.nests}
        usual_cycles, longest = sum(cycles.values()), max(cycles, key=cycles.__getitem__)
        points = longest.points * kernel.runs(longest)
        if not varies(points):
            return costs.threads_worth(usual_cycles)

        def cycles_over(unit: int) -> Amount:
            return formulas.apply(
                Operation.DIVIDE, formulas.of(points), max(round(hint(points) * unit / usual_cycles), 1)
            )

        # As `Costs.threads_worth`, on the sizes of each call.
        fastest = formulas.apply(Operation.ROOT, cycles_over(costs.thread_cycles))
        return formulas.apply(Operation.MINIMUM, cycles_over(costs.share_cycles), fastest)

    def _host_call(self, call: HostCall) -> HostStep:
        parameters = tuple(map(self._formulas.of, call.parameters))
        if call.callback:
            parameters = (len(self.callbacks),)
            self.callbacks.append(call)
        return HostStep(call.routine, parameters, tuple(map(self._start, (*call.inputs, *call.outputs))))

    def _loop(self, loop: Repeat, units: Sequence[Unit]) -> LoopStep:
        cursors = []
        for slider in loop.sliders:
            # One that no step uses has no address.
            if slider.whole.memory in self._addresses:
                start = self._address(slider.whole, slider.start)
                stride = self._formulas.of(slider.stride * slider.whole.dtype.itemsize)
                cursors.append(Cursor(self.slots, start, stride))
                self._addresses[slider.buffer] = Operand(self.slots, 0)
                self.slots += 1
        bound = Bound(self._address(loop.bound, 0), loop.reverse) if loop.bound else None
        return LoopStep(self._formulas.of(loop.iterations), tuple(cursors), self.block(units), bound)

    def _address(self, buffer: Buffer, element: int) -> Operand:
        slot, offset = self._addresses[buffer.memory]
        distance = self._formulas.of(element * buffer.dtype.itemsize)
        return Operand(slot, self._formulas.apply(Operation.ADD, offset, distance))

    def _start(self, view: View) -> Operand:
        return self._address(view.buffer, view.offset)
