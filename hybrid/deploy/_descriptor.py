"""What goes into a compiled model: its kernels, its read-only blocks, and the descriptor that cpp/src reads."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from hybrid._exec.versions import Axis
from hybrid._formats import dtype_codes
from hybrid._jit.inference import Inference
from hybrid.base import MXNetError
from hybrid.deploy._stages import elements_of, pinned_found, spell
from hybrid_codegen.formulas import Amount, Computed
from hybrid_codegen.plan import Frozen, encode_text
from hybrid_ir import Array, Graph, Tensor, same

_DTYPE_CODES = dtype_codes.writable("model")
_NO_SLOT = -1
# A model gets the oldest format that can hold it, so that as many runtimes as possible load it.
_FIXED_FORMAT, _VARYING_FORMAT, _STATE_FORMAT, _STAGED_FORMAT = 1, 2, 3, 4
_SAVED = "saved"  # the name of each array that passes between stages

Tensors = list[list[int]]  # the words of each


class Contents:
    """Gathers signatures, keeping one copy of each kernel and of each block of weights."""

    def __init__(self, target: str, features: Sequence[str], precisions: Sequence[str]) -> None:
        self.kernels: dict[str, bytes] = {}
        self.blocks: list[Array] = []
        self._kernel_numbers: dict[str, int] = {}
        self._block_numbers: dict[bytes, int] = {}
        self._machine = [*encode_text(target), *_listed(map(encode_text, features))]
        self._precisions = precisions
        self._format = _FIXED_FORMAT
        self._signatures: list[list[int]] = []

    def add(self, inference: Inference, frozen: Frozen, stages: Sequence[Frozen]) -> None:
        sizes = inference.sizes.declared if inference.sizes else ()
        sources = list(zip(_size_sources(inference), sizes, strict=True))
        state = inference.state_positions
        oldest = _STAGED_FORMAT if stages else _STATE_FORMAT if state else _VARYING_FORMAT if sizes else _FIXED_FORMAT
        self._format = max(self._format, oldest)
        inputs = _inputs(inference.input_names, inference.graph, inference.draws, frozen)
        given = [words for at, words in enumerate(inputs) if at not in state]
        outputs = _outputs(inference.output_names, inference.graph, frozen)
        self._signatures.append(
            [
                *self._program(given, outputs, inference.draws, frozen),
                *(word for (position, axis), size in sources for word in (position, axis, size.value)),
                *([*_listed(inputs[at] for at in state), frozen.committed_steps] if state else ()),
                *(_listed(self._stages(inference, stages)) if stages else ()),
            ]
        )

    def _stages(self, inference: Inference, stages: Sequence[Frozen]) -> Iterator[list[int]]:
        pinned = pinned_found(inference.stages)
        for link, frozen in zip(inference.stages, stages, strict=True):
            graph = link.graph
            inputs = _inputs([*inference.input_names, *[_SAVED] * len(link.reads)], graph, link.draws, frozen)
            outputs = _outputs([_SAVED] * len(graph.outputs) if link.answers else inference.output_names, graph, frozen)
            questions = (
                [*encode_text(x.node), *encode_text(spell(x, pinned)), *_listed(elements_of(x, output.dtype, pinned))]
                for x, output in zip(link.answers, graph.outputs, strict=False)
            )
            yield [*self._program(inputs, outputs, link.draws, frozen), *_listed(link.reads), *_listed(questions)]

    def _program(self, inputs: Tensors, outputs: Tensors, draws: int, frozen: Frozen) -> list[int]:
        return [
            *_listed(inputs),
            *_listed(outputs),
            _amount(frozen.arena_bytes),
            frozen.inputs[0] if draws else _NO_SLOT,
            draws,
            *_listed((slot, self._block(array)) for slot, array in frozen.data),
            *_counted([self._kernel(symbol, code) for symbol, code in frozen.kernels]),
            *_counted(frozen.words),
        ]

    def descriptor(self) -> bytes:
        """The second word is left for the checksum."""
        words = [self._format, 0, *self._machine, len(self.kernels)]
        words += [*_counted([block.nbytes for block in self.blocks]), *_listed(self._signatures)]
        return np.array(words, "<i8").tobytes()

    def precisions(self) -> bytes:
        """The content of a note of its own, which is empty without narrow products."""
        return np.array([word for name in self._precisions for word in encode_text(name)], "<i8").tobytes()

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


def _size_sources(inference: Inference) -> Iterator[Axis]:
    """Where a run reads each size: on an input that is not state, and counted among those."""
    state = inference.state_positions
    given = [at for at in range(len(inference.inputs)) if at not in state]
    for position, axis in inference.size_sources if inference.sizes else ():
        if position in given:
            yield given.index(position), axis
            continue
        size = inference.inputs[position].shape[axis]
        axes = ((number, x) for number, at in enumerate(given) for x in enumerate(inference.inputs[at].shape))
        alike = [(number, other_axis) for number, (other_axis, extent) in axes if same(extent, size)]
        if not alike:
            raise MXNetError(
                f"axis {axis} of the state {inference.input_names[position]!r:.100} is named {size}, but no input has "
                "that size. Give it a number: a compiled model's cache has a fixed capacity"
            )
        yield alike[0]


def _counted(words: Sequence[int]) -> list[int]:
    return [len(words), *words]


def _listed(items: Iterable[Iterable[int]]) -> Iterator[int]:
    gathered = list(items)
    yield len(gathered)
    for item in gathered:
        yield from item


def _amount(amount: Amount) -> int:
    return ~amount.number if isinstance(amount, Computed) else amount


def _inputs(names: Sequence[str], graph: Graph, draws: int, frozen: Frozen) -> Tensors:
    """As many as there are names, from after the key."""
    first = bool(draws)
    return list(map(_tensor, names, graph.inputs[first:], frozen.input_shapes[first:], frozen.inputs[first:]))


def _outputs(names: Sequence[str], graph: Graph, frozen: Frozen) -> Tensors:
    return list(map(_tensor, names, graph.outputs, frozen.output_shapes, frozen.outputs))


def _tensor(name: str, tensor: Tensor, shape: Sequence[Amount], slot: int) -> list[int]:
    axes = (
        [_amount(amount), *(encode_text(str(extent)) if isinstance(amount, Computed) else ())]
        for amount, extent in zip(shape, tensor.shape, strict=True)
    )
    return [*encode_text(name), _DTYPE_CODES[tensor.dtype], *_listed(axes), slot]
