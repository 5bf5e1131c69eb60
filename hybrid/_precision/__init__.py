"""What `hybrid.optimize` does on graphs and NumPy arrays: finding layers, measuring them, and choosing their codes."""
