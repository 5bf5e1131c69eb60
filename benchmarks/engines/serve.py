"""One engine on one case, in that engine's interpreter. `compare.py` drives it over a socket."""

import importlib
import resource
import statistics
import sys
import time
from multiprocessing.connection import Connection

import cases

_SECONDS_PER_ROUND = 0.4


def main() -> None:
    engine, name, threads, descriptor = sys.argv[1:]
    case, parent = cases.find(name), Connection(int(descriptor))
    builder = importlib.import_module("with_gluon" if engine.startswith(("hybrid", "mxnet")) else "with_torch")
    run = builder.load(engine, case, int(threads))
    start = time.perf_counter()
    run()
    first = time.perf_counter() - start
    # In training, the second result also shows that the first update agrees.
    parent.send((first, run().ravel()[:4096].tolist()))
    while parent.recv():
        stamps = [time.perf_counter()]
        while len(stamps) < 4 or stamps[-1] - stamps[0] < _SECONDS_PER_ROUND:
            run()
            stamps.append(time.perf_counter())
        parent.send(statistics.median(stamps[at] - stamps[at - 1] for at in range(1, len(stamps))))
    parent.send(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


if __name__ == "__main__":
    main()
