"""What a loop consists of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from hybrid_ir.extents import same
from hybrid_ir.graph import Graph
from hybrid_ir.tensor import Node

T = TypeVar("T")


@dataclass(frozen=True)
class Loop:
    """Run `body` once for each position along the first axis of the sequences.

    Operands and the body's inputs are the carries, the sequences, then values that every step shares. Results and
    the body's outputs are the carries, then values that are stacked by position: first the `outputs`, then what the
    gradient may need of each step, which costs nothing where it is not used.
    """

    body: Graph
    length: int
    carries: int
    sequences: int
    outputs: int
    reverse: bool
    # Only the positions below the first carry are run. A forward loop may raise that bound as it goes, but never
    # lowers it, and uses it for nothing else. The other rows of `outputs` are zeros, and those of the other stacks
    # may hold anything.
    bounded: bool
    # A step's output whose gradient is all zeros counts as unused, so that an infinity there stays out of the gradient.
    skips_unused_steps: bool

    @property
    def is_branch(self) -> bool:
        return self.bounded and same(self.length, 1)

    def split(self, operands: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
        edge = self.carries + self.sequences
        return list(operands[: self.carries]), list(operands[self.carries : edge]), list(operands[edge:])


def is_bounded_loop(node: Node) -> bool:
    return isinstance(node.primitive, Loop) and node.primitive.bounded
