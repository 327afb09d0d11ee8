"""An appended model's symbolic inputs and outputs, for `plot_model` and for Functional models."""

import keras
import tensorflow as tf

from rto_tf.model.scoring import Scoring


class Placeholders:
    """Makes them when they are asked for, and again once a fit has changed an input's type."""

    def __init__(self, model: keras.Model, scoring: Scoring) -> None:
        self._model = model
        self._scoring = scoring
        self._signature: dict[str, tf.TensorSpec] = {}
        self._inputs: dict[str, keras.KerasTensor] = {}
        self._outputs: dict[str, keras.KerasTensor] = {}

    def inputs(self) -> dict[str, keras.KerasTensor]:
        """Returns a `keras.Input` for each input of the export."""
        signature = self._scoring.signature()
        if signature != self._signature:
            self._signature = signature
            self._outputs = {}
            self._inputs = {
                name: keras.Input(tuple(spec.shape[1:]), dtype=spec.dtype.name, name=name)
                for name, spec in signature.items()
            }
        return dict(self._inputs)

    def outputs(self) -> dict[str, keras.KerasTensor]:
        """Returns the model's outputs for those."""
        inputs = self.inputs()
        self._outputs = self._outputs or self._model(inputs)
        return dict(self._outputs)
