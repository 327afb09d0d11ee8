"""The best thresholds that bring one rate of all groups within ε.

Statistical parity, of rates or of means, is the quadratic program of Alabdulmohsin and Lucic
(NeurIPS 2021). They solve its dual by SGD, as layers/sgd.py does; here it is solved exactly.

For equal true positive rates, or equal false positive rates, the rows of one label say what a
group's rate is, so a band on that rate gives each group a range of thresholds. All rows say what a
threshold is worth. For any band, the least change is the threshold in each range that is nearest
to a common ν. That leaves a search for the band's floor.
"""

import dataclasses
import functools
import math

import numpy as np

from rto_tf.base.messages import InputError
from rto_tf.base.types import Floats
from rto_tf.data.sample import RateName, Sample
from rto_tf.rules.ramp import Ramp
from rto_tf.solvers import band
from rto_tf.solvers.problem import Goal, Solution
from rto_tf.solvers.rate_curves import RateCurves, curves_of, plain_curves
from rto_tf.solvers.search import SCAN, bracket_root, falling_roots, highest_point


class RateSolver:
    """Brings the groups' rates, or a regression's means, within a band."""

    def __init__(self, sample: Sample, goal: Goal):
        self._sample = sample
        self._goal = goal
        self._ramp = _with_finite_range(goal, sample.scores)
        self._curves = plain_curves(sample, self._ramp, sample.weights)

    def solve(self, epsilon: float, search_end: float | None = None) -> Solution:
        """Returns the ramp that minimises the objective with a gap of at most `epsilon`."""
        goal = self._goal
        curves = self._curves
        shape = band.Band.of(self._goal, epsilon, "rate")
        if goal.rho == "labels" and goal.level_up:
            placed = band.at_best_band(curves, shape, goal, self._gain, search_end)
        elif goal.rho == "labels":
            placed = band.at_best_gain(curves, shape, goal, self._gain, search_end)
        elif goal.level_up:
            placed = band.levelled_up(curves, shape, goal)
        elif goal.rho == "optimal":
            placed = band.at_best_rho(curves, shape, goal.neutral)
        elif goal.rho == "preserve":
            budget = rate_to_keep(self._sample, goal)
            placed = band.at_overall_rate(curves, shape, budget, goal.neutral)
        else:
            placed = band.at_fixed_rho(curves, shape, goal.rho, goal.neutral)
        return Solution(goal.ramp.at(placed.thresholds), placed.nu, placed.search_end)

    @functools.cached_property
    def _gain(self) -> band.Gain:
        return label_gain(self._sample, self._ramp, self._curves)


def label_gain(sample: Sample, ramp: Ramp, plain: RateCurves) -> band.Gain:
    """Returns E[h · (y - c)] for the label y, where c is the chance at which a yes breaks even.

    At c = 1/2 this is accuracy, up to a constant and a factor of 2.
    """
    assert sample.labels is not None
    # It is computed as E[h · (1 + y)] - (1 + c) · E[h], since the weights 1 + y stay positive in a
    # group that has no label 1.
    lifted = plain_curves(sample, ramp, (1 + sample.labels) * sample.counted("rate"))

    def gain(thresholds: Floats) -> Floats:
        more, yeses = (curves.rates(thresholds) @ curves.totals for curves in (lifted, plain))
        return (more - (1 + ramp.outcome.break_even) * yeses) / plain.totals.sum()

    return gain


def rate_to_keep(sample: Sample, goal: Goal) -> float:
    """Returns the overall rate that `rho="preserve"` asks of these points."""
    outcome = goal.ramp.outcome
    base = sample.base(outcome)
    rate = sample.mean(base)
    rounding = 1e-12 * abs(rate)
    if not outcome.low - rounding <= rate <= outcome.high + rounding:
        if goal.is_rho_given:
            raise InputError(
                "{@rho:preserve} is out of reach: the mean score, {rate:g}, lies outside "
                "{@output_range} {output_range}. Widen the range, or pass {@rho:optimal}.",
                output_range=outcome.option_values["output_range"],
            )
        # Only one value for everybody could come near that mean, so the range goes first.
        rate = sample.mean(base.clip(outcome.low, outcome.high))
    if goal.rate_offsets is None:
        return rate
    return float(np.clip(rate + sample.shares @ goal.rate_offsets, outcome.low, outcome.high))


def _with_finite_range(goal: Goal, scores: Floats) -> Ramp:
    """Closes an open end of a regression's range so far out that no row can reach it."""
    outcome = goal.ramp.outcome
    if math.isfinite(outcome.low) and math.isfinite(outcome.high):
        return goal.ramp
    least = float(scores.min())
    most = float(scores.max())
    # Every group's mean ends up among these, and its rows within the scores' spread of that.
    fixed = [] if isinstance(goal.rho, str) else [goal.rho]
    means = [
        mean for mean in (least, most, outcome.low, outcome.high, *fixed) if math.isfinite(mean)
    ]
    room = 1.01 * max(most - least, 1e-6 * max(map(abs, means))) or 1.0
    room += 2 * max((float(each.max()) for each in goal.margins.values()), default=0)
    low = max(outcome.low, min(means) - room)
    high = min(outcome.high, max(means) + room)
    return dataclasses.replace(goal.ramp, outcome=dataclasses.replace(outcome, low=low, high=high))


