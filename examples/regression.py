"""Equal mean predictions: weekly hours of work by sex, on UCI Adult (Becker and Kohavi, 1996).

python -m examples.regression [--data DIR]
"""

import argparse
from pathlib import Path

import keras
import numpy as np

import rto_tf
from examples import adult_data, adult_model

TARGET = "hours_per_week"
# Sex is no input of the base model. The appended model takes it for the layer alone.
INPUTS = ("workclass", "marital_status", "occupation", "relationship", "age", "education_num")


def main(data: Path | None) -> None:
    """Brings the groups' mean predictions within half an hour of each other."""
    keras.utils.set_random_seed(0)
    rows, test = adult_data.load(data)
    held_out = np.random.default_rng(0).random(len(rows[TARGET])) < 0.4
    train = adult_data.take(rows, ~held_out)
    fit = adult_data.take(rows, held_out)
    model = adult_model.train(train, INPUTS, TARGET, regression=True)

    layer = rto_tf.RTOLayer(score_type="regression", epsilon=0.5, output_range=(1, 99))
    layer.adapt(model(adult_model.features(fit, INPUTS)), {"sex": fit["sex"]}, verbose=False)
    print(f"{layer.to_policy()}\n")

    fair = rto_tf.append_to_model(model, layer)
    outputs = fair({**adult_model.features(test, INPUTS), "sex": test["sex"]})
    before = outputs["score"][0, 0]
    after = outputs["rto_prediction"][0, 0]
    print(f"First test row: {before:.1f} hours becomes {after:.1f}\n")
    print(
        rto_tf.audit(layer.to_policy(), outputs["score"], test["sex"], test[TARGET], held_out=True)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with adult.data and adult.test")
    main(**vars(parser.parse_args()))
