"""How Python code reaches operators: the functions, methods and arithmetic that `nd` and `sym` share."""
