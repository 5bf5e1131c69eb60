"""The likelihood of a point process whose events excite later ones."""

from collections.abc import Sequence

import hybrid_ir as ir
from hybrid._ops import formulas
from hybrid._ops.registry import operator
from hybrid_ir import Tensor


@operator("_contrib_hawkesll", outputs=2, output_names=["output", "out_state"])
def hawkes_log_likelihood(
    lda: Tensor,
    alpha: Tensor,
    beta: Tensor,
    state: Tensor,
    lags: Tensor,
    marks: Tensor,
    valid_length: Tensor,
    max_time: Tensor,
) -> list[Tensor]:
    """The log-likelihood of each sequence of events under a Hawkes process, and the `state` at `max_time`.

    Events of mark `k` come at the rate `lda[:, k] + alpha[k] * beta[k] * state[:, k]`. Each adds 1 to that state,
    which decays at the rate `beta[k]`. `lags` are the times between events, of which the first `valid_length` count.
    """
    formulas.require_rank("lda", lda, 2, 2)
    formulas.require_rank("lags", lags, 2, 2)
    formulas.require_floats("lda", lda)
    (batch, kinds), length, dtype = lda.shape, lags.shape[1], lda.dtype
    for name, tensor, shape in (
        ("alpha", alpha, (kinds,)),
        ("beta", beta, (kinds,)),
        ("state", state, lda.shape),
        ("lags", lags, (batch, length)),
        ("marks", marks, lags.shape),
        ("valid_length", valid_length, (batch,)),
        ("max_time", max_time, (batch,)),
    ):
        formulas.require_shape(name, tensor, shape)
    lda = formulas.widened(lda)
    alpha, beta, state, lags, max_time = (x.astype(lda.dtype) for x in (alpha, beta, state, lags, max_time))
    is_valid = ir.iota((length, 1)) < formulas.as_index(valid_length)
    lags = ir.where(is_valid, lags.moveaxis(0, 1), 0)[..., None]
    happens = is_valid[..., None] & ir.equal(formulas.as_index(marks).moveaxis(0, 1)[..., None], ir.iota(kinds))
    events = happens.astype(lda.dtype)

    def advance(carried: Sequence[Tensor], items: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        lag, event = items
        before = carried[0] * ir.exp(-beta * lag)
        return [before + event], [before]

    (last,), (before,) = ir.scan(advance, [state], [lags, events], length)
    final = last * ir.exp(-beta * (max_time[:, None] - lags.sum(0)))
    log_rates = ir.log(ir.where(happens, lda + alpha * beta * before, 1)).sum(0)
    # The integral of `beta * state` over time is all that the state has lost.
    expected_events = lda * max_time[:, None] + alpha * (state + events.sum(0) - final)
    return [(log_rates - expected_events).sum(1).astype(dtype), final.astype(dtype)]
