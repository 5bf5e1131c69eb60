"""NDArray: its storage, the tape, and how Python's calls reach operators."""
