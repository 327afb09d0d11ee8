"""What a request to a wrapped signature must carry, and what of that the source did not read."""

import dataclasses
from typing import Literal

from rto_tf.serving.features import Signature
from rto_tf.serving.session import dense_specs


@dataclasses.dataclass(frozen=True)
class RequestFeature:
    """An input of a signature, or a feature of the serialized records in one.

    Attributes:
        dtype: The name of its TensorFlow type.
        parsed_from: The input whose records hold it, or None if it is an input itself.
        role: "model" if only the source reads it.
        is_new: Whether the source did not read it.
        fails_old_requests: Whether it is new, and a request without it fails. Without any other
            new feature, a row is answered: with no group, or with a fresh draw.
    """

    name: str
    dtype: str
    parsed_from: str | None
    role: Literal["model", "group", "key"] = "model"
    is_new: bool = False
    fails_old_requests: bool = False


def request_features(signature: Signature) -> list[RequestFeature]:
    """Returns what the source reads from a request, and then what only the policy does."""
    features = {}
    for name, spec in dense_specs(signature.definition.inputs).items():
        if records := signature.examples.get(name):
            for held, parsed in sorted({**records.feature_lists, **records.features}.items()):
                features[name, held] = RequestFeature(held, parsed.dtype.name, name)
        else:
            features[name, name] = RequestFeature(name, spec.dtype.name, None)
    for feature in signature.features:
        is_key = feature is signature.key
        is_new = (feature.input, feature.name) not in features
        is_needed = not feature.parsed_from or (signature.refuses_unknown_groups and not is_key)
        features[feature.input, feature.name] = RequestFeature(
            feature.name,
            feature.dtype.name,
            feature.parsed_from,
            role="key" if is_key else "group",
            is_new=is_new,
            fails_old_requests=is_new and is_needed,
        )
    return list(features.values())
