"""The operators of `nd.contrib`, on symbols."""

from collections.abc import Callable, Sequence
from typing import Any

from hybrid._array import structures
from hybrid._array.namespace import populate
from hybrid._base import names
from hybrid._graph.nodes import SymbolNode, variables
from hybrid._graph.subgraph import Subgraph
from hybrid._jit.compose import new_node
from hybrid._jit.symbol import frontend as _frontend
from hybrid._numpy import control_flow as on_numpy
from hybrid._numpy.kinds import holds_numpy
from hybrid._ops import OPERATORS
from hybrid.ndarray import contrib as _eager
from hybrid.symbol._bodies import close_over, formal
from hybrid.symbol.symbol import Symbol


def _heads(results: Sequence[Symbol], formals: Sequence[Symbol], states: int) -> list[Symbol]:
    """`results` as MXNet wants a body's: each made by a node of its own, and together using every formal.

    The last `states` of both lists belong together.
    """
    heads = [_frontend.call("_copy", result) for result in results]
    used = set(variables(head._entry for head in heads))
    for from_end, symbol in enumerate(reversed(formals), 1):
        if symbol._entry.node not in used:
            at = -from_end if from_end <= states else 0
            heads[at] = _frontend.call("_identity_with_attr_like_rhs", heads[at], symbol)
    return heads


class _Inputs:
    """The inputs of an operator with several bodies: the loop variables, then each outer symbol once."""

    def __init__(self, loop_vars: Sequence[Symbol] = ()) -> None:
        self.symbols = list(loop_vars)
        self.bodies: list[Subgraph] = []
        self._outer: dict[Any, int] = {}

    def add_body(self, heads: Sequence[Symbol], formals: Sequence[Symbol], since: int | None = None) -> list[int]:
        """The input that feeds each of the body's variables."""
        body, sources = close_over(heads, formals, since)
        self.bodies.append(body)
        return [source if isinstance(source, int) else self._place(source) for source in sources]

    def _place(self, symbol: Symbol) -> int:
        if symbol._entry not in self._outer:
            self._outer[symbol._entry] = len(self.symbols)
            self.symbols.append(symbol)
        return self._outer[symbol._entry]

    def invoke(self, operator: str, **attrs: Any) -> list[Symbol]:
        """As in MXNet, the node is named after the operator. The caller's `name` is for the variables of its bodies."""
        attrs |= {"subgraphs": tuple(self.bodies), "num_args": len(self.symbols) + len(self.bodies)}
        return [Symbol([entry]) for entry in new_node(OPERATORS[operator], self.symbols, attrs).outputs]


def _formals(stem: str, symbols: Sequence[Symbol], rows: bool = False) -> list[Symbol]:
    return [formal(f"{stem}{number}", symbol, rows) for number, symbol in enumerate(symbols)]


def foreach(
    body: Callable[[Any, Any], tuple[Any, Any]], data: Any, init_states: Any, name: str = "foreach"
) -> tuple[Any, Any]:
    """As `nd.contrib.foreach`. `body` runs once, on symbols, and becomes the body of a compiled loop."""
    if holds_numpy([data, init_states]):
        return on_numpy.foreach(foreach, body, data, init_states, name)
    name = names._current().get(None, name)
    sequences, initial = structures.leaves(data, Symbol, "data"), structures.leaves(init_states, Symbol, "init_states")
    rows, states = _formals(f"{name}_data", sequences, rows=True), _formals(f"{name}_state", initial)
    outputs, final = body(structures.shaped_like(data, rows), structures.shaped_like(init_states, states))
    final = structures.same_count(init_states, final, Symbol, "init_states")
    results = structures.leaves([outputs, final], Symbol, "the body's result")
    inputs = _Inputs(sequences + initial)
    feeding = inputs.add_body(_heads(results, rows + states, len(states)), rows + states)
    places, edge = [feeding.index(at) for at in range(len(feeding))], len(rows) + len(states)
    found = inputs.invoke(
        "_foreach",
        num_outputs=len(results),
        num_out_data=len(results) - len(states),
        in_data_locs=places[: len(rows)],
        in_state_locs=places[len(rows) : edge],
        remain_locs=places[edge:],
    )
    stacked, last = structures.shaped_like([outputs, final], found)
    return stacked, last


def while_loop(
    cond: Callable[..., Any],
    func: Callable[..., tuple[Any, Any]],
    loop_vars: Any,
    max_iterations: int | None = None,
    name: str = "while_loop",
) -> tuple[Any, Any]:
    """As `nd.contrib.while_loop`. `cond` and `func` run once, on symbols, and become a compiled loop."""
    if holds_numpy(loop_vars):
        return on_numpy.while_loop(while_loop, cond, func, loop_vars, max_iterations, name)
    name, limit = names._current().get(None, name), structures.iteration_limit(max_iterations)
    initial = structures.leaves(loop_vars, Symbol, "loop_vars")
    inputs, tested = _Inputs(initial), _formals(f"{name}_var", initial)
    condition = cond(*structures.arguments(structures.shaped_like(loop_vars, tested)))
    cond_places = inputs.add_body([_frontend.call("Cast", condition != 0, dtype="int32")], tested)
    states = _formals(f"{name}_var", initial)
    outputs, final = func(*structures.arguments(structures.shaped_like(loop_vars, states)))
    model: list[Any] = [
        [] if outputs is None else outputs,
        structures.same_count(loop_vars, final, Symbol, "loop_vars"),
    ]
    results = structures.leaves(model, Symbol, "the body's result")
    func_places = inputs.add_body(_heads(results, states, len(states)), states)
    found = inputs.invoke(
        "_while_loop",
        num_outputs=len(results),
        num_out_data=len(results) - len(states),
        max_iterations=limit,
        cond_input_locs=cond_places,
        func_input_locs=func_places,
        func_var_locs=[func_places.index(at) for at in range(len(states))],
    )
    stacked, last = structures.shaped_like(model, found)
    return stacked, last


def cond(pred: Symbol, then_func: Callable[[], Any], else_func: Callable[[], Any], name: str = "cond") -> Any:
    """As `nd.contrib.cond`. Both branches are compiled, and must give the same shapes and dtypes."""
    if holds_numpy(pred):
        return on_numpy.cond(cond, pred, then_func, else_func, name)
    inputs = _Inputs()

    def add(function: Callable[[], Any]) -> tuple[Any, list[int]]:
        since = SymbolNode(None, name).serial
        result = function()
        return result, inputs.add_body(_heads(structures.leaves(result, Symbol, "a branch's result"), [], 0), [], since)

    (_, cond_places), (model, then_places), (_, else_places) = add(lambda: pred), add(then_func), add(else_func)
    counts = [len(body.heads) for body in inputs.bodies[1:]]
    if counts[0] != counts[1]:
        raise ValueError(f"one branch gives {counts[0]} outputs, and the other {counts[1]}")
    found = inputs.invoke(
        "_cond",
        num_outputs=counts[0],
        cond_input_locs=cond_places,
        then_input_locs=then_places,
        else_input_locs=else_places,
    )
    return structures.shaped_like(model, found)


__all__, __getattr__, __dir__ = populate(
    globals(), _frontend, "contrib", own=["cond", "foreach", "while_loop"], eager=_eager.__all__
)
