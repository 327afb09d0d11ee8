"""Builds a signature's new graph: the source's function, then the layer."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from rto_tf.core.policy import DECISION, PREDICTION
from rto_tf.layers.graph_values import SEPARATOR, text_of
from rto_tf.layers.layer import RTOLayer
from rto_tf.serving.agreement import Promise
from rto_tf.serving.features import Feature
from rto_tf.serving.signatures import Signature, dense_specs


@dataclasses.dataclass(frozen=True)
class Wrapping:
    """A signature, and what it will answer."""

    signature: Signature
    promise: Promise


def wrap(function: Any, wrapping: Wrapping, layer: RTOLayer) -> Any:
    """Returns the concrete function that takes the place of the loaded signature `function`."""
    signature, promise = wrapping.signature, wrapping.promise
    score = promise.score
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
        if promise.mode == "add":
            return {**outputs, **answer}
        return {**outputs, score.output: _replacement(original, answer, promise)}

    return tf.function(with_rto, autograph=False).get_concrete_function(*specs)


def _replacement(
    original: tf.Tensor, answer: Mapping[str, tf.Tensor], promise: Promise
) -> tf.Tensor:
    if not promise.scale.decides:
        values = tf.cast(answer[PREDICTION], original.dtype)
    else:
        table = tf.constant(promise.decision_values(), original.dtype)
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
