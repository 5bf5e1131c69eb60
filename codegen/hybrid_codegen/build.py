"""From a graph to its image and its kernels' code: out of the cache, or else by compiling."""

import contextlib
import gc
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hybrid_codegen import cache
from hybrid_codegen.fingerprint import Fingerprint
from hybrid_codegen.image import Image
from hybrid_codegen.kernel.kernel import Kernel
from hybrid_codegen.module import Module, winograd_allowed
from hybrid_codegen.progress import Progress
from hybrid_codegen.target import Target
from hybrid_codegen.translator import Codes, Symbol, Translator, cached_codes
from hybrid_ir import Callback, Constant, Graph, forks

# How long a helper waits for the GIL between two kernels. Python's usual 5 ms is about what a kernel takes.
_HELPERS_WAIT_SECONDS = 2e-4


class Build(NamedTuple):
    image: Image
    codes: Codes
    constants: list[Constant]  # by the numbers in the image
    callbacks: list[Callback]


def build(graph: Graph, weights: int, forward_outputs: int | None, target: Target, host: Target) -> Build:
    """The packers are compiled for `host`, where they run, and the rest for `target`. See `Module` for the others."""
    fingerprint = Fingerprint(graph)
    key = repr((fingerprint.digest, weights, forward_outputs, target, winograd_allowed()))
    constants, callbacks = list(fingerprint.constants), list(fingerprint.callbacks)
    with forks.compiling:
        if content := cache.read(key):
            image = Image.decode(content)
            if (codes := cached_codes(_symbols(image, target, host))) is not None:
                return Build(image, codes, constants, callbacks)
        with Progress() as progress, _tuned_interpreter(), contextlib.closing(Translator()) as translator:

            def expect(kernels: Iterable[Kernel]) -> None:
                translator.begin({Symbol(kernel.name, target): kernel for kernel in kernels})

            module = Module(graph, target, weights, forward_outputs, progress, expect if translator.helpers else None)
            content = module.image(fingerprint).encode()
            image = Image.decode(content)  # so that a later process runs exactly what this one does
            kernels = {symbol: module.kernels[symbol.name] for symbol in _symbols(image, target, host)}
            codes = translator.finish(kernels, progress)
            del module, kernels  # before the collector is back, which would go through all of it
        cache.write(key, content)
    return Build(image, codes, constants, callbacks)


def _symbols(image: Image, target: Target, host: Target) -> Iterable[Symbol]:
    packing = [Symbol(name, host) for packer in image.packers for name in packer.work.kernels]
    running = [Symbol(name, target) for name in (*image.forward.kernels, *image.backward.kernels)]
    return dict.fromkeys(packing + running)


@contextlib.contextmanager
def _tuned_interpreter() -> Iterator[None]:
    was_collecting, interval = gc.isenabled(), sys.getswitchinterval()
    try:
        # A compile makes millions of objects that live until its end. Looking for garbage among them is time lost.
        gc.disable()
        sys.setswitchinterval(min(interval, _HELPERS_WAIT_SECONDS))
        yield
    finally:
        sys.setswitchinterval(interval)
        if was_collecting:
            gc.enable()
