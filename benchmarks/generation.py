"""Time examples/generate_text.py beside transformers' `generate`, on the same weights, prompt and threads.

Each round starts a new process for each engine, which generates twice: once as a user's script would, and once more for
the steady speed. A round before them is not counted. It fills the caches of plans, of bytecode and of files.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

sys.path.append(str(Path(__file__).parents[1] / "examples"))

PROMPT = "The history of computing is full of machines that were built for one purpose and then"
Generator = Callable[[str, int], list[int]]


class Result(NamedTuple):
    tokens: list[int]
    start_up: float  # seconds from the start of the process until the model is ready
    whole: float  # and until the last token
    steady: float  # seconds for the prompt and the tokens, the second time
    megabytes: float


def with_hybrid(folder: Path) -> Generator:
    import generate_text

    tokenizer, net = generate_text.read_tokenizer(folder), generate_text.load(folder)
    return lambda prompt, count: list(generate_text.generate(net, list(tokenizer.encode(prompt).ids), count))


def with_torch(folder: Path) -> Generator:
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    net = transformers.AutoModelForCausalLM.from_pretrained(folder)
    end = net.config.eos_token_id

    @torch.inference_mode()
    def generate(prompt: str, count: int) -> list[int]:
        inputs = tokenizer(prompt, return_tensors="pt")
        tokens = net.generate(**inputs, max_new_tokens=count, do_sample=False, pad_token_id=end)
        return [token for token in tokens[0, inputs["input_ids"].shape[1] :].tolist() if token != end]

    return generate


ENGINES = {"hybrid": with_hybrid, "torch": with_torch}


def serve(engine: str, folder: str, prompt: str, count: int, started: float) -> Result:
    generate = ENGINES[engine](Path(folder))
    ready = time.monotonic()
    tokens = generate(prompt, count)
    finished = time.monotonic()
    again = generate(prompt, count)
    steady = time.monotonic() - finished
    if again != tokens:
        sys.exit(f"{engine} gave other tokens the second time")
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return Result(tokens, ready - started, finished - started, steady, peak)


def measure(python: str, threads: int, bytecode: str, *job: Any) -> Result:
    settings = dict.fromkeys(("OMP_NUM_THREADS", "HYBRID_NUM_THREADS"), str(threads))
    # Otherwise an editable install may compile its Python sources in every process, which a wheel never does.
    settings |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
    # On Linux all processes read the same monotonic clock.
    command = [python, __file__, "--serve", json.dumps([*job, time.monotonic()])]
    finished = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    if finished.returncode:
        sys.exit(f"{job[0]} failed in {python}:\n{finished.stderr}")
    return Result(*json.loads(finished.stdout.splitlines()[-1]))


def report(results: dict[str, list[Result]]) -> None:
    """Medians of the rounds."""
    rows: dict[str, Callable[[Result], float]] = {
        "tokens a second, steady, with the prompt": lambda x: len(x.tokens) / x.steady,
        "start-up, s": lambda x: x.start_up,
        "prompt and tokens after start-up, s": lambda x: x.whole - x.start_up,
        "whole new process, s": lambda x: x.whole,
        "peak MB": lambda x: x.megabytes,
    }
    print("\n| | hybrid | torch | hybrid / torch | torch / hybrid |\n|---|--:|--:|--:|--:|")
    for name, figure in rows.items():
        ours, theirs = (statistics.median(map(figure, results[engine])) for engine in ENGINES)
        print(f"| {name} | {ours:.4g} | {theirs:.4g} | {ours / theirs:.2f} | {theirs / ours:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has torch and transformers")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on Hugging Face, or a folder")
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--serve", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        print(json.dumps(serve(*args.serve)))
        return
    if min(args.tokens, args.threads, args.rounds) < 1:
        parser.error("--tokens, --threads and --rounds must be at least 1")
    from pretrained import fetch

    job = str(fetch(args.model)), args.prompt, args.tokens
    results: dict[str, list[Result]] = {engine: [] for engine in ENGINES}
    with tempfile.TemporaryDirectory() as bytecode:
        for _ in range(1 + args.rounds):
            for engine, python in ("hybrid", sys.executable), ("torch", args.python):
                results[engine].append(measure(python, args.threads, bytecode, engine, *job))
            ours, theirs = (results[engine][-1].tokens for engine in ENGINES)
            if ours != theirs:
                sys.exit(f"The tokens differ.\nhybrid: {ours}\ntorch: {theirs}")
    if not ours:
        sys.exit("The model ends the text at once. Give another prompt.")
    print(f"Both give the same {len(ours)} tokens, on {args.threads} threads.")
    report({engine: rounds[1:] for engine, rounds in results.items()})


if __name__ == "__main__":
    main()
