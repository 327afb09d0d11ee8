"""`compare`: who would get another answer under a new version of a policy, or of its model.

Rows are reduced to sums for each pair of an old and a new group. The sums add up over batches.
"""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from rto_tf.base.checks import check_confidence
from rto_tf.base.messages import InputError, listing
from rto_tf.base.types import ArrayLike, Bools, Floats, Group
from rto_tf.data.columns import check_aligned, compact, is_table
from rto_tf.data.display import group_label
from rto_tf.data.groups import Groups, check_not_ids, group_order, parts_of, read_groups
from rto_tf.data.inputs import check_length, read_scores
from rto_tf.data.outcomes import Outcome, numbered
from rto_tf.data.people import weight_of_person
from rto_tf.data.rows import Rows
from rto_tf.policy.options import OPTION_NAMES, options_stored
from rto_tf.policy.policy import Policy
from rto_tf.review.compare_result import Changes, GroupChanges, name_of
from rto_tf.rules.draws import draws

# {(the old group, the new group): a sum for each name in _SUMMED}. None is a missing group.
ChangeSums: TypeAlias = dict[tuple[Group | None, Group | None], Floats]
Rules: TypeAlias = Mapping[Group | None, str]

# "squares" is Σ w², where w is the weight of one person's rows. What follows it is weighted.
_SUMMED = ("rows", "unkeyed", "squares", "weight", "changed", "gained", "lost")
_SUMMED_VALUES = ("answered", "move", "distance")


def compare(
    old: Policy,
    new: Policy,
    scores: ArrayLike,
    groups: ArrayLike,
    *,
    keys: ArrayLike | None = None,
    new_scores: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    confidence: float = 0.95,
) -> Changes:
    """Returns the share of rows whose answer changes, and who gains and who loses in each group.

    Args:
        old, new: The policy in use, and the one that would replace it.
        scores: The scores that `old` is given.
        groups: As for `rto_tf.fit`, with every column that either policy reads.
        keys: Each row's key, as for `Policy.decide`. The counts are then exact. Without keys the
            shares are those to expect once people's keys fix their draws.
        new_scores: The retrained model's scores for the same rows; by default `scores`.
        sample_weight: As for `rto_tf.fit`.
        confidence: The chance that each bound on `changed_share` holds.

    >>> old = rto_tf.Policy(thresholds={"F": 0.0, "M": 0.0})
    >>> new = rto_tf.Policy(thresholds={"F": -0.4, "M": 0.0})
    >>> changes = rto_tf.compare(old, new, [0.1, 0.4, 0.4, 0.9], ["F", "F", "M", "M"])
    >>> changes.changed_share, changes.groups["F"].gained
    (0.25, 0.5)
    """
    check_comparable(old, new, new_scores is not None)
    sides = groups_under(old, new, groups)
    accumulator = CompareAccumulator(old, new)
    accumulator.add(*read_sides(old, new, scores, sides, keys, new_scores, sample_weight))
    return accumulator.result(confidence, has_new_scores=new_scores is not None)


def check_comparable(old: Any, new: Any, has_new_scores: bool) -> None:
    """Refuses two policies whose answers, or whose one set of scores, cannot mean the same."""
    for name, policy in {"old": old, "new": new}.items():
        if not isinstance(policy, Policy):
            raise InputError(
                "{name!a} must be an rto_tf.Policy; got {policy!r}. Get one from `rto_tf.fit` or "
                "`rto_tf.Policy.load(path)`.",
                name=name,
            )
    decides = new.options.outcome.decides
    _check_outcomes(old, new)
    if old.options.outcome.decides != decides:
        problem = "a decision cannot be compared with a value. Compare two policies of one kind"
        name = "score_type"
    elif old.favourable != new.favourable and not decides:
        problem = "their values do not measure the same thing. Compare two policies of one target"
        name = "favourable"
    else:
        problem = "the same scores cannot suit both. Pass the new model's as {@new_scores}"
        name = "score_type" if old.score_type != new.score_type else "favourable"
        name = "" if has_new_scores or getattr(old, name) == getattr(new, name) else name
    if name:
        raise InputError(
            "The old policy has {name} {was!r} and the new one {now!r}, so " + problem + ".",
            name=name,
            was=getattr(old, name),
            now=getattr(new, name),
        )
    fewer, more = sorted((old.group_features, new.group_features), key=len)
    if not fewer and len(more) > 1:
        raise InputError(
            "One policy's groups are by {more!l}, and the other does not name its group column. "
            "Name it, in Python with `policy.replace(group_features=[name])`."
        )


