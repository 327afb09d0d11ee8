"""Fills a template in. Every value is escaped, and every plot becomes an image."""

import base64
import datetime
from typing import Any

import jinja2
from matplotlib.figure import Figure

from rto_tf.core.printout import group_label, reading_order
from rto_tf.core.review.measurement import Measurement, attribute_of
from rto_tf.report import drawing, figures
from rto_tf.report.cover import Cover
from rto_tf.version import VERSION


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
        rate_gap=units.gap,
        rate_bound=units.bound,
        compared=gap_units.rate,
        gap=gap_units.gap,
        bound=gap_units.bound,
        ratio=figures.ratio,
        share=figures.share,
        count=figures.count,
        number=figures.number,
    )
    environment.globals.update(
        cover=cover,
        measured=measured,
        regression=units.regression,
        is_low=measured.terms.scale.favourable == "low",
        rate_word="mean" if units.regression else "rate",
        confidence=f"{measured.confidence * 100:g}%",
        today=datetime.date.today(),
        version=VERSION,
        **values,
    )
    return environment.get_template(template).render()


def image(figure: Figure) -> str:
    """Returns a data URL. As an image, nothing in a plot can act on the page."""
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.svg(figure)).decode()
