"""Finds the ramp that gives a group a chosen pair of error rates, under its ROC curve."""

import numpy as np

from rto_tf.base.types import Bools, Floats
from rto_tf.data.sample import RateName, Sample
from rto_tf.rules.ramp import Ramp
from rto_tf.solvers.rate_curves import rows_that_count
from rto_tf.solvers.roots import falling_roots

# Scores span 2 in f, so a ramp this wide gives them all one chance, to within 2e-8.
WIDEST = 1e8
_NEWTON_STEPS, _TOLERANCE = 7, 1e-11
RATES: tuple[RateName, ...] = ("false_positive_rate", "true_positive_rate")


class _AnyWidth:
    """The two error rates of some groups, under a ramp of any threshold and width.

    With G(t) = E[(f - t)⁺], the ramp from t to t + w has the rate (G(t) - G(t + w)) / w.
    """

    def __init__(self, sample: Sample, ramp: Ramp, groups: Bools):
        false, true = (rows_that_count(sample, ramp, rate, groups) for rate in RATES)
        f, weights = np.append(false[0], true[0]), np.append(false[2], true[2])
        codes = np.append(false[1], true[1] + groups.sum())
        self._least, self._most = float(f.min()), float(f.max())
        # One sorted array serves all groups, each moved clear of the one before.
        self._origins = np.arange(2 * groups.sum()) * (self._most - self._least + 2) - self._least
        order = np.argsort(self._origins[codes] + f)
        codes, f, weights = codes[order], f[order], weights[order]
        self._places = self._origins[codes] + f
        shares = weights / np.bincount(codes, weights)[codes]
        self._sums = np.pad(np.cumsum([shares, shares * f], axis=1), [(0, 0), (1, 0)])
        self._totals = self._sums[0, np.cumsum(np.bincount(codes))].reshape(2, -1)
        self._origins = self._origins.reshape(2, -1)

    def rates(self, thresholds: Floats, widths: Floats) -> tuple[Floats, Floats]:
        """Returns each group's two rates under its own ramp, and the shares that are on it."""
        ends = np.array([[thresholds], [thresholds + widths]])
        ends = np.minimum(np.maximum(ends, self._least - 1), self._most + 0.5)
        places = self._places.searchsorted(self._origins + ends)
        start, end = self._sums.take(places, axis=1).swapaxes(0, 1)
        share_on, f_on = end - start
        return self._totals - end[0] + (f_on - thresholds * share_on) / widths, share_on


def ramps_through(
    sample: Sample, ramp: Ramp, groups: Bools, x: Floats, y: Floats, narrowest: Floats
) -> tuple[Floats, Floats]:
    """Returns a threshold and a width for each of some groups, with the error rates (x, y).

    For any width one threshold makes the two rates sum to x + y. Their difference is at least
    y - x at the width `narrowest`, and falls to 0 as the ramp widens, so some width makes it y - x.
    """
    f = ramp.f(ramp.scale.x(sample.scores))
    both, least, most = _AnyWidth(sample, ramp, groups), f.min(), np.full(len(x), f.max())
    # The score whose chance is the mean of x and y. It moves little from one width to the next.
    middles = (least + most) / 2

    def thresholds(widths: Floats) -> Floats:
        depth = widths * (x + y) / 2

        def excess(middles: Floats) -> tuple[Floats, Floats]:
            rates, on_ramp = both.rates(middles - depth, widths)
            return rates.sum(axis=0) - x - y, on_ramp.sum(axis=0) / widths

        # Newton's method nearly always gets there. Where ties leave it no slope, a bracket does.
        for _ in range(_NEWTON_STEPS):
            off, slopes = excess(middles)
            if not (is_off := abs(off) > _TOLERANCE).any():
                return middles - depth
            middles[:] = (middles + is_off * off / np.maximum(slopes, 1e-30)).clip(least, most)
        middles[:] = falling_roots(lambda m: excess(m)[0], least + 0 * most, most, _TOLERANCE)
        return middles - depth

    def shortfall(steepness: Floats) -> Floats:
        widths = narrowest / steepness
        false, true = both.rates(thresholds(widths), widths)[0]
        return y - x - (true - false)

    # A point on the diagonal takes the widest ramp, whichever side of it the group's curve lies.
    flattest = narrowest / WIDEST
    widths = narrowest / falling_roots(shortfall, flattest, np.where(y > x, 1, flattest), 1e-9)
    return thresholds(widths), widths
