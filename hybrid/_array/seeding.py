"""The seed, for `mx.random`, `np.random` and `npx.random` alike."""

from hybrid._base.context import Context, _resolve
from hybrid._base.numbers import integer_types
from hybrid._exec import rng


def seed(seed_state: int, ctx: Context | str = "all") -> None:
    """Restart the one stream that operators, initializers and samplers draw from, on every CPU context."""
    if not isinstance(seed_state, integer_types):
        raise ValueError(f"seed_state must be an integer, not {seed_state!r}")
    if ctx != "all":
        _resolve(Context(ctx))
    rng.set_state((int(seed_state), 0))
