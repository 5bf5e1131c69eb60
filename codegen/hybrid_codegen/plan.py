"""The plan: what the C++ executor walks, as data.

A run has a table of pointers, the slots. Slot 0 is the arena; the caller fills the others, except a loop's cursors.
"""

import enum
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hybrid_ir import Array


class Operand(NamedTuple):
    slot: int
    offset: int  # in bytes


class Scratch(NamedTuple):
    """Memory for the calling thread alone. Each worker of the pool has its own."""

    place: Operand
    nbytes: int


class KernelStep(NamedTuple):
    """Call `void kernel(void* const* operands, int64_t begin, int64_t end, void* scratch)` over `[0, tasks)`."""

    kernel: int
    tasks: int
    threads: int  # the most that the work is worth, whatever the machine has
    operands: tuple[Operand, ...]
    scratch: Scratch | None = None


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


class CheckStep(NamedTuple):
    """End the run with an error unless each of `size` int64 values is in `[-extent, extent)`."""

    size: int
    extent: int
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
    stride: int


class LoopStep(NamedTuple):
    iterations: int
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

    def encode(self) -> list[int]:
        """The int64 words that the runtime parses: the slot count, then a block of steps."""
        return [self.slots, *_encode_block(self.steps)]


def encode_text(text: str) -> list[int]:
    """Its length in bytes, and then UTF-8 padded to a whole word."""
    content = text.encode(errors="backslashreplace")
    return [len(content), *np.frombuffer(content + bytes(-len(content) % 8), "<i8").tolist()]


def _encode_block(steps: Sequence[Step]) -> Iterator[int]:
    yield len(steps)
    for step in steps:
        yield from map(int, _encode_step(step))


def _encode_step(step: Step) -> Iterator[int]:
    if isinstance(step, KernelStep):
        yield _Kind.KERNEL_WITH_SCRATCH if step.scratch else _Kind.KERNEL
        # The caller alone is 0, because 1 stands for any number of threads in released models.
        threads = step.threads if step.threads > 1 else 0
        yield from (step.kernel, step.tasks, threads, *_encode_operands(step.operands))
        if step.scratch:
            yield from (*step.scratch.place, step.scratch.nbytes)
    elif isinstance(step, HostStep):
        yield from (_Kind.HOST, step.routine, len(step.parameters), *step.parameters, *_encode_operands(step.operands))
    elif isinstance(step, CheckStep):
        yield from (_Kind.CHECK, step.size, step.extent, step.axis, *step.indices, *encode_text(step.layer))
    else:
        yield from (_Kind.BOUNDED_LOOP if step.bound else _Kind.LOOP, step.iterations)
        if step.bound:
            yield from (*step.bound.value, step.bound.reverse)
        yield len(step.cursors)
        for cursor in step.cursors:
            yield from (cursor.slot, *cursor.start, cursor.stride)
        yield from _encode_block(step.steps)


def _encode_operands(operands: Sequence[Operand]) -> list[int]:
    return [len(operands), *(word for operand in operands for word in operand)]


class Frozen(NamedTuple):
    """A graph compiled ahead of time, with its weights packed: all that a deployed model needs."""

    words: Sequence[int]  # of the plan
    kernels: tuple[tuple[str, bytes], ...]  # symbol and position-independent object code, by kernel number
    arena_bytes: int
    inputs: tuple[int, ...]  # the slot of each input that is not a weight
    outputs: tuple[int, ...]
    data: tuple[tuple[int, Array], ...]  # read-only slots and their content, to be aligned to 64 bytes
