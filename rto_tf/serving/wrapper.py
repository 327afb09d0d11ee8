"""Builds a signature's new graph: the source's function, then the layer."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from rto_tf.core.data.scales import Scale
from rto_tf.core.policy import DECISION, PREDICTION
from rto_tf.layers.graph_values import SEPARATOR, text_of
from rto_tf.layers.layer import RTOLayer
from rto_tf.serving.scores import Score
from rto_tf.serving.signatures import Feature, Signature, dense_specs

Mode = Literal["add", "replace"]


@dataclasses.dataclass(frozen=True)
class Wrapping:
    """A signature, its score, and what is done with the layer's answer."""

    signature: Signature
    score: Score
    mode: Mode


def wrap(function: Any, wrapping: Wrapping, layer: RTOLayer, scale: Scale) -> Any:
    """Returns the concrete function that takes the place of the loaded signature `function`."""
    signature, score = wrapping.signature, wrapping.score
    specs = [
        tf.TensorSpec.from_spec(spec, name)
        for name, spec in dense_specs(signature.definition.inputs).items()
    ]
    specs += [tf.TensorSpec([None], feature.dtype, feature.name) for feature in signature.added]

    # Positional, because TensorFlow rewrites keyword names such as "Age" and "native-country".
    def with_rto(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        inputs = {spec.name: tensor for spec, tensor in zip(specs, tensors, strict=True)}
        outputs = function(**{name: inputs[name] for name in signature.definition.inputs})
        original = scores = outputs[score.output]
        if not scores.shape[1:].is_fully_defined():
            scores = tf.reshape(scores, [-1, *score.row_shape])
        columns = _columns(signature.features, inputs)
        groups = columns[: len(signature.groups)]
        answer = layer.serve(scores, groups, columns[-1] if signature.key else None)
        if wrapping.mode == "add":
            return {**outputs, **answer}
        return {**outputs, score.output: _replacement(original, answer, score, scale)}

    return tf.function(with_rto, autograph=False).get_concrete_function(*specs)


def decision_values(scale: Scale, score: Score) -> np.ndarray:
    """Returns a row of the replaced output for each decision: -1 (a bad row), 0 and 1."""
    no, yes = scale.no_and_yes
    both_classes = np.array([[np.nan, np.nan], [yes, no], [no, yes]])
    return both_classes if score.row_shape == (2,) else both_classes[:, 1]


def _replacement(
    original: tf.Tensor, answer: Mapping[str, tf.Tensor], score: Score, scale: Scale
) -> tf.Tensor:
    if not scale.decides:
        values = tf.cast(answer[PREDICTION], original.dtype)
    else:
        table = tf.constant(decision_values(scale, score), original.dtype)
        values = tf.gather(table, answer[DECISION] + 1)
    values = tf.reshape(values, tf.shape(original))
    values.set_shape(original.shape)
    return values


def _columns(features: tuple[Feature, ...], inputs: Mapping[str, tf.Tensor]) -> list[tf.Tensor]:
    """Returns one value a row of each feature."""
    columns = {f.name: inputs[f.name] for f in features if not f.within}
    for holder in sorted({feature.within for feature in features if feature.within}):
        held = [feature for feature in features if feature.within == holder]
        records = inputs[holder]
        columns |= _parse(records if records.shape.rank == 1 else tf.reshape(records, [-1]), held)
    return [columns[feature.name] for feature in features]


def _parse(records: tf.Tensor, features: list[Feature]) -> dict[str, tf.Tensor]:
    """Returns features as text. A row with no value gets "", and one with several gets no group.

    A fixed-length parse would fail the whole batch on either row.
    """
    parsed = tf.io.parse_example(records, {f.name: tf.io.VarLenFeature(f.dtype) for f in features})
    rows = tf.size(records, tf.int64)
    return {
        # No UTF-8 text holds the separator, so joined values never spell a group by accident.
        name: tf.strings.unsorted_segment_join(
            text_of(feature.values), feature.indices[:, 0], rows, separator=SEPARATOR
        )
        for name, feature in parsed.items()
    }
