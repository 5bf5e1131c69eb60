"""The walk that turns tensors into symbolic nodes, by rules that say how one tensor follows from others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

import hybrid_ir as ir
from hybrid._base.errors import MXNetError, printable
from hybrid._graph.nodes import NodeEntry, SymbolNode
from hybrid._graph.writer import GraphWriter
from hybrid._ops.registry import UnsayableError
from hybrid_ir import DType, Shape, Tensor, TensorType

DTYPES = ("float16", "float32", "float64", "int8", "uint8", "int32", "int64", "bool")
MAX_RANK = 6


class Spelling(NamedTuple):
    """`write` takes an entry for each of `operands`."""

    operands: Sequence[Tensor]
    write: Callable[..., NodeEntry]


# It gives a spelling, or an equal tensor that is easier to spell, or None to leave the tensor to the next rule.
Rule = Callable[["Speller", Tensor], Spelling | Tensor | None]


class LackingError(Exception):
    """The message names what MXNet has no way to say, at any sizes."""


class NeedsFixedSizeError(Exception):
    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor


def held_shape(tensor: Tensor) -> Shape:
    """MXNet's arrays have at least one axis."""
    return tensor.shape or (1,)


def held_dtype(dtype: DType) -> DType:
    """MXNet's operators take no booleans, so those are 0 and 1."""
    return np.dtype("float32") if dtype.kind == "b" else dtype


def is_empty(tensor: Tensor) -> bool:
    return ir.same(tensor.size, 0)


class Speller(GraphWriter):
    """Its nodes are named after the layers that made the tensors."""

    def __init__(
        self, sizes: ir.Sizes, rules: Sequence[Rule], outer: Speller | None = None, np_shape: bool = False
    ) -> None:
        super().__init__(sizes, outer)
        self.np_shape = np_shape  # whether the file is for NumPy-shape mode, and so has 0-d and empty arrays
        self.loops: dict[ir.Node, SymbolNode] = {}  # which have several results
        self.branches: dict[ir.Node, Sequence[Tensor]] = {}
        self._rules = rules
        self._entries: dict[Tensor, NodeEntry] = {}
        self._counts: Counter[str] = outer._counts if outer else Counter()

    @property
    def label(self) -> str:
        return self._node.name

    def for_body(self) -> Speller:
        return Speller(self.sizes, self._rules, self, self.np_shape)

    def share_sizes(self, writer: GraphWriter) -> None:
        """Take sizes from the values that `writer` knows, or borrow them as it does."""
        self._places, self._values = writer._places, writer._values
        self._outer, self.borrowed = writer._outer, writer.borrowed

    def variable(self) -> NodeEntry:
        return NodeEntry(SymbolNode(None, self._new_name()))

    def give(self, tensor: Tensor, entry: NodeEntry, reader: SymbolNode | None = None) -> None:
        """Say which value of the graph a placeholder stands for. What converts it is named after that, or `reader`."""
        if tensor.dtype.name not in DTYPES:
            raise MXNetError(
                f"MXNet has no operators for the type {tensor.dtype}, which {printable(entry.node.name)} has"
            )
        self.offer(entry, tensor.shape)
        self._node = reader or entry.node
        if self.np_shape and not tensor.shape:
            entry = self.make("Reshape", entry, shape=(1,))
        self._entries[tensor] = self.make("Cast", entry, dtype="float32") if tensor.dtype.kind == "b" else entry

    def result_of(self, tensor: Tensor, node: SymbolNode) -> NodeEntry:
        """The tensor in its own dtype, under the name of `node`."""
        has_elements = not (self.np_shape and is_empty(tensor))
        entry = self.entry_of(tensor, node.name) if has_elements else self._empty(tensor, node)
        self._node = node
        result = self.make("Cast", entry, dtype="bool") if tensor.dtype.kind == "b" else self.make("identity", entry)
        if self.np_shape and not tensor.shape:
            result = self.make("_np_reshape", result, newshape=())
        result.node.name = node.name
        return result

    def _empty(self, tensor: Tensor, node: SymbolNode) -> NodeEntry:
        self.begin(node, (), tensor.type)
        shape = [1 if ir.varies(extent) else extent for extent in tensor.shape]
        seed = self.make("_npi_zeros", shape=shape, dtype=held_dtype(tensor.dtype))
        if not ir.varies(*tensor.shape):
            return seed
        try:
            others = self.full(tuple(x if ir.varies(x) else 1 for x in tensor.shape), 0, held_dtype(tensor.dtype))
        except UnsayableError:
            raise NeedsFixedSizeError(tensor) from None
        return self.make("_npi_add", seed, others)

    def _new_name(self) -> str:
        self._counts[self._node.name] += 1
        return f"{self._node.name}_part{self._counts[self._node.name]}"

    def entry_of(self, wanted: Tensor, name: str) -> NodeEntry:
        """`name` is for steps without a label. Only a loop's body recurses, so depth is free."""
        waiting: list[tuple[Tensor, str, Spelling | None]] = [(wanted, name, None)]
        while waiting:
            tensor, label, spelling = waiting.pop()
            if tensor in self._entries:
                continue
            label = tensor.node.label or label
            try:
                if spelling:
                    self._write(tensor, label, spelling)
                else:
                    spelling = self._spelling(tensor)
                    waiting += [(tensor, label, spelling), *((x, label, None) for x in reversed(spelling.operands))]
            except (UnsayableError, ir.UndecidedError):
                raise NeedsFixedSizeError(tensor) from None
            except LackingError as error:
                raise MXNetError(f"MXNet has no operators for {error}, which node {printable(label)} needs") from None
        return self._entries[wanted]

    def _spelling(self, tensor: Tensor) -> Spelling:
        if is_empty(tensor):
            raise LackingError("an empty array")
        for dtype in (x.dtype for x in (tensor, *tensor.node.operands) if x.dtype.name not in DTYPES):
            raise LackingError(f"the type {dtype}")
        if tensor.ndim > MAX_RANK:
            raise LackingError(f"an array of more than {MAX_RANK} axes")
        for rule in self._rules:
            if (found := rule(self, tensor)) is not None:
                return Spelling([found], lambda entry: entry) if isinstance(found, Tensor) else found
        raise LackingError(f"the step {type(tensor.node.primitive).__name__}")

    def _write(self, tensor: Tensor, label: str, spelling: Spelling) -> None:
        result = TensorType(held_shape(tensor), held_dtype(tensor.dtype))
        self.begin(SymbolNode(None, label), list(map(held_shape, spelling.operands)), result)
        self._entries[tensor] = entry = spelling.write(*(self._entries[x] for x in spelling.operands))
        self.offer(entry, result.shape)

    def call(self, kind: str, /, *operands: Tensor, **attrs: object) -> Spelling:
        """The spelling that is one operator."""
        return Spelling(operands, lambda *entries: self.make(kind, *entries, **attrs))
