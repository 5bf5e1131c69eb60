"""The names of kernels' object code, in a plan and in the cache."""

from collections.abc import Iterable
from typing import NamedTuple

from hybrid_codegen import cache
from hybrid_codegen.image import Image
from hybrid_codegen.target import Target


class Symbol(NamedTuple):
    """A kernel's name, and what its code is for."""

    name: str
    target: Target

    @property
    def key(self) -> str:
        return repr((self.name, self.target.triple, self.target.cpu, self.target.features))


Codes = dict[Symbol, bytes]


def cached_codes(symbols: Iterable[Symbol]) -> Codes | None:
    """None unless the cache has them all."""
    codes = {}
    for symbol in symbols:
        if (code := cache.read(symbol.key)) is None:
            return None
        codes[symbol] = code
    return codes


def symbols_of(image: Image, target: Target, host: Target) -> Iterable[Symbol]:
    packing = [Symbol(name, host) for packer in image.packers if packer.work for name in packer.work.kernels]
    running = [Symbol(name, target) for name in (*image.forward.kernels, *image.backward.kernels)]
    return dict.fromkeys(packing + running)
