"""Takes out the copies that scatters start from, where the old value is dead or can be made so by waiting.

Lowering gives each scatter a duplicate of its data to write to. By the time that this runs, every reader of a value
is a step that names its buffer, however it was inlined, viewed or packed.
"""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from hybrid_codegen.kernel.expr import Buffer
from hybrid_codegen.kernel.nest import Nest
from hybrid_codegen.lower.steps import Work


def write_in_place(
    steps: Sequence[Work], duplicates: Collection[Nest], kept: Collection[Buffer], guarded: Collection[Buffer] = ()
) -> list[Work]:
    """The steps without those of the `duplicates` that can go, whose two buffers then share their memory.

    The content of the `kept` buffers is seen from outside. No step may raise once a `guarded` one has been written.
    """
    copies = [step for step in steps if isinstance(step, Nest) and step in duplicates]
    if not copies:
        return list(steps)
    order, kept = _Order(steps, guarded), set(kept)
    made_by = {copy.writes[0]: copy for copy in copies if order.next_writer(copy)}
    dropped: set[Work] = set()

    def drop(copy: Nest) -> None:
        dropped.add(copy)
        if isinstance(scatter := order.next_writer(copy), Nest):
            scatter.kind = "scatter in place"

    # An input that is copied, changed and copied back never has to leave.
    for back in (copy for copy in copies if not order.next_writer(copy)):
        (buffer,), (target,), chain = back.reads, back.writes, []
        while buffer in made_by and buffer not in kept:
            chain.append(made_by[buffer])
            (buffer,) = chain[-1].reads
        if buffer is target and all(order.finish_with_source(copy, back) for copy in chain):
            dropped.add(back)
            for copy in chain:
                drop(copy)
                copy.writes[0].host = target
                kept.add(copy.writes[0])
    for result, copy in made_by.items():
        (source,) = copy.reads
        if source not in kept and not source.host and order.finish_with_source(copy):
            drop(copy)
            source.host = result
    return [step for step in order.steps() if step not in dropped]


class _Order:
    """Which steps have to wait for which."""

    def __init__(self, steps: Sequence[Work], guarded: Collection[Buffer]) -> None:
        self._numbers = {step: number for number, step in enumerate(steps)}
        self._guarded = guarded
        self._followers: dict[Work, set[Work]] = {step: set() for step in steps}
        self._users: dict[Buffer, list[Work]] = defaultdict(list)
        self._writers: dict[Buffer, list[Work]] = defaultdict(list)
        self._last_fallible: list[Work] = []
        for step in steps:
            may_raise, reads, writes = not isinstance(step, Nest) and step.may_raise, step.reads, step.writes
            for buffer in reads:
                self._put_before(step, self._writers[buffer][-1:])
            for buffer in writes:
                self._put_before(step, self._users[buffer])
            if may_raise or any(buffer in guarded for buffer in writes):
                self._put_before(step, self._last_fallible)
            if may_raise:
                self._last_fallible = [step]
            for buffer in {*reads, *writes}:
                self._users[buffer].append(step)
            for buffer in set(writes):
                self._writers[buffer].append(step)

    def _put_before(self, step: Work, others: Iterable[Work]) -> None:
        for other in others:
            self._followers[other].add(step)

    def next_writer(self, copy: Nest) -> Work | None:
        writers = self._writers[copy.writes[0]]
        return writers[1] if len(writers) > 1 and writers[0] is copy else None

    def finish_with_source(self, copy: Nest, ignored: Work | None = None) -> bool:
        """Let the first change to a copy wait for all uses of its source. False if one of them needs that change."""
        (source,), change = copy.reads, self.next_writer(copy)
        assert change
        earlier = {*self._users[source], *(self._last_fallible if source in self._guarded else ())} - {ignored}
        waiting, reached = [change], {change}
        while waiting:
            new = self._followers[waiting.pop()] - reached
            reached |= new
            waiting += new
        if not reached.isdisjoint(earlier):
            return False
        self._put_before(change, (step for step in earlier if step))
        return True

    def steps(self) -> list[Work]:
        """In their first order, but for those that have to wait."""
        numbers, steps, ordered = self._numbers, list(self._numbers), []
        awaited = dict.fromkeys(steps, 0)
        for followers in self._followers.values():
            for step in followers:
                awaited[step] += 1
        ready = [numbers[step] for step in steps if not awaited[step]]
        while ready:
            ordered.append(steps[heapq.heappop(ready)])
            for step in self._followers[ordered[-1]]:
                awaited[step] -= 1
                if not awaited[step]:
                    heapq.heappush(ready, numbers[step])
        return ordered
