"""Why rows whose intervals meet a limit may still not show it.

`Measurement` imports this, so its type is not named.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from rto_tf.base.messages import Message, listing
from rto_tf.base.types import Bools, Floats, Group
from rto_tf.data.display import group_label
from rto_tf.review.verdict import MIN_COMPARED_SHARE, RATIO_LIMITS
from rto_tf.stats.comparison import Comparison, Rates
from rto_tf.stats.sums import Predictions, cells_of

# Chance alone should hardly ever raise a doubt.
_SURE, _STANDARD_ERRORS = 0.999, 4.5
# Scores that are this many standard deviations apart bias an error rate enough to matter.
_FAR_APART = 0.25


def doubt_of_ungrouped(
    name: str,
    limit: float,
    compared: Sequence[Comparison],
    base: Sequence[Comparison],
    groups: Sequence[Group],
) -> Message | None:
    """Says so if the rows with no group are unlike every group, and could break a limit in one.

    A policy does not adjust those rows, so it is the `base` model that shows if they are unlike.
    """
    for rates, unadjusted in zip(compared, base, strict=True):
        if not (isinstance(rates, Rates) and isinstance(unadjusted, Rates)):
            continue
        if rates.ungrouped is None or not _are_unlike(unadjusted):
            continue
        (weight,), (value,) = rates.ungrouped.weights, rates.ungrouped.values
        joined = (rates.weights * rates.values + weight * value) / (rates.weights + weight)
        places = np.concatenate(rates.comparable(np.isfinite(joined)))
        moves = abs(joined - rates.values)[places]
        for k in places[[moves.argmax(), joined[places].argmin(), joined[places].argmax()]]:
            values = np.where(np.arange(len(joined)) == k, joined, rates.values)
            then, is_ratio = dataclasses.replace(rates, values=values), name in RATIO_LIMITS
            if (then.ratio or 0) < limit if is_ratio else then.gap > limit:
                return Message(
                    "The rows with no group are unlike every group: their {title} is {value:.4g}. "
                    "If they belong to {group!r}, the {what} is {figure:.4g}. Fill in their "
                    "groups, or lower {@min_compared_share} if you accept the risk.",
                    title=f"{rates.title if rates.name != 'rate' else rates.settings.rate_word} "
                    f"{rates.settings.part}".rstrip(),
                    group=groups[k],
                    what="ratio" if is_ratio else "gap",
                    figure=(then.ratio or 0) if is_ratio else then.gap,
                )
    return None


def _are_unlike(rates: Rates) -> bool:
    if rates.ungrouped is None or not rates.has_gap:
        return False
    settings = dataclasses.replace(rates.settings, confidence=_SURE, held_out=True)
    (low,), (high,) = Rates.of(
        rates.name, rates.ungrouped, np.zeros(1, np.int64), settings
    ).interval
    values = rates.values[np.concatenate(rates.comparable(np.isfinite(rates.values)))]
    return bool(high < values.min() or low > values.max())


def doubt_of_labels(base: Predictions, new: Predictions, left_out: Bools) -> Message | None:
    """Says so if, among the rows of one group and answer, the score tells which have a label."""
    sample, outcome = base.sample, base.outcome
    if sample.labelled is None or not outcome.decides or outcome.unordered:
        return None
    (places, cells), x = cells_of(base, new), outcome.scale.x(sample.scores)
    rows_per_weight = (sample.sizes("rate") / sample.totals).repeat(cells)

    def moments(weights: Floats) -> tuple[Floats, ...]:
        count = len(rows_per_weight)
        total, sums, squares = (np.bincount(places, weights * x**n, count) for n in range(3))
        return total * rows_per_weight, sums / total, squares / total - (sums / total) ** 2

    weights = sample.counted("rate")
    with np.errstate(divide="ignore", invalid="ignore"):
        (some, with_label, _), (others, without, _), (rows, _, variance) = map(
            moments, (weights * sample.labelled, weights * (1 - sample.labelled), weights)
        )
        apart = abs(with_label - without) / np.sqrt(variance + 1e-12)
        is_clear = apart * np.sqrt(some * others / rows) > _STANDARD_ERRORS
        # Where few rows lack a label, the labelled ones are still like the whole cell.
        is_biased = is_clear & (apart * others / rows > _FAR_APART)
    if not len(found := np.flatnonzero(is_biased.reshape(-1, cells).any(axis=1) & ~left_out)):
        return None
    return Message(
        "In {groups!l}, the rows that have a label score clearly otherwise than the rest with the "
        "same answer. So labels are not missing at random, and the error rates are biased. Get "
        "labels for a random sample of the rows.",
        groups=[sample.groups[k] for k in found],
    )


def remarks_on(found: Any, parts: Iterable[str]) -> Iterator[str]:
    """Yields what a reader of the verdict alone could take for granted, and should not."""
    if found.settings.subject.startswith("chances"):
        yield f"It is about mean {found.settings.subject}, and not about decisions at a cutoff."
    if found.settings.subject == "predicted classes":
        yield "It takes the classes to have no order, which can understate the gap between tiers."
    if found.left_out:
        yield f"It leaves out {listing(found.left_out, group_label)}, as too small a share."
    if found.approximate and found.settings.outcome.decides:
        yield "Sizes are effective numbers of rows, and shares go by any weights."
    own = [found, *(found.by[name] for name in parts)]
    rates = [each for one in own for each in one.compare(["rate"]) if each.chosen is not None]
    ratios = [(dataclasses.replace(each, chosen=None).ratio, each.ratio) for each in rates]
    if lower := [best for best, ratio in ratios if best is not None and best < (ratio or 0) - 1e-9]:
        yield (
            f"It is against the reference, which is not the best-off group. Against that group, "
            f"the lowest ratio is {min(lower):.4g}."
        )


def doubts_of(found: Any, min_compared_share: float) -> Iterator[Message]:
    """Yields each reason why a measurement can meet no limit at all."""
    if not found.compared_share >= min_compared_share:
        small = sum(own.share for own in found.groups.values() if own.left_out)
        shares = {"have no group": found.missing_share}
        shares["are in groups that are too small a share"] = small * (1 - found.missing_share)
        shares["have no other group to compare with"] = (
            1 - found.compared_share - sum(shares.values())
        )
        yield Message(
            "Only a share of {share:.4g} of the rows is compared, which is under "
            "{@min_compared_share=}{least:g}: {parts}. Fill in or merge those groups, or lower "
            "{@min_compared_share} if you accept the risk.",
            share=found.compared_share,
            least=min_compared_share,
            parts=", and ".join(f"{v:.3g} {why}" for why, v in shares.items() if not v < 1e-9),
        )
    rates, groups = found.comparisons["rate"], tuple(found.groups)
    if (
        found.settings.within
        and rates.chosen is not None
        and min_compared_share >= MIN_COMPARED_SHARE
    ):
        left_out = np.array([own.left_out for own in found.groups.values()])
        strata = dataclasses.replace(found.settings, reference=()).strata(
            groups, found.group_features, left_out
        )
        each = dataclasses.replace(rates, strata=strata, chosen=None).comparable()
        if passed := [groups[k] for own in each if not rates.chosen[own].any() for k in own]:
            yield Message(
                "{groups!l} are not compared, as their stratum lacks the reference. Leave out "
                "{@reference}, or lower {@min_compared_share} if you accept the risk.",
                groups=passed,
            )
    if all(isinstance(each, Rates) and each.has_one_answer for each in found.compare(["rate"])):
        yield Message(
            "Every row has the same answer, so these rows say nothing about fairness. Check what "
            "counts as a yes."
        )
