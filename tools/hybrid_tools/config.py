"""`config`: where the installed headers, library and sources are."""

import shlex
from argparse import Namespace
from pathlib import Path

import hybrid_runtime

from hybrid.base import MXNetError

SDK = Path(hybrid_runtime.__file__).with_name("hybrid_sdk")
_SYSTEM_LIBRARIES = ("-lstdc++", "-lm", "-ldl", "-pthread")


def config(arguments: Namespace) -> None:
    sources = map(str, sorted(SDK.glob("src/*.cpp")))
    answers = {
        "cxxflags": shlex.join([f"-I{SDK / 'include'}"]),
        "libs": shlex.join([str(SDK / "lib/libhybrid.a"), *_SYSTEM_LIBRARIES]),
        "sources": shlex.join(["-ffp-contract=off", "-fno-trapping-math", *sources, *_SYSTEM_LIBRARIES]),
        "cmake-dir": str(SDK / "lib/cmake/hybrid"),
        "source-dir": str(SDK),
    }
    if not arguments.wanted:
        raise MXNetError(f"config needs one of {', '.join(f'--{name}' for name in answers)}")
    print(*(answers[name] for name in arguments.wanted))