def _check_outcomes(old: Policy, new: Policy) -> None:
    """Refuses tiers or classes that are not the same ones under both policies."""
    was, now = old.options.outcome, new.options.outcome
    is_named = numbered(was.count) not in (was.names, now.names)
    kinds = [(s.count, s.unordered, s.favourable if s.several else "") for s in (was, now)]
    if kinds[0] != kinds[1] or (is_named and was.names != now.names):
        raise InputError(
            "The old policy has {was} and the new one {now}, so their answers cannot be compared. "
            "Give both the same {@outcome_names} and {@favourable}.",
            **{
                name: f"the {'classes' if s.unordered else 'tiers'} {listing(s.names)}"
                + ", with low ones favourable" * (s.favourable == "low")
                if s.several
                else "no tiers or classes"
                for name, s in {"was": was, "now": now}.items()
            },
        )


def read_sides(
    old: Policy,
    new: Policy,
    scores: ArrayLike,
    groups: tuple[Groups, Groups],
    keys: ArrayLike | None,
    new_scores: ArrayLike | None,
    sample_weight: ArrayLike | None,
) -> tuple[Rows, Rows]:
    """Checks one batch, and returns it as each policy reads it. So it is given their `groups`."""
    if keys is not None and not new.options.outcome.decides:
        raise InputError("A regression policy makes no decisions, so leave {@keys} out.")
    old_groups, new_groups = groups
    before = Rows.read(
        scores,
        old_groups,
        old.options.outcome,
        sample_weight=sample_weight,
        keys=keys,
        keys_may_lack=True,
    )
    values = before.scores
    if new_scores is not None:
        try:
            values = read_scores(new_scores, new.options.outcome)
        except InputError as error:
            raise InputError("In {@new_scores}: {error}", error=error) from None
        check_length("new_scores", len(values), len(before))
    elif old.options.outcome != new.options.outcome:
        values = read_scores(scores, new.options.outcome)
    check_length("groups", len(new_groups.codes), len(before))
    others = {"new_scores": new_scores, "keys": keys, "sample_weight": sample_weight}
    check_aligned(*old_groups.columns, *new_groups.columns, scores=scores, **others)
    return before, dataclasses.replace(before, scores=values, groups=new_groups)


