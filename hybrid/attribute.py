"""Annotations for every symbol made in a `with` block."""

from hybrid._base.attribute import AttrScope
from hybrid._base.publishing import publish

__all__ = ["AttrScope"]
publish(globals())
