"""A rule and a policy as a reader sees them. `words_for` holds the wording of each kind of rule."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rto_tf.base.messages import listing
from rto_tf.base.types import Floats, Group
from rto_tf.data.display import MOST, figure, group_label, reading_order, table, value_label
from rto_tf.data.groups import value_in
from rto_tf.policy.options import Options
from rto_tf.rules.curve import Curve
from rto_tf.rules.offsets import Blend, Offsets
from rto_tf.rules.ramp import Ramp
from rto_tf.rules.rule import Parameters, Rule
from rto_tf.rules.simplex import Simplex
from rto_tf.rules.tiers import TierRamps


class RuleWords(ABC):
    """What printouts, data frames and reports say of one rule. Groups go by their numbers."""

    @abstractmethod
    def in_words(self, group: int) -> str:
        """Says what the rule does to a row of one group, in the model's own score units."""

    @property
    @abstractmethod
    def caption(self) -> str:
        """A sentence or two that explain a plot of the rule."""

    def figures(self, group: int) -> dict[str, str]:
        """Returns what a table shows of a group beside its rule in words, by heading."""
        return {}

    def columns(self) -> Parameters:
        """Returns the numbers that a data frame shows of each group, by heading."""
        return {}

    def notes(self) -> list[str]:
        """Returns the sentences that go under a table of the groups."""
        return []


class _RampWords(RuleWords):
    """A ramp that leads to a yes or a no."""

    def __init__(self, ramp: Ramp) -> None:
        self._ramp = ramp

    def in_words(self, group: int) -> str:
        ramp = self._ramp.take(np.array([group]))
        low, high = ramp.outcome.scale.domain
        no, yes = ramp.outcome.answers
        start, end = (float(ends[0]) for ends in ramp.bends())
        if start == end and low <= start < high and math.isfinite(start):
            return f"{yes} above {start:.9g}, otherwise {no}"
        if start >= high:
            return f"always {no}"
        if end <= low:
            return f"always {yes}"
        if start <= low and end >= high:
            least, most = ramp.predict(np.array([low, high]), np.zeros(2, dtype=np.int64))
            return (
                f"{yes} with a chance of {least:.1%} at the lowest score, {most:.1%} at the highest"
            )
        # Enough digits to tell the ends of a narrow ramp apart.
        fewest = 1 if ramp.outcome.scale.ranged else 4
        digits = next((d for d in range(fewest, 16) if end - start > 10.0 ** (1 - d)), 16)
        below = f"always {no} below {start:.{digits}f}" if start > low else _never(no)
        above = f"always {yes} above {end:.{digits}f}" if end < high else _never(yes)
        return f"{below}, {above}"

    @property
    def caption(self) -> str:
        no, yes = self._ramp.outcome.answers
        if not self._ramp.all_widths.any():
            return f"Above a group's cutoff the decision is {yes}, and otherwise it is {no}."
        return (
            f"Below a group's ramp the decision is always {no}, and above it always {yes}. On "
            "the ramp it is drawn at random, with a chance that rises with the score."
        )

    def figures(self, group: int) -> dict[str, str]:
        if not self._ramp.outcome.scale.ranged:
            return {"threshold": f"{self._ramp.thresholds[group]:+.6g}"}
        # In points, a threshold on the scale of f would mean nothing to a reader.
        return {"cutoff": f"{np.mean(self._ramp.take(np.array([group])).bends()):.6g}"}

    def columns(self) -> Parameters:
        start, end = self._ramp.bends()
        return {**_in_singular(self._ramp), "ramp_start": start.tolist(), "ramp_end": end.tolist()}

    def notes(self) -> list[str]:
        if self._ramp.outcome.favourable == "high":
            return _note_on_ramps(self._ramp, "a yes")
        return [
            *_note_on_ramps(self._ramp, "being flagged"),
            "Low scores are favourable: the decision 1 is a flag, and 0 is clear.",
        ]


