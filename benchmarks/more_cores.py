"""The estimated speed-up of inference on 2, 16 and 64 threads, beside the one measured on 2."""

import argparse
import sys
from pathlib import Path

import hybrid_runtime

import hybrid as mx

# The engines import each other by their bare names.
sys.path.insert(0, str(Path(__file__).with_name("engines")))
import cases
import with_gluon

CASES = ("lenet-b1", "lenet-b64", "resnet18-b1", "resnet50-b1", "resnet50-b1:8x3x224x224", "mobilenet-b1")
CASES += ("encoder-s128", "lstm")
THREADS = (2, 16, 64)


def row(name: str, rounds: int, repeats: int) -> str:
    case = cases.find(name)
    net, data = with_gluon.build(mx, case.layers), mx.nd.array(cases.inputs(case)[0][0])
    net.initialize(mx.init.Xavier())
    net(data)
    profiles = [mx.profile(net, data, repeats=repeats, threads=count) for _ in range(rounds) for count in THREADS]
    estimates = [profile.estimate for profile in profiles if profile.estimate]
    # The quickest of each, which is the least disturbed.
    alone = min(estimate.one_thread_seconds for estimate in estimates)
    measured = alone / min(profile.seconds for profile in profiles)
    best = [min((x for x in estimates if x.threads == count), key=lambda x: x.seconds) for count in THREADS]
    return f"| {name} | {alone * 1e3:.3g} | {measured:.2f} | {' | '.join(f'{x.speedup:.3g}' for x in best)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help="as for compare.py")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=10)
    arguments = parser.parse_args()
    hybrid_runtime.set_num_threads(2)
    print(f"| case | ms on 1 | measured on 2 | {' | '.join(f'estimated on {count}' for count in THREADS)} |")
    print("|---" + "|--:" * (2 + len(THREADS)) + "|")
    for name in arguments.cases:
        print(row(name, arguments.rounds, arguments.repeats), flush=True)


if __name__ == "__main__":
    main()
