"""The threads or forked processes that load the batches of one epoch, and hand them back in order."""

import contextlib
import multiprocessing
import os
import pickle
import queue
import random
import signal
import threading
import traceback
from collections import deque
from collections.abc import Callable
from concurrent import futures
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import hybrid_runtime
import numpy as np

from hybrid._base import modes

# Makes a batch from a seed and a list of indices.
Load = Callable[[int, Any], Any]


def _late(timeout: float | None) -> TimeoutError:
    return TimeoutError(f"a DataLoader worker took more than {timeout} s for a batch; raise timeout if that is normal")


def _take_mode(np_shape: bool, np_array: bool) -> None:
    """The mode belongs to each thread. A forked process has that of the thread that forked it."""
    modes.current.np_shape, modes.current.np_array = np_shape, np_array


class Threads:
    def __init__(self, load: Load, count: int) -> None:
        mode = modes.current.np_shape, modes.current.np_array
        self._load, self._pool = load, futures.ThreadPoolExecutor(count, "DataLoader", _take_mode, mode)
        self._pending: deque[futures.Future[Any]] = deque()

    def submit(self, seed: int, items: Any) -> None:
        self._pending.append(self._pool.submit(self._load, seed, items))

    def collect(self, timeout: float | None) -> Any:
        future = self._pending.popleft()
        if not futures.wait([future], timeout).done:
            raise _late(timeout)
        return future.result()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


class Processes:
    """Forked, so that the dataset is neither copied nor pickled. Batches go to the workers in turn."""

    def __init__(self, load: Load, count: int) -> None:
        self._workers: list[tuple[BaseProcess, Connection]] = []
        self._submitted = self._collected = 0
        self._owner = os.getpid()
        context = multiprocessing.get_context("fork")
        for _ in range(count):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(load, theirs, ours), daemon=True)
            with theirs:
                process.start()
            self._workers.append((process, ours))

    def submit(self, seed: int, items: Any) -> None:
        process, connection = self._workers[self._submitted % len(self._workers)]
        self._submitted += 1
        try:
            connection.send((seed, items))
        except ConnectionError:
            raise _death(process) from None

    def collect(self, timeout: float | None) -> Any:
        process, connection = self._workers[self._collected % len(self._workers)]
        self._collected += 1
        ready = wait([connection, *(worker.sentinel for worker, _ in self._workers)], timeout)
        if not ready:
            raise _late(timeout)
        for worker, _ in self._workers:
            if worker.sentinel in ready:
                raise _death(worker)
        try:
            batch, error = connection.recv()
        except (EOFError, OSError):
            raise _death(process) from None
        if error is not None:
            raise error
        return batch

    def close(self) -> None:
        if os.getpid() != self._owner:  # a later worker has inherited this object
            return
        for process, connection in self._workers:
            process.kill()
            connection.close()
        for process, _ in self._workers:
            process.join()


def _death(process: BaseProcess) -> RuntimeError:
    process.join(1)
    code = process.exitcode or 0
    cause = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
    hint = "it may have run out of memory" if code == -signal.SIGKILL else "num_workers=0 may show why"
    return RuntimeError(f"DataLoader worker {process.pid} {cause}; {hint}")


def _serve(load: Load, connection: Connection, parents_end: Connection) -> None:
    parents_end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    hybrid_runtime.set_num_threads(1)
    modes.current.recording = modes.current.training = False
    # Threads do the talking, so that a full pipe holds up neither the loading nor the parent.
    tasks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    for ends in (connection.recv_bytes, tasks.put), (replies.get, connection.send_bytes):
        threading.Thread(target=_relay, args=ends, daemon=True).start()
    while True:
        try:
            seed, items = pickle.loads(tasks.get())
            random.seed(seed)
            np.random.seed(divmod(seed, 2**32))
            replies.put(pickle.dumps((load(seed, items), None), pickle.HIGHEST_PROTOCOL))
        except Exception as error:
            replies.put(pickle.dumps((None, _portable(error))))


def _relay(take: Callable[[], bytes], give: Callable[[bytes], None]) -> None:
    with contextlib.suppress(EOFError, OSError):
        while True:
            give(take())
    os._exit(0)  # the parent is gone


def _portable(error: Exception) -> Exception:
    """The error with its traceback as a note, or a RuntimeError if it does not survive pickling."""
    note = "In a DataLoader worker:\n" + "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(note)
    return error
