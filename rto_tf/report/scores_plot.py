"""Each group's scores, with the rule that it gets."""

import dataclasses
import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from rto_tf.policy.printout import listing_order
from rto_tf.report import drawing
from rto_tf.report.figures import Words, shown
from rto_tf.review.audit_result import Audit
from rto_tf.rules.rule import Rule

MOST_PANELS = 12
# Stops short of black, so that the marks on top stay visible in print.
_SHADES = LinearSegmentedColormap.from_list("shades", ["white", "#8d969f"])


def scores_plot(audit: Audit) -> Figure:
    """Draws a panel for each group, or a shaded row for each where there are too many."""
    drawn, groups = shown(audit.after), list(audit.groups.items())
    audit = dataclasses.replace(audit, groups=dict(groups[k] for k in drawn))
    # Most scores often sit in one bin; the root keeps the others, where the ramp is, in sight.
    heights = np.sqrt(audit.evidence.shares[drawn])
    heights /= heights.max(axis=1, keepdims=True)
    draw = _panels if len(audit.groups) <= MOST_PANELS else _rows
    figure = draw(audit, audit.policy.rule_for(list(audit.groups)), heights)
    drawing.add_legend(figure)
    return figure


def _panels(audit: Audit, rule: Rule, heights: np.ndarray) -> Figure:
    edges, count = audit.evidence.edges, len(audit.groups)
    columns = 3 if count == 3 or count > 4 else min(count, 2)
    rows, limits = math.ceil(count / columns), _limits(audit)
    figure = drawing.new_figure(0.8 + rows * (1.7 if rows == 1 else 1.25))
    groups = list(audit.groups)
    for place, k in enumerate(listing_order(groups, audit.policy.options)):
        group, found = groups[k], audit.groups[groups[k]]
        axes = figure.add_subplot(rows, columns, place + 1)
        axes.stairs(heights[k] * 0.9, edges, fill=True, color=drawing.LIGHT, label="Scores")
        axes.set_title(drawing.name(group, 84 // columns))
        axes.set(xlim=limits, ylim=(-0.03, 1.05), yticks=[])
        axes.locator_params(axis="x", nbins=5)
        if not rule.outcome.decides:
            axes.axvline(found.rate_before, color=drawing.INK, linestyle=":", label="Mean before")
            axes.axvline(found.rate, color=drawing.ACCENT, label="Mean after")
            axes.spines["left"].set_visible(False)
            continue
        ends = np.clip([bends[k] for bends in rule.bends()], edges[0], edges[-1])
        # A plain step has equal ends, so the points reach a little past both.
        reach = 1e-6 * np.ptp(edges)
        inner = np.linspace(ends[0] - reach, ends[1] + reach, 25).clip(edges[0], edges[-1])
        scores = np.union1d(edges, np.union1d(inner, ends))
        h = rule.predict(scores, np.full(len(scores), k))
        _cutoff(axes, rule)
        axes.plot(
            scores,
            h,
            color=drawing.ACCENT,
            linewidth=1.8,
            label=f"Chance of {Words.of(audit.policy.options).yes}, after",
        )
        axes.set_yticks([0, 1], ["0%", "100%"] if place % columns == 0 else ["", ""])
    figure.supxlabel(_units(audit), fontsize=9)
    return figure


def _rows(audit: Audit, rule: Rule, heights: np.ndarray) -> Figure:
    edges, count = audit.evidence.edges, len(audit.groups)
    # From the group that the rule lifts most to the one that it lowers most.
    lowered = [found.rate_before - found.rate for found in audit.groups.values()]
    order = np.argsort(rule.bends()[0] if rule.outcome.decides else lowered, kind="stable")
    places = np.arange(1, count + 1)
    named = count <= drawing.MOST_NAMES
    figure = drawing.new_figure(1.1 + 0.19 * count if named else 5.2)
    axes = figure.subplots()
    extent = (edges[0], edges[-1], 0.5, count + 0.5)
    axes.imshow(
        heights[order], _SHADES, aspect="auto", origin="lower", extent=extent, vmin=0, vmax=1,
        interpolation="nearest",
    )  # fmt: skip
    many: dict[str, Any] = {"rasterized": count > drawing.MOST_VECTORS}
    if not rule.outcome.decides:
        before, after = np.array([(g.rate_before, g.rate) for g in audit.groups.values()])[order].T
        size = {"markersize": 5 if named else 2.5, **many}
        axes.plot(before, places, label="Mean before", **{**drawing.BEFORE, **size})
        axes.plot(after, places, label="Mean after", **{**drawing.AFTER, **size})
    else:
        start, end = np.clip(rule.take(order).bends(), edges[0], edges[-1])
        _cutoff(axes, rule)
        steps = np.repeat(np.arange(count + 1) + 0.5, 2)[1:-1]
        axes.fill_betweenx(
            steps,
            np.repeat(start, 2),
            np.repeat(end, 2),
            color=drawing.ACCENT,
            linewidth=0.4,
            label="Ramp: {} to its left, {} to its right".format(*rule.outcome.answers),
            **many,
        )
    axes.set(xlim=_limits(audit), ylim=extent[2:], xlabel=_units(audit))
    if named:
        groups = list(audit.groups)
        axes.set_yticks(places, [drawing.name(groups[k]) for k in order])
    else:
        axes.set_ylabel(f"The {count:,} groups, from the lowest threshold to the highest")
    return figure


def _limits(audit: Audit) -> tuple[float, float]:
    """Returns the range of the scores, widened to take in a regression's new means."""
    low, high = audit.evidence.edges[[0, -1]]
    if audit.policy.options.outcome.decides:
        return low, high
    means, margin = [found.rate for found in audit.groups.values()], (high - low) / 50
    return min(low, min(means) - margin), max(high, max(means) + margin)


def _cutoff(axes: Axes, rule: Rule) -> None:
    score = rule.outcome.cutoff_score
    axes.axvline(score, color=drawing.INK, linestyle=":", linewidth=1.2, label="Cutoff, before")


def _units(audit: Audit) -> str:
    outcome = audit.policy.options.outcome
    return (
        f"The model's score ({outcome.scale.name})" if outcome.decides else "The model's prediction"
    )
