"""The record of what was computed, and the backward walk over it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from hybrid._array.base import AnyArray, NDArrayBase, Port, Producer
from hybrid._array.storage import Kept
from hybrid._base import modes
from hybrid._base.context import Context
from hybrid._base.errors import MXNetError
from hybrid_ir import Array, TensorType

_serials = itertools.count()


class Leaf(Producer):
    """An array with a gradient attached."""

    grad: NDArrayBase

    def __init__(self, grad: NDArrayBase, request: str) -> None:
        if request not in ("write", "add", "null"):
            raise ValueError(f"grad_req must be one of 'write', 'add', 'null', not {request!r}")
        self.grad, self.request, self.alive = grad, request, request != "null"
        grad._storage.holds_gradient = True
        grad._table()


class Entry(Producer):
    """One recorded call. None is the gradient of what the loss does not use, since zeros times infinities give NaN."""

    # By slot, the outputs that come from a loss layer, which gives a gradient even where none flows back to it.
    losses: Mapping[int, TensorType] = MappingProxyType({})

    def __init__(self, name: str, sources: list[Port], outputs: Sequence[NDArrayBase]) -> None:
        self.name, self.sources = name, sources
        self.serial = next(_serials)
        self.outputs, self.context, self.kind = len(outputs), outputs[0]._context, outputs[0]._frontend.kind
        self.alive = True
        for slot, output in enumerate(outputs):
            output._port = (self, slot)

    def backward(self, seeds: list[Array | None], into: list[Array | None]) -> Sequence[Any]:
        """A gradient per source. It may write to the arrays of `into`, and may return one of them or a seed itself.

        For a source that `wants_rows`, the gradient may be a `RowGradient`.
        """
        wrapped = [None if seed is None else self.kind(seed, self.context) for seed in seeds]
        return [None if grad is None else grad._data for grad in self.recorded_backward(wrapped)]

    def recorded_backward(self, seeds: list[NDArrayBase | None]) -> Sequence[NDArrayBase | None]:
        """The same gradients, computed by calls that are recorded in turn."""
        raise NotImplementedError

    def release(self) -> None:
        self.__dict__ = {"name": self.name}


Rule = Callable[..., Sequence[NDArrayBase | None]]


class RuleEntry(Entry):
    """A call whose gradient is Python code on NDArrays: `rule(*seeds)` gives one gradient per input."""

    def __init__(self, name: str, inputs: Sequence[NDArrayBase], outputs: Sequence[NDArrayBase], rule: Rule) -> None:
        self.rule = rule
        self.wanted = [at for at, array in enumerate(inputs) if array._port[0].alive]
        super().__init__(name, [inputs[at]._port for at in self.wanted], outputs)

    def recorded_backward(self, seeds: list[NDArrayBase | None]) -> Sequence[NDArrayBase | None]:
        grads = self.rule(*seeds)
        return [grads[at] for at in self.wanted]


def is_recorded(array: NDArrayBase) -> bool:
    """Whether a call on `array` goes on the tape now."""
    return array._port[0].alive and modes.current.recording


def wants_rows(array: NDArrayBase) -> bool:
    """Whether `array` has a row-sparse gradient attached."""
    producer = array._port[0]
    return producer.alive and isinstance(producer, Leaf) and producer.grad._rows is not None


def record_linear(name: str, source: NDArrayBase, result: AnyArray, adjoint: Callable[[Any], Any]) -> AnyArray:
    """Note that `result` holds elements of `source`, which `adjoint` moves back to where they came from."""
    if is_recorded(source):
        RuleEntry(name, [source], [result], lambda seed: [adjoint(seed)])
    return result


def keep(present: Collection[NDArrayBase], read: Sequence[int] | None = None) -> Kept:
    """All of the arrays as they are now, or only those at the positions `read`."""
    values, storages = [array._data for array in present], [array._storage for array in present]
    return Kept(values, storages, range(len(values)) if read is None else read)


def restore(kind: type[AnyArray], kept: Kept, ports: Sequence[Port], context: Context) -> list[AnyArray]:
    """Arrays with the content that was kept, at these places on the tape."""
    restored = [kind(value, context, x) for value, x in zip(kept.values, kept.storages, strict=True)]
    for array, port in zip(restored, ports, strict=True):
        array._port = port
    return restored


def backward(
    heads: Sequence[NDArrayBase], head_grads: Sequence[NDArrayBase | None], retain: bool, training: bool
) -> None:
    """Write or add the gradient of every leaf that `heads` depend on."""
    seeds = _seeds(heads, head_grads)
    entries, leaves = _reachable(heads)
    sparse = {leaf: leaf.grad._rows for leaf in leaves if leaf.grad._rows}
    for leaf in sparse:
        del leaves[leaf]
    into = {leaf: leaf.grad._data for leaf, uses in leaves.items() if uses == 1 and leaf.request == "write"}
    values = [seed._data.copy() if seed._storage.holds_gradient else seed._data for seed in seeds]
    for leaf in leaves:
        leaf.grad._storage.before_write()
    try:
        with modes.Scope(False, training), np.errstate(all="ignore"):
            totals = _walk(entries, heads, values, into, retain, ())
            for leaf in leaves:
                target, total = leaf.grad._data, totals.get((leaf, 0), 0)
                if leaf.request == "add":
                    target += total
                elif total is not target:
                    target[...] = total
                leaf.fresh = True
            for leaf, rows in sparse.items():
                if (leaf, 0) in totals:
                    rows.receive(totals[leaf, 0], adds=leaf.request == "add")
                elif leaf.request == "write":
                    rows.clear()
                leaf.fresh = True
    finally:
        for leaf in leaves:
            leaf.grad._storage.after_write()


def gradients(
    heads: Sequence[AnyArray], head_grads: Sequence[AnyArray | None], variables: Sequence[AnyArray], retain: bool
) -> list[AnyArray]:
    """The gradients of `variables` as new arrays, which are themselves recorded if this thread is recording."""
    seeds = _seeds(heads, head_grads)
    entries, _ = _reachable(heads)
    ports = [variable._port for variable in variables]
    reached = {port for entry in entries for port in entry.sources} | {head._port for head in heads}
    for position, port in enumerate(ports):
        if port not in reached or not port[0].alive:
            raise MXNetError(
                f"the heads do not depend on variable {position}; call its attach_grad() before autograd.record()"
            )
    if modes.current.recording:
        totals = _walk(entries, heads, seeds, None, retain, set(ports))
        grads = (totals[x._port].copy() if x._port in totals else x._beside(np.zeros_like(x._data)) for x in variables)
        return [grad._as_kind_of(x) for grad, x in zip(grads, variables, strict=True)]
    with np.errstate(all="ignore"):
        totals = _walk(entries, heads, [seed._data for seed in seeds], {}, retain, set(ports))
    found = [totals[x._port].copy() if x._port in totals else np.zeros_like(x._data) for x in variables]
    return [x._beside(grad) for grad, x in zip(found, variables, strict=True)]


def _seeds(heads: Sequence[NDArrayBase], head_grads: Sequence[NDArrayBase | None]) -> list[NDArrayBase]:
    if len(head_grads) != len(heads):
        raise ValueError(f"there are {len(heads)} heads, but {len(head_grads)} head gradients")
    seeds = []
    for head, seed in zip(heads, head_grads, strict=True):
        if seed is None:
            seed = head._beside(np.ones(head.shape, head.dtype))
        elif not isinstance(seed, NDArrayBase):
            raise TypeError(f"a head gradient must be an NDArray or None, not {type(seed).__name__}")
        elif seed.shape != head.shape:
            raise MXNetError(f"a head of shape {head.shape} cannot take a gradient of shape {seed.shape}")
        seeds.append(seed.astype(head.dtype, copy=False))
    return seeds


def _reachable(heads: Sequence[NDArrayBase]) -> tuple[list[Entry], dict[Leaf, int]]:
    """The entries behind `heads`, latest first, and how many gradients each leaf will get."""
    waiting = [head._port for head in heads if head._port[0].alive or isinstance(head._port[0], Entry)]
    if not waiting:
        raise MXNetError(
            "cannot differentiate an array that was not recorded: compute it under autograd.record(), "
            "from arrays that have attach_grad() or from parameters"
        )
    entries: set[Entry] = set()
    leaves: dict[Leaf, int] = {}
    for producer, _ in waiting:
        if isinstance(producer, Leaf):
            leaves[producer] = leaves.get(producer, 0) + 1
        elif isinstance(producer, Entry) and producer not in entries:
            if not producer.alive:
                raise MXNetError(
                    f"an earlier backward pass freed the record of {producer.name}; give that one retain_graph=True"
                )
            entries.add(producer)
            waiting += producer.sources
    return sorted(entries, key=lambda entry: -entry.serial), leaves


def _walk(
    entries: Sequence[Entry],
    heads: Sequence[NDArrayBase],
    head_seeds: Sequence[Any],
    into: Mapping[Any, Array] | None,
    retain: bool,
    kept: Collection[Port],
) -> dict[Port, Any]:
    """Total gradients by port, for leaves and for `kept`. They are NumPy arrays, or NDArrays if `into` is None."""
    totals = _Totals()
    tracked = [at for at, head in enumerate(heads) if head._port[0].alive]
    totals.add([heads[at]._port for at in tracked], [head_seeds[at] for at in tracked])
    found, losses = {}, _needed_losses(entries)
    for entry in entries:
        seeds, is_used = [], False
        for slot in range(entry.outputs):
            seed = totals.take((entry, slot))
            if seed is None and (entry, slot) in losses:
                zeros = np.zeros(*entry.losses[slot])
                seed = entry.kind(zeros, entry.context) if into is None else zeros
            seeds.append(seed)
            if seed is not None:
                is_used = True
                if (entry, slot) in kept:
                    found[entry, slot] = seed
        if is_used:
            if into is None:
                totals.add(entry.sources, entry.recorded_backward(seeds))
            else:
                totals.add(entry.sources, entry.backward(seeds, [into.get(producer) for producer, _ in entry.sources]))
        if not retain:
            entry.release()
    return found | {port: totals.take(port) for port in list(totals.sums)}


def _needed_losses(entries: Sequence[Entry]) -> Collection[Port]:
    """The outputs of loss layers that later calls read. Those that are heads have gradients anyway."""
    losses = {(entry, slot) for entry in entries for slot in entry.losses}
    return losses and losses.intersection(port for entry in entries for port in entry.sources)


def _sum(total: Any, grad: Any) -> Any:
    if isinstance(total, NDArrayBase):
        return total + grad._as_kind_of(total)
    total = total + grad
    return np.asarray(total) if isinstance(total, np.generic) else total


class _Totals:
    """Running sums by port. Those of float16 gradients are kept in float32."""

    def __init__(self) -> None:
        self.sums: dict[Port, Any] = {}
        self._widened: set[Port] = set()

    def add(self, ports: Sequence[Port], grads: Sequence[Any]) -> None:
        for port, grad in zip(ports, grads, strict=True):
            if grad is None:
                continue
            if port not in self.sums:
                self.sums[port] = grad
            elif grad.dtype != np.float16:
                self.sums[port] = _sum(self.sums[port], grad)
            else:
                self._widened.add(port)
                self.sums[port] = _sum(self.sums[port].astype(np.float32, copy=False), grad.astype(np.float32))

    def take(self, port: Port) -> Any:
        total = self.sums.pop(port, None)
        return total.astype(np.float16) if port in self._widened else total
