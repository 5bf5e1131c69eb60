"""The `for_any_shape` rules: MXNet's operators in place of one whose attributes hold extents that vary."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import hybrid_ir as ir
from hybrid._ops.getitem import Span, is_position
from hybrid._ops.registry import AnyShapeRule, Attrs, UnsayableError, Writer
from hybrid_ir import Shape


def _require_fixed(attrs: Attrs, *but: str) -> None:
    if ir.sizes_of(*(value for name, value in attrs.items() if name not in but)):
        raise UnsayableError


def _codes(source: Shape, target: Shape, may_infer: bool = True) -> Iterator[tuple[int, ...]]:
    """The ways for Reshape to say `target`. Each code but -3 and -4 passes one axis of `source`."""
    if not target:
        yield ()
        return
    first, steps = target[0], list[tuple[tuple[int, ...], int, int]]()
    if not ir.varies(first):
        steps.append(((first,), 1, 1))
    elif source and ir.same(first, source[0]):
        steps.append(((0,), 1, 1))
    elif len(source) > 1 and ir.same(first, source[0] * source[1]):
        steps.append(((-3,), 2, 1))
    elif may_infer:
        steps.append(((-1,), 1, 1))
    pair = target[:2]
    if source and len(pair) == 2 and ir.same(math.prod(pair), source[0]) and sum(map(ir.varies, pair)) < 2:
        steps.append(((-4, *(-1 if ir.varies(x) else x for x in pair)), 1, 2))
    for codes, read, written in steps:
        # MXNet misplaces a -1 that follows a -4.
        for rest in _codes(source[read:], target[written:], may_infer and codes[0] not in (-1, -4)):
            yield codes + rest


def reshaped(w: Writer, data: Any, source: Shape, target: Shape) -> Any:
    if codes := next(_codes(source, target), None):
        return w.make("Reshape", data, shape=codes)
    backwards = _codes(source[::-1], target[::-1])
    if codes := next((x for x in backwards if -4 not in x), None):
        return w.make("Reshape", data, shape=codes[::-1], reverse=True)
    return w.make("reshape_like", data, w.like(target))


def reshape(w: Writer, inputs: Sequence[Any], attrs: Attrs) -> Any:
    return reshaped(w, inputs[0], w.shapes[0], w.result.shape)


def broadcast(w: Writer, inputs: Sequence[Any], attrs: Attrs) -> Any:
    pairs = zip(w.shapes[0], w.result.shape, strict=True)
    return w.stretch(inputs[0], {axis: new for axis, (old, new) in enumerate(pairs) if not ir.same(old, new)})


def _repeated(w: Writer, data: Any, shape: Shape, counts: Shape, whole: bool) -> Any:
    """With `whole` an axis is repeated as a whole, and otherwise each element of it."""
    for axis, count in enumerate(counts):
        if not ir.same(count, 1):
            new = axis if whole else axis + 1
            data = w.stretch(w.make("expand_dims", data, axis=new), {new: count})
            data = w.make("Reshape", data, shape=(*[0] * axis, -3, *[0] * (len(shape) - axis - 1)))
    return data


def tile(w: Writer, inputs: Sequence[Any], attrs: Attrs) -> Any:
    data, shape, reps = inputs[0], w.result.shape, attrs["reps"]
    for _ in range(len(shape) - len(w.shapes[0])):
        data = w.make("expand_dims", data, axis=0)
    return _repeated(w, data, shape, (1,) * (len(shape) - len(reps)) + reps, whole=True)


def repeat(w: Writer, inputs: Sequence[Any], attrs: Attrs) -> Any:
    data = w.make("Reshape", inputs[0], shape=(-1,)) if attrs["axis"] is None else inputs[0]
    axis = ir.normalize_axis(attrs["axis"] or 0, len(w.result.shape))
    return _repeated(w, data, w.result.shape, (1,) * axis + (attrs["repeats"],), whole=False)


def filled(value: float | None = None) -> AnyShapeRule:
    """With `value`, or else with the attribute of that name."""

    def rule(w: Writer, inputs: Sequence[Any], attrs: Attrs) -> Any:
        number, (shape, dtype) = attrs["value"] if value is None else value, w.result
        if any(ir.same(extent, 0) for extent in attrs["shape"]):
            raise UnsayableError
        if not isinstance(number, ir.Extent):
            return w.full(shape, number, dtype)
        return w.make("broadcast_add", w.full(shape, 0, dtype), w.number(number, dtype))

    return rule


def drawn_like(kind: str) -> AnyShapeRule:
    def rule(w: Writer, inputs: Sequence[Any], attrs: Attrs) -> Any:
        _require_fixed(attrs, "shape")
        numbers = {name: value for name, value in attrs.items() if name not in ("shape", "dtype")}
        return w.make(kind, w.full(w.result.shape, 0, w.result.dtype), **numbers)

    return rule


def positions(w: Writer, length: int, start: float = 0, step: float = 1) -> Any:
    """In float64, which holds every position."""
    fixed = 0 if isinstance(start, ir.Extent) else start
    steps = w.make("_contrib_arange_like", w.full((length,), 0, "float64"), start=fixed, step=step)
    return w.make("broadcast_add", steps, w.number(start, "float64")) if isinstance(start, ir.Extent) else steps


def arange(w: Writer, inputs: Sequence[Any], attrs: Attrs) -> Any:
    if not ir.same(attrs["repeat"], 1) or attrs["infer_range"]:
        raise UnsayableError
    start = 0 if attrs["stop"] is None else attrs["start"]
    return w.make("Cast", positions(w, w.result.shape[0], start, attrs["step"]), dtype=w.result.dtype)


def linspace(w: Writer, inputs: Sequence[Any], attrs: Attrs) -> Any:
    if w.result.dtype.kind != "f":
        raise UnsayableError
    start, stop, gaps = (
        w.number(x, "float64") for x in (attrs["start"], attrs["stop"], ir.larger(attrs["num"] - attrs["endpoint"], 1))
    )
    spacing = w.make("broadcast_div", w.make("broadcast_sub", stop, start), gaps)
    steps = w.make("broadcast_mul", positions(w, attrs["num"]), spacing)
    return w.make("Cast", w.make("broadcast_add", steps, start), dtype=w.result.dtype)


def eye(w: Writer, inputs: Sequence[Any], attrs: Attrs) -> Any:
    rows = w.make("expand_dims", positions(w, w.result.shape[0], attrs["k"]), axis=1)
    return w.make("Cast", w.make("broadcast_equal", rows, positions(w, w.result.shape[1])), dtype=w.result.dtype)


def resize(w: Writer, inputs: Sequence[Any], attrs: Attrs) -> Any:
    like = w.full((1, 1, *w.result.shape[2:]), 0, w.result.dtype)
    return w.make("_contrib_BilinearResize2D", inputs[0], like, mode="like", align_corners=attrs["align_corners"])


def _counts_from_end(bound: int) -> bool:
    """Its guard has `export` try the sizes at which the sign changes."""
    return bound < 0


def _cut(w: Writer, data: Any, axis: int, begin: int | None, end: int | None) -> Any:
    """`begin:end` along one axis of the first input."""
    extent = w.shapes[0][axis]

    def plain(bound: int) -> int:
        if isinstance(bound, ir.Extent) and not ir.varies(back := bound - extent) and back < 0:
            return back
        return bound

    def position(bound: int) -> int:
        return bound + extent if _counts_from_end(bound) else bound

    def first(data: Any, length: int) -> Any:
        if not ir.varies(length):
            return w.make("slice_axis", data, axis=axis, begin=0, end=length)
        return w.make("slice_like", data, w.along(axis, length), axes=(axis,))

    begin, end = plain(0 if begin is None else begin), None if end is None or ir.same(end, extent) else plain(end)
    if not isinstance(begin, ir.Extent) and not isinstance(end, ir.Extent):
        return w.make("slice_axis", data, axis=axis, begin=begin, end=end)
    stop = extent if end is None else position(end)
    data = data if end is None else first(data, stop)
    if not ir.varies(begin) and begin >= 0:
        return w.make("slice_axis", data, axis=axis, begin=begin, end=None) if begin else data
    return w.make("reverse", first(w.make("reverse", data, axis=axis), stop - position(begin)), axis=axis)


def _cut_varying(w: Writer, data: Any, spans: Sequence[Span]) -> tuple[Any, list[Span]]:
    """Apply the bounds that vary. Returns the spans that are left to apply, too."""
    left = list(spans)
    for axis, (begin, end, step) in enumerate(spans):
        if ir.sizes_of(begin, end):
            if (step or 1) < 0:
                raise UnsayableError
            data, left[axis] = _cut(w, data, axis, begin, end), Span(None, None, step)
    return data, left


def slice_axis(w: Writer, inputs: Sequence[Any], attrs: Attrs) -> Any:
    return _cut(w, inputs[0], ir.normalize_axis(attrs["axis"], len(w.shapes[0])), attrs["begin"], attrs["end"])


def slice_(w: Writer, inputs: Sequence[Any], attrs: Attrs) -> Any:
    steps = attrs["step"] or (None,) * len(attrs["begin"])
    data, spans = _cut_varying(w, inputs[0], list(map(Span, attrs["begin"], attrs["end"], steps)))
    begin, end, step = zip(*spans, strict=True)
    return w.make("slice", data, begin=begin, end=end, step=step)


def index(w: Writer, inputs: Sequence[Any], attrs: Attrs) -> Any:
    data, key = inputs[0], list(attrs["key"])
    named = [at for at, entry in enumerate(key) if entry is not None and entry is not ...]
    gap, spare = key.index(...) if ... in key else len(key), len(w.shapes[0]) - len(named)
    for order, at in enumerate(named):
        entry, axis = key[at], order + (spare if at > gap else 0)
        if not ir.sizes_of(entry):
            continue
        if is_position(entry):
            data, key[at] = _cut(w, data, axis, None, entry + 1), -1
        elif (entry.step or 1) < 0:
            raise UnsayableError
        else:
            data, key[at] = _cut(w, data, axis, entry.start, entry.stop), Span(None, None, entry.step)
    is_whole = all(entry is ... or entry == Span(None, None, None) for entry in key)
    return data if is_whole else w.make("_index", data, *inputs[1:], key=tuple(key))