class CompareAccumulator:
    """Add `Rows`, merge two, and take the changes. A person's rows must share a batch."""

    def __init__(self, old: Policy, new: Policy) -> None:
        self._old = old
        self._new = new
        self.sums: ChangeSums = {}
        self._has_keys = False

    def add(self, before: Rows, after: Rows) -> None:
        """Adds a batch, as the old policy reads it and as the new one does."""
        self._has_keys |= after.keys is not None
        columns = self._summed_columns(before, after)
        old_levels = before.groups.levels
        new_levels = after.groups.levels
        cells = before.groups.codes * len(new_levels) + after.groups.codes
        pairs, codes = compact(cells, len(old_levels) * len(new_levels))
        sums = np.column_stack([np.bincount(codes, column, len(pairs)) for column in columns])
        for pair, sums_of_pair in zip(pairs.tolist(), sums, strict=True):
            was, now = divmod(pair, len(new_levels))
            if sums_of_pair[_SUMMED.index("rows")]:
                self._add_sums((old_levels[was], new_levels[now]), sums_of_pair)

    def merge(self, other: "CompareAccumulator") -> None:
        """Adds the rows that another has seen."""
        self._has_keys |= other._has_keys
        for pair, sums in other.sums.items():
            self._add_sums(pair, sums)

    def result(self, confidence: Any = 0.95, has_new_scores: bool = True) -> Changes:
        """Returns the changes that all the rows show."""
        return changes_of(
            self._old, self._new, self.sums, self._has_keys, confidence, has_new_scores
        )

    def _add_sums(self, pair: tuple[Group | None, Group | None], sums: Floats) -> None:
        self.sums[pair] = sums + self.sums.get(pair, 0)

    def _summed_columns(self, before: Rows, after: Rows) -> list[Any]:
        """Returns what each row adds to each of _SUMMED and, for values, of _SUMMED_VALUES."""
        old_h = _answers(self._old, before.scores, before.groups)
        new_h = _answers(self._new, after.scores, after.groups)
        if self._new.options.outcome.decides:
            unkeyed, shares = _decision_changes(self._old, self._new, old_h, new_h, after.keys)
        else:
            unkeyed = np.zeros(len(after), bool)
            shares = _value_changes(self._new, old_h, new_h)
        weights = np.ones(len(after)) if after.weights is None else after.weights
        of_person = weights if after.persons is None else weight_of_person(weights, after.persons)
        counts = weights > 0
        weighted = [weights * share for share in shares]
        return [counts, counts & unkeyed, weights * of_person, weights, *weighted]


def groups_under(old: Policy, new: Policy, groups: ArrayLike) -> tuple[Groups, Groups]:
    """Returns the rows' groups as each policy reads them."""
    return _groups_of(old, new, groups), _groups_of(new, old, groups)


def _groups_of(policy: Policy, other: Policy, groups: ArrayLike) -> Groups:
    features = policy.group_features or other.group_features
    if not is_table(groups) and other.group_features not in ((), features):
        raise InputError(
            "One policy's groups are by {ours!l} and the other's by {theirs!l}, so {@groups} must "
            "be a dict or a DataFrame with all those columns.",
            ours=features,
            theirs=other.group_features,
        )
    encoded = read_groups(groups, features, policy.options.regrouping)
    policy.check_features(encoded.features)
    return encoded


def _answers(policy: Policy, scores: Floats, groups: Groups) -> Floats:
    """Returns h, or NaN for a row that the policy rejects as its group is unknown."""
    h = policy.rule_for(groups.levels).predict(scores, groups.codes)
    h[_rejects(policy, groups.levels)[groups.codes]] = np.nan
    return h


def _rejects(policy: Policy, groups: list[Group | None]) -> Bools:
    return (policy.positions(groups) < 0) & (policy.unknown_group == "error")


def _decision_changes(
    old: Policy, new: Policy, before: Floats, after: Floats, keys: ArrayLike | None
) -> tuple[Bools, list[Floats]]:
    """Returns which rows lack their key, and each row's chance to change, to gain and to lose."""
    seeds = {old.decision_seed, new.decision_seed}
    u = {seed: draws(len(before), keys, seed, fresh=False) for seed in seeds}
    unkeyed = np.isnan(u[new.decision_seed])
    if new.options.outcome.several:
        sides = ((old, before), (new, after))
        chances = (_drawn(h, u[p.decision_seed], p.options.outcome) for p, h in sides)
        is_one_draw = keys is None and len(seeds) == 1
        shares = _outcome_changes(next(chances), next(chances), new.options.outcome, is_one_draw)
        return unkeyed & (keys is not None), shares
    # The decision is 1 where u < h. So under each policy, the favourable answer is a range of u.
    ranges = []
    for policy, h in ((old, before), (new, after)):
        h = np.where(unkeyed | np.isnan(h), h, u[policy.decision_seed] < h)
        ranges.append(np.nan_to_num([0 * h, h] if policy.favourable == "high" else [h, 1 + 0 * h]))
    (old_low, old_high), (new_low, new_high) = ranges
    had, has = old_high - old_low, new_high - new_low
    # One seed gives a person one draw for both. Another seed, or a missing key, draws anew.
    kept = had * has
    if keys is None and len(seeds) == 1:
        kept = (np.minimum(old_high, new_high) - np.maximum(old_low, new_low)).clip(0)
    gained, lost = has - kept, had - kept
    changed = np.maximum(gained + lost, np.isnan(before) != np.isnan(after))
    return unkeyed & (keys is not None), [changed, gained, lost]


