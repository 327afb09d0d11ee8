"""Equal distributions: the least-squares change that brings them all within ε of each other.

Let Q_k(u) be group k's score at the level u, so that a share u of its rows lies at or below it.
Two distributions are within ε in Kolmogorov–Smirnov distance when neither's Q(u - ε) is above the
other's Q(u). For all groups at once, that says: some value z(u) lies at or above every Q_k(u - ε),
and at or below every Q_k(u). The cheapest z(u) balances the groups that it lifts against those
that it lowers,

    Σ π_k [ (z - Q_k(u))⁺ - (Q_k(u - ε) - z)⁺ ] = 0,

and each group's new score at the level u is its old one, kept between z(u) and z(u + ε).

Tied scores from the level a to the level b must stay together, so z has to be flat from a + ε to
b. There it takes one of the tied values. Where such flats run together, two different scores of
one group would have to become one, and ε counts as out of reach.

All of this works on the means of at least 5 rows, so that a curve holds nobody's own score.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from rto_tf.base.types import Bools, Floats, Ints
from rto_tf.data.sample import Sample, members_of
from rto_tf.rules.curve import MOST_KNOTS, UNCHANGED, Curve
from rto_tf.solvers.problem import Goal, OutOfReachError, Solution
from rto_tf.solvers.search import falling_roots
from rto_tf.stats.gaps import compare

_FEWEST_ROWS = 5
# Equal scores with this share of a group get a knot to themselves.
_TIE = 2.5 / MOST_KNOTS
_LEVELS = np.linspace(0, 1, 2 * MOST_KNOTS + 1)


class _ScoreCells(NamedTuple):
    """One group's rows, in runs of close scores. Each run becomes a knot.

    Attributes:
        at: The mean score.
        low, high: The levels that a tie spans, less a little slack; for any other, its middle.
    """

    at: Floats
    low: Floats
    high: Floats
    is_tie: Bools

    def quantiles(self, levels: Floats) -> Floats:
        ends = np.stack([self.low, self.high], axis=1).ravel()
        return np.interp(levels, ends, np.repeat(self.at, 2))


class QuantileSolver:
    """ExactSolver one validated sample, for as many values of ε as are asked for."""

    def __init__(self, sample: Sample, goal: Goal):
        self._sample = sample
        self._outcome = goal.ramp.outcome
        members = members_of(sample.codes, len(sample.groups))
        # Cells are counted from the unfavourable end, so a mirror image gets the same ones.
        self._sign = 1 if self._outcome.favourable == "high" else -1
        rising = dataclasses.replace(sample, scores=self._sign * sample.scores)
        self._cells = [_cells_of(rising, k, points) for k, points in enumerate(members)]
        has_cells = [len(cells.at) > 0 for cells in self._cells]
        self._used = [cells for cells in self._cells if len(cells.at)]
        self._shares = sample.shares[has_cells]
        self._unchanged = Curve(self._outcome, (UNCHANGED,) * len(members))
        # A group without cells is left as it is. Its few rows must not loosen the others' check.
        self._movable = np.flatnonzero(has_cells)
        if len(self._used) >= 2:
            points = np.flatnonzero(np.take(has_cells, sample.codes))
            self._compared = sample.part(self._movable, points)
            scores = self._compared.scores
            (self._base,) = compare(self._compared, self._outcome, scores, ["distribution"])

    def solve(self, epsilon: float, search_end: None = None) -> Solution:
        """Returns each group's curve."""
        if len(self._used) < 2 or self._base.gap <= epsilon:
            return Solution(self._unchanged)
        curve = self._curve(epsilon)
        if curve is not None and self._gap(curve) <= min(
            epsilon + self._base.allowance, self._base.gap
        ):
            return Solution(curve)
        if self._base.gap <= epsilon + self._base.allowance:
            return Solution(self._unchanged)
        raise OutOfReachError(
            "Tied scores cannot be split, so no rule brings these distributions within the limit. "
            "It may help to fit on {finer}, or to use {@criterion:statistical_parity}.",
            finer="unrounded scores" if self._sample.bucketing is None else "narrower buckets",
        )

    def _gap(self, curve: Curve) -> float:
        h = curve.take(self._movable).predict_sample(self._compared)
        return compare(self._compared, self._outcome, h, ["distribution"])[0].gap

    def _curve(self, epsilon: float) -> Curve | None:
        """Returns the curves for ε, unless ties are in the way."""
        if (flats := self._flats(epsilon)) is None:
            return None
        starts, ends = flats
        levels = np.unique(np.maximum(_LEVELS, epsilon))
        free = self._balance(levels, epsilon)
        ties = np.unique(np.concatenate([cells.at[cells.is_tie] for cells in self._used]))
        heights = _nearest(np.interp((starts + ends) / 2, levels, free), ties)
        heights = np.concatenate([[-np.inf], heights, [np.inf]])
        is_discrete = all(cells.is_tie.mean() > 0.5 for cells in self._used)

        def z(at: Floats) -> Floats:
            values = np.interp(at, levels, free)
            values = _nearest(values, ties) if is_discrete else values
            before = starts.searchsorted(at, "right")
            after = ends.searchsorted(at) + 1
            values = values.clip(heights[before], heights[after])
            return np.where(at < epsilon, -np.inf, np.where(at > 1, np.inf, values))

        knots = (
            (c.at, np.maximum.accumulate(c.at.clip(z(c.high), z(c.low + epsilon))))
            if len(c.at)
            else UNCHANGED
            for c in self._cells
        )
        turned = ((self._sign * np.array(pair))[:, :: self._sign] for pair in knots)
        return Curve(self._outcome, tuple((at, values) for at, values in turned))

    def _flats(self, epsilon: float) -> tuple[Floats, Floats] | None:
        """Returns the levels at which each flat of z starts and ends; None if ε is out of reach."""
        spans = sorted(
            (start, end, k)
            for k, cells in enumerate(self._used)
            for wide in [cells.low + epsilon < cells.high]
            for start, end in zip(cells.low[wide] + epsilon, cells.high[wide], strict=True)
        )
        starts = []
        ends = [-math.inf]
        groups = set[int]()
        for start, end, group in spans:
            if start > ends[-1]:
                starts.append(start)
                ends.append(end)
                groups.clear()
            if group in groups:
                return None
            ends[-1] = max(ends[-1], end)
            groups.add(group)
        return np.array(starts), np.array(ends[1:])

    def _balance(self, levels: Floats, epsilon: float) -> Floats:
        """Returns z at each level, as if no scores were tied."""
        upper, lower = (
            np.stack([cells.quantiles(at) for cells in self._used])
            for at in (levels, levels - epsilon)
        )

        def excess(z: Floats) -> Floats:
            return self._shares @ ((lower - z).clip(0) - (z - upper).clip(0))

        least = upper.min(axis=0)
        most = lower.max(axis=0)
        # Where these two are the other way round, any z between them moves nobody.
        left = np.minimum(least, most)
        z = falling_roots(excess, left, most, 1e-15 * np.maximum(abs(left), abs(most)))
        return np.maximum.accumulate(z)