class _ShiftWords(RuleWords):
    """A regression's ramp, which adds the same amount to every score of a group."""

    def __init__(self, ramp: Ramp) -> None:
        self._ramp = ramp

    def in_words(self, group: int) -> str:
        threshold = float(self._ramp.thresholds[group])
        shift = f"score {'-' if threshold > 0 else '+'} {abs(threshold):.6g}"
        return (shift if threshold else "score unchanged") + self._ramp.outcome.range_in_words

    @property
    def caption(self) -> str:
        has_range = self._ramp.outcome.range_in_words
        limits = ", up to the limits of the output range" if has_range else ""
        return (
            f"Every prediction in a group moves by the same amount{limits}. That brings the means "
            "together, not the whole distributions."
        )

    def figures(self, group: int) -> dict[str, str]:
        return {"threshold": f"{self._ramp.thresholds[group]:+.6g}"}

    def columns(self) -> Parameters:
        return _in_singular(self._ramp)


class _CurveWords(RuleWords):
    def __init__(self, curve: Curve) -> None:
        self._curve = curve

    def in_words(self, group: int) -> str:
        at, values = self._curve.knots[group]
        kept = self._curve.outcome.range_in_words
        if (at == values).all():
            return "score unchanged" + kept
        shown = np.unique(np.round(np.array([0.1, 0.5, 0.9]) * (len(at) - 1)).astype(int))
        return (
            ", ".join(f"{figure(float(at[k]))} becomes {figure(float(values[k]))}" for k in shown)
            + kept
        )

    @property
    def caption(self) -> str:
        return (
            "Each group's predictions move along a rising curve of its own, which keeps their "
            "order within the group and brings the whole distributions together."
        )

    def figures(self, group: int) -> dict[str, str]:
        return {"knots": f"{len(self._curve.knots[group][0]):,}"}


class _TierWords(RuleWords):
    def __init__(self, rule: TierRamps) -> None:
        self._rule = rule

    def in_words(self, group: int) -> str:
        rule = self._rule.take(np.array([group]))
        starts, ends = (each[0].tolist() for each in rule.bends())
        low, high = rule.outcome.scale.domain
        digits = 6 if rule.widths.all() else 9
        certain_ranges = zip([-math.inf, *ends], [*starts, math.inf], strict=True)
        parts = []
        for tier, (above, up_to) in enumerate(certain_ranges):
            name = rule.outcome.title(tier)
            if above >= min(up_to, high) or up_to < low:
                parts.append(f"never certainly {name}" if starts != ends else f"never {name}")
                continue
            bounds = []
            if above >= low and math.isfinite(above):
                bounds.append(f"above {above:.{digits}g}")
            if up_to < high:
                bounds.append(f"up to {up_to:.{digits}g}")
            parts.append(f"{name} {' and '.join(bounds)}" if bounds else f"always {name}")
        return ", ".join(parts)

    @property
    def caption(self) -> str:
        if not self._rule.widths.any():
            return "A score above one of its group's cutoffs is in a higher tier."
        return (
            "Between two of a group's ramps the tier is certain. On a ramp it is drawn at random, "
            "and the chance of the higher tier rises with the score."
        )

    def columns(self) -> Parameters:
        # A ramp goes by the name of the tier that it leads into.
        return {
            f"{heading}_{tier}": values
            for tier, ramp in zip(self._rule.outcome.names[1:], self._rule.ramps, strict=True)
            for heading, values in _RampWords(ramp).columns().items()
        }

    def notes(self) -> list[str]:
        notes = _note_on_ramps(self._rule, "the higher tier")
        if self._rule.outcome.favourable == "low":
            notes.append("Low scores, and so low tiers, are favourable.")
        return notes


