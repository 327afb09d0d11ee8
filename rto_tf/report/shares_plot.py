"""Each group's share of each tier or class."""

import numpy as np
from matplotlib.figure import Figure

from rto_tf.data.display import reading_order
from rto_tf.report import drawing
from rto_tf.report.figures import shown
from rto_tf.review.measurement import Measurement
from rto_tf.review.wording import shown_outcomes

_MOST_PANELS = 5


def shares_plot(found: Measurement, before: Measurement | None = None) -> Figure:
    """Draws a panel for each outcome, or for those with the largest gaps, and a row per group."""
    every = list(found.groups)
    groups = sorted((every[k] for k in shown(found)), key=reading_order)
    places, named = np.arange(len(groups)), len(groups) <= drawing.MOST_NAMES
    outcomes = shown_outcomes(found, _MOST_PANELS, before)
    figure = drawing.new_figure(1.3 + 0.21 * max(len(groups), 4) if named else 4.5)
    panels = figure.subplots(1, len(outcomes), sharex=True, sharey=True)
    many, size = len(groups) > drawing.MOST_VECTORS, 1 if named else 0.5
    for axes, c in zip(panels, outcomes, strict=True):
        if before:
            rates = [before.classes[c].groups[group].rate for group in groups]
            style = {**drawing.BEFORE, "markersize": 8 * size}
            axes.plot(rates, places, label="Before", rasterized=many, **style)
        own = [found.classes[c].groups[group] for group in groups]
        style = {**drawing.AFTER, "markersize": 5 * size, "label": "After" if before else "Share"}
        axes.plot([each.rate for each in own], places, rasterized=many, **style)
        low, high = np.array([each.interval or (np.nan, np.nan) for each in own]).T
        label = f"{found.confidence * 100:g}% interval" + ", after" * bool(before)
        colour = drawing.ACCENT if named else drawing.LIGHT
        axes.hlines(places, low, high, color=colour, label=label, zorder=1.5, rasterized=many)
        axes.set_title(drawing.name(found.settings.outcome.title(c), 72 // len(outcomes)))
        axes.tick_params(axis="y", length=0)
        axes.grid()
    first = panels[0]
    first.set(xlim=(-0.02 * first.get_xlim()[1], None), ylim=(len(groups) - 0.3, -0.7))
    first.locator_params(axis="x", nbins=3 if len(outcomes) > 3 else 4)
    drawing.in_percent(first.xaxis)
    if named:
        first.set_yticks(places, list(map(drawing.name, groups)))
    else:
        first.set_ylabel(f"The {len(groups):,} groups")
    figure.supxlabel("Share of the group", fontsize=9)
    drawing.add_legend(figure)
    return figure
