"""What the compiler makes of a block, and where its time goes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import hybrid_runtime
import numpy as np

from hybrid._array.ndarray import NDArray
from hybrid._inspect.estimate import Estimate, KernelEstimate, estimate_kernel
from hybrid._inspect.passes import Pass, inspect_passes
from hybrid._inspect.tables import table
from hybrid._jit import reasons
from hybrid._jit.inference import Inference, as_arguments
from hybrid_ir import Array, Graph, forks, sizes_of

View = Literal["ir", "fusion", "llvm", "asm"]


class KernelTime(NamedTuple):
    name: str
    layers: tuple[str, ...]
    seconds: float  # the median
    flops: int

    @property
    def gflops(self) -> float:
        """GFLOP/s."""
        return self.flops / self.seconds / 1e9 if self.seconds else 0.0


@dataclass(frozen=True, repr=False)
class Profile:
    """The kernels of one forward pass, in order. It prints as a table."""

    kernels: tuple[KernelTime, ...]
    estimate: Estimate | None = None  # if `threads` was given

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    def __repr__(self) -> str:
        total = KernelTime("total", (), self.seconds, sum(kernel.flops for kernel in self.kernels))
        rows = (
            (
                kernel.name,
                f"{kernel.seconds * 1e3:.4f}",
                f"{kernel.seconds / (total.seconds or 1):.1%}",
                f"{kernel.gflops:.1f}" if kernel.flops else "-",
                ", ".join(kernel.layers),
            )
            for kernel in (*self.kernels, total)
        )
        measured = table(("kernel", "ms", "share", "GFLOP/s", "layers"), rows, "<>>><")
        return f"{measured}\n\n{self.estimate}" if self.estimate else measured


def explain(net: Callable[..., Any], /, *inputs: Any, view: View = "fusion", **keywords: Any) -> str:
    """How `net(*inputs, **keywords)` compiles for inference: its `ir`, its `fusion` into kernels, `llvm` or `asm`.

    For a hybridized block it is the version that this call would run, and the first two views start with its named
    sizes and its guards. If shapes depend on data, it is each stage in turn.
    """
    return explain_call(net, *as_arguments(net, inputs, keywords, keeps_sparse=True), view)


def explain_call(
    net: Callable[..., Any], arguments: Sequence[Any], arrays: Sequence[NDArray], view: str, target: str | None = None
) -> str:
    def explained(program: Pass) -> str:
        version = reasons.for_version(program.inference.sizes, program.values, program.refusal)
        return (version if view in ("ir", "fusion") else "") + explain_inference(program.inference, view, target)

    texts = inspect_passes(net, arguments, arrays, False, explained)
    if len(texts) == 1:
        return texts[0]
    return "\n\n".join(f"stage {number} of {len(texts)}\n{text}" for number, text in enumerate(texts, 1))


def profile(
    net: Callable[..., Any], /, *inputs: Any, repeats: int = 20, threads: int | None = None, **keywords: Any
) -> Profile:
    """Compile `net(*inputs, **keywords)` for inference, run it `repeats` times, and time each kernel.

    With `threads`, also run it on one thread, and from that estimate its time on that many. If shapes depend on data,
    the kernels of each stage follow in turn.
    """

    def timed(program: Pass) -> Profile:
        given = [array._data for array in program.inputs]
        return profile_inference(program.inference, given, repeats, threads, program.values)

    profiles = inspect_passes(net, *as_arguments(net, inputs, keywords, keeps_sparse=True), False, timed)
    return profiles[0] if len(profiles) == 1 else _joined(profiles)


def _joined(stages: Sequence[Profile]) -> Profile:
    kernels, estimates = list[KernelTime](), list[KernelEstimate]()
    for number, stage in enumerate(stages, 1):
        kernels += (x._replace(name=f"stage {number}: {x.name}") for x in stage.kernels)
        if stage.estimate:
            estimates += (x._replace(name=f"stage {number}: {x.name}") for x in stage.estimate.kernels)
    first = stages[0].estimate
    return Profile(tuple(kernels), first and replace(first, kernels=tuple(estimates)))


def explain_inference(inference: Inference, view: str, target: str | None = None) -> str:
    with forks.compiling:
        from hybrid_codegen import current_target, find_target, report
        from hybrid_codegen.module import Module

    chosen = find_target(target) if target else current_target()
    return report.explain(Module(inference.graph, chosen.for_graphs(inference.graph), len(inference.weights)), view)


def _repeatable(graph: Graph) -> Graph:
    """With new counts as outputs and not as updates, so that repeated runs do not fill a cache."""
    counts = {at: value for at, value in graph.updates.items() if value.dtype.kind == "i"}
    others = {at: value for at, value in graph.updates.items() if at not in counts}
    return Graph(graph.inputs, [*graph.outputs, *counts.values()], others) if counts else graph


def profile_inference(
    inference: Inference, inputs: Sequence[Array], repeats: int, threads: int | None, values: Sequence[int]
) -> Profile:
    """`values` are those of its sizes for these inputs."""
    with forks.compiling:
        from hybrid_codegen import Compiled

    if repeats < 1:
        raise ValueError(f"repeats must be at least 1, not {repeats}")
    if threads is not None and not (isinstance(threads, int | np.integer) and threads >= 1):
        raise ValueError(f"threads must be a whole number of at least 1, not {threads!r}")
    # Profiling neither draws from the process's random stream nor changes the arrays that the graph updates.
    key = [np.zeros(2, np.int64)] if inference.draws else []
    arrays = [*key, *inputs, *inference.weights]
    arrays = [array.copy() if at in inference.graph.updates else array for at, array in enumerate(arrays)]
    compiled = Compiled(_repeatable(inference.graph), len(inference.weights))
    sizes = list(values) if sizes_of(inference.graph) else []
    timed = compiled.profile(arrays, repeats, False, sizes)
    kernels = tuple(KernelTime(x.name, x.layers, x.seconds, x.flops) for x in timed)
    if threads is None:
        return Profile(kernels)
    alone, barrier = compiled.profile(arrays, repeats, True, sizes), hybrid_runtime.barrier_seconds()
    estimates = tuple(estimate_kernel(x.name, x.layers, x.seconds, x.shared, threads, barrier) for x in alone)
    return Profile(kernels, Estimate(threads, barrier, estimates))
