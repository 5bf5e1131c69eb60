"""The type of symbolic graphs."""

from hybrid._base.publishing import publish
from hybrid._jit.symbol import Group, Outputs, Symbol, Variable, load, load_json, var

__all__ = ["Group", "Outputs", "Symbol", "Variable", "load", "load_json", "var"]
publish(globals())
