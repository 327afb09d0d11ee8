"""Collects the rows that a layer is fitted on, from arrays or from batches."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from rto_tf.core.data.groups import is_table, read_groups
from rto_tf.core.data.sample import Sample, read_sample
from rto_tf.core.messages import InputError
from rto_tf.layers.columns import group_columns
from rto_tf.layers.engine import Engine


@dataclasses.dataclass(frozen=True)
class Rows:
    """Columns, in the order in which a dataset's elements give them."""

    scores: Any
    groups: Any
    sample_weight: Any = None
    labels: Any = None


def gather(batches: Iterable[Rows]) -> Rows:
    """Joins batches of eager tensors or arrays into NumPy columns."""
    fields = [tuple(vars(batch).values()) for batch in batches]
    if not fields:
        return Rows([], [])

    def join(*parts: Any) -> Any:
        return None if parts[0] is None else np.concatenate([np.asarray(part) for part in parts])

    return Rows(*tf.nest.map_structure(join, *fields))


def rows_of(dataset: tf.data.Dataset) -> Rows:
    """Reads a dataset of (scores, groups), to which weights and then labels may be added."""
    spec = dataset.element_spec
    if not isinstance(spec, tuple) or not 2 <= len(spec) <= 4:
        raise InputError(
            "A dataset must yield (scores, groups), (scores, groups, sample_weight) or (scores, "
            "groups, sample_weight, labels); this one yields {spec!r}.",
            spec=spec,
        )
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("The dataset repeats without end. Pass it without `.repeat()`.")
    if any(part.shape.rank == 0 for part in tf.nest.flatten(spec)):
        dataset = dataset.batch(4096)
    return gather(Rows(*element) for element in dataset)


def sample_of(rows: Rows, engine: Engine) -> Sample:
    """Checks the rows against a layer's options and features."""
    groups, features = rows.groups, engine.features
    parts = group_columns(groups, features, engine.arity)
    if not is_table(groups):
        if len(parts) > 1 and not features:
            raise InputError(
                "{@groups} is a list of columns with no names. Pass a dict of named columns, or "
                "make the layer with {@group_features}."
            )
        groups = dict(zip(features, parts, strict=True)) if features else parts[0]
    encoded = read_groups(groups, features, fitting=True)
    return read_sample(rows.scores, encoded, engine.options.scale, rows.labels, rows.sample_weight)
