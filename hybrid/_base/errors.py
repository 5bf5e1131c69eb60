"""The error type, and text that is safe to show."""


def printable(text: str) -> str:
    """`text` with control characters escaped, so that a name from a file cannot drive the terminal."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


class MXNetError(RuntimeError):
    """An operator, a graph or a file was refused."""

    def __str__(self) -> str:
        """Messages quote names from files, which must not drive the terminal."""
        return "\n".join(map(printable, super().__str__().split("\n")))
