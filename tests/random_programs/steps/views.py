"""Pads, pools, slices and broadcasts, which fuse into one another's indices and guards."""

import math

from random_programs.scope import require

# Elements. The reference builds a result before its size is checked.
_MAX_BROADCAST = 30_000_000


def pad(s, x):
    mode = s.pick("constant", "constant", "constant", "edge", "reflect")
    lead = 2 if x.ndim > 2 and s.chance(0.7) else 0
    widths = [0 if axis < lead else s.pick(0, 1, 1, 2) for axis in range(x.ndim) for _ in range(2)]
    if mode == "reflect":
        widths = [min(width, x.shape[at // 2] - 1) for at, width in enumerate(widths)]
    value = f", {s.number(x.dtype)}" if mode == "constant" else ""
    return s.let(f"F.pad({x}, {mode!r}, {tuple(widths)}{value})")


def pool(s, x):
    require(x.ndim >= 3 and x.dtype != "bool")
    kernel = tuple(s.pick(1, 2, 3, 3) for _ in x.shape[2:])
    stride = tuple(min(s.pick(1, 1, 2, 3), size) for size in kernel)
    widths = tuple(s.pick(0, size // 2) for size in kernel)
    require(all(extent + 2 * width >= size for extent, size, width in zip(x.shape[2:], kernel, widths, strict=True)))
    # Otherwise a last window could hold padding alone.
    may_overhang = all(step + width <= size for size, step, width in zip(kernel, stride, widths, strict=True))
    options = (
        f"pool_type={s.pick('max', 'max', 'avg', 'sum') if x.is_float else 'max'!r}, "
        f"pooling_convention={s.pick('valid', 'full') if may_overhang else 'valid'!r}, "
        f"count_include_pad={s.chance(0.5)}"
    )
    return s.let(f"F.Pooling({x}, kernel={kernel}, stride={stride}, pad={widths}, {options})")


def cut(s, x):
    def entry(extent):
        start, step = s.random.randrange(extent), s.pick(1, 2, 3, -1, -2)
        from_end = f"{start - extent}::{step}", ":-1" if start else ":", f":({x}.shape[{s.axis(x)}] + 1) // 2"
        from_start = f"{start}::{step}", f":{start + 1}", f"::{step}", f"{min(1, start)}:", f"{start}"
        return s.pick(":", ":", ":", *from_start, s.pick(*from_end))

    return s.let(f"{x}[{', '.join(map(entry, x.shape))}]")


def broadcast(s, x):
    if 1 not in x.shape:
        axis = s.random.randint(0, x.ndim)
        x = s.let(f"F.reshape({x}, (*{x}.shape[:{axis}], 1, *{x}.shape[{axis}:]))")
    shape = [s.pick(2, 3, s.extent(), s.pick(*x.shape)) if n == 1 else n for n in x.shape]
    require(math.prod(shape) <= _MAX_BROADCAST)
    return s.let(f"F.broadcast_to({x}, {s.spell(shape, x)})")


def transpose(s, x):
    if s.chance(0.2):
        return s.let(f"F.flip({x}, axis={s.axis(x)})")
    return s.let(f"F.transpose({x}, {tuple(s.random.sample(range(x.ndim), x.ndim))})")


def regroup(s, x):
    """Merge or split axes by MXNet's codes, which fix no size."""
    axis = s.axis(x)
    if axis < x.ndim - 1 and s.chance(0.6):
        codes = s.pick((-3, -2), (-1,))
    else:
        factor = s.pick(*(n for n in range(1, 5) if x.shape[axis] % n == 0))
        codes = (-4, *s.pick((factor, -1), (-1, factor)), -2)
    return s.let(f"F.reshape({x}, {(*[0] * axis, *codes)})")


def reshape(s, x):
    if s.chance(0.6):
        return regroup(s, x)
    size, extents = x.size, []
    for _ in range(s.random.randint(0, 3)):
        extents.append(s.pick(*(n for n in range(1, 70) if size % n == 0)))
        size //= extents[-1]
    extents.insert(s.random.randint(0, len(extents)), s.pick(size, -1, -1))
    return s.let(f"F.reshape({x}, {s.spell(extents, x)})")


def transpose_joined(s, x):
    """The first axes are joined for the transpose, and parted again: as they were, or the other way round."""
    require(x.ndim > 2)
    if x.ndim == 3:
        factor = max(n for n in range(1, 6) if x.shape[2] % n == 0)
        x = s.let(f"F.reshape({x}, (0, 0, -4, {factor}, -1))")
    order = (0, *s.random.sample(range(1, x.ndim - 1), x.ndim - 2))
    require(order != tuple(range(x.ndim - 1)))
    turned = s.let(f"F.transpose(F.reshape({x}, (-3, -2)), {order})")
    first, second = s.pick((0, 1), (0, 1), (1, 0))
    return s.let(f"F.reshape({turned}, ({x}.shape[{first}], {x}.shape[{second}], *{turned}.shape[1:]))")


def repeat(s, x):
    if s.chance(0.5):
        return s.let(f"F.tile({x}, {tuple(s.pick(1, 1, 2) for _ in x.shape)})")
    return s.let(f"F.repeat({x}, {s.pick(2, 3)}, axis={s.axis(x)})")


def join(s, x):
    axis = s.axis(x)
    if s.chance(0.3):
        return s.let(f"F.stack({s.partner(x.shape, x.dtype)}, {x}, axis={axis})")
    other = s.partner((*x.shape[:axis], s.pick(x.shape[axis], 1, 3), *x.shape[axis + 1 :]), x.dtype)
    return s.let(s.pick("F.concat({0}, {1}, dim={2})", "F.concat({0}, {1}, {0}, dim={2})").format(x, other, axis))


def split(s, x):
    axis, parts = s.axis(x), s.pick(2, 3)
    require(x.shape[axis] % parts == 0)
    return s.let_several(parts, f"F.split({x}, num_outputs={parts}, axis={axis})")


def chain(s, x):
    for _ in range(s.pick(2, 2, 3, 4)):
        x = s.pick(pad, pad, pad, pool if x.ndim >= 3 else pad, cut, broadcast, transpose)(s, x)
    return x


STEPS = {
    pad: 2,
    pool: 3,
    cut: 2,
    broadcast: 1,
    transpose: 2,
    reshape: 2,
    repeat: 1,
    join: 1.5,
    split: 1,
    chain: 4,
    transpose_joined: 3,
}
