"""What it costs that sizes vary: one program for all against a program for each shape, and the first call at a size."""

import argparse
import functools
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import hybrid as mx

# The engines import each other by their bare names.
sys.path.insert(0, str(Path(__file__).with_name("engines")))
import cases
import with_gluon

# The axes that vary in each case.
VARYING = {
    "mlp-b1:64x784": (0,),
    "lenet-b64": (0,),
    "gelu-norm": (0,),
    "resnet18-b1": (2, 3),
    "resnet18-b1:8x3x128x128": (0,),
    "resnet50-b1": (2, 3),
    "mobilenet-b1": (2, 3),
    "encoder-s128": (0,),
    "lstm": (0, 1),
    "train-mlp": (0,),
    "train-lenet": (0,),
    "train-resnet18": (0,),
    "train-lstm": (0, 1),
    "train-encoder-stream": (0,),
}
_SHAPES = 5
_SECONDS_PER_TURN = 0.05
_NEW_SIZES = 300


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def turn(work: Callable[[], object]) -> float:
    """The median call. The first is left out, since the other program has had the caches."""
    work()
    times = [seconds(work)]
    while sum(times) < _SECONDS_PER_TURN:
        times.append(seconds(work))
    return statistics.median(times)


def slowdowns(name: str, rounds: int) -> list[float]:
    """At shapes that the varying program was not compiled at."""
    case = cases.find(name)._replace(calls=4 * _SHAPES, varying=VARYING[name])
    calls = list({data.shape: list(map(mx.nd.array, (data, labels))) for data, labels in cases.inputs(case)}.values())
    engine = "hybrid-step" if case.trains else "hybrid"
    varying, fixed = (with_gluon.prepare(mx, engine, case, calls[0][0], **x) for x in ({}, {"dynamic": False}))
    for call in calls[:2]:
        varying(*call)
    ratios = []
    for call in calls[2 : 2 + _SHAPES]:
        ours, theirs = (functools.partial(function, *call) for function in (varying, fixed))
        ratios.append(statistics.median(turn(ours) / turn(theirs) for _ in range(rounds)))
    return ratios


def new_size_seconds(net: Any, shapes: list[tuple[int, ...]]) -> float:
    """How much longer the first call at a size takes than the next, in the median."""
    net.initialize()
    net.hybridize()
    calls = [functools.partial(net, mx.nd.array(np.ones(shape))) for shape in shapes]
    return statistics.median(seconds(call) - seconds(call) for call in calls)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(VARYING), help=f"of {', '.join(VARYING)}")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    print("\nThe time of one program for all sizes, where that of a program for the one shape is 1.\n")
    print("| case | axes | geometric mean | worst |\n|---|---|--:|--:|")
    means = []
    for name in args.cases:
        ratios = slowdowns(name, args.rounds)
        means.append(statistics.geometric_mean(ratios))
        print(f"| {name} | {', '.join(map(str, VARYING[name]))} | {means[-1]:.2f} | {max(ratios):.2f} |", flush=True)
    print(f"| all | | {statistics.geometric_mean(means):.2f} | |\n")
    # Small inputs, so that the noise of the arithmetic does not hide the cost.
    order = np.random.default_rng(0).permutation(_NEW_SIZES).tolist()
    streams = {
        "lenet-b1": [(1 + number, 1, 32, 32) for number in order if number < 60],
        "mobilenet-b1": [(1, 3, 8 + number % 17, 8 + number // 17) for number in order],
    }
    for name, shapes in streams.items():
        cost = new_size_seconds(with_gluon.build(mx, cases.find(name).layers), shapes)
        print(f"A new size of {name} costs {cost * 1e6:.0f} µs.")


if __name__ == "__main__":
    main()
