"""The report: one HTML page that needs no network."""

import base64
import html
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from rto_tf import __version__
from rto_tf.core import files
from rto_tf.core.measuring.rates import Rates
from rto_tf.core.messages import InputError
from rto_tf.core.options import OPTION_NAMES, option_values
from rto_tf.core.printout import group_label, reading_order
from rto_tf.core.review.audit_result import Audit
from rto_tf.core.review.frontier_result import Frontier
from rto_tf.report import drawing, figures
from rto_tf.report.distributions_plot import distributions_plot
from rto_tf.report.frontier_plot import frontier_plot
from rto_tf.report.rates_plot import rates_plot
from rto_tf.report.scores_plot import MOST_PANELS, scores_plot
from rto_tf.report.words import Words


class Report:
    """An audit as a page for a reviewer. A notebook displays it.

    Args:
        audit: From `rto_tf.audit` or `rto_tf.audit_sketch`.
        frontier: From `rto_tf.frontier`, to show what other values of ε would cost.

    Attributes:
        html: The whole page, with its plots and styles inside it.
    """

    def __init__(self, audit: Audit, frontier: Frontier | None = None) -> None:
        if not isinstance(audit, Audit):
            raise InputError(
                "`audit` must be the result of rto_tf.audit; got {audit!r}.", audit=audit
            )
        if frontier is not None:
            _check_frontier(frontier, audit)
        self.html: str = _render(audit, frontier)

    def save(self, path: files.PathLike) -> None:
        """Writes the page. If that fails, what was at `path` is still there."""
        files.write_bytes(path, self.html.encode())

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        return (
            '<iframe title="Fairness report" sandbox '
            f'style="width:100%;height:50em;border:0" srcdoc="{html.escape(self.html)}"></iframe>'
        )


def _check_frontier(frontier: Any, audit: Audit) -> None:
    if not isinstance(frontier, Frontier):
        raise InputError(
            "`frontier` must be the result of rto_tf.frontier; got {frontier!r}.", frontier=frontier
        )
    for name in (n for n in OPTION_NAMES if n not in ("epsilon", "unknown_group", "decision_seed")):
        theirs, ours = (getattr(p, name) for p in (frontier.points[0].policy, audit.policy))
        if theirs != ours:
            raise InputError(
                "`frontier` has {name}={theirs!r}, but the audited policy has {ours!r}, so the "
                "policy is not on it. Give rto_tf.frontier the options of the fit.",
                name=name,
                theirs=theirs,
                ours=ours,
            )


def _render(audit: Audit, frontier: Frontier | None) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rto_tf.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    units, gap_units = figures.Units.of_rates(audit), figures.Units.of_gaps(audit)
    environment.filters.update(
        label=group_label,
        rate=units.rate,
        compared=gap_units.rate,
        gap=gap_units.gap,
        bound=gap_units.bound,
        share=figures.share,
        count=figures.count,
        number=figures.number,
    )
    policy = audit.policy
    rule = policy.rule_for(list(audit.groups))
    with drawing.style():
        plots = {
            "compared": [
                _image(
                    rates_plot(audit, k) if isinstance(each, Rates) else distributions_plot(audit)
                )
                for k, each in enumerate(audit.evidence.compared)
            ],
            "scores": _image(scores_plot(audit)),
            "frontier": frontier and _image(frontier_plot(frontier, audit)),
        }
    return environment.get_template("page.html.jinja").render(
        audit=audit,
        policy=policy,
        frontier=frontier,
        groups=sorted(audit.groups.items(), key=lambda item: reading_order(item[0])),
        plots=plots,
        regression=units.regression,
        in_points=not gap_units.regression,
        fairness=policy.options.fairness,
        words=Words.of(policy.options),
        error_rates=_error_rates(audit),
        facts=figures.Facts.of(audit),
        panels=len(audit.groups) <= MOST_PANELS,
        rules={group: rule.in_words(k) for k, group in enumerate(audit.groups)},
        cutoff=float(rule.scale.score_at(np.array(rule.scale.cutoff))),
        caption=rule.caption,
        options={
            name: value
            for name, value in option_values(policy.options).items()
            if value is not None and value is not False
        },
        version=__version__,
    )


def _error_rates(audit: Audit) -> dict[str, dict[Any, Any]]:
    """Returns each group's figures for each error rate that the policy's criterion compares."""
    pairs = zip(audit.evidence.compared_before, audit.evidence.compared, strict=True)
    return {
        after.name: dict(zip(audit.groups, figures.error_rate_rows(before, after), strict=True))
        for before, after in pairs
        if isinstance(before, Rates) and isinstance(after, Rates) and after.name != "rate"
    }


def _image(figure: Figure) -> str:
    """Returns a data URL. As an image, nothing in a plot can act on the page."""
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.svg(figure)).decode()
