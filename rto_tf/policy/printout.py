"""Groups, tables and policies as plain text."""

from collections.abc import Sequence

import numpy as np

from rto_tf.base.types import Group
from rto_tf.data.display import MOST, group_label, reading_order, table
from rto_tf.policy.options import Options
from rto_tf.rules.rule import Rule


def describe(
    options: Options,
    features: tuple[str, ...],
    groups: Sequence[Group],
    rule: Rule,
    most: int | None = MOST,
) -> str:
    """Returns the options, and the rule of the first `most` groups (None: of all)."""
    by = f" by {group_label(features)}" if features else ""
    order = listing_order(groups, options)
    rows = ((group_label(groups[k]), *rule.figures(k).values(), rule.in_words(k)) for k in order)
    lines = [
        f"Policy for {options.score_type} scores, {len(groups):,} groups{by} "
        f"({', '.join(_settings(options))})",
        *table(("group", *rule.figures(0), "rule"), rows, len(groups), most),
    ]
    if options.outcome.decides and np.less(*rule.bends()).any():
        chance = "a yes" if options.favourable == "high" else "being flagged"
        chance = "the higher tier" if options.cuts else chance
        lines.append(f"Between the two ends, the chance of {chance} rises from 0 to 1.")
    if options.cuts and options.favourable == "low":
        lines.append("Low scores, and so low tiers, are favourable.")
    elif options.outcome.decides and options.favourable == "low":
        lines.append("Low scores are favourable: the decision 1 is a flag, and 0 is clear.")
    for feature, merge in options.regrouping.merges.items():
        renames = (f"{group_label(old)} counts as {group_label(new)}" for old, new in merge.items())
        lines.append(f"In {group_label(feature)}, {', '.join(renames)}.")
    unseen = rule.take(np.array([-1])).in_words(0)
    unknown = "an error" if options.unknown_group == "error" else unseen
    return "\n".join([*lines, f"A missing or unseen group: {unknown}."])


def listing_order(groups: Sequence[Group], options: Options) -> Sequence[int]:
    """Returns the order in which to print groups: as they are, unless bands would be jumbled."""
    places = range(len(groups))
    if not options.regrouping.bands:
        return places
    return sorted(places, key=lambda k: reading_order(groups[k]))


def _settings(options: Options) -> list[str]:
    settings = [] if options.criterion == Options.criterion else [f"criterion={options.criterion}"]
    settings.append(f"epsilon={options.epsilon:g}")
    if options.min_ratio != 1:
        settings.append(f"min_ratio={options.min_ratio:g}")
    if options.assurance:
        settings.append(f"assurance={options.assurance:g}")
    if options.level_up:
        settings.append("level_up=True")
    if options.within:
        settings.append(f"within={group_label(tuple(options.within))}")
    if options.fairness.decides is not False:
        settings.append(f"rho={options.rho}")
    numbers = {"gamma": options.gamma, "cutoff": options.cutoff}
    for name, value in numbers.items():
        if value is not None:
            settings.append(f"{name}={' and '.join(f'{each:g}' for each in np.ravel(value))}")
    if options.score_range:
        settings.append("score_range={:g} to {:g}".format(*options.score_range))
    if options.missing_values != Options.missing_values:
        settings.append(f"missing_values={list(options.missing_values)}")
    if options.favourable == "low":
        settings.append("favourable=low")
    return settings
