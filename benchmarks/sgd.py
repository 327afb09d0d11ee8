"""`RTOLayer.adapt` beside holisticai's SGD, and `fit` on a model that is slow to run."""

from collections.abc import Iterator

import keras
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
    yield behind_a_network(round(20_000 * scale))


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
    seconds = {"The base model's `predict`": once(model.predict, pixels, **settings)[0]}
    for epochs in (1, 10):
        fair = rto_tf.append_to_model(model, rto_tf.RTOLayer(), ["group"])
        rows = {"image": pixels, "group": groups}
        seconds[f"`fit`, `epochs={epochs}`"] = once(fair.fit, rows, epochs=epochs, **settings)[0]
    base = next(iter(seconds.values()))
    lines = [[name, duration(s), times(s / base)] for name, s in seconds.items()]
    return table(f"A convolutional model, {count:,} images", ["Call", "Time", "Ratio"], lines)
