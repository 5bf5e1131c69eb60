"""What a program should give. It imports only NumPy and the standard library, and stands in for `F`."""
