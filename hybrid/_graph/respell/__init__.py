"""A graph that holds operators of another format, in MXNet's: lowered to primitives, which are then spelled."""
