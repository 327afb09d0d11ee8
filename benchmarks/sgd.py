"""`RTOLayer.adapt` beside holisticai's SGD, and `fit` on a model that is slow to run."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

import rto_tf
from benchmarks import tools
from benchmarks.measure import best, duration, made_up_rows, once, rates, table, times


def tables(scale: float) -> Iterator[str]:
    count = round(10**6 * scale)
    lines = []
    for groups in (10, 100):
        rows = made_up_rows(count, groups)
        columns = rows.scores, rows.groups
        layer = rto_tf.RTOLayer()
        first = once(layer.adapt, *columns, verbose=False)[0]
        seconds = best(layer.adapt, *columns, verbose=False)[0]
        peer_seconds, peer = best(tools.holisticai, rows)
        # Each is held to the exact answer for its own ρ.
        errors = [
            rate_error(layer.to_policy().predict, rows, "preserve"),
            rate_error(peer, rows, np.mean(rows.scores)),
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
    yield behind_a_network(round(20_000 * scale))


def rate_error(predict: Callable[..., Any], rows: Any, rho: Any) -> float:
    """Returns the most that a group's rate differs from the exact solver's."""
    exact = tools.ours(rows, rho=rho)
    difference = predict(rows.scores, rows.groups) - exact(rows.scores, rows.groups)
    return abs(rates(difference, rows.groups)).max()


def behind_a_network(count: int) -> str:
    keras.utils.set_random_seed(0)
    images = keras.Input((32, 32, 3), name="image")
    hidden = images
    for filters in (32, 64, 64):
        hidden = keras.layers.Conv2D(filters, 3, activation="relu")(hidden)
    hidden = keras.layers.GlobalAveragePooling2D()(hidden)
    model = keras.Model(images, keras.layers.Dense(1, "sigmoid")(hidden))
    random = np.random.default_rng(0)
    groups = random.integers(2, size=count)
    pixels = random.normal(groups[:, None, None, None] / 50, 1, (count, 32, 32, 3)).astype("f")
    settings = {"batch_size": 256, "verbose": 0}
    model.predict(pixels[:512], **settings)
    timings = {"The base model's `predict`": clocked(model.predict, pixels, **settings)}
    for epochs in (1, 10):
        fair = rto_tf.append_to_model(model, rto_tf.RTOLayer(), ["group"])
        rows = {"image": pixels, "group": groups}
        timings[f"`fit`, `epochs={epochs}`"] = clocked(fair.fit, rows, epochs=epochs, **settings)
    base = next(iter(timings.values()))[1]
    lines = [[name, *map(duration, both), times(both[1] / base)] for name, both in timings.items()]
    header = ["Call", "Time", "Processor time", "Ratio of processor time"]
    return table(f"A convolutional model, {count:,} images", header, lines)


def clocked(function: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[float, float]:
    """Returns a call's seconds, and its processor seconds: the cores that TensorFlow uses vary."""
    start = time.process_time()
    return once(function, *args, **kwargs)[0], time.process_time() - start
