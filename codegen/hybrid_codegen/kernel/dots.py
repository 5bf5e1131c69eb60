"""How a contraction multiplies. A lane of 32 bits may hold several steps of a narrow product's sum."""

from collections.abc import Sequence
from typing import NamedTuple

from hybrid_codegen.kernel.expr import FLOAT32, INT16, INT32, Apply, Const, Expr, Total, apply, walk
from hybrid_ir import DType

# What the lanes of the two operands hold. The sums are int32, unless it says otherwise.
BYTES = "dot_bytes"  # four uint8 and four int8
BYTE_PAIRS = "dot_byte_pairs"  # the same, summed in two int16, which must not overflow
SIGNED_BYTES = "dot_signed_bytes"  # four int8 each
HALVES = "dot_halves"  # two int16 each
BFLOAT16 = "dot_bfloat16"  # two bfloat16 each, summed in float32
# These take a lane of 16 bits to one of 32.
SPREAD_BYTES = "spread_bytes"  # two int8 to two int16
SPREAD_NIBBLES = "spread_nibbles"  # four numbers of 4 bits, each 8 too large, to four int8
# Where each of those lies, so that one shift moves two of them into place.
NIBBLE_SHIFTS = (0, 8, 4, 12)

OPERATIONS = {BYTES, BYTE_PAIRS, SIGNED_BYTES, HALVES, BFLOAT16, SPREAD_BYTES, SPREAD_NIBBLES}


class Dot(Apply):
    """The products of two lanes' parts, added up. A third operand, or else a total around it, is added too."""

    __slots__ = ()

    def __init__(self, op: str, *operands: Expr) -> None:
        super().__init__(op, operands, FLOAT32 if op == BFLOAT16 else INT32)


class Multiplier(NamedTuple):
    op: str = "product"
    dtype: DType | None = None  # of the sums, if that is not the one that the operands are computed in
    run: int = 1  # the steps that make one term of the sum
    adds_too: bool = True  # whether one instruction does both
    note: str = ""  # for `explain`

    @property
    def is_exact(self) -> bool:
        return self.dtype == INT32

    @property
    def is_plain(self) -> bool:
        """Whether it takes its operands as they are loaded."""
        return self.op == "product" and not self.is_exact

    @property
    def registers_per_sum(self) -> int:
        return 2 if self.run > 1 or self.op == BYTE_PAIRS else 1

    def term(self, steps: Sequence[tuple[Expr, Expr]], scale: Expr | None = None) -> Expr:
        if self.op == "product":
            return apply("product", *(x if self.dtype is None else x.cast(self.dtype) for x in steps[0]))
        chain: list[Expr] = []
        for a, b in steps:
            if b.dtype == INT16:
                b = Apply(SPREAD_BYTES if self.op == HALVES else SPREAD_NIBBLES, (b,), INT32)
            chain = [Dot(self.op, a.cast(INT32), b.cast(INT32), *chain)]
        (total,), factor = chain, scale and scale.cast(INT32)
        if self.op == BYTE_PAIRS:
            return Dot(HALVES, total, (factor << 16) | (factor & 0xFFFF) if factor else Const(0x10001, INT32))
        return apply("product", total, factor) if factor else total


PLAIN = Multiplier()


def links_of(total: Total) -> list[Expr]:
    """The steps of a run, which lead to one term."""
    return [node for node in walk(total.operands[0].operands) if isinstance(node, Dot)]
