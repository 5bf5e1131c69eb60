"""The checks that every case of an ONNX operator goes through: values, sizes that vary, dtypes and gradients."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import hybrid
from onnx_helpers import agrees, assert_same, loaded, one_node, run


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


def ints(values):
    return np.array(values, "int64")


def reals(values):
    return np.array(values, "float32")


class Case(NamedTuple):
    kind: str
    inputs: Callable  # from a batch size and a length
    options: dict
    differentiable: tuple = (0,)

    def __str__(self):
        return "-".join([self.kind, *(x for x in self.options.values() if isinstance(x, str))])

    def model(self, dtype="float32"):
        """Every axis that follows from the batch size or the length is left open."""
        pairs = enumerate(zip(self.inputs(2, 6), self.inputs(3, 9), strict=True))
        named = {
            at: {axis: f"axis{at}_{axis}" for axis in range(a.ndim) if a.shape[axis] != b.shape[axis]}
            for at, (a, b) in pairs
            if a is not None
        }
        return one_node(self.kind, self._all(2, 6, dtype), named=named, **self.options)[0]

    def arrays(self, batch, length, dtype="float32"):
        fixed = self.options.get("fixed", ())
        return [x for at, x in enumerate(self._all(batch, length, dtype)) if x is not None and at not in fixed]

    def _all(self, batch, length, dtype):
        keeps = self.options.get("fixed", ()) if self.kind in ("Resize", "Upsample") else ()  # scales are float32
        given = enumerate(self.inputs(batch, length))
        return [x if x is None or x.dtype.kind != "f" or at in keeps else x.astype(dtype) for at, x in given]


def check_values(case, folder, compiles):
    """Against ONNX Runtime. New sizes need no new program, and an empty batch gives empty results."""
    block = agrees(case.model(), folder, case.arrays(2, 6), case.arrays(3, 9), case.arrays(4, 7), atol=1e-4)
    before = len(compiles)
    run(block, case.arrays(5, 11))
    assert len(compiles) == before
    assert not any(x.size for x in run(block, case.arrays(0, 6)))


def check_dtypes(case, folder):
    halves = case.arrays(2, 6, "float16")
    doubles = [x.astype("float64") if x.dtype.kind == "f" else x for x in halves]
    exact = run(loaded(case.model("float64"), folder), doubles)
    assert "float32" not in [x.dtype for x in exact]
    expected = [x.astype("float16") if x.dtype.kind == "f" else x for x in exact]
    assert_same(run(loaded(case.model("float16"), folder), halves), expected, 1e-2, 1e-2)


def check_gradients(case, folder):
    """Against a central difference along one random direction."""
    block, given = loaded(case.model("float64"), folder), case.arrays(2, 6, "float64")
    arrays = [hybrid.nd.array(x, dtype=x.dtype) for x in given]
    for at in case.differentiable:
        arrays[at].attach_grad()
    with hybrid.autograd.record():
        outputs = block(*arrays)
        first = outputs[0] if isinstance(outputs, list) else outputs
    weights = np.random.default_rng(99).standard_normal(first.shape)
    first.backward(hybrid.nd.array(weights, dtype="float64"))
    for at in case.differentiable:
        step = np.random.default_rng(at).standard_normal(given[at].shape) * 1e-7
        up, down = (run(block, [*given[:at], given[at] + x, *given[at + 1 :]])[0] for x in (step, -step))
        np.testing.assert_allclose((arrays[at].grad.asnumpy() * step).sum(), ((up - down) * weights).sum() / 2, 1e-5)
