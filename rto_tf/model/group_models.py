"""Where a row's chances of being in each group come from: the built-in head, or a user's model."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from rto_tf.base.messages import InputError, Message
from rto_tf.layers import compatibility
from rto_tf.layers.state import ConstantsInTraces
from rto_tf.model.routing import Routing, routing_for

# The most numbers of one row that the head reads. It is no model for images or for long texts.
_MOST_FEATURES = 10_000


class GroupHead(keras.layers.Layer, ConstantsInTraces):
    """A linear softmax on `HeadFeatures`. It has weights once the number of groups is known."""

    kernel: keras.Variable
    bias: keras.Variable

    def __init__(self) -> None:
        super().__init__(name="group_head", dtype="float64", autocast=False)
        self.built = True

    def call(self, features: tf.Tensor) -> tf.Tensor:
        """Returns the chances."""
        kernel, bias = self._values() if self._traces_constants else self.weights
        logits = tf.matmul(tf.cast(features, tf.float64), kernel)
        return tf.nn.softmax(tf.nn.bias_add(logits, bias))

    def assign(self, kernel: np.ndarray, bias: np.ndarray) -> bool:
        """Sets the weights, and says whether they had to be made for that shape."""
        is_new = not self.weights or tuple(self.kernel.shape) != kernel.shape
        if is_new:
            fixed = {"initializer": "zeros", "trainable": False, "autocast": False}
            with compatibility.unlocked(self):
                compatibility.drop_weights(self)
                self.kernel = self.add_weight(kernel.shape, name="kernel", **fixed)
                self.bias = self.add_weight(bias.shape, name="bias", **fixed)
        self.set_weights([kernel, bias])
        return is_new

    def require_trained(self) -> None:
        """Refuses a head that no `fit` has trained."""
        if not any(weights.any() for weights in self._values()):
            raise InputError(
                "The head that infers the group is not trained. Call `fit` on the appended model. "
                "For thresholds that were fitted elsewhere, pass the {@group_model} that gave "
                "their chances."
            )

    def load_own_variables(self, store: Any) -> None:
        """Takes a file's weights, whatever its number of groups."""
        if len(store.keys()):
            self.assign(np.asarray(store["0"]), np.asarray(store["1"]))

    def _values(self) -> list[np.ndarray]:
        with tf.init_scope():
            return self.get_weights()


class HeadFeatures:
    """Runs a base model, and returns what its first trainable layers read along with its outputs.

    Later layers have lost what they do not need for the score, and much of the group with it. Of
    an `Embedding` it takes the output, since an id is no quantity. A model whose layers cannot be
    seen counts as one layer, so its inputs are taken.

    Attributes:
        width: The number of features in a row.
    """

    def __init__(self, model: keras.Model, routing: Routing) -> None:
        graph = compatibility.graph_of(model)
        has_plain_call = type(model).call.__module__.startswith("keras.")
        tensors = _first_tensors(graph) if graph is not None and has_plain_call else []
        self._model = model
        self._routing = routing
        self._joint = None
        if graph is not None and tensors:
            # One graph for both, or a request would pay for every lookup twice.
            self._joint = keras.Model(graph.input, [*graph.outputs, *tensors])
            self._outputs = graph._outputs_struct
        else:
            specs = routing.base.items()
            tensors = [
                keras.KerasTensor((None, *shape), dtype or "float32", name=name)
                for name, (shape, dtype) in specs
            ]
            _require_quantities(model, tensors)
        self._widths = list(map(_width_of, tensors))
        self.width = sum(self._widths)
        if self.width > _MOST_FEATURES:
            raise _no_features(Message("they read {width:,} numbers per row", width=self.width))

    def run(self, named: Mapping[str, Any]) -> tuple[Any, tf.Tensor]:
        """Returns the base model's outputs, and the features."""
        inputs = self._routing.for_base(named)
        if self._joint is None:
            outputs = self._model(inputs, training=False)
            tensors = [keras.ops.convert_to_tensor(named[name]) for name in self._routing.base]
            _require_quantities(self._model, tensors)
        else:
            both = self._joint(inputs, training=False)
            count = len(both) - len(self._widths)
            outputs = keras.tree.pack_sequence_as(self._outputs, both[:count])
            tensors = both[count:]
        columns = list(map(_as_columns, tensors, self._widths))
        return outputs, tf.concat(columns, 1) if len(columns) > 1 else columns[0]


def _first_tensors(graph: keras.Function) -> list[keras.KerasTensor]:
    """Returns the tensors that no learnt weight has shaped, where they meet one that has."""
    learnt: set[int] = set()
    first: dict[int, keras.KerasTensor] = {}
    for operation, inputs, outputs in compatibility.calls_in(graph):
        raw = [tensor for tensor in inputs if id(tensor) not in learnt]
        if len(raw) == len(inputs) and not compatibility.has_learnt_weights(operation):
            continue
        learnt.update(map(id, outputs))
        if raw and isinstance(operation, keras.layers.Embedding):
            raw = outputs
        elif raw:
            _require_quantities(operation, raw)
        first.update((id(tensor), tensor) for tensor in raw)
    return list(first.values())


def _require_quantities(reader: keras.Operation, tensors: Sequence[Any]) -> None:
    layers = compatibility.layers_within(reader)
    takes_ids = any(isinstance(layer, keras.layers.Embedding) for layer in layers)
    if takes_ids or any(tf.as_dtype(tensor.dtype) == tf.string for tensor in tensors):
        raise _no_features(Message("{name!r} takes text or ids", name=reader.name))


def _width_of(tensor: keras.KerasTensor) -> int:
    shape = tensor.shape[1:]
    if None in shape or tensor.sparse:
        raise _no_features(Message("they read sparse rows, or rows of no fixed length"))
    return math.prod(shape)


def _no_features(reason: Message) -> InputError:
    return InputError(
        "The built-in head infers the group from what the base model's first trainable layers "
        "read, and here {reason}. Pass a {@group_model}: a Keras model from the same inputs to "
        "the chance of each group.",
        reason=reason,
    )


def _as_columns(tensor: tf.Tensor, width: int) -> tf.Tensor:
    # An export takes float32, so rows that come as float64 must give the same chances.
    tensor = tf.cast(tensor, tf.float32)
    return tensor if tensor.shape.rank == 2 else tf.reshape(tensor, [-1, width])


def group_model_inputs(group_model: keras.Model, base: Routing) -> Any:
    """Returns how a user's model takes the base model's inputs, with their names in place."""
    routing = routing_for(group_model, (), None, "group_model")
    if routing.base.keys() <= base.base.keys():
        return routing.structure
    if len(routing.base) == len(base.base) == 1 and not routing.has_named_inputs:
        return keras.tree.map_structure(lambda _: next(iter(base.base)), routing.structure)
    raise InputError(
        "{@group_model} takes {extra!l}, and the base model takes only {inputs!L}. A request "
        "carries nothing else, so give it those inputs or some of them, by the same names.",
        extra=[name for name in routing.base if name not in base.base],
        inputs=list(base.base),
    )


def chances_in(outputs: Any) -> Any:
    """Returns the one output of a user's model, which must have a column for each group."""
    parts = keras.tree.flatten(outputs)
    shapes = [tuple(part.shape) for part in parts]
    if len(shapes) > 1 or len(shapes[0]) != 2 or shapes[0][1] == 1:
        raise InputError(
            "{@group_model} must have one output, with a column for each group in sorted order; "
            "it gives the shapes {shapes!l}. End it in a softmax, also for two groups."
        )
    return parts[0]
