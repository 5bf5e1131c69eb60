"""Checks generated code against the interpreter, on buffers that end and begin at unreadable pages."""

import ctypes
import mmap

import numpy as np

import hybrid_ir as ir
from hybrid_codegen.compiled import Compiled, CompiledJoint

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def fenced(array, at_end=True):
    """A copy that touches a guard page, so that a kernel that strays by one element crashes."""
    pages = -(-array.nbytes // mmap.PAGESIZE) + 2
    block = np.frombuffer(mmap.mmap(-1, pages * mmap.PAGESIZE), "uint8")
    for page in 0, pages - 1:
        assert _mprotect(block.ctypes.data + page * mmap.PAGESIZE, mmap.PAGESIZE, 0) == 0
    start = (pages - 1) * mmap.PAGESIZE - array.nbytes if at_end else mmap.PAGESIZE
    copy = block[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def window(size, stride=1, dilation=1, pad=0, high=None):
    each = lambda value: value if isinstance(value, tuple) else (value,) * len(size)  # noqa: E731
    return ir.Window(size, each(stride), each(dilation), each(pad), each(pad if high is None else high))


def recurrence(reverse):
    """A loop whose two states swap places."""

    def function(xs, start, w):
        def step(state, items):
            new = ir.tanh(state[0] @ w.mT * 0.2 + items[0] + state[1][::-1])
            return [new, state[0]], [new.sum(1), state[1]]

        final, stacked = ir.scan(step, [start, start * 2], [xs], xs.shape[0], reverse)
        return final + stacked

    return function


def trace(function, arrays):
    inputs = [ir.placeholder(array.shape, array.dtype) for array in arrays]
    outputs = function(*inputs)
    return ir.Graph(inputs, [outputs] if isinstance(outputs, ir.Tensor) else outputs)


def assert_same(got, wanted, tolerance=None):
    assert len(got) == len(wanted)
    for ours, reference in zip(got, wanted, strict=True):
        assert (ours.shape, ours.dtype) == (reference.shape, reference.dtype)
        if ours.dtype.kind != "f" or tolerance == 0:
            np.testing.assert_array_equal(ours, reference)
            continue
        limit = tolerance or {2: 4e-3, 4: 2e-5, 8: 1e-12}[ours.dtype.itemsize]
        scale = np.abs(reference[np.isfinite(reference)]).max(initial=1e-3)
        np.testing.assert_allclose(ours, reference, rtol=limit, atol=limit * scale)


def check(function, *arrays, weights=0, gradients=True, tolerance=None):
    graph = trace(function, arrays)
    compiled, wanted = Compiled(graph, weights), ir.Interpreted(graph)(arrays)
    for at_end in True, False:
        assert_same(compiled([fenced(array, at_end) for array in arrays]), wanted, tolerance)
    floats = [position for position, array in enumerate(arrays) if array.dtype.kind == "f"]
    if gradients and floats:
        joint = ir.differentiate(graph, floats)
        seeds = [fenced(normal(*output.shape, dtype=output.dtype)) for output in wanted]
        results = []
        for runner in CompiledJoint(joint), ir.InterpretedJoint(joint):
            inputs = [fenced(array) for array in arrays]
            outputs, saved = runner.forward(inputs)
            into = [fenced(np.full_like(arrays[position], np.nan)) for position in floats]
            grads = runner.backward(saved, inputs, outputs, seeds, into)
            results.append(outputs + [np.zeros_like(x) if g is None else g for g, x in zip(grads, into, strict=True)])
        assert_same(*results, tolerance)
    return compiled


def check_sizes(function, shapes, hints, calls, weights=0, gradients=True, tolerance=None, dtype="float32"):
    """As `check`, from one compile. `shapes` may hold names, and `calls` their values in the order of `hints`."""
    sizes = ir.Sizes(ir.Size(name, hint, hint) for name, hint in hints.items())

    def build():
        inputs = [ir.placeholder([sizes[n] if n in hints else n for n in shape], dtype) for shape in shapes]
        outputs = function(*inputs)
        return ir.Graph(inputs, [outputs] if isinstance(outputs, ir.Tensor) else outputs)

    graph = sizes.settle(build)
    compiled = Compiled(graph, weights)
    joint = gradients and ir.differentiate(graph, range(len(shapes)))
    runners = (CompiledJoint(joint), ir.InterpretedJoint(joint)) if joint else ()
    for values in calls:
        values = values if isinstance(values, tuple) else (values,)
        given = dict(zip(hints, values, strict=True))
        arrays = [normal(*(given.get(n, n) for n in shape), dtype=dtype) for shape in shapes]
        wanted = ir.Interpreted(trace(function, arrays))(arrays)
        for at_end in True, False:
            inputs, into = ([fenced(x, at_end) for x in side] for side in (arrays, map(np.ones_like, wanted)))
            edge = len(inputs) - weights
            assert_same(compiled.bind(inputs[edge:])(inputs[:edge], values, None, into), wanted, tolerance)
        seeds, results = [fenced(normal(*output.shape, dtype=output.dtype)) for output in wanted], []
        for runner in runners:
            inputs, into = ([fenced(x) for x in side] for side in (arrays, (np.full_like(x, np.nan) for x in arrays)))
            outputs, saved = runner.forward(inputs, values)
            grads = runner.backward(saved, inputs, outputs, seeds, into, values)
            results.append(outputs + [np.zeros_like(x) if g is None else g for g, x in zip(grads, into, strict=True)])
        if results:
            assert_same(*results, tolerance)
    return compiled
