"""Measure the largest error of the generated float32 functions over all inputs, against float64."""

import argparse
import math

import numpy as np

from hybrid import gluon, nd

CHUNK = 1 << 20


class Function(gluon.HybridBlock):
    def __init__(self, operator: str) -> None:
        super().__init__()
        self.operator = operator
        self.hybridize()

    def hybrid_forward(self, F, x):
        return getattr(F, self.operator)(x)


def sweep(name: str, stride: int) -> tuple[float, float, int]:
    """The largest error in units of the last place, its input, and how many NaNs and infinities are wrong."""
    function, worst, wrong = Function(name), (0.0, math.nan), 0
    for start in range(0, 1 << 32, CHUNK * stride):
        x = (start + np.arange(CHUNK) * stride).astype("uint32").view("float32")
        got = function(nd.array(x)).asnumpy()
        wide = x.astype("float64")
        # NumPy has no erf, and float64 kernels call the C library's.
        exact = function(nd.array(wide, dtype="float64")).asnumpy() if name == "erf" else getattr(np, name)(wide)
        rounded = exact.astype("float32")
        finite = np.isfinite(rounded) & np.isfinite(got)
        wrong += int((~finite & (got != rounded) & ~(np.isnan(got) & np.isnan(rounded))).sum())
        errors = np.where(finite, abs(got - exact) / np.spacing(abs(rounded)), 0)
        worst = max(worst, (float(errors.max()), float(x[errors.argmax()])))
    return *worst, wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stride", type=int, default=127, help="try every STRIDE-th bit pattern; 1 tries them all")
    stride = parser.parse_args().stride
    for name in ("exp", "expm1", "log", "log1p", "tanh", "erf"):
        with np.errstate(all="ignore"):
            error, at, wrong = sweep(name, stride)
        print(f"{name:6} {error:.2f} ulp at {at:.8g}; {wrong} wrong NaNs or infinities")


if __name__ == "__main__":
    main()
