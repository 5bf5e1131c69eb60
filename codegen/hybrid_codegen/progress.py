"""A bar on the terminal, for a compile that takes seconds."""

import sys
from typing import Any

# A compile that ends sooner shows nothing.
DELAY_SECONDS = 0.5


class Progress:
    """Shows nothing outside a `with` block, or where standard error is no terminal."""

    def __init__(self) -> None:
        self._bar: Any = None

    def __enter__(self) -> "Progress":
        # Programs put anything with a `write` in its place.
        if hasattr(sys.stderr, "isatty") and not sys.stderr.closed and sys.stderr.isatty():
            from tqdm import tqdm

            layout = "{desc}: {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} [{elapsed}]"
            self._bar = tqdm(total=1, delay=DELAY_SECONDS, leave=False, miniters=0, bar_format=layout)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def show(self, stage: str, done: int, total: int) -> None:
        if self._bar is not None:
            self._bar.desc, self._bar.total = f"hybrid: {stage}", total
            self._bar.update(done - self._bar.n)
