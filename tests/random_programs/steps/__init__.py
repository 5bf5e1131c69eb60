"""A step takes a scope and a variable, writes some statements, and returns the variable or variables that result.

Each module lists its own in `STEPS`, with their weights.
"""
