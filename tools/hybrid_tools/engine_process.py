"""One engine on one model, as a script. A peer's Python may have neither hybrid nor its dependencies, but has NumPy.

Its argument is a JSON file that describes the job. It replies in lines of JSON: after a first pass through the calls,
after a round of passes for each line that it reads, and at the end of its input.
"""

from __future__ import annotations

import importlib.util
import itertools
import json
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

_LEAST_PASSES = 3


class Engine:
    """`run` takes and gives lists of the engine's own arrays. Its `package` is imported before the clock starts."""

    def run(self, inputs: list[Any]) -> list[Any]:
        raise NotImplementedError

    def wrap(self, array: Any) -> Any:
        return array

    def unwrap(self, value: Any) -> Any:
        return np.asarray(value)


class Hybrid(Engine):
    @staticmethod
    def package() -> Any:
        import hybrid

        return hybrid

    def __init__(self, package: Any, job: dict[str, Any]) -> None:
        self._array = package.np.array
        if job["params"] is None:
            self._block = package.onnx.load(job["model"])
        else:
            self._block = package.gluon.SymbolBlock.imports(job["model"], job["names"], job["params"] or None)
        if options := job["optimize"]:
            self._block = package.optimize(self._block, **options)

    def run(self, inputs: list[Any]) -> list[Any]:
        outputs = self._block(*inputs)
        return outputs if isinstance(outputs, list) else [outputs]

    def wrap(self, array: Any) -> Any:
        return self._array(array).as_nd_ndarray()  # which may have no axes

    def unwrap(self, value: Any) -> Any:
        return value.asnumpy()


class OnnxRuntime(Engine):
    @staticmethod
    def package() -> Any:
        import onnxruntime  # type: ignore[import-untyped, unused-ignore]

        return onnxruntime

    def __init__(self, package: Any, job: dict[str, Any]) -> None:
        package.disable_telemetry_events()
        settings = package.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = job["threads"], 3
        for size, value in job["fixed_sizes"].items():
            settings.add_free_dimension_override_by_name(size, value)
        self._names = job["names"]
        self._session = package.InferenceSession(job["model"], settings, providers=["CPUExecutionProvider"])

    def run(self, inputs: list[Any]) -> list[Any]:
        return list(self._session.run(None, {name: inputs[at] for at, name in enumerate(self._names)}))


class OpenVino(Engine):
    @staticmethod
    def package() -> Any:
        import openvino  # type: ignore[import-not-found, import-untyped, unused-ignore]

        return openvino

    def __init__(self, package: Any, job: dict[str, Any]) -> None:
        core, model = package.Core(), job["model"]
        if job["fixed_shapes"]:
            model = core.read_model(model)
            model.reshape(dict(enumerate(job["fixed_shapes"])))
        # It would choose bfloat16 where the CPU has it.
        settings = {
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": job["threads"],
            "CACHE_DIR": job["cache"],
        }
        compiled = core.compile_model(model, "CPU", settings)
        # Outputs are views of a request's memory, and may be the next call's inputs.
        self._requests = itertools.cycle([compiled.create_infer_request(), compiled.create_infer_request()])

    def run(self, inputs: list[Any]) -> list[Any]:
        return list(next(self._requests).infer(inputs, share_inputs=True, share_outputs=True).to_tuple())


# By the names of their packages.
ENGINES: dict[str, Any] = {"hybrid": Hybrid, "onnxruntime": OnnxRuntime, "openvino": OpenVino}


def _one_pass(engine: Engine, calls: list[list[Any]], kept: list[list[Any]] | None = None) -> float:
    """Its seconds, from NumPy to NumPy. Outputs that go on to the next call stay in the engine's arrays."""
    carried = len(calls[0]) - min(map(len, calls))
    seconds, outputs = 0.0, list[Any]()
    for call in calls:
        began = time.perf_counter()
        lacking = len(calls[0]) - len(call)
        outputs = engine.run([*map(engine.wrap, call), *outputs[len(outputs) - lacking :]])
        arrays = list(map(engine.unwrap, outputs[: len(outputs) - carried]))
        seconds += time.perf_counter() - began
        if kept is not None:
            kept.append([np.array(array) for array in arrays])
    return seconds


def _peak_bytes() -> int:
    """`getrusage` would count the parent's memory at the fork."""
    (line,) = (x for x in Path("/proc/self/status").read_text().splitlines() if x.startswith("VmHWM:"))
    return int(line.split()[1]) * 1024


def _read_calls(path: str, counts: list[int]) -> list[list[Any]]:
    with np.load(path) as file:
        return [[file[f"{number}_{at}"] for at in range(count)] for number, count in enumerate(counts)]


def _serve(job: dict[str, Any], reply: Any) -> None:
    if importlib.util.find_spec(job["engine"]) is None:
        reply(missing=True)
        return
    package = ENGINES[job["engine"]].package()
    calls = _read_calls(job["calls"], job["counts"])
    if job["optimize"] and job["optimize"]["calibration"]:
        job["optimize"]["calibration"] = list(map(tuple, _read_calls(*job["optimize"]["calibration"])))
    timed = calls[: job["timed"]]
    began = time.perf_counter()
    engine = ENGINES[job["engine"]](package, job)
    loading = time.perf_counter() - began
    reply(start=loading + _one_pass(engine, timed), version=package.__version__)
    for _ in sys.stdin:
        deadline, times = time.perf_counter() + job["round_seconds"], list[float]()
        while len(times) < (_LEAST_PASSES if len(timed) == 1 else 1) or time.perf_counter() < deadline:
            times.append(_one_pass(engine, timed))
        reply(latency=statistics.median(times))
    peak = _peak_bytes()  # before any outputs are kept
    if job["outputs"]:
        kept: list[list[Any]] = []
        _one_pass(engine, calls, kept)
        np.savez(
            job["outputs"], **{f"{x}_{y}": array for x, arrays in enumerate(kept) for y, array in enumerate(arrays)}
        )
    reply(peak=peak)


def main() -> None:
    # Whatever an engine prints must not mix with the replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    # Without this package, OpenVINO reports to nobody.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

    def reply(**fields: Any) -> None:
        print(json.dumps(fields), file=replies, flush=True)

    try:
        _serve(json.loads(Path(sys.argv[1]).read_text()), reply)
    except Exception as error:
        reply(error=f"{type(error).__name__}: {' '.join(str(error).split())}")


if __name__ == "__main__":
    main()
