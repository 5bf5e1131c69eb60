"""`check`: what a program or a graph needs of MXNet that hybrid lacks. It reads the files, and runs none of them."""

import argparse
import errno
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from hybrid import compat
from hybrid._base.errors import printable
from hybrid_ir import collector
from hybrid_tools.checking.findings import Finding
from hybrid_tools.checking.graphs import check_graph
from hybrid_tools.checking.project import Project
from hybrid_tools.report import Report, counted

_ENDINGS = (".py", ".ipynb", "-symbol.json")
_LABELS = {"missing": "", "note": "note: ", "unread": "not checked: "}


def _is_users(folder: Path) -> bool:
    is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    return not (is_environment or folder.name.startswith(".") or folder.name == "node_modules")


def _files(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    if path.suffix == ".onnx":
        raise ValueError(f"{path} needs nothing of MXNet; `hybrid-tools inspect` lists an ONNX file's operators")
    if not path.is_dir():
        yield path
    for folder, folders, names in os.walk(path):
        folders[:] = [name for name in folders if _is_users(Path(folder, name))]
        yield from filter(Path.is_file, (Path(folder, name) for name in names if name.endswith(_ENDINGS)))


def _findings(files: Sequence[Path]) -> list[Finding]:
    project = Project([file for file in files if file.suffix != ".json"])
    found = project.check()
    if project.gpu_calls:
        message = f"a GPU is named in {counted(len(project.gpu_calls), 'place')}, first here; "
        message += "`hybrid-tools run --gpu-as-cpu` runs such code on the CPU"
        found.append(Finding(project.gpu_calls[0], "note", "mxnet.gpu", message))
    found += (finding for file in files if file.suffix == ".json" for finding in check_graph(file))
    return sorted(set(found))


def check(arguments: argparse.Namespace) -> int:
    files = sorted({file for path in arguments.paths for file in _files(path)})
    if not files:
        raise ValueError(f"there is no script, notebook or -symbol.json in {', '.join(map(str, arguments.paths))}")
    compat.install()
    with warnings.catch_warnings(action="ignore"), collector.paused():
        findings = _findings(files)
    missing = [finding.name for finding in findings if finding.kind == "missing"]
    unread = {finding.place.file for finding in findings if finding.kind == "unread"}
    verdict = f"{counted(len(set(missing)), 'name')} missing, in {counted(len(missing), 'place')}"
    summary = f"{counted(len(files), 'file')}: {verdict if missing else 'found nothing that hybrid lacks'}"
    summary += f"; {len(unread)} could not be checked in full" * bool(unread)
    lines = [printable(f"{finding.place}: {_LABELS[finding.kind]}{finding.message}") for finding in findings]
    listed = [
        {"file": str(place.file), "cell": place.cell or None, "line": place.line or None}
        | {"kind": kind, "name": name, "message": message}
        for place, kind, name, message in findings
    ]
    Report({"files": len(files), "findings": listed}, "\n".join([*lines, summary])).show(arguments.json)
    return 1 if missing else 2 if unread else 0
