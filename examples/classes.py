"""A softmax over hours of work, with equal shares by sex, on UCI Adult (Becker and Kohavi, 1996).

python -m examples.classes [--data DIR] [--out DIR]
"""

import argparse
import time
from pathlib import Path

import keras
import numpy as np

import rto_tf
from examples import adult_data, adult_model

NAMES = ("under 40", "40", "over 40")
INPUTS = ("workclass", "marital_status", "occupation", "relationship", "age", "education_num")


def main(data: Path | None, out: Path) -> None:
    """Brings the groups' shares of each class within 2 points of each other."""
    keras.utils.set_random_seed(0)
    rows, test = adult_data.load(data)
    for part in (rows, test):
        part["class"] = np.digitize(part["hours_per_week"], [40, 41])
    held_out = np.random.default_rng(0).random(len(rows["class"])) < 0.4
    train = adult_data.take(rows, ~held_out)
    fit = adult_data.take(rows, held_out)
    model = adult_model.train(train, INPUTS, "class", classes=len(NAMES))

    layer = rto_tf.RTOLayer(score_type="multiclass", outcome_names=NAMES, epsilon=0.02)
    layer.adapt(model(adult_model.features(fit, INPUTS)), {"sex": fit["sex"]}, verbose=False)
    fair = rto_tf.append_to_model(model, layer, key_feature="id")
    fair.export(out / str(int(time.time())), input_signature=[fair.input])  # `id` is text.

    scores = model(adult_model.features(test, INPUTS))
    audit = rto_tf.audit(layer.to_policy(), scores, test["sex"], test["class"], held_out=True)
    print(audit, audit.check(max_gap=0.07), sep="\n\n")
    rto_tf.Report(audit, title="Hours of work", max_gap=0.07).save(out / "report.html")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with adult.data and adult.test")
    parser.add_argument("--out", type=Path, default=Path("out/classes"), help="where to write")
    main(**vars(parser.parse_args()))
