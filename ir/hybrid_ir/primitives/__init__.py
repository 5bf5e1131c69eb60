"""The primitives, by family, each beside the functions that apply it."""
