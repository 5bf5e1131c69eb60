"""The size of a deployed LeNet, and how long a new process takes to load it and answer.

It needs g++. The status is 1 if the stripped program and the model are 1 MB more than the weights, or if the median
process takes 10 ms.
"""

import argparse
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import hybrid as mx
from hybrid.gluon import nn

MAX_EXTRA_BYTES, MAX_SECONDS = 1_000_000, 0.010

PROGRAM = r"""
#include <hybrid/model.h>

#include <chrono>
#include <cstdio>

int main(int, char** argv) {
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  hybrid::Model model(argv[1]);
  const auto loaded = Clock::now();
  const hybrid::Tensor input = model.input("data");
  std::fill_n(input.data<float>(), input.size(), 1.0f);
  model.run();
  const float score = *model.output(0).data<float>();
  const std::chrono::duration<double> loading = loaded - start, running = Clock::now() - loaded;
  std::printf("%.9f %.9f %.9g\n", loading.count(), running.count(), score);
}
"""


def lenet() -> nn.HybridSequential:
    net = nn.HybridSequential()
    for channels in 6, 16:
        net.add(nn.Conv2D(channels, 5, activation="relu"), nn.MaxPool2D(2))
    net.add(nn.Dense(120, activation="relu"), nn.Dense(84, activation="relu"), nn.Dense(10))
    net.initialize(mx.init.Xavier())
    return net


def build(program: Path) -> None:
    flags = subprocess.check_output([sys.executable, "-m", "hybrid_tools", "config", "--cxxflags", "--libs"], text=True)
    source = program.with_suffix(".cpp")
    source.write_text(PROGRAM)
    subprocess.run(["g++", "-std=c++17", "-O2", "-s", source, *shlex.split(flags), "-o", program], check=True)


def answer(program: Path, model: Path, wanted: float) -> tuple[float, float, float]:
    """The seconds to load, to run once, and from before the process starts until it has ended."""
    start = time.perf_counter()
    printed = subprocess.check_output([program, model])
    whole = time.perf_counter() - start
    loading, running, score = map(float, printed.split())
    if abs(score - wanted) > 1e-4:
        sys.exit(f"the program answered {score}, and Python {wanted}")
    return loading, running, whole


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200, help="processes to start (default: 200)")
    runs = parser.parse_args().runs
    if runs < 1:
        parser.error("--runs must be at least 1")

    net, data = lenet(), mx.nd.ones((1, 1, 32, 32))
    wanted = float(net(data).asnumpy()[0, 0])
    weight_bytes = sum(parameter.data().asnumpy().nbytes for parameter in net.collect_params().values())
    with tempfile.TemporaryDirectory() as folder:
        model, program = Path(folder, "lenet.so"), Path(folder, "answer")
        mx.deploy.compile(net, data, model)
        build(program)
        print(f"target: {mx.deploy.load(model).target}")
        sizes = {"weights": weight_bytes, "model": model.stat().st_size, "stripped program": program.stat().st_size}
        times = [answer(program, model, wanted) for _ in range(runs)]

    extra = sizes["model"] + sizes["stripped program"] - weight_bytes
    for name, size in {**sizes, "beyond the weights": extra}.items():
        print(f"{name:20}{size:9,} bytes")
    for name, seconds in zip(("load", "first run", "whole process"), zip(*times, strict=True), strict=True):
        print(f"{name:20}{statistics.median(seconds) * 1e3:9.2f} ms median, {max(seconds) * 1e3:.2f} ms at worst")
    return int(extra >= MAX_EXTRA_BYTES or statistics.median(whole for *_, whole in times) >= MAX_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
