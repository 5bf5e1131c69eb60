"""What a compiled model asks of the data, where its shapes depend on that. It has only its example's stages."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

import hybrid_ir as ir
from hybrid._base.errors import printable
from hybrid._jit.file_axes import pinned_sizes
from hybrid._jit.inference import Answer, Inference, Link
from hybrid._jit.staged import MAX_SIZE
from hybrid.base import MXNetError
from hybrid_ir import Array, DType, polynomials


class Element(NamedTuple):
    """The values that one element of an answer may have, as its bytes read when zeros fill them up to a word."""

    is_size: bool
    lowest: int
    highest: int


def pinned_found(links: Sequence[Link]) -> dict[str, int]:
    """The sizes that stages find, and for which a later one holds at one value only."""
    found = {name for link in links for answer in link.answers for name in answer.sizes}
    return {name: value for link in links for name, value in pinned_sizes(link.sizes).items() if name in found}


def elements_of(answer: Answer, dtype: DType, pinned: dict[str, int]) -> Iterator[Element]:
    for element in answer.elements:
        if not isinstance(element, str):
            bits = int.from_bytes(np.array(element, dtype).tobytes().ljust(8, b"\0"), "little", signed=True)
            yield Element(False, bits, bits)
        elif element in pinned:  # a plan in which no size is left checks no guards
            yield Element(True, pinned[element], pinned[element])
        else:
            yield Element(True, 0, min(MAX_SIZE, np.iinfo(dtype).max))


def spell(answer: Answer, pinned: dict[str, int]) -> str:
    if answer.of_signs:
        return f"the signs [{', '.join('-' if is_negative else '+' for is_negative in answer.elements)}]"
    return f"[{', '.join(str(pinned.get(x, x) if isinstance(x, str) else x) for x in answer.elements)}]"


def with_its_guards(link: Link, weights: Sequence[Array]) -> ir.Graph:
    """A plan learns of its sizes from its graph. If that has none of them, one more input, which is unread, has one."""
    graph, sizes = link.graph, link.sizes
    varying = [sizes[name] for name in sizes.names if ir.varies(sizes[name])] if sizes else []
    if not varying or ir.sizes_of(graph):
        return graph
    edge = len(graph.inputs) - len(weights)
    return ir.Graph([*graph.inputs[:edge], ir.placeholder((varying[0],), "bool"), *graph.inputs[edge:]], graph.outputs)


def refuse_poor_example(inference: Inference) -> None:
    """A count of 0 or 1 takes shortcuts that hold for no other, and inputs that are made up often lead to those."""
    counts = {
        x.sizes[0]: x.node for link in inference.stages for x in link.answers if len(x.elements) == len(x.sizes) == 1
    }
    for sizes in (link.sizes for link in inference.stages if link.sizes):
        for name, value, _ in sizes.declared:
            own = [guard for guard in sizes.guards if set(polynomials.sizes_in(guard.polynomial)) == {name}]
            if name in counts and value < 2 and not all(guard.holds({name: 2}) for guard in own):
                raise MXNetError(
                    f"on this example the node {counts[name]!r:.100} finds a size of {value}, and the model would hold "
                    "for no larger one. Give real inputs, for which it finds more (to hybrid-tools, with --data)"
                )


def limits_on_data(inference: Inference) -> Iterator[str]:
    """The answers that must be the example's, at least in part. Signs are left out, since few models let them vary."""
    pinned = pinned_found(inference.stages)
    for answer in (answer for link in inference.stages for answer in link.answers):
        if not answer.of_signs and len(set(answer.sizes) - pinned.keys()) < len(answer.elements):
            yield printable(f"the node {answer.node!r:.100} is given {spell(answer, pinned):.200}")
