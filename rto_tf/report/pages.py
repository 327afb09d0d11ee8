"""Fills the templates in. Every value is escaped, and every plot becomes an image."""

import dataclasses
import datetime
from collections.abc import Iterator, Mapping
from typing import Any

import jinja2

from rto_tf.base.messages import Wording
from rto_tf.data.display import group_label
from rto_tf.data.sample import FEW_ROWS
from rto_tf.policy.options import Note, Options, option_values
from rto_tf.policy.wording import words_for
from rto_tf.report import plots, units, words
from rto_tf.report.summary import AuditSummary, Disparity, worse_alone
from rto_tf.report.units import PageWording, Units
from rto_tf.review import wording
from rto_tf.review.figures import attribute_of, reference_of
from rto_tf.review.periods import Log
from rto_tf.review.results import Audit, Changes, Frontier, Measurement
from rto_tf.review.sections import shown_on
from rto_tf.review.verdict import LIMITS, Verdict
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
        limits = {} if self.verdict is None else self.verdict.limits
        findings: list[tuple[str, str, str]] = []
        for name, each in limits.items():
            asked = "Check of the model" if each.limit is None else f"{_ASKED[name]} {each.limit:g}"
            findings.append((asked, each.status, _ForReviewers().text_of(each.message)))
        return findings


@dataclasses.dataclass(frozen=True)
class _Examined:
    """What the frame of every page says of its rows. `rows` are those that have a group."""

    groups: int
    features: tuple[str, ...]
    rows: int | None
    missing_rows: int | None
    confidence: float

    @classmethod
    def of(cls, measurement: Measurement) -> "_Examined":
        return cls(
            len(measurement.groups),
            measurement.group_features,
            measurement.rows,
            measurement.missing_rows,
            measurement.confidence,
        )


def audit_page(audit: Audit, cover: Cover, frontier: Frontier | None) -> str:
    """Returns the whole page."""
    policy = audit.policy
    rate_units = words.units_of_rates(audit.before)
    return _render(
        "audit.html.jinja",
        cover,
        _Examined.of(audit.after),
        rate_units,
        words.units_of_gaps(audit),
        kind=f"{policy.options.fairness.title} report",
        notes={**(policy.metadata or {}), **cover.metadata},
        meanings=words.audit_meanings(audit),
        audit=audit,
        policy=policy,
        frontier=frontier,
        plots=plots.audit_images(audit, frontier),
        fairness=policy.options.fairness,
        words=words.Words.of(audit),
        disparity_before=Disparity.of(audit.before, audit.evidence.compared_before),
        disparity=Disparity.of(audit.after, audit.evidence.compared),
        summary=AuditSummary.of(audit, rate_units),
        has_panels=len(plots.shown(audit.after)) <= plots.MOST_SCORE_PANELS,
        caption=words_for(policy.rule_for(list(audit.groups))).caption,
        options={
            name: value
            for name, value in option_values(policy.options).items()
            if value is not None and value is not False and name != "metadata"
        },
        **_about(audit.after, held_out=audit.held_out),
    )


def measurement_page(result: Measurement | Log, cover: Cover) -> str:
    """Returns the whole page."""
    log = result if isinstance(result, Log) else None
    measurement = result.whole if isinstance(result, Log) else result
    limits = {} if cover.verdict is None else cover.verdict.limits
    rate_units = words.units_of_rates(measurement)
    alone = list(worse_alone(measurement))
    sizes = {group: each.effective_rows or 0 for group, each in measurement.groups.items()}
    favourable = measurement.settings.outcome.favourable
    return _render(
        "measurement.html.jinja",
        cover,
        _Examined.of(measurement),
        rate_units,
        rate_units,
        kind="Differences between groups",
        notes=cover.metadata,
        meanings=words.measurement_meanings(measurement),
        log=log,
        disparity=Disparity.of(measurement, measurement.evidence.compared()),
        worse_alone=alone,
        cards=list(words.measurement_cards(measurement, rate_units, of_cross=bool(alone))),
        plots=plots.measurement_images(measurement, log, limits),
        small=[group for group, size in sizes.items() if round(size) < FEW_ROWS],
        **_about(measurement, favourable=favourable, criterion=cover.criterion),
    )


def changes_page(changes: Changes, cover: Cover) -> str:
    """Returns a page that has the section on changes alone."""
    missing = changes.groups[None].rows if None in changes.groups else 0
    examined = _Examined(
        groups=len(changes.groups.keys() - {None}),
        features=changes.group_features,
        rows=changes.rows - missing,
        missing_rows=missing,
        confidence=changes.confidence,
    )
    shares = Units.of_shares(1)
    return _render(
        "page.html.jinja",
        dataclasses.replace(cover, changes=changes),
        examined,
        shares,
        shares,
        kind="What a new version changes",
        notes=cover.metadata,
        meanings={},
    )


def _about(measurement: Measurement, **settings: Any) -> dict[str, Any]:
    """Returns what the pages of an audit and of a measurement both take from a measurement."""
    return {
        "measured": measurement,
        "rate_word": measurement.settings.outcome.rate_word,
        "settings": _settings(measurement, **settings),
        "not_compared": list(_not_compared(measurement)),
    }


def _not_compared(measurement: Measurement) -> Iterator[tuple[str, list[Any], int | None]]:
    """Yields each reason why some groups are compared with none, the groups, and their rows."""
    accounted = wording.references_of(measurement).keys() | set(measurement.left_out)
    alone = [group for group in measurement.groups if group not in accounted]
    reasons = {"as too small a share": measurement.left_out, "with none to compare with": alone}
    for reason, groups in reasons.items():
        if groups:
            rows = sum(measurement.groups[group].rows or 0 for group in groups)
            yield reason, groups, None if measurement.rows is None else rows


def _settings(measurement: Measurement, **others: Any) -> dict[str, Any]:
    """Returns the arguments that shaped a measurement, but for those that are not set."""
    settings = measurement.settings
    shown = {"confidence": settings.confidence, "min_share": settings.min_share, **others}
    shown |= {
        "within": list(settings.within) or None,
        "reference": dict(settings.reference) or None,
    }
    if settings.reference and not measurement.group_features:
        shown["reference"] = reference_of(measurement) or shown["reference"]
    if (regrouping := settings.regrouping) is not None:
        merges = {name: dict(merge) for name, merge in regrouping.merges.items()}
        shown["regroup"] = {**regrouping.bands, **merges} or None
        shown["missing_values"] = list(regrouping.missing_values)
    return {name: value for name, value in shown.items() if value is not None}


def _render(
    template: str,
    cover: Cover,
    examined: _Examined,
    rate_units: Units,
    gap_units: Units,
    **values: Any,
) -> str:
    """Returns a page. `rate_units` write rates, and `gap_units` the main gap."""
    numbers = PageWording(rate_units, gap_units)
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
        reference=reference_of,
        on_page=lambda items: shown_on("page", list(items)),
        worded=numbers.text_of,
        written=lambda value, unit: numbers.number(unit, value),
        compared=gap_units.rate,
        gap=gap_units.gap,
        bound=gap_units.bound,
        least=gap_units.least,
        p_value=units.p_value,
        ratio=units.ratio,
        share=units.share,
        count=units.count,
        number=units.number,
    )
    environment.tests.update(tiny=wording.is_tiny, hiding_totals=wording.hides_totals)
    environment.globals.update(
        cover=cover,
        examined=examined,
        units=rate_units,
        gap_units=gap_units,
        wording=wording,
        confidence=f"{examined.confidence * 100:g}%",
        today=datetime.date.today(),
        version=VERSION,
        **values,
    )
    return environment.get_template(template).render()
