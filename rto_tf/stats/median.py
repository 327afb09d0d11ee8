"""The exact weighted median of scores that need not fit in memory."""

from collections.abc import Callable, Iterable

import numpy as np

from rto_tf.base.types import Floats

_SIGN = np.uint64(2**63)
_DIGITS = 2**16


def median_of(read: Callable[[], Iterable[tuple[Floats, Floats]]]) -> float:
    """Returns the median, found 16 bits at a time. `read` yields the same (scores, weights) anew.

    With whole weights it is the median of the repeated rows. With no weight at all it is NaN.
    """
    prefix = 0
    below = 0.0
    half = 0.0
    for shift in (48, 32, 16, 0):
        totals = np.zeros(_DIGITS)
        for scores, weights in read():
            heads = _in_order(scores) >> np.uint64(shift)
            inside = heads >> np.uint64(16) == np.uint64(prefix)
            totals += np.bincount(heads[inside].astype(np.uint16), weights[inside], _DIGITS)
        half = half or totals.sum() / 2
        if not half:
            return np.nan
        used = np.flatnonzero(totals)
        reached = below + totals[used].cumsum()
        place = min(int(reached.searchsorted(half * (1 - 1e-12))), len(used) - 1)
        prefix = prefix * _DIGITS + int(used[place])
        below = reached[place] - totals[used[place]]
    bits = np.array([prefix], np.uint64)
    lower = float(np.where(bits & _SIGN, bits ^ _SIGN, ~bits).view(np.float64)[0])
    if reached[place] > half * (1 + 1e-12):
        return lower
    upper = min(float(s[(s > lower) & (w > 0)].min(initial=np.inf)) for s, w in read())
    middle = (lower + upper) / 2
    return middle if middle < upper else lower


def _in_order(scores: Floats) -> np.ndarray:
    """Returns whole numbers that sort as the scores do."""
    bits = (scores + 0.0).view(np.uint64)
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)
