"""Everything that touches LLVM: kernels to object code, and object code into this process."""

import contextlib
import ctypes
import functools
import mmap
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, ParamSpec, TypeVar

import hybrid_runtime
from llvmlite import binding as llvm

from hybrid_codegen import cache
from hybrid_codegen.emit.loops import emit_kernel
from hybrid_codegen.kernel.nest import Kernel
from hybrid_codegen.progress import Progress
from hybrid_codegen.target import Target
from hybrid_ir import forks

# Python's share of the work keeps more threads from helping.
_MAX_THREADS = 4
_libc = ctypes.CDLL(None, use_errno=True)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _inside_llvm(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """llvmlite takes and drops its own lock in Python, so Ctrl-C can leave it held and every other thread waiting."""

    @functools.wraps(function)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        theirs = llvm.ffi.lib._lock._lock
        nested = theirs._is_owned()  # a finalizer can run in the middle of a call
        try:
            return function(*args, **kwargs)
        finally:
            while not nested and theirs._is_owned():
                theirs.release()

    return guarded


@functools.cache
def _machine(target: Target, worker: int) -> Any:
    """Each worker needs its own."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = ",".join(f"+{feature}" for feature in target.features)
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, features, opt=2, reloc="pic", codemodel="small"
    )


@_inside_llvm
def _translate(kernel: Kernel, target: Target, worker: int, as_object: bool = True) -> bytes:
    text, ffi = f'target triple = "{target.triple}"\n{emit_kernel(kernel, target)}', llvm.ffi
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module, ffi.OutputString() as error:
        module.verify()  # LLVM ends the process on invalid IR
        # Past llvmlite's global lock: LLVM needs none while threads share neither a context nor a machine.
        buffer = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(_machine(target, worker), module, int(as_object), error)
        if not buffer:
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


class Symbol(NamedTuple):
    """A kernel's name, and what its code is for."""

    name: str
    target: Target

    @property
    def key(self) -> str:
        return repr((self.name, self.target.triple, self.target.cpu, self.target.features))


def cached_codes(symbols: Iterable[Symbol]) -> dict[Symbol, bytes] | None:
    """None unless the cache has them all."""
    codes = {}
    for symbol in symbols:
        if (code := cache.read(symbol.key)) is None:
            return None
        codes[symbol] = code
    return codes


def object_codes(kernels: Mapping[Symbol, Kernel], progress: Progress) -> dict[Symbol, bytes]:
    """From the cache, or translated on several threads. Hold `forks.compiling`."""
    codes = {symbol: code for symbol in kernels if (code := cache.read(symbol.key))}
    waiting = deque(symbol for symbol in kernels if symbol not in codes)

    def translate(symbol: Symbol, worker: int) -> None:
        codes[symbol] = _translate(kernels[symbol], symbol.target, worker)
        cache.write(symbol.key, codes[symbol])
        if worker == 0:
            progress.show("compiling kernels", len(codes), len(kernels))

    def help_out(worker: int) -> None:
        # This ends when nothing is left. The caller meets any other error itself, on the kernel that has no code.
        with contextlib.suppress(Exception):
            while True:
                translate(waiting.popleft(), worker)

    with contextlib.ExitStack() as ending:
        for worker in range(1, min(hybrid_runtime.num_threads(), _MAX_THREADS, len(waiting))):
            with contextlib.suppress(RuntimeError):  # the system may refuse a thread
                (thread := threading.Thread(target=help_out, args=[worker])).start()
                ending.callback(thread.join)
        ending.callback(waiting.clear)
        help_out(0)
        ending.close()
        for symbol in kernels:
            if symbol not in codes:
                translate(symbol, 0)
    return codes


def assembly_code(kernel: Kernel, target: Target) -> str:
    with forks.compiling:
        return _translate(kernel, target, 0, as_object=False).decode()


@_inside_llvm
def _unload(tracker: Any, jit: Any) -> None:
    with forks.linking:
        tracker.close()
        jit.close()


def _require_executable_memory() -> None:
    """Do to one page what LLVM does to the code, since LLVM ends the process if it is refused."""
    with mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE) as page:
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
        if _libc.mprotect(address, ctypes.c_size_t(len(page)), mmap.PROT_READ | mmap.PROT_EXEC):
            raise RuntimeError(
                "hybrid compiles code as it runs, but this process may not make memory executable "
                f"(mprotect: {os.strerror(ctypes.get_errno())}). Lift the rule, such as systemd's "
                "MemoryDenyWriteExecute or SELinux's execmem, or compile the model elsewhere and use hybrid.deploy.load"
            )


class Library:
    """Kernels loaded into this process. Their code is freed with this object."""

    @_inside_llvm
    def __init__(self, codes: Mapping[str, bytes], target: Target) -> None:
        self.addresses: dict[str, int] = {}
        if not codes:
            return
        _require_executable_memory()
        builder = llvm.JITLibraryBuilder().add_current_process()
        for name, code in codes.items():
            builder.add_object_img(code).export_symbol(name)
        with forks.compiling, forks.linking:
            jit = llvm.create_lljit_compiler(_machine(target, 0), use_jit_link=True)
            tracker = builder.link(jit, "kernels")
        self.addresses = {name: tracker[name] for name in codes}
        # At exit another thread may still be running them.
        weakref.finalize(self, _unload, tracker, jit).atexit = False
