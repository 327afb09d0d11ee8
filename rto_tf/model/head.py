"""One policy on a Keras model: its layer, and where its score, groups and labels are."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from rto_tf.base.messages import InputError
from rto_tf.data.regrouping import Bands
from rto_tf.layers.layer import RTOLayer
from rto_tf.policy.attachments import Attachment, check_column_of
from rto_tf.policy.prefixes import output_names


def named_outputs(model: keras.Model, outputs: Any) -> dict[str, Any]:
    """Returns the outputs by name. A single unnamed one is `score`."""
    if isinstance(outputs, Mapping):
        return dict(outputs)
    parts = keras.tree.flatten(outputs)
    names = list(getattr(model, "output_names", None) or ())
    if len(set(names)) != len(parts):
        names = [f"output_{index}" for index in range(len(parts))]
    return {"score": parts[0]} if len(parts) == 1 else dict(zip(names, parts, strict=True))


@dataclasses.dataclass(frozen=True)
class Head:
    """A layer, and the arguments of `append_to_model` that attach it.

    Attributes:
        groups, key: The names of inputs.
        output, column: Where the score is. Either may be None.
    """

    layer: RTOLayer
    groups: tuple[str, ...]
    key: str | None
    output: str | None
    column: int | None
    prefix: str

    @property
    def bands(self) -> dict[str, Bands]:
        """The bands of each input that has any."""
        bands = self.layer.options.regrouping.bands
        pairs = zip(self.groups, self.layer.slots.features, strict=True)
        return {name: bands[feature] for name, feature in pairs if feature in bands}

    def attachment(self, output: str) -> Attachment:
        """Returns how the policy is attached, given the name of its score's output."""
        return Attachment(self.layer.options, self.prefix, (output,), self.column, self.key)

    def groups_in(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the group columns, by the names of the layer's features."""
        columns = (inputs[name] for name in self.groups)
        return dict(zip(self.layer.slots.features, columns, strict=True))

    def name_in(self, outputs: Mapping[str, Any]) -> str:
        """Returns the output that was named, or else the only output."""
        if self.output is None and len(outputs) == 1:
            return next(iter(outputs))
        if self.output is None or self.output not in outputs:
            raise InputError(
                "{@score_output} must name one of the model's outputs, {outputs!L}; got "
                "{score_output!r}.",
                score_output=self.output,
            )
        return self.output

    def scores_in(self, outputs: Mapping[str, Any]) -> Any:
        """Returns the scores among the base model's outputs."""
        if taken := [name for name in output_names(self.prefix) if name in outputs]:
            raise InputError(
                "`model` already has the outputs {taken!l}. Append to its base model, or pass "
                "another {@prefix}.",
                taken=taken,
            )
        scores = outputs[self.name_in(outputs)]
        if tf.TensorShape(scores.shape).rank is not None:
            check_column_of(tuple(scores.shape), self.column, self.layer.options.outcome)
            self.layer.count_classes(scores.shape)
        return _column_of(scores, self.column)

    def weights_and_labels(self, weights: Any, y: Any, model: keras.Model) -> tuple[Any, Any]:
        """Returns the score's own, out of those for all of the base model's outputs."""
        labels = y if self.layer.options.fits_on_labels else None
        return self._part_of(weights, model), self._part_of(labels, model)

    def _part_of(self, given: Any, model: keras.Model) -> Any:
        is_by_output = isinstance(given, list | tuple) and np.ndim(given[0]) and self.output
        if is_by_output and len(given) == len(getattr(model, "output_names", ())):
            given = named_outputs(model, given)
        if isinstance(given, Mapping):
            given = given[self.name_in(given)]
        if given is None:
            return None
        given = given if tf.is_symbolic_tensor(given) else np.asarray(given)
        if len(shape := tuple(given.shape)) != 2 or shape[1] == 1:
            return given
        # Labels for two classes may be one-hot, and column 1 is then the yes.
        return _column_of(given, 1 if self.column is None and shape[1] == 2 else self.column)


def _column_of(values: Any, column: int | None) -> Any:
    is_whole = column is None or tf.TensorShape(values.shape).rank == 1
    return values if is_whole else values[:, column : (column or 0) + 1]
