"""The rules by which a speller writes primitives, in the order in which they are tried."""

from collections.abc import Sequence

from hybrid._graph.respell import arithmetic, codes, empties, layers, layouts, loops
from hybrid._graph.respell.speller import Rule

RULES: Sequence[Rule] = (
    empties.without_empty_operands, layers.layer_norm, layers.activation, layers.with_bias, layers.widened_product,
    layers.product, layers.pooling, layers.mean, lambda _, tensor: codes.without_xor(tensor), arithmetic.sources,
    arithmetic.elementwise, layouts.views, layouts.reductions, layouts.lookups, loops.branch, loops.scan,
)  # fmt: skip
