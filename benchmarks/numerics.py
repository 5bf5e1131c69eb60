"""Measure the largest error of the generated float32 functions over all inputs, against float64."""

import argparse
import math
from collections.abc import Callable, Iterator

import numpy as np

from hybrid import gluon, nd

CHUNK = 1 << 20
FUNCTIONS = "exp expm1 log log1p tanh erf sin cos tan arcsin arccos arctan sinh cosh arcsinh arccosh arctanh cbrt"
# These have forms of their own.
EXPONENTS = (-2, -1, -0.5, 0.5, 1.5)


class Function(gluon.HybridBlock):
    def __init__(self, function: Callable) -> None:
        super().__init__()
        self.function = function
        self.hybridize()

    def hybrid_forward(self, F, *operands):
        return self.function(F, *operands)


def bit_patterns(stride: int) -> Iterator[list[np.ndarray]]:
    for start in range(0, 1 << 32, CHUNK * stride):
        yield [(start + np.arange(CHUNK) * stride).astype("uint32").view("float32")]


def bases_and_exponents(stride: int) -> Iterator[list[np.ndarray]]:
    """Each base meets any exponent, one that spreads the results over float32's range, and a whole one near that."""
    rng = np.random.default_rng(0)
    for (x,) in bit_patterns(stride):
        spreading = (rng.uniform(-152, 130, CHUNK) / np.log2(abs(x))).astype("float32")
        for y in rng.integers(0, 1 << 32, CHUNK, "uint32").view("float32"), spreading, spreading.round():
            yield [x, y]


def sweep(function: Function, inputs: Iterator[list[np.ndarray]]) -> tuple[float, list[float], int]:
    """The largest error in units of the last place, its inputs, and how many NaNs, infinities and signs are wrong."""
    worst, wrong = (0.0, [math.nan]), 0
    for operands in inputs:
        got = function(*map(nd.array, operands)).asnumpy()
        # Kernels for float64 call the C library.
        exact = function(*(nd.array(x, dtype="float64") for x in operands)).asnumpy()
        rounded = exact.astype("float32")
        finite = np.isfinite(rounded) & np.isfinite(got)
        differs = (~finite & (got != rounded)) | (np.signbit(got) != np.signbit(rounded))
        wrong += int((differs & ~(np.isnan(got) & np.isnan(rounded))).sum())
        errors = np.where(finite, abs(got - exact) / np.spacing(abs(rounded)), 0)
        worst = max(worst, (float(errors.max()), [float(x[errors.argmax()]) for x in operands]))
    return *worst, wrong


def main() -> None:
    cases = {name: lambda F, x, name=name: getattr(F, name)(x) for name in FUNCTIONS.split()}
    cases["power"] = lambda F, x, y: x**y
    cases.update({f"x**{y}": lambda F, x, y=y: x**y for y in EXPONENTS})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of: {' '.join(cases)}")
    parser.add_argument("--stride", type=int, default=127, help="try every STRIDE-th bit pattern; 1 tries them all")
    args = parser.parse_args()
    for name in args.names or cases:
        inputs = (bases_and_exponents if name == "power" else bit_patterns)(args.stride)
        with np.errstate(all="ignore"):
            error, at, wrong = sweep(Function(cases[name]), inputs)
        place = ", ".join(f"{x:.8g}" for x in at)
        print(f"{name:8} {error:.2f} ulp at {place}; {wrong} wrong NaNs, infinities or signs", flush=True)


if __name__ == "__main__":
    main()
