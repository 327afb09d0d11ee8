"""Each row's group and key in TensorFlow ops: the twin of data/values.py and data/groups.py."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from rto_tf.base.messages import InputError
from rto_tf.base.types import Group
from rto_tf.data.groups import group_of, parts_of
from rto_tf.data.regrouping import Bands, Regrouping
from rto_tf.data.values import LARGEST_WHOLE_FLOAT

# No UTF-8 text holds this byte, so two different crosses never join to the same string.
SEPARATOR = b"\xff"


def text_of(values: tf.Tensor) -> tf.Tensor:
    """Returns each value's text, and "" where it is NaN or a float that is not whole."""
    if values.dtype == tf.string:
        return values
    if not values.dtype.is_floating:
        return tf.as_string(values if values.dtype == tf.uint64 else tf.cast(values, tf.int64))
    values = tf.cast(values, tf.float64)
    is_whole = tf.equal(values, tf.floor(values)) & (tf.abs(values) <= LARGEST_WHOLE_FLOAT)
    return tf.where(is_whole, tf.as_string(tf.cast(values, tf.int64)), "")


def shape_of(values: tf.Tensor) -> tf.Tensor:
    """`tf.shape`, but never a constant: a batching server ignores a signature's fixed sizes."""
    return tf.raw_ops.Shape(input=values)


def shaped_like(name: str, column: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
    """Returns a column with the rank of `scores`. The rule holds it to their length."""
    if column.shape.rank is not None:
        width = column.shape[1:]
        is_column = column.shape.rank == 1 or (column.shape.rank == 2 and width[0] in (1, None))
        if not is_column or not column.shape[:1].is_compatible_with(scores.shape[:1]):
            raise InputError(
                "{name!a} must have shape (n,) or (n, 1), with a row for each score; got {shape} "
                "for scores of shape {scores}.",
                shape=column.shape,
                scores=scores.shape,
            )
    if column.shape.rank == scores.shape.rank and column.shape[1:].is_fully_defined():
        return column
    return tf.reshape(column, [-1] if scores.shape.rank == 1 else [-1, 1])


def joined_text(group: Group) -> bytes:
    """Returns what `joined` gives for a row of this group."""
    return SEPARATOR.join(part.encode() for part in parts_of(group))


def joined(texts: Sequence[tf.Tensor]) -> tf.Tensor:
    """Returns one string per row for the texts of its group features."""
    return texts[0] if len(texts) == 1 else tf.strings.join(texts, SEPARATOR)


def require_known(known: tf.Tensor, text: tf.Tensor) -> list[tf.Operation]:
    """Fails unless every row's group is known: at once if eager, else when the graph runs."""
    message = (
        'With unknown_group="error", every row needs a group that the policy knows. '
        "Correct the rows whose `groups` are missing or unknown"
    )
    if not tf.executing_eagerly():
        # A server that batches requests sends this text to every client in the batch.
        return [tf.raw_ops.Assert(condition=tf.reduce_all(known), data=[f"{message}."])]
    unknown = tf.boolean_mask(tf.reshape(text, [-1]), ~tf.reshape(known, [-1]))
    if len(unknown):
        groups = [
            group_of([part.decode(errors="replace") for part in value.split(SEPARATOR)])
            for value in dict.fromkeys(unknown.numpy().tolist())
        ]
        raise InputError("{message}: {groups!l}.", groups=groups)
    return []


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
        for feature, column in zip(features or ["" for _ in columns], columns, strict=True):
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
