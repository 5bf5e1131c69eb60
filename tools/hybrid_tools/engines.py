"""Timing a model in hybrid, ONNX Runtime and OpenVINO, each in processes of its own."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import hybrid_runtime
import numpy as np

from hybrid._formats.files import PathLike
from hybrid._onnx.model import Port
from hybrid._onnx.summary import read_summary
from hybrid.base import MXNetError
from hybrid_ir import Array
from hybrid_tools import engine_process

ENGINES = tuple(engine_process.ENGINES)
# The share of an output's largest value by which engines may differ. They sum in other orders, and fuse other steps.
TOLERANCE, HALF_TOLERANCE = 1e-3, 2e-2

Call = Sequence[Array] | Mapping[str, Array]


@dataclass
class Measurement:
    """Of one engine. A start is from reading the model to the end of a first pass, without importing the engine."""

    engine: str
    status: Literal["ok", "missing", "failed"] = "ok"
    error: str = ""
    version: str = ""
    cold_seconds: float | None = None  # with an empty cache
    warm_seconds: float | None = None  # in a second process, with what the first has left in it
    rounds: list[float] = field(default_factory=list)  # the median seconds of a pass in each
    cold_peak_bytes: int | None = None
    peak_bytes: int | None = None  # of the second process
    # From the first engine that ran, as a share of the largest value. It is None for that one.
    difference: float | None = None
    agrees: bool | None = None

    @property
    def latency_seconds(self) -> float | None:
        return statistics.median(self.rounds) if self.rounds else None


class _Process:
    """Once it has failed, its measurement says why, and its replies are empty."""

    def __init__(self, result: Measurement, python: str, job: Mapping[str, Any], folder: Path) -> None:
        self._result, self._log = result, folder / "log"
        (folder / "job.json").write_text(json.dumps(job))
        threads = str(job["threads"])
        settings = {"OMP_NUM_THREADS": threads, "HYBRID_NUM_THREADS": threads, "HYBRID_CACHE_DIR": job["cache"]}
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [python, engine_process.__file__, folder / "job.json"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                env={**os.environ, **settings, "ORT_DISABLE_TELEMETRY": "1"},
            )

    def reply(self) -> dict[str, Any]:
        assert self._process.stdout
        if self._result.status != "ok":
            return {}
        line = self._process.stdout.readline()
        fields: dict[str, Any] = json.loads(line) if line.startswith(b"{") else {"error": self._last_words()}
        if fields.get("missing"):
            self._result.status = "missing"
        elif "error" in fields:
            self._result.status, self._result.error = "failed", fields["error"][:1000]
        return fields

    def _last_words(self) -> str:
        assert self._process.stdin
        self._process.stdin.close()
        status = self._process.wait()
        ending = f"it was killed by signal {-status}" if status < 0 else f"it exited with status {status}"
        return ": ".join([ending, *self._log.read_text(errors="replace").strip().splitlines()[-1:]])

    def time_a_round(self) -> None:
        assert self._process.stdin
        if self._result.status == "ok":
            with contextlib.suppress(BrokenPipeError):  # its reply says why
                self._process.stdin.write(b"\n")
        if "latency" in (fields := self.reply()):
            self._result.rounds.append(fields["latency"])

    def finish(self) -> int | None:
        """Its peak memory."""
        assert self._process.stdin
        self._process.stdin.close()
        peak = self.reply().get("peak")
        self._process.wait()  # an engine may still be writing to its cache
        return peak

    def close(self) -> None:
        with self._process:
            self._process.kill()


def compare_engines(
    model: PathLike,
    calls: Sequence[Call],
    *,
    threads: int | None = None,
    peers_python: PathLike | None = None,
    engines: Sequence[str] = ENGINES,
    rounds: int = 5,
    round_seconds: float = 0.3,
    own_files: tuple[PathLike, PathLike] | None = None,
    optimize: Mapping[str, Any] | None = None,
) -> list[Measurement]:
    """Time the ONNX file `model` on `calls`, each a list of inputs in order or a dict, and compare the outputs.

    If all calls have the same shapes, a pass is the first call, and the peers are told those shapes. Otherwise it is
    all of them. A list with fewer inputs than the first takes the rest from the last outputs of the call before, as a
    decoder takes its keys and values. The engines take turns at their `rounds`, so that a busy machine slows all alike.

    `own_files` are a `-symbol.json` and its weights, or "" for none, which hybrid then runs in place of `model`.
    `optimize` holds the arguments of `hybrid.optimize`, whose time is part of hybrid's starts. Its batches are dicts.
    """
    threads = hybrid_runtime.num_threads() if threads is None else threads
    if threads < 1:
        raise MXNetError(f"threads must be at least 1, not {threads}")
    if unknown := [name for name in engines if name not in ENGINES]:
        raise MXNetError(f"there is no engine {unknown[0]!r}; there are {', '.join(ENGINES)}")
    if peers_python and not (os.path.isfile(peers_python) and os.access(peers_python, os.X_OK)):
        raise MXNetError(f"{peers_python} is not a Python that can be run")
    if not calls:
        raise MXNetError("there must be at least one call")
    has_peers = any(name != "hybrid" for name in engines)
    ports = read_summary(model).inputs if has_peers or not own_files else [Port(str(x), None, None) for x in calls[0]]
    results = [Measurement(name) for name in engines]
    with tempfile.TemporaryDirectory(prefix="hybrid-bench-") as scratch, contextlib.ExitStack() as running:
        shared = _job(ports, calls, Path(scratch)) | {"threads": threads, "round_seconds": round_seconds}
        options = optimize and _with_saved_calibration(optimize, [port.name for port in ports], Path(scratch))
        _read_through(model, *(own_files or ()))
        warm = []
        for result in results:
            (folder := Path(scratch, result.engine)).mkdir()
            is_ours = result.engine == "hybrid"
            graph, params = os.fspath(model), None
            if is_ours and own_files:
                graph, params = os.fspath(own_files[0]), os.fspath(own_files[1])
            job = shared | {"engine": result.engine, "model": graph, "params": params, "cache": str(folder / "cache")}
            job["optimize"] = options if is_ours else None
            python = sys.executable if is_ours or not peers_python else os.path.abspath(peers_python)

            cold = running.enter_context(contextlib.closing(_Process(result, python, job | {"outputs": None}, folder)))
            first = cold.reply()
            result.cold_seconds, result.version = first.get("start"), first.get("version", "")
            result.cold_peak_bytes = cold.finish()
            if result.status == "ok":
                process = _Process(result, python, job | {"outputs": str(folder / "outputs.npz")}, folder)
                warm.append((result, running.enter_context(contextlib.closing(process))))
                result.warm_seconds = process.reply().get("start")
        for _, process in warm * rounds:
            process.time_a_round()
        for result, process in warm:
            result.peak_bytes = process.finish()
        _compare([result for result in results if result.status == "ok"], Path(scratch))
    return results


def _job(ports: Sequence[Port], calls: Sequence[Call], folder: Path) -> dict[str, Any]:
    """What all engines are told."""
    names = [port.name for port in ports]
    for number, call in enumerate(calls):
        is_whole = call.keys() == set(names) if isinstance(call, Mapping) else len(call) == len(names)
        if not is_whole and (isinstance(call, Mapping) or not number or len(call) > len(names)):
            raise MXNetError(f"call {number} must have the inputs {', '.join(names):.500}")
    lists = [[call[name] for name in names] if isinstance(call, Mapping) else call for call in calls]
    # hybrid's arrays have an axis, but the peers want a scalar as one.
    lists = [[np.reshape(x, ()) if y.shape == () else x for x, y in zip(call, ports, strict=False)] for call in lists]
    path, counts = _save_calls(folder / "calls.npz", lists)
    shapes = [np.shape(x) for x in lists[0]]
    is_fixed = all(list(map(np.shape, call)) == shapes for call in lists)
    values: dict[str, set[int]] = {}
    for port, shape in zip(ports, shapes, strict=True):
        for size, extent in zip(port.shape or (), shape, strict=False):
            if isinstance(size, str):
                values.setdefault(size, set()).add(extent)
    return {
        "names": names,
        "calls": path,
        "counts": counts,
        "timed": 1 if is_fixed else len(lists),
        "fixed_shapes": shapes if is_fixed else None,
        "fixed_sizes": {size: min(found) for size, found in values.items() if is_fixed and len(found) == 1},
    }


def _save_calls(path: Path, calls: Sequence[Sequence[Array]]) -> tuple[str, list[int]]:
    """The path, and each call's count of arrays."""
    arrays: dict[str, Any] = {f"{number}_{at}": x for number, call in enumerate(calls) for at, x in enumerate(call)}
    np.savez(path, **arrays)
    return str(path), list(map(len, calls))