class _ClassWords(RuleWords):
    def __init__(self, rule: Simplex) -> None:
        self._rule = rule

    def in_words(self, group: int) -> str:
        rule = self._rule
        if not rule.widths[group]:
            return "the likeliest class"
        bonuses = -rule.thresholds[group]
        largest = [c for c in np.argsort(-abs(bonuses), kind="stable").tolist() if bonuses[c]]
        added = listing(largest, lambda c: f"{bonuses[c]:+.4g} for {rule.outcome.title(c)}")
        winner = f"the likeliest class after {added}" if largest else "the likeliest class"
        return f"{winner}; by chance among those within {rule.gamma / rule.outcome.count:.3g} of it"

    @property
    def caption(self) -> str:
        return (
            "A group's own amounts are added to the model's probabilities, and the highest wins. "
            "Where several classes nearly tie, one of them is drawn at random."
        )

    def columns(self) -> Parameters:
        by_class = (self._rule.thresholds.T + 0.0).tolist()
        pairs = zip(self._rule.outcome.names, by_class, strict=True)
        return {f"threshold_{name}": values for name, values in pairs}


class _MoveWords(RuleWords):
    """A rule in which each group moves one common rule, by an amount in the model's own units."""

    def __init__(self, rule: Offsets | Blend, moves: Floats, common: float) -> None:
        self._rule = rule
        self._moves = moves
        self._common = words_for(rule.plain(np.array([common])))

    def in_words(self, group: int) -> str:
        return _move_in_words(self._rule, float(self._moves[group]))

    def figures(self, group: int) -> dict[str, str]:
        return {"offset": f"{self._moves[group]:+.6g}"}

    def columns(self) -> Parameters:
        return {"offset": self._moves.tolist()}

    def notes(self) -> list[str]:
        return [self.caption, *self._common.notes()]


class _OffsetWords(_MoveWords):
    """Its groups are the features' values."""

    def __init__(self, rule: Offsets) -> None:
        super().__init__(rule, offsets_in_units(rule), rule.common)

    @property
    def caption(self) -> str:
        return (
            f"A row starts from a common rule ({self._common.in_words(0)}), and each of its "
            f"features adds its offset. A blank feature adds nothing.{_note_on_units(self._rule)}"
        )


class _BlendWords(_MoveWords):
    """Each group moves a row's cutoff, or its score, by the row's chance of being in it."""

    def __init__(self, rule: Blend) -> None:
        super().__init__(rule, _in_units(rule, rule.thresholds), 0.0)

    def in_words(self, group: int) -> str:
        move = super().in_words(group)
        return f"{move} × its chance" if self._moves[group] else move

    @property
    def caption(self) -> str:
        return (
            "The policy never reads a row's group. A row starts from a common rule "
            f"({self._common.in_words(0)}), and each group moves that by its amount times the "
            f"row's chance of being in it.{_note_on_units(self._rule)}"
        )


def _move_in_words(rule: Ramp, move: float) -> str:
    if not move:
        return "adds nothing"
    what = "cutoff" if rule.outcome.decides else "score"
    return f"{'raises' if move > 0 else 'lowers'} the {what} by {abs(move):.6g}"


def _note_on_units(rule: Ramp) -> str:
    if not rule.outcome.scale.logistic:
        return ""
    return " The offsets are probabilities, so they apply after the sigmoid."


def _in_units(rule: Ramp, thresholds: Floats) -> Floats:
    moves = thresholds / rule.outcome.scale.gain
    return (moves if rule.outcome.decides else -moves) + 0.0


def offsets_in_units(rule: Offsets) -> Floats:
    """Returns what each value adds to the cutoff, or for regression to the score."""
    return _in_units(rule, rule.offsets)


_WORDS: dict[type[Rule], Callable[[Any], RuleWords]] = {
    Ramp: lambda ramp: _RampWords(ramp) if ramp.outcome.decides else _ShiftWords(ramp),
    Offsets: _OffsetWords,
    Blend: _BlendWords,
    Curve: _CurveWords,
    TierRamps: _TierWords,
    Simplex: _ClassWords,
}


def words_for(rule: Rule) -> RuleWords:
    """Returns the wording of a rule."""
    return _WORDS[type(rule)](rule)


