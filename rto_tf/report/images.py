"""Which plots each page has, as images."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Any

from rto_tf.report import drawing
from rto_tf.report.plots import (
    calibration_plot,
    compared_plot,
    frontier_plot,
    measurement_plot,
    periods_plot,
    rates_title,
    scores_plot,
    shares_plot,
)
from rto_tf.report.rates_plot import MOST_AT_A_GLANCE, rates_plot
from rto_tf.review.figures import MeasurementFigures
from rto_tf.review.periods import Log
from rto_tf.review.results import Audit, Frontier
from rto_tf.review.verdict import RATIO_LIMITS
from rto_tf.stats.comparison import Rates


def audit_images(
    audit: Audit, frontier: Frontier | None, limits: Mapping[str, float]
) -> dict[str, Any]:
    """Returns the images for an audit's page, by name. One that cannot be drawn is None.

    `limits` are those on the gap and the ratio, from the one with the worst status.
    """
    outcome = audit.policy.options.outcome
    compares = audit.policy.options.fairness.compares
    with drawing.style():
        if audit.logged and audit.logged.measurement.groups:
            images = _glance(audit.logged.measurement, None, compares, limits)
            images["glance_caption"] = f"These are the logged decisions. {images['glance_caption']}"
            images["shown_in_full"] = None
        else:
            images = _glance(audit.after, audit.before, compares, limits)
        images["scores"] = None
        if outcome.several:
            images["compared"] = [drawing.image(shares_plot(audit.after, audit.before))]
        else:
            places = [
                place
                for place, each in enumerate(audit.evidence.compared)
                if each.name != images["shown_in_full"]
            ]
            images["compared"] = [drawing.image(compared_plot(audit, k)) for k in places]
            images["scores"] = drawing.image(scores_plot(audit))
        images["frontier"] = frontier and drawing.image(frontier_plot(frontier, audit))
        images["calibration"] = _calibration_image(audit.before)
    return images


def measurement_images(
    measurement: MeasurementFigures,
    log: Log | None,
    compares: Sequence[str],
    limits: Mapping[str, float],
    statuses: Mapping[datetime.date, str],
) -> dict[str, Any]:
    """Returns the images for the page of a measurement, which may be that of a `log`."""
    judged = log and log.judged.measurement
    with drawing.style():
        if log and judged and judged.groups:
            images = _glance(judged, None, compares, limits)
            period = f"This is the {log.every} from {log.judged.start}."
            images["glance_caption"] = f"{period} {images['glance_caption']}"
            images["shown_in_full"] = None
        else:
            images = _glance(measurement, None, compares, {} if log else limits)
        images["compared"] = []
        if measurement.settings.outcome.several:
            images["compared"] = [drawing.image(shares_plot(measurement))]
        elif images["shown_in_full"] != "rate":
            images["compared"] = [drawing.image(measurement_plot(measurement))]
        images["periods"] = log and drawing.image(periods_plot(log, limits, statuses))
        images["calibration"] = _calibration_image(measurement)
    return images


def _glance(
    after: MeasurementFigures,
    before: MeasurementFigures | None,
    compares: Sequence[str],
    limits: Mapping[str, float],
) -> dict[str, Any]:
    """Returns the first screen's plot: of the rates that the first limit is about."""
    is_ratio = next(iter(limits), None) in RATIO_LIMITS
    names = [name for name in compares if name != "distribution"]
    if is_ratio or not names or not after.evidence.has_gaps(names):
        names = ["rate"]
    candidates = after.evidence.compared(names)
    new = max(candidates, key=lambda each: -(each.ratio or 0) if is_ratio else each.gap)
    assert isinstance(new, Rates)
    old = None if before is None else before.evidence.compared(names)[candidates.index(new)]
    applicable = {
        name: limit
        for name, limit in limits.items()
        if new.name in (("rate",) if name in RATIO_LIMITS else compares)
    }
    title = rates_title(new, is_audit=before is not None)
    figure = rates_plot(after, new, title, old, applicable, at_a_glance=True)
    caption = ""
    if any(line.get_color() == drawing.ALARM for line in figure.axes[0].lines):
        against = "reference" if new.chosen is not None else "best-off group"
        caption = (
            f"The shaded side is past a limit, going by the {against}'s figure. That is uncertain "
            "too, which the verdict allows for."
        )
    return {
        "glance": drawing.image(figure),
        "glance_caption": caption,
        "shown_in_full": new.name if len(after.groups) <= MOST_AT_A_GLANCE else None,
    }


def _calibration_image(measurement: MeasurementFigures) -> str | None:
    figure = calibration_plot(measurement)
    return None if figure is None else drawing.image(figure)
