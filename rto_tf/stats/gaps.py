"""A criterion's gap, for code that needs no whole measurement."""

import dataclasses
import math
from collections.abc import Iterable, Sequence

import numpy as np

from rto_tf.base.types import Floats, Ints
from rto_tf.data.sample import Sample
from rto_tf.data.scales import Scale
from rto_tf.stats.comparison import Compared, Comparison, Rates, Terms
from rto_tf.stats.distances import Distances
from rto_tf.stats.sums import Means, Outcomes, Sums


def compare(
    sample: Sample,
    scale: Scale,
    values: Floats,
    names: Sequence[Compared],
    within: tuple[str, ...] = (),
    errors: Floats | None = None,
) -> tuple[Comparison, ...]:
    """Compares the groups on one value per point. `errors` are as for `Outcomes`."""
    outcomes = Outcomes(sample, scale, values, errors)
    if scale.several:
        return compare_sums(Sums.of(outcomes, ()), outcomes, Terms(scale=scale, within=within), ())
    means: dict[str, Means] = {n: Means.of(outcomes, n) for n in names if n != "distribution"}
    sums = Sums(sample.groups, sample.features, means)
    return compare_sums(sums, outcomes, Terms(scale=scale, within=within), names)


def compare_sums(
    sums: Sums, outcomes: Outcomes, terms: Terms, names: Sequence[Compared]
) -> tuple[Comparison, ...]:
    """Compares the groups on the sums of some outcomes."""
    strata = terms.strata(sums.groups, sums.features, terms.left_out(outcomes.sample.totals))
    if sums.classes:
        parts = zip(sums.cuts or sums.classes, terms.cuts or terms.classes, strict=True)
        return tuple(Rates.of("rate", own.means["rate"], strata, each) for own, each in parts)
    return together(
        Distances.of(outcomes, strata, terms)
        if name == "distribution"
        else Rates.of(name, sums.corrected[name], strata, terms)
        for name in names
    )


def together(comparisons: Iterable[Comparison]) -> tuple[Comparison, ...]:
    """Returns the comparisons with intervals that all hold at once."""
    each = tuple(comparisons)
    if len(each) == 1:
        return each
    return tuple(dataclasses.replace(one, shared_by=len(each)) for one in each)


def gap_of(compared: Iterable[Comparison]) -> float:
    """Returns a criterion's gap: the largest among the things that it compares."""
    return max(each.gap for each in compared)


def bound_of(compared: Iterable[Comparison]) -> float | None:
    """Returns the upper bound on a criterion's true gap; None if there is none."""
    widest = [each.widest for each in compared]
    return max(found[0] for found in widest if found) if all(widest) else None


def gap_of_sums(weights: Floats, sums: Floats, strata: Ints, scale: Scale) -> float:
    """Returns the gap from Σ weight and Σ weight·h, with a row per rate and a column per group.

    It is NaN unless some stratum holds two groups that have a rate.
    """
    gaps, none = [], np.zeros(len(strata))
    for own, total in zip(weights, sums, strict=True):
        values = total / np.where(own > 0, own, np.nan)
        means = Means(none, none, own, values, none, none, values)
        rates = Rates.of("rate", means, strata, Terms(scale=scale))
        if rates.has_gap:
            gaps.append(rates.gap)
    return max(gaps, default=math.nan)
