"""The plan: what the C++ executor walks, as data.

A run has a table of pointers, the slots. Slot 0 is the arena; the caller fills the others, except a loop's cursors.
"""

import enum
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hybrid_ir import Array


class Operand(NamedTuple):
    slot: int
    offset: int  # in bytes


class KernelStep(NamedTuple):
    """Call `void kernel(void* const* operands, int64_t begin, int64_t end)` over the tasks `[0, tasks)`."""

    kernel: int
    tasks: int
    parallel: bool
    operands: tuple[Operand, ...]


class Routine(enum.IntEnum):
    """Work that the runtime does itself, on C-contiguous operands. Types are float32 0, float64 1 and int64 2."""

    ARGSORT = 0  # parameters: type, rows, length, descending; operands: data, int64 order
    CUMULATIVE_SUM = 1  # parameters: type, rows, length; operands: data, totals
    SUPPRESS = 2  # parameters: type, batch, count, the threshold's float64 bits; operands: boxes, classes, valid, kept,
    # and scratch of 6 * count + 64 elements of 8 bytes
    CALLBACK = 3  # parameters: which callback; it receives the operands' addresses


class HostStep(NamedTuple):
    routine: Routine
    parameters: tuple[int, ...]
    operands: tuple[Operand, ...]


class Cursor(NamedTuple):
    """In iteration `i`, `slot` points `i * stride` bytes past `start`."""

    slot: int
    start: Operand
    stride: int


class LoopStep(NamedTuple):
    iterations: int
    cursors: tuple[Cursor, ...]
    steps: tuple["Step", ...]


Step = KernelStep | HostStep | LoopStep


class Plan(NamedTuple):
    slots: int
    steps: tuple[Step, ...]

    def encode(self) -> list[int]:
        """The int64 words that the runtime parses: the slot count, then a block of steps."""
        return [self.slots, *_encode_block(self.steps)]


def _encode_block(steps: Sequence[Step]) -> Iterator[int]:
    yield len(steps)
    for step in steps:
        if isinstance(step, LoopStep):
            yield from (2, step.iterations, len(step.cursors))
            for cursor in step.cursors:
                yield from (cursor.slot, *cursor.start, cursor.stride)
            yield from _encode_block(step.steps)
            continue
        if isinstance(step, KernelStep):
            yield from (0, step.kernel, step.tasks, int(step.parallel))
        else:
            yield from (1, int(step.routine), len(step.parameters), *step.parameters)
        yield len(step.operands)
        for operand in step.operands:
            yield from operand


class Frozen(NamedTuple):
    """A graph compiled ahead of time, with its weights packed: all that a deployed model needs."""

    plan: Plan
    kernels: tuple[tuple[str, bytes], ...]  # symbol and position-independent object code, by kernel number
    arena_bytes: int
    inputs: tuple[int, ...]  # the slot of each input that is not a weight
    outputs: tuple[int, ...]
    data: tuple[tuple[int, Array], ...]  # read-only slots and their content, to be aligned to 64 bytes
