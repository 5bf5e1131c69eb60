"""What the guards of a graph mean for a compiled model, which has no other version to turn to."""

from collections.abc import Iterable, Iterator, Sequence

import hybrid_ir as ir
from hybrid._base.errors import printable
from hybrid._graph.origin import Origin
from hybrid._jit.inference import Inference
from hybrid.base import MXNetError
from hybrid.deploy._stages import limits_on_data, pinned_found
from hybrid_ir import polynomials
from hybrid_ir.types import MAX_ELEMENTS


def refuse_pinned(inference: Inference) -> None:
    sizes = inference.sizes
    if sizes is None or not (pinned := [name for name in sizes.names if not ir.varies(sizes[name])]):
        return
    name = pinned[0]
    position, axis = inference.size_sources[sizes.names.index(name)]
    causes = [x for x in sizes.guards if x.relation == "==" and name in polynomials.sizes_in(x.polynomial)]
    place = _place(causes[-1]) if causes else ""
    raise MXNetError(
        f"axis {axis} of {inference.input_names[position]!r:.100} is named {name}, but the model would hold only for "
        f"{name} == {sizes[name]}. Give that axis a number, or change what fixes it{place}"
    )


def limits(inferences: Iterable[Inference]) -> list[str]:
    """The guards that shut out more than sizes that are too small, each with its place."""
    guards = (x for y in inferences if y.sizes for x in y.sizes.guards if not _is_lower_bound(x, y.sizes))
    return list(dict.fromkeys(f"{guard}{_place(guard)}" for guard in guards))


def all_limits(inferences: Sequence[Inference]) -> list[str]:
    """The same as ends of "it takes only", with those on data."""
    on_data = (limit for x in inferences for limit in (*limits_on_data(x), *_limits_on_found(x)))
    return [
        *(f"sizes for which {x}" for x in limits(inferences)),
        *(f"data for which {x}" for x in dict.fromkeys(on_data)),
    ]


def _limits_on_found(inference: Inference) -> Iterator[str]:
    """A guard between sizes is left out: as a rule it says that two nodes count the same thing."""
    pinned = pinned_found(inference.stages)
    nodes = {name: x.node for link in inference.stages for x in link.answers for name in x.sizes if name not in pinned}
    for sizes in (link.sizes for link in inference.stages if link.sizes):
        for guard in sizes.guards:
            name, *others = polynomials.sizes_in(guard.polynomial)
            if name in nodes and not others and not _is_lower_bound(guard, sizes):
                yield printable(f"{guard}, where {name} is found at node {nodes[name]!r:.100}")


def _is_lower_bound(guard: ir.Guard, sizes: ir.Sizes) -> bool:
    """Whether it still holds when any one size grows far beyond the example's."""
    example = {size.name: size.value for size in sizes.declared}
    grown = (example | {name: MAX_ELEMENTS} for name in sizes.names)
    return guard.relation == ">=" and all(polynomials.evaluate(guard.polynomial, values) >= 0 for values in grown)


def _place(guard: ir.Guard) -> str:
    if not isinstance(origin := guard.origin, Origin):
        return ""
    return str(origin) if origin.line else f", at {printable(origin.block)}" if origin.block else ""
