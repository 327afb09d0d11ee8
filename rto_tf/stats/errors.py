"""The table of errors, which follows from two error rates' sums, and calibration."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from rto_tf.base.types import CHUNK, Floats
from rto_tf.data.outcomes import Outcome
from rto_tf.data.sample import Sample
from rto_tf.stats import bounds
from rto_tf.stats.comparison import Rates
from rto_tf.stats.sums import ERROR_RATES, Means, Sums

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


def error_table(means: Mapping[str, Means], rates: Mapping[str, Rates]) -> dict[str, Estimates]:
    """Returns each rate of `ERROR_TABLE`. The intervals of one rate hold for all groups at once."""
    table: dict[str, Estimates] = {}
    for name, complement in zip(ERROR_RATES, _COMPLEMENTS, strict=True):
        values, (low, high) = rates[name].values, rates[name].interval
        table[name], table[complement] = (values, low, high), (1 - values, 1 - high, 1 - low)
    ones, zeros = (means[name] for name in ERROR_RATES)
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = _share(ones, zeros, means["rate"], 1), _share(zeros, ones, means["rate"], 0)
        every = (
            shares[0].followed_by(shares[1]).followed_by(_share(ones, zeros, means["rate"], None))
        )
        # One search serves all three. Each has a third of the groups, and of the chance to miss.
        low, high = bounds.held_out_interval(every.values, every.safe_sizes, 3 * rates["rate"].miss)
    found = np.array([every.values, (low - every.slack).clip(0), (high + every.slack).clip(0, 1)])
    found = found.reshape(3, 3, -1)
    found[1:, np.isnan(found[0])] = np.nan
    if not rates["rate"].settings.held_out:
        # A rule that was fitted on these rows chose which of them count.
        found[1:, :2] = np.nan
    return table | {name: tuple(found[:, k]) for k, name in enumerate(_SHARES_OF_LABELS)}


def _share(own: Means, other: Means, plain: Means, answer: int | None) -> Means:
    """Returns the share of `own` among the rows of both labels that have an answer (None: any)."""

    def sums(means: Means) -> Floats:
        shares = np.array([means.values, means.by_squares])
        shares = shares**0 if answer is None else shares if answer else 1 - shares
        slack = means.slack * (answer is not None)
        each = means.weights * [shares[0], shares[1] * means.weights / means.sizes, slack]
        return np.where(means.weights > 0, each, 0)

    part, rows = sums(own), sums(plain)
    weights, squares, slack = part + sums(other)
    # One person may have rows of both labels, and the size of the plain rate allows for that.
    sizes = np.minimum(weights**2 / squares, rows[0] ** 2 / rows[1])
    values = np.where(weights > 1e-12 * plain.weights, part[0] / weights, np.nan)
    return Means(plain.rows, sizes, weights, values, slack / weights, 0 * values, part[1] / squares)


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
        """Returns that of a classifier's scores; None for others, or without labels."""
        is_one_score = outcome.decides and not outcome.unordered
        if sample.labels is None or not is_one_score or len(sample.groups) > _MOST_GROUPS:
            return None
        x, sums = outcome.scale.x(sample.scores), np.zeros((3, len(sample.groups) * _BINS))
        least, most = x.min(), x.max()
        step = (most - least) / (_BINS - 1e-6) or 1.0
        is_even = sample.weights is None and sample.labelled is None
        weights = None if is_even else sample.counted("labelled")
        for rows in (slice(at, at + CHUNK) for at in range(0, len(x), CHUNK)):
            cells = ((x[rows] - least) / step).astype(np.int64) + _BINS * sample.codes[rows]
            own = None if weights is None else weights[rows]
            sums[0] += np.bincount(cells, own, sums.shape[1])
            for total, values in zip(sums[1:], (x[rows], sample.labels[rows]), strict=True):
                total += np.bincount(cells, values if own is None else values * own, len(total))
        return cls(sums.reshape(3, -1, _BINS), whole.means["quality"].sizes)

    def curve(self, group: int, confidence: float) -> tuple[Floats, Estimates]:
        """Returns some mean scores, and the share with the label 1 at each; none for few rows."""
        sums, size = self.sums[:, group], np.nan_to_num(self.sizes[group])
        reached = sums[0].cumsum() * (size / (sums[0].sum() or 1))
        least, starts, taken = max(size / _POINTS, _FEWEST_IN_POINT) - 1e-6, [0], 0.0
        for place, rows in enumerate(reached.tolist()):
            if rows - taken >= least and size - rows >= max(least / 2, _FEWEST_IN_POINT):
                starts, taken = [*starts, place + 1], rows
        if size < _FEWEST_IN_POINT:
            return np.zeros(0), (np.zeros(0),) * 3
        weights, scores, labels = np.add.reduceat(sums, starts, axis=1)
        shares, sizes = labels / weights, size * weights / weights.sum()
        return scores / weights, (shares, *bounds.held_out_interval(shares, sizes, 1 - confidence))
