"""An ordinary Keras model on Adult's raw columns. It knows nothing of fairness."""

import keras
import numpy as np
import tensorflow as tf

from examples.adult_data import Columns

CATEGORIES = ("workclass", "marital_status", "occupation", "relationship", "race", "sex")
NUMBERS = ("age", "education_num", "capital_gain", "capital_loss", "hours_per_week")
BATCH_SIZE = 128
EPOCHS = 10


def features(columns: Columns, names: tuple[str, ...]) -> dict[str, tf.Tensor]:
    """Returns these columns as tensors of shape (n, 1)."""
    return {
        name: tf.constant(columns[name][:, None].astype("float32" if name in NUMBERS else object))
        for name in names
    }


def train(
    columns: Columns,
    names: tuple[str, ...],
    target: str,
    *,
    regression: bool = False,
    classes: int = 1,
) -> keras.Model:
    """Returns a small network, trained to predict `target` from the columns in `names`."""
    inputs = {}
    encoded = []
    for name in names:
        inputs[name] = keras.Input(
            (1,), dtype="float32" if name in NUMBERS else "string", name=name
        )
        values = columns[name]
        if name in NUMBERS:
            encoder = keras.layers.Normalization(
                axis=None, mean=values.mean(), variance=values.var()
            )
        else:
            vocabulary = np.unique(values).tolist()
            encoder = keras.layers.StringLookup(vocabulary=vocabulary, output_mode="one_hot")
        encoded.append(encoder(inputs[name]))
    hidden = keras.layers.Concatenate()(encoded)
    for units in (64, 32):
        hidden = keras.layers.Dense(units, activation="relu")(hidden)
    if regression:
        activation = None
        loss = "mse"
    elif classes > 1:
        activation = "softmax"
        loss = "sparse_categorical_crossentropy"
    else:
        activation = "sigmoid"
        loss = "binary_crossentropy"
    model = keras.Model(inputs, keras.layers.Dense(classes, activation)(hidden))
    labels = columns[target].astype("float32")
    # With a constant rate, the noise of the last few batches would shift all the scores.
    rate = keras.optimizers.schedules.CosineDecay(0.003, EPOCHS * len(labels) // BATCH_SIZE)
    # A step of so small a network is quicker than the Python around it.
    model.compile(keras.optimizers.Adam(rate), loss, steps_per_execution=16)
    model.fit(features(columns, names), labels, batch_size=BATCH_SIZE, epochs=EPOCHS, verbose=0)
    return model
