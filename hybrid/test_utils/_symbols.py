"""Checks of a symbol's outputs and gradients. Arrays come as a dict by name, or as a list in the symbol's order."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hybrid import ndarray
from hybrid._base.sampling import one_of
from hybrid.context import Context, current_context
from hybrid.executor import Executor
from hybrid.ndarray.ndarray import NDArray
from hybrid.symbol import Symbol
from hybrid.test_utils._comparing import assert_almost_equal
from hybrid_ir import Array

Given = Mapping[str, Any] | Sequence[Any]
# The whole width of a central difference.
_STEPS = {"float16": 2**-6, "float32": 2**-9, "float64": 2**-14}


def _by_name(names: Sequence[str], given: Given | str | None, what: str) -> dict[str, Any]:
    """A string holds for every name."""
    if isinstance(given, str):
        return dict.fromkeys(names, given)
    if isinstance(given, Mapping):
        if unknown := set(given) - set(names):
            raise ValueError(f"{what} has {sorted(unknown)}, which are not among {list(names)}")
        return dict(given)
    if given is not None and len(given) > len(names):
        raise ValueError(f"{what} has {len(given)} entries for {list(names)}")
    return {} if given is None else dict(zip(names, given, strict=False))


def _array(value: Any, ctx: Context | None, dtype: Any) -> NDArray:
    if isinstance(value, NDArray):
        return value.as_nd_ndarray().copy() if value.stype == "default" else value.copy()
    return ndarray.array(value, ctx, np.asarray(value).dtype if dtype == "asnumpy" else dtype)


def _arrays(
    names: Sequence[str], given: Given | None, what: str, ctx: Context | None, dtype: Any
) -> dict[str, NDArray]:
    return {name: _array(value, ctx, dtype) for name, value in _by_name(names, given, what).items()}


def _bind(
    sym: Symbol,
    location: Given,
    aux_states: Given | None,
    ctx: Context | None,
    dtype: Any,
    grad_req: Given | str = "null",
    grad_stypes: Given | str | None = None,
) -> Executor:
    """Dense gradients start at random values, which a backward pass must replace or add to."""
    ctx, names = ctx or current_context(), sym.list_arguments()
    args = _arrays(names, location, "location", ctx, dtype)
    if missing := [name for name in names if name not in args]:
        raise ValueError(f"location lacks {', '.join(missing)}")
    aux = _arrays(sym.list_auxiliary_states(), aux_states, "aux_states", ctx, dtype)
    requests = dict.fromkeys(names, "null") | _by_name(names, grad_req, "grad_req")
    stypes, grads = _by_name(names, grad_stypes, "grad_stypes"), {}
    for name, x in args.items():
        if requests[name] != "null":
            is_dense = (stype := stypes.get(name) or "default") == "default"
            grads[name] = ndarray.array(np.random.normal(0, is_dense, x.shape), ctx, x.dtype).tostype(stype)
    executor: Executor = sym.bind(ctx, args, grads or None, requests, aux)
    return executor


def simple_forward(sym: Symbol, ctx: Context | None = None, is_train: bool = False, **inputs: Any) -> Any:
    """The symbol's output in NumPy, or a list of them."""
    outputs = [x.asnumpy() for x in _bind(sym, inputs, None, ctx, np.float32).forward(is_train)]
    return outputs[0] if len(outputs) == 1 else outputs


def _differences(
    executor: Executor, names: Sequence[str], weights: Sequence[Any], eps: float, is_train: bool
) -> dict[str, Array]:
    """The slopes of the sum of the first outputs, each times its weights. Every run starts from the same states."""
    states = {name: x.copy() for name, x in executor.aux_dict.items()}

    def measure(name: str, values: Array) -> float:
        target = executor.arg_dict[name]
        ndarray.array(values, dtype=target.dtype).tostype(target.stype).copyto(target)
        outputs = executor.forward(is_train)
        total = sum(
            (x.asnumpy().astype(np.float64) * weight).sum() for x, weight in zip(outputs, weights, strict=False)
        )
        for key, state in states.items():
            state.copyto(executor.aux_dict[key])
        return float(total)

    slopes = {}
    for name in names:
        values = executor.arg_dict[name].asnumpy()
        slopes[name] = np.zeros(values.shape)
        if values.dtype.kind != "f":
            continue
        for place in np.ndindex(values.shape):
            above, below = values.copy(), values.copy()
            above[place] += eps / 2
            below[place] -= eps / 2
            if above[place] == below[place]:
                raise ValueError(f"a step of {eps} is lost in {name}{list(place)}, which is {values[place]}")
            slopes[name][place] = (measure(name, above) - measure(name, below)) / float(above[place] - below[place])
        measure(name, values)
    return slopes


def numeric_grad(
    executor: Executor,
    location: Given,
    aux_states: Given | None = None,
    eps: float = 1e-4,
    use_forward_train: bool = True,
    dtype: DTypeLike = np.float32,
) -> dict[str, Array]:
    """The gradient of the sum of the first output at `location`, by central differences of width `eps`."""
    location = _by_name(list(executor.arg_dict), location, "location")
    for name, value in location.items():
        executor.arg_dict[name][:] = value
    for name, value in _by_name(list(executor.aux_dict), aux_states, "aux_states").items():
        executor.aux_dict[name][:] = value
    slopes = _differences(executor, list(location), [1], eps, use_forward_train)
    return {name: slope.astype(dtype) for name, slope in slopes.items()}


