"""Time hybrid beside whichever peers are installed, on the same networks and weights, and print Markdown tables."""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from engines import cases
from peak import peak_gflops

INFERENCE = ("hybrid", "onnxruntime", "openvino", "torch", "mxnet")
TRAINING = ("hybrid-step", "hybrid", "torch", "mxnet")
_OTHERS = ("hybrid-eager", "mxnet-eager", "torch-compile")
_AGREEMENT = 1e-3  # as a share of the largest output


class Result(NamedTuple):
    rounds: list[float]
    first_call: float
    megabytes: float


def interpreter(engine: str, pythons: list[str]) -> str | None:
    modules = {engine.split("-")[0], *["torch"] * (engine in ("onnxruntime", "openvino"))}
    probe = f"import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, {modules})))"
    return next((python for python in pythons if subprocess.call([python, "-c", probe]) == 0), None)


def measure(name: str, engines: dict[str, str], threads: int, rounds: int) -> dict[str, Result]:
    """Each engine has its own process and an empty cache. They take turns, so that all meet the same noise."""
    with contextlib.ExitStack() as stack:
        cache, links, replies = stack.enter_context(tempfile.TemporaryDirectory()), {}, {}
        for engine, python in engines.items():
            links[engine], theirs = multiprocessing.Pipe()
            settings = dict.fromkeys(("OMP_NUM_THREADS", "HYBRID_NUM_THREADS"), str(threads))
            settings |= {"HYBRID_CACHE_DIR": f"{cache}/{engine}", "PYTHONWARNINGS": "ignore"}
            command = [python, "-B", Path(__file__).parent / "engines/serve.py", engine, name, threads, theirs.fileno()]
            process = subprocess.Popen(
                list(map(str, command)), env=os.environ | settings, pass_fds=[theirs.fileno()], stdout=sys.stderr
            )
            stack.callback(process.kill)
            theirs.close()
            try:
                replies[engine] = links[engine].recv()
            except EOFError:
                if engine.startswith("hybrid"):
                    sys.exit(f"{engine} failed on {name}")
                del links[engine]
        engine, (_, reference) = list(replies.items())[-1]
        for other, (_, output) in replies.items():
            if not np.abs(np.subtract(output, reference)).max() <= _AGREEMENT * np.abs(reference).max():
                sys.exit(f"{other} and {engine} disagree on {name}")
        times: dict[str, list[float]] = {engine: [] for engine in links}
        for engine in list(links) * rounds:
            time.sleep(0.2)  # the last engine's threads are still spinning
            links[engine].send(True)
            times[engine].append(links[engine].recv())
        for link in links.values():
            link.send(False)
        return {engine: Result(times[engine], replies[engine][0], link.recv()) for engine, link in links.items()}


def speed_up(results: dict[str, Result]) -> float | None:
    """Of the first engine over the fastest peer, as the median of the rounds."""
    peers = [result.rounds for engine, result in results.items() if not engine.startswith("hybrid")]
    ours = next(iter(results.values())).rounds
    return float(np.median(np.divide(min(peers, key=statistics.median), ours))) if peers else None


def row(name: str, engines: list[str], results: dict[str, Result], peak: float) -> list[str]:
    case, ours, ratio = cases.find(name), next(iter(results.values())), speed_up(results)
    cells = [name, *(f"{statistics.median(results[x].rounds) * 1e3:.3g}" if x in results else "fails" for x in engines)]
    cells += [f"{ratio:.2f}" if ratio else "-", f"{ours.first_call:.2f}"]
    cells.append(" / ".join(f"{results[x].megabytes:.0f}" if x in results else "-" for x in engines))
    if case.trains:
        return cells
    flops = 2 * sum(cases.multiply_adds(case.layers, shape)[0] for shape in cases.shapes(case))
    return [*cells, f"{flops / statistics.median(ours.rounds) / 1e9 / peak:.0%}" if flops else "-"]


def draw(ratios: dict[str, float], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7, 0.9 + 0.28 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(ratios), list(ratios.values()), color=["C0" if x >= 1 else "C3" for x in ratios.values()])
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xlabel="speed of hybrid, where the fastest peer is 1", xlim=(0, 1.1 * max(1, *ratios.values())))
    axes.invert_yaxis()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(cases.CASES), help="NAME or NAME:SHAPE; by default all")
    parser.add_argument("--python", action="append", default=[], help="another interpreter to look for peers in")
    parser.add_argument("--engines", nargs="+", choices=sorted({*INFERENCE, *TRAINING, *_OTHERS}))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--chart", type=Path, help="draw the speed-ups into this picture")
    args = parser.parse_args()

    peak, ratios = peak_gflops() * args.threads, {}
    print(f"Milliseconds per call or pass of a stream, on {args.threads} threads with a peak of {peak:.0f} GFLOP/s.")
    for trains, usual, last in (False, INFERENCE, ["share of peak"]), (True, TRAINING, []):
        names = [name for name in args.cases if cases.find(name).trains == trains]
        found = {engine: interpreter(engine, [sys.executable, *args.python]) for engine in args.engines or usual}
        engines = {engine: python for engine, python in found.items() if python}
        if names:
            print("\n| case |", " | ".join([*engines, "speed-up", "first call, s", "peak MB", *last]), "|")
            print("|---|" + "--:|" * (len(engines) + 3 + len(last)))
        for name in names:
            results = measure(name, engines, args.threads, args.rounds)
            print("|", " | ".join(row(name, list(engines), results, peak)), "|", flush=True)
            if ratio := speed_up(results):
                ratios[name] = ratio
    if args.chart:
        draw(ratios, args.chart)


if __name__ == "__main__":
    main()
