"""Finding how few layers must have a higher precision for the output's error to meet a limit."""

from collections.abc import Callable, Sequence

import numpy as np

# Each trial is a compile.
_GUESSES, _TRIALS = 3, 7


def fewest_steps(errors: Sequence[float], limit: float, measure: Callable[[int], float]) -> int:
    """`errors` fall, and each step takes one away. `measure(n)` gives the output's error after the first `n` steps.

    After all of them there is no error. Any other answer has been measured, and meets the limit.
    """
    # What is left after each step, if errors add up as independent noise does.
    left = np.sqrt(np.cumsum(np.square([0, *np.minimum(errors, 1)[::-1]]))[::-1])
    failed, passed, tried = -1, len(errors), 0
    for trial in range(_TRIALS):
        error = measure(tried)
        failed, passed = (failed, tried) if error <= limit else (tried, passed)
        if passed - failed <= 1:
            break
        if trial < _GUESSES and 0 < error < np.inf:
            guess = np.count_nonzero(left * error > limit * left[tried])
            tried = min(max(int(guess), failed + 1), passed - 1)
        else:
            tried = (failed + passed) // 2
    return passed
