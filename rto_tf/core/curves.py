"""Every group's rate as a function of its threshold, and the inverse, for all groups at once.

A point's h falls linearly from `high` to `low` as t crosses a stretch of width γ(high - low). So
a group's rate is piecewise linear, with two knots a point. Sorting the knots and summing twice,
first to slopes and then to heights, gives the whole curve.

The sums are in fixed point, for three reasons. A knot and its group fit one integer, so one sort
and one binary search serve all groups. A slope returns to exactly 0 in a gap between scores. And
no rounding error is carried from one group to the next.
"""

import math

import numpy as np

from rto_tf.core.messages import InputError
from rto_tf.core.rule import Rule
from rto_tf.core.types import Floats, Ints

_WHOLE_SHARE = 2.0**61
# The coarsest resolution of h, as a share of its range, that is still solved for.
_COARSEST = 1e-6


class Curves:
    """rate_k(t) for points with the values `f`, under a rule whose `low` and `high` are finite.

    Attributes:
        totals: Each group's weight.
        first, last: Below `first` every rate is `high`; above `last` every rate is `low`.
        noise: A bound on the rounding error in a rate.
    """

    def __init__(self, f: Floats, codes: Ints, weights: Floats | None, count: int, rule: Rule):
        self.low, self.high = rule.low, rule.high
        least, most = float(f.min()), float(f.max())
        self.first, self.last = least - rule.gamma * rule.high, most - rule.gamma * rule.low
        bits = 61 - (count - 1).bit_length()
        self._step = 2.0 ** (math.frexp(self.last - self.first)[1] - bits)
        self._fall = 2.0**bits
        self._origins = np.arange(count, dtype=np.int64) << (bits + 1)
        self.noise = (rule.high - rule.low) * max(1e-12, 32 / self._fall)
        _check_resolution(max(self._step, math.ulp(max(-least, most))), least, most, rule)

        # A point's first knot is even and its second is odd, so a knot tells which it is.
        width = round(rule.gamma * (rule.high - rule.low) / self._step) | 1
        knots = np.empty(2 * len(f), dtype=np.int64)
        starts = knots[: len(f)]
        np.multiply(f - least, 1 / self._step, out=starts, casting="unsafe")
        starts &= -2
        starts += self._origins.take(codes)
        sizes = np.bincount(codes, minlength=count)
        self.totals = (sizes if weights is None else np.bincount(codes, weights, count)).astype(
            np.float64
        )
        self._knots, slopes = _sorted_knots(knots, width, codes, weights, self.totals, sizes)
        self._ends = 2 * np.cumsum(sizes) - 1
        self._starts = self._ends - 2 * sizes + 1

        # How far the rates have fallen at each knot, where each group falls by `_fall` in all.
        np.cumsum(slopes, out=slopes)
        drops = np.subtract(self._knots[1:], self._knots[:-1], dtype=np.int64).astype(np.float64)
        drops *= slopes[:-1]
        drops *= self._fall / (_WHOLE_SHARE * width)
        self._fallen = slopes
        self._fallen[0] = 0
        np.rint(drops, out=self._fallen[1:], casting="unsafe")
        np.cumsum(self._fallen, out=self._fallen)
        self._tops, self._bottoms = self._fallen[self._starts], self._fallen[self._ends]

    def rates(self, thresholds: Floats | float) -> Floats:
        """Returns each group's rate at its threshold."""
        steps = (np.clip(thresholds, self.first, self.last) - self.first) / self._step
        at = self._origins + steps.astype(np.int64)
        at = np.clip(at, self._knots[self._starts] + 1, self._knots[self._ends])
        fallen = _interpolate(at, self._knots, self._fallen, self._tops)
        return self.high - fallen * ((self.high - self.low) / self._fall)

    def thresholds(self, rate: float) -> Floats:
        """Returns the least threshold that gives each group this rate.

        For a rate of `high`, which has no least, it returns the greatest.
        """
        share = min(max((self.high - rate) / (self.high - self.low), 0.0), 1.0)
        at = np.minimum(self._tops + max(round(share * self._fall), 1), self._bottoms)
        return self.first + self._step * _interpolate(at, self._fallen, self._knots, self._origins)


def _sorted_knots(
    knots: Ints, width: int, codes: Ints, weights: Floats | None, totals: Floats, sizes: Ints
) -> tuple[Ints, Ints]:
    """Fills in the second half of `knots`; returns them sorted, with their changes of slope."""
    count = len(codes)
    if weights is None:
        np.add(knots[:count], width, out=knots[count:])
        knots.sort()
        changes = knots & 1
        changes *= -2
        changes += 1
        changes *= np.repeat(np.rint(_WHOLE_SHARE / totals).astype(np.int64), 2 * sizes)
        return knots, changes
    order = np.argsort(knots[:count])
    knots[:count] = knots.take(order)
    np.add(knots[:count], width, out=knots[count:])
    shares = np.rint(weights / totals.take(codes) * _WHOLE_SHARE).astype(np.int64).take(order)
    # The stable sort only has to merge two sorted runs.
    order = np.argsort(knots, kind="stable")
    return knots.take(order), np.concatenate([shares, -shares]).take(order)


def _interpolate(at: Ints, x: Ints, y: Ints, origins: Ints) -> Floats:
    """Returns y(at) - origins. Differences are taken as integers, so that they are exact."""
    after = x.searchsorted(at)
    before = after - 1
    x0, y0 = x[before], y[before]
    return (y0 - origins) + (at - x0) / (x[after] - x0) * (y[after] - y0)


def _check_resolution(step: float, least: float, most: float, rule: Rule) -> None:
    if step <= _COARSEST * rule.gamma * (rule.high - rule.low):
        return
    if rule.cutoff is None:
        raise InputError(
            "{@scores} run from {least:g} to {most:g}, too far beyond {@output_range} ({low:g}, "
            "{high:g}) to solve in float64. Clip the outliers first.",
            least=least,
            most=most,
            low=rule.low,
            high=rule.high,
        )
    raise InputError(
        "{@gamma}={gamma:g} is too small to hold the gap in float64. Pass 1e-6 or more.",
        gamma=rule.gamma,
    )
