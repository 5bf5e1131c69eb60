"""Attention as an operator, spelled out in the ways that the compiler should find, and in some that it must not."""

import math

from random_programs.scope import require

# Low enough that the compiler skips a block of such logits.
_MASKED = -150


def _allowed(s, scores):
    """Ones and zeros in the shape of `scores`."""
    *batch, queries, keys = scores.shape
    spelled = s.spell(scores.shape, scores)
    if s.chance(0.3):
        given = s.fresh((*(s.pick(1, n) for n in batch), s.pick(1, queries), keys), "bool")
        return s.let(f"F.broadcast_to({given}.astype({scores.dtype!r}), {spelled})")
    row, column = (s.let(f"F.arange({scores}.shape[{axis}], dtype='int32')") for axis in (-2, -1))
    lead = "1, " * len(batch)
    limit = f"F.reshape({row}, ({lead}-1, 1)) * {s.pick(0, 1, 1, 2)} + {s.pick(0, 0, -1, 5)}"
    compare = s.pick("lesser_equal", "lesser_equal", "greater")
    mask = f"F.broadcast_{compare}(F.reshape({column}, ({lead}1, -1)), {limit})"
    return s.let(f"F.broadcast_to({mask}.astype({scores.dtype!r}), {spelled})")


def attend(s, x):
    require(x.is_float and x.ndim > 1)
    *batch, queries, width = x.shape
    keys, dot = s.pick(queries, s.extent(), s.extent(), 40, 101), f"F.{'batch_' * (x.ndim > 2)}dot"
    require(x.size // width * keys <= s.draft.max_size)
    key = s.partner((*batch, keys, width), x.dtype)
    value = s.partner((*batch, keys, s.pick(width, s.extent())), x.dtype)
    keys_first = s.chance(0.2)
    is_turned = not keys_first and s.chance(0.5)
    if is_turned:
        key = s.let(f"F.transpose({key}, {(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)})")
    if s.chance(0.6):
        key = s.let(f"{key} * {s.pick(0.5, 0.3, -0.25, 1.5)}")
    pair = f"{key}, F.tanh({x})" if keys_first else f"F.tanh({x}), {key}"
    scale = 2.0 ** -math.ceil(math.log2(width) / 2)
    scores = s.let(f"{dot}({pair}, transpose_a=False, transpose_b={not is_turned}) * {scale}")
    allowed = _allowed(s, scores)
    forms = (
        "{0}",
        "F.tanh({0}) * 2",
        "F.where({1}, {0}, F.ones_like({0}) * {2})",
        "F.where({1}, {0}, F.ones_like({0}) * {2})",
        "{0} + (1 - {1}) * {2}",
        "{0} * {1} + (1 - {1}) * {2}",
    )
    logits = s.let(s.pick(*forms).format(scores, allowed, _MASKED))
    if s.chance(0.15):
        logits = s.let(f"{logits} + {s.partner(logits.shape[-s.pick(1, 2) :], x.dtype)}")
    if s.chance(0.4):
        weights = s.let(f"F.softmax_or_zeros({logits}, {allowed}, axis={x.ndim - 1 - keys_first})")
    elif len(batch) > 1 and s.chance(0.4):
        joined = f"F.softmax(F.reshape({logits}, (-3, -2)), axis={x.ndim - 2 - keys_first})"
        weights = s.let(f"F.reshape({joined}, {s.spell(logits.shape, logits)})")
    else:
        weights = s.let(f"F.softmax({logits}, axis={x.ndim - 1 - keys_first})")
    forms = ("{0}", "{0}", "{0} * {1}", "F.where({1}, {0}, F.zeros_like({0})) / 2", "{0} + 0.25")
    weights = s.let(s.pick(*forms).format(weights, allowed))
    if s.chance(0.2):
        return s.let(f"{dot}({value}, {weights}, transpose_a=True, transpose_b={not keys_first})")
    return s.let(f"{dot}({weights}, {value}, transpose_a={keys_first}, transpose_b=False)")


def attend_in_heads(s, x):
    """The operator, whose heads may share their keys."""
    require(x.is_float and x.ndim > 1)
    if x.ndim != 3:
        codes = (0, 0, -1) if x.ndim > 3 else (1, -1, x.shape[1])
        x = s.let(f"F.reshape({x}, {codes})")
    batch, queries, units = x.shape
    heads = max(s.pick(*(n for n in range(1, 9) if units % n == 0)) for _ in range(2))
    key_heads, keys = s.pick(*(n for n in range(1, 9) if heads % n == 0)), s.pick(queries, s.extent(), 40, 101)
    require(batch * heads * queries * keys <= s.draft.max_size)
    key = s.partner((batch, keys, units // heads * key_heads), x.dtype)
    value = s.partner(s.pick(key.shape, (batch, keys, key_heads * s.extent())), x.dtype)
    options = f"num_heads={heads}, num_kv_heads={key_heads}, causal={s.chance(0.5)}"
    if s.chance(0.3):
        mask = s.fresh((s.pick(1, batch), s.pick(1, heads), s.pick(1, queries), keys), "bool")
        options += f", mask={mask}, use_mask=True"
    if s.chance(0.4):
        lengths = s.given(s.draft.numbers.integers(0, keys, batch, "int32", endpoint=True))
        options += f", valid_length={lengths}, use_valid_length=True"
    return s.let(f"F.contrib.attention(F.tanh({x}), {key}, {value}, {options})")


STEPS = {attend: 2, attend_in_heads: 1}
