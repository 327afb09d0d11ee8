"""`append_to_model`: a Keras model with an `RTOLayer` after it."""

import inspect
import types
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from rto_tf.core.data.groups import input_names
from rto_tf.core.data.values import is_name
from rto_tf.core.files import PathLike
from rto_tf.core.messages import InputError, warn
from rto_tf.layers import graph_rule, training
from rto_tf.layers.base_outputs import named_outputs, scores_in
from rto_tf.layers.config import with_version, without_version
from rto_tf.layers.gap_metric import GapMetric
from rto_tf.layers.keras2 import refuse_keras2
from rto_tf.layers.layer import RTOLayer, engine_of
from rto_tf.layers.routing import Routing, routing_for
from rto_tf.layers.survey import is_arrays, survey
from rto_tf.publishing import publish

# `fit` warns if it leaves a group's rate this far from the optimum.
_FIT_TOLERANCE = 0.01


def append_to_model(
    model: keras.Model,
    layer: RTOLayer,
    group_features: Sequence[str] | None = None,
    key_feature: str | None = None,
    *,
    score_output: str | None = None,
) -> "FairModel":
    """Returns a model that runs `model` and then `layer`. It shares both, and changes no weight.

    Its `fit` trains the thresholds alone, and its `export` writes a SavedModel. It takes a dict
    of the base model's inputs and the features below, and returns a dict of the base model's
    outputs (a single unnamed one as `score`), `rto_prediction`, `rto_decision` and
    `rto_known_group`.

    Args:
        model: A Functional, Sequential or subclassed Keras 3 model that has been built.
        layer: An `RTOLayer`, fitted or not.
        group_features: The inputs that hold the group; by default the layer's. One that is not
            an input of `model` becomes a new input, which `model` never sees.
        key_feature: Likewise, the input whose value fixes each row's draw, such as a customer id.
        score_output: The output that holds the score, if `model` has several.
    """
    _check_arguments(model, layer, key_feature)
    engine = engine_of(layer)
    features = input_names(engine.features, engine.arity, group_features)
    routing = routing_for(model, features, key_feature)
    if isinstance(model, keras.Function):
        scores_in(named_outputs(model, model.output), score_output)
    engine.features = engine.features or features
    return FairModel(model, layer, routing, score_output)


