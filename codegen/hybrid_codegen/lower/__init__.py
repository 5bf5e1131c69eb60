"""Graphs as loop nests: what is stored, in which layout, and by which algorithm."""
