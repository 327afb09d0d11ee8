"""Holds a gap or a ratio to its limit, and says which groups decide the answer."""

from collections.abc import Collection, Sequence

from rto_tf.base.messages import Message, shown
from rto_tf.base.types import Group
from rto_tf.review.verdict import Limit, Status, weighed
from rto_tf.stats.comparison import Comparison, Rates
from rto_tf.stats.gaps import bound_of, gap_of
from rto_tf.stats.sums import ERROR_RATES

# With fewer rows than this, a group's figures would give away those of a person.
FEWEST_SHOWN = 5

_TOO_FEW = "There are too few rows to tell. Add rows, or merge small groups."
_REFIT = "Fit a policy to a tight enough limit, on recent rows."


def gap_limit(
    limit: float,
    compared: Sequence[Comparison],
    groups: Sequence[Group],
    by: str,
    unseen: Collection[Group] = (),
) -> Limit:
    """Returns the verdict on the largest of some gaps between `groups`, which go `by` something."""
    upper, surest = bound_of(compared), max(compared, key=lambda each: each.narrowest)
    lower, *ends = surest.narrowest
    breach = Message(
        "The clearest difference is between {pair}. " + _REFIT,
        pair=pair_in_words(surest, ends, groups, unseen),
    )
    advice: dict[Status, Message] = {"breached": breach, "undecided": no_bound(compared, groups)}
    if upper is not None:
        loosest = max(compared, key=lambda each: each.widest or ())
        pair = pair_in_words(loosest, (loosest.widest or ())[1:], groups, unseen)
        advice["undecided"] = Message(_TOO_FEW + " The upper bound is set by {pair}.", pair=pair)
    kinds = " or ".join(f"{each.name.replace('_', ' ')}s" for each in compared)
    if compared[0].settings.part:
        widest = max(compared, key=lambda each: each.gap)
        kinds = "rates" if len(compared) > 2 or widest.name == "rate" else kinds
        by = _with_part(by, "largest", widest, compared)
    what = f"The gap by {by}" if kinds == "rates" else f"The gap in {kinds} by {by}"
    return weighed("max_gap", limit, what, (gap_of(compared), lower, upper), advice)


def ratio_limit(
    name: str, limit: float, compared: Sequence[Comparison], groups: Sequence[Group], by: str
) -> Limit:
    """Returns the verdict on the lowest favourable rate over the highest, at any cutoff."""
    advice: dict[Status, Message | str] = {"undecided": _TOO_FEW, "breached": _REFIT}
    every = [each for each in compared if isinstance(each, Rates)]
    known = [each for each in every if each.ratio is not None]
    if lacking := next((each for each in every if each.ratio is None), None):
        why = f"{no_ratio(lacking)} {lacking.settings.part}".rstrip()
        advice["undecided"] = f"That is because {why}."
    elif not every[0].has_bound:
        advice["undecided"] = no_bound(every, groups)
    lowest = min(known or every, key=lambda each: each.ratio or 0)
    bounds = [bound for each in every if (bound := each.ratio_bound) is not None]
    lower = min(bounds) if len(bounds) == len(every) else None
    figures = lowest.ratio, lower, min((each.ratio_at_most for each in known), default=None)
    by = _with_part(by, "lowest", lowest, every) if lowest.settings.part else by
    return weighed(name, limit, f"The ratio by {by}", figures, advice)


def _with_part(by: str, extreme: str, worst: Comparison, compared: Sequence[Comparison]) -> str:
    """Adds the tier, the class or the cutoff that a figure is about."""
    is_one = len({each.settings.part for each in compared}) == 1
    return f"{by.rstrip(',')}, {f'which is {extreme} ' * (not is_one)}{worst.settings.part},"


def no_ratio(rates: Rates) -> str:
    """Says why some rates have no ratio."""
    if not rates.settings.outcome.decides:
        return "a mean is 0 or less"
    return f"no row{' of the reference' * (rates.chosen is not None)} has the favourable decision"


def no_bound(compared: Sequence[Comparison], groups: Sequence[Group]) -> Message:
    """Says why some comparisons have no bound."""
    lacking = {k for each in compared for own in each.comparable() for k in own[each.lacking[own]]}
    return Message(
        "There is no interval for {groups!l}, whose effective size is unknown or under 2, or "
        "{rest}. Add rows, or merge small groups.",
        groups=[groups[k] for k in sorted(lacking)],
        rest="which lack rows of a label"
        if compared[0].name in ERROR_RATES
        else "whose scores overflow the sketch's range",
    )


def pair_in_words(
    compared: Comparison, pair: Sequence[int], groups: Sequence[Group], unseen: Collection[Group]
) -> str:
    """Names two groups, each with its size and with what is known of its true figure."""

    def named(k: int) -> str:
        facts = [
            f"{compared.sizes[k]:,.0f} rows",
            *["unseen by the policy"] * (groups[k] in unseen),
        ]
        if compared.sizes[k] > FEWEST_SHOWN - 0.5:
            facts.append(
                f"{compared.title} " * (compared.name in ERROR_RATES) + compared.in_words(k)
            )
        return f"{shown(groups[k])} ({', '.join(facts)})"

    return f"{' and '.join(map(named, sorted(pair)))} {compared.settings.part}".rstrip()
