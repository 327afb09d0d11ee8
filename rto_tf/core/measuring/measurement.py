"""Rates, gaps and their bounds, for any outcomes. It needs no policy."""

import dataclasses
import functools
import math

import numpy as np

from rto_tf.core.data.sample import RateName, Sample
from rto_tf.core.data.scales import Scale
from rto_tf.core.measuring import bounds
from rto_tf.core.types import Floats

# With more of a group's weight than this in buckets of no known width, its spread is unknown.
_MOST_OVERFLOW = 0.01


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Rates:
    """One rate of each group, and what sampling error allows the true rates to be.

    Attributes:
        values: NaN for a group that has no rows that count toward this rate.
        sizes: The effective number of those rows; NaN if it is not known.
        variances: Those of the outcomes, where they are not chances.
        slack: How far buckets may have moved each rate.
        miss: The chance that any interval misses its true rate.
        held_out: Whether the outcomes come from a rule that was fixed before these rows were drawn.
    """

    name: RateName
    values: Floats
    sizes: Floats
    variances: Floats | None
    slack: Floats
    miss: float
    held_out: bool

    @property
    def gap(self) -> float:
        """The largest rate less the smallest."""
        return float(np.ptp(self.values))

    @property
    def gap_at_most(self) -> float:
        """The greatest gap that the rows behind the buckets can have."""
        return bounds.widest_gap(self.values - self.slack, self.values + self.slack)[0]

    @functools.cached_property
    def interval(self) -> tuple[Floats, Floats]:
        """The least and the greatest that each true rate may be; NaN where there is no telling."""
        if self.variances is not None:
            radius = bounds.mean_radius(self.variances, self.sizes, self.miss) + self.slack
            return self.values - radius, self.values + radius
        if self.held_out:
            low, high = bounds.held_out_interval(self.values, self.sizes, self.miss)
        else:
            radius = bounds.dkw_radius(self.sizes, self.miss)
            low, high = self.values - radius, self.values + radius
        return np.maximum(low - self.slack, 0), np.minimum(high + self.slack, 1)

    @property
    def widest(self) -> tuple[float, int, int] | None:
        """The bound on the gap, and the two groups that set it; None if there is no bound."""
        if len(self.values) < 2 or not np.isfinite(self.interval).all():
            return None
        return bounds.widest_gap(*self.interval)


@dataclasses.dataclass(frozen=True, eq=False)
class Measurement:
    """What some outcomes, one per point of a sample, mean for its groups.

    Attributes:
        outcomes: Decisions, chances of a yes, or a regression's values.
        errors: The most that each bucket's mean outcome can differ from the one given.
        steepness: The most that an outcome changes for a change of 1 in the score.
    """

    sample: Sample
    scale: Scale
    outcomes: Floats
    confidence: float = 0.95
    held_out: bool = True
    errors: Floats | None = None
    steepness: float = 1.0
    _measured: dict[RateName, Rates] = dataclasses.field(default_factory=dict, init=False)

    @classmethod
    def of_base(cls, sample: Sample, scale: Scale, confidence: float = 0.95) -> "Measurement":
        """Measures the base model. It was fixed before any rows were drawn, so all are held out."""
        errors, bucketing = None, sample.bucketing
        if bucketing is not None and scale.decides:
            least, most = bucketing.least + bucketing.rounding, bucketing.most - bucketing.rounding
            errors = scale.base(most) - scale.base(least)
        return cls(sample, scale, sample.base(scale), confidence, True, errors)

    def rates(self, name: RateName = "rate", shared_by: int = 1) -> Rates:
        """Returns one rate of each group. `shared_by` rates share the chance of a miss."""
        if name not in self._measured:
            self._measured[name] = self._rates(name)
        rates = self._measured[name]
        return rates if shared_by == 1 else dataclasses.replace(rates, miss=rates.miss / shared_by)

    def compare(self, names: tuple[RateName, ...]) -> tuple[Rates, ...]:
        """Returns the rates that a criterion compares, with intervals that all hold at once."""
        return tuple(self.rates(name, len(names)) for name in names)

    @functools.cached_property
    def quality(self) -> float | None:
        """The expected accuracy, or for a regression the mean squared error, given labels.

        Over buckets, the error lacks the spread of the labels inside each.
        """
        if self.sample.labels is None:
            return None
        return self.sample.mean(self.scale.quality(self.outcomes, self.sample.labels))

    def _rates(self, name: RateName) -> Rates:
        sample = self.sample
        values = sample.rate_of(name, self.outcomes)
        return Rates(
            name=name,
            values=values,
            sizes=sample.sizes(name),
            variances=None if self.scale.decides else self._variances(values),
            slack=0 * values if self.errors is None else sample.rate_of(name, self.errors),
            miss=1 - self.confidence,
            held_out=self.held_out,
        )

    def _variances(self, means: Floats) -> Floats:
        sample, bucketing = self.sample, self.sample.bucketing
        variances = sample.group_means((self.outcomes - means[sample.codes]) ** 2)
        if bucketing is None:
            return variances
        # Scores spread most when they lie at a bucket's two ends (the Bhatia–Davis inequality).
        overflows = np.isinf(bucketing.most - bucketing.least)
        above, below = np.where(
            overflows, 0, [bucketing.most - sample.scores, sample.scores - bucketing.least]
        ).clip(0)
        variances += self.steepness**2 * sample.group_means(above * below)
        return np.where(sample.group_means(1.0 * overflows) > _MOST_OVERFLOW, np.nan, variances)


def gap_of(compared: tuple[Rates, ...]) -> float:
    """Returns a criterion's gap: the largest among the rates that it compares."""
    return max(rates.gap for rates in compared)


def costs(before: Measurement, after: Measurement) -> dict[str, float]:
    """Returns the accuracy or the error, before and after, under the names that `Audit` uses."""
    old, new, bucketing = before.quality, after.quality, after.sample.bucketing
    if old is None or new is None:
        return {}
    if after.scale.decides:
        return {"accuracy_before": old, "accuracy": new}
    # A bucket hides the spread of its labels, which adds the same to both errors.
    true_old = old if bucketing is None else bucketing.base_error
    if math.isnan(true_old):
        return {"error_increase": new - old}
    return {"error_before": true_old, "error": true_old + new - old, "error_increase": new - old}
