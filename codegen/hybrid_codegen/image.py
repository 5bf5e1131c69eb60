"""A compiled graph as plain data: all that running it takes, besides the code of its kernels and the graph itself."""

import json
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from hybrid_codegen.formulas import Amount, Computed
from hybrid_ir import Shape

# A slot that a pass does not read.
UNUSED = -1


class Pass(NamedTuple):
    words: Sequence[int]  # see `plan.Plan.encode`
    kernels: Sequence[str]  # their symbols, by number
    callbacks: Sequence[tuple[int, Sequence[tuple[Shape, str]]]]  # its number in the fingerprint, and operand types
    arena_bytes: Amount
    committed_steps: int  # the last ones, from the first that updates an input


class Port(NamedTuple):
    """An input or an output."""

    slot: int
    nbytes: Amount
    shape: Sequence[Amount]


class Packed(NamedTuple):
    """An array that follows from weights. Equal recipes on equal weights give equal arrays, in any graph."""

    slot: int
    size: int
    dtype: str
    recipe: str
    weights: Sequence[int]  # positions among the graph's weights


class Move(NamedTuple):
    """A block of elements that goes from a weight to its packed form. Starts and strides count elements."""

    shape: Shape
    source_start: int
    source_strides: Sequence[int]
    target_start: int
    target_strides: Sequence[int]


class Packer(NamedTuple):
    """A pass with slots of its own: after the arena come its weights, its constants and its results.

    One that only rearranges a small weight has no pass, but `moves`.
    """

    work: Pass | None
    moves: Sequence[Move]
    weights: Sequence[int]
    constants: Sequence[int]  # by their numbers in the fingerprint
    results: Sequence[Packed]


class Image(NamedTuple):
    packers: Sequence[Packer]
    forward: Pass
    backward: Pass
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    constants: Sequence[tuple[int, int]]  # a slot, and a number in the fingerprint
    saved_slot: int  # of the block that `forward` leaves for `backward`
    saved_bytes: Amount
    forward_slots: Sequence[int]  # those that it uses
    backward_slots: Sequence[int]

    def encode(self) -> bytes:
        return zlib.compress(json.dumps(self).encode(), 1)

    @staticmethod
    def decode(content: bytes) -> "Image":
        def packer(work: Any, moves: Any, weights: Any, constants: Any, results: Any) -> Packer:
            blocks, arrays = [Move(*move) for move in moves], [Packed(*result) for result in results]
            return Packer(work and Pass(*work), blocks, weights, constants, arrays)

        def ports(listed: Any) -> list[Port]:
            return [Port(slot, _amount(nbytes), list(map(_amount, shape))) for slot, nbytes, shape in listed]

        image = Image(*json.loads(zlib.decompress(content)))
        forward, backward = (Pass(*fields) for fields in (image.forward, image.backward))
        return image._replace(
            packers=[packer(*fields) for fields in image.packers],
            forward=forward._replace(arena_bytes=_amount(forward.arena_bytes)),
            backward=backward._replace(arena_bytes=_amount(backward.arena_bytes)),
            inputs=ports(image.inputs),
            outputs=ports(image.outputs),
            saved_bytes=_amount(image.saved_bytes),
        )


def _amount(decoded: Any) -> Amount:
    return decoded if isinstance(decoded, int) else Computed(*decoded)
