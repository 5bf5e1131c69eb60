"""From a graph to its image and its kernels' code: out of the cache, or else by compiling."""

import contextlib
import gc
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hybrid_codegen import cache, native
from hybrid_codegen.fingerprint import Fingerprint
from hybrid_codegen.image import Image
from hybrid_codegen.module import Module, winograd_allowed
from hybrid_codegen.progress import Progress
from hybrid_codegen.target import Target
from hybrid_ir import Callback, Constant, Graph, forks

Codes = dict[native.Symbol, bytes]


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
            if (codes := native.cached_codes(_symbols(image, target, host))) is not None:
                return Build(image, codes, constants, callbacks)
        with Progress() as progress, _without_collecting():
            module = Module(graph, target, weights, forward_outputs, progress)
            content = module.image(fingerprint).encode()
            image = Image.decode(content)  # so that a later process runs exactly what this one does
            kernels = {symbol: module.kernels[symbol.name] for symbol in _symbols(image, target, host)}
            codes = native.object_codes(kernels, progress)
        cache.write(key, content)
    return Build(image, codes, constants, callbacks)


def _symbols(image: Image, target: Target, host: Target) -> Iterable[native.Symbol]:
    packing = [native.Symbol(name, host) for packer in image.packers for name in packer.work.kernels]
    running = [native.Symbol(name, target) for name in (*image.forward.kernels, *image.backward.kernels)]
    return dict.fromkeys(packing + running)


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """A compile makes millions of objects that live until its end. Looking for garbage among them is time lost."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
