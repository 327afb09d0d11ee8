"""Plain cutoffs, for γ = 0 and for unknown groups.

A fit for γ = 0 finds a very narrow ramp for each group, and then gives the rows on it one answer.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from rto_tf.base.types import Bools, Floats, Ints
from rto_tf.data.sample import RateName, Sample, members_of
from rto_tf.data.scales import Scale
from rto_tf.rules.ramp import Ramp
from rto_tf.rules.rule import Rule
from rto_tf.solvers.band import Band
from rto_tf.solvers.problem import ExactSolver, Goal, OutOfReachError, Solution
from rto_tf.solvers.search import in_parts
from rto_tf.solvers.untouched import SkipIfMet

# Ties may move a rate that a user asked to preserve by this much, besides a row per group.
_MOST_MOVED = 0.01
# While ties move that rate by more, this many of the best places for the band are tried.
_MOST_BANDS = 200
# A sketch cannot tell rows of one bucket apart, so its gap may be this much over ε.
_BUCKET_SLACK = 0.0005
# A step past all of a group's scores lies on this grid, so that it gives away nobody's score.
_GRID = 0.01
# A served score can differ by a few float32 steps with the batch that it is in. So scores that lie
# within this many steps of each other are one tie.
_TIE_STEPS = 8
# A chain of such scores that is over this many times as long is no tie, but a crowd of rows.
_LONGEST_TIE = 16


def narrow_ramp(ramp: Ramp) -> Ramp:
    """Returns the ramp that a solver works with: this one, unless it is a step."""
    if ramp.gamma:
        return ramp
    return dataclasses.replace(ramp, gamma=(ramp.outcome.checked_gamma(None) or 1) / 50)


class StepSolver:
    """Turns a solver's ramps into the nearest steps whose gap is within ε and one row."""

    def __init__(
        self,
        sample: Sample,
        goal: Goal,
        rate: RateName,
        solver: Callable[[Sample, Goal], ExactSolver],
    ) -> None:
        self._sample = sample
        self._goal = goal
        self._rate = rate
        ramp = narrow_ramp(goal.ramp)
        neutral = ramp.neutral(goal.level_up)
        self._solver = solver(sample, dataclasses.replace(goal, ramp=ramp, neutral=neutral))
        self._members = members_of(sample.codes, len(sample.groups))
        self._steps = [steps_among(sample, goal, rows, "rate", rate) for rows in self._members]

    def solve(self, epsilon: float, search_end: Any = None) -> Solution:
        """Returns a step for each group."""
        if isinstance(self._solver, SkipIfMet) and self._solver.untouched(epsilon):
            return Solution(self._goal.ramp.at(np.zeros(len(self._members))))
        sample = self._sample
        solution = self._solver.solve(epsilon, search_end)
        h = solution.rule.predict_sample(sample)
        wanted_plain = sample.group_means(h)
        wanted = sample.rate_of(self._rate, h)
        # For each group, the step just above its ramp and the one just below.
        each = [self._around(k, wanted_plain[k], wanted[k]) for k in range(len(sample.groups))]
        thresholds, rates, plain, rows = np.moveaxis(np.array(each), 0, -1)
        slack = _slack(np.fmax(rows[0], 0.0 if sample.bucketing is None else _BUCKET_SLACK))
        shape = Band.of(self._goal, epsilon + 1e-12, self._rate)
        shape = dataclasses.replace(shape, lift=shape.lift - slack, drop=shape.drop - slack)
        picks = self._best(shape, rates, abs(rates - wanted), plain - wanted_plain)
        chosen = thresholds[picks, np.arange(len(picks))]
        return Solution(self._goal.ramp.at(chosen), search_end=solution.search_end)

    def _around(self, group: int, plain: float, rate: float) -> Floats:
        """Returns two steps' thresholds, their rates, their plain rates, and one row's share."""
        sample = self._sample
        points = self._members[group]
        thresholds, (plains, rates) = self._steps[group]
        # Of the steps that give one rate, the one that changes least of the other rows comes first.
        order = np.argsort(abs(plains - plain), kind="stable")
        if np.isnan(rate):
            rates = plains
            rate = plain
        below = rates[rates <= rate + 1e-9]
        above = rates[rates >= rate - 1e-9]
        levels = below.max(initial=-1), above.min(initial=2)
        places = [order[np.argmin(abs(rates[order] - level).round(12))] for level in levels]
        one_row = 1 / (sample.effective_rows * sample.totals_of(self._rate) / sample.totals)[group]
        if sample.bucketing is None:
            ramp = self._goal.ramp.at(thresholds[places])
            first, second = (
                ramp.predict(sample.scores[points], np.full_like(points, k)) for k in (0, 1)
            )
            between = points[first != second]
            # Rows that are one tie only because their scores are close still count singly.
            most = len(np.unique(sample.scores[between]))
            weights = np.sort(_counted(sample, self._rate, between))[::-1][:most]
            one_row = max(one_row, weights.sum() / sample.totals_of(self._rate)[group])
        rates = self._steps[group][1][1]
        return np.array([thresholds[places], rates[places], plains[places], [one_row, one_row]])

    def _best(self, shape: Band, rates: Floats, distances: Floats, moves: Floats) -> Ints:
        """Returns which of its two steps each group takes."""
        sample = self._sample
        is_free = np.isnan(rates)
        keeps_rate = self._goal.rho == "preserve"
        columns = np.arange(len(sample.groups))
        shifts = moves * sample.shares

        def costs_at(floors: Floats) -> Floats:
            low, high = shape.edges(floors[:, None, None])
            fits = ((low - 1e-12 <= rates) & (rates <= high)) | is_free
            return np.where(fits, np.nan_to_num(distances), np.inf)

        def totals_at(floors: Floats) -> Floats:
            costs = costs_at(floors)
            totals = costs.min(axis=1) @ sample.shares
            if keeps_rate:
                totals += abs(shifts[costs.argmin(axis=1), columns].sum(axis=1))
            return totals

        floors = np.append(np.unique((rates - shape.lift)[~is_free]), 0.0)
        totals = in_parts(totals_at, floors, rates.size).round(12)
        if np.isinf(totals.min()):
            raise _ties_in_the_way("")
        allowed = _MOST_MOVED + len(columns) / np.nan_to_num(sample.rows.sum(), nan=np.inf)
        tried = []
        for place in np.argsort(totals, kind="stable")[
            : min(np.isfinite(totals).sum(), _MOST_BANDS)
        ]:
            (costs,) = costs_at(floors[[place]])
            picks = costs.argmin(axis=0)
            if not keeps_rate or abs(shifts[picks, columns].sum()) <= allowed:
                return picks
            picks = _nearer_overall_rate(picks, shifts, np.isfinite(costs).all(axis=0))
            tried.append((round(abs(shifts[picks, columns].sum()), 12), picks))
        moved, picks = min(tried, key=lambda each: each[0])
        if self._goal.is_rho_given and moved > allowed:
            raise _ties_in_the_way(" and keep its overall rate")
        return picks


