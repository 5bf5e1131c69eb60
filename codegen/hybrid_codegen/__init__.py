"""The compiler: IR graphs to fused kernels and the plan that runs them. Private to the `hybrid` distribution."""

from hybrid_codegen.compiled import Compiled, CompiledJoint, freeze
from hybrid_codegen.target import (
    NARROW_TARGET_NAMES,
    TARGET_NAMES,
    Target,
    current_target,
    find_target,
    precisions_in,
    runs_here,
)

__all__ = [
    "NARROW_TARGET_NAMES",
    "TARGET_NAMES",
    "Compiled",
    "CompiledJoint",
    "Target",
    "current_target",
    "find_target",
    "freeze",
    "precisions_in",
    "runs_here",
]
