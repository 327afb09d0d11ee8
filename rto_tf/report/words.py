"""The page's phrases and units, which differ between a yes or no, a value, tiers and classes."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from rto_tf.base.messages import listing
from rto_tf.data.display import group_label
from rto_tf.data.outcomes import Outcome
from rto_tf.policy.options import Options
from rto_tf.policy.policy import Policy
from rto_tf.report.summary import Disparity, thin_in_ratio
from rto_tf.report.units import Units, number, ratio, share
from rto_tf.review.figures import AuditFigures, MeasurementFigures, reference_of
from rto_tf.review.wording import a_yes, has_impact_ratio, hides_totals, in_words

_MOST_OUTCOME_NAMES = 12
# Where a yes is unfavourable, a ratio compares what remains of an error rate.
_COMPLEMENTS = {
    "true_positive_rate": "false negative rate",
    "false_positive_rate": "true negative rate",
}


def units_of_rates(measurement: MeasurementFigures) -> Units:
    """Returns the units in which a measurement's rates and gaps show best."""
    parts = measurement.classes or [measurement]
    rates = [figures.rate for part in parts for figures in part.groups.values()] or [0.0]
    if measurement.settings.outcome.decides:
        return Units.of_shares(max(map(abs, rates)))
    return Units.of_means(rates)


def units_of_gaps(audit: AuditFigures) -> Units:
    """Returns those for what the policy's criterion compares."""
    options = audit.policy.options
    if options.fairness.one_rate == "rate":
        return units_of_rates(audit.before)
    if not options.outcome.decides:
        return Units.of_shares(1)
    return Units.of_shares(np.nan_to_num(audit.evidence.compared_before[0].typical).max())


def measurement_meanings(measurement: MeasurementFigures) -> dict[str, str]:
    """Returns what was measured and what its answers mean, under their titles."""
    outcome = measurement.settings.outcome
    if not outcome.decides:
        return {"What was measured": f"Predicted values. A {outcome.favourable} one is favourable."}
    subject = measurement.settings.subject
    meanings = {"What was measured": subject[0].upper() + subject[1:]}
    if outcome.several:
        return meanings | _tiers_or_classes(measurement, "")
    return meanings | _yes(outcome, "A rate is the share of rows that get it.")


def audit_meanings(audit: AuditFigures) -> dict[str, str]:
    """Returns what a policy's answers mean, under their title."""
    outcome = audit.policy.options.outcome
    if outcome.several:
        return _tiers_or_classes(audit.after, "Those are the cutoffs before the policy. ")
    if not outcome.decides:
        meaning = f"It is the model's prediction. A {outcome.favourable} one is favourable."
        return {"What a value means": meaning}
    cutoff = _cutoff(audit.policy)
    return _yes(outcome, f"Before the policy, it goes to every score above {cutoff}.")


def _cutoff(policy: Policy) -> str:
    score = number(policy.options.outcome.cutoff_score)
    return f"{score} points" if policy.score_range else score


def _yes(outcome: Outcome, more: str) -> dict[str, str]:
    side = "unfavourable" if outcome.flags else "favourable"
    return {f"What {a_yes(outcome)} means": f"It is the {side} decision. {more}"}


def _tiers_or_classes(measurement: MeasurementFigures, about_cutoffs: str) -> dict[str, str]:
    outcome = measurement.settings.outcome
    names = [group_label(name) for name in outcome.names]
    if outcome.cutoffs and not measurement.settings.by_name:
        ends = [f"up to {number(cut.cutoff_score)}" for cut in outcome.cuts] + ["above that"]
        names = [f"{name} {end}" for name, end in zip(names, ends, strict=True)]
    text = listing(names, str, _MOST_OUTCOME_NAMES)
    if outcome.unordered:
        text += ". None counts as favourable. The gap is the largest in any class."
        return {"The classes": text}
    text += (
        f". {about_cutoffs}A {outcome.favourable} tier is favourable. The gap is the largest at "
        "any cutoff, in the share that passes it"
    )
    if measurement.accuracy is not None:
        text += ", and accuracy is the mean over the cutoffs"
    return {"The tiers": text + "."}


@dataclasses.dataclass(frozen=True)
class Card:
    """One of the figures at the head of a measurement's page."""

    title: str
    figure: str
    on_few_rows: bool = False


