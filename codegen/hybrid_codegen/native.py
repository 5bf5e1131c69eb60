"""Everything that touches LLVM: kernels to object code, and object code into this process."""

import functools
import os
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from llvmlite import binding as llvm

from hybrid_codegen.cache import cached
from hybrid_codegen.emit.loops import emit_kernel
from hybrid_codegen.kernel.nest import Kernel
from hybrid_codegen.target import Target

# A child forked while another thread is inside LLVM would inherit its lock, held for ever.
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _new_machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = ",".join(f"+{feature}" for feature in target.features)
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, features, opt=2, reloc="pic", codemodel="small"
    )


_machine = functools.cache(_new_machine)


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


def _unload(tracker: Any, jit: Any) -> None:
    with _lock:
        tracker.close()
        jit.close()


class Library:
    """Kernels loaded into this process. Their code is freed with this object."""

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
