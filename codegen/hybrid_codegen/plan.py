"""The plan: what the C++ executor walks, as data.

A run has a table of pointers, the slots. Slot 0 is the arena; the caller fills the others, except a loop's cursors.

Where sizes vary, an `Amount` may be one of the values that the plan's formulas give. Each kernel then finds those
values, which start with the sizes, through one more pointer after its operands.
"""

import enum
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hybrid_codegen.formulas import Amount, Computed, Formulas
from hybrid_ir import Array


class Operand(NamedTuple):
    slot: int
    offset: Amount  # in bytes


class Scratch(NamedTuple):
    """Memory for the calling thread alone. Each worker of the pool has its own."""

    place: Operand
    nbytes: int


class KernelStep(NamedTuple):
    """Call `void kernel(void* const* operands, int64_t begin, int64_t end, void* scratch)` over `[0, tasks)`."""

    kernel: int
    tasks: Amount
    threads: Amount  # the most that the work is worth, whatever the machine has
    operands: tuple[Operand, ...]
    scratch: Scratch | None = None


class Routine(enum.IntEnum):
    """Work that the runtime does itself, on C-contiguous operands. Types are float32 0, float64 1 and int64 2."""

    ARGSORT = 0  # parameters: type, rows, length, descending; operands: data, int64 order
    CUMULATIVE_SUM = 1  # parameters: type, rows, length; operands: data, totals
    SUPPRESS = 2  # parameters: type, batch, count, the threshold's float64 bits; operands: boxes, classes, valid, kept,
    # and scratch of 6 * count + 64 elements of 8 bytes
    CALLBACK = 3  # parameters: which callback; it receives the operands' addresses
    FIRST_IN_ORDER = 4  # parameters: type, rows, length, descending, count; operands: data, the int64 order's first
    # `count` of each row, and scratch of 4 * count + 256 elements of 8 bytes


class HostStep(NamedTuple):
    routine: Routine
    parameters: tuple[Amount, ...]
    operands: tuple[Operand, ...]


class CheckStep(NamedTuple):
    """End the run with an error unless each of `size` int64 values is in `[-extent, extent)`."""

    size: Amount
    extent: Amount
    axis: int  # for the message, as is the layer
    indices: Operand
    layer: str


class Bound(NamedTuple):
    """A loop runs only the positions below this int64. A forward loop reads it again before each iteration."""

    value: Operand
    reverse: bool  # whether the first iteration has the last position


class Cursor(NamedTuple):
    """In iteration `i`, `slot` points `i * stride` bytes past `start`."""

    slot: int
    start: Operand
    stride: Amount


class LoopStep(NamedTuple):
    iterations: Amount
    cursors: tuple[Cursor, ...]
    steps: tuple["Step", ...]
    bound: Bound | None = None


Step = KernelStep | HostStep | CheckStep | LoopStep


class _Kind(enum.IntEnum):
    """The first word of a step."""

    KERNEL = 0
    HOST = 1
    LOOP = 2
    BOUNDED_LOOP = 3
    KERNEL_WITH_SCRATCH = 4
    CHECK = 5


class Plan(NamedTuple):
    slots: int
    steps: tuple[Step, ...]

    def encode(self, formulas: Formulas | None = None) -> list[int]:
        """The int64 words that the runtime parses: the slot count, then a block of steps.

        Where sizes vary, a 0 and the formulas come first, and each amount takes two words: 0 and an integer, or 1 and
        the number of a value.
        """
        encoder = _Encoder(bool(formulas and formulas.names))
        head = [0, *encoder.formulas(formulas)] if formulas and formulas.names else []
        return list(map(int, [*head, self.slots, *encoder.block(self.steps)]))


def encode_text(text: str) -> list[int]:
    """Its length in bytes, and then UTF-8 padded to a whole word."""
    content = text.encode(errors="backslashreplace")
    return [len(content), *np.frombuffer(content + bytes(-len(content) % 8), "<i8").tolist()]


class _Encoder(NamedTuple):
    sizes_vary: bool

    def formulas(self, formulas: Formulas) -> Iterator[int]:
        yield len(formulas.names)
        for name in formulas.names:
            yield from encode_text(name)
        yield len(formulas.listed)
        for operation, *operands in formulas.listed:
            yield from (operation, *self._amounts(*operands))
        yield len(formulas.requirements)
        for relation, amount, text in formulas.requirements:
            yield from (relation, *self._amounts(amount), *encode_text(text))

    def block(self, steps: Sequence[Step]) -> Iterator[int]:
        yield len(steps)
        for step in steps:
            yield from self._step(step)

    def _step(self, step: Step) -> Iterator[int]:
        if isinstance(step, KernelStep):
            yield _Kind.KERNEL_WITH_SCRATCH if step.scratch else _Kind.KERNEL
            # The caller alone is 0, because 1 stands for any number of threads in released models.
            threads = 0 if step.threads == 1 and not self.sizes_vary else step.threads
            yield from (step.kernel, *self._amounts(step.tasks, threads), *self._operands(step.operands))
            if step.scratch:
                yield from (*self._operand(step.scratch.place), step.scratch.nbytes)
        elif isinstance(step, HostStep):
            yield from (_Kind.HOST, step.routine, len(step.parameters), *self._amounts(*step.parameters))
            yield from self._operands(step.operands)
        elif isinstance(step, CheckStep):
            yield from (_Kind.CHECK, *self._amounts(step.size, step.extent), step.axis, *self._operand(step.indices))
            yield from encode_text(step.layer)
        else:
            yield from (_Kind.BOUNDED_LOOP if step.bound else _Kind.LOOP, *self._amounts(step.iterations))
            if step.bound:
                yield from (*self._operand(step.bound.value), step.bound.reverse)
            yield len(step.cursors)
            for cursor in step.cursors:
                yield from (cursor.slot, *self._operand(cursor.start), *self._amounts(cursor.stride))
            yield from self.block(step.steps)

    def _operands(self, operands: Sequence[Operand]) -> list[int]:
        return [len(operands), *(word for operand in operands for word in self._operand(operand))]

    def _operand(self, operand: Operand) -> list[int]:
        return [operand.slot, *self._amounts(operand.offset)]

    def _amounts(self, *amounts: Amount) -> Iterator[int]:
        for amount in amounts:
            if isinstance(amount, Computed):
                yield from (1, amount.number)
            else:
                yield from (0, amount) if self.sizes_vary else (amount,)


class Frozen(NamedTuple):
    """A graph compiled ahead of time, with its weights packed: all that a deployed model needs."""

    words: Sequence[int]  # of the plan
    kernels: tuple[tuple[str, bytes], ...]  # symbol and position-independent object code, by kernel number
    arena_bytes: Amount
    inputs: tuple[int, ...]  # the slot of each input that is not a weight
    outputs: tuple[int, ...]
    input_shapes: Sequence[Sequence[Amount]]
    output_shapes: Sequence[Sequence[Amount]]
    data: tuple[tuple[int, Array], ...]  # read-only slots and their content, to be aligned to 64 bytes
    committed_steps: int  # the last ones, from the first update of an input on
