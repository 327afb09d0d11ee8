"""What an audit found."""

import dataclasses
import functools
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rto_tf.base.messages import Message, listing
from rto_tf.base.types import Floats, Group
from rto_tf.data.display import figure, frame_by_group, group_label, reading_order, table
from rto_tf.policy.policy import Policy
from rto_tf.policy.printout import listing_order
from rto_tf.review.changes import CostBounds
from rto_tf.review.limits import no_bound, pair_in_words
from rto_tf.review.measurement import Measurement
from rto_tf.review.result_files import audit_fields
from rto_tf.review.verdict import (
    MIN_COMPARED_SHARE,
    RATIO_LIMITS,
    Limit,
    Need,
    Status,
    Verdict,
    check_limits,
    require_a_limit,
    weighed,
)
from rto_tf.review.wording import accuracy_title, outcome_tables, reference_of, wrapped
from rto_tf.stats.comparison import Comparison
from rto_tf.stats.errors import ERROR_TABLE
from rto_tf.stats.sums import ERROR_RATES

# The figures of the two measurements that a frame has too.
_IN_FRAME = (
    *("ratio", "is_reference", "difference", "z", "p_value", "shortfall"),
    *("standardised_difference", *ERROR_TABLE),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class GroupAudit:
    """One group's figures, as expected values over the draws. For regression a rate is a mean.

    A figure is None where it does not apply or cannot be known.
    """

    known: bool
    rows: int | None
    effective_rows: float | None
    share: float
    rate_before: Any
    rate: Any
    interval_before: tuple[float, float] | None
    interval: tuple[float, float] | None
    # Shares of the group: with 0 < h < 1; given another answer; a more favourable one; a less.
    randomised: float | None = None
    changed: float | None = None
    gained: float | None = None
    lost: float | None = None
    true_positive_rate_before: float | None = None
    true_positive_rate: float | None = None
    false_positive_rate_before: float | None = None
    false_positive_rate: float | None = None
    # For regression, how much the group's mean squared error rises.
    error_increase: float | None = None
    # Tiers and classes have no one rate. They have {outcome: the share of the group that gets it},
    # and {outcome: {another: the share of the group that the policy moves there}}.
    shares_before: Mapping[str, float] | None = dataclasses.field(default=None, hash=False)
    shares: Mapping[str, float] | None = dataclasses.field(default=None, hash=False)
    moves: Mapping[str, Mapping[str, float]] | None = dataclasses.field(default=None, hash=False)


@dataclasses.dataclass(frozen=True, eq=False)
class Evidence:
    """What an audit keeps for its limits and its plots. It is no part of the public interface.

    Attributes:
        compared, compared_before: What the policy's criterion compares, with and without it.
        one_answer: Whether the base model answers the same for every row.
        cost_bounds: Those on the true loss of accuracy, or rise in error; None if there are none.
        edges, shares: Bins of scores, and the share of a group's weight in each, a row per group.
    """

    compared: tuple[Comparison, ...]
    compared_before: tuple[Comparison, ...]
    one_answer: bool
    cost_bounds: CostBounds | None
    edges: Floats
    shares: Floats


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Audit:
    """A policy's effect on some rows. Get one from `rto_tf.audit` or `rto_tf.audit_sketch`.

    Attributes:
        gap, gap_before: The gap under the policy's criterion, with and without the policy. For
            statistical parity it is the largest rate less the smallest. For tiers it is the
            largest at any cutoff, and for classes that in any class.
        gap_bound: With the stated `confidence`, the true gap is at most this. None where no
            bound can be given: under two groups, or a group whose size is unknown.
        approximate: Whether the bound rests on an approximation (weights, or regression).
        held_out: Whether the fit did not see these rows; None if that was not stated.
        accuracy, accuracy_before: Expected accuracy, given labels. For tiers it is the mean over
            the cutoffs.
        error, error_before, error_increase: For regression, mean squared error, given labels.
            An Evaluator's histogram yields only the increase.
        missing_share: The share of the weight in rows with no group. No other figure counts them.
        compared_share: The share of all the weight in groups that are compared with another.
        groups: {group: GroupAudit}, groups that the policy has not seen included.
        before, after: A `Measurement` of the base model and one of the policy: plain rates, ratios,
            error rates, and the same by other attributes.

    >>> scores, sex = np.linspace(0, 1, 400), ["F"] * 150 + ["M", "F"] * 50 + ["M"] * 150
    >>> audit = rto_tf.audit(rto_tf.fit(scores, sex, epsilon=0.1), scores, sex)
    >>> round(audit.gap_before, 2), round(audit.gap, 2)
    (0.75, 0.1)
    """

    policy: Policy
    gap: float
    gap_before: float
    gap_bound: float | None
    confidence: float
    approximate: bool
    held_out: bool | None
    accuracy: float | None = None
    accuracy_before: float | None = None
    error: float | None = None
    error_before: float | None = None
    error_increase: float | None = None
    missing_share: float
    compared_share: float
    groups: Mapping[Group, GroupAudit]
    before: Measurement
    after: Measurement
    evidence: Evidence = dataclasses.field(compare=False)

    def check(
        self,
        *,
        max_gap: float | None = None,
        min_ratio: float | None = None,
        max_accuracy_drop: float | None = None,
        max_error_increase: float | None = None,
        min_compared_share: float = MIN_COMPARED_SHARE,
    ) -> Verdict:
        """Returns the verdict on some limits, for the groups of the policy.

        Args:
            max_gap: The largest true gap that is allowed, under the policy's criterion.
            min_ratio: The least true ratio of favourable rates that is allowed, such as 0.8.
            max_accuracy_drop, max_error_increase: The most that the policy may truly cost.
            min_compared_share: No limit is met where `compared_share` is under this.

        >>> scores, sex = np.linspace(0, 1, 4000), ["F", "M"] * 2000
        >>> rto_tf.audit(rto_tf.fit(scores, sex), scores, sex).check(max_gap=0.1).status
        'met'
        """
        limits = {name: value for name, value in locals().items() if name != "self"}
        return require_a_limit(self.judge(**limits))

    def judge(
        self,
        fit_audit: "Audit | None" = None,
        min_compared_share: float = MIN_COMPARED_SHARE,
        **limits: Any,
    ) -> Verdict:
        """As `check`, but there need be no limit.

        Given `fit_audit`, of the fit rows, this audit is of held-out ones. The verdict then has the
        entry "held_out" too, unless their gap is within ε and the sampling error of the two.
        """
        options, after = self.policy.options, self.after
        found = {
            name: after.held_to(name, limit, options.fairness.compares, self.unseen)
            if name in ("max_gap", *RATIO_LIMITS)
            else _cost_limit(self, name, limit)
            for name, limit in check_limits(options, min_compared_share, **limits).items()
        }
        uses_labels = options.fairness.error_rates or found.keys() - {"max_gap", *RATIO_LIMITS}
        verdict = after.verdict_of(
            found, min_compared_share, bool(uses_labels), options.fairness.compares, self.before
        )
        drift = fit_audit and _drift(self, fit_audit)
        return verdict.with_fault("held_out", *drift) if drift else verdict

    @property
    def unseen(self) -> list[Group]:
        """The groups that the policy has no rule for."""
        return [group for group, found in self.groups.items() if not found.known]

    def to_dict(self) -> dict[str, Any]:
        """Returns the audit, its policy included, as values that `json.dumps` accepts."""
        sides = {"before": self.before.to_dict(), "after": self.after.to_dict()}
        policy = {"policy": json.loads(self.policy.to_json()), "policy_id": self.policy.id}
        return audit_fields({**vars(self), **sides, **policy})

    def to_frame(self) -> Any:
        """Returns a pandas DataFrame with a row for each group."""
        rows = {group: dict(vars(found)) for group, found in self.groups.items()}
        for group, row in rows.items():
            old, new = (side.groups[group].columns() for side in (self.before, self.after))
            for name in (name for name in new if name.removesuffix("_interval") in _IN_FRAME):
                row |= {f"{name}_before": old[name], name: new[name]}
            for name in (f"share_{outcome}" for outcome in self.after.classes.names):
                row |= {f"{name}_before": old[name], name: new[name]}
            absent = ("shares_before", "shares", "moves", "is_reference", "is_reference_before")
            row |= dict.fromkeys(absent if self.after.classes else ())
        return frame_by_group(rows, self.policy.group_features)

    def __str__(self) -> str:
        bound = "no bound can be given"
        if self.gap_bound is not None:
            about = "about " if self.approximate else ""
            bound = (
                f"at most {about}{self.gap_bound:.4g} with {self.confidence * 100:g}% confidence"
            )
        rows = {
            True: "held-out rows",
            False: "the fit rows",
            None: "rows not stated to be held out",
        }
        lines = [
            f"Audit on {rows[self.held_out]}",
            f"{_gap_name(self.policy)}: {self.gap_before:.4g} before, {self.gap:.4g} after; "
            f"{bound}",
        ]
        if self.accuracy is not None:
            title = accuracy_title(self.after)
            lines.append(f"{title}: {self.accuracy_before:.4f} before, {self.accuracy:.4f} after")
        if self.error is not None:
            lines.append(
                f"Mean squared error: {self.error_before:.4g} before, {self.error:.4g} after"
            )
        elif self.error_increase is not None:
            lines.append(f"Mean squared error: changes by {self.error_increase:+.4g}")
        if self.missing_share:
            lines.append(f"Left out, as they have no group: {self.missing_share:.2%} of the rows")
        if correction := self.after.label_correction:
            lines.append(f"No label: {self.after.unlabelled_share:.2%} of the rows. {correction}")
        if self.after.left_out:
            small = listing(self.after.left_out, group_label)
            lines.append(f"Left out of the comparisons, as too small a share: {small}")
        lines += _changes(
            self.before, self.after, with_gap=self.policy.options.fairness.one_rate != "rate"
        )
        if self.policy.min_ratio != 1 and self.policy.options.fairness.error_rates:
            lines.append(_ratios(self))
        if self.after.classes:
            lines += ["Low tiers are favourable."] * self.after.settings.flags
            lines += [*outcome_tables(self.after, self.before), "", *_moves(self)]
        elif self.after.settings.flags:
            lines.append("Low scores are favourable, so a rate is the share that is flagged.")
        for compared in zip(self.evidence.compared_before, self.evidence.compared, strict=True):
            lines += [] if self.after.classes else _table(self, *compared)
        for name, after in self.after.by.items():
            before = self.before.by[name]
            lines += ["", f"By {group_label(name)}:", *_changes(before, after, with_gap=True)]
            lines += outcome_tables(after, before) if after.classes else _table_by(before, after)
        return wrapped(lines)

    __repr__ = __str__


def _cost_limit(audit: Audit, name: str, limit: float) -> Limit:
    what, cost = "The rise in mean squared error", audit.error_increase
    if name == "max_accuracy_drop":
        what = "The loss of accuracy"
    if audit.accuracy is not None and audit.accuracy_before is not None:
        cost = audit.accuracy_before - audit.accuracy
    advice: dict[Status, Message | str] = {
        "breached": Message("Fit with a larger {@epsilon}."),
        "undecided": "There are too few rows to tell. Add rows that have a label.",
    }
    if cost is None:
        advice["undecided"] = f"That is because {audit.after.reasons['accuracy']}."
    elif audit.evidence.cost_bounds is None:
        advice["undecided"] = "That is because the effective number of rows is unknown or under 2."
    bounds, rows = audit.evidence.cost_bounds, audit.after.all_rows
    lower, upper = bounds.ends() if bounds else (None, None)
    found = weighed(name, limit, what, (cost, lower, upper), advice)
    if found.status == "undecided" and bounds and rows:
        return found.lacking(Need(rows, functools.partial(bounds.settles, limit)))
    return found


def _drift(audit: Audit, fit_audit: Audit) -> tuple[Message, Status] | None:
    policy, groups = audit.policy, list(audit.groups)
    for held, fitted in zip(audit.evidence.compared, fit_audit.evidence.compared, strict=True):
        by_group = dict(zip(fit_audit.groups, fitted.radii.tolist(), strict=True))
        errors = np.array([by_group.get(group, 0.0) for group in groups])
        # Where the size of the fit rows is unknown, take them to be as telling as the others.
        errors = np.where(np.isnan(errors), held.radii, errors)
        excess, *pair = held.certain_excess(errors, policy.min_ratio)
        if excess > policy.epsilon + 1e-9:
            allowed = "{@epsilon=}{epsilon:g}"
            if policy.min_ratio != 1:
                allowed = "what {@min_ratio=}{ratio:g} and " + allowed + " allow"
            return Message(
                "On held-out rows the gap between {pair} is {gap:.4g}, which is above {allowed} by "
                "more than sampling error explains. The fit rows and the held-out rows seem to "
                "differ.",
                pair=pair_in_words(held, pair, groups, audit.unseen),
                gap=held.between(*pair),
                allowed=Message(allowed, epsilon=policy.epsilon, ratio=policy.min_ratio),
            ), "breached"
    if audit.gap_bound is not None:
        return None
    why: Message | str = no_bound(audit.evidence.compared, groups)
    if "gap" in audit.after.reasons:
        why = f"That is because {audit.after.reasons['gap']}."
    return Message("The held-out rows cannot confirm the fit. {why}", why=why), "undecided"


def _gap_name(policy: Policy) -> str:
    fairness, outcome = policy.options.fairness, policy.options.outcome
    name = "Gap" if fairness.one_rate == "rate" else f"Gap under {fairness.title.lower()}"
    if outcome.several:
        name = f"Largest gap {'in any class' if outcome.unordered else 'at any cutoff'}"
    return f"{name} within {group_label(tuple(policy.within))}" if policy.within else name


def _ratios(audit: Audit) -> str:
    before, after = (
        each[0].ratio for each in (audit.evidence.compared_before, audit.evidence.compared)
    )
    title = audit.evidence.compared[0].title
    return f"Ratio in {title}s: {figure(before)} before, {figure(after)} after"


def _changes(before: Measurement, after: Measurement, with_gap: bool) -> Iterator[str]:
    """Yields a line for each figure of two measurements that both have."""
    titles = {"gap": f"Gap in {after.settings.rate_word}s"} if with_gap else {}
    compared = "favourable rate" if after.settings.outcome.decides else "mean"
    titles["ratio"] = f"Lowest {compared} over highest"
    if reference := reference_of(after):
        titles["ratio"] = f"Lowest ratio of {compared}s"
        yield f"Gaps and ratios are against {reference}"
    titles |= {f"{rate}_gap": f"Gap in {rate.replace('_', ' ')}s" for rate in ERROR_RATES}
    for name, title in titles.items():
        old, new = getattr(before, name), getattr(after, name)
        if old is not None or new is not None:
            bound = getattr(after, f"{name}_bound", None)
            side = "at least" if name == "ratio" else "at most"
            line = f"{title}: {figure(old)} before, {figure(new)} after"
            yield line + ("" if bound is None else f"; {side} {bound:.4g}")
    if with_gap and after.missing_rows:
        yield f"Unknown: {after.missing_rows:,} rows"


def largest_moves(own: GroupAudit, policy: Policy) -> list[tuple[float, str, str]]:
    """Returns each share of a group that moves, and from where to where, from the largest."""
    outcome = policy.options.outcome
    titles = {name: outcome.title(c) for c, name in enumerate(outcome.names)}
    moves = (own.moves or {}).items()
    each = ((share, titles[a], titles[b]) for a, to in moves for b, share in to.items())
    return sorted(each, key=lambda move: -move[0])


def _moves(audit: Audit) -> list[str]:
    def cells(group: Group) -> list[str]:
        moves = largest_moves(own := audit.groups[group], audit.policy)
        name = group_label(group) + " (unseen)" * (not own.known)
        words = listing(moves, lambda move: "{:.2%} {:.12} to {:.12}".format(*move), 2)
        return [name, f"{own.changed:.2%}", words or "none"]

    rows = map(cells, sorted(audit.groups, key=reading_order))
    return table(("group", "changed", "largest moves"), rows, len(audit.groups))


def _table_by(before: Measurement, after: Measurement) -> list[str]:
    def cells(group: Group) -> list[str]:
        old, new = before.groups[group], after.groups[group]
        name = group_label(group) + " (left out)" * new.left_out
        rows = "?" if new.rows is None else f"{new.rows:,}"
        return [name, rows, *map(figure, (old.rate, new.rate, new.ratio))]

    rows = map(cells, sorted(after.groups, key=reading_order))
    return table(("group", "rows", "before", "after", "ratio after"), rows, len(after.groups))


def _table(audit: Audit, before: Comparison, after: Comparison) -> list[str]:
    groups, found = list(audit.groups), list(audit.groups.values())
    counted = {"true_positive_rate": "positives", "false_positive_rate": "negatives"}
    counts = [getattr(g, counted.get(after.name, "rows")) for g in audit.after.groups.values()]
    lacking = after.lacking
    rows = (
        (
            group_label(groups[k]) + ("" if found[k].known else " (unseen)"),
            "?" if counts[k] is None else f"{counts[k]:,}",
            *(figure(each.typical[k]) for each in (before, after)),
            "none" if lacking[k] else after.in_words(k),
        )
        for k in listing_order(groups, audit.policy.options)
    )
    heading = [] if after.name == "rate" else [f"{after.title.capitalize()}:"]
    return heading + table(("group", "rows", "before", "after", "interval"), rows, len(groups))
