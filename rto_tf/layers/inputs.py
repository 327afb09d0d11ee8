"""Brings the columns that a user passes to a layer into tensors, or into checked `Rows`."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from rto_tf.base.messages import InputError, shown
from rto_tf.data.chances import chances_for_fit, check_chances, check_chances_aligned, read_chances
from rto_tf.data.columns import as_column, factorize, is_table, named_columns
from rto_tf.data.groups import read_groups
from rto_tf.data.inputs import check_length, read_labels, read_numbers, read_scores, read_weights
from rto_tf.data.regrouping import Bands
from rto_tf.data.rows import Rows
from rto_tf.data.values import text_of
from rto_tf.graph.groups import shaped_like
from rto_tf.graph.policy import Answers
from rto_tf.graph.rules import are_chances, is_valid, one_per_row, select
from rto_tf.layers.compatibility import refuse_keras2
from rto_tf.layers.sgd import StepRows
from rto_tf.layers.state import LayerState
from rto_tf.layers.vocabulary import Vocabulary
from rto_tf.policy.options import Options

_DATASET_BATCH_SIZE = 4096

# To predict.


def answers_for(
    state: LayerState, scores: Any, groups: Any, keys: Any = None, decide: bool = True
) -> Answers:
    """Returns a fitted layer's outputs for a user's columns. `groups` may be chances."""
    scores, columns = served_tensors(state, scores, groups)
    state.require_fitted()
    keys = None if keys is None else value_tensor("keys", keys)
    return state.graph_policy().answers(scores, columns, keys, decide)


def served_tensors(state: LayerState, scores: Any, groups: Any) -> tuple[Any, list[Any]]:
    """Returns `input_tensors` or, for a layer that reads chances, the scores and those."""
    if state.options.groups_at_serving:
        return input_tensors(state, scores, groups)
    refuse_keras2(scores, groups)
    return score_tensor(scores), [chance_tensor(state, groups)]


def chance_tensor(state: LayerState, chances: Any) -> Any:
    """Returns chances with a column for each of the layer's groups. It checks only their shape."""
    vocabulary = state.vocabulary
    if is_table(chances):
        if not vocabulary.groups:
            state.require_fitted()
        names = list(chances)
        # Row k says which group the k-th column is for. `regroup` may give a group several.
        owners = read_chances(
            dict(zip(names, np.eye(len(names)), strict=True)),
            vocabulary.groups,
            vocabulary.features,
            state.options.regrouping,
        )
        columns = [_number_tensor("group_chances", chances[name]) for name in names]
        given = tf.stack([tf.reshape(tf.cast(column, tf.float64), [-1]) for column in columns], 1)
        return tf.matmul(given, owners)
    matrix = _number_tensor("group_chances", chances)
    count = len(vocabulary.groups) or None
    if not tf.as_dtype(matrix.dtype).is_floating or not _has_shape(matrix, [None, count]):
        raise InputError(
            "This layer reads {@group_chances}, and never the group. Pass "
            "floats with a column for each of {groups!l}; got {dtype} of shape {shape}.",
            groups=vocabulary.groups,
            dtype=tf.as_dtype(matrix.dtype).name,
            shape=matrix.shape,
        )
    return matrix


def _has_shape(tensor: Any, shape: list[int | None]) -> bool:
    return tf.TensorShape(tensor.shape).is_compatible_with(shape)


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
    return _number_tensor("scores", scores)


def _number_tensor(name: str, values: Any) -> Any:
    return values if is_tensor(values) else tf.constant(read_numbers(name, values))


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
    group_chances: Any = None,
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
    encoded = read_groups(groups, features, options.regrouping, fitting=True)
    _require_chances_if_read(options, group_chances)
    membership = None
    if is_table(group_chances):
        check_chances_aligned(group_chances, scores=scores)
        membership = chances_for_fit(group_chances, encoded, options.regrouping)
    elif group_chances is not None:
        membership = check_chances(np.asarray(chance_tensor(state, group_chances), np.float64))
    return Rows.read(
        scores,
        encoded,
        options.outcome,
        membership=membership,
        labels=labels,
        sample_weight=sample_weight,
        keys=keys,
        labels_may_lack=not options.fits_on_labels or membership is not None,
        keys_may_lack=True,
        no_key=options.no_key,
    )


