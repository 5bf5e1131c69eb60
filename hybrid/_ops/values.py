"""What an operator may ask of the elements of its inputs, where those decide a shape."""

import contextlib
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hybrid._base.errors import MXNetError
from hybrid._ops.attributes import pinned
from hybrid_ir import ShapeError, Tensor, where
from hybrid_ir.folding import MAX_FOLDED, Folder, is_complete, is_known

# Of one tensor whose elements a stage must find. Each becomes a named size.
MAX_ASKED = 1024


class Question(NamedTuple):
    key: Hashable  # the same each time that the graph is lowered
    tensor: Tensor
    as_sizes: bool  # whether one program should serve all its values
    node: str
    of_signs: bool = False  # whether it asks which numbers of the question before are negative


class DependsOnData(MXNetError):
    """The graph can be built further only once the part so far has run."""

    def __init__(self, asker: "Values", questions: Sequence[Question]) -> None:
        super().__init__(
            "a shape depends on the data here. Such a model runs in stages, which only a call of its block can do"
        )
        self.asker, self.questions = asker, questions


class Values:
    """Elements come as flat lists: from constants, from shapes, or else from the `answers` that earlier stages found.

    Without an answer, a request raises DependsOnData. Whoever lowers the graph sets `place` and `node`.
    """

    def __init__(self) -> None:
        self.answers: Mapping[Hashable, Sequence[Any]] = {}
        self.assumed: int | None = None  # the answer to every question, in a trial that only looks for shapes
        self.place, self.node = 0, ""
        self.path: tuple[Hashable, ...] = ()  # from the outermost node to the part of it that is being lowered
        self.copies = 0  # of subgraphs, that the outermost node has lowered
        self.recalled = 0  # how many answers have been used
        self.recorded = False  # whether the graph may be differentiated, even outside training
        self._asked: Counter[Hashable] = Counter()
        self._proved, self._guarded = Folder(guards=False), Folder(guards=True)

    @contextlib.contextmanager
    def within(self, part: Hashable) -> Iterator[None]:
        """A part of the present node, such as one step. Its questions keep their keys whichever other parts ask."""
        outer = self.node, self.path, self._asked
        self.path, self._asked = (*self.path, self.node, part), Counter()
        try:
            yield
        finally:
            self.node, self.path, self._asked = outer

    def sizes(self, *tensors: Tensor) -> list[list[int]]:
        """Integers that may be extents. Use it for lengths, which differ from call to call."""
        return self.together(tensors, ())[0]

    def numbers(self, *tensors: Tensor) -> list[list[Any]]:
        """Plain numbers, such as axes, scales or a condition. Each value gets a program of its own."""
        return self.together((), tensors)[1]

    def together(
        self, sizes: Sequence[Tensor], numbers: Sequence[Tensor], signed: bool = False
    ) -> tuple[list[list[int]], list[list[Any]]]:
        """Both kinds in one request, which ends at most one stage.

        If the sizes are `signed`, as positions from the end are, one program serves all their negative values too.
        """
        for tensor in sizes:
            if tensor.dtype.kind not in "iu":
                raise ShapeError(f"a size or a position must be an integer, not {tensor.dtype}")
        found = self._ask([*((x, True) for x in sizes), *((x, False) for x in numbers)], signed)
        return found[: len(sizes)], [list(map(pinned, elements)) for elements in found[len(sizes) :]]

    def peek(self, tensor: Tensor, guards: bool = False) -> list[Any] | None:
        """The elements if they need no run, for a shortcut. With `guards`, extents may be compared to find them."""
        found = (self._guarded if guards else self._proved)(tensor)
        return found.ravel().tolist() if found is not None and found.size <= MAX_FOLDED and is_complete(found) else None

    def may_know(self, tensor: Tensor) -> bool:
        """Whether anything is known of its elements."""
        return self._proved(tensor) is not None

    def folded(self, tensor: Tensor) -> Tensor:
        """A constant, or a list of extents, if the tensor is small and follows from those."""
        return self._proved.folded(tensor)

    def stand_in(self, tensor: Tensor, equal: Tensor) -> Tensor:
        """`equal`, of which as much is then known as of `tensor`."""
        for folder in self._proved, self._guarded:
            folder.copy(tensor, equal)
        return equal

    def _ask(self, requests: Sequence[tuple[Tensor, bool]], signed: bool) -> list[list[Any]]:
        lists, questions = [], []
        for tensor, as_sizes in requests:
            self._asked[self.place, self.node] += 1
            key = self.place, self.path, self.node, self._asked[self.place, self.node]
            count, found = int(tensor.size), self._guarded(tensor)
            if found is None and count > MAX_ASKED:
                raise ShapeError(f"a computed list of sizes or axes has {count:,} numbers; the limit is {MAX_ASKED:,}")
            elements = [None] * count if found is None else found.ravel().tolist()
            if not all(map(is_known, elements)):
                if key in self.answers:
                    answer = self.answers[key]
                    if signs := self.answers.get((key, "negative")):
                        answer = [-1 - x if is_negative else x for x, is_negative in zip(answer, signs, strict=True)]
                    elements = [x if is_known(x) else y for x, y in zip(elements, answer, strict=True)]
                    self._learn(tensor, elements)
                    self.recalled += 1
                elif self.assumed is not None:
                    elements = [x if is_known(x) else self.assumed for x in elements]
                elif signed and as_sizes and tensor.dtype.kind == "i":
                    # A named size is never negative. Unlike a negation, this cannot overflow.
                    negative = tensor < 0
                    questions.append(Question(key, where(negative, -1 - tensor, tensor), True, self.node))
                    questions.append(Question((key, "negative"), negative, False, self.node, of_signs=True))
                else:
                    questions.append(Question(key, tensor, as_sizes, self.node))
            lists.append(elements)
        if questions:
            raise DependsOnData(self, questions)
        return lists

    def _learn(self, tensor: Tensor, elements: list[Any]) -> None:
        array = np.fromiter(elements, object, len(elements)).reshape(tuple(map(int, tensor.shape)))
        is_plain = all(isinstance(x, int | float) for x in elements)
        self._guarded.learn(tensor, array.astype(tensor.dtype) if is_plain else array)
