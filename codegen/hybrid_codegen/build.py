"""From a graph to its image and its kernels' code: out of the cache, or else by compiling."""

from typing import NamedTuple

from hybrid_codegen import cache
from hybrid_codegen.fingerprint import Fingerprint
from hybrid_codegen.image import Image
from hybrid_codegen.symbols import Codes, cached_codes, symbols_of
from hybrid_codegen.target import Target, winograd_allowed
from hybrid_ir import Callback, Constant, Graph, collector, forks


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
    with forks.compiling, collector.paused():
        if content := cache.read(key):
            image = Image.decode(content)
            if (codes := cached_codes(symbols_of(image, target, host))) is not None:
                return Build(image, codes, constants, callbacks)
        from hybrid_codegen.pipeline import compile_graph  # a process that finds its plans never loads the compiler

        content, codes = compile_graph(graph, weights, forward_outputs, fingerprint, target, host)
        cache.write(key, content)
    # From the encoded form, so that a later process runs exactly what this one does.
    return Build(Image.decode(content), codes, constants, callbacks)
