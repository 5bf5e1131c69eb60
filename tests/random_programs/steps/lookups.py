"""Reads and writes at indices that are inputs, views, constants or computed."""

import math

from random_programs.scope import DTYPES, INTEGERS, require


def index(s, shape, extent, margin):
    """Indices into `extent` elements, from `-margin` to below `extent + margin`. They often repeat."""
    dtype = s.pick("float32", "float32", "int32", "int64", s.pick(*DTYPES[:-1]))
    low, high = 0 if dtype.startswith("u") else -margin, min(extent + margin, s.pick(2, 127, 127))
    high = extent + margin if dtype in ("float32", "int32", "int64") and high > 2 else high

    spelled = s.spell(shape)

    def drawn(shape):
        return s.given(s.draft.numbers.integers(low, high, shape).astype(dtype), differentiable=s.chance(0.1))

    def computed():
        sources = [x for x in s.visible if x.dtype in INTEGERS] or [s.fresh(shape, s.pick(*INTEGERS))]
        return s.let(f"{s.conform(s.pick(*sources), shape, 'int64')} % {extent}")

    def uniform():
        return s.let(f"F.broadcast_to({drawn((1,) * len(shape))}, {spelled})")

    forms = (
        lambda: drawn(shape),
        lambda: drawn(shape),
        computed,
        uniform,
        uniform,
        uniform,
        lambda: s.let(f"F.broadcast_to({drawn((*shape[:-1], 1))}, {spelled})"),
        lambda: s.let(f"F.broadcast_to({drawn(shape)}[:1], {spelled})"),
        lambda: s.let(f"{drawn((2 * shape[0], *shape[1:]))}[{s.pick('::2', '::-2', f'{shape[0]}:')}]"),
        lambda: s.let(f"F.transpose({drawn(shape[::-1])}, {tuple(range(len(shape)))[::-1]})"),
        lambda: s.let(f"F.pad({drawn(shape)}, 'constant', {(1, *[0] * (2 * len(shape) - 1))}, {high - 1})[:-1]"),
        lambda: s.let(f"F.zeros_like({drawn(shape)})"),
        lambda: s.let(f"F.full({spelled}, {s.random.randrange(low, high)}, dtype={dtype!r})"),
        lambda: s.let(f"F.reshape(F.arange({math.prod(shape)}, dtype='int32') % {extent}, {shape})"),
    )
    require(math.prod(shape) <= s.draft.max_size)
    return s.pick(*forms)()


def _index_shape(s, x, extent):
    shape = s.pick((s.extent(),), (s.extent(),), (s.pick(1, 2, 3), s.extent()))
    require(x.size // extent * math.prod(shape) <= s.draft.max_size)
    return shape


def take(s, x):
    x = s.let(f"F.reshape({x}, (-1,))") if s.chance(0.25) else x
    axis = s.axis(x)
    at = index(s, _index_shape(s, x, x.shape[axis]), x.shape[axis], margin=3)
    return s.let(f"F.take({x}, {at}, axis={axis}, mode={s.pick('clip', 'wrap')!r})")


def pick(s, x):
    axis = s.axis(x)
    at = index(s, x.shape[:axis] + x.shape[axis + 1 :] or (1,), x.shape[axis], margin=3)
    return s.let(f"F.pick({x}, {at}, axis={axis}, mode={s.pick('clip', 'wrap')!r})")


def embed(s, x):
    # With rows of one element, the gradient's only loop is over the indices.
    width = s.pick(1, 1, x.shape[-1], x.size // x.shape[0])
    rows = x.size // width
    table = x if x.shape == (rows, width) else s.let(f"F.reshape({x}, {(rows, width)})")
    at = index(s, _index_shape(s, x, rows), rows, margin=3)
    return s.let(f"F.Embedding({at}, {table}, input_dim={rows}, output_dim={width}, sparse_grad={rows % 3 > 0})")


def gather(s, x):
    extents = x.shape[: s.axis(x) + 1]
    shape = (len(extents), *_index_shape(s, x, math.prod(extents)))
    return s.let(f"F.gather_nd({x}, {index(s, shape, min(extents), margin=0)})")


def subscript(s, x):
    axes = s.random.sample(range(x.ndim), min(s.pick(1, 1, 2), x.ndim))
    shape = _index_shape(s, x, math.prod(x.shape[axis] for axis in axes))

    def entry(extent):
        if shape[-1] <= 9 and s.chance(0.2):
            return str(s.draft.numbers.integers(-extent, extent, shape[-1]).tolist())
        at = index(s, shape, extent, margin=0)
        return f"{at}.astype('int64') - {extent}" if s.chance(0.2) else str(at)

    return s.let(f"{x}[{', '.join(entry(x.shape[axis]) if axis in axes else ':' for axis in range(max(axes) + 1))}]")


def one_hot(s, x):
    require(x.dtype != "bool" and x.ndim > 1)
    at = index(s, x.shape[:-1], x.shape[-1], margin=1)
    return s.let(f"{x} * F.one_hot({at}, depth={x.shape[-1]}, dtype={x.dtype!r})")


def _written(s, x, shape):
    """Values to write into `x`, which often come from it."""
    return s.conform(s.pick(x, s.pick(*s.visible)), shape, x.dtype) if s.chance(0.5) else s.partner(shape, x.dtype)


def set_rows(s, x):
    count = s.extent()
    at = index(s, (count,), x.shape[0], margin=0)
    rows = s.let(f"F.take({x}, {at}[::-1], axis=0, mode='wrap')") if s.chance(0.3) else None
    return s.let(f"F.contrib.index_copy({x}, {at}, {rows or _written(s, x, (count, *x.shape[1:]))})")


def set_elements(s, x):
    extents = x.shape[: s.axis(x) + 1]
    shape = _index_shape(s, x, math.prod(extents))
    at = index(s, (len(extents), *shape), min(extents), margin=0)
    values = _written(s, x, shape + x.shape[len(extents) :])
    return s.let(f"F._internal._scatter_set_nd({x}, {values}, {at}, shape={x}.shape)")


def set_slice(s, x):
    def span(extent):
        start = s.random.randrange(extent)
        return s.pick((None, None, 1), (start, start + 1, 1), (start, None, s.pick(1, 2, -1, -3)))

    spans = [span(extent) for extent in x.shape[: s.axis(x) + 1]]
    part = s.let(f"{x}[{', '.join(f'slice{span}' for span in spans)}]")
    values = s.pick(lambda: s.let(f"{part}[::-1]"), lambda: _written(s, x, part.shape))()
    begin, end, step = zip(*spans, strict=True)
    return s.let(f"F._internal._slice_assign({x}, {values}, begin={begin}, end={end}, step={step})")


def overwrite(s, x):
    """All but the first of a chain of writes can be in place."""
    for _ in range(s.pick(1, 1, 2, 3)):
        x = s.pick(set_rows, set_rows, set_elements, set_slice)(s, x)
    return x


STEPS = {overwrite: 3, take: 2.5, pick: 1, embed: 3, gather: 1, subscript: 1.5, one_hot: 0.3}
