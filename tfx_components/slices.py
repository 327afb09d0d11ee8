"""Reads the Evaluator's record files, keeping the slices on the group features."""

import dataclasses
import math
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_model_analysis.proto.metrics_for_slice_pb2 import MetricsForSlice, PlotsForSlice

from rto_tf.base.messages import InputError, shown
from rto_tf.base.types import Floats
from tfx_components import eval_config


@dataclasses.dataclass(frozen=True)
class PlotKey:
    """What tells one of a model's histograms from another.

    `output` is "" for a lone output, and `column` is None for a histogram of a whole output.
    """

    name: str
    output: str
    weighted: bool
    column: int | None


@dataclasses.dataclass(frozen=True)
class Plot:
    """A calibration plot's buckets that are in use. Buckets 0 and `count + 1` overflow."""

    left: float
    right: float
    count: int
    numbers: np.ndarray
    weights: Floats
    scores: Floats
    labels: Floats

    @property
    def total(self) -> float:
        """The weight of the slice."""
        return float(self.weights.sum())


@dataclasses.dataclass
class Slice:
    """One slice's histograms and sizes. `values` are in the order of the group features."""

    name: str
    values: tuple[Any, ...]
    plots: dict[PlotKey, Plot] = dataclasses.field(default_factory=dict)
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    hidden: bool = False


def read_slices(
    folder: str, model_name: str, features: tuple[str, ...]
) -> tuple[Slice | None, list[Slice]]:
    """Returns a model's overall slice, if there is one, and its slices on exactly `features`."""
    slices: dict[tuple[Any, ...], Slice] = {}
    for values, record in _records(folder, "metrics", MetricsForSlice, features):
        name = ", ".join(f"{f}={shown(value)}" for f, value in zip(features, values, strict=False))
        found = slices[values] = Slice(name or "the overall slice", values)
        # This is all that tells of a slice under `min_slice_size`.
        found.hidden = "__ERROR__" in record.metrics
        for entry in record.metric_keys_and_values:
            is_size = entry.key.name.startswith(
                (eval_config.ROWS, eval_config.WEIGHTED_MEAN_WEIGHT)
            )
            value = entry.value.double_value.value
            if is_size and entry.key.model_name in ("", model_name) and 0 < value < math.inf:
                found.metrics[entry.key.name] = value

    unplotted = set(slices)
    for values, record in _records(folder, "plots", PlotsForSlice, features):
        if values not in unplotted:
            raise InputError("its metrics and its plots disagree on the slice {values!r}")
        unplotted.remove(values)
        for entry in record.plot_keys_and_values:
            key, has_buckets = entry.key, entry.value.HasField("calibration_histogram_buckets")
            column = key.sub_key.class_id.value if key.sub_key.HasField("class_id") else None
            is_score = not key.sub_key.ListFields() or column is not None
            if key.model_name == model_name and has_buckets and is_score:
                plot = PlotKey(key.name, key.output_name, key.example_weighted.value, column)
                slices[values].plots[plot] = _read_plot(entry.value.calibration_histogram_buckets)
    if unplotted:
        raise InputError("it has no plots for {name}", name=min(slices[v].name for v in unplotted))
    return slices.pop((), None), sorted(slices.values(), key=lambda found: found.name)


def _records(
    folder: str, stem: str, kind: Any, features: tuple[str, ...]
) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yields the overall record and those on `features`, each after its slice's values."""
    # tfma.load_plots would pass over a missing shard, and so over its groups.
    pattern = re.compile(rf"{stem}-\d+-of-(\d+)\.tfrecord")
    shards = [match for name in tf.io.gfile.listdir(folder) if (match := pattern.fullmatch(name))]
    if {int(shard[1]) for shard in shards} != {len(shards)}:
        raise InputError("some of its files {stem}-*.tfrecord are missing")
    for shard in shards:
        for serialized in tf.compat.v1.io.tf_record_iterator(os.path.join(folder, shard[0])):
            record = kind.FromString(serialized)
            # TFMA sorts the columns of a cross, so they are matched by name.
            columns = {key.column: key for key in record.slice_key.single_slice_keys}
            if set(columns) in (set(), set(features)) and not record.HasField("cross_slice_key"):
                yield tuple(_value(columns[name]) for name in features if columns), record


def _read_plot(message: Any) -> Plot:
    """Reads a CalibrationHistogramBuckets message. Raises ValueError if it makes no sense."""
    if len(message.buckets) < 3:
        raise InputError("a histogram has {count} buckets", count=len(message.buckets))
    weights = np.array([bucket.num_weighted_examples.value for bucket in message.buckets])
    numbers = np.flatnonzero(weights)
    used = [message.buckets[number] for number in numbers.tolist()]
    # TFMA can file a row one bucket off, so a bucket's score is its mean and not its edges.
    with np.errstate(all="ignore"):
        scores = (
            np.array([b.total_weighted_refined_prediction.value for b in used]) / weights[numbers]
        )
        labels = np.array([b.total_weighted_label.value for b in used]) / weights[numbers]
    left = message.buckets[0].upper_threshold_exclusive
    right = message.buckets[-1].lower_threshold_inclusive
    if not (abs(np.concatenate([weights, scores, labels, [left, right]])) < 1e150).all():
        raise InputError("a histogram has a score, a label or a weight that is not finite")
    if left >= right or (weights < 0).any():
        raise InputError("a histogram has a negative weight, or an empty range")
    return Plot(left, right, len(weights) - 2, numbers, weights[numbers], scores, labels)


def _value(key: Any) -> Any:
    kind = key.WhichOneof("kind")
    if kind == "bytes_value":
        return key.bytes_value.decode()
    value = getattr(key, kind) if kind else None
    # NaN is a missing group, and unlike None it does not equal itself.
    return value if value == value else None
