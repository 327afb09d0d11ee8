"""Fills the templates in. Every value is escaped, and every plot becomes an image."""

import dataclasses
import datetime
import functools
from collections.abc import Mapping
from typing import Any

import jinja2

from rto_tf.base.messages import Wording
from rto_tf.data.display import group_label, reading_order
from rto_tf.data.sample import FEW_ROWS
from rto_tf.policy.options import Note, Options, option_values
from rto_tf.report import drawing, figures, plots
from rto_tf.report.calibration_plot import calibration_plot
from rto_tf.report.disparity import Disparity, references_of, thin_in_ratio
from rto_tf.report.drawing import image
from rto_tf.report.figures import Words
from rto_tf.report.scores_plot import MOST_PANELS, scores_plot
from rto_tf.report.shares_plot import shares_plot
from rto_tf.review.audit_result import Audit, largest_moves
from rto_tf.review.compare_result import Changes
from rto_tf.review.frontier_result import Frontier
from rto_tf.review.measurement import Measurement
from rto_tf.review.periods import Log
from rto_tf.review.verdict import LIMITS, Verdict
from rto_tf.review.wording import attribute_of, largest_gaps, reference_of, shown_outcomes
from rto_tf.stats.comparison import Rates
from rto_tf.version import VERSION

_MEANINGS = {
    "min_compared_share": "that requirement",
    "as_of": "another date",
    "epsilon": "ε",
    "rho": "the common rate",
}
_ASKED = {
    "max_gap": "Gap at most",
    "min_ratio": "Impact ratio at least",
    "min_ratio_bound": "Impact ratio at least",
    "max_accuracy_drop": "Loss of accuracy at most",
    "max_error_increase": "Rise in error at most",
    "max_changed_share": "Share of changed answers at most",
}


class _ForReviewers(Wording):
    """A reviewer has not seen the call or the command, so an argument goes by its meaning."""

    def argument(self, name: str) -> str:
        return _MEANINGS.get(
            name, "the limit" if name in LIMITS else f"the {name.replace('_', ' ')}"
        )

    def setting(self, name: str, word: str = "") -> str:
        if name in (*LIMITS, "min_ratio", "min_compared_share"):
            return "the required " if name == "min_compared_share" else "the limit of "
        return "ε = " if name == "epsilon" else super().setting(name, word)


@dataclasses.dataclass(frozen=True)
class Cover:
    """The title, the user's notes, the name of the data, and the verdict on each limit."""

    title: str | None = None
    metadata: Mapping[str, Note] = dataclasses.field(default_factory=dict)
    data_name: str | None = None
    verdict: Verdict | None = None
    # What a new version changes. Any page shows it, in a section of its own.
    changes: Changes | None = None
    # Where the rows came from and how they were read, and the command that repeats it.
    evidence: Mapping[str, str] = dataclasses.field(default_factory=dict)
    command: str | None = None
    # What a measurement's limit on the gap is about.
    criterion: str = Options.criterion

    @property
    def findings(self) -> list[tuple[str, str, str]]:
        """For each limit: what was asked, its status, and why."""
        found: list[tuple[str, str, str]] = []
        for name, each in self.verdict.limits.items() if self.verdict is not None else ():
            asked = "Check of the model" if each.limit is None else f"{_ASKED[name]} {each.limit:g}"
            found.append((asked, each.status, _ForReviewers().text_of(each.message)))
        return found


def audit_page(audit: Audit, cover: Cover, frontier: Frontier | None) -> str:
    """Returns the whole page."""
    policy, gap_units = audit.policy, figures.Units.of_gaps(audit)
    rule = policy.rule_for(list(audit.groups))
    shown, compared = figures.shown(audit.after), range(len(audit.evidence.compared))
    several = rule.outcome.several
    with drawing.style():
        drawn = (
            shares_plot(audit.after, audit.before) if several else plots.compared_plot(audit, k)
            for k in compared[: 1 if several else None]
            if shown
        )
        images = {
            "compared": list(map(image, drawn)),
            "scores": shown and not several and image(scores_plot(audit)),
            "frontier": frontier and image(plots.frontier_plot(frontier, audit)),
            "calibration": (curves := calibration_plot(audit.before)) and image(curves),
        }
    return render(
        "audit.html.jinja",
        cover,
        audit.after,
        figures.Units.of_rates(audit.before),
        gap_units,
        kind=f"{policy.options.fairness.title} report",
        notes={**(policy.metadata or {}), **cover.metadata},
        audit=audit,
        policy=policy,
        frontier=frontier,
        plots=images,
        in_points=not gap_units.regression,
        fairness=policy.options.fairness,
        words=Words.of(policy.options, reference_of(audit.after)),
        disparity_before=Disparity.of(audit.before, audit.evidence.compared_before),
        disparity=Disparity.of(audit.after, audit.evidence.compared),
        settings=_settings(audit.after, held_out=audit.held_out),
        error_rates=_error_rates(audit),
        facts=figures.Facts.of(audit),
        panels=len(shown) <= MOST_PANELS,
        rules={group: rule.in_words(k) for k, group in enumerate(audit.groups)},
        cutoff=None if several else rule.outcome.cutoff_score,
        caption=rule.caption,
        options={
            name: value
            for name, value in option_values(policy.options).items()
            if value is not None and value is not False and name != "metadata"
        },
    )