def _ties_in_the_way(budget: str) -> OutOfReachError:
    return OutOfReachError(
        "With {@gamma=}0 tied scores get one answer, so no cutoffs near the model's own are within "
        "the limit{budget}. A {@gamma} above 0 would split the ties by chance."
    )


def _nearer_overall_rate(picks: Ints, shifts: Floats, may_switch: Bools) -> Ints:
    """Switches groups to their other step for as long as that moves the overall rate less.

    `shifts` holds what each of the two steps (rows) of each group adds to that rate.
    """
    picks = picks.copy()
    columns = np.arange(len(picks))
    while True:
        moved = shifts[picks, columns].sum()
        switched = abs(moved + shifts[1 - picks, columns] - shifts[picks, columns])
        group = np.where(may_switch, switched, np.inf).argmin()
        if not may_switch[group] or switched[group] >= abs(moved) - 1e-12:
            return picks
        picks[group] = 1 - picks[group]


def _slack(rows: Floats) -> Floats:
    """Returns how far each group may lie outside the band, given the share of one of its rows.

    Any two add up to at most a row of the smaller group, so a tiny group loosens no other pair.
    """
    slack = rows / 2
    slack[rows.argmax()] = rows.max() - np.sort(slack)[:-1].max(initial=0)
    return slack