def _with_saved_calibration(options: Mapping[str, Any], names: Sequence[str], folder: Path) -> dict[str, Any]:
    calls = [[batch[name] for name in names] for batch in options.get("calibration") or ()]
    return {**options, "calibration": _save_calls(folder / "calibration.npz", calls) if calls else None}


def _read_through(*paths: PathLike) -> None:
    """So that the first engine does not wait for the disk where the others need not."""
    for path in filter(os.path.isfile, paths):
        with open(path, "rb") as file:
            while file.read(1 << 20):
                pass


def _compare(results: Sequence[Measurement], scratch: Path) -> None:
    for result in results[1:]:
        first, other = (scratch / x.engine / "outputs.npz" for x in (results[0], result))
        with np.load(first) as ours, np.load(other) as theirs:
            # An exported graph gives its new state as further outputs.
            pairs = ((ours[key], theirs[key] if key in theirs else np.zeros((0, 0))) for key in ours)
            found = [(_difference(a, b), HALF_TOLERANCE if a.dtype == "float16" else TOLERANCE) for a, b in pairs]
        result.difference = max((difference for difference, _ in found), default=0.0)
        result.agrees = all(difference <= allowed for difference, allowed in found)


def _difference(ours: Array, theirs: Array) -> float:
    """Infinite if their shapes differ, or any integer, NaN or infinity."""
    ours, theirs = np.atleast_1d(ours, theirs)
    if ours.shape != theirs.shape:
        return np.inf
    is_real = np.isfinite(ours) & np.isfinite(theirs) & (ours.dtype.kind == "f")
    if not np.array_equal(ours[~is_real], theirs[~is_real], equal_nan=True):
        return np.inf
    a, b = ours[is_real].astype("float64"), theirs[is_real].astype("float64")
    return float(abs(a - b).max(initial=0) / (max(abs(a).max(initial=0), abs(b).max(initial=0)) or 1))
