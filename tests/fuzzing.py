"""What the fuzz tests share. `FUZZ_SCALE=50 pytest tests/fuzz` tries fifty times as many files."""

import contextlib
import copy
import os
import signal
import struct
import tracemalloc

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

import hybrid as mx

CPU_SECONDS = 20
MEGABYTES = 64


def seeded(examples):
    return settings(
        max_examples=examples * int(os.environ.get("FUZZ_SCALE", 1)),
        derandomize=True,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
    )


def _stop(*_):
    raise AssertionError(f"the reader used more than {CPU_SECONDS} s of CPU")


@contextlib.contextmanager
def result_or_refusal(naming="", megabytes=MEGABYTES):
    """The block ends, or raises an MXNetError that holds `naming` and no control code, in bounded time and memory."""
    previous = signal.signal(signal.SIGVTALRM, _stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    tracemalloc.start()
    try:
        yield
    except mx.MXNetError as error:
        assert naming in str(error) and str(error).replace("\n", " ").isprintable(), repr(error)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert peak < megabytes << 20


_EDGES = [0, 1, 2, 3, 12, -1, -2, 2**16, 2**29, 2**31 - 1]
_NUMBERS = [struct.pack(layout, number) for layout in ("<i", ">i", "<q") for number in _EDGES]
_PATCHES = st.binary(max_size=4) | st.sampled_from([*_NUMBERS, struct.pack("<q", 2**62)])


@st.composite
def damaged(draw, content):
    """`content` with bytes overwritten, put in or taken out, and at times cut short."""
    chance, content = draw(st.randoms(use_true_random=True)), bytearray(content)
    for patch in draw(st.lists(_PATCHES, min_size=1, max_size=3)):
        at = chance.randrange(len(content) + 1)
        at -= at % chance.choice([1, 4, 4])
        content[at : at + (len(patch) if chance.random() < 0.8 else chance.randrange(9))] = patch
    return bytes(content if chance.random() < 0.9 else content[: chance.randrange(len(content) + 1)])


def _places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from _places(item)


def json_values(words):
    """Small JSON values, whose strings are mostly `words`."""
    words = st.sampled_from([*words, "\x1b[2J", "\ud800"])
    return words | st.recursive(
        st.none() | st.booleans() | st.integers(-2, 12) | st.integers() | st.floats() | st.text(max_size=4) | words,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=2),
        max_leaves=4,
    )


@st.composite
def edited(draw, document, values):
    """A JSON document with one or two parts removed, or replaced by one of `values` or by another part."""
    chance, document = draw(st.randoms(use_true_random=True)), copy.deepcopy(document)
    for value in draw(st.lists(values, min_size=1, max_size=2)):
        places = list(_places(document))
        (container, key), (other, other_key), kind = chance.choice(places), chance.choice(places), chance.random()
        if kind < 0.1:
            del container[key]
        else:
            container[key] = copy.deepcopy(other[other_key]) if kind < 0.3 else value
    return document