def measurement_cards(
    measurement: MeasurementFigures, units: Units, of_cross: bool
) -> Iterator[Card]:
    """Yields the main figures. `of_cross` is whether a feature alone has a worse ratio or gap."""
    outcome = measurement.settings.outcome

    def is_thin(name: str) -> bool:
        disparity = Disparity.of(measurement, measurement.evidence.compared([name]))
        return bool(disparity and disparity.thin)

    if not outcome.several:
        rate = None if hides_totals(measurement) else measurement.rate
        yield Card(f"Overall {outcome.rate_word}", units.rate(rate))
    yield Card("Gap" + units.after_title, units.gap(measurement.gap), is_thin("rate"))
    if has_impact_ratio(outcome):
        title = "Lowest impact ratio, in the cross" if of_cross else "Lowest impact ratio"
        yield Card(title, ratio(measurement.ratio), bool(thin_in_ratio(measurement)))
    if measurement.accuracy is not None:
        if not outcome.several:
            gap = measurement.true_positive_rate_gap
            on_few_rows = gap is not None and is_thin("true_positive_rate")
            yield Card("Gap in true positive rates", units.gap(gap), on_few_rows)
        yield Card("Accuracy", share(measurement.accuracy))
    elif measurement.error is not None:
        yield Card("Mean squared error", number(measurement.error))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Words:
    """Phrases that fit into the sentences of an audit's page.

    Attributes:
        score, answer: What the model gives, and what a person gets.
        compared: What the policy's criterion compares.
        gap: What the criterion's gap is, to start a sentence.
        ratio: What the ratio is, as a heading.
        goal: What the policy was fitted for.
        scores_title: What the plot of the scores shows beside them.
        flagging: Whom the base model flags, if it flags anybody.
        undrawn: What it would be to take the chance out of the decisions, if they have any.
    """

    score: str
    answer: str
    compared: str
    gap: str
    ratio: str
    goal: str
    scores_title: str
    flagging: str
    undrawn: str

    @classmethod
    def of(cls, audit: AuditFigures) -> "Words":
        """Returns the words for an audit's policy."""
        options = audit.policy.options
        outcome = options.outcome
        reference = reference_of(audit.after)
        flagging = ""
        undrawn = ""
        if outcome.several:
            undrawn = "everyone gets their likeliest outcome"
        elif outcome.decides:
            undrawn = f"its chance of {a_yes(outcome)} is rounded to 0 or 1"
        if outcome.flags and not outcome.several:
            flagging = (
                f"The base model flags a person whose score is above {_cutoff(audit.policy)}, and "
                "leaves the others clear. A flag is the unfavourable decision."
            )
        return cls(
            score="score" if outcome.decides else "value",
            answer="decision" if outcome.decides else "value",
            compared=_compared(options),
            gap=_gap(options, reference),
            ratio=f"Lowest {_in_ratio(options)} ÷ {'reference' if reference else 'highest'}",
            goal=_goal(options),
            scores_title="each group's ramp" if outcome.decides else "how far they move",
            flagging=flagging,
            undrawn=undrawn,
        )


def rate_title(outcome: Outcome) -> str:
    """Returns what an audit's page calls a group's plain rate."""
    if not outcome.decides:
        return "mean prediction"
    return "flagged share" if outcome.flags else "rate of yes"


def _compared(options: Options) -> str:
    if options.outcome.several:
        return "share"
    if options.fairness.error_rates:
        return "error rate"
    return options.outcome.rate_word if options.fairness.one_rate else "distribution"


def _gap(options: Options, reference: str | None) -> str:
    error_rates = list(options.fairness.error_rates)
    if options.outcome.unordered:
        gap = "The largest gap between groups in the share in any one class"
    elif options.outcome.several:
        gap = "The largest gap between groups in the share that passes any one cutoff"
    elif len(error_rates) > 1:
        gap = "The larger of the gaps between groups in the true and in the false positive rate"
    elif options.fairness.one_rate is None:
        gap = "The largest difference between two groups in the share at or below any prediction"
    else:
        rate = in_words(error_rates[0]) if error_rates else rate_title(options.outcome)
        gap = f"The gap between the highest and the lowest group's {rate}"
        if reference:
            gap = f"The largest gap in a group's {rate}"
    asides = []
    if reference:
        asides.append(f"against {reference}")
    if options.within:
        asides.append(f"among people with the same {group_label(tuple(options.within))}")
    return f"{gap}, {', '.join(asides)}," if asides else gap


def _in_ratio(options: Options) -> str:
    outcome = options.outcome
    if not outcome.decides:
        return "mean"
    if len(options.fairness.error_rates) == 1:
        (name,) = options.fairness.error_rates
        return _COMPLEMENTS[name] if outcome.flags else in_words(name)
    if outcome.cutoffs:
        return "favourable share"
    return "clear share" if outcome.flags else "rate"


def _goal(options: Options) -> str:
    epsilon = f"ε = {options.epsilon:g}"
    if options.gap_is_a_share and options.epsilon:
        epsilon += f" ({options.epsilon * 100:g} percentage points)"
    if options.min_ratio == 1:
        return f"a gap of at most {epsilon}"
    goal = f"a ratio of at least {options.min_ratio:g}"
    return f"{goal}, less {epsilon}" if options.epsilon else goal
