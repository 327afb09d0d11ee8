"""Equal true positive rates, or equal false positive rates."""

import numpy as np

from rto_tf.core.data.sample import RateName, Sample
from rto_tf.core.rules.ramp import Ramp
from rto_tf.core.solvers import band
from rto_tf.core.solvers.gain import LabelGain
from rto_tf.core.solvers.problem import Goal, Solution
from rto_tf.core.solvers.rate_curves import RateCurves
from rto_tf.core.types import Bools, Floats, Ints

WIDENING = 2


def rows_that_count(
    sample: Sample, ramp: Ramp, rate: RateName, groups: Bools
) -> tuple[Floats, Ints, Floats]:
    """Returns f, the group and the weight of the rows behind some groups' error rate.

    Those groups are numbered from 0.
    """
    weights = sample.counted(rate)
    rows = (weights > 0) & groups[sample.codes]
    codes = (np.cumsum(groups) - 1)[sample.codes[rows]]
    return ramp.f(ramp.scale.x(sample.scores[rows])), codes, weights[rows]


def curves_of(sample: Sample, ramp: Ramp, rate: RateName, *sets: Bools) -> RateCurves:
    """Returns the curves of one error rate for a set of groups, each of which has rows that count.

    Any further set adds its curves after those, under a ramp `WIDENING` times as wide as the set
    before. Its thresholds are to be multiplied likewise.
    """
    parts, count = [], 0
    for step, groups in enumerate(sets):
        f, codes, weights = rows_that_count(sample, ramp, rate, groups)
        # To narrow the scores is to widen the ramp.
        parts.append((f / WIDENING**step, count + codes, weights))
        count += int(groups.sum())
    f, codes, weights = map(np.concatenate, zip(*parts, strict=True))
    return RateCurves(f, codes, None if sample.weights is None else weights, count, ramp)


class ErrorRateSolver:
    """Brings one error rate within a band, and places the band where it is most accurate.

    It is the solver for statistical parity on the rows of one label. A group with no such rows has
    no such rate, and is left as it is.
    """

    def __init__(self, sample: Sample, goal: Goal, rate: RateName):
        self._goal, self._bound = goal, sample.has_rate(rate)
        if self._bound.any():
            self._curves = curves_of(sample, goal.ramp, rate, self._bound)
            self._gain = LabelGain(sample, goal.ramp)

    def solve(self, epsilon: float, found: float | None = None) -> Solution:
        """Returns the most accurate ramp whose rates lie in one band."""
        goal, shape = self._goal, band.Band.of(self._goal, epsilon)
        placed = band.Placement(np.zeros(0))
        if self._bound.any() and isinstance(goal.rho, str):
            placed = band.at_best_band(
                self._curves, shape, goal, lambda own: self._gain(self._for_all(own)), found
            )
        elif self._bound.any():
            placed = band.at_fixed_rho(self._curves, shape, float(goal.rho))
        return Solution(
            goal.ramp.at(self._for_all(placed.thresholds)), goal.ramp.unseen, placed.found
        )

    def _for_all(self, thresholds: Floats) -> Floats:
        """Adds the groups that have no such rate."""
        result = np.full((*thresholds.shape[:-1], len(self._bound)), self._goal.ramp.unseen)
        result[..., self._bound] = thresholds
        return result
