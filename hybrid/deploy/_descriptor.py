"""What goes into a compiled model: its kernels, its read-only blocks, and the descriptor that cpp/src reads."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from hybrid_runtime import MODEL_FORMAT

from hybrid._jit.inference import Inference
from hybrid_codegen.plan import Frozen, encode_text
from hybrid_ir import Array, Tensor

# In the order of hybrid_dtype.
_DTYPES = ("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool")
_NO_SLOT = -1


class Contents:
    """Gathers signatures, keeping one copy of each kernel and of each block of weights."""

    def __init__(self, target: str, features: Sequence[str]) -> None:
        self.kernels: dict[str, bytes] = {}
        self.blocks: list[Array] = []
        self._kernel_numbers: dict[str, int] = {}
        self._block_numbers: dict[bytes, int] = {}
        self._machine = [*encode_text(target), *_listed(map(encode_text, features))]
        self._signatures: list[list[int]] = []

    def add(self, inference: Inference, frozen: Frozen) -> None:
        key_slot, *input_slots = frozen.inputs if inference.draws else (_NO_SLOT, *frozen.inputs)
        self._signatures.append(
            [
                *_listed(map(_tensor, inference.input_names, inference.inputs, input_slots)),
                *_listed(map(_tensor, inference.output_names, inference.graph.outputs, frozen.outputs)),
                frozen.arena_bytes,
                key_slot,
                inference.draws,
                *_listed((slot, self._block(array)) for slot, array in frozen.data),
                *_counted([self._kernel(symbol, code) for symbol, code in frozen.kernels]),
                *_counted(frozen.words),
            ]
        )

    def descriptor(self) -> bytes:
        """The second word is left for the checksum."""
        words = [MODEL_FORMAT, 0, *self._machine, len(self.kernels)]
        words += [*_counted([block.nbytes for block in self.blocks]), *_listed(self._signatures)]
        return np.array(words, "<i8").tobytes()

    def _kernel(self, symbol: str, code: bytes) -> int:
        # A kernel's symbol is its hash.
        self.kernels.setdefault(symbol, code)
        return self._kernel_numbers.setdefault(symbol, len(self._kernel_numbers))

    def _block(self, array: Array) -> int:
        content = array.ravel().view("uint8")
        number = self._block_numbers.setdefault(hashlib.sha256(content.data).digest(), len(self.blocks))
        if number == len(self.blocks):
            self.blocks.append(content)
        return number


def _counted(words: Sequence[int]) -> list[int]:
    return [len(words), *words]


def _listed(items: Iterable[Iterable[int]]) -> Iterator[int]:
    gathered = list(items)
    yield len(gathered)
    for item in gathered:
        yield from item


def _tensor(name: str, tensor: Tensor, slot: int) -> list[int]:
    return [*encode_text(name), _DTYPES.index(tensor.dtype.name), *_counted(tensor.shape), slot]
