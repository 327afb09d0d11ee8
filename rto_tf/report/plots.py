"""The plots of the groups' rates and distributions, of a log's periods, and of a frontier."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure

from rto_tf.data.sample import FEW_ROWS
from rto_tf.report import drawing
from rto_tf.report.figures import Words, hides_totals, is_tiny, shown
from rto_tf.review.audit_result import Audit
from rto_tf.review.frontier_result import Frontier
from rto_tf.review.limits import FEWEST_SHOWN
from rto_tf.review.measurement import Measurement
from rto_tf.review.periods import Log
from rto_tf.review.verdict import Limit
from rto_tf.stats.comparison import Comparison, Rates
from rto_tf.stats.gaps import LEVELS, Distances

# Neighbours differ in their dashes as well as in their colour.
_STYLES = [
    {"color": (drawing.ACCENT, drawing.GREY)[k % 2], "linestyle": ("-", "--", ":")[k % 3]}
    for k in range(6)
]
_MOST_LINES = 200
_COSTS = {
    "accuracy": "Accuracy",
    "error": "Mean squared error",
    "error_increase": "Rise in mean squared error",
}


def compared_plot(audit: Audit, compared: int = 0) -> Figure:
    """Draws, before and after, one of the things that the policy's criterion compares."""
    old, new = audit.evidence.compared_before[compared], audit.evidence.compared[compared]
    if isinstance(old, Distances) and isinstance(new, Distances):
        return _distributions_plot(audit, old, new)
    title = Words.of(audit.policy.options).rate if new.name == "rate" else new.title
    return _rates_plot(audit.after, new, title.capitalize(), old)


def measurement_plot(found: Measurement) -> Figure:
    """Draws each group's rate, beside that of all rows."""
    return _rates_plot(found, found.comparisons["rate"], found.settings.rate_word.capitalize())


def _rates_plot(
    found: Measurement, new: Comparison, title: str, old: Comparison | None = None
) -> Figure:
    """Draws a row for each group, from the lowest rate to the highest, with its interval."""
    assert isinstance(new, Rates)
    # Groups that are compared with each other stand together.
    order, groups = np.lexsort(((old or new).typical, new.strata)), list(found.groups)
    order = order[np.isin(order, shown(found))]
    places, named = np.arange(1, len(order) + 1), len(order) <= drawing.MOST_NAMES
    figure = drawing.new_figure(1.1 + 0.21 * max(len(order), 4) if named else 4.5)
    axes, many = figure.subplots(), len(order) > drawing.MOST_VECTORS
    if old:
        style = {**drawing.BEFORE, "markersize": 8 if named else 4}
        axes.plot(old.typical[order], places, label="Before", rasterized=many, **style)
    style = {**drawing.AFTER, "markersize": 5 if named else 2.5}
    axes.plot(new.values[order], places, label="After" if old else title, rasterized=many, **style)
    low, high = (ends[order] for ends in new.interval)
    if np.isfinite(low).any():
        label = f"{found.confidence * 100:g}% interval" + ", after" * bool(old)
        colour = drawing.ACCENT if named else drawing.LIGHT
        axes.hlines(places, low, high, color=colour, label=label, zorder=1.5, rasterized=many)
    if not old and not hides_totals(found):
        axes.axvline(found.rate or 0, color=drawing.GREY, linestyle="--", label="All rows")
    axes.set(ylim=(0.3, len(order) + 0.7), xlabel=title)
    if named:
        names = [drawing.name(g) + " (left out)" * found.groups[g].left_out for g in groups]
        few = [f" ({size:.0f} rows)" * bool(size.round() < FEW_ROWS) for size in new.sizes]
        axes.set_yticks(places, [names[k] + few[k] for k in order])
        axes.tick_params(axis="y", length=0)
    else:
        axes.set_ylabel(f"The {len(order):,} groups")
    if found.settings.outcome.decides:
        axes.set_xlim(-0.01 * axes.get_xlim()[1], None)
        drawing.in_percent(axes.xaxis)
    axes.grid()
    drawing.add_legend(figure)
    return figure


def _distributions_plot(audit: Audit, old: Distances, new: Distances) -> Figure:
    """Draws a line for each group. Where there are many, only the two farthest apart are named."""
    groups = list(audit.groups)
    rule = audit.policy.rule_for(groups)
    drawn = shown(audit.after)
    named = drawn if len(drawn) <= len(_STYLES) else [k for k in new.pair if k in drawn]
    figure = drawing.new_figure(3.1)
    before, after, moved = figure.subplots(1, 3, sharex=True)
    for k in [*(k for k in drawn[:_MOST_LINES] if k not in named), *named]:
        style: dict[str, Any] = {"color": drawing.LIGHT, "linewidth": 0.6}
        if k in named:
            style = {**_STYLES[named.index(k)], "label": drawing.name(groups[k], 20)}
        # A quantile is somebody's own score, so each point is the mean of those of several rows.
        width = max(FEWEST_SHOWN, math.ceil(len(LEVELS) * FEWEST_SHOWN / np.fmax(old.sizes[k], 6)))
        scores, values, levels = (
            np.convolve(each, np.ones(width) / width, "valid")
            for each in (old.quantiles[k], new.quantiles[k], LEVELS)
        )
        before.plot(scores, levels, **style)
        after.plot(values, levels, **style)
        moved.plot(scores, rule.predict(scores, np.full(len(scores), k)) - scores, **style)
    for axes, title in ((before, "Share at or below, before"), (after, "Share at or below, after")):
        axes.set(title=title, ylim=(0, 1), xlabel="Prediction")
        drawing.in_percent(axes.yaxis)
    moved.axhline(0, color=drawing.INK, linewidth=0.6)
    moved.set(title="Change to a prediction", xlabel="Prediction, before")
    for axes in (before, after, moved):
        axes.locator_params(nbins=4)
    drawing.add_legend(figure)
    return figure


