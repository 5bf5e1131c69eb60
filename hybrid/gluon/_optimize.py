"""`hybrid.optimize`: a copy of a block that computes in a lower precision."""

import contextlib
import copy
import numbers
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from hybrid import autograd, symbol
from hybrid._base.errors import printable
from hybrid._graph.nodes import flatten, unflatten, variables
from hybrid._graph.origin import user_stacklevel
from hybrid._jit.cache import Cache
from hybrid._precision.forms import BITS, Form
from hybrid._precision.probes import InputProbe
from hybrid._precision.report import LayerReport, PrecisionReport
from hybrid.base import MXNetError
from hybrid.gluon import _narrowing
from hybrid.gluon._calibration import Calibration
from hybrid.gluon._choosing import Choices
from hybrid.gluon._parameter import DeferredInitializationError, Parameter
from hybrid.gluon._survey import EXCLUDED, Survey, matrices_of, parameters_of
from hybrid.gluon.block import Block, HybridBlock, SymbolBlock
from hybrid.gluon.parameter import ParameterDict
from hybrid.ndarray.ndarray import NDArray
from hybrid.symbol.symbol import Symbol

AnyBlock = TypeVar("AnyBlock", bound=Block)


def optimize(
    block: AnyBlock,
    precision: str,
    calibration: Iterable[Any] | None = None,
    max_error: float | None = None,
    *,
    exclude: Iterable[str] = (),
) -> AnyBlock:
    """A hybridized copy of `block` whose layers run in "bfloat16", "int8", "int4" or "float32". `block` stays as it is.

    In bfloat16 it trains, on float32 master weights. In int8 and int4 its weights are codes, and frozen.

    `calibration` is an iterable of typical inputs: arrays, or tuples or dicts of them. Without it, each layer finds the
    range of its input as it runs. With it, convolutions get fixed ranges, which is faster, and the errors of each layer
    and of the output are printed, and kept as the copy's `precision_report`. Each is the root mean square of the
    difference from float32, over that of float32's values. `max_error` keeps the worst layers in a higher precision
    until the output's error is at most that.

    `exclude` names blocks, weights or nodes to leave in float32.
    """
    result = optimized(block, precision, calibration, max_error, exclude)
    report = result.precision_report
    assert report
    if calibration is not None:
        print(report)
    elif kept := tuple(x for x in report.layers if x.note not in ("", EXCLUDED) and x.precision.startswith("float")):
        print(PrecisionReport(precision, kept))
    return result


def optimized(block: AnyBlock, precision: str, calibration: Any, max_error: Any, exclude: Iterable[str]) -> AnyBlock:
    """The same, without printing."""
    _check_arguments(block, precision, calibration, max_error)
    with autograd.pause():
        result = _borrowing_copy(block)
        borrowed = {parameter: parameter._data for parameter in parameters_of(result)}
        _widen(result, precision)
        result._hybridize_around(set(matrices_of(result)))
        if isinstance(result, HybridBlock):
            result._active = True
        with _without_hooks(result):
            survey = Survey(result, block, precision, exclude)
            # A forward pass may write to the others.
            _stop_borrowing({x: data for x, data in borrowed.items() if x not in survey.layers.kinds})
            data = None if calibration is None else Calibration(result, calibration)
            result.precision_report = _narrow(result, block, survey, precision, data, max_error)
        _stop_borrowing(borrowed)
    return result


def optimized_symbol(
    graph: Symbol, arrays: Mapping[str, NDArray], input_names: Sequence[str], precision: str, **options: Any
) -> tuple[Symbol, dict[str, NDArray], PrecisionReport]:
    """A graph that says which of its weights are narrow, and the arrays for its variables.

    `arrays` are its arguments and auxiliary states, and `options` those of `optimize`. Calibration data give the
    inputs, in the order of their names. Without any, the graph may have further variables that have no array.
    """
    parameters = ParameterDict()
    for name in arrays.keys() & {node.name for node in variables(graph._heads)} - set(input_names):
        parameters.get(name, grad_req="null", shape=arrays[name].shape, dtype=arrays[name].dtype)
        parameters[name]._adopt(arrays[name].detach())
    block = SymbolBlock(graph, [symbol.var(name) for name in input_names], parameters)
    options = {"calibration": None, "max_error": None, "exclude": (), **options}
    result = optimized(block, precision, **options)
    heads = _narrowing.with_narrow_weights(result._graph._heads, result.params._params)
    narrow = {name: parameter.data() for name, parameter in result.collect_params().items() if parameter._data}
    assert result.precision_report
    return Symbol(unflatten(flatten(heads))), narrow, result.precision_report  # whose variables have no owners


def _check_arguments(block: object, precision: object, calibration: object, max_error: object) -> None:
    if not isinstance(block, Block):
        raise TypeError(f"optimize takes a Block, not {type(block).__name__}; a SymbolBlock can wrap a Symbol")
    if not isinstance(precision, str) or precision not in BITS:
        raise ValueError(f"precision must be one of {', '.join(map(repr, BITS))}, not {precision!r:.100}")
    if max_error is None:
        return
    if isinstance(max_error, bool) or not isinstance(max_error, numbers.Real) or not float(max_error) >= 0:
        raise ValueError(f"max_error must be a number that is at least 0, such as 0.01, not {max_error!r:.100}")
    if calibration is None:
        raise ValueError("max_error needs calibration data, on which the error is measured")


