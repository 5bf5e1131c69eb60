"""Loops and branches over subgraphs, with the attributes that MXNet writes for them."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import hybrid_ir as ir
from hybrid._ops.attributes import Count, Ints, Range
from hybrid._ops.loops import branch, either, loop, truth
from hybrid._ops.registry import Attrs, OpContext, ShapeRule, operator
from hybrid._ops.shape_rules import Found, Known
from hybrid_ir import Tensor

Natural = Annotated[int, Range(0)]
Places = Annotated[Ints, Range(0)]
Outputs = Annotated[int, Range(1, 100_000)]


def _check_bodies(subgraphs: Sequence[Any], places: Sequence[Ints], outputs: Sequence[int], inputs: int) -> None:
    found = [(len(body.variables), len(body.heads)) for body in subgraphs]
    if found != list(zip(map(len, places), outputs, strict=True)) or any(at >= inputs for x in places for at in x):
        raise ir.ShapeError("its attributes do not match its inputs and subgraphs")


def _through_bodies(body_inputs: Callable[[Attrs], Sequence[Ints]]) -> ShapeRule:
    def rule(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
        found: dict[int, ir.Shape] = {}
        for places, body in zip(body_inputs(attrs), attrs["subgraphs"], strict=False):
            if len(places) == len(body.variables):
                shapes = body.infer_shapes([inputs[at] for at in places])
                found |= {at: shape for at, shape in zip(places, shapes, strict=True) if shape}
        return found

    return rule


def _foreach_inputs(attrs: Attrs) -> Sequence[Ints]:
    """Its attributes say the reverse: which variable each input feeds."""
    variables = attrs["in_data_locs"] + attrs["in_state_locs"] + attrs["remain_locs"]
    return [tuple(sorted(range(len(variables)), key=variables.__getitem__))]


def _foreach_fed(attrs: Attrs, feeding: Sequence[Sequence[int]]) -> Attrs:
    places = tuple(map(feeding[0].index, range(len(feeding[0]))))
    sliced = len(attrs["in_data_locs"])
    edge = sliced + len(attrs["in_state_locs"])
    return {"in_data_locs": places[:sliced], "in_state_locs": places[sliced:edge], "remain_locs": places[edge:]}


def _foreach_shapes(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    places, sliced = attrs["in_data_locs"] + attrs["in_state_locs"] + attrs["remain_locs"], len(attrs["in_data_locs"])
    if sorted(places) != list(range(len(attrs["subgraphs"][0].variables))):
        return {}
    rows = [shape and (shape[1:] or (1,)) for shape in inputs[:sliced]]
    given = dict(zip(places, [*rows, *inputs[sliced:]], strict=False))
    shapes = attrs["subgraphs"][0].infer_shapes([given.get(at) for at in range(len(places))])
    return {at: shapes[place] for at, place in enumerate(places) if at >= sliced and shapes[place]}


@operator(
    "_foreach",
    outputs=lambda attrs: attrs["num_outputs"],
    body_inputs=_foreach_inputs,
    with_body_inputs=_foreach_fed,
    input_shapes=_foreach_shapes,
)
def foreach(
    *inputs: Tensor,
    num_args: Count,
    num_outputs: Outputs,
    num_out_data: Natural,
    in_state_locs: Places,
    in_data_locs: Places,
    remain_locs: Places,
    subgraphs: Any,
    context: OpContext,
) -> list[Tensor]:
    """The operator behind `contrib.foreach`. Its inputs are the data, the states and the rest."""
    places, sliced = in_data_locs + in_state_locs + remain_locs, len(in_data_locs)
    _check_bodies(subgraphs, [places], [num_outputs], len(inputs))
    if sorted(places) != list(range(len(inputs))) or not sliced or num_out_data + len(in_state_locs) != num_outputs:
        raise ir.ShapeError("its attributes do not match its inputs")
    edge = sliced + len(in_state_locs)

    def body(inside: OpContext, state: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        rows = [item.reshape(item.shape or (1,)) for item in items]
        placed = dict(zip(places, [*rows, *state, *inputs[edge:]], strict=True))
        results = subgraphs[0]([placed[at] for at in range(len(places))], inside)
        return results[num_out_data:], results[:num_out_data]

    stacked, final = loop(body, inputs[sliced:edge], inputs[:sliced], inputs[0].shape[0], context)
    return stacked + final


def _while_inputs(attrs: Attrs) -> Sequence[Ints]:
    return attrs["cond_input_locs"], attrs["func_input_locs"]


def _while_fed(attrs: Attrs, feeding: Sequence[Sequence[int]]) -> Attrs:
    looping = tuple(feeding[1].index(attrs["func_input_locs"][at]) for at in attrs["func_var_locs"])
    return {"cond_input_locs": feeding[0], "func_input_locs": feeding[1], "func_var_locs": looping}


@operator(
    "_while_loop",
    outputs=lambda attrs: attrs["num_outputs"],
    body_inputs=_while_inputs,
    with_body_inputs=_while_fed,
    input_shapes=_through_bodies(_while_inputs),
    takes_extents=["max_iterations"],
)
def while_loop(
    *inputs: Tensor,
    num_args: Count,
    num_outputs: Outputs,
    num_out_data: Natural,
    max_iterations: Count,
    cond_input_locs: Places,
    func_input_locs: Places,
    func_var_locs: Places,
    subgraphs: Any,
    context: OpContext,
) -> list[Tensor]:
    """The operator behind `contrib.while_loop`. The outputs' rows past its last step are zeros."""
    _check_bodies(subgraphs, [cond_input_locs, func_input_locs], [1, num_outputs], len(inputs))
    if num_out_data + len(func_var_locs) != num_outputs or max(func_var_locs, default=0) >= len(func_input_locs):
        raise ir.ShapeError("its attributes do not match its inputs")
    looping = [func_input_locs[at] for at in func_var_locs]
    initial = [inputs[at] for at in looping]

    def arguments(places: Ints, values: Sequence[Tensor]) -> list[Tensor]:
        current = dict(zip(looping, values, strict=True))
        return [current.get(at, inputs[at]) for at in places]

    def goes_on(values: Sequence[Tensor], inside: OpContext) -> Tensor:
        return truth(subgraphs[0](arguments(cond_input_locs, values), inside)[0]).astype("int64")

    def body(inside: OpContext, state: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        steps, *values = state  # this one included
        results = subgraphs[1](arguments(func_input_locs, values), inside)
        outputs, new_values = results[:num_out_data], results[num_out_data:]
        for new, old in zip(new_values, values, strict=True):
            if new.type != old.type:
                raise ir.ShapeError(f"a loop variable changes from {old.type} to {new.type}")
        # After the last step that is allowed, the condition is not asked: it might index past an array's end.
        (more,) = branch(steps < max_iterations, lambda innermost: [goes_on(new_values, innermost)], inside)
        return [steps + more, *new_values], outputs

    stacked, final = loop(body, [goes_on(initial, context), *initial], [], max_iterations, context, bounded=True)
    return stacked + final[1:]


def _cond_inputs(attrs: Attrs) -> Sequence[Ints]:
    return attrs["cond_input_locs"], attrs["then_input_locs"], attrs["else_input_locs"]


def _cond_fed(attrs: Attrs, feeding: Sequence[Sequence[int]]) -> Attrs:
    return dict(zip(("cond_input_locs", "then_input_locs", "else_input_locs"), feeding, strict=True))


@operator(
    "_cond",
    outputs=lambda attrs: attrs["num_outputs"],
    body_inputs=_cond_inputs,
    with_body_inputs=_cond_fed,
    input_shapes=_through_bodies(_cond_inputs),
)
def cond(
    *inputs: Tensor,
    num_args: Count,
    num_outputs: Outputs,
    cond_input_locs: Places,
    then_input_locs: Places,
    else_input_locs: Places,
    subgraphs: Any,
    context: OpContext,
) -> list[Tensor]:
    """The operator behind `contrib.cond`. Only one branch runs."""
    places = [cond_input_locs, then_input_locs, else_input_locs]
    _check_bodies(subgraphs, places, [1, num_outputs, num_outputs], len(inputs))
    chosen = truth(subgraphs[0]([inputs[at] for at in cond_input_locs], context)[0])

    return either(
        chosen,
        lambda inside: subgraphs[1]([inputs[at] for at in then_input_locs], inside),
        lambda inside: subgraphs[2]([inputs[at] for at in else_input_locs], inside),
        context,
    )
