"""The exact solver."""

import dataclasses
import functools
import math

from rto_tf.core import optimum
from rto_tf.core.buckets import Buckets, worth_bucketing
from rto_tf.core.curves import Curves
from rto_tf.core.messages import InputError
from rto_tf.core.optimum import Solution
from rto_tf.core.options import Options
from rto_tf.core.policy import Policy, policy_with
from rto_tf.core.rule import Rule
from rto_tf.core.sample import Sample
from rto_tf.core.types import Floats


class ExactSolver:
    """Solves one vetted sample, for as many values of ε as are asked for."""

    def __init__(self, sample: Sample, options: Options):
        self._sample, self._options = sample, options
        self._rule = _with_finite_range(Rule.of(options), sample.scores, options)
        self._x = self._rule.x(sample.scores)
        self._count = len(sample.groups)
        self._budget = base_rate(sample, options) if options.rho == "preserve" else math.nan
        self._buckets = None
        # The search on labels visits every part of the curves, so no bucket could stay closed.
        if options.rho != "labels" and worth_bucketing(len(self._x), self._count):
            self._buckets = Buckets(self._x, sample.codes, sample.weights, self._count)

    def solve(self, epsilon: float) -> Solution:
        """Returns the thresholds that minimise the objective with a gap of at most `epsilon`."""
        if self._buckets is None:
            return self._optimum(self._row_curves, epsilon)
        while True:
            x, codes, weights = self._buckets.points()
            curves = Curves(self._rule.f(x), codes, weights, self._count, self._rule)
            solution = self._optimum(curves, epsilon)
            if not self._buckets.open_at(*self._rule.x_ends(solution.thresholds)):
                return solution

    def _optimum(self, curves: Curves, epsilon: float) -> Solution:
        rho = self._options.rho
        if rho == "optimal":
            return optimum.at_best_rho(curves, epsilon)
        if rho == "preserve":
            return optimum.at_overall_rate(curves, epsilon, self._budget)
        if rho == "labels":
            return optimum.at_best_gain(curves, epsilon, self._gain, self._rule.gamma)
        return optimum.at_fixed_rho(curves, epsilon, rho)

    def _curves(self, weights: Floats | None) -> Curves:
        return Curves(self._rule.f(self._x), self._sample.codes, weights, self._count, self._rule)

    @functools.cached_property
    def _row_curves(self) -> Curves:
        return self._curves(self._sample.weights)

    @functools.cached_property
    def _label_curves(self) -> Curves:
        """The curves under the weights w(1 + y), which stay positive where a group has no yes."""
        labels, weights = self._sample.labels, self._sample.weights
        assert labels is not None
        return self._curves(1 + labels if weights is None else (1 + labels) * weights)

    def _gain(self, thresholds: Floats) -> float:
        """E[h · (y - cutoff)], as E[h · (1 + y)] - (1 + cutoff) · E[h]. A margin's is 1/2."""
        plain, labelled = self._row_curves, self._label_curves
        approved = plain.totals @ plain.rates(thresholds)
        gain = labelled.totals @ labelled.rates(thresholds)
        return float((gain - (1 + (self._options.cutoff or 0.5)) * approved) / plain.totals.sum())


def base_rate(sample: Sample, options: Options) -> float:
    """Returns the overall rate that `rho="preserve"` keeps, if the rule can reach it."""
    rule = Rule.of(options)
    rate = sample.mean(sample.base(rule))
    rounding = 1e-12 * abs(rate)
    if not rule.low - rounding <= rate <= rule.high + rounding:
        raise InputError(
            "{@rho:preserve} is out of reach: the mean score, {rate:g}, lies outside "
            "{@output_range} {output_range}. Widen the range, or pass {@rho:optimal}.",
            rate=rate,
            output_range=options.output_range,
        )
    return rate


def policy_for(sample: Sample, options: Options, thresholds: Floats) -> Policy:
    """Returns the policy that gives the sample's groups these thresholds."""
    by_group = dict(zip(sample.groups, thresholds.tolist(), strict=True))
    return policy_with(options, by_group, sample.features, sample.dtypes)


def _with_finite_range(rule: Rule, scores: Floats, options: Options) -> Rule:
    """Closes an open end of a regression's range so far out that no row can reach it."""
    if math.isfinite(rule.low) and math.isfinite(rule.high):
        return rule
    least, most = float(scores.min()), float(scores.max())
    # Every group's mean ends up among these, and its rows within the scores' spread of that.
    fixed = [] if isinstance(options.rho, str) else [options.rho]
    means = [mean for mean in (least, most, rule.low, rule.high, *fixed) if math.isfinite(mean)]
    room = 1.01 * max(most - least, 1e-6 * max(map(abs, means))) or 1.0
    low, high = max(rule.low, min(means) - room), min(rule.high, max(means) + room)
    return dataclasses.replace(rule, low=low, high=high)
