"""Gluon on a compiler. Use it as MXNet: `import hybrid as mx`."""
