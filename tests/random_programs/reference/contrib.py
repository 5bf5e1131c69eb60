"""`F.contrib`. Control flow is Python's own: a step or a branch that is not taken never runs."""

import numpy as np

from random_programs.reference import bounded
from random_programs.reference.attention import attention as attention


def _holds(condition):
    return condition.astype("bool").value.item()


def _stacked(steps, length):
    stacks = []
    for rows in zip(*steps, strict=True):
        rest = bounded.Bounded(np.zeros((length - len(rows), *rows[0].shape)), rows[0].dtype)
        stacks.append(bounded.joined([*(row.reshape((1, *row.shape)) for row in rows), rest], 0))
    return stacks


def foreach(body, sequences, states):
    steps = []
    for step in range(sequences[0].shape[0]):
        outputs, states = body([sequence[step] for sequence in sequences], states)
        steps.append(outputs)
    return _stacked(steps, len(steps)), states


def while_loop(condition, body, states, limit):
    steps = []
    while len(steps) < limit and _holds(condition(*states)):
        outputs, states = body(*states)
        steps.append(outputs)
    if not steps:
        return [bounded.Bounded(np.zeros((limit, *x.shape)), x.dtype) for x in body(*states)[0]], states
    return _stacked(steps, limit), states


def cond(condition, then, otherwise):
    return then() if _holds(condition) else otherwise()


def index_copy(x, index, rows):
    return bounded.assigned(x, bounded.whole_numbers(index), rows)
