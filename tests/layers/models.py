"""Small base models, and the ways in which Keras can be fed."""

import itertools

import keras
import numpy as np
import tensorflow as tf

import rto_tf


def passing_through(name="x", width=1):
    """A model whose score is its input, to float32."""
    x = keras.Input((width,), name=name)
    return keras.Model(x, keras.layers.Identity()(x))


def fair_model(features=("g",), key=None, vocabulary=None, **options):
    layer = rto_tf.RTOLayer(vocabulary, **options)
    return rto_tf.append_to_model(passing_through(), layer, list(features), key)


def as_scores(values):
    """Returns values as the input of `passing_through`."""
    return np.asarray(values, np.float32)[:, None]


def batches(x, y=None, size=200):
    rows = next(iter(x.values())).shape[0]
    for start in range(0, rows, size):
        part = {name: column[start : start + size] for name, column in x.items()}
        yield (part,) if y is None else (part, y[start : start + size])


class Listed(keras.utils.PyDataset):
    def __init__(self, items):
        super().__init__()
        self.items = list(items)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


FEEDS = ("arrays", "dataset", "endless", "PyDataset", "generator", "endless generator")


def fed_as(feed, x, y, size, epochs):
    """Returns the arguments of `fit`. Each epoch of an endless feed is one pass over the rows."""
    listed = list(batches(x, y, size))
    if feed == "arrays":
        return {"x": x, "y": y, "batch_size": size, "epochs": epochs, "shuffle": False}
    if feed == "PyDataset":
        return {"x": Listed(listed), "epochs": epochs}
    if feed == "generator":
        return {"x": iter(listed)}
    endless = {"epochs": epochs, "steps_per_epoch": len(listed)}
    if feed == "endless generator":
        return {"x": itertools.cycle(listed), **endless}
    dataset = tf.data.Dataset.from_tensor_slices((x,) if y is None else (x, y)).batch(size)
    return (
        {"x": dataset, "epochs": epochs}
        if feed == "dataset"
        else {"x": dataset.repeat(), **endless}
    )
