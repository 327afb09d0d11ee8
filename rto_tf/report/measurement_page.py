"""The page for a measurement, or for a log that was measured period by period."""

from rto_tf.core.data.sample import FEW_ROWS
from rto_tf.core.review.measurement import Measurement
from rto_tf.core.review.periods import Log
from rto_tf.report import drawing, figures
from rto_tf.report.cover import Cover
from rto_tf.report.measurement_plot import measurement_plot, periods_plot
from rto_tf.report.rendering import image, render


def measurement_page(result: Measurement | Log, cover: Cover) -> str:
    """Returns the whole page."""
    log, found = (result, result.whole) if isinstance(result, Log) else (None, result)
    with drawing.style():
        plots = {
            "rates": found.groups and image(measurement_plot(found)),
            "periods": log and image(periods_plot(log, cover.verdicts)),
        }
    units = figures.Units.of_rates(found)
    return render(
        "measurement.html.jinja",
        cover,
        found,
        units,
        units,
        kind="Differences between groups",
        notes=cover.metadata,
        log=log,
        plots=plots,
        small=[g for g, own in found.groups.items() if round(own.effective_rows or 0) < FEW_ROWS],
    )
