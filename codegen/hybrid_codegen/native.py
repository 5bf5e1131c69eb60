"""Everything that touches LLVM: kernels to object code, and object code into this process."""

import functools
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from llvmlite import binding as llvm

from hybrid_codegen.cache import cached
from hybrid_codegen.emit.loops import emit_kernel
from hybrid_codegen.kernel.nest import Kernel
from hybrid_codegen.target import Target

# A child forked while another thread is inside LLVM would inherit its lock, held for ever.
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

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


def _new_machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = ",".join(f"+{feature}" for feature in target.features)
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, features, opt=2, reloc="pic", codemodel="small"
    )


_machine = functools.cache(_new_machine)


@_inside_llvm
def _translate(kernel: Kernel, target: Target, form: str) -> Any:
    text = f'target triple = "{target.triple}"\n{emit_kernel(kernel, target)}'
    with _lock, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()  # LLVM ends the process on invalid IR
        return getattr(_machine(target), form)(module)


def object_code(kernel: Kernel, target: Target) -> bytes:
    key = repr((kernel.name, target.triple, target.cpu, target.features))
    return cached(key, lambda: _translate(kernel, target, "emit_object"))


def assembly_code(kernel: Kernel, target: Target) -> str:
    return str(_translate(kernel, target, "emit_assembly"))


@_inside_llvm
def _unload(tracker: Any, jit: Any) -> None:
    with _lock:
        tracker.close()
        jit.close()


class Library:
    """Kernels loaded into this process. Their code is freed with this object."""

    @_inside_llvm
    def __init__(self, kernels: Sequence[Kernel], target: Target) -> None:
        self.addresses: list[int] = []
        if not kernels:
            return
        builder = llvm.JITLibraryBuilder().add_current_process()
        for kernel in kernels:
            builder.add_object_img(object_code(kernel, target)).export_symbol(kernel.name)
        with _lock:
            jit = llvm.create_lljit_compiler(_machine(target), use_jit_link=True)
            tracker = builder.link(jit, "kernels")
        self.addresses = [tracker[kernel.name] for kernel in kernels]
        # At exit another thread may still be running them.
        weakref.finalize(self, _unload, tracker, jit).atexit = False
