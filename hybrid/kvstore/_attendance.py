"""Keeping the ranks of an MPI job in step, and ending the job when one leaves. MPI itself would wait for ever."""

import atexit
import contextlib
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from hybrid.base import MXNetError
from hybrid.kvstore import _exit_status

# How long a rank that has failed, or left early, gives the others to report their errors and exit by themselves.
GRACE_SECONDS = 5.0
_POLL_SECONDS = 0.01
# On an abort, the launcher drops any output that it has not yet passed on.
_OUTPUT_SECONDS = 0.5
# In a roll call, this takes the place of the size of an exchange.
_LEAVING = -1
_RULE = "all ranks must train the same model for the same number of steps"


def _drop_launcher_socket() -> None:
    """MPICH's launcher overlooks the death of a rank whose forked child, such as a loader's worker, has its socket."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
        # The number stays taken, since MPI and this child's own children still believe in it.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), int(os.environ["PMI_FD"]))


# Workers may be forked before there is a trainer.
if "PMI_FD" in os.environ:
    os.register_at_fork(after_in_child=_drop_launcher_socket)


class Attendance:
    """Every exchange starts with a roll call, and a rank that leaves answers one more to say so."""

    def __init__(self, mpi: Any, world: Any) -> None:
        self._mpi, self._world = mpi, world
        self._process = os.getpid()
        self._answer, self._roll = np.empty(2), np.empty((world.size, 2))
        # Once a rank has left, nobody calls the roll again.
        self._absent: int | None = None
        self._mid_exchange = False
        if world.size > 1:
            _exit_status.watch()
            self._report, sys.excepthook = sys.excepthook, self._abort_on_exception
            # MPI_Finalize starts by deleting this attribute. At exit mpi4py calls it too late for Python code to run.
            self._key = mpi.Comm.Create_keyval(delete_fn=lambda *_: self._leave())
            mpi.COMM_SELF.Set_attr(self._key, True)
            atexit.register(self._at_exit)

    @contextlib.contextmanager
    def exchange(self, subject: str, size: int, value: float = 0) -> Iterator[float]:
        """Make sure that all ranks are about to exchange `size` bytes, and give the sum of their `value`."""
        if self._mid_exchange:
            raise self._refusal(subject, "its last exchange was interrupted, so it is out of step with the others")
        if self._absent is None:
            self._answer[:] = size, value
            self._mid_exchange = True
            self._call_roll().Wait()
            sizes, values = self._roll.T.tolist()
            if all(other == size for other in sizes):
                yield sum(values)
                self._mid_exchange = False  # an exception skips this, as it has skipped messages
                return
            self._mid_exchange = False
            if _LEAVING not in sizes:
                rank = next(rank for rank, other in enumerate(sizes) if other != size)
                raise self._refusal(subject, f"rank {rank} is exchanging something else; {_RULE}")
            self._absent = sizes.index(_LEAVING)
        raise self._refusal(subject, f"rank {self._absent} has exited; {_RULE}")

    def _call_roll(self) -> Any:
        # A rank that leaves must not block, and MPI matches a collective that does not only with its like.
        return self._world.Iallgather(self._answer, self._roll)

    def _refusal(self, subject: str, fault: str) -> MXNetError:
        return MXNetError(f"rank {self._world.rank} is exchanging {subject}, but {fault}")

    def _is_rank(self) -> bool:
        """A forked child inherits the hooks, but has no place in the job."""
        return os.getpid() == self._process and not self._mpi.Is_finalized()

    def _at_exit(self) -> None:
        if self._is_rank():
            self._mpi.COMM_SELF.Delete_attr(self._key)

    def _leave(self) -> None:
        """Wait until all ranks leave: for as long as that takes if all is well, and otherwise briefly."""
        if os.getpid() != self._process:
            return
        status = _exit_status.status()
        fault = f"with status {status}" if status else None
        try:
            if self._mid_exchange:
                self._abort(status, "in the middle of an exchange")
            if self._absent is None:
                self._absent = self._world.rank
                self._answer[:] = _LEAVING, 0
                self._wait(self._call_roll(), status, fault)
                if (self._roll[:, 0] != _LEAVING).any():
                    fault = fault or "while others were still training"
            self._wait(self._world.Ibarrier(), status, fault)
        except (KeyboardInterrupt, SystemExit):
            self._abort(status, "on a signal")

    def _wait(self, request: Any, status: int, fault: str | None) -> None:
        deadline = time.monotonic() + GRACE_SECONDS
        # MPI's own wait spins, on a core that a rank which goes on alone could use.
        while not request.Test():
            if fault and time.monotonic() > deadline:
                self._abort(status, fault)
            time.sleep(_POLL_SECONDS)

    def _abort_on_exception(self, *exception: Any) -> None:
        try:
            self._report(*exception)
        finally:
            if self._is_rank():
                self._abort(1, "with an exception")

    def _abort(self, status: int, fault: str) -> None:
        try:
            print(f"rank {self._world.rank} has exited {fault}, so the job ends", file=sys.stderr, flush=True)
            sys.stdout.flush()
            time.sleep(_OUTPUT_SECONDS)
        finally:
            self._mpi.COMM_WORLD.Abort(status or 1)
