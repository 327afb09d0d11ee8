"""`append_to_model`: checks the arguments, and joins a Keras model and an `RTOLayer`."""

from collections.abc import Sequence
from typing import Any

import keras

from rto_tf.base.messages import InputError
from rto_tf.data.groups import input_names
from rto_tf.data.values import is_name
from rto_tf.layers.compatibility import refuse_keras2
from rto_tf.layers.layer import RTOLayer
from rto_tf.model.fair_model import FairModel, first_model
from rto_tf.model.routing import routing_for
from rto_tf.policy.prefixes import DEFAULT_PREFIX


def append_to_model(
    model: keras.Model,
    layer: RTOLayer,
    group_features: Sequence[str] | None = None,
    key_feature: str | None = None,
    *,
    score_output: str | None = None,
    score_column: int | None = None,
    prefix: str = DEFAULT_PREFIX,
) -> FairModel:
    """Returns a model that runs `model` and then `layer`. It shares both, and trains neither.

    Its `fit` trains the thresholds alone, and its `export` writes a SavedModel. It takes a dict
    of the base model's inputs and the features below, and returns a dict of the base model's
    outputs (a single unnamed one as `score`), `rto_prediction`, `rto_decision` and
    `rto_known_group`. Once the weights of `model` change, it must be fitted again.

    >>> import keras
    >>> model = keras.Sequential([keras.Input((1,)), keras.layers.Activation("sigmoid")])
    >>> fair = rto_tf.append_to_model(model, rto_tf.RTOLayer(epsilon=0.02), ["sex"])
    >>> rows = {"income": np.linspace(-2, 2, 600)[:, None], "sex": ["F", "M"] * 250 + ["M"] * 100}
    >>> round(fair.fit(rows, batch_size=200, verbose=0).history["gap"][-1], 3)
    0.02

    Args:
        model: A Functional, Sequential or subclassed Keras 3 model that has been built. To adjust
            a second score, pass what this function returned for the first. If that one's layer is
            fitted, it is frozen: its `trainable` becomes False.
        layer: An `RTOLayer`, fitted or not.
        group_features: The inputs that hold the group; by default the layer's. One that is not
            an input of `model` becomes a new input, which `model` never sees.
        key_feature: Likewise, the input whose value fixes each row's draw, such as a customer id.
        score_output: The output that holds the score, if `model` has several.
        score_column: The score's column in that output, counted from 0, if it holds several.
        prefix: What the names of the added outputs begin with.
    """
    _check_arguments(model, layer, key_feature)
    state = layer.state
    layer_features = state.vocabulary.features
    if not layer_features and not group_features:
        layer_features = tuple(state.options.regrouping)
    features = input_names(layer_features, state.vocabulary.arity, group_features)
    routing = routing_for(first_model(model), features, key_feature)
    fair = FairModel(model, layer, routing, score_output, score_column, prefix)
    fair.check_score()
    state.name_features(features)
    _freeze_fitted_layers(model)
    return fair


def _freeze_fitted_layers(model: keras.Model) -> None:
    """Keeps a policy that has been fitted, and perhaps audited, from moving with the next one."""
    while isinstance(model, FairModel):
        if model.rto_layer.state.is_fitted():
            model.rto_layer.trainable = False
        model = model.base_model


def _check_arguments(model: Any, layer: Any, key_feature: Any) -> None:
    refuse_keras2(model)
    if not isinstance(model, keras.Model):
        raise InputError(
            "`model` must be a Keras 3 model; got {model!r}. For a SavedModel, use "
            "`rto_tf.append_to_saved_model`."
        )
    if not isinstance(layer, RTOLayer):
        raise InputError(
            "`layer` must be an RTOLayer; got {layer!r}. For a policy, pass "
            "`RTOLayer.from_policy(policy)`."
        )
    if key_feature is not None and not is_name(key_feature):
        raise InputError("{@key_feature} must be the name of an input; got {key_feature!r}.")
