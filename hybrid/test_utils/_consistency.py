"""Checks that two ways of computing something agree."""

import json
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hybrid import autograd, ndarray
from hybrid.executor import Executor
from hybrid.ndarray.ndarray import NDArray
from hybrid.optimizer import Optimizer
from hybrid.symbol import Symbol
from hybrid.test_utils._comparing import as_numpy, assert_almost_equal, compare_ndarray_tuple
from hybrid.test_utils._random import rand_ndarray
from hybrid_ir import Array


def check_consistency(
    sym: Symbol | Sequence[Symbol],
    ctx_list: Sequence[Mapping[str, Any]],
    scale: float = 1.0,
    grad_req: Any = "write",
    arg_params: Mapping[str, Any] | None = None,
    aux_params: Mapping[str, Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    raise_on_err: bool = True,
    ground_truth: Mapping[str, Any] | None = None,
    equal_nan: bool = False,
    use_uniform: bool = False,
    rand_type: DTypeLike = np.float64,
) -> Mapping[str, Any]:
    """Bind a symbol, or each of several, with each set of `simple_bind` keywords, and run all on the same arrays.

    Outputs and gradients must agree with `ground_truth`, by default those of the most precise, which is returned.
    """
    symbols = [sym] * len(ctx_list) if isinstance(sym, Symbol) else list(sym)
    if len(ctx_list) < 2 or len(symbols) != len(ctx_list):
        raise ValueError("ctx_list needs two entries or more, and a list of symbols needs as many")
    executors = [x.simple_bind(grad_req=grad_req, **options) for x, options in zip(symbols, ctx_list, strict=True)]
    names = symbols[0].list_outputs()

    def draw(shape: Sequence[int]) -> Array:
        drawn = np.random.uniform(-0.92, 0.92, shape) if use_uniform else np.random.normal(size=shape)
        return (drawn * scale).astype(rand_type)

    args = {name: draw(x.shape) for name, x in executors[0].arg_dict.items()} | dict(arg_params or {})
    for executor in executors:
        for name, target in executor.arg_dict.items():
            target[:] = as_numpy(args[name]).astype(target.dtype)
        for name, target in executor.aux_dict.items():
            target[:] = (aux_params or {}).get(name, 0)

    def outputs(executor: Executor, is_train: bool) -> dict[str, NDArray]:
        return {name: x.copy() for name, x in zip(names, executor.forward(is_train), strict=True)}

    def compare(results: list[dict[str, NDArray]], phase: str) -> Mapping[str, Any]:
        truth = ground_truth or max(results, key=lambda found: np.dtype(found[names[0]].dtype).itemsize)
        for number, found in enumerate(results):
            for name in filter(truth.__contains__, found):
                labels = f"{name} of entry {number} in {phase}", "the ground truth"
                try:
                    assert_almost_equal(found[name], truth[name], rtol, atol, labels, equal_nan)
                except AssertionError:
                    if raise_on_err:
                        raise
                    traceback.print_exc()
        return truth

    results = [outputs(executor, False) for executor in executors]
    truth = compare(results, "prediction")
    if grad_req == "null":
        return truth
    # Every dtype holds these exactly.
    seeds = [draw(x.shape).astype(np.float16) for x in results[0].values()]
    results = [outputs(executor, True) for executor in executors]
    for executor, found in zip(executors, results, strict=True):
        executor.backward([ndarray.array(seed, dtype=x.dtype) for seed, x in zip(seeds, found.values(), strict=True)])
        found |= {name: grad for name, grad in executor.grad_dict.items() if grad is not None}
    return compare(results, "training")


def check_gluon_hybridize_consistency(
    net_builder: Callable[[], Any],
    data_l: Sequence[NDArray],
    numpy_func: Callable[..., Any] | None = None,
    test_grad: bool = True,
    rtol: float = 1e-4,
    atol: float = 1e-4,
) -> None:
    """A block must give the same output and input gradients hybridized as eagerly, and the output of `numpy_func`."""
    net, results = net_builder(), []
    net.initialize()
    for is_hybridized in False, True:
        net.hybridize(is_hybridized)
        inputs = [x.copy() for x in data_l]
        for x in inputs if test_grad else ():
            x.attach_grad()
        with autograd.record(train_mode=test_grad):
            output = net(*inputs)
        if test_grad:
            output.backward()
        results.append((output, *(x.grad for x in inputs if test_grad)))
    compare_ndarray_tuple(results[0], results[1], rtol, atol)
    if numpy_func:
        assert_almost_equal(results[0][0], numpy_func(*map(as_numpy, data_l)), rtol, atol)


def compare_optimizer(
    opt1: Optimizer,
    opt2: Optimizer,
    shape: Any,
    dtype: DTypeLike,
    w_stype: str = "default",
    g_stype: str = "default",
    rtol: float = 1e-4,
    atol: float = 1e-5,
    compare_states: bool = True,
    ntensors: int = 1,
) -> None:
    """One step of each on a random weight must agree. `opt1` gets dense arrays. `shape` may list `ntensors` shapes."""
    shapes = shape if isinstance(shape[0], Sequence) else [shape] * ntensors
    for index, each in enumerate(shapes):
        weight, grad = rand_ndarray(each, w_stype, 1, dtype), rand_ndarray(each, g_stype, dtype=dtype)
        dense = weight.tostype("default").copy(), grad.tostype("default").copy()
        states = []
        for optimizer, arrays in (opt1, dense), (opt2, (weight, grad)):
            states.append(optimizer.create_state_multi_precision(index, arrays[0]))
            optimizer.update_multi_precision(index, *arrays, states[-1])
        if compare_states:
            compare_ndarray_tuple(states[0], states[1], rtol, atol)
        assert_almost_equal(dense[0], weight, rtol, atol)


def same_symbol_structure(sym1: Symbol, sym2: Symbol) -> bool:
    """Whether both have the same operators in the same order, whatever their names and attributes."""
    first, second = ([node["op"] for node in json.loads(x.tojson())["nodes"]] for x in (sym1, sym2))
    return first == second
