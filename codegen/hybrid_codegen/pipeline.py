"""Compiling a graph: it is lowered while other threads translate its kernels."""

import contextlib
import sys
from collections.abc import Iterable, Iterator

from hybrid_codegen.fingerprint import Fingerprint
from hybrid_codegen.kernel.kernel import Kernel
from hybrid_codegen.module import Module
from hybrid_codegen.progress import Progress
from hybrid_codegen.symbols import Codes, Symbol, symbols_of
from hybrid_codegen.target import Target
from hybrid_codegen.translator import Translator
from hybrid_ir import Graph

# How long a helper waits for the GIL between two kernels. Python's usual 5 ms is about what a kernel takes.
_HELPERS_WAIT_SECONDS = 2e-4


def compile_graph(
    graph: Graph, weights: int, forward_outputs: int | None, fingerprint: Fingerprint, target: Target, host: Target
) -> tuple[bytes, Codes]:
    """The encoded image, and the code of its kernels. Hold `forks.compiling`, and pause the collector."""
    with Progress() as progress, _quick_thread_switches(), contextlib.closing(Translator()) as translator:

        def expect(kernels: Iterable[Kernel]) -> None:
            translator.begin({Symbol(kernel.name, target): kernel for kernel in kernels})

        module = Module(graph, target, weights, forward_outputs, progress, expect if translator.helpers else None)
        image = module.image(fingerprint)
        kernels = {symbol: module.kernels[symbol.name] for symbol in symbols_of(image, target, host)}
        codes = translator.finish(kernels, progress)
        del module, kernels  # before the collector is back, which would go through all of it
    return image.encode(), codes


@contextlib.contextmanager
def _quick_thread_switches() -> Iterator[None]:
    interval = sys.getswitchinterval()
    try:
        sys.setswitchinterval(min(interval, _HELPERS_WAIT_SECONDS))
        yield
    finally:
        sys.setswitchinterval(interval)
