"""`RTOLayer.adapt` beside holisticai's SGD, and how near each comes to the exact rates."""

from collections.abc import Iterator

import numpy as np

import rto_tf
from benchmarks import tools
from benchmarks.measure import best, duration, made_up_rows, once, rates, table, times


def tables(scale: float) -> Iterator[str]:
    count, lines = round(10**6 * scale), []
    for groups in (10, 100):
        rows = made_up_rows(count, groups)
        columns = rows.scores, rows.groups
        layer = rto_tf.RTOLayer()
        first = once(layer.adapt, *columns, verbose=False)[0]
        seconds = best(layer.adapt, *columns, verbose=False)[0]
        peer_seconds, peer = best(tools.holisticai, rows)
        # Each is held to the exact answer for its own ρ.
        errors = [
            abs(rates(found(*columns) - tools.ours(rows, rho=rho)(*columns), rows.groups)).max()
            for found, rho in ((layer.to_policy().predict, "optimal"), (peer, np.mean(rows.scores)))
        ]
        lines.append(
            [
                groups,
                *(duration(seconds), f"{errors[0]:.0e}", duration(first - seconds)),
                *(duration(peer_seconds), f"{errors[1]:.0e}", times(peer_seconds / seconds)),
            ]
        )
    header = ["Groups", "`adapt`", "Rate error", "Tracing and compiling", "holisticai"]
    yield table(f"SGD, {count:,} rows", [*header, "Rate error", "Lead"], lines)