def _drawn(h: Floats, u: Floats, outcome: Outcome) -> Floats:
    """Returns each row's chances, which are 0 or 1 given a draw, and all 0 if it is rejected."""
    has_draw = ~np.isnan(u + h[:, 0])
    return np.where(has_draw[:, None], outcome.certain(outcome.pick(h, u)), np.nan_to_num(h))


def _outcome_changes(old: Floats, new: Floats, outcome: Outcome, is_one_draw: bool) -> list[Floats]:
    """Returns each row's chance of another tier or class, of a better tier, and of a worse one."""
    if outcome.cutoffs and outcome.favourable == "low":
        old, new = old[:, ::-1], new[:, ::-1]
    # Each outcome has a range of the draws. With those from the worst tier up, one draw gives a
    # better tier under the new policy where it lies beyond the end of that tier's new range.
    old_ends, new_ends = old.cumsum(axis=1), new.cumsum(axis=1)
    had, has = old_ends[:, -1], new_ends[:, -1]
    if is_one_draw:
        kept = np.minimum(old_ends, new_ends) - np.maximum(old_ends - old, new_ends - new)
        kept, up = kept.clip(0), (old_ends - new_ends).clip(0, old) * has[:, None]
    else:
        kept, up = old * new, old * (has[:, None] - new_ends)
    changed = (np.maximum(had, has) - kept.sum(axis=1)).round(12).clip(0, 1)
    # To be rejected is to get the worst tier.
    gained = (up.sum(axis=1) + (1 - had) * (has - new[:, 0])).round(12)
    lost = had * has * (changed - gained) + (1 - has) * (had - old[:, 0])
    return [changed, gained.clip(0), lost.round(12).clip(0)]


def _value_changes(new: Policy, before: Floats, after: Floats) -> list[Any]:
    """Returns whether each row changes, gains and loses, and then _SUMMED_VALUES."""
    # Values that differ by rounding alone are one value.
    is_changed = ~np.isclose(before, after, rtol=1e-12, atol=0, equal_nan=True)
    move = np.nan_to_num(after - before) * is_changed
    gain = move if new.favourable == "high" else -move
    return [is_changed, gain > 0, gain < 0, ~np.isnan(after - before), move, abs(move)]


def changes_of(
    old: Policy,
    new: Policy,
    sums: ChangeSums,
    has_keys: bool,
    confidence: Any = 0.95,
    has_new_scores: bool = True,
) -> Changes:
    """Returns the changes that the sums of all the rows show."""
    if not sums:
        raise InputError("There is nothing to compare. Pass some rows with a weight above 0.")
    total, seen = (
        sum(sums.values(), np.zeros(1)),
        [list({*each}) for each in zip(*sums, strict=True)],
    )
    check_not_ids(max(map(len, seen)), total[0])
    rules, is_alike = list(map(_rules, (old, new), seen)), min(map(len, seen)) == len(sums)
    known = [
        own[_SUMMED.index("weight")]
        for (was, now), own in sums.items()
        if was and now and new.positions([now]) >= 0
    ]
    return Changes(
        old=old,
        new=new,
        **_figures(total, new),
        unkeyed_rows=round(total[_SUMMED.index("unkeyed")]) if has_keys else None,
        compared_share=round(float(sum(known) / total[_SUMMED.index("weight")]), 12),
        confidence=check_confidence(confidence),
        differences=tuple(_differences(old, new, has_new_scores)),
        groups=_by_group(sums, rules, 1, new),
        old_groups={} if is_alike else _by_group(sums, rules, 0, new),
    )


