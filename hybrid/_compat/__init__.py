"""What `hybrid.compat.install` does. It lies above the public modules, and adds to them for that process only."""
