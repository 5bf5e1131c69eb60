"""A pause of the garbage collector leaves it as the program had it."""

import gc
import os

import pytest

from hybrid_ir import collector


def test_only_the_outermost_pause_resumes_even_after_an_error():
    with pytest.raises(KeyError), collector.paused():
        with collector.paused():
            pass
        assert not gc.isenabled()
        raise KeyError
    assert gc.isenabled()


def test_a_collector_that_the_program_switched_off_stays_off():
    gc.disable()
    try:
        with collector.paused():
            pass
        assert not gc.isenabled()
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_during_a_pause_collects():
    with collector.paused():
        if not (child := os.fork()):
            os._exit(0 if gc.isenabled() else 1)
    assert os.waitpid(child, 0)[1] == 0
