"""Data-parallel training over MPI: sharing weights, averaging gradients, and ending the job when a rank fails."""

import atexit
import contextlib
import functools
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import hybrid_runtime
import numpy as np

from hybrid.base import MXNetError
from hybrid.gluon.parameter import Parameter
from hybrid.ndarray.ndarray import NDArray
from hybrid_ir import Array

# Large enough to hide a message's latency, and small enough to stay in cache between packing and sending.
BUCKET_BYTES = 4 << 20


def buckets(arrays: Sequence[Array]) -> Iterator[list[Array]]:
    """Runs of flattened arrays of one dtype. Only an array on its own may exceed the bucket size."""
    bucket: list[Array] = []
    size = 0
    for array in arrays:
        if bucket and (array.dtype != bucket[0].dtype or size + array.nbytes > BUCKET_BYTES):
            yield bucket
            bucket, size = [], 0
        bucket.append(array.reshape(-1))
        size += array.nbytes
    if bucket:
        yield bucket


class Ranks:
    """This process's place in the job. All ranks must call the same methods in the same order."""

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except ImportError as error:
            raise MXNetError("kvstore='mpi' needs mpi4py: install hybrid[mpi]") from error
        self._mpi = MPI
        # A communicator of our own cannot be confused with the program's messages.
        self._world = MPI.COMM_WORLD.Dup()
        self.size = self._world.size
        self._process = os.getpid()
        self._scratch = np.empty(2 * BUCKET_BYTES, "uint8")
        if self.size > 1:
            self._share_cores()
            self._report, sys.excepthook = sys.excepthook, self._abort
            atexit.register(self._leave)

    def __reduce__(self) -> tuple[Any, ...]:
        return join, ()

    def share(self, parameter: Parameter) -> None:
        """Give the parameter rank 0's value."""
        array = parameter.data()
        self._meet(f"the weights of {parameter.name}", array._data.nbytes)
        self._world.Bcast(array._data.reshape(-1).view("uint8"))
        if self._world.rank:
            array._storage.touch()

    def mean(self, value: float) -> float:
        return self._meet("the batch size", 0, value) / self.size

    def average_gradients(self, weights: Sequence[NDArray], grads: Sequence[NDArray]) -> None:
        """A gradient that only some ranks computed counts as zero on the others, and is fresh on all afterwards."""
        self._meet("the gradients", sum(grad._data.nbytes for grad in grads))
        fresh = np.array([weight._fresh_grad for weight in weights], "int32")
        self._world.Allreduce(self._mpi.IN_PLACE, fresh)
        arrays = []
        for weight, grad, ranks in zip(weights, grads, fresh.tolist(), strict=True):
            if ranks:
                if not weight._fresh_grad:
                    grad._data[...], weight._fresh_grad = 0, True
                arrays.append(grad._data)
                grad._storage.touch()
        for bucket in buckets(arrays):
            self._average(bucket)

    def _average(self, bucket: list[Array]) -> None:
        dtype, count = np.promote_types(bucket[0].dtype, "float32"), sum(map(len, bucket))
        if len(bucket) == 1:
            flat = bucket[0].astype(dtype, copy=False)
        else:
            flat = np.concatenate(bucket, out=np.frombuffer(self._scratch.data, dtype, count))
        self._world.Allreduce(self._mpi.IN_PLACE, flat)
        start = 0
        for array in bucket:
            np.multiply(flat[start : start + len(array)], 1 / self.size, out=array, casting="unsafe")
            start += len(array)

    def _meet(self, subject: str, size: int, value: float = 0) -> float:
        """Sum `value`, and make sure that all ranks are about to exchange `size` bytes, where MPI would just hang."""
        roll = np.empty((self.size, 2))
        self._world.Allgather(np.array([size, value], "float64"), roll)
        sizes, values = roll.T.tolist()
        for rank, other in enumerate(sizes):
            if other != size:
                fault = "has exited" if other < 0 else "is exchanging something else"
                raise MXNetError(
                    f"rank {self._world.rank} is exchanging {subject}, but rank {rank} {fault}; "
                    "all ranks must train the same model for the same number of steps"
                )
        return float(sum(values))

    def _leave(self) -> None:
        """Meet the others a last time, so that one which still trains fails instead of waiting for ever."""
        if os.getpid() == self._process and not self._mpi.Is_finalized():
            with contextlib.suppress(MXNetError):
                self._meet("nothing", -1)

    def _abort(self, *exception: Any) -> None:
        self._report(*exception)
        if os.getpid() == self._process and not self._mpi.Is_finalized():
            sys.stdout.flush()
            sys.stderr.flush()
            self._mpi.COMM_WORLD.Abort(1)

    def _share_cores(self) -> None:
        host = self._world.Split_type(self._mpi.COMM_TYPE_SHARED)
        cores = os.sched_getaffinity(0)
        # Ranks that the launcher has bound to other cores do not compete for these.
        rivals = sum(not cores.isdisjoint(theirs) for theirs in host.allgather(cores))
        host.Free()
        if not (os.environ.get("HYBRID_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS")):
            hybrid_runtime.set_num_threads(max(1, min(hybrid_runtime.num_threads(), len(cores) // rivals)))


@functools.cache
def join() -> Ranks:
    return Ranks()
