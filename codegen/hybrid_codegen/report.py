"""What the compiler did with a graph, for people to read."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hybrid_runtime import SharedWork, StepTime

from hybrid_codegen.assemble import Assembly, FusedRepeat, Unit
from hybrid_codegen.emit.function import emit_kernel
from hybrid_codegen.kernel import dots
from hybrid_codegen.kernel.expr import Apply, Load, Total, walk
from hybrid_codegen.kernel.kernel import Kernel
from hybrid_codegen.kernel.nest import Loop, Nest
from hybrid_codegen.lower.steps import IndexCheck
from hybrid_codegen.module import Module
from hybrid_codegen.native import assembly_code
from hybrid_ir import replace_extents

VIEWS = ("ir", "fusion", "llvm", "asm")


class KernelProfile(NamedTuple):
    name: str
    layers: tuple[str, ...]
    seconds: float
    flops: int  # as executed: Winograd's savings do not count
    shared: Sequence[SharedWork]  # listed only when it ran on one thread


def _products_in(dot: dots.Dot) -> int:
    first = dot.operands[0]
    if isinstance(first, dots.Dot):
        return 0  # it only widens the sums of a run
    if not isinstance(first, Load):
        return 1  # a code that has been widened to a lane of its own
    return 2 if dot.op in (dots.BFLOAT16, dots.HALVES) else 4


def _flops(nest: Nest) -> int:
    """A multiply-add counts as two in any precision, however many an instruction does and whatever widens for it."""
    inside = walk(node for node in nest.nodes if isinstance(node, Total))
    in_lanes = sum(_products_in(node) for node in inside if isinstance(node, dots.Dot))
    if not (products := in_lanes or sum(isinstance(node, Apply) and node.op == "product" for node in inside)):
        return nest.flops
    return nest.flops + nest.points * (2 * products - sum(isinstance(node, Apply | Total) for node in inside))


def _summary(unit: Unit) -> tuple[str, tuple[str, ...], int]:
    if isinstance(unit, Kernel):
        return unit.description, unit.labels, sum(_flops(nest) * nest.when * unit.runs(nest) for nest in unit.nests)
    if isinstance(unit, FusedRepeat):
        flops = unit.loop.iterations * sum(_summary(inner)[2] for inner in unit.units)
        return f"loop of {'at most ' if unit.loop.bound else ''}{unit.loop.iterations}", unit.loop.labels, flops
    if isinstance(unit, IndexCheck):
        return "index check", unit.labels, 0
    return unit.routine.name.lower().replace("_", " "), unit.labels, 0


def profile(assembly: Assembly, times: Sequence[StepTime], sizes: Sequence[int]) -> list[KernelProfile]:
    return [
        KernelProfile(
            name, tuple(filter(None, layers)), time.seconds, replace_extents(flops, lambda x: x.at(sizes)), time.shared
        )
        for (name, layers, flops), time in zip(map(_summary, assembly.units), times, strict=True)
    ]


def step_names(assembly: Assembly) -> list[str]:
    """What each step does, and for which layers."""
    summaries = ((name, ", ".join(filter(None, layers))) for name, layers, _ in map(_summary, assembly.units))
    return [f"{name}: {layers}" if layers else name for name, layers in summaries]


def _spelled(extent: int) -> str:
    return f"({extent})" if " " in str(extent) else str(extent)


def describe_loops(nest: Nest) -> str:
    """Extents from the outermost loop in, each with its unrolled tile after a slash; `v` marks the vector axis."""

    def listed(loops: Sequence[Loop]) -> str:
        vector = nest.schedule.vector
        return " ".join(f"{_spelled(x.extent)}{f'/{x.tile}' * (x.tile > 1)}{'v' * (x.axis is vector)}" for x in loops)

    reduction = f" over [{listed(nest.schedule.reduction)}]" * bool(nest.schedule.reduction)
    return f"{nest.kind} [{listed(nest.schedule.loops)}]{reduction}"


def _lines(units: Sequence[Unit], indent: str) -> Iterator[str]:
    for number, unit in enumerate(units):
        name, layers, _ = _summary(unit)
        if isinstance(unit, Kernel) and unit.sweep:
            products = " + ".join(describe_loops(nest) for nest in unit.nests if nest.kind == "matmul")
            name += f" [{' '.join(_spelled(axis.extent) for axis in unit.sweep.axes)}], in blocks of {products}"
        elif isinstance(unit, Kernel):
            name = " + ".join(map(describe_loops, unit.nests))
            name += f", in strips of {unit.strips.height}/{_spelled(unit.strips.rows)}" if unit.strips else ""
        yield f"{indent}{number}. {name}" + f"  <- {', '.join(filter(None, layers))}" * any(layers)
        if isinstance(unit, FusedRepeat):
            yield from _lines(unit.units, indent + "  ")


def explain(module: Module, view: str) -> str:
    if view not in VIEWS:
        raise ValueError(f"the view must be one of {', '.join(VIEWS)}, not {view!r}")
    if view == "ir":
        return str(module.graph)
    if view == "fusion":
        arena_bytes = module.forward.arena_bytes
        each_call = "each call:" if module.sizes else f"each call, with {arena_bytes:,} bytes of activations:"
        packing = [unit for packing in module.packings for unit in packing.assembly.units]
        lines = ["when the weights change:", *_lines(packing, "  ")] if packing else []
        return "\n".join([*lines, each_call, *_lines(module.forward.units, "  ")])
    texts = [(kernel.description, emit_kernel(kernel, module.target)) for kernel in module.forward.kernels]
    if view == "llvm":
        return "\n".join(f"; {description}\n{text}" for description, text in texts)
    return "\n".join(f"# {description}\n{assembly_code(text, module.target)}" for description, text in texts)
