"""Data-parallel training over MPI: sharing weights and summing gradients."""

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import chain, compress
from typing import Any

import hybrid_runtime
import numpy as np

from hybrid._array.rows import UsedRows, union
from hybrid.base import MXNetError
from hybrid.kvstore._attendance import Attendance
from hybrid.kvstore._sums import clear
from hybrid.ndarray.ndarray import NDArray
from hybrid_ir import Array

# Large enough to hide a message's latency, and small enough to stay in cache between packing and sending.
BUCKET_BYTES = 4 << 20


def pieces(array: Array) -> Iterator[Array]:
    """Flat views that each fit a bucket. Open MPI refuses a message of 2**31 elements."""
    flat, length = array.reshape(-1), BUCKET_BYTES // array.itemsize
    return (flat[start : start + length] for start in range(0, len(flat), length))


def buckets(arrays: Sequence[Array]) -> Iterator[list[Array]]:
    """Runs of the arrays' pieces, of one dtype and at most the bucket size."""
    bucket: list[Array] = []
    size = 0
    for piece in chain.from_iterable(map(pieces, arrays)):
        if bucket and (piece.dtype != bucket[0].dtype or size + piece.nbytes > BUCKET_BYTES):
            yield bucket
            bucket, size = [], 0
        bucket.append(piece)
        size += piece.nbytes
    if bucket:
        yield bucket


class Ranks:
    """This process's place in the job. All ranks must call the same methods in the same order."""

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except ImportError as error:
            raise MXNetError("a kvstore over several processes needs mpi4py: install hybrid[mpi]") from error
        self._mpi = MPI
        # A communicator of our own cannot be confused with the program's messages.
        self._world = MPI.COMM_WORLD.Dup()
        self.rank: int = self._world.rank
        self.size: int = self._world.size
        self._attendance = Attendance(MPI, self._world)
        self._scratch = np.empty(2 * BUCKET_BYTES, "uint8")
        if self.size > 1:
            self._share_cores()

    def __reduce__(self) -> tuple[Any, ...]:
        return join, ()

    def broadcast(self, name: str, array: NDArray) -> None:
        """Give the array rank 0's value."""
        with self._attendance.exchange(f"the weights of {name}", array._data.nbytes), array._storage:
            for piece in pieces(array._data):
                self._world.Bcast(piece.view("uint8"))

    def barrier(self) -> None:
        self.mean(0, "nothing, at a barrier")

    def mean(self, value: float, subject: str = "the batch size") -> float:
        with self._attendance.exchange(subject, 0, value) as total:
            return total / self.size

    def sum_gradients(self, grads: Sequence[NDArray]) -> None:
        """Give each array its sum over the ranks."""
        with self._exchanging(grads):
            self._sum(grads, 1)

    def sum_fresh_gradients(self, grads: Sequence[NDArray], fresh: Sequence[bool], factor: float) -> list[bool]:
        """Sum and scale those that are `fresh` on some rank, and say which they are. Elsewhere they count as zero."""
        with self._exchanging(grads):
            counts = np.array(fresh, "int32")
            self._world.Allreduce(self._mpi.IN_PLACE, counts)
            reached: list[bool] = (counts > 0).tolist()
            for grad, is_fresh in compress(zip(grads, fresh, strict=True), reached):
                if not is_fresh:
                    clear(grad)
            self._sum(list(compress(grads, reached)), factor)
            return reached

    def _exchanging(self, grads: Sequence[NDArray]) -> AbstractContextManager[float]:
        return self._attendance.exchange("the gradients", sum(grad._data.nbytes for grad in grads))

    def _sum(self, grads: Sequence[NDArray], factor: float) -> None:
        dense = []
        for grad in grads:
            if grad._rows:
                self._sum_rows(grad._rows, grad._data, factor)
            else:
                with grad._storage:
                    dense.append(grad._data)
        for bucket in buckets(dense):
            self._sum_bucket(bucket, factor)

    def _sum_rows(self, rows: UsedRows, table: Array, factor: float) -> None:
        """Only the rows that some rank used are sent, and all ranks then count them as used."""
        numbers = union(*self._world.allgather(rows.numbers))
        values = table.take(numbers, 0)
        for bucket in buckets([values]):
            self._sum_bucket(bucket, factor)
        rows.assign(numbers, values)

    def _sum_bucket(self, bucket: list[Array], factor: float) -> None:
        count = sum(map(len, bucket))
        dtype = np.dtype("float32") if bucket[0].dtype == "float16" else bucket[0].dtype  # MPI has no float16
        if len(bucket) == 1:
            flat = bucket[0].astype(dtype, copy=False)
        else:
            flat = np.concatenate(bucket, out=np.frombuffer(self._scratch.data, dtype, count))
        self._world.Allreduce(self._mpi.IN_PLACE, flat)
        start = 0
        for array in bucket:
            np.multiply(flat[start : start + len(array)], factor, out=array, casting="unsafe")
            start += len(array)

    def _share_cores(self) -> None:
        host = self._world.Split_type(self._mpi.COMM_TYPE_SHARED)
        cores = os.sched_getaffinity(0)
        # Ranks that the launcher has bound to other cores do not compete for these.
        rivals = sum(not cores.isdisjoint(theirs) for theirs in host.allgather(cores))
        host.Free()
        if not (os.environ.get("HYBRID_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS")):
            # The runtime's count has the CPU quota in it, which the ranks share as they do the cores.
            hybrid_runtime.set_num_threads(max(1, hybrid_runtime.num_threads() // rivals))


@functools.cache
def join() -> Ranks:
    return Ranks()
