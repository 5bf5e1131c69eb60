"""The object code of a plan's kernels: out of the cache, or translated on several threads."""

import contextlib
import threading
from collections import deque
from collections.abc import Mapping

import hybrid_runtime

from hybrid_codegen import cache
from hybrid_codegen.emit.function import emit_kernel
from hybrid_codegen.kernel.kernel import Kernel
from hybrid_codegen.native import Translation
from hybrid_codegen.progress import Progress
from hybrid_codegen.symbols import Codes, Symbol

# The caller's share of the work keeps more threads from helping.
_MAX_THREADS = 4
# Enough to keep the helpers busy while the caller is, and few enough to take little memory.
_MAX_PARSED = 16


class Translator:
    """The caller does all that needs Python, so that its helpers seldom wait for the GIL.

    Hold `forks.compiling` until it is closed.
    """

    def __init__(self) -> None:
        self.helpers = min(hybrid_runtime.num_threads(), _MAX_THREADS) - 1
        self._threads: list[threading.Thread] = []
        self._seen: set[Symbol] = set()
        # A kernel goes through these in order.
        self._waiting: dict[Symbol, Kernel] = {}
        self._parsed: deque[tuple[Symbol, Translation]] = deque()
        self._generated: deque[tuple[Symbol, Translation]] = deque()
        self._codes: Codes = {}

    def begin(self, kernels: Mapping[Symbol, Kernel]) -> None:
        """Let the helpers start on kernels that will probably be wanted."""
        self._add(kernels)
        self._parse_some()
        self._collect()

    def finish(self, kernels: Mapping[Symbol, Kernel], progress: Progress) -> Codes:
        """The code of just these kernels."""
        self._add(kernels)
        self._waiting = {symbol: kernel for symbol, kernel in self._waiting.items() if symbol in kernels}
        self._parse_some()
        while self._generate_one() or self._waiting:
            self._parse_some()
            self._collect()
            progress.show("compiling kernels", min(len(self._codes), len(kernels)), len(kernels))
        self.close()
        self._collect()
        return {symbol: self._codes[symbol] for symbol in kernels}

    def close(self) -> None:
        self._parsed.clear()
        for thread in self._threads:
            thread.join()

    def _add(self, kernels: Mapping[Symbol, Kernel]) -> None:
        for symbol, kernel in kernels.items():
            if symbol not in self._seen:
                self._seen.add(symbol)
                if code := cache.read(symbol.key):
                    self._codes[symbol] = code
                else:
                    self._waiting[symbol] = kernel

    def _parse_some(self) -> None:
        while self._waiting and len(self._parsed) < _MAX_PARSED:
            symbol = next(iter(self._waiting))
            self._parsed.append(
                (symbol, Translation(emit_kernel(self._waiting.pop(symbol), symbol.target), symbol.target))
            )
            # The caller takes a lone kernel itself.
            self._keep_running(min(len(self._parsed) - 1, self.helpers))

    def _keep_running(self, helpers: int) -> None:
        def help_out() -> None:
            while self._generate_one():
                pass

        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if len(self._threads) < helpers:
            with contextlib.suppress(RuntimeError):  # the system may refuse a thread
                (thread := threading.Thread(target=help_out)).start()
                self._threads.append(thread)

    def _generate_one(self) -> bool:
        """False if there was none."""
        try:
            symbol, translation = self._parsed.popleft()
        except IndexError:
            return False
        try:
            translation.generate()
        finally:  # so that the caller hears of a helper's failure
            self._generated.append((symbol, translation))
        return True

    def _collect(self) -> None:
        while self._generated:
            symbol, translation = self._generated.popleft()
            self._codes[symbol] = translation.result()
            cache.write(symbol.key, self._codes[symbol])
