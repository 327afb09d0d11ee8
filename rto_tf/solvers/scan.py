"""The highest point of a function that has many peaks: scan it, then close in on the best few."""

from collections.abc import Callable

import numpy as np

from rto_tf.base.types import Floats

# The number of points in a first scan.
SCAN = 257
# The most numbers that one call of a function should have to hold.
_MOST_VALUES = 2**19


def in_parts(function: Callable[[Floats], Floats], points: Floats, width: int) -> Floats:
    """Returns `function(points)`, a part at a time, where it holds `width` numbers per point."""
    size = max(_MOST_VALUES // width, 1)
    return np.concatenate([function(points[at : at + size]) for at in range(0, len(points), size)])


def highest_point(
    function: Callable[[Floats], Floats], points: Floats, near: float, width: int
) -> float:
    """Returns where `function` is highest, between the least and the greatest of `points`.

    Among equals the point closest to `near` wins, so that rounding does not choose. `width` is as
    for `in_parts`.
    """
    for keep in (4, 2, 1, 1, 1):
        points = np.unique(points)
        heights = in_parts(function, points, width)
        best = np.lexsort((abs(points - near), -heights.round(11)))[:keep]
        peak = float(points[best[0]])
        below, above = (points.take(best + step, mode="clip") for step in (-1, 1))
        points = np.concatenate(
            [np.linspace(end, points[best], 6).ravel() for end in (below, above)]
        )
    return peak