class ErrorRateSolver:
    """Brings one error rate within a band. A group with no rows of that label is left free."""

    def __init__(self, sample: Sample, goal: Goal, rate: RateName):
        self._sample = sample
        self._goal = goal
        self._rate = rate
        self._has_rate = sample.has_rate(rate)
        self._plain = plain_curves(sample, goal.ramp, sample.weights)

    @functools.cached_property
    def _curves(self) -> RateCurves:
        return curves_of(self._sample, self._goal.ramp, self._rate, self._has_rate)

    @functools.cached_property
    def _accuracy(self) -> band.Gain:
        gain = label_gain(self._sample, self._goal.ramp, self._plain)
        return lambda thresholds: gain(self._for_all(thresholds, self._goal.neutral))

    def solve(self, epsilon: float, search_end: float | None = None) -> Solution:
        """Returns the best ramp, as `rho` means it, whose rates lie in one band."""
        goal = self._goal
        if not self._has_rate.any():
            return Solution(goal.ramp.at(np.full(len(self._has_rate), goal.neutral)), goal.neutral)
        shape = band.Band.of(goal, epsilon, self._rate, self._has_rate)
        if goal.rho in ("optimal", "preserve"):
            placed = self._least_change(shape, search_end)
        else:
            if goal.rho == "labels":
                partial = band.at_best_band(self._curves, shape, goal, self._accuracy, search_end)
            else:
                partial = band.at_fixed_rho(self._curves, shape, float(goal.rho), goal.neutral)
            placed = dataclasses.replace(
                partial, thresholds=self._for_all(partial.thresholds, partial.nu)
            )
        return Solution(goal.ramp.at(placed.thresholds), placed.nu, placed.search_end)

    def _least_change(self, shape: band.Band, search_end: float | None) -> band.Placement:
        goal = self._goal
        plain = self._plain
        rates = self._curves.rates(self._goal.neutral)
        ends = shape.allowed(shape.floors_of(rates))
        if goal.rho == "preserve":
            ends = self._floors_on_budget(shape)
        elif goal.level_up:
            # The best-off group stays where it is, and the band hangs from its rate.
            floor = ends[1] if goal.ramp.outcome.favourable == "high" else ends[0]
            ends = (floor, floor)

        def place(floors: Floats) -> tuple[Floats, Floats]:
            least, most = self._ranges(shape, floors)
            nus = np.full(len(floors), goal.neutral)
            if goal.rho == "preserve":
                nus = falling_roots(
                    lambda nus: self._excess(nus[:, None].clip(least, most)),
                    np.full(len(floors), plain.first),
                    np.full(len(floors), plain.last),
                    1e-11,
                )
            return nus[:, None].clip(least, most), nus

        if search_end is None:
            search_end = highest_point(
                lambda floors: -plain.costs(place(floors)[0], goal.neutral) @ plain.shares,
                np.linspace(ends[0], ends[1], SCAN // 4 if goal.rho == "preserve" else SCAN),
                near=ends[0],
                width=len(self._has_rate),
            )
        (thresholds,), (nu,) = place(np.array([search_end]).clip(min(ends), max(ends)))
        return band.Placement(thresholds, nu, search_end)

    def _floors_on_budget(self, shape: band.Band) -> tuple[float, float]:
        """Returns the lowest and the highest floor at which the overall rate can stay as it is."""

        def root(end: int, allowed: float) -> tuple[float, float]:
            def short(floor: float) -> float:
                return allowed - self._excess(self._ranges(shape, np.array([floor]))[end])[0]

            least, most = shape.allowed([-np.min(shape.lift), max(shape.floor(1.0), 0.0)])
            return bracket_root(short, least, most, self._curves.noise)

        return root(0, -1e-11)[1], root(1, 1e-11)[0]

    def _ranges(self, shape: band.Band, floors: Floats) -> tuple[Floats, Floats]:
        """Returns each group's least and greatest threshold (columns) in each band (rows)."""
        curves = self._curves
        plain = self._plain
        slack = 10 * self._curves.noise
        floors, ceilings = shape.edges(floors[:, None])
        floors = floors - slack
        ceilings = ceilings + slack
        first = min(plain.first, self._goal.neutral)
        last = max(plain.last, self._goal.neutral)
        least = np.where(ceilings < 1, curves.thresholds(ceilings), first)
        most = np.where(floors > 0, curves.thresholds(floors), last)
        return self._for_all(least, first), self._for_all(most, last)

    def _excess(self, thresholds: Floats) -> Floats:
        """Returns how far each row of thresholds lifts the overall rate."""
        return self._plain.rates(thresholds) @ self._plain.shares - self._budget

    @functools.cached_property
    def _budget(self) -> float:
        return rate_to_keep(self._sample, self._goal)

    def _for_all(self, thresholds: Floats, others: float) -> Floats:
        """Adds the groups that have no such rate."""
        result = np.full((*thresholds.shape[:-1], len(self._has_rate)), others)
        result[..., self._has_rate] = thresholds
        return result
