"""Images as NumPy arrays: decoding, resizing and colours."""
