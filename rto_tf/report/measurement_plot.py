"""Each group's rate in a measurement, and the gap and the ratio from period to period."""

from collections.abc import Sequence

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure

from rto_tf.core.data.groups import strata_of
from rto_tf.core.review.limits import Verdict
from rto_tf.core.review.measurement import Measurement
from rto_tf.core.review.periods import Log
from rto_tf.report import drawing


def measurement_plot(found: Measurement) -> Figure:
    """Draws a row for each group, from the lowest rate to the highest, with its interval."""
    groups, own = list(found.groups), list(found.groups.values())
    rates = np.array([each.rate for each in own])
    order = np.lexsort((rates, strata_of(groups, found.group_features, found.terms.within)))
    low, high = np.array([own[k].interval or (np.nan, np.nan) for k in order]).T
    places, named = np.arange(1, len(groups) + 1), len(groups) <= drawing.MOST_NAMES
    figure = drawing.new_figure(1.1 + 0.21 * max(len(groups), 4) if named else 4.5)
    axes, many = figure.subplots(), len(groups) > drawing.MOST_VECTORS
    title = "Rate" if found.terms.scale.decides else "Mean"
    axes.plot(rates[order], places, label=title, rasterized=many, **drawing.AFTER)
    label = f"{found.confidence * 100:g}% interval"
    colour = drawing.ACCENT if named else drawing.LIGHT
    axes.hlines(places, low, high, color=colour, label=label, zorder=1.5, rasterized=many)
    axes.axvline(found.rate or 0, color=drawing.GREY, linestyle="--", linewidth=1, label="All rows")
    axes.set(ylim=(0.3, len(groups) + 0.7), xlabel=title)
    if named:
        names = (drawing.name(groups[k]) + " (left out)" * own[k].left_out for k in order)
        axes.set_yticks(places, list(names))
        axes.tick_params(axis="y", length=0)
    else:
        axes.set_ylabel(f"The {len(groups):,} groups")
    if found.terms.scale.decides:
        axes.set_xlim(-0.01 * rates.max(), None)
        drawing.in_percent(axes.xaxis)
    axes.grid()
    drawing.add_legend(figure)
    return figure


def periods_plot(log: Log, verdicts: Sequence[Verdict]) -> Figure:
    """Draws a point for each period, with a line from it to its bound, and any limit."""
    decides, limits = log.whole.terms.scale.decides, {v.name: v.limit for v in verdicts}
    panels = [("gap", "max_gap", "Gap, in percentage points" if decides else "Gap")]
    panels += [("ratio", "min_ratio", "Impact ratio")] * decides
    starts = date2num([period.start for period in log.periods])
    is_full = np.array([period.full for period in log.periods])
    figure = drawing.new_figure(0.6 + 2 * len(panels))
    rows = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for axes, (name, limit, title) in zip(rows, panels, strict=True):
        values, bounds = (
            np.array([getattr(period.found, each, None) for period in log.periods], dtype=float)
            for each in (name, f"{name}_bound")
        )
        label = f"As far as the {log.whole.confidence * 100:g}% bound"
        axes.vlines(starts, values, bounds, color=drawing.LIGHT, linewidth=3, label=label)
        axes.plot(starts[is_full], values[is_full], label=f"A full {log.every}", **drawing.AFTER)
        if not is_full.all():
            axes.plot(starts[~is_full], values[~is_full], label="Not full", **drawing.BEFORE)
        if (line := limits.get(limit)) is not None:
            axes.axhline(line, color=drawing.INK, linestyle="--", linewidth=1, label="Limit")
        axes.set(title=title, ylim=(0, 1.05 if name == "ratio" else None))
        axes.grid(axis="y")
    if decides:
        drawing.in_percent(rows[0].yaxis, "")
    locator = AutoDateLocator(minticks=3, maxticks=10)
    rows[-1].xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    drawing.add_legend(figure)
    return figure