def ramp_ends(rule: Rule) -> tuple[Floats, Floats] | None:
    """Returns the scores at which each group's ramp starts and ends; None if it has no ramp.

    For tiers, both have a column for each cutoff.
    """
    return rule.bends() if isinstance(rule, Ramp | TierRamps) and rule.outcome.decides else None


def _in_singular(ramp: Ramp) -> Parameters:
    return {name.removesuffix("s"): values for name, values in ramp.parameters().items()}


def _note_on_ramps(rule: Ramp | TierRamps, event: str) -> list[str]:
    if not np.less(*rule.bends()).any():
        return []
    return [f"Between the two ends, the chance of {event} rises from 0 to 1."]


def _never(answer: str) -> str:
    return f"never a certain {answer}" if answer in ("no", "yes") else f"never certainly {answer}"


def describe(
    options: Options,
    features: tuple[str, ...],
    groups: Sequence[Group],
    rule: Rule,
    most: int | None = MOST,
    has_shares: bool = False,
) -> str:
    """Returns the options, and the rule of the first `most` groups (None: of all)."""
    words = words_for(rule)
    by = f"groups by {group_label(features)}" if features else "groups"
    if features and not options.cross:
        by = f"values of {' and '.join(map(group_label, features))}"
    labels = functools.partial(rule_label, options=options, features=features)
    rows = (
        (labels(groups[k]), *words.figures(k).values(), words.in_words(k))
        for k in listing_order(groups, options)
    )
    lines = [
        f"Policy for {options.score_type} scores, {len(groups):,} {by} "
        f"({', '.join(_settings(options))})",
        *table(("group", *words.figures(0), "rule"), rows, len(groups), most),
        *words.notes(),
    ]
    for feature, merge in options.regrouping.merges.items():
        renames = (f"{group_label(old)} counts as {group_label(new)}" for old, new in merge.items())
        lines.append(f"In {group_label(feature)}, {', '.join(renames)}.")
    if not rule.reads.is_vector:
        plain = rule.plain(np.zeros(0)) if isinstance(rule, Offsets) else rule
        unseen = words_for(plain.take(np.array([-1]))).in_words(0)
        unknown = "an error" if options.unknown_group == "error" else unseen
        lines.append(f"A missing or unseen group: {unknown}.")
        if has_shares and options.unknown_group != "error":
            lines.append("With only some features known: the mean rule of the groups that fit.")
    return "\n".join(lines)


def rule_label(group: Group, options: Options, features: tuple[str, ...]) -> str:
    """Returns the name of one of a policy's groups. With `cross=False` it names the feature too."""
    if options.cross or not features:
        return group_label(group)
    return value_label(group, features)


def listing_order(groups: Sequence[Group], options: Options) -> Sequence[int]:
    """Returns the order in which to print groups: as they are, unless bands would be jumbled."""
    places = range(len(groups))
    if not options.regrouping.bands:
        return places
    if not options.cross:
        return sorted(places, key=lambda k: (value_in(groups[k])[0], reading_order(groups[k])))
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
    if not options.cross:
        settings.append("cross=False")
    if not options.groups_at_serving:
        settings.append("groups_at_serving=False")
    if options.fairness.for_decisions is not False:
        settings.append(f"rho={options.rho}")
    numbers = {"gamma": options.gamma, "cutoff": options.cutoff}
    for name, value in numbers.items():
        if value is not None:
            settings.append(f"{name}={' and '.join(f'{each:g}' for each in np.ravel(value))}")
    if options.score_range:
        settings.append("score_range={:g} to {:g}".format(*options.score_range))
    if isinstance(options.missing_values, Mapping):
        by_feature = {feature: list(values) for feature, values in options.missing_values.items()}
        settings.append(f"missing_values={by_feature}")
    elif options.missing_values is not None:
        settings.append(f"missing_values={list(options.missing_values)}")
    if options.group_spelling != Options.group_spelling:
        settings.append(f"group_spelling={options.group_spelling}")
    if options.no_key != Options.no_key:
        settings.append(f"no_key={options.no_key!r}")
    if options.favourable == "low":
        settings.append("favourable=low")
    return settings