@keras.saving.register_keras_serializable(package="rto_tf")
class FairModel(keras.Model):
    """What `append_to_model` returns. `base_model` and `rto_layer` are its two parts."""

    def __init__(
        self,
        model: keras.Model,
        layer: RTOLayer,
        routing: Routing,
        score_output: str | None,
        name: str | None = None,
    ) -> None:
        # Casting is left to the base model: half precision would change numeric groups.
        super().__init__(name=name, dtype="float32", autocast=False)
        self.supports_jit = False
        self.base_model, self.rto_layer = model, layer
        self._routing, self._score_output, self._engine = routing, score_output, engine_of(layer)
        # Held where Keras does not look for state to store: the sums last for one epoch.
        self._unsaved = types.SimpleNamespace(gap=None)
        self.built = True

    @property
    def trainable_variables(self) -> list[keras.Variable]:
        """λ and μ alone. The base model is frozen here without being changed itself."""
        return self.rto_layer.trainable_variables

    trainable_weights = trainable_variables

    @property
    def non_trainable_weights(self) -> list[keras.Variable]:
        """The base model's weights, and the layer's state."""
        return [*self.base_model.weights, *self.rto_layer.non_trainable_weights]

    @property
    def non_trainable_variables(self) -> list[keras.Variable]:
        """The base model's variables, and the layer's state."""
        return [*self.base_model.variables, *self.rto_layer.non_trainable_variables]

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        """The gap, once the groups are known."""
        if self._unsaved.gap is None and self._engine.vocabulary:
            with tf.init_scope():
                self._unsaved.gap = GapMetric(len(self._engine.vocabulary))
        return [self._unsaved.gap] if self._unsaved.gap is not None else []

    def __call__(self, inputs: Any, **kwargs: Any) -> Any:
        """Returns the base model's outputs and the layer's."""
        return super().__call__(self._routing.arrays(inputs), **kwargs)

    def call(self, inputs: dict[str, Any]) -> dict[str, tf.Tensor]:
        """Returns the base model's outputs and the layer's."""
        key = self._routing.key
        if key is not None and key not in inputs:
            raise InputError(
                'The inputs lack the key feature {key!r}. Pass it; "" gets a fresh draw.', key=key
            )
        self._engine.require_fitted()
        outputs, scores, groups = self._run_base(inputs)
        return {**outputs, **self.rto_layer.serve(scores, groups, inputs[key] if key else None)}

    def compile(self, optimizer: Any = None, loss: Any = None, **kwargs: Any) -> None:
        """Prepares for `fit`. No optimizer or loss is needed: the layer has its own step."""
        settings = {n: kwargs.pop(n) for n in ("run_eagerly", "steps_per_execution") if n in kwargs}
        given = {"optimizer": optimizer, "loss": loss, **kwargs}
        if unused := [name for name, value in given.items() if value not in (None, False, "auto")]:
            warn(
                "`compile` ignores {unused!l}: the thresholds have their own training step.",
                unused=unused,
            )
        super().compile(optimizer=None, jit_compile=False, **settings)

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """Trains the thresholds by SGD. It takes what `keras.Model.fit` takes.

        It first reads the data once, to check it and find the groups, and afterwards warns if the
        thresholds are short of the optimum. Labels matter only to `rho="labels"`.
        """
        given = inspect.signature(keras.Model.fit).bind(self, *args, **kwargs).arguments
        del given["self"]
        if given.get("class_weight") is not None:
            raise InputError("`class_weight` does not apply to thresholds. Use {@sample_weight}.")
        given["x"] = self._data(given.get("x"))
        if given.get("validation_data") is not None:
            x, *rest = keras.utils.unpack_x_y_sample_weight(given["validation_data"])
            given["validation_data"] = (self._data(x), *rest)
        sample = survey(given, self._engine, self._routing, lambda x: self._run_base(x)[1:])
        self._engine.require_trainable()
        history = super(FairModel, self._compiled()).fit(**given)
        if sample is not None:
            remedy = "Train for more `epochs` on shuffled rows, or call `adapt` on the layer."
            training.warn_if_short(self._engine, sample, _FIT_TOLERANCE, remedy)
        return history

    def evaluate(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Returns the gap on the data."""
        self._engine.require_fitted()
        return super(FairModel, self._compiled()).evaluate(self._data(x), *args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        """Returns a dict of arrays. Unlike Keras's own, it takes NumPy arrays of text."""
        self._engine.require_fitted()
        return super().predict(self._data(x), *args, **kwargs)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        """Takes one step of the layer on the base model's scores."""
        self._engine.step(*self._measure(data), False)
        return self.get_metrics_result()

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        """Adds a batch to the gap."""
        self._measure(data)
        return self.get_metrics_result()

    def get_metrics_result(self) -> dict[str, Any]:
        """Returns {"gap": ...}, over the batches of this epoch."""
        results = {metric.name: metric.result() for metric in self.metrics}
        return (
            {name: float(v) for name, v in results.items()} if tf.executing_eagerly() else results
        )

    def export(
        self,
        filepath: PathLike,
        format: str = "tf_saved_model",
        verbose: bool = False,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> None:
        """Writes a SavedModel, with its policy file, to a new folder, whole or not at all.

        Each new input has the type and shape in which the model last met it.
        """
        if format != "tf_saved_model":
            raise InputError('`format` must be "tf_saved_model"; got {format!r}.', format=format)
        policy = self.rto_layer.to_policy()
        signature = input_signature or [self._routing.signature(self._engine.dtypes)]
        with publish(filepath, policy) as folder:
            super().export(folder, format, verbose=verbose, input_signature=signature, **kwargs)

    def get_config(self) -> dict[str, Any]:
        """Returns the configuration, with those of the base model and the layer."""
        return with_version(
            name=self.name,
            model=keras.saving.serialize_keras_object(self.base_model),
            layer=keras.saving.serialize_keras_object(self.rto_layer),
            routing=self._routing.stored(),
            score_output=self._score_output,
        )

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "FairModel":
        """Returns a model with this configuration."""
        arguments = without_version(config)
        for part in ("model", "layer"):
            arguments[part] = keras.saving.deserialize_keras_object(arguments[part], custom_objects)
        return cls(**{**arguments, "routing": Routing.restored(arguments["routing"])})

    def get_compile_config(self) -> None:
        """Returns nothing to store: `fit` compiles the model if need be."""

    def _compiled(self) -> "FairModel":
        if not self.compiled:
            self.compile()
        return self

    def _data(self, x: Any) -> Any:
        return self._routing.arrays(x) if is_arrays(x) else x

    def _run_base(self, inputs: Any) -> tuple[dict[str, tf.Tensor], tf.Tensor, dict[str, Any]]:
        """Returns the base model's outputs, its scores, and the group columns."""
        named = self._routing.named(inputs)
        self._routing.note(named)
        outputs = self.base_model(self._routing.for_base(named), training=False)
        outputs = named_outputs(self.base_model, outputs)
        columns = (named[name] for name in self._routing.groups)
        groups = dict(zip(self._engine.features, columns, strict=True))
        return outputs, scores_in(outputs, self._score_output), groups

    def _measure(self, data: Any) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Adds a batch to the gap, and returns its scores, group indices and weights."""
        x, _, weights = keras.utils.unpack_x_y_sample_weight(data)
        scores, codes, weights = self._engine.usable_rows(*self._run_base(x)[1:], weights)
        rule, thresholds = (
            self._engine.options.ramp,
            self._engine.multipliers.row_thresholds(codes),
        )
        h = graph_rule.predictions(scores, thresholds, rule, tf.ones_like(scores, tf.bool))
        self.metrics[0].update_state(h, codes, weights)
        return scores, codes, weights


def _check_arguments(model: Any, layer: Any, key_feature: Any) -> None:
    refuse_keras2(model)
    if not isinstance(model, keras.Model):
        raise InputError(
            "`model` must be a Keras 3 model; got {model!r}. For a SavedModel, use "
            "`rto_tf.append_to_saved_model`.",
            model=model,
        )
    if isinstance(model, FairModel):
        raise InputError("`model` already has an RTOLayer. Append to its `base_model` instead.")
    if not isinstance(layer, RTOLayer):
        raise InputError(
            "`layer` must be an RTOLayer; got {layer!r}. For a policy, pass "
            "`RTOLayer.from_policy(policy)`.",
            layer=layer,
        )
    if key_feature is not None and not is_name(key_feature):
        raise InputError(
            "{@key_feature} must be the name of an input; got {key_feature!r}.",
            key_feature=key_feature,
        )
