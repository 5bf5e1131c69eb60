"""Running a graph on NumPy arrays: the backends, memory and the random state."""
