"""Measure two one-thread MPI ranks against one, at the same batch size for each rank. Run it on idle cores."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from typing import Any

import numpy as np

# The shape of each rank's batch.
BATCHES = {"mlp": (128, 784), "lenet": (64, 1, 32, 32), "resnet18": (16, 3, 64, 64)}


def build(model: str) -> Any:
    from hybrid.gluon import model_zoo, nn

    if model == "resnet18":
        return model_zoo.vision.resnet18_v1()
    net = nn.HybridSequential()
    for channels in (6, 16) if model == "lenet" else ():
        net.add(nn.Conv2D(channels, 5, activation="relu"), nn.MaxPool2D(2))
    widths = (120, 84) if model == "lenet" else (256, 128)
    net.add(*(nn.Dense(width, activation="relu") for width in widths), nn.Dense(10))
    return net


def run_rank(model: str, seconds: float) -> None:
    """Print the median seconds of a step. A lone rank trains without MPI, as a user would."""
    from mpi4py import MPI

    import hybrid as mx

    world, net = MPI.COMM_WORLD, build(model)
    net.initialize(mx.init.Xavier())
    options = {"learning_rate": 0.001, "momentum": 0.9}
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", options, kvstore="mpi" if world.size > 1 else None)
    step = mx.gluon.TrainStep(net, mx.gluon.loss.SoftmaxCrossEntropyLoss(), trainer)
    generator, shape = np.random.default_rng(world.rank), BATCHES[model]
    data, label = mx.nd.array(generator.standard_normal(shape)), mx.nd.array(generator.integers(0, 10, shape[0]))

    def timed(steps: int) -> float:
        times = []
        for _ in range(steps):
            start = time.perf_counter()
            step(data, label)
            times.append(time.perf_counter() - start)
        return statistics.median(times)

    median = timed(world.bcast(max(5, int(seconds / timed(5)))))
    if world.rank == 0:
        print(median)


def measure(model: str, ranks: int, seconds: float) -> float:
    launcher = shutil.which("mpiexec", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]))
    if launcher is None:
        sys.exit("mpiexec is missing; `pip install mpich` provides it")
    command = [launcher, "-n", str(ranks), sys.executable, __file__, model, "--seconds", str(seconds), "--rank"]
    threads = {"HYBRID_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return float(subprocess.check_output(command, env=os.environ | threads))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(BATCHES), help=f"any of {', '.join(BATCHES)}")
    parser.add_argument("--seconds", type=float, default=3, help="how long to time each run")
    parser.add_argument("--rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.models) - set(BATCHES):
        parser.error(f"no model is named {', '.join(unknown)}")
    if options.rank:
        run_rank(options.models[0], options.seconds)
        return
    print("| model | batch a rank | step, 1 rank | step, 2 ranks | samples a second, 2 ranks over 1 |")
    print("|---|---|---|---|---|")
    for model in options.models:
        one, two = (measure(model, ranks, options.seconds) for ranks in (1, 2))
        print(f"| {model} | {BATCHES[model][0]} | {one * 1e3:.2f} ms | {two * 1e3:.2f} ms | {2 * one / two:.2f}x |")


if __name__ == "__main__":
    main()
