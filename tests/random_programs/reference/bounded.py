"""Arrays in float64 that carry, for each element, how far rounding in their dtype may take a correct result.

Integers and booleans are exact. An element whose bound is not finite may be anything. Each operation records its
gradient in these same operations, so gradients carry bounds too.
"""

import itertools
import math

import numpy as np

# Twice the most that one rounding adds. That of float64 also covers the reference's own.
_ROUNDING = {"e": 2.0**-10, "f": 2.0**-23, "d": 2.0**-49}
_UNDERFLOW = {"e": 2.0**-24, "f": 2.0**-126, "d": 2.0**-1022}
# Errors that meet weights of random sign add in quadrature. This many times that sum is their bound.
_QUADRATURE_MARGIN = 3
_serials = itertools.count()


class Undecided(Exception):
    """Rounding could change a discrete result, so the program has no single right answer."""


class Bounded:
    def __init__(self, value, dtype, error=0.0, sources=()):
        """`sources` pairs each operand with the function from this array's gradient to the operand's."""
        self.dtype = np.dtype(dtype)
        self.is_float = self.dtype.kind == "f"
        self.value = np.asarray(value).astype("float64" if self.is_float else self.dtype, copy=False)
        self.shape, self.size, self.ndim = self.value.shape, self.value.size, self.value.ndim
        self.error = np.broadcast_to(error, self.shape)
        self.sources = [(operand, rule) for operand, rule in sources if operand.tracked]
        self.tracked, self.serial = bool(self.sources), next(_serials)

    def like(self, other):
        if isinstance(other, Bounded):
            return other
        return rounded(np.float64(other), 0.0, self.dtype) if self.is_float else Bounded(other, self.dtype)

    def __add__(self, other):
        other = self.like(other)
        sources = _broadcasting((self, lambda g: g), (other, lambda g: g))
        return rounded(self.value + other.value, self.error + other.error, self.dtype, sources)

    def __neg__(self):
        return Bounded(-self.value, self.dtype, self.error, [(self, lambda g: -g)])

    def __sub__(self, other):
        return self + -self.like(other)

    def __rsub__(self, other):
        return -self + other

    def __mul__(self, other):
        other = self.like(other)
        error = self.error * (abs(other.value) + other.error) + other.error * abs(self.value)
        sources = _broadcasting((self, lambda g: g * other), (other, lambda g: g * self))
        return rounded(self.value * other.value, error, self.dtype, sources)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other):
        other = self.like(other)
        a, b = self.value, other.value
        if not self.is_float:
            return Bounded(a // b + ((a % b != 0) & ((a < 0) != (b < 0))), self.dtype)
        value = a / b
        error = (self.error + abs(value) * other.error) / np.maximum(abs(b) - other.error, 0)
        sources = _broadcasting((self, lambda g: g / other), (other, lambda g: -(g * result) / other))
        # A quotient may be taken as a product with the reciprocal, which rounds twice.
        result = rounded(value, error + abs(value) * rounding(wide(self.dtype)), self.dtype, sources)
        return result

    def __pow__(self, other):
        """For a positive base, where the extremes lie at the corners."""
        other = self.like(other)
        value = self.value**other.value
        bases = np.maximum(self.value - self.error, 0), self.value + self.error
        corners = [abs(base ** (other.value + side * other.error) - value) for base in bases for side in (-1, 1)]
        error = np.max(corners, 0) + 4 * rounding(wide(self.dtype)) * value

        def log():
            return smooth(self, np.log, lambda low, high: 1 / np.maximum(low, 0), lambda x, y: x.like(1) / x)

        sources = _broadcasting(
            (self, lambda g: g * (other * self ** (other - 1))), (other, lambda g: g * result * log())
        )
        result = rounded(value, error, self.dtype, sources)
        return result

    def __mod__(self, other):
        if self.is_float:
            raise NotImplementedError("the remainder of floats")
        return Bounded(self.value % self.like(other).value, self.dtype)

    def __getitem__(self, key):
        entries = key if isinstance(key, tuple) else (key,)
        key = tuple(whole_numbers(entry) if isinstance(entry, Bounded) else entry for entry in entries)
        return rearranged(self, lambda positions: positions[key])

    def reshape(self, shape):
        sources = [(self, lambda g: g.reshape(self.shape))]
        return Bounded(self.value.reshape(shape), self.dtype, self.error.reshape(shape), sources)

    def transpose(self, axes):
        sources = [(self, lambda g: g.transpose(np.argsort(axes)))]
        return Bounded(self.value.transpose(axes), self.dtype, self.error.transpose(axes), sources)

    @property
    def mT(self):
        return self.transpose((*range(self.ndim - 2), self.ndim - 1, self.ndim - 2))

    def astype(self, dtype):
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        if dtype.kind == "b":
            return Bounded(stepped(self, np.sign) != 0, dtype)
        sources = [(self, lambda g: g.astype(self.dtype) if self.is_float else _truncated(g))]
        if dtype.kind == "f":
            near = rounded(self.value.astype("float64"), self.error, dtype)
            once = (self.error == 0) & np.isfinite(near.error)
            value = np.where(once, self.value.astype(dtype), near.value)
            return Bounded(value, dtype, np.where(once, 0, near.error), sources)
        whole = stepped(self, np.trunc)
        if self.is_float and not np.iinfo(dtype).min <= whole.min() <= whole.max() < np.iinfo(dtype).max:
            raise Undecided
        return Bounded(whole, dtype, 0.0, sources)


def _truncated(grad):
    """The gradient of an integer is an integer."""
    low, high = np.trunc(grad.value - grad.error), np.trunc(grad.value + grad.error)
    return Bounded((low + high) / 2, grad.dtype, (high - low) / 2)


def wide(dtype):
    """What sums and compound functions compute in."""
    return np.dtype("float32") if dtype == "float16" else dtype


def rounding(dtype):
    return _ROUNDING[dtype.char]


def rounded(value, error, dtype, sources=()):
    """The result of an operation that rounds once. Exact operands give an exact result if the dtype holds it."""
    if dtype.kind != "f":
        return Bounded(value, dtype)
    reach = abs(value) + error
    bound = error + reach * rounding(dtype) + _UNDERFLOW[dtype.char]
    # float64 holds whatever the reference computes, so there only a short number shows that nothing was rounded.
    exact = (error == 0) & (value.astype("float16" if dtype == "float16" else "float32") == value)
    bound = np.where(reach <= float(np.finfo(dtype).max), np.where(exact, 0, bound), np.inf)
    return Bounded(value, dtype, bound, sources)


def smooth(x, function, steepest, slope):
    """`function` of each element. `steepest(low, high)` bounds its slope, and `slope(x, y)` is its derivative."""
    value = function(x.value)
    carried = np.where(x.error == 0, 0, x.error * steepest(x.value - x.error, x.value + x.error))
    error = carried + 4 * rounding(wide(x.dtype)) * abs(value)
    result = rounded(value, error, x.dtype, [(x, lambda g: g * slope(x, result))])
    return result


def stepped(x, function):
    """A rising step function of each element, as a NumPy array."""
    if not x.is_float:
        return x.value
    if not np.isfinite(x.error).all() or (function(x.value - x.error) != function(x.value + x.error)).any():
        raise Undecided
    return function(x.value)


def whole_numbers(x):
    return stepped(x, np.trunc).astype("int64")


def is_ordered(a, b):
    """Where rounding cannot change which is larger."""
    slack = a.error + b.error
    return (slack == 0) | (abs(a.value - b.value) > slack) if a.is_float else np.True_


def share(chosen, certain, dtype):
    """The factor of a gradient at a kink: 1 where chosen, 0 where not, and anything between where that is open."""
    return Bounded(np.where(certain, chosen, 0.5), dtype, np.where(certain, 0, 0.5))


def choose(first, a, b, certain=True):
    """`a` where `first`, and else `b`. Where that is not `certain`, the two are within their errors of each other."""
    error = np.where(certain, np.where(first, a.error, b.error), np.maximum(a.error, b.error))
    sources = (a, lambda g: g * share(first, certain, a.dtype)), (b, lambda g: g * share(~first, certain, a.dtype))
    return Bounded(np.where(first, a.value, b.value), a.dtype, error, _broadcasting(*sources))


def _broadcasting(*sources):
    def summed(operand, rule):
        def gradient(g):
            g = rule(g)
            padded = (1,) * (g.ndim - operand.ndim) + operand.shape
            return total(g, tuple(at for at in range(g.ndim) if g.shape[at] != padded[at])).reshape(operand.shape)

        return operand, gradient

    return [summed(*source) for source in sources]


def _accumulation(dtype, terms):
    """The error of a sum in any order, as a share of its terms' sizes. Long sums round up and down alike."""
    return rounding(wide(dtype)) * min(terms, 4 * math.sqrt(terms))


def total(x, axes):
    """The sum along `axes`, which stay with extent 1."""
    terms = math.prod(x.shape[axis] for axis in axes)
    if terms == 1:
        return x
    value = x.value.sum(axes, x.value.dtype, keepdims=True)
    if not x.is_float:
        return Bounded(value, x.dtype)
    error = x.error + abs(x.value) * (rounding(x.dtype) + _accumulation(x.dtype, terms))

    def spread(g):
        return Bounded(np.broadcast_to(g.value, x.shape), g.dtype, g.error)

    return rounded(value, error.sum(axes, keepdims=True), x.dtype, [(x, spread)])


def running_total(x, axis):
    value = x.value.cumsum(axis, x.value.dtype)
    if not x.is_float:
        return Bounded(value, x.dtype)
    error = (x.error + abs(x.value) * rounding(wide(x.dtype)) * x.shape[axis]).cumsum(axis)
    backwards = (slice(None),) * axis + (slice(None, None, -1),)
    return rounded(value, error, x.dtype, [(x, lambda g: running_total(g[backwards], axis)[backwards])])


def product(x, axes):
    """The product along `axes` of floats that are not zero."""
    value = x.value.prod(axes, keepdims=True)
    growth = np.expm1((x.error / abs(x.value) + rounding(x.dtype)).sum(axes, keepdims=True))
    result = rounded(value, abs(value) * growth, x.dtype, [(x, lambda g: g * result / x)])
    return result


def extreme(x, axes, largest=True, first_only=False):
    """The maximum or minimum along `axes`. Every tie takes the gradient, or the first along a single axis."""
    value = (np.max if largest else np.min)(x.value, axes, keepdims=True)
    if not x.is_float:
        return Bounded(value, x.dtype)
    chosen = x.value == value
    slack = np.where(chosen, x.error, 0).max(axes, keepdims=True)
    rivals = ~(abs(x.value - value) > x.error + slack)
    error = np.where(rivals, x.error, 0).max(axes, keepdims=True)
    certain = ~rivals | (error == 0) | (rivals.sum(axes, keepdims=True) == 1)
    if first_only:
        chosen &= chosen.cumsum(*axes) == 1
    return Bounded(value, x.dtype, error, [(x, lambda g: g * share(chosen, certain, x.dtype))])


def matmul(a, b, random_signs=False):
    """`a @ b` for equal leading axes. `random_signs` says that `b` is a weight, drawn apart from `a`."""
    value = a.value @ b.value
    if not a.is_float:
        return Bounded(value, a.dtype)
    carried = a.error + abs(a.value) * _accumulation(a.dtype, a.shape[-1])
    if random_signs and not b.error.any():
        error = min(_QUADRATURE_MARGIN, math.sqrt(a.shape[-1])) * np.sqrt(carried**2 @ b.value**2)
    else:
        error = carried @ (abs(b.value) + b.error)
        if b.error.any():
            error += abs(a.value) @ b.error
    sources = (a, lambda g: matmul(g, b.mT, random_signs)), (b, lambda g: matmul(a.mT, g))
    return rounded(value, error, a.dtype, sources)


def blurred(x, forward=0.0, backward=0.0):
    """`x`, with a further error in it or in its gradient, each given as a share of the largest element."""
    error = x.error + forward * abs(x.value).max() if forward else x.error
    return Bounded(x.value, x.dtype, error, [(x, lambda g: blurred(g, backward))])


def positions_in(shape):
    """Numbers from 1, so that NumPy's padding with 0 stands for no element."""
    return np.arange(1, math.prod(shape) + 1).reshape(shape)


def rearranged(x, arrange, fill=0):
    """Any view, pad or lookup: `arrange` does to an array of positions what should be done to `x`."""
    positions = np.atleast_1d(arrange(positions_in(x.shape)))
    value = np.concatenate([np.array([fill], x.value.dtype), x.value.ravel()])[positions]
    error = np.concatenate([[0], x.error.ravel()])[positions] if x.error.any() else 0.0
    return Bounded(value, x.dtype, error, [(x, lambda g: scattered(g, positions, x.shape))])


def assigned(x, key, values):
    """`x` after `x[key] = values`."""
    positions = np.arange(math.prod(x.shape)).reshape(x.shape)
    positions[key] = positions_in(values.shape).reshape(positions[key].shape) + positions.size - 1
    return rearranged(joined([x.reshape((-1,)), values.reshape((-1,))], 0), lambda at: at[positions])


def scattered(x, positions, shape):
    """Zeros of `shape`, with the floats `x` added at `positions`."""

    def added(terms):
        return np.bincount(positions.ravel(), terms, math.prod(shape) + 1)[1:].reshape(shape)

    counts, error = added(None), added(x.error.ravel())
    sources = [(x, lambda g: rearranged(g, lambda _: positions))]
    if counts.max() <= 1:
        return Bounded(added(x.value.ravel()), x.dtype, error, sources)
    error += added(abs(x.value).ravel()) * (rounding(x.dtype) + rounding(wide(x.dtype)) * counts / 2)
    return rounded(added(x.value.ravel()), error, x.dtype, sources)


def joined(parts, axis):
    edges = list(itertools.accumulate((part.shape[axis] for part in parts), initial=0))
    keys = [(slice(None),) * axis + (slice(*pair),) for pair in itertools.pairwise(edges)]
    sources = [
        (part, lambda g, key=key: Bounded(g.value[key], g.dtype, g.error[key]))
        for part, key in zip(parts, keys, strict=True)
    ]
    value, error = np.concatenate([x.value for x in parts], axis), np.concatenate([x.error for x in parts], axis)
    return Bounded(value, parts[0].dtype, error, sources)
