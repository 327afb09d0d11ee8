"""From a biased Keras model to a fair SavedModel, on UCI Adult (Becker and Kohavi, 1996).

python -m examples.demo [--data DIR] [--out DIR]
"""

import argparse
import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

import rto_tf
from examples import adult_data, adult_model

INPUTS = adult_model.CATEGORIES + adult_model.NUMBERS


def main(data: Path | None, out: Path) -> None:
    """Trains, fits the thresholds, exports, and measures the export."""
    keras.utils.set_random_seed(0)
    rows, test = adult_data.load(data)
    # The thresholds must be fitted on rows that the base model has not seen.
    held_out = np.random.default_rng(0).random(len(rows["label"])) < 0.4
    train = adult_data.take(rows, ~held_out)
    fit = adult_data.take(rows, held_out)

    print(f"Training the base model on {len(train['label']):,} rows")
    model = adult_model.train(train, INPUTS, "label")

    print(f"Fitting the thresholds by SGD on {len(fit['label']):,} other rows")
    layer = rto_tf.RTOLayer(epsilon=0.0)
    fair = rto_tf.append_to_model(model, layer, group_features=["sex"], key_feature="id")
    history: list[dict] = []
    record = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: history.append(dict(layer.to_policy().thresholds))
    )
    fair.compile()
    fair.fit(
        adult_model.features(fit, INPUTS), batch_size=256, epochs=10, callbacks=[record], verbose=2
    )
    print(f"\n{layer.to_policy()}\n")

    for name in ("base", "fair"):
        if (out / name / "saved_model.pb").exists():
            shutil.rmtree(out / name)
    model.export(out / "base", verbose=False)
    fair.export(out / "fair", input_signature=[fair.input])  # `id` is text.
    draw_thresholds(history, out / "thresholds.png")

    serve = tf.saved_model.load(out / "fair").signatures["serving_default"]
    ids = tf.constant([f"person-{row}" for row in range(len(test["label"]))])
    served = serve(**adult_model.features(test, INPUTS), id=ids)
    before = served["score"].numpy()[:, 0] > 0.5
    after = served["rto_decision"].numpy()[:, 0]
    print_comparison(test, before, after)
    print(f"\nWrote {out / 'fair'}, {out / 'base'} and {out / 'thresholds.png'}")


def print_comparison(test: adult_data.Columns, before: np.ndarray, after: np.ndarray) -> None:
    """Prints each group's rate, the gap and the accuracy of two sets of decisions."""
    decisions = np.stack([before, after], axis=1)
    rates = {sex: decisions[test["sex"] == sex].mean(axis=0) for sex in np.unique(test["sex"])}
    figures = {f"rate, {sex}": rate for sex, rate in rates.items()}
    figures["gap"] = np.ptp(list(rates.values()), axis=0)
    figures["accuracy"] = (decisions == test["label"][:, None]).mean(axis=0)
    print(f"Decisions of the reloaded export on {len(before):,} test rows")
    print(f"{'':14}before   after")
    for name, (old, new) in figures.items():
        print(f"{name:14}{old:6.4f}  {new:6.4f}")


def draw_thresholds(history: list[dict], file: Path) -> None:
    """Plots each group's threshold, from 0 at the start, against the epochs."""
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    for group, marker in zip(history[0], ["o", "s"], strict=True):
        axes.plot([0.0, *(thresholds[group] for thresholds in history)], marker=marker, label=group)
    axes.set(xlabel="epoch", ylabel="threshold, λ − μ", title="Thresholds during SGD")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()
    figure.savefig(file, dpi=150)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with adult.data and adult.test")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("out/demo"),
        help="where to write; base/ and fair/ in it are replaced",
    )
    try:
        main(**vars(parser.parse_args()))
    except ValueError as error:
        sys.exit(f"Error: {error}")
