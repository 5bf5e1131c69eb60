"""The processor that code is generated for."""

import ctypes
import functools
import os
import platform
import sys
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from llvmlite import binding as llvm

from hybrid_codegen.costs import AVX2, EARLY_INTEL_AVX512, Costs
from hybrid_ir import DType, Graph, forks, precision_of

_V2 = ("sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "cx16", "sahf")
_V3 = (*_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_X86_LEVELS = {"x86-64-v4": _V4, "x86-64-v3": _V3, "x86-64-v2": _V2}
_ARM = "aarch64-linux-gnu"
TARGET_NAMES = ("native", *sorted(_X86_LEVELS), _ARM)
# Instructions that only narrow products use, with the precisions that each serves.
_NARROW_FEATURES = {
    "avxvnni": {"int8", "int4"},
    "avx512vnni": {"int8", "int4"},
    "avx512bf16": {"bfloat16"},
    "dotprod": {"int8", "int4"},
}
# Each is one of the targets above and some of those instructions. Of two with the same base, the smaller is first.
_NARROW_TARGETS = {
    "x86-64-v3-vnni": ("x86-64-v3", ("avxvnni",)),
    "x86-64-v4-vnni": ("x86-64-v4", ("avx512vnni",)),
    "x86-64-v4-bf16": ("x86-64-v4", ("avx512vnni", "avx512bf16")),
    f"{_ARM}-dotprod": (_ARM, ("dotprod",)),
}
NARROW_TARGET_NAMES = tuple(_NARROW_TARGETS)
_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20
# What a target is assumed to have when it is not this machine, or when this machine does not say.
_DEFAULT_CACHE = 512 << 10
_COSTS = Costs()
# LLVM's names for Intel's cores with AVX-512, before Golden Cove.
_EARLY_INTEL_CORES = ("skylake-avx512", "cascadelake", "cooperlake", "cannonlake", "icelake", "tigerlake", "rocketlake")


@dataclass(frozen=True)
class Target:
    name: str
    triple: str
    cpu: str
    features: tuple[str, ...]  # LLVM's names for the instructions that the code may use
    cache_bytes: int  # of one core's level-2 cache
    costs: Costs = _COSTS
    winograd: bool = True  # whether convolutions may use it, if `winograd_allowed` too

    @property
    def has_masks(self) -> bool:
        return "avx512f" in self.features

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or "neon" in self.features

    @property
    def has_vnni(self) -> bool:
        return "avxvnni" in self.features or "avx512vnni" in self.features

    @property
    def converts_float16(self) -> bool:
        return "f16c" in self.features or "neon" in self.features

    @property
    def lanes(self) -> int:
        """How many float32 values one vector holds."""
        return 16 if self.has_masks else 8 if "avx2" in self.features else 4

    @property
    def registers(self) -> int:
        return 32 if self.has_masks or "neon" in self.features else 16

    def lanes_of(self, dtype: DType) -> int:
        return self.lanes // 2 if dtype == "float64" else self.lanes

    def for_graphs(self, *graphs: Graph) -> "Target":
        """Without the instructions that these have no narrow product for. Their code then runs on more processors."""
        if _NARROW_FEATURES.keys().isdisjoint(self.features):
            return self
        precisions = precisions_in(*graphs)
        unused = {feature for feature, served in _NARROW_FEATURES.items() if served.isdisjoint(precisions)}
        lesser = replace(self, features=tuple(feature for feature in self.features if feature not in unused))
        return lesser if self.name == "native" else replace(lesser, name=lesser.portable_name)

    @property
    def portable_name(self) -> str:
        """The least target that has all its features: `native` would say nothing on another machine."""
        base = _ARM if "neon" in self.features else self.cpu
        if not (needed := _NARROW_FEATURES.keys() & self.features):
            return base
        return next(name for name, added in _extensions_of(base).items() if needed <= set(added))


def precisions_in(*graphs: Graph) -> list[str]:
    """Those of their narrow products, in loops too, from the widest down."""
    found: set[str | None] = set()
    for node in (node for graph in graphs for node in graph.nodes):
        found.add(precision_of(node))
        if bodies := [value for value in vars(node.primitive).values() if isinstance(value, Graph)]:
            found.update(precisions_in(*bodies))
    return [precision for precision in ("bfloat16", "int8", "int4") if precision in found]


def _extensions_of(base: str) -> dict[str, tuple[str, ...]]:
    return {name: added for name, (extended, added) in _NARROW_TARGETS.items() if extended == base}


@functools.cache
def _host_features() -> tuple[str, ...]:
    if platform.machine().lower() in ("aarch64", "arm64"):
        return ("neon",)
    with forks.compiling:
        present = llvm.get_host_cpu_features()
    return next((level for level in _X86_LEVELS.values() if all(map(present.get, level))), ("sse2",))


@functools.cache
def _host_narrow_features() -> frozenset[str]:
    if "neon" in _host_features():
        # LLVM does not list it among the host's features.
        has_dotprod = sys.platform == "linux" and ctypes.CDLL(None).getauxval(_AT_HWCAP) & _HWCAP_ASIMDDP
        return frozenset(["dotprod"] if has_dotprod else [])
    with forks.compiling:
        return frozenset(filter(llvm.get_host_cpu_features().get, _NARROW_FEATURES))


def _host_has(features: Collection[str]) -> bool:
    return set(features) <= {*_host_features(), *_host_narrow_features()}


def _host_cache_bytes() -> int:
    try:
        return int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip().rstrip("K")) << 10
    except (OSError, ValueError):
        return _DEFAULT_CACHE


def _costs_for(features: tuple[str, ...], core: str = "") -> Costs:
    if features == _V4 and core.startswith(_EARLY_INTEL_CORES):
        return EARLY_INTEL_AVX512
    return AVX2 if features == _V3 else _COSTS


@functools.cache
def find_target(name: str) -> Target:
    """`native` is the highest level that this machine runs, tuned to its cache and its kind of core."""
    with forks.compiling:
        host_triple, host_cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    if name == "native":
        features = _host_features()
        levels = [level for level, needed in _X86_LEVELS.items() if needed == features]
        cpu = levels[0] if levels else "generic" if "neon" in features else "x86-64"
        plain = Target(name, host_triple, cpu, features, _host_cache_bytes(), _costs_for(features, host_cpu))
        # Only its own level's: LLVM would prefer AVX-VNNI's encodings, which some processors with AVX-512 lack.
        present = [added for added in _extensions_of(plain.portable_name).values() if _host_has(added)]
        return replace(plain, features=features + max(present, key=len, default=()))
    if name in _NARROW_TARGETS:
        base, added = _NARROW_TARGETS[name]
        return replace(find_target(base), name=name, features=find_target(base).features + added)
    if name in _X86_LEVELS:
        triple = host_triple if "sse2" in _host_features() else "x86_64-unknown-linux-gnu"
        return Target(name, triple, name, _X86_LEVELS[name], _DEFAULT_CACHE, _costs_for(_X86_LEVELS[name]))
    if name == _ARM:
        return Target(name, "aarch64-unknown-linux-gnu", "generic", ("neon",), _DEFAULT_CACHE)
    raise ValueError(f"unknown target {name!r}; the targets are {', '.join(TARGET_NAMES + NARROW_TARGET_NAMES)}")


def runs_here(target: Target) -> bool:
    return _host_has(target.features)


def current_target() -> Target:
    """The target for code that runs in this process."""
    name = os.environ.get("HYBRID_TARGET") or "native"
    usable = [known for known in TARGET_NAMES + NARROW_TARGET_NAMES if runs_here(find_target(known))]
    if name not in usable:
        raise ValueError(f"HYBRID_TARGET is {name!r}, but this processor runs only {', '.join(usable)}")
    return find_target(name)


def winograd_allowed() -> bool:
    setting = os.environ.get("HYBRID_WINOGRAD") or "1"
    if setting not in ("0", "1"):
        raise ValueError(f"HYBRID_WINOGRAD must be 0 or 1, not {setting!r}")
    return setting == "1"
