"""Brings what a user passes to the layer, arrays or tensors, into tensors."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from rto_tf.base.messages import InputError, shown
from rto_tf.data.columns import as_column, factorize, is_table, named_columns
from rto_tf.data.inputs import read_numbers
from rto_tf.data.regrouping import Bands
from rto_tf.data.values import text_of


def is_tensor(value: Any) -> bool:
    """Says whether a value is a tensor, be it symbolic."""
    return tf.is_tensor(value) or isinstance(value, keras.KerasTensor)


def score_tensor(scores: Any) -> Any:
    """Returns scores as a tensor, without the rounding to float32 that Keras would apply."""
    return scores if is_tensor(scores) else tf.constant(read_numbers("scores", scores))


def value_tensor(name: str, values: Any, bands: Bands | None = None) -> Any:
    """Returns a column of group values or keys as a tensor, in which a missing value is "".

    A feature that goes into `bands` stays a number, and is NaN where it is missing.
    """
    if isinstance(values, tf.SparseTensor | tf.RaggedTensor):
        raise InputError(
            "{name!a} must have one value per row; got a {kind}. Make it dense first, with "
            '"" for a missing value.',
            kind=type(values).__name__,
        )
    if is_tensor(values):
        return values
    if isinstance(getattr(values, "dtype", None), np.dtype) and values.dtype.kind in "biu":
        return tf.constant(as_column(name, values))
    if bands is not None:
        return tf.constant(bands.numbers(values)[0])
    column = factorize(name, values)
    texts = np.array([text_of(name, level) or "" for level in column.levels], dtype=object)
    return tf.gather(tf.constant(texts, tf.string), column.codes)


def group_columns(groups: Any, features: tuple[str, ...], arity: int | None) -> list[Any]:
    """Returns a column for each group feature, from a table, a list of columns, or one column.

    `arity` is the number of features, where that is known.
    """
    if is_table(groups):
        columns = named_columns(groups, features)[1]
    elif isinstance(groups, list | tuple) and groups and _holds_columns(groups, arity):
        columns = list(groups)
    else:
        columns = [groups]
    if arity not in (None, len(columns)):
        raise InputError(
            "{@groups} must have {arity} column(s), one for each of the layer's group features "
            "{features}; got {count}. For a cross, pass a dict of named columns.",
            features=shown(features) if features else "(unnamed)",
            count=len(columns),
        )
    return columns


def _holds_columns(groups: list[Any] | tuple[Any, ...], arity: int | None) -> bool:
    first = groups[0]
    if isinstance(first, list):
        # [["a"], ["b"]] is a column of shape (n, 1).
        return len(first) > 1 and len(groups) == arity
    return len(getattr(first, "shape", ())) > 0 if not is_tensor(first) else first.shape != ()
