"""One engine on one case, in that engine's interpreter. `compare.py` drives it over a socket."""

import importlib
import statistics
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path

import cases

_SECONDS_PER_ROUND = 0.4


def main() -> None:
    engine, name, threads, descriptor = sys.argv[1:]
    case, parent = cases.find(name), Connection(int(descriptor))
    builder = importlib.import_module("with_gluon" if engine.startswith(("hybrid", "mxnet")) else "with_torch")
    run = builder.load(engine, case, int(threads))
    start = time.perf_counter()
    result = run()
    first = time.perf_counter() - start
    # In training, the second result also shows that the first update agrees.
    parent.send((first, (result if case.varying else run()).ravel()[:4096].tolist()))
    while parent.recv():
        stamps = [time.perf_counter()]
        while len(stamps) < (2 if case.varying else 4) or stamps[-1] - stamps[0] < _SECONDS_PER_ROUND:
            run()
            stamps.append(time.perf_counter())
        parent.send(statistics.median(stamps[at] - stamps[at - 1] for at in range(1, len(stamps))))
    # Unlike getrusage, this leaves out the memory of the parent at the time of the fork.
    parent.send(int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024)


if __name__ == "__main__":
    main()