def _error_rates(audit: Audit) -> dict[str, dict[Any, Any]]:
    """Returns each group's figures for each error rate that the policy's criterion compares."""
    pairs = zip(audit.evidence.compared_before, audit.evidence.compared, strict=True)
    return {
        after.name: dict(zip(audit.groups, figures.error_rate_rows(before, after), strict=True))
        for before, after in pairs
        if isinstance(before, Rates) and isinstance(after, Rates) and after.name != "rate"
    }


def measurement_page(result: Measurement | Log, cover: Cover) -> str:
    """Returns the whole page."""
    log, found = (result, result.whole) if isinstance(result, Log) else (None, result)
    limits = {} if cover.verdict is None else cover.verdict.limits
    draw: Any = shares_plot if found.classes else plots.measurement_plot
    with drawing.style():
        images = {
            "rates": figures.shown(found) and image(draw(found)),
            "periods": log and image(plots.periods_plot(log, limits)),
            "calibration": (curves := calibration_plot(found)) and image(curves),
        }
    units = figures.Units.of_rates(found)
    return render(
        "measurement.html.jinja",
        cover,
        found,
        units,
        units,
        kind="Differences between groups",
        notes=cover.metadata,
        log=log,
        disparity=Disparity.of(found),
        wider=_wider(found),
        thin_in_ratio=thin_in_ratio(found),
        in_true_positives=found.true_positive_rate_gap is not None
        and Disparity.of(found, found.compare(["true_positive_rate"])),
        settings=_settings(
            found, favourable=found.settings.outcome.favourable, criterion=cover.criterion
        ),
        plots=images,
        small=[g for g, own in found.groups.items() if round(own.effective_rows or 0) < FEW_ROWS],
    )


def _wider(found: Measurement) -> dict[str, Measurement]:
    """Returns the attributes by which the gap or the ratio is worse than in their cross."""
    return {
        name: each
        for name, each in found.by.items()
        if each.gap is not None and not found.settings.within
        if each.gap > (found.gap or 0) or (each.ratio or 0) < (found.ratio or 0) - 1e-9
    }


def _settings(found: Measurement, **others: Any) -> dict[str, Any]:
    """Returns the arguments that shaped a measurement, but for those that are not set."""
    settings = found.settings
    shown = {"confidence": settings.confidence, "min_share": settings.min_share, **others}
    shown |= {
        "within": list(settings.within) or None,
        "reference": dict(settings.reference) or None,
    }
    if settings.reference and not found.group_features:
        shown["reference"] = reference_of(found) or shown["reference"]
    if (regrouping := settings.regrouping) is not None:
        merges = {name: dict(merge) for name, merge in regrouping.merges.items()}
        shown["regroup"] = {**regrouping.bands, **merges} or None
        shown["missing_values"] = list(regrouping.missing_values)
    return {name: value for name, value in shown.items() if value is not None}


def render(
    template: str,
    cover: Cover,
    measured: Measurement,
    units: figures.Units,
    gap_units: figures.Units,
    **values: Any,
) -> str:
    """Returns a page about `measured`. `units` write rates, and `gap_units` the main gap."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rto_tf.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        label=group_label,
        attribute=attribute_of,
        in_reading_order=lambda groups: sorted(groups.items(), key=lambda g: reading_order(g[0])),
        rate=units.rate,
        short_rate=functools.partial(figures.share, decimals=min(units.decimals, 2)),
        rate_gap=units.gap,
        rate_bound=units.bound,
        signed=units.signed,
        least=gap_units.least,
        reference=reference_of,
        p_value=figures.p_value,
        tenths=functools.partial(figures.fixed, 1),
        hundredths=functools.partial(figures.fixed, 2),
        compared=gap_units.rate,
        gap=gap_units.gap,
        bound=gap_units.bound,
        ratio=figures.ratio,
        share=figures.share,
        count=figures.count,
        number=figures.number,
    )
    environment.tests.update(tiny=figures.is_tiny, hiding_totals=figures.hides_totals)
    environment.globals.update(
        cover=cover,
        measured=measured,
        regression=units.regression,
        is_low=measured.settings.outcome.favourable == "low",
        rate_word=measured.settings.rate_word,
        confidence=f"{measured.confidence * 100:g}%",
        today=datetime.date.today(),
        version=VERSION,
        references_of=references_of,
        shown_outcomes=shown_outcomes,
        largest_gaps=largest_gaps,
        largest_moves=largest_moves,
        rows_in=lambda found, groups: sum(found.groups[group].rows for group in groups),
        few_rows=FEW_ROWS,
        **values,
    )
    return environment.get_template(template).render()
