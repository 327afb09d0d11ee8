"""Runs a step once for all the replicas of a `tf.distribute` strategy."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def on_all_rows(step: Callable[[Any], Any], columns: Any) -> Any:
    """Returns `step(columns)`. Inside `Strategy.run`, the replicas' rows are joined first.

    A step is not linear in its rows, so replicas that each took their own would drift apart.
    """
    if not tf.distribute.has_strategy() or tf.distribute.in_cross_replica_context():
        return step(columns)

    def on_joined(strategy: tf.distribute.Strategy, by_replica: Any) -> Any:
        return step(
            tf.nest.map_structure(_joined, *strategy.experimental_local_results(by_replica))
        )

    return tf.distribute.get_replica_context().merge_call(on_joined, args=(columns,))


def _joined(*parts: Any) -> Any:
    return None if parts[0] is None else tf.concat(parts, 0)
