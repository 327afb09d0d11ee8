"""Rows on their way to a fit: their columns, and how those are joined and checked."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from rto_tf.base.messages import InputError
from rto_tf.data import inputs
from rto_tf.data.columns import is_table
from rto_tf.data.groups import read_groups
from rto_tf.data.outcomes import Outcome
from rto_tf.data.rows import Rows
from rto_tf.data.sample import Sample
from rto_tf.graph.groups import shaped_like
from rto_tf.graph.rules import is_valid, one_per_row, select
from rto_tf.layers.columns import group_columns, score_tensor
from rto_tf.layers.vocabulary import Vocabulary
from rto_tf.policy.options import Options


class Batch(NamedTuple):
    """Columns, in the order in which a dataset's elements give them."""

    scores: Any
    groups: Any
    sample_weight: Any = None
    labels: Any = None

    def part(self, rows: slice) -> "Batch":
        """Returns some of the rows of arrays, whose groups are a dict of columns."""
        scores, weights, labels = (
            None if column is None else column[rows]
            for column in (self.scores, self.sample_weight, self.labels)
        )
        return Batch(scores, {name: c[rows] for name, c in self.groups.items()}, weights, labels)

    def checked(self, options: Options, vocabulary: Vocabulary) -> Sample:
        """Checks the rows against a layer's options and features."""
        groups, features = self.groups, vocabulary.features
        parts = group_columns(groups, features, vocabulary.arity)
        if not is_table(groups):
            if len(parts) > 1 and not features:
                raise InputError(
                    "{@groups} is a list of columns with no names. Pass a dict of named columns, "
                    "or make the layer with {@group_features}."
                )
            groups = dict(zip(features, parts, strict=True)) if features else parts[0]
        encoded = read_groups(groups, features, options.regrouping, fitting=True)
        return Rows.read(
            self.scores,
            encoded,
            options.outcome,
            labels=self.labels,
            sample_weight=self.sample_weight,
            labels_may_lack=not options.fits_on_labels,
        ).sample()


def concatenated(batches: Sequence[Batch]) -> Batch:
    """Joins batches of eager tensors or arrays into NumPy columns."""
    if not batches:
        return Batch([], [])

    def join(*parts: Any) -> Any:
        return None if parts[0] is None else np.concatenate([np.asarray(part) for part in parts])

    return tf.nest.map_structure(join, *batches)


def batch_to_adapt(given: Batch) -> Batch:
    """Returns all the rows that `adapt` was given, as columns or as a dataset in their place."""
    dataset = given.scores
    if not isinstance(dataset, tf.data.Dataset):
        if given.groups is None:
            raise InputError("{@groups} is needed unless {@scores} is a dataset, and none came.")
        return given
    if any(column is not None for column in given[1:]):
        raise InputError("With a dataset, groups, weights and labels come from it alone.")
    spec = dataset.element_spec
    if not isinstance(spec, tuple) or not 2 <= len(spec) <= 4:
        raise InputError(
            "A dataset must yield (scores, groups), (scores, groups, sample_weight) or (scores, "
            "groups, sample_weight, labels); this one yields {spec!r}."
        )
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("The dataset repeats without end. Pass it without `.repeat()`.")
    if any(part.shape.rank == 0 for part in tf.nest.flatten(spec)):
        dataset = dataset.batch(4096)
    return concatenated([Batch(*element) for element in dataset])


def step_columns(
    given: Batch, scores: tf.Tensor, slots: tf.Tensor, count: int, options: Options
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns scores, slots, weights and labels by row, all 0 in a row that cannot be used.

    `scores` and `slots` are those of `given`, for `count` groups. Outside a graph, a bad score,
    weight or label is an error.
    """
    labels = given.labels if options.fairness.error_rates else None
    if options.fairness.error_rates and labels is None:
        raise InputError(
            "{@criterion:{name}} needs {@labels}, and none came. Pass the true outcomes.",
            name=options.criterion,
        )
    if tf.executing_eagerly():
        rows = len(inputs.read_scores(given.scores, options.outcome))
        if given.sample_weight is not None:
            inputs.read_weights(given.sample_weight, rows)
        if labels is not None:
            labels = inputs.read_labels(labels, rows, options.outcome)

    each_row = one_per_row(scores, options.outcome)

    def column(name: str, values: Any) -> tf.Tensor:
        if values is None:
            return tf.ones_like(each_row)
        return shaped_like(name, tf.cast(score_tensor(values), tf.float64), each_row)

    weights, labels = column("sample_weight", given.sample_weight), column("labels", labels)
    usable = is_valid(scores, options.outcome) & (slots < count) & (labels >= 0) & (labels <= 1)
    usable &= (weights > 0) & tf.math.is_finite(weights)
    scores, slots, weights, labels = (
        tf.reshape(select(usable, each, tf.zeros_like(each)), [-1, *each.shape[usable.ndim :]])
        for each in (scores, slots, weights, labels)
    )
    return scores, slots, weights, labels


def step_specs(outcome: Outcome) -> tuple[tf.TensorSpec, ...]:
    """Returns the types of `step_columns`. The number of classes need not be known yet."""
    column = tf.TensorSpec([None], tf.float64)
    scores = tf.TensorSpec([None, None], tf.float64) if outcome.scale.has_columns else column
    return scores, tf.TensorSpec([None], tf.int32), column, column
