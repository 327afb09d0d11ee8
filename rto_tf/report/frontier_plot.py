"""The cost and the gap for a range of ε, with the audited policy marked."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rto_tf.core.review.audit_result import Audit
from rto_tf.core.review.frontier_result import Frontier
from rto_tf.report import drawing

_COSTS = {
    "accuracy": "Accuracy",
    "error": "Mean squared error",
    "error_increase": "Rise in mean squared error",
}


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
        if options.gap_is_a_share if name == "gap" else options.scale.decides:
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
        axes.set_ylim(bottom=-0.03 * axes.get_ylim()[1])
    axes.locator_params(nbins=6)
    axes.grid(axis="y")
