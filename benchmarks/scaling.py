"""Compile times, activation memory, and how each grows when the graph or the batch is ten times the size."""

import argparse
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor

import hybrid as mx
from hybrid.gluon import nn
from hybrid.gluon.model_zoo import vision


def chain(depth: int) -> nn.HybridSequential:
    """Every layer has another width, so that no two share a kernel."""
    net = nn.HybridSequential()
    net.add(*(nn.Dense(64 + (37 * layer) % 211, activation="tanh") for layer in range(depth)))
    return net


def measure(model: str, batch: int) -> None:
    is_chain = model.isdigit()
    net = chain(int(model)) if is_chain else vision.get_model(model)
    data = mx.nd.random.normal(shape=(batch, 64) if is_chain else (batch, 3, 224, 224))
    net.initialize(mx.init.Xavier())
    net.infer_shape(data)
    for parameter in net.collect_params().values():
        parameter._finish_deferred_init()
    net.hybridize()
    start = time.perf_counter()
    net(data)
    first = time.perf_counter() - start
    seconds = min(timeit.repeat(lambda: net(data), number=1, repeat=10))
    (size,) = re.findall(r"([\d,]+) bytes of activations", mx.explain(net, data))
    print(f"{first:.2f} | {seconds * 1e3:.3g} | {int(size.replace(',', '')) / 1e6:.3g} |")


def peak_megabytes(batches: range) -> int:
    net = vision.resnet50_v1()
    net.initialize()
    net.hybridize()
    for batch in batches:
        net(mx.nd.ones((batch, 3, 224, 224)))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--one", nargs=2, metavar=("MODEL", "BATCH"), help="measure one network in this process")
    if one := parser.parse_args().one:
        return measure(one[0], int(one[1]))
    print("| network | batch | cache | first call, s | later calls, ms | activations, MB |\n|---|--:|---|--:|--:|--:|")
    for model, batch in ("resnet50_v1", 1), ("resnet50_v1", 10), ("20", 32), ("200", 32):
        with tempfile.TemporaryDirectory() as cache:
            for state in ("empty", "on disk")[: 1 + (batch == 1)]:
                print(f"| {model}{' dense layers' * model.isdigit()} | {batch} | {state} | ", end="", flush=True)
                command = [sys.executable, __file__, "--one", model, str(batch)]
                subprocess.run(command, env=os.environ | {"HYBRID_CACHE_DIR": cache}, check=True)
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        alone, together = fresh.map(peak_megabytes, [range(8, 9), range(1, 9)])
    print(f"\nresnet50_v1 peaks at {alone} MB at batch 8, and at {together} MB for batches 1 to 8 in one process.")


if __name__ == "__main__":
    main()
