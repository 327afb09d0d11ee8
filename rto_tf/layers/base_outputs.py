"""Names a Keras model's outputs, and finds its score among them."""

from collections.abc import Mapping
from typing import Any

import keras

from rto_tf.core.messages import InputError
from rto_tf.core.policy import DECISION, KNOWN_GROUP, PREDICTION


def named_outputs(model: keras.Model, outputs: Any) -> dict[str, Any]:
    """Returns the outputs by name. A single unnamed one is `score`."""
    if isinstance(outputs, Mapping):
        named = dict(outputs)
    else:
        parts = keras.tree.flatten(outputs)
        names = list(getattr(model, "output_names", None) or ())
        if len(set(names)) != len(parts):
            names = [f"output_{index}" for index in range(len(parts))]
        named = {"score": parts[0]} if len(parts) == 1 else dict(zip(names, parts, strict=True))
    if taken := [name for name in (PREDICTION, DECISION, KNOWN_GROUP) if name in named]:
        raise InputError(
            "`model` already has the outputs {taken!l}. Append to its base model.", taken=taken
        )
    return named


def scores_in(outputs: Mapping[str, Any], score_output: str | None) -> Any:
    """Returns the output called `score_output`, or else the only output."""
    if score_output is None and len(outputs) == 1:
        return next(iter(outputs.values()))
    if score_output is None or score_output not in outputs:
        raise InputError(
            "{@score_output} must name one of the model's outputs, {outputs!L}; got "
            "{score_output!r}.",
            outputs=outputs,
            score_output=score_output,
        )
    return outputs[score_output]
