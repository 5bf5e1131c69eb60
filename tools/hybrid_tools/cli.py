"""The `hybrid-tools` command: its arguments and its errors. Each command's work is in the module that it names."""

import argparse
import importlib
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from hybrid._base.errors import printable
from hybrid.base import MXNetError

FAILED = 2  # 1 is how `check`, `diff`, `verify` and `bench` say that they found something

_TARGET_HELP = (
    "native, x86-64-v2, x86-64-v3, x86-64-v4 or aarch64-linux-gnu; with faster instructions for a lower precision, "
    "x86-64-v3-vnni, x86-64-v4-vnni, x86-64-v4-bf16 or aarch64-linux-gnu-dotprod"
)
_SIZES_HELP = "; a name in place of a number varies, as in data:batch,3,height=224,width, where 224 is what to tune for"
_MORE_INPUT_HELP = {
    "compile": f"{_SIZES_HELP}; repeat an input for more signatures",
    "explain": _SIZES_HELP,
    "profile": _SIZES_HELP,
    "bench": _SIZES_HELP,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(FAILED, f"{self.prog}: {printable(message)} (see --help)\n")


def _add_inputs(parser: argparse.ArgumentParser, more_help: str = "") -> None:
    text = f"an input of the graph, such as data:1,3,224,224 or tokens:35,8:int32{more_help}; ONNX files declare theirs"
    parser.add_argument("--input", action="append", default=[], metavar="NAME:SHAPE[:DTYPE]", help=text)


def _add_precision(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("precision", "pass the graph through hybrid.optimize first")
    group.add_argument("--precision", choices=("bfloat16", "int8", "int4"))
    text = "typical inputs, as .npz: an array of samples for each input, or whole calls as 0.NAME, 1.NAME and so on"
    group.add_argument("--calibration", type=Path, metavar="FILE", help=text)
    text = "keep the worst layers in a higher precision until the output's relative error is at most this"
    group.add_argument("--max-error", type=float, metavar="E", help=text)
    group.add_argument("--exclude", action="append", metavar="NAME", help="a weight or a node to leave in float32")


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up, not {text!r}")
    return int(text)


def _add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def _parser() -> argparse.ArgumentParser:
    root = _Parser(prog="hybrid-tools", description="Look into, convert, compile and run models.")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, handler: str, summary: str) -> argparse.ArgumentParser:
        parser = commands.add_parser(name, help=summary, description=summary)
        parser.set_defaults(handler=handler)
        return parser

    def graph_command(name: str, summary: str, module: str = "compiling") -> argparse.ArgumentParser:
        parser = command(name, f"{module}:{name}_graph", summary)
        parser.add_argument("graph", type=Path, help="an .onnx file or a -symbol.json")
        parser.add_argument(
            "params", type=Path, nargs="?", help="a -symbol.json's weights: .params, .safetensors or .npz"
        )
        _add_inputs(parser, _MORE_INPUT_HELP.get(name, ""))
        text = "inputs by name: .params, .safetensors or .npz"
        if name == "compile":
            text += "; the example, which matters if shapes depend on data; give it once, or for each signature"
            parser.add_argument("--data", type=Path, action="append", default=[], metavar="FILE", help=text)
        else:
            parser.add_argument("--data", type=Path, metavar="FILE", help=text)
        _add_precision(parser)
        return parser

    parser = command("inspect", "inspection:inspect", "describe weights, a checkpoint, a graph or a compiled model")
    parser.add_argument("file", type=Path)
    _add_inputs(parser)
    _add_json(parser)
    text = "draw each array's histogram (by default to NAME.png in this folder)"
    parser.add_argument("--plot", nargs="?", const="", metavar="IMAGE", help=text)

    parser = command("diff", "comparison:diff", "compare two files of weights; the status is 1 if they differ")
    parser.add_argument("first", type=Path)
    parser.add_argument("second", type=Path)
    parser.add_argument("--rtol", type=float, default=0.0, help="relative tolerance (default: 0)")
    parser.add_argument("--atol", type=float, default=0.0, help="absolute tolerance (default: 0)")
    _add_json(parser)

    text = "convert between .onnx and -symbol.json, or between .params, .safetensors and .npz"
    parser = command("convert", "conversion:convert", text)
    parser.add_argument("source", type=Path)
    parser.add_argument("destination", type=Path, help="its suffix picks the format")
    text = "the weights of a -symbol.json that is the source (default: the -0000.params beside it)"
    parser.add_argument("--params", type=Path, metavar="FILE", help=text)
    _add_inputs(parser, _SIZES_HELP)
    _add_precision(parser)

    parser = graph_command("compile", "compile a graph and its weights to one file for C++")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the file to write")
    parser.add_argument("--target", default="native", help=_TARGET_HELP)
    parser.add_argument("--cc", help="the C compiler that links for the target")

    parser = graph_command("explain", "show what the compiler makes of a graph")
    parser.add_argument("--view", choices=("ir", "fusion", "llvm", "asm"), default="fusion")
    parser.add_argument("--target", help=_TARGET_HELP)

    parser = graph_command("profile", "time each kernel of a graph")
    parser.add_argument("--repeats", type=int, default=20, help="runs to take the median of (default: 20)")
    parser.add_argument("--threads", type=int, metavar="N", help="also estimate the speed-up on N threads")
    _add_json(parser)

    text = "run compiled code beside the interpreter; the status is 1 if they differ"
    parser = graph_command("verify", text, "verification")
    parser.add_argument("--no-training", dest="training", action="store_false", help="check inference alone")
    parser.add_argument("--rtol", type=float, help="relative tolerance (default: by dtype, 1e-4 for float32)")
    parser.add_argument("--atol", type=float, default=0.0, help="absolute tolerance (default: 0)")
    _add_json(parser)

    text = "time a model beside ONNX Runtime and OpenVINO; the status is 1 if their outputs differ"
    parser = graph_command("bench", text, "bench")
    parser.add_argument("--threads", type=int, metavar="N", help="for every engine (default: as many as hybrid uses)")
    text = "the Python of an environment that has the other engines (default: this one)"
    parser.add_argument("--peers-python", type=Path, metavar="PATH", help=text)
    _add_json(parser)

    parser = command("config", "config:config", "print what a C or C++ build needs")
    for option, text in {
        "cxxflags": "compiler flags",
        "libs": "linker flags",
        "sources": "the runtime's sources and their flags, in place of --libs in a cross build",
        "cmake-dir": "the value of hybrid_DIR for find_package(hybrid)",
        "source-dir": "the folder for add_subdirectory in a cross build",
    }.items():
        parser.add_argument(f"--{option}", dest="wanted", action="append_const", const=option, help=text)

    text = "list what a program or a graph needs of MXNet that hybrid lacks; the status is 1 if there is any"
    parser = command("check", "checking:check", text)
    text = "a script, a notebook, a -symbol.json or a folder of them; nothing is run"
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH", help=text)
    _add_json(parser)

    parser = command("run", "", "run a script with `import mxnet` giving hybrid")
    parser.add_argument("--gpu-as-cpu", action="store_true", help="let the CPU stand in for mx.gpu(i)")
    parser.add_argument("--num-gpus", type=_count, metavar="N", help="the same, on a machine of exactly N GPUs")
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    return root


def _reason(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return " ".join(line.strip() for line in str(error).splitlines()) or type(error).__name__


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = _parser()
    arguments = parser.parse_args(words)
    if arguments.command == "run":
        from hybrid_tools.scripts import run_script

        if not arguments.script.exists():
            parser.exit(FAILED, f"hybrid-tools: there is no script {printable(str(arguments.script))}\n")
        # The script's errors are its own to show, and argparse would drop a `--` from its arguments.
        start = list(map(Path, words)).index(arguments.script, 1)
        run_script(words[start:], arguments.num_gpus or arguments.gpu_as_cpu)
        return 0
    module, function = arguments.handler.split(":")
    try:
        status: int | None = getattr(importlib.import_module(f"hybrid_tools.{module}"), function)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `hybrid-tools inspect model.params | head`
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.raise_signal(signal.SIGPIPE)
        raise
    except IndexError as error:  # a bad index among the inputs must not exit as a difference does
        if "graph" not in arguments:
            raise
        advice = "" if getattr(arguments, "data", True) else "; give inputs that fit with --data or --input"
        print(f"hybrid-tools: {printable(f'{arguments.graph}: {_reason(error)}{advice}')}", file=sys.stderr)
        return FAILED
    except (MXNetError, OSError, ValueError, MemoryError) as error:
        print(f"hybrid-tools: {printable(_reason(error))}", file=sys.stderr)
        return FAILED
    return status or 0
