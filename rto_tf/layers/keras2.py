"""Refuses Keras 2 (tf_keras), inside whose models a Keras 3 layer gives wrong values silently."""

import sys
from typing import Any

from rto_tf.core.messages import InputError


def refuse_keras2(*values: Any) -> None:
    """Refuses Keras 2 models and tensors, and any call made from within a Keras 2 layer."""
    if "tf_keras" not in sys.modules:
        return
    classes = (cls for value in values for cls in type(value).__mro__)
    # Keras 2 has no public way to ask whether one of its layers is running.
    calls = sys.modules.get("tf_keras.src.engine.base_layer_utils")
    is_inside = calls is not None and calls.call_context().in_call
    if is_inside or any(cls.__module__.startswith("tf_keras.") for cls in classes):
        raise InputError(
            "RTOLayer is a Keras 3 layer, and cannot be part of a Keras 2 (tf_keras) model. "
            "Export that model, and pass the export to `rto_tf.append_to_saved_model`."
        )