def check_numeric_gradient(
    sym: Symbol,
    location: Given,
    aux_states: Given | None = None,
    numeric_eps: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    grad_nodes: Given | None = None,
    use_forward_train: bool = True,
    ctx: Context | None = None,
    grad_stype_dict: Mapping[str, str] | None = None,
    dtype: DTypeLike = np.float32,
) -> None:
    """Compare the gradient of a random weighting of the outputs with central differences.

    `grad_nodes` lists the arguments to check, by default all, or gives each one's `grad_req`.
    """
    names = sym.list_arguments() if grad_nodes is None else grad_nodes
    requests = dict(names) if isinstance(names, Mapping) else dict.fromkeys(names, "write")
    executor = _bind(sym, location, aux_states, ctx, dtype, requests, grad_stype_dict)
    weights = [np.random.uniform(0.1, 1.1, x.shape).astype(x.dtype) for x in executor.forward(False)]
    checked = [name for name, request in requests.items() if request != "null"]
    slopes = _differences(executor, checked, weights, numeric_eps or _STEPS[np.dtype(dtype).name], use_forward_train)
    _check_backward(executor, requests, [_array(x, ctx, "asnumpy") for x in weights], slopes, rtol, atol, "NUMERICAL")


def _check_backward(
    executor: Executor,
    requests: Mapping[str, str],
    out_grads: list[NDArray] | None,
    expected: Mapping[str, Any],
    rtol: float | None,
    atol: float | None,
    label: str,
    equal_nan: bool = False,
) -> dict[str, NDArray]:
    grads = {name: grad for name, grad in executor.grad_dict.items() if grad is not None}
    before = {name: grad.asnumpy() for name, grad in grads.items()}
    executor.forward(True)
    executor.backward(out_grads)
    for name, wanted in expected.items():
        if name in grads:
            found = grads[name].asnumpy() - before[name] if requests[name] == "add" else grads[name].asnumpy()
            assert_almost_equal(found, wanted, rtol, atol, (f"BACKWARD_{name}", f"{label}_{name}"), equal_nan)
    return grads


def check_symbolic_forward(
    sym: Symbol,
    location: Given,
    expected: Given,
    rtol: float | None = None,
    atol: float | None = None,
    aux_states: Given | None = None,
    ctx: Context | None = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> list[NDArray]:
    """Compare the outputs with `expected`, and return them. With the `dtype` "asnumpy", inputs keep their own."""
    executor = _bind(sym, location, aux_states, ctx, dtype)
    outputs = list(executor.forward(False))
    named = dict(zip(sym.list_outputs(), outputs, strict=True))
    for name, wanted in _by_name(sym.list_outputs(), expected, "expected").items():
        assert_almost_equal(named[name], wanted, rtol, atol, (f"FORWARD_{name}", f"EXPECTED_{name}"), equal_nan)
    return outputs


def check_symbolic_backward(
    sym: Symbol,
    location: Given,
    out_grads: Given | None,
    expected: Given,
    rtol: float | None = None,
    atol: float | None = None,
    aux_states: Given | None = None,
    grad_req: Given | str = "write",
    ctx: Context | None = None,
    grad_stypes: Given | str | None = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> dict[str, NDArray]:
    """Compare the gradients with `expected`, given those of the outputs, and return them by name."""
    names = sym.list_arguments()
    requests = _by_name(names, grad_req, "grad_req")
    executor = _bind(sym, location, aux_states, ctx, dtype, requests, grad_stypes)
    if isinstance(out_grads, Mapping):
        out_grads = [out_grads[name] for name in sym.list_outputs()]
    elif isinstance(out_grads, NDArray):
        out_grads = [out_grads]
    seeds = None if out_grads is None else [_array(x, ctx, dtype) for x in out_grads]
    wanted = _by_name(names, expected, "expected")
    return _check_backward(executor, requests, seeds, wanted, rtol, atol, "EXPECTED", equal_nan)


def check_speed(
    sym: Symbol,
    location: Mapping[str, Any] | None = None,
    ctx: Context | None = None,
    N: int = 20,
    grad_req: str | None = None,
    typ: str = "whole",
    **kwargs: Any,
) -> float:
    """The mean seconds of `N` runs, "forward" or "whole", at `location` or on random arrays of the given shapes."""
    one_of(("whole", "forward"), "typ", typ)
    shapes = {name: x.shape for name, x in (location or {}).items()}
    executor = sym.simple_bind(ctx or current_context(), grad_req=grad_req or "write", **shapes, **kwargs)
    for name, target in executor.arg_dict.items():
        target[:] = location[name] if location and name in location else np.random.normal(size=target.shape)

    def run() -> None:
        outputs = executor.forward(typ == "whole")
        if typ == "whole":
            executor.backward(outputs)

    run()  # which compiles
    start = time.perf_counter()
    for _ in range(N):
        run()
    return (time.perf_counter() - start) / N
