"""The table of errors, which follows from two error rates' sums, and calibration."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from rto_tf.base.types import CHUNK, Bools, Floats
from rto_tf.data.outcomes import Outcome
from rto_tf.data.sample import Sample
from rto_tf.stats import bounds
from rto_tf.stats.comparison import Rates
from rto_tf.stats.sums import ERROR_RATES, GroupMeans, Sums

# Some rates, and the two ends of their intervals.
Estimates = tuple[Floats, Floats, Floats]

_COMPLEMENTS = ("false_negative_rate", "true_negative_rate")
_SHARES_OF_LABELS = ("precision", "negative_predictive_value", "base_rate")
ERROR_TABLE = (*ERROR_RATES, *_COMPLEMENTS, *_SHARES_OF_LABELS)

_BINS = 64
_MOST_GROUPS = 10_000
_POINTS = 10
# A point of a calibration curve is the mean of at least this many rows.
_FEWEST_IN_POINT = 10


def error_table(
    means: Mapping[str, GroupMeans], rates: Mapping[str, Rates]
) -> dict[str, Estimates]:
    """Returns each rate of `ERROR_TABLE`. The intervals of one rate hold for all groups at once."""
    table: dict[str, Estimates] = {}
    for name, complement in zip(ERROR_RATES, _COMPLEMENTS, strict=True):
        values = rates[name].values
        low, high = rates[name].interval
        table[name] = (values, low, high)
        table[complement] = (1 - values, 1 - high, 1 - low)
    ones, zeros = (means[name] for name in ERROR_RATES)
    with np.errstate(divide="ignore", invalid="ignore"):
        precision = _share(ones, zeros, means["rate"], 1)
        predictive_value = _share(zeros, ones, means["rate"], 0)
        base_rate = _share(ones, zeros, means["rate"], None)
        every = precision.followed_by(predictive_value).followed_by(base_rate)
        # One search serves all three. Each has a third of the groups, and of the chance to miss.
        low, high = bounds.held_out_interval(every.values, every.safe_sizes, 3 * rates["rate"].miss)
    low = (low - every.slack).clip(0)
    high = (high + every.slack).clip(0, 1)
    # The axes are the value and its two ends, the three shares, and the groups.
    estimates = np.array([every.values, low, high]).reshape(3, 3, -1)
    estimates[1:, np.isnan(estimates[0])] = np.nan
    if not rates["rate"].settings.held_out:
        # A rule that was fitted on these rows chose which of them count.
        estimates[1:, :2] = np.nan
    return table | {name: tuple(estimates[:, k]) for k, name in enumerate(_SHARES_OF_LABELS)}


def _share(
    label: GroupMeans, other_label: GroupMeans, plain: GroupMeans, answer: int | None
) -> GroupMeans:
    """Returns the share of one label among the rows of both that have an answer (None: any)."""

    def sums(means: GroupMeans) -> Floats:
        """Returns Σ weight, the most Σ weight² and the slack of the rows that have the answer."""
        shares = np.array([means.values, means.by_squares])
        slack = means.slack
        if answer is None:
            shares = np.ones_like(shares)
            slack = 0 * slack
        elif answer == 0:
            shares = 1 - shares
        else:
            shares[1] += means.unplaced
        each = means.weights * [shares[0], shares[1] * means.weights / means.sizes, slack]
        return np.where(means.weights > 0, each, 0)

    part = sums(label)
    rows = sums(plain)
    weights, squares, slack = part + sums(other_label)
    # One person may have rows of both labels, and the size of the plain rate allows for that.
    sizes = np.minimum(weights**2 / squares, rows[0] ** 2 / rows[1])
    values = np.where(weights > 1e-12 * plain.weights, part[0] / weights, np.nan)
    return GroupMeans(plain.rows, sizes, weights, values, slack / weights, None, part[1] / squares)


@dataclasses.dataclass(frozen=True, eq=False)
class Calibration:
    """How often the label is 1 at each score, before any policy.

    Attributes:
        sums: The labelled rows' Σ weight, Σ weight·score and Σ weight·label, by group and bin.
        sizes: The effective number of each group's labelled rows.
    """

    sums: Floats
    sizes: Floats

    @classmethod
    def of(cls, sample: Sample, outcome: Outcome, whole: Sums) -> "Calibration | None":
        """Returns that of the scores behind some error rates; None if there are no such rates."""
        has_error_rates = all(ERROR_RATES[0] in each.means for each in whole.cuts or [whole])
        if sample.labels is None or not has_error_rates or len(sample.groups) > _MOST_GROUPS:
            return None
        x = outcome.scale.x(sample.scores)
        sums = np.zeros((3, len(sample.groups) * _BINS))
        least = x.min()
        step = (x.max() - least) / (_BINS - 1e-6) or 1.0
        is_even = sample.weights is None and sample.labelled is None
        weights = None if is_even else sample.counted("labelled")
        for rows in (slice(at, at + CHUNK) for at in range(0, len(x), CHUNK)):
            cells = ((x[rows] - least) / step).astype(np.int64) + _BINS * sample.codes[rows]
            chunk = None if weights is None else weights[rows]
            sums[0] += np.bincount(cells, chunk, sums.shape[1])
            for total, values in zip(sums[1:], (x[rows], sample.labels[rows]), strict=True):
                total += np.bincount(cells, values if chunk is None else values * chunk, len(total))
        return cls(sums.reshape(3, -1, _BINS), whole.means["quality"].sizes)

    def take(self, kept: Bools | list[bool]) -> "Calibration":
        """Returns that of some groups."""
        return Calibration(self.sums[:, kept], self.sizes[kept])

    def curve(self, group: int, confidence: float) -> tuple[Floats, Estimates]:
        """Returns some mean scores, and the share with the label 1 at each; none for few rows."""
        sums = self.sums[:, group]
        size = np.nan_to_num(self.sizes[group])
        if size < _FEWEST_IN_POINT:
            return np.zeros(0), (np.zeros(0), np.zeros(0), np.zeros(0))
        reached = sums[0].cumsum() * (size / (sums[0].sum() or 1))
        least = max(size / _POINTS, _FEWEST_IN_POINT) - 1e-6
        starts = [0]
        taken = 0.0
        for place, rows in enumerate(reached.tolist()):
            if rows - taken >= least and size - rows >= max(least / 2, _FEWEST_IN_POINT):
                starts.append(place + 1)
                taken = rows
        weights, scores, labels = np.add.reduceat(sums, starts, axis=1)
        shares = labels / weights
        sizes = size * weights / weights.sum()
        return scores / weights, (shares, *bounds.held_out_interval(shares, sizes, 1 - confidence))
