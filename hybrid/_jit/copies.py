"""One program for parameters that have a copy on each of several contexts."""

import functools
from collections.abc import Collection, Sequence

from hybrid._array.ndarray import NDArray
from hybrid._array.program import Program
from hybrid._base.context import Context, current_context
from hybrid._jit.cache import FlatCall
from hybrid._jit.owners import Weight


def with_parameters(program: Program[NDArray], parameters: Collection[Weight]) -> FlatCall:
    """A function of the other inputs, which takes the copies on the context of the first."""

    @functools.cache
    def on(context: Context | None) -> FlatCall:
        return program.with_weights([parameter._on(context, parameter._copies()) for parameter in parameters])

    def call(inputs: Sequence[NDArray], sizes: Sequence[int]) -> list[NDArray]:
        return on(inputs[0]._context if inputs else current_context())(inputs, sizes)

    def call_asking(inputs: Sequence[NDArray], sizes: Sequence[int] = ()) -> list[NDArray]:
        context = inputs[0]._context if inputs else current_context()
        weights = [x.data(context) if x._computes_data else x._on(context, x._copies()) for x in parameters]
        return program([*inputs, *weights], sizes)

    if any(parameter._computes_data for parameter in parameters):
        return call_asking
    return call if any(len(parameter._copies()) > 1 for parameter in parameters) else on(None)
