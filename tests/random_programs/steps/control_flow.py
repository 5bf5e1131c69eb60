"""Loops and branches, and values that are infinite or NaN where nothing uses them."""

import numpy as np

from random_programs.program import Body, Statement, listed
from random_programs.reference.bounded import Bounded
from random_programs.scope import Scope, require
from random_programs.steps import layers

_MAX_DEPTH = 2
_MAX_STEPS = 30
_COUNTERS = ("float32", "int32", "int64", "float64", "float16", "int8")


def hazard(s, x):
    """A value that is not finite, or whose gradient is not."""
    require(x.is_float)
    forms = "F.sqrt({0} * 0)", "F.sqrt(F.relu({0}))", "F.sqrt({0})", "F.log({0})", "{0} / F.zeros_like({0})"
    return s.let(s.pick(*forms, "F.tanh({0} / F.relu({0})) * {0}").format(x), hazard=True)


def _gated(s, x, gate):
    """A value that is a hazard if `gate` is 0, and harmless if it is positive."""
    forms = "{0} / {1}", "F.sqrt((F.square({0}) + 1) * {1})", "{0} * F.log({1} * 2)"
    return s.let(s.pick(*forms).format(x, s.cast(gate, x.dtype)), hazard=True)


def _enter(s, x, gate):
    """The scope of a body that runs only if `gate` is positive. It may close over a value that is a hazard if not."""
    outer = _gated(s, x, gate) if x.is_float and s.chance(0.5) else x
    inner = Scope(s.draft, s)
    # A body is written on stand-in values, since it may never run.
    inner.visible.append(inner.bind(outer.name, s.values[x.name]))
    return inner


def _formal(inner, value):
    formal = inner.bind(inner.name(), value)
    inner.visible.append(formal)
    return formal


def _open(inner, gate):
    """`gate` is positive whenever the body runs."""
    inner.bind(gate.name, Bounded([1], gate.dtype))
    if inner.visible[-1].is_float and inner.chance(0.6):
        inner.visible.append(_gated(inner, inner.visible[-1], gate))


def _count(s, *choices):
    """One number that is 0 or more: an input, a constant, or one that changes with the step of an outer loop."""
    changing = [x for x in s.visible if x.shape == (1,) and x.dtype in ("int32", "int64")]
    if changing and s.chance(0.7):
        return s.let(f"{s.pick(*changing)} % {max(choices) + 1}")
    count, dtype = s.pick(*choices), s.pick(*_COUNTERS)
    if s.chance(0.15):
        return s.let(f"F.full((1,), {count}, dtype={dtype!r})")
    return s.given(np.array([count], dtype), differentiable=False)


def _initial_states(s, x, shape):
    return [s.partner(shape, x.dtype) if s.chance(0.8) else s.pick(*s.visible) for _ in range(s.pick(1, 1, 2, 2, 3))]


def _next_state(inner, state, states):
    """It is computed, passes through, comes from another state, or is any other value of its type."""
    alike = [x for x in inner.visible if x[1:] == state[1:]]
    if inner.chance(0.35):
        return inner.pick(state, *(x for x in states if x in alike), inner.pick(*alike))
    latest = inner.conform(inner.visible[-1], state.shape, state.dtype)
    if state.dtype == "bool" or inner.chance(0.2):
        return latest
    mixed = f"{inner.pick(state, inner.pick(*alike))} * {0.5 if state.is_float else 3} + {latest}"
    return inner.let(f"F.tanh({mixed})" if state.is_float and inner.chance(0.6) else mixed)


def _loop(s, inner, initial, states):
    """Fill a loop's body. Returns its outputs, its next states, and those of either that are hazards.

    It may add to `initial` and `states` a state that nothing reads.
    """
    inner.grow(s.pick(1, 1, 2))
    following = [_next_state(inner, state, states) for state in states]
    outputs = [s.pick(inner.visible[-1], inner.visible[-1], *states, *following) for _ in range(s.pick(0, 1, 1, 2))]
    hazards = []
    if states[0].is_float and s.chance(0.3):
        hazards.append(hazard(inner, s.pick(states[0], following[0])))
        if s.chance(0.6):
            outputs += hazards
        else:
            initial.append(initial[0])
            states.append(inner.bind(inner.name(), s.values[initial[0].name]))
            following += hazards
    return outputs, following, hazards


def _names(variables):
    return listed(map(str, variables))


def _results(s, text, body, outputs, following, hazards):
    """Run the loop `text`, whose fields `stacks` and `last` are the names of its results."""
    names = [s.name() for _ in outputs + following]
    text = text.format(stacks=listed(names[: len(outputs)]), last=listed(names[len(outputs) :]))
    risky = {name for name, x in zip(names, outputs + following, strict=True) if x in hazards}
    results = s.run(Statement(tuple(names), text, (body,)), risky)
    s.hazards += [x for x in results if x.name in risky]
    usable = [x for x in results if x.name not in risky]
    return s.random.sample(usable, s.random.randint(1, len(usable)))


