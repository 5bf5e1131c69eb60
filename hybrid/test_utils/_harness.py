"""What tests and scripts set up around themselves: contexts, retries, variables and streams."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ParamSpec, TypeVar

import numpy as np

from hybrid._base.context import _resolve, _scopes
from hybrid.context import Context, current_context, num_gpus
from hybrid.io import DataBatch, DataIter

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def default_context() -> Context:
    """The current context."""
    return current_context()


def set_default_context(ctx: Context) -> None:
    """Make `ctx` this thread's current context, until the `with` block of a context that this is in ends."""
    _resolve(ctx)  # which refuses a GPU
    _scopes.stack[-1] = ctx


def default_dtype() -> type[np.float32]:
    """The type of a new array."""
    return np.float32


def list_gpus() -> range:
    """The numbers of the GPUs."""
    return range(num_gpus())


def assert_exception(f: Callable[..., object], exception_type: type[BaseException], *args: Any, **kwargs: Any) -> None:
    """Raise AssertionError unless the call raises `exception_type`."""
    try:
        f(*args, **kwargs)
    except exception_type:
        return
    raise AssertionError(f"{f} did not raise {exception_type.__name__}")


def retry(n: int) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """A decorator that gives a test `n` tries to end without an AssertionError."""
    if n < 1:
        raise ValueError(f"n must be at least 1, not {n}")

    def decorate(test: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(test)
        def tried(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            for _ in range(n - 1):
                with contextlib.suppress(AssertionError):
                    return test(*args, **kwargs)
            return test(*args, **kwargs)

        return tried

    return decorate


def _set_variables(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextlib.contextmanager
def environment(*args: Any) -> Iterator[None]:
    """Set environment variables in a block or a function: a name and a value, or a dict of them. None unsets one."""
    if len(args) != 2 and not (len(args) == 1 and isinstance(args[0], Mapping)):
        raise TypeError("environment takes a name and a value, or a dict of them")
    variables = args[0] if len(args) == 1 else {args[0]: args[1]}
    before = {name: os.environ.get(name) for name in variables}
    try:
        _set_variables(variables)
        yield
    finally:
        _set_variables(before)


@contextlib.contextmanager
def discard_stderr() -> Iterator[None]:
    """Drop what the process writes to its standard error, from native code too."""
    descriptor = 2
    sys.stderr.flush()
    with open(os.devnull, "w") as nowhere, os.fdopen(os.dup(descriptor), "w") as original:
        os.dup2(nowhere.fileno(), descriptor)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(original.fileno(), descriptor)


class DummyIter(DataIter):
    """The first batch of `real_iter` for ever, to time a model without its data."""

    def __init__(self, real_iter: Any) -> None:
        super().__init__(real_iter.batch_size)
        self.real_iter = real_iter
        self.provide_data, self.provide_label = real_iter.provide_data, real_iter.provide_label
        self.the_batch: DataBatch = next(real_iter)

    def next(self) -> DataBatch:
        return self.the_batch
