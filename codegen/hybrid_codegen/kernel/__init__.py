"""The kernel IR: loop nests over scalar expressions, and how to schedule and fuse them."""
