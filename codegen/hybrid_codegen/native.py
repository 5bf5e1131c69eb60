"""Everything that touches LLVM: kernels to object code, and object code into this process."""

import contextlib
import ctypes
import functools
import mmap
import os
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ParamSpec, TypeVar

from llvmlite import binding as llvm

from hybrid_codegen.target import Target
from hybrid_ir import forks

_idle_machines: defaultdict[object, list[Any]] = defaultdict(list)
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


@contextlib.contextmanager
def _machine(target: Target) -> Iterator[Any]:
    """One that no other thread is using, not even a helper that Ctrl-C left running."""
    idle = _idle_machines[target.triple, target.cpu, target.features]
    try:
        machine = idle.pop()
    except IndexError:
        machine = _new_machine(target)
    yield machine
    idle.append(machine)


def _new_machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = ",".join(f"+{feature}" for feature in target.features)
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, features, opt=2, reloc="pic", codemodel="small"
    )


class Translation:
    """One kernel on its way through LLVM. Most of the time goes into `generate`, which leaves the GIL only once."""

    @_inside_llvm
    def __init__(self, text: str, target: Target) -> None:
        self._target = target
        self._context = llvm.create_context()
        self._module = llvm.parse_assembly(f'target triple = "{target.triple}"\n{text}', self._context)
        self._module._owned = True  # it is freed with its context
        self._module.verify()  # LLVM ends the process on invalid IR
        self._error = llvm.ffi.OutputString()
        self._buffer = None

    @_inside_llvm
    def generate(self, as_object: bool = True) -> None:
        # Past llvmlite's global lock: LLVM needs none while threads share neither a context nor a machine.
        emit = llvm.ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn
        with _machine(self._target) as machine:
            self._buffer = emit(machine, self._module, int(as_object), self._error)

    @_inside_llvm
    def result(self) -> bytes:
        """What was generated. This frees the rest."""
        lib, buffer = llvm.ffi.lib, self._buffer
        with self._context, self._error:
            if not buffer:
                raise RuntimeError(f"LLVM could not compile a kernel: {self._error.bytes!r}")
            code = ctypes.string_at(lib.LLVMPY_GetBufferStart(buffer), lib.LLVMPY_GetBufferSize(buffer))
            lib.LLVMPY_DisposeMemoryBuffer(buffer)
        return code


def assembly_code(text: str, target: Target) -> str:
    with forks.compiling:
        translation = Translation(text, target)
        translation.generate(as_object=False)
        return translation.result().decode()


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
        with forks.compiling, forks.linking, _machine(target) as machine:
            jit = llvm.create_lljit_compiler(machine, use_jit_link=True)
            tracker = builder.link(jit, "kernels")
        self.addresses = {name: tracker[name] for name in codes}
        # At exit another thread may still be running them.
        weakref.finalize(self, _unload, tracker, jit).atexit = False
