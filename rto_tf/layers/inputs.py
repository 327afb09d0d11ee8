"""Brings the columns that a user passes to a layer into tensors, or into checked `Rows`."""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from rto_tf.base.messages import InputError, shown
from rto_tf.data.columns import as_column, factorize, is_table, named_columns
from rto_tf.data.groups import read_groups
from rto_tf.data.inputs import read_labels, read_numbers, read_scores, read_weights
from rto_tf.data.regrouping import Bands
from rto_tf.data.rows import Rows
from rto_tf.data.values import text_of
from rto_tf.graph.groups import shaped_like
from rto_tf.graph.policy import Answers
from rto_tf.graph.rules import is_valid, one_per_row, select
from rto_tf.layers.compatibility import refuse_keras2
from rto_tf.layers.state import LayerState
from rto_tf.layers.vocabulary import Vocabulary

_DATASET_BATCH_SIZE = 4096

# To predict.


def answers_for(
    state: LayerState, scores: Any, groups: Any, keys: Any = None, decide: bool = True
) -> Answers:
    """Returns a fitted layer's outputs for a user's columns."""
    scores, columns = input_tensors(state, scores, groups)
    state.require_fitted()
    keys = None if keys is None else value_tensor("keys", keys)
    return state.graph_policy().answers(scores, columns, keys, decide)


def input_tensors(state: LayerState, scores: Any, groups: Any) -> tuple[Any, list[Any]]:
    """Returns the scores, and a column for each group feature, as tensors."""
    columns = _group_columns(groups, state.vocabulary)
    refuse_keras2(scores, *columns)
    regrouping = state.options.regrouping
    features = state.vocabulary.features or regrouping
    bands = {place: regrouping.bands.get(name) for place, name in enumerate(features)}
    tensors = [
        value_tensor("groups", column, bands.get(place)) for place, column in enumerate(columns)
    ]
    return score_tensor(scores), tensors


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


def _group_columns(groups: Any, vocabulary: Vocabulary) -> list[Any]:
    """Returns a column for each group feature, from a table, a list of columns, or one column."""
    arity = vocabulary.arity
    if is_table(groups):
        columns = named_columns(groups, vocabulary.features)[1]
    elif _is_list_of_columns(groups, arity):
        columns = list(groups)
    else:
        columns = [groups]
    if arity not in (None, len(columns)):
        raise InputError(
            "{@groups} must have {arity} column(s), one for each of the layer's group features "
            "{features}; got {count}. For a cross, pass a dict of named columns.",
            features=shown(vocabulary.features) if vocabulary.features else "(unnamed)",
            count=len(columns),
        )
    return columns


def _is_list_of_columns(groups: Any, arity: int | None) -> bool:
    if not isinstance(groups, list | tuple) or not groups:
        return False
    first = groups[0]
    if isinstance(first, list):
        # [["a"], ["b"]] is a column of shape (n, 1).
        return len(first) > 1 and len(groups) == arity
    if is_tensor(first):
        return first.shape != ()
    return len(getattr(first, "shape", ())) > 0


# To fit.


def read_rows(
    state: LayerState,
    scores: Any,
    groups: Any,
    sample_weight: Any = None,
    labels: Any = None,
    keys: Any = None,
) -> Rows:
    """Checks columns against a layer's options and group features."""
    options = state.options
    features = state.vocabulary.features
    columns = _group_columns(groups, state.vocabulary)
    if not is_table(groups):
        if len(columns) > 1 and not features:
            raise InputError(
                "{@groups} is a list of columns with no names. Pass a dict of named columns, "
                "or make the layer with {@group_features}."
            )
        groups = dict(zip(features, columns, strict=True)) if features else columns[0]
    return Rows.read(
        scores,
        read_groups(groups, features, options.regrouping, fitting=True),
        options.outcome,
        labels=labels,
        sample_weight=sample_weight,
        keys=keys,
        labels_may_lack=not options.fits_on_labels,
        keys_may_lack=True,
        no_key=options.no_key,
    )


