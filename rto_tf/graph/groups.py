"""Finds each row's group in TensorFlow ops: the twin of data/groups.py and regrouping.py."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from rto_tf.base.messages import InputError
from rto_tf.base.types import Group
from rto_tf.data.regrouping import Bands, Regrouping
from rto_tf.graph.values import joined, joined_text, shape_of, text_of


class GroupLookup(tf.Module):
    """The tables that turn raw values into the number of a group. An export must track it."""

    def __init__(self, groups: Sequence[Group], regrouping: Regrouping) -> None:
        super().__init__()
        with tf.init_scope():
            numbers = {joined_text(group): number for number, group in enumerate(groups)}
            self._numbers = _table(numbers, len(groups))
            self._renames = [_table(merge, "") for merge in regrouping.merges.values()]

    @property
    def tables(self) -> list[tf.lookup.StaticHashTable]:
        """Every table."""
        return [self._numbers, *self._renames]

    def text(
        self, columns: Sequence[tf.Tensor], features: tuple[str, ...], regrouping: Regrouping
    ) -> tf.Tensor:
        """Returns each row's group as one string, given a column of raw values for each feature."""
        renames = dict(zip(regrouping.merges, self._renames, strict=True))
        texts = []
        for feature, column in zip(features or [""] * len(columns), columns, strict=True):
            bands = regrouping.bands.get(feature)
            text = text_of(column) if bands is None else _band_names(column, bands)
            if feature in renames:
                renamed = renames[feature].lookup(text)
                text = tf.where(tf.equal(renamed, ""), text, renamed)
            texts.append(text)
        return joined(texts)

    def codes(self, text: tf.Tensor) -> tf.Tensor:
        """Returns each row's place among the groups; for any other group, one past them."""
        return self._numbers.lookup(text)


def _table(entries: Mapping[Any, Any], default: Any) -> tf.lookup.StaticHashTable:
    initializer = tf.lookup.KeyValueTensorInitializer(list(entries), list(entries.values()))
    return tf.lookup.StaticHashTable(initializer, default)


def _band_names(column: tf.Tensor, bands: Bands) -> tf.Tensor:
    """Returns each value's band, and "" for NaN and for `missing_values`."""
    if column.dtype in (tf.string, tf.bool):
        raise InputError(
            "{@regroup} puts {feature!r} into bands, so it must hold numbers; it is a tensor of "
            "{dtype}. Give it a numeric type, with NaN for a missing value.",
            feature=bands.feature,
            dtype=column.dtype.name,
        )
    values = tf.cast(column, tf.float64)
    # Not `tf.searchsorted`, which takes the number of rows from the static shape.
    places = tf.raw_ops.UpperBound(
        sorted_inputs=tf.constant(bands.cuts[None]), values=tf.reshape(values, [1, -1])
    )
    names = tf.gather(tf.constant(bands.names), tf.reshape(places, shape_of(values)))
    names.set_shape(values.shape)
    is_missing = tf.math.is_nan(values)
    for code in bands.missing:
        is_missing |= tf.equal(values, tf.constant(code, tf.float64))
    return tf.where(is_missing, "", names)
