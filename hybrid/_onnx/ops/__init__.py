"""ONNX's operators. Those that are not here run through the function bodies in their schemas."""

import importlib
import itertools
import pkgutil

from hybrid._onnx.operators import DEFINED, Facts

# Most models need no others, and start sooner without them.
_FIRST = (
    "implied", "elementwise", "shapes", "layers", "indexing", "reductions", "pooling", "resizing", "logarithms",
    "quantization", "integer_products",
)  # fmt: skip


def facts_of(domain: str, name: str) -> Facts | None:
    for module in itertools.chain(_FIRST, (found.name for found in pkgutil.iter_modules(__path__))):
        if (domain, name) in DEFINED:
            break
        importlib.import_module(f"{__name__}.{module}")
    return DEFINED.get((domain, name))
