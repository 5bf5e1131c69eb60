"""Compile a network to one file that C and C++ programs run without Python or LLVM."""

from hybrid._base.publishing import publish
from hybrid.deploy._compile import compile
from hybrid.deploy._model import Context, Model, Signature, TensorSpec, load

__all__ = ["Context", "Model", "Signature", "TensorSpec", "compile", "load"]
publish(globals())