def _require_chances_if_read(options: Options, group_chances: Any) -> None:
    if options.groups_at_serving and group_chances is not None:
        raise InputError(
            "This layer reads each row's group, and not {@group_chances}. Leave them out, or make "
            "the layer with {@groups_at_serving=}False."
        )
    if not options.groups_at_serving and group_chances is None:
        raise InputError(
            "A layer with {@groups_at_serving=}False is fitted on {@group_chances} beside the true "
            "{@groups}, and none came. Pass each row's chance of being in each group."
        )


def rows_to_adapt(
    state: LayerState, scores: Any, groups: Any, sample_weight: Any, labels: Any, group_chances: Any
) -> Rows:
    """Checks what `adapt` was given: columns, or a dataset in the place of the scores."""
    if isinstance(scores, tf.data.Dataset):
        if not state.options.groups_at_serving:
            raise InputError("A dataset has no place for {@group_chances}. Pass arrays.")
        if any(column is not None for column in (groups, sample_weight, labels, group_chances)):
            raise InputError("With a dataset, groups, weights and labels come from it alone.")
        return read_rows(state, *_whole_columns(scores))
    if groups is None:
        raise InputError("{@groups} is needed unless {@scores} is a dataset, and none came.")
    return read_rows(state, scores, groups, sample_weight, labels, None, group_chances)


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


def step_specs(state: LayerState) -> tuple[StepRows, tf.TensorSpec]:
    """Returns the types of `step_columns`. The groups and the classes need not be known yet."""
    numbers = tf.TensorSpec([None], tf.float64)
    rows = StepRows(
        scores=tf.TensorSpec(state.kind.batch_shape, tf.float64),
        slots=tf.TensorSpec([None, None], tf.int32),
        chances=tf.TensorSpec([None, None], tf.float64),
        weights=numbers,
    )
    return rows, numbers


def step_columns(
    state: LayerState,
    scores: Any,
    groups: Any,
    sample_weight: Any = None,
    labels: Any = None,
    group_chances: Any = None,
) -> tuple[StepRows, tf.Tensor]:
    """Returns a batch and its labels as tensors. Outside a graph, a bad value is an error."""
    options = state.options
    values, _, slots = state.graph_policy().encode(*input_tensors(state, scores, groups))
    _require_chances_if_read(options, group_chances)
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

    values = tf.reshape(values, [-1, *state.kind.batch_shape[1:]])
    each_row = one_per_row(values, options.outcome)
    slots = tf.reshape(slots, [-1, 1 if options.cross else state.vocabulary.arity])
    weights = _numbers_or_ones("sample_weight", sample_weight, each_row)
    labels = _numbers_or_ones("labels", labels, each_row)
    usable = is_valid(values, options.outcome) & (labels >= 0) & (labels <= 1)
    usable &= (weights > 0) & tf.math.is_finite(weights)
    if group_chances is None:
        chances = tf.zeros([tf.shape(values)[0], 0], tf.float64)
        usable &= tf.reduce_any(slots < len(state.vocabulary.groups), 1)
    else:
        # A row with no true group still counts toward the overall rate.
        chances = tf.cast(chance_tensor(state, group_chances), tf.float64)
        if tf.executing_eagerly():
            check_length("group_chances", len(check_chances(chances.numpy())), len(values))
        usable &= are_chances(chances)

    def cleaned(column: tf.Tensor) -> tf.Tensor:
        return select(usable, column, tf.zeros_like(column))

    return StepRows(*map(cleaned, (values, slots, chances, weights))), cleaned(labels)


def _numbers_or_ones(name: str, values: Any, each_row: tf.Tensor) -> tf.Tensor:
    if values is None:
        return tf.ones_like(each_row)
    return shaped_like(name, tf.cast(score_tensor(values), tf.float64), each_row)