def foreach(s, x, recurrent=False):
    require(s.depth < _MAX_DEPTH and x.shape[0] <= (_MAX_STEPS if recurrent else 9 // (s.depth + 1)))
    sequences = [x]
    if s.chance(0.5):
        sequences.insert(0, s.fresh((x.shape[0],), "int32"))
    initial = _initial_states(s, x, x.shape[1:] or (1,))
    inner = Scope(s.draft, s)
    states = [_formal(inner, s.values[first.name]) for first in initial]
    rows = [_formal(inner, s.values[sequence.name][0]) for sequence in sequences]
    if recurrent:
        require(states[0][1:] == rows[-1][1:])
        fed_back = layers.fully_connected(inner, states[0], x.shape[-1])
        inner.visible.append(inner.let(f"F.tanh({fed_back} * 0.25 + {rows[-1]})"))
    outputs, following, hazards = _loop(s, inner, initial, states)
    name = s.name("step")
    header = f"def {name}(rows, states):", f"{_names(rows)}, {_names(states)} = rows, states"
    body = Body(header, tuple(inner.statements), f"{_names(outputs)}, {_names(following)}")
    text = f"{{stacks}}, {{last}} = F.contrib.foreach({name}, {_names(sequences)}, {_names(initial)})"
    return _results(s, text, body, outputs, following, hazards)


def recur(s, x):
    """A recurrent layer along any axis, in either direction."""
    require(x.is_float and x.ndim > 2 and not s.depth)
    x = s.let(f"F.transpose({x}, {tuple(s.random.sample(range(x.ndim), x.ndim))})[::{s.pick(1, -1)}]")
    return foreach(s, x, recurrent=True)


def while_loop(s, x):
    """It counts down, and ends at once, early or at its limit."""
    require(s.depth < _MAX_DEPTH)
    limit = s.pick(1, 2, 3, 5)
    count = _count(s, 0, 1, max(limit - 1, 1), limit, limit + 2)
    initial = [x, *_initial_states(s, x, x.shape)[1:]]
    inner = _enter(s, x, count)
    closed_over, left = inner.visible[-1], _formal(inner, s.values[count.name])
    states = [_formal(inner, s.values[first.name]) for first in initial]
    if x.is_float:
        inner.visible.append(inner.let(f"{states[0]} * 0.5 + {closed_over}"))
    _open(inner, left)
    outputs, following, hazards = _loop(s, inner, initial, states)
    following.append(inner.let(f"{left} - 1"))
    name, arguments = s.name("step"), ", ".join(map(str, [*states, left]))
    body = Body((f"def {name}({arguments}):",), tuple(inner.statements), f"{_names(outputs)}, {_names(following)}")
    call = f"F.contrib.while_loop(lambda *states: states[-1], {name}, {_names([*initial, count])}, {limit})"
    # An eager loop of no steps cannot know the shapes of its outputs, and gives none.
    zeros = listed(f"F.zeros({(limit, *output.shape)}, dtype={output.dtype!r})" for output in outputs)
    text = f"stacks, {{last}} = {call}" + f"\n{{stacks}} = stacks or {zeros}" * bool(outputs)
    return _results(s, text, body, outputs, following, hazards)


def cond(s, x):
    require(s.depth < _MAX_DEPTH)
    condition = _count(s, 0, 1)
    if x.is_float and s.chance(0.3):
        corner = f"{x}[{', '.join('0' * x.ndim)}]"
        condition = s.let(f"F.broadcast_greater({corner}, F.zeros((1,), dtype={x.dtype!r}))")
    bodies, models = [], None
    names = s.name("then"), s.name("otherwise")
    for name, gate in zip(names, (condition, s.let(f"F.logical_not({condition})")), strict=True):
        inner = _enter(s, x, gate)
        _open(inner, gate)
        inner.grow(s.pick(0, 1, 1, 2))
        results = [inner.visible[-1], s.pick(*inner.visible)]
        models = models or results[: s.pick(1, 1, 2)]
        results = [inner.conform(result, *model[1:]) for result, model in zip(results, models, strict=False)]
        bodies.append(Body((f"def {name}():",), tuple(inner.statements), _names(results)))
    return s.let_several(len(models), f"F.contrib.cond({condition}, {', '.join(names)})", tuple(bodies))[::-1]


STEPS = {foreach: 2, recur: 0.5, while_loop: 1.5, cond: 1.5}