def with_unknown_step(rule: Rule, sample: Sample, goal: Goal) -> Rule:
    """Gives unknown groups the step at which all these rows come nearest the rule's own rate."""
    thresholds, (rates,) = steps_among(sample, goal, np.arange(len(sample.scores)), "rate")
    wanted = sample.mean(rule.predict_sample(sample))
    threshold = thresholds[abs(rates - wanted).round(9).argmin()]
    return rule.with_unknown({"threshold": threshold, "width": 0.0})


def steps_among(
    sample: Sample, goal: Goal, points: Ints, *names: RateName
) -> tuple[Floats, Floats]:
    """Returns the threshold of each step that tells some points apart, and the rates it gives.

    A step lies midway between two scores, or at the cutoff if that is between them. Under
    `level_up` there is none that takes the favourable answer from anyone.
    """
    outcome = goal.ramp.outcome
    buckets = sample.bucketing
    width = 2 / goal.ramp.outcome.scale.gain
    points = points[np.argsort(sample.scores[points])]
    x = least = most = outcome.scale.x(sample.scores[points])
    if buckets is not None:
        # A score on the edge between two buckets is in the upper one.
        least, most = (
            outcome.scale.x(e[points] - buckets.rounding) for e in (buckets.least, buckets.most)
        )
    # A step can lie beyond either end, or between scores that differ by more than rounding.
    is_apart = (np.diff(x) > 1e-11 * width) & ~_are_tied(sample.scores[points], outcome.scale)
    places = np.flatnonzero(np.concatenate([[True], is_apart, [True]]))
    grid = _GRID * width
    lowest = grid * np.floor((least[0] - outcome.cutoff) / grid - 1e-3)
    highest = grid * np.ceil((most[-1] - outcome.cutoff) / grid + 1e-3)
    middles = (most[:-1] + least[1:]) / 2 - outcome.cutoff
    thresholds = outcome.scale.gain * np.concatenate([[lowest], middles, [highest]])[places]
    noes = np.count_nonzero(
        outcome.base(sample.scores[points] - (buckets.rounding if buckets else 0)) == 0
    )
    thresholds[places == noes] = 0
    weights = np.array([_counted(sample, name, points) for name in names])
    below = np.pad(np.cumsum(weights, axis=1), [(0, 0), (1, 0)])
    with np.errstate(invalid="ignore"):
        rates = 1 - below[:, places] / below[:, -1:]
    is_harmless = thresholds <= 0 if outcome.favourable == "high" else thresholds >= 0
    kept = is_harmless if goal.level_up else slice(None)
    return thresholds[kept], rates[:, kept]


def _are_tied(scores: Floats, scale: Scale) -> Bools:
    """Says for each two neighbours among rising scores whether float32 noise could swap them."""
    # A logit or a margin near 0 is a sum of larger terms, and has their rounding error.
    least_size = 1.0 if scale.domain[0] < 0 and not scale.ranged else 0.0
    reach = _TIE_STEPS * 2.0**-23 * np.maximum(abs(scores), least_size)
    is_close = scores[1:] - reach[1:] <= scores[:-1]
    is_first = np.append(True, ~is_close)
    is_last = np.append(~is_close, True)
    is_short = scores[is_last] - scores[is_first] <= _LONGEST_TIE * reach[is_first]
    return is_close & is_short[is_first.cumsum()[1:] - 1]


def _counted(sample: Sample, name: RateName, points: Ints) -> Floats:
    is_plain = sample.weights is None and sample.counts_all(name)
    return np.ones(len(points)) if is_plain else sample.counted(name)[points]