def _cells_of(sample: Sample, group: int, points: Ints) -> _ScoreCells:
    """Returns a group's cells. A group of under 5 rows has none."""
    if sample.rows[group] < _FEWEST_ROWS:
        # Its points may be borrowed ones, of which there are many.
        return _ScoreCells(np.zeros(0), np.zeros(0), np.zeros(0), np.zeros(0, bool))
    scores, index = np.unique(sample.scores[points], return_inverse=True)
    weights = np.bincount(index, None if sample.weights is None else sample.weights[points])
    shares = weights / weights.sum()
    rows = np.bincount(index).astype(np.float64)
    if sample.bucketing is not None:
        known = np.isfinite(sample.effective_rows[group])
        rows = shares * sample.effective_rows[group] if known else weights.astype(np.float64)
    rows = rows + 1e-9
    levels = np.append(0, np.cumsum(shares))
    is_tie = (shares >= _TIE) & (rows >= _FEWEST_ROWS)
    # The other scores are cut into slices of equal weight, and around each tie.
    loose = np.where(is_tie, 0, shares)
    count = min(MOST_KNOTS - 2 * is_tie.sum(), rows[~is_tie].sum() // _FEWEST_ROWS)
    slices = np.floor((np.cumsum(loose) - loose) * (count / (loose.sum() or 1)) + 1e-9)
    is_first = (np.diff(slices, prepend=-1) > 0) | is_tie | np.roll(is_tie, 1)
    first, end = _with_enough_rows(np.flatnonzero(is_first), rows, is_tie)
    # Sums from the cell's first score keep a tie at exactly its value.
    cell = first.searchsorted(np.arange(len(scores)), "right") - 1
    inside = np.flatnonzero(np.arange(len(scores)) < np.append(end, 0)[cell])
    cell = cell[inside]
    counts = rows[inside]
    offsets = np.bincount(cell, counts * (scores[inside] - scores[first][cell]))
    at = scores[first] + offsets / np.bincount(cell, counts)
    middle = (levels[first] + levels[end]) / 2
    slack = 0.002 + 2 / rows.sum()
    reach = np.where(is_tie[first], (middle - levels[first] - slack).clip(0), 0)
    return _ScoreCells(at, middle - reach, middle + reach, is_tie[first])


def _with_enough_rows(firsts: Ints, rows: Floats, is_tie: Bools) -> tuple[Ints, Ints]:
    """Joins runs until each has 5 rows, and returns where each starts and ends.

    A few rows that lie between two ties join nothing, and get no knot.
    """
    ends = np.append(firsts[1:], len(rows))
    counts = np.add.reduceat(rows, firsts)
    if counts.min() >= _FEWEST_ROWS:
        return firsts, ends
    kept: list[list[int]] = []
    start = 0
    held = 0.0
    for first, end, count in zip(firsts.tolist(), ends.tolist(), counts.tolist(), strict=True):
        if is_tie[first]:
            start = first
            held = 0.0
        held += count
        if held >= _FEWEST_ROWS:
            kept.append([start, end])
            start = end
            held = 0.0
        elif (end == len(rows) or is_tie[end]) and kept and not is_tie[kept[-1][0]]:
            kept[-1][1] = end
    first, end = np.array(kept, dtype=np.int64).reshape(-1, 2).T
    return first, end


def _nearest(values: Floats, among: Floats) -> Floats:
    """Returns the nearest of some rising values to each value."""
    return among[((among[1:] + among[:-1]) / 2).searchsorted(values)]