def _figures(sums: Floats, new: Policy) -> dict[str, Any]:
    own = dict(zip(_SUMMED + _SUMMED_VALUES, sums.tolist(), strict=False))
    weight, answered = own["weight"], own.get("answered")
    size = weight * (weight / own["squares"]) if 0 < own["squares"] < math.inf else None
    return {
        "rows": round(own["rows"]),
        "effective_rows": size,
        "changed_share": own["changed"] / weight,
        **{
            n: None if new.options.outcome.unordered else own[n] / weight
            for n in ("gained", "lost")
        },
        "mean_change": own["move"] / answered if answered else None,
        "mean_absolute_change": own["distance"] / answered if answered else None,
    }


def _by_group(
    sums: ChangeSums, rules: list[Rules], side: int, new: Policy
) -> dict[Group | None, GroupChanges]:
    """Returns the figures for the groups of one of the two policies, and last for no group."""
    members: dict[Group | None, list[Any]] = {}
    for pair in sums:
        members.setdefault(pair[side], []).append(pair)
    found = {}
    for group in _in_order(members):
        pairs = members[group]
        was, now = (_joined(own, {pair[k] for pair in pairs}) for k, own in enumerate(rules))
        figures = _figures(sum((sums[pair] for pair in pairs), np.zeros(1)), new)
        found[group] = GroupChanges(**figures, old_rule=was, new_rule=now)
    return found


def _in_order(groups: Iterable[Group | None]) -> list[Group | None]:
    return sorted(groups, key=lambda group: (0, group_order(group)) if group else (1,))


def _rules(policy: Policy, groups: list[Group | None]) -> Rules:
    """Says what a policy does to the rows of each of these groups."""
    rule, is_rejected = policy.rule_for(groups), _rejects(policy, groups)
    return {g: "an error" if is_rejected[k] else rule.in_words(k) for k, g in enumerate(groups)}


def _joined(rules: Rules, groups: set[Group | None]) -> str:
    if len(groups) == 1:
        return rules[next(iter(groups))]
    return listing(_in_order(groups), lambda group: f"{name_of(group)} ({rules[group]})", most=4)


def _differences(old: Policy, new: Policy, has_new_scores: bool) -> Iterator[str]:
    """Yields a sentence for each way in which two policies differ, besides their rules."""
    if {*old.group_features} != {*new.group_features} and old.group_features and new.group_features:
        was, now = group_label(old.group_features), group_label(new.group_features)
        yield f"The groups were by {was}, and are now by {now}."
    else:
        for name, ours, theirs in (("old", old, new), ("new", new, old)):
            shared = _whatever_the_order(theirs).keys()
            if own := [g for key, g in _whatever_the_order(ours).items() if key not in shared]:
                yield f"Only the {name} policy has a rule for {listing(own, group_label)}."
    for name in OPTION_NAMES:
        if name != "metadata" and getattr(old, name) != getattr(new, name):
            was, now = (
                repr(options_stored(each.options).get(name, getattr(each, name)))
                for each in (old, new)
            )
            effect = " So each person on a ramp is drawn again." * (name == "decision_seed")
            yield f"The option {name} was {was}, and is now {now}.{effect}"
    checksums = {each.fitted_on and each.fitted_on.checksum for each in (old, new)} - {None}
    if len(checksums) > 1 and not has_new_scores:
        yield (
            "They were fitted on different scores, and are compared here on one set. If the model "
            "was retrained, pass its new scores too."
        )


def _whatever_the_order(policy: Policy) -> Mapping[Any, Group]:
    """Returns a policy's groups, under keys that ignore the order of its features."""
    order = np.argsort(policy.group_features or [""]).tolist()
    return {tuple(parts_of(group)[k] for k in order): group for group in policy.groups}