def periods_plot(log: Log, limits: Mapping[str, Limit]) -> Figure:
    """Draws a point for each period, with a line from it to its bound, and any limit."""
    decides = log.whole.settings.outcome.decides
    found = [each.found for each in log.periods]
    figures = [log.figures_of(None if each is None or is_tiny(each) else each) for each in found]
    panels = [("gap", "max_gap", log.gap_title.capitalize() + ", in percentage points" * decides)]
    panels += [("ratio", "min_ratio", "Impact ratio")] * (
        decides and not log.whole.settings.outcome.unordered
    )
    starts = date2num([period.start for period in log.periods])
    is_full = np.array([period.full for period in log.periods])
    figure = drawing.new_figure(0.6 + 2 * len(panels))
    rows = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for axes, (name, limit, title) in zip(rows, panels, strict=True):
        values, bounds = (
            np.array([own[each] for own in figures], dtype=float)
            for each in (name, f"{name}_bound")
        )
        label = f"As far as the {log.whole.confidence * 100:g}% bound"
        axes.vlines(starts, values, bounds, color=drawing.LIGHT, linewidth=3, label=label)
        axes.plot(starts[is_full], values[is_full], label=f"A full {log.every}", **drawing.AFTER)
        if not is_full.all():
            axes.plot(starts[~is_full], values[~is_full], label="Not full", **drawing.BEFORE)
        if limit in limits and (line := limits[limit].limit) is not None:
            axes.axhline(line, color=drawing.INK, linestyle="--", linewidth=1, label="Limit")
        axes.set(title=title, ylim=(0, 1.05 if name == "ratio" else None))
        axes.grid(axis="y")
    if decides:
        drawing.in_percent(rows[0].yaxis, "")
    locator = AutoDateLocator(minticks=3, maxticks=10)
    rows[-1].xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    drawing.add_legend(figure)
    return figure


def frontier_plot(frontier: Frontier, audit: Audit) -> Figure:
    """Draws the cost, where there are labels, beside the gap."""
    options = audit.policy.options
    known = [name for name in _COSTS if getattr(frontier.points[0], name) is not None]
    titles = {name: _COSTS[name] for name in known[:1]}
    titles["gap"] = "Gap, in percentage points" if options.gap_is_a_share else "Gap"
    figure = drawing.new_figure(3.1)
    panels = figure.subplots(1, len(titles), squeeze=False)[0]
    for axes, (name, title) in zip(panels, titles.items(), strict=True):
        _panel(axes, frontier, audit, name)
        axes.set(title=title, xlabel="ε, the gap allowed")
        if options.gap_is_a_share if name == "gap" else options.outcome.decides:
            drawing.in_percent(axes.yaxis, "" if name == "gap" else "%")
    drawing.add_legend(figure)
    return figure


def _panel(axes: Axes, frontier: Frontier, audit: Audit, name: str) -> None:
    points, chosen = frontier.points, audit.policy.epsilon
    epsilons = [point.epsilon for point in points]
    values = [getattr(point, name) for point in points]
    axes.plot(epsilons, values, ".-", color=drawing.INK, linewidth=1, label="A fit at each ε")
    if getattr(points[0], f"{name}_band", None):
        low, high = np.array([getattr(point, f"{name}_band") for point in points]).T
        label = f"{frontier.confidence * 100:g}% band"
        axes.fill_between(epsilons, low, high, color=drawing.LIGHT, linewidth=0, label=label)
    before = getattr(frontier, f"{name}_before", 0.0)
    axes.axhline(before, color=drawing.GREY, linestyle="--", linewidth=1, label="Base model")
    axes.axvline(chosen, color=drawing.ACCENT, linestyle=":", label=f"Chosen ε = {chosen:g}")
    if (audited := getattr(audit, name)) is not None:
        axes.plot(chosen, audited, label="This audit", **{**drawing.AFTER, "markersize": 7})
    if name == "gap":
        # Where the audit counts people, buckets of a long file would give too tight a bound.
        if frontier.held_out and not audit.approximate:
            bounds = np.array([point.gap_bound for point in points], dtype=float)
            axes.plot(epsilons, bounds, color=drawing.INK, linestyle="-.", label="Upper bound")
        axes.set_ylim(bottom=-0.03 * axes.get_ylim()[1])
    axes.locator_params(nbins=6)
    axes.grid(axis="y")