def rows_to_adapt(
    state: LayerState, scores: Any, groups: Any, sample_weight: Any, labels: Any
) -> Rows:
    """Checks what `adapt` was given: columns, or a dataset in the place of the scores."""
    if isinstance(scores, tf.data.Dataset):
        if any(column is not None for column in (groups, sample_weight, labels)):
            raise InputError("With a dataset, groups, weights and labels come from it alone.")
        return read_rows(state, *_whole_columns(scores))
    if groups is None:
        raise InputError("{@groups} is needed unless {@scores} is a dataset, and none came.")
    return read_rows(state, scores, groups, sample_weight, labels)


def _whole_columns(dataset: tf.data.Dataset) -> tuple[Any, ...]:
    """Reads a dataset into NumPy columns."""
    spec = dataset.element_spec
    if not isinstance(spec, tuple) or not 2 <= len(spec) <= 4:
        raise InputError(
            "A dataset must yield (scores, groups), (scores, groups, sample_weight) or (scores, "
            "groups, sample_weight, labels); this one yields {spec!r}."
        )
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("The dataset repeats without end. Pass it without `.repeat()`.")
    if any(part.shape.rank == 0 for part in tf.nest.flatten(spec)):
        dataset = dataset.batch(_DATASET_BATCH_SIZE)

    def join(*parts: Any) -> Any:
        return None if parts[0] is None else np.concatenate([np.asarray(part) for part in parts])

    batches = list(dataset)
    return tf.nest.map_structure(join, *batches) if batches else ([], [])


# To take a step, which may be inside a graph.


class StepColumns(NamedTuple):
    """A batch as a traced function takes it. A row that cannot be used has the weight 0."""

    scores: Any
    slots: Any
    weights: Any
    labels: Any


def step_specs(state: LayerState) -> StepColumns:
    """Returns the types of `step_columns`. The number of classes need not be known yet."""
    numbers = tf.TensorSpec([None], tf.float64)
    scores = tf.TensorSpec(state.kind.batch_shape, tf.float64)
    return StepColumns(scores, tf.TensorSpec([None], tf.int32), weights=numbers, labels=numbers)


def step_columns(
    state: LayerState, scores: Any, groups: Any, sample_weight: Any = None, labels: Any = None
) -> StepColumns:
    """Returns a batch as tensors. Outside a graph, a bad score, weight or label is an error."""
    options = state.options
    values, _, slots = state.graph_policy().encode(*input_tensors(state, scores, groups))
    if not options.fairness.error_rates:
        labels = None
    elif labels is None:
        raise InputError(
            "{@criterion:{name}} needs {@labels}, and none came. Pass the true outcomes.",
            name=options.criterion,
        )
    if tf.executing_eagerly():
        length = len(read_scores(scores, options.outcome))
        if sample_weight is not None:
            read_weights(sample_weight, length)
        if labels is not None:
            labels = read_labels(labels, length, options.outcome)

    each_row = one_per_row(values, options.outcome)
    weights = _numbers_or_ones("sample_weight", sample_weight, each_row)
    labels = _numbers_or_ones("labels", labels, each_row)
    usable = is_valid(values, options.outcome) & (slots < len(state.vocabulary.groups))
    usable &= (labels >= 0) & (labels <= 1)
    usable &= (weights > 0) & tf.math.is_finite(weights)

    def cleaned(column: tf.Tensor) -> tf.Tensor:
        row_shape = column.shape[usable.ndim :]
        return tf.reshape(select(usable, column, tf.zeros_like(column)), [-1, *row_shape])

    return StepColumns(cleaned(values), cleaned(slots), cleaned(weights), cleaned(labels))


def _numbers_or_ones(name: str, values: Any, each_row: tf.Tensor) -> tf.Tensor:
    if values is None:
        return tf.ones_like(each_row)
    return shaped_like(name, tf.cast(score_tensor(values), tf.float64), each_row)
