"""Running Python on symbols, and keeping what is compiled from it."""
