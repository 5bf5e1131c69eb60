"""Linking a model's contents into a shared library.

No name from a graph reaches the assembler or the command line: names travel inside the descriptor, as binary data.
"""

import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import hybrid_runtime

from hybrid._formats.files import PathLike, atomic_write
from hybrid.base import MXNetError
from hybrid.deploy._descriptor import Contents

# The descriptor is an ELF note, which a reader finds without mapping the file and which `strip` keeps.
_ASSEMBLY = """\
.section .note.hybrid, "a", %note
.balign 4
{precisions}
.long 7, {descriptor_bytes}, 1
.ascii "hybrid\\0\\0"
.incbin "descriptor"
.section .rodata
{blocks}
.section .data.rel.ro, "aw"
.balign 8
.globl hybrid_table
hybrid_table:
{table}
.quad 0
"""
# Runtimes that do not know this note take the last of the name for the descriptor. So it comes first, and they still
# run the model.
_PRECISIONS_NOTE = """\
.long 7, {}, 2
.ascii "hybrid\\0\\0"
.incbin "precisions"
"""
_FLAGS = ("-shared", "-nostartfiles", "-s", "-Wl,--version-script=exports,-z,noexecstack,-z,defs,--as-needed")


def find_compiler(cc: str | None, architecture: str) -> list[str]:
    """The command that assembles and links for `architecture`, such as `aarch64`."""
    if cc is None:
        cc = (os.environ.get("CC") or "cc") if architecture == platform.machine() else f"{architecture}-linux-gnu-gcc"
    program, *options = shlex.split(cc) or [""]
    if not (found := shutil.which(program)):
        raise MXNetError(f"linking a model for {architecture} needs the C compiler {program!r}; name another with --cc")
    return [os.path.abspath(found), *options]


def link(contents: Contents, compiler: list[str], path: PathLike) -> None:
    with atomic_write(path) as output, tempfile.TemporaryDirectory(prefix="hybrid-") as scratch:
        folder = Path(scratch)
        _write_sources(contents, folder)
        command = [*compiler, *_FLAGS, "-o", "model.so", "model.s", "@objects", "-lm"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if result.returncode:
            reasons = " ".join(result.stderr.splitlines()[:3])
            raise MXNetError(f"{compiler[0]} could not link {path}; is it a compiler for this target? {reasons}")
        hybrid_runtime.seal_model(bytes(folder / "model.so"))
        hybrid_runtime.describe_model(bytes(folder / "model.so"))
        with open(folder / "model.so", "rb") as linked:
            shutil.copyfileobj(linked, output)


def _write_sources(contents: Contents, folder: Path) -> None:
    objects = {f"kernel{number}.o": code for number, code in enumerate(contents.kernels.values())}
    blocks = {f"block{number}": block.data for number, block in enumerate(contents.blocks)}
    descriptor, precisions = contents.descriptor(), contents.precisions()
    assembly = _ASSEMBLY.format(
        precisions=_PRECISIONS_NOTE.format(len(precisions)) if precisions else "",
        descriptor_bytes=len(descriptor),
        blocks="\n".join(
            f".balign 64\n{name}:" + f'\n.incbin "{name}"' * bool(block.nbytes) for name, block in blocks.items()
        ),
        table="\n".join(f'.quad "{symbol}"' for symbol in (*contents.kernels, *blocks)),
    )
    files: dict[str, bytes | memoryview] = {**objects, **blocks, "descriptor": descriptor, "precisions": precisions}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    (folder / "model.s").write_text(assembly)
    (folder / "objects").write_text("\n".join(objects))
    (folder / "exports").write_text("{ global: hybrid_table; local: *; };")
