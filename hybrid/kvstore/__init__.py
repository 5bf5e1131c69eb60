"""Key-value stores, which sum gradients over contexts and over the ranks of an MPI job. Also known as `kv`."""

from hybrid.kvstore.base import KVStoreBase
from hybrid.kvstore.kvstore import KVStore, create
from hybrid.kvstore.kvstore import _as_store as _as_store

__all__ = ["KVStore", "KVStoreBase", "create"]
