"""From a seed to a program."""

import math

import numpy as np

from random_programs.program import Program, Settings
from random_programs.scope import DTYPES, EXTENTS, FLOATS, Draft, Scope
from random_programs.steps import attention, control_flow, elements, layers, lookups, narrow, views

_FAMILIES = elements, views, lookups, layers, attention, control_flow
_SMALL, _MEDIUM, _LARGE = 6_000, 20_000, 250_000
# Large enough for threads, strips, cache blocks and Winograd's method.
_WIDTHS = (3, 16, 24, 35, 64, 80, 130)
_LARGE_SHAPES = ((2, 32, 28, 30), (1, 67, 17, 33), (5, 48, 15, 16), (301, 259), (33, 7, 513), (70_001,))
_NETWORK_STEPS = {
    layers.convolve: 9,
    layers.perceptron: 1.5,
    layers.normalize: 1.5,
    layers.rnn: 0.5,
    control_flow.recur: 1.5,
    views.pool: 1,
    views.join: 1,
}
_SEQUENCE_STEPS = {
    layers.dense: 3,
    layers.project: 4,
    layers.normalize: 1,
    attention.attend: 5,
    control_flow.recur: 1,
    views.join: 1,
    views.transpose_joined: 2,
}
_NARROW_STEPS = narrow.STEPS | dict.fromkeys(
    [views.pool, views.reshape, elements.binary, elements.reduce, control_flow.foreach, control_flow.cond], 0.4
)
_MAX_OUTPUTS = 4


def generate(seed):
    s = Scope(Draft(seed))
    large = seed % 8 == 7 or seed % 128 == 69
    s.draft.max_size, s.draft.extents = (_LARGE, _WIDTHS) if large else (_SMALL, EXTENTS)
    if seed % 16 == 15:
        s.draft.steps = _NETWORK_STEPS
        first = s.fresh(_image_shape(s), s.pick(*["float32"] * 8, "float64", "float16"))
    elif seed % 16 == 11:
        # Hints make a small image count as a large one, so this reaches Winograd's method at little cost.
        s.draft.steps = {layers.convolve: 9, layers.convolve_view: 2, views.pool: 1}
        s.draft.max_size, s.draft.extents = _MEDIUM, _WIDTHS[1:5]
        first = s.fresh((s.pick(1, 2), s.extent(), s.random.randint(2, 9), s.random.randint(2, 9)), "float32")
    elif seed % 16 == 3:
        # As a transformer runs when it generates text: on packed weights, and at times on one row.
        s.draft.steps = _SEQUENCE_STEPS
        s.draft.max_size, s.draft.extents = _MEDIUM, _WIDTHS
        first = s.fresh((s.pick(1, 2, 3), s.pick(2, 5, 17, 35, 50), s.extent()), s.pick(*["float32"] * 4, *FLOATS))
    elif seed % 16 == 5:
        s.draft.steps = _NARROW_STEPS
        s.draft.max_size = max(s.draft.max_size, _MEDIUM)
        image = s.pick(1, 2, 5), s.extent(), s.random.randint(1, 7), s.random.randint(2, 8)
        shape = _image_shape(s) if large else s.pick(image, image, _small_shape(s))
        first = s.fresh(shape, s.pick("float32", "float32", "uint8"))
    else:
        # A program that dwells on one family reaches longer chains of it.
        favourite = s.pick(*_FAMILIES)
        for family in _FAMILIES:
            s.draft.steps |= {step: weight * (5 if family is favourite else 1) for step, weight in family.STEPS.items()}
        shape = s.pick(_image_shape(s), *_LARGE_SHAPES) if large else _small_shape(s)
        first = s.fresh(shape, s.pick(*DTYPES, *["float32"] * 11, *["float64", "float16"] * 2))
    s.visible.append(first)
    with np.errstate(all="ignore"):
        s.grow(s.random.randint(2, 3 if large or s.draft.steps is _NARROW_STEPS else 5))
        floats = [x for x in s.visible if x.is_float]
        if floats and s.chance(0.3):
            s.hazards.append(control_flow.hazard(s, s.pick(*floats)))
    outputs = _outputs(s)
    seeded = frozenset(name for name in outputs if name == outputs[0] or s.chance(0.7))
    outputs += [x.name for x in s.hazards if s.chance(0.8)]
    s.random.shuffle(outputs)
    settings = _settings(s, large)
    return Program(s.draft.inputs, tuple(s.statements), tuple(outputs), seeded, settings, s.draft.samples).pruned()


def _small_shape(s):
    while True:
        shape = tuple(s.extent() for _ in range(s.pick(1, 2, 2, 3, 3, 4, 4, 4, 5)))
        if math.prod(shape) <= _SMALL // 4:
            return shape


def _image_shape(s):
    while True:
        shape = (s.pick(1, 2, 5, 17), s.extent(), s.random.randint(2, 30), s.random.randint(2, 30))
        if _LARGE // 20 <= math.prod(shape) <= _LARGE // 2:
            return shape


def _outputs(s):
    """The latest values that nothing reads, and at times any other, even an input or a repeat."""
    read = set().union(*(statement.names - set(statement.targets) for statement in s.statements))
    ends = [x.name for x in reversed(s.visible) if x.name not in read or x is s.visible[-1]]
    return ends[:_MAX_OUTPUTS] + [s.pick(*s.visible).name for _ in range(s.pick(0, 0, 1))]


def _settings(s, large):
    ways = (s.pick(*["inference"] * 2, "shared", *["recorded"] * 5, "train_step"),)
    # Large eager operators are compiled one by one, which takes as long again.
    ways += ("eager",) if not large or s.chance(0.15) else ()
    threads = s.pick(1, 2, 2, 3, 4) if large else 1
    is_narrow = s.draft.steps is _NARROW_STEPS
    target, cache_bytes = s.random.randrange(1000 if is_narrow else 12), s.pick(32, 256, 1024) << 10
    on_sequences = s.draft.steps is _SEQUENCE_STEPS
    machine = target, threads, cache_bytes, s.chance(0.7), s.pick(1, 3, 3) if on_sequences else s.pick(0, 1, 2, 3)
    has_weights = any(given.role == "weight" for given in s.draft.inputs.values())
    training = () if on_sequences else ("recorded", "train_step" if has_weights else "recorded")
    varying = (s.pick("inference", *training),)
    return Settings(ways, s.draft.training, *machine, varying, s.random.randrange(1 << 16), is_narrow)
