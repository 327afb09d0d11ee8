"""Statistical parity: the best thresholds that bring the groups' rates, or means, within ε.

This is the quadratic program of Alabdulmohsin and Lucic (NeurIPS 2021).
They solve its dual by SGD, as layers/sgd.py does; here it is solved exactly.
"""

import dataclasses
import functools
import math

from rto_tf.base.messages import InputError
from rto_tf.base.types import Floats
from rto_tf.data.outcomes import Outcome
from rto_tf.data.sample import Sample
from rto_tf.rules.ramp import Ramp
from rto_tf.solvers import band
from rto_tf.solvers.problem import Goal, Solution
from rto_tf.solvers.rate_curves import RateCurves, plain_curves


class RateSolver:
    """Brings the groups' rates, or a regression's means, within a band."""

    def __init__(self, sample: Sample, goal: Goal):
        self._sample, self._goal = sample, goal
        self._ramp = _with_finite_range(goal, sample.scores)
        self._curves = plain_curves(sample, self._ramp, sample.weights)

    def solve(self, epsilon: float, found: float | None = None) -> Solution:
        """Returns the ramp that minimises the objective with a gap of at most `epsilon`."""
        goal, curves, shape = self._goal, self._curves, band.Band.of(self._goal, epsilon, "rate")
        if goal.rho == "labels" and goal.level_up:
            placed = band.at_best_band(curves, shape, goal, self._gain, found)
        elif goal.rho == "labels":
            placed = band.at_best_gain(curves, shape, goal, self._gain, found)
        elif goal.level_up:
            placed = band.levelled_up(curves, shape, goal)
        elif goal.rho == "optimal":
            placed = band.at_best_rho(curves, shape, goal.neutral)
        elif goal.rho == "preserve":
            budget = base_rate(self._sample, goal.ramp.outcome)
            placed = band.at_overall_rate(curves, shape, budget, goal.neutral)
        else:
            placed = band.at_fixed_rho(curves, shape, goal.rho, goal.neutral)
        return Solution(goal.ramp.at(placed.thresholds), placed.nu, placed.found)

    @functools.cached_property
    def _gain(self) -> band.Gain:
        return label_gain(self._sample, self._ramp, self._curves)


def label_gain(sample: Sample, ramp: Ramp, plain: RateCurves) -> band.Gain:
    """Returns E[h · (y - c)] for the label y, where c is the chance at which a yes breaks even.

    At c = 1/2 this is accuracy, up to a constant and a factor of 2.
    """
    assert sample.labels is not None
    # It is found as E[h · (1 + y)] - (1 + c) · E[h], since the weights 1 + y stay positive in a
    # group that has no label 1.
    lifted = plain_curves(sample, ramp, (1 + sample.labels) * sample.counted("rate"))

    def gain(thresholds: Floats) -> Floats:
        more, yeses = (curves.rates(thresholds) @ curves.totals for curves in (lifted, plain))
        return (more - (1 + ramp.outcome.break_even) * yeses) / plain.totals.sum()

    return gain


def base_rate(sample: Sample, outcome: Outcome) -> float:
    """Returns the overall rate that `rho="preserve"` keeps, if a rule can reach it."""
    rate = sample.mean(sample.base(outcome))
    rounding = 1e-12 * abs(rate)
    if not outcome.low - rounding <= rate <= outcome.high + rounding:
        raise InputError(
            "{@rho:preserve} is out of reach: the mean score, {rate:g}, lies outside "
            "{@output_range} {output_range}. Widen the range, or pass {@rho:optimal}.",
            output_range=outcome.option_values["output_range"],
        )
    return rate


def _with_finite_range(goal: Goal, scores: Floats) -> Ramp:
    """Closes an open end of a regression's range so far out that no row can reach it."""
    outcome = goal.ramp.outcome
    if math.isfinite(outcome.low) and math.isfinite(outcome.high):
        return goal.ramp
    least, most = float(scores.min()), float(scores.max())
    # Every group's mean ends up among these, and its rows within the scores' spread of that.
    fixed = [] if isinstance(goal.rho, str) else [goal.rho]
    means = [
        mean for mean in (least, most, outcome.low, outcome.high, *fixed) if math.isfinite(mean)
    ]
    room = 1.01 * max(most - least, 1e-6 * max(map(abs, means))) or 1.0
    room += 2 * max((float(each.max()) for each in goal.margins.values()), default=0)
    low, high = max(outcome.low, min(means) - room), min(outcome.high, max(means) + room)
    return dataclasses.replace(goal.ramp, outcome=dataclasses.replace(outcome, low=low, high=high))
