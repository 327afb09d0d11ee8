"""How often the label is 1 at each score, in each group."""

import math

import numpy as np
from matplotlib.figure import Figure

from rto_tf.data.display import reading_order
from rto_tf.report import drawing
from rto_tf.report.figures import shown
from rto_tf.review.measurement import Measurement
from rto_tf.stats.errors import Calibration


def calibration_plot(found: Measurement) -> Figure | None:
    """Draws a panel for each of the largest groups; None if none has enough labelled rows."""
    if (own := found.calibration) is None:
        return None
    groups, outcome = list(found.groups), found.settings.outcome
    largest = sorted(shown(found), key=lambda k: -np.nan_to_num(own.sizes[k]))[: drawing.MOST_NAMES]
    curves = {k: own.curve(k, found.confidence) for k in largest}
    drawn = [k for k in largest if len(curves[k][0])]
    if not drawn:
        return None
    drawn.sort(key=lambda k: reading_order(groups[k]))
    whole = Calibration(own.sums.sum(axis=1, keepdims=True), np.nansum(own.sizes, keepdims=True))
    all_x, (all_shares, *_) = whole.curve(0, found.confidence)
    are_chances = outcome.scale.logistic or outcome.scale.name == "probability"
    place = np.asarray if are_chances else outcome.scale.score_at

    columns = min(len(drawn), 3 if len(drawn) <= 9 else 5)
    rows = math.ceil(len(drawn) / columns)
    figure = drawing.new_figure(0.9 + rows * (2.1 if columns <= 3 else 1.15))
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    most = max(curves[k][0].max() for k in drawn)
    for axes, k in zip(panels, drawn, strict=False):
        x, (shares, low, high) = curves[k]
        if are_chances:
            axes.plot([0, most], [0, most], ":", color=drawing.INK, lw=0.8, label="Calibrated")
        axes.plot(place(all_x), all_shares, "--", color=drawing.GREY, lw=1, label="All groups")
        label = f"{found.confidence * 100:g}% interval"
        axes.vlines(place(x), low, high, color=drawing.ACCENT, lw=0.8, label=label)
        axes.plot(place(x), shares, label="The group", **{**drawing.AFTER, "markersize": 3})
        axes.set_title(drawing.name(groups[k], 100 // columns), fontsize=8)
    for k in range(len(drawn), len(panels)):
        panels[k].remove()
        panels[k - columns].tick_params(labelbottom=True)
    panels[0].locator_params(nbins=4)
    panels[0].set_ylim(bottom=0)
    drawing.in_percent(panels[0].yaxis)
    figure.supxlabel("Score, as a probability" if outcome.scale.logistic else "Score", fontsize=9)
    figure.supylabel("Share with the label 1", fontsize=9)
    drawing.add_legend(figure)
    return figure
