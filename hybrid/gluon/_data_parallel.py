"""Training a parameter's copies as one: on several contexts, on MPI's ranks, or through a user's store."""

import copy
from collections.abc import Mapping, Sequence
from itertools import compress

from hybrid.gluon._parameter import MismatchError, Parameter
from hybrid.kvstore import KVStoreBase
from hybrid.kvstore._mpi import Ranks
from hybrid.kvstore._sums import add_into, clear, copy_into
from hybrid.ndarray.ndarray import NDArray
from hybrid.optimizer import Updater


def require_same_contexts(parameters: Sequence[Parameter]) -> None:
    """An only copy serves every context, so parameters that have one each may differ."""
    placed = [(x, x.list_ctx()) for x in parameters if x.grad_req != "null" and (x._data or x._deferred_init)]
    if any(len(contexts) > 1 for _, contexts in placed):
        first, expected = placed[0]
        for parameter, contexts in placed:
            if contexts != expected:
                raise MismatchError(
                    f"a trainer's parameters must be on the same contexts, but {first._label} is on {expected} and "
                    f"{parameter._label} on {contexts}; call reset_ctx"
                )


def align(parameter: Parameter) -> None:
    """Give every context the first one's value."""
    if parameter._data:
        copy_into(parameter._data[1:], parameter._data[0])


def share(ranks: Ranks, parameter: Parameter) -> None:
    """Give every rank and context rank 0's value."""
    ranks.broadcast(parameter.name, parameter._copies()[0])
    align(parameter)


def freshness(parameter: Parameter) -> list[bool]:
    """For each context, whether a backward pass has reached it since the last step."""
    return [weight._fresh_grad for weight in parameter._copies()]


def _total_gradient(parameter: Parameter) -> NDArray:
    """The sum of the dense gradients that are fresh, as a new array."""
    first, *others = compress(parameter.list_grad(), freshness(parameter))
    total = first._beside(first.asnumpy())
    add_into(total, others)
    return total


def sum_gradients(parameters: Sequence[Parameter], ranks: Ranks | None, rank_factor: float) -> None:
    """Give each gradient the sum over contexts and ranks, in which a stale one counts as zero unless all are."""
    reached = here = [any(freshness(parameter)) for parameter in parameters]
    grads = [parameter.list_grad() for parameter in parameters]
    for parameter, (first, *others) in compress(zip(parameters, grads, strict=True), here):
        if others:
            _clear_stale(parameter)
            add_into(first, others)
    if ranks:
        reached = ranks.sum_fresh_gradients([copies[0] for copies in grads], here, rank_factor)
    for parameter, (first, *others), is_here in compress(zip(parameters, grads, here, strict=True), reached):
        copy_into(others, first)
        if not is_here:
            for weight in parameter._copies():
                weight._fresh_grad = True


def sum_in_store(store: KVStoreBase, parameters: Mapping[int, Parameter]) -> None:
    for index, parameter in parameters.items():
        if any(freshness(parameter)):
            _clear_stale(parameter)
        store.pushpull(index, parameter.list_grad(), priority=-index)


def update_once(updaters: list[Updater], parameters: Mapping[int, Parameter], max_norm: float | None) -> float | None:
    """Update the first copies by the summed gradients, which stay as they are, and give the result to the others."""
    weights = [parameter._copies()[0] for parameter in parameters.values()]
    norm = updaters[0]._update_all(
        tuple(parameters), list(map(_total_gradient, parameters.values())), weights, max_norm
    )
    for parameter in parameters.values():
        align(parameter)
    return norm


def update_each(
    updaters: list[Updater],
    parameters: Mapping[int, Parameter],
    fresh: Mapping[int, Sequence[bool]],
    max_norm: float | None,
) -> float | None:
    """Update each `fresh` copy by its own gradient and state. That counts as one update. Returns the first norm."""
    optimizer, contexts = updaters[0].optimizer, max(map(len, fresh.values()))
    del updaters[contexts:]
    while len(updaters) < contexts:
        updaters.append(Updater(optimizer))
        updaters[-1].states = copy.deepcopy(updaters[0].states)
    counts = optimizer._index_update_count
    before, after, norms = dict(counts), dict(counts), []
    for at, updater in enumerate(updaters):
        if indices := tuple(index for index in parameters if fresh[index][at]):
            counts.clear()
            counts.update(before)
            grads = [parameters[index].list_grad()[at] for index in indices]
            weights = [parameters[index]._copies()[at] for index in indices]
            norms.append(updater._update_all(indices, grads, weights, max_norm))
            after.update({index: counts[index] for index in indices if index in counts})
    counts.update(after)
    return norms[0]


def _clear_stale(parameter: Parameter) -> None:
    for grad, is_fresh in zip(parameter.list_grad(), freshness(parameter), strict=True):
        if not is_fresh:
            clear(grad)
