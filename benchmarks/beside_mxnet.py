"""What the checks of model zoos share: each case runs on MXNet and then under the alias, in a process of its own.

MXNet gives a network random weights, and saves them with its results. hybrid loads the weights into the same Python
class, and measures how far its own results are from those.
"""

import argparse
import importlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

TOLERANCE = 1e-4  # of the largest magnitude in each output
WAYS = "eager", "hybridized", "exported"

Arrays = Sequence[np.ndarray]


class Case(Protocol):
    """Each half may return "seconds". `replay` also returns an error for each of the `WAYS` that it ran."""

    def record(self, mx: Any, folder: Path, repeats: int) -> dict[str, float]: ...

    def replay(self, mx: Any, folder: Path, repeats: int) -> dict[str, float]: ...


def largest_error(ours: Arrays, theirs: Arrays) -> float:
    pairs = list(zip(ours, theirs, strict=True))
    if any(x.shape != y.shape for x, y in pairs):
        return np.inf
    return float(np.max([abs(x - y).max() / (abs(y).max() or 1) for x, y in pairs]))


def randomize(mx: Any, net: Any, x: Any, magnitude: float) -> None:
    # In place of the layers' own initializers too, some of which make a head's outputs all but constant.
    net.collect_params(".*weight").setattr("init", mx.init.Xavier("gaussian", "in", magnitude))
    net.initialize(force_reinit=True)
    net(x)
    # At their first values, these would hide a mix-up between them.
    for pattern, low, high in (".*(gamma|_var)$", 0.7, 1.3), (".*(beta|bias|_mean)$", -0.1, 0.1):
        for parameter in net.collect_params(pattern).values():
            parameter.set_data(mx.nd.random.uniform(low, high, parameter.shape))


def run(net: Any, x: Any) -> Arrays:
    outputs = net(x)
    return [y.asnumpy() for y in (outputs if isinstance(outputs, list | tuple) else [outputs])]


def median_seconds(net: Any, x: Any, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        run(net, x)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


@dataclass(frozen=True)
class Inference:
    """One call of a network: eagerly, hybridized, and from the files that MXNet exports."""

    build: Callable[[], Any]
    shape: tuple[int, ...] | None = None  # by default one image of the network's `in_size`
    exportable: bool = True
    hybridized_children: Sequence[str] = ()  # for a network that cannot be traced as a whole
    error: Callable[[Arrays, Arrays], float] = largest_error
    magnitude: float = 1.5  # of the random weights

    def record(self, mx: Any, folder: Path, repeats: int) -> dict[str, float]:
        net = self.build()
        x = mx.nd.random.normal(shape=self.shape or (1, 3, *net.in_size))
        randomize(mx, net, x, self.magnitude)
        net.hybridize(self.exportable, static_alloc=True, static_shape=True)
        np.savez(folder / "arrays.npz", x.asnumpy(), *run(net, x))
        net.save_parameters(str(folder / "weights.params"))
        if self.exportable:
            net.export(str(folder / "net"))
        return {"seconds": median_seconds(net, x, repeats)}

    def replay(self, mx: Any, folder: Path, repeats: int) -> dict[str, float]:
        x, *expected = np.load(folder / "arrays.npz").values()
        x = mx.nd.array(x)
        net = self.build()
        net.load_parameters(str(folder / "weights.params"))
        errors = {"eager": self.error(run(net, x), expected)}
        for block in [getattr(net, child) for child in self.hybridized_children] or [net]:
            block.hybridize()
        errors["hybridized"] = self.error(run(net, x), expected)
        if self.exportable:
            exported = mx.gluon.SymbolBlock.imports(folder / "net-symbol.json", ["data"], folder / "net-0000.params")
            exported.hybridize()
            errors["exported"] = self.error(run(exported, x), expected)
        return errors | {"seconds": median_seconds(net, x, repeats)}


def run_half(case: Case, args: argparse.Namespace) -> dict[str, float]:
    if args.half == "replay":
        importlib.import_module("hybrid.compat").install()
    mx = importlib.import_module("mxnet")
    mx.random.seed(0)
    return (case.record if args.half == "record" else case.replay)(mx, args.folder, args.repeats)


def in_process_of(python: str, half: str, name: str, folder: Path, repeats: int) -> dict[str, float]:
    command = [python, sys.argv[0], python, name, "--half", half, "--folder", str(folder), "--repeats", str(repeats)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{half} ended with {done.returncode}: {' '.join(done.stderr.splitlines()[-3:])}")
    result: dict[str, float] = json.loads(done.stdout.splitlines()[-1])
    return result


def compare(name: str, folder: Path, args: argparse.Namespace) -> bool:
    """Print one row, and return whether the case passes."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        theirs = in_process_of(args.python, "record", name, folder, args.repeats).get("seconds")
        errors = in_process_of(sys.executable, "replay", name, folder, args.repeats)
    except RuntimeError as error:
        print(f"{name:36} {error}", flush=True)
        return False
    ours = errors.pop("seconds", None)
    agrees = all(error <= TOLERANCE for error in errors.values())
    columns = "".join(f"{errors[way]:11.1e}" if way in errors else " " * 11 for way in WAYS)
    too_slow = False
    if ours and theirs:
        columns += f"{theirs * 1e3:10.1f}{ours * 1e3:10.1f}{theirs / ours:9.1f}x"
        too_slow = args.faster and ours > theirs
    print(f"{name:36}{columns}{'' if agrees else '  DIFFERS'}", flush=True)
    return agrees and not too_slow


def main(description: str | None, defaults: Sequence[str], find_case: Callable[[str], Case]) -> int:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python", help="a Python that has MXNet 1.9.1")
    parser.add_argument("cases", nargs="*", default=defaults)
    parser.add_argument("--repeats", type=int, default=20, help="timed calls of each model")
    parser.add_argument("--faster", action="store_true", help="also fail if a model is slower than on MXNet")
    parser.add_argument("--folder", type=Path, help="keep MXNet's files here")
    parser.add_argument("--half", choices=["record", "replay"], help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.half:
        print(json.dumps(run_half(find_case(args.cases[0]), args)))
        return 0

    errors = "".join(f"{way:>11}" for way in WAYS)
    print(f"{'case':36}{errors}{'MXNet ms':>10}{'hybrid ms':>10}{'speed-up':>10}")
    passed = 0
    for name in args.cases:
        with tempfile.TemporaryDirectory() as scratch:
            passed += compare(name, (args.folder or Path(scratch)) / name, args)
    print(f"{passed} of {len(args.cases)} cases pass")
    return int(passed < len(args.cases))