def _borrowing_copy(block: AnyBlock) -> AnyBlock:
    """A deep copy that has never been called, and has no gradients. Its arrays are still the original's, read-only.

    Of several contexts it keeps the first.
    """
    memo: dict[int, Any] = {id(x._cache): Cache() for x in block._descendants() if isinstance(x, HybridBlock)}
    for parameter in parameters_of(block):
        if parameter._data:
            memo[id(parameter._data)] = [_read_only(parameter._merged())]
        if parameter._grad:
            memo[id(parameter._grad)] = None
    result = copy.deepcopy(block, memo)
    for parameter in parameters_of(result):
        if parameter._deferred_init:
            parameter.reset_ctx(parameter.list_ctx()[0])
    return result


def _read_only(array: NDArray) -> NDArray:
    view = array._data.view()
    view.flags.writeable = False
    return array._beside(view, array._storage)


def _stop_borrowing(borrowed: Mapping[Parameter, list[NDArray] | None]) -> None:
    for parameter, data in borrowed.items():
        if data and parameter._data is data:
            parameter._adopt(data[0].copy(), notify=False)


def _widen(block: Block, precision: str) -> None:
    """Undo an earlier `optimize`. What quantizing has lost cannot be had back, so only float32 may follow that."""
    for inner in block._descendants():
        vars(inner).pop("precision_report", None)
        if isinstance(inner, SymbolBlock) and (names := _narrowing.narrow_variables(inner._graph._heads)):
            raise MXNetError(
                f"the graph of {inner._label} is optimized already, as {printable(min(names))} shows; "
                "optimize the float32 model"
            )
    for parameter in parameters_of(block):
        if parameter._parts and precision != "float32":
            raise MXNetError(f"{parameter._label} is {parameter._precision} already; optimize the float32 block")
        values = parameter._reduce() if parameter._parts else None
        _narrowing.install({parameter: Form("float32")})
        if values is not None:
            parameter._adopt(values, notify=False)


@contextlib.contextmanager
def _without_hooks(block: Block) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for inner in block._descendants():
            hooks = {name: getattr(inner, name) for name in ("_forward_hooks", "_forward_pre_hooks")}
            stack.callback(vars(inner).update, hooks)
            vars(inner).update({name: {} for name in hooks})
        yield


def _narrow(
    block: Block, original: Block, survey: Survey, precision: str, data: Calibration | None, max_error: float | None
) -> PrecisionReport:
    """Narrow the weights of `block`, which `survey` describes."""
    in_integers, probe = precision in ("int8", "int4"), None
    if in_integers or data:
        _require_values(x for x in survey.weights if x in survey.layers.kinds and not survey.is_excluded(x))
    if data:
        probe = InputProbe(survey.layers, lambda weight: in_integers and not survey.is_excluded(weight))
        waiting = [weight for weight in survey.weights if not weight._data]
        data.observe(probe)
        _require_values((weight for weight in waiting if weight._data), had_them=False)
    survey.require_known_names()
    if foreign := [x for x in parameters_of(original) if x in survey.layers.kinds]:
        raise MXNetError(
            f"a copy of {block._label} still reads the original's {foreign[0]._label}, as through a lambda that names "
            "the block; call the layer from a method, by way of self"
        )
    notes = {weight: "" if precision == "float32" else survey.obstacle(weight) for weight in survey.weights}
    chosen = [] if precision == "float32" else [weight for weight, note in notes.items() if not note]
    if not chosen and precision != "float32" and EXCLUDED not in notes.values():
        reasons = "".join(f"\n  {weight._label}: {note}" for weight, note in list(notes.items())[:10])
        raise MXNetError(f"{block._label} has no layer that can run in {precision}{reasons}")

    if in_integers and not data and 2 * sum("convolution" in survey.layers.kinds[x] for x in chosen) > len(chosen):
        warnings.warn(
            f"{block._label} is mostly convolutions, which in int8 may lose much accuracy without calibration data",
            stacklevel=user_stacklevel(),
        )

    choices, error = Choices(survey, chosen, precision, probe), None
    if data and chosen:
        choices.measure_layers(data, with_higher_forms=max_error is not None)
    if data and max_error is not None:
        error = choices.meet(float(max_error), data)
    else:
        choices.install()
        error = data.output_error() if data else None

    def row(weight: Parameter) -> LayerReport:
        if (rung := choices.rungs.get(weight)) is None:
            return LayerReport(weight.name, np.dtype(weight.dtype).name, None, notes[weight])
        note = survey.obstacle_to_int4(weight) if precision == "int4" else ""
        if rung:
            first = choices.error_of(weight, 0)
            note = "raised for max_error" + ("" if first is None else f"; its error was {first:.2e}")
        elif data and choices.error_of(weight, 0) is None:
            note = "not measured, as the batches that were tried did not reach it"
        return LayerReport(weight.name, weight._precision, choices.error_of(weight, rung), note)

    return PrecisionReport(precision, tuple(map(row, survey.weights)), error, len(data.kept) if data else 0)


def _require_values(weights: Iterable[Parameter], had_them: bool = True) -> None:
    """A copy that initialized itself would have other weights than the original gets later."""
    for weight in weights:
        if not (weight._data and had_them):
            raise DeferredInitializationError(
                f"the parameter {weight._label} has no values yet; load them, or initialize the block and call it "
                "once, before optimizing it. If it is never used, name it in exclude"
            )
