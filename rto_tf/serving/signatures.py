"""Works out where each wrapped signature gets its groups and its key."""

from __future__ import annotations

import dataclasses
import keyword
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rto_tf.core.data.groups import input_names, parts_of
from rto_tf.core.data.values import FEATURE_DTYPES, text_of
from rto_tf.core.messages import InputError, listing, warn
from rto_tf.core.policy import Policy
from rto_tf.core.types import Group
from rto_tf.serving.parsers import Parsed, example_inputs
from rto_tf.serving.session import DEFAULT_SIGNATURE
from rto_tf.serving.source import Source


@dataclasses.dataclass(frozen=True)
class Wanted:
    """The features that a policy needs, by their names in requests, and the declared types."""

    groups: tuple[str, ...]
    key: str | None
    dtypes: Mapping[str, str]


@dataclasses.dataclass(frozen=True)
class Feature:
    """A group feature or the key. `within` names the tf.Example input that holds it, if any."""

    name: str
    dtype: tf.DType
    within: str | None

    def value_of(self, text: str) -> Any:
        """Returns the value of this feature's type that is spelled `text`, or None if none is."""
        if self.dtype == tf.string:
            return text.encode()
        try:
            with np.errstate(over="ignore"):
                value = np.array(int(text)).astype(self.dtype.as_numpy_dtype).item()
            return value if text_of(self.name, value) == text else None
        except (ValueError, OverflowError):
            return None


@dataclasses.dataclass(frozen=True)
class Signature:
    """A signature to wrap.

    Attributes:
        name: Its key in the SavedModel.
        definition: The source's SignatureDef.
        examples: For each input of serialized tf.Examples, the features that the model reads.
        groups: The group features, in the policy's order.
        key: The key feature, if there is one.
        reachable: The policy's groups that the features' types can spell, with their values.
    """

    name: str
    definition: Any
    examples: Mapping[str, Mapping[str, Parsed]]
    groups: tuple[Feature, ...]
    key: Feature | None
    reachable: Mapping[Group, tuple[Any, ...]]

    @property
    def features(self) -> tuple[Feature, ...]:
        """The group features, then the key."""
        return (*self.groups, self.key) if self.key else self.groups

    @property
    def added(self) -> list[Feature]:
        """The features that become new inputs."""
        return [f for f in self.features if not f.within and f.name not in self.definition.inputs]


def read_wanted(policy: Policy, group_features: Any, key_feature: Any, dtypes: Any) -> Wanted:
    """Validates the arguments of `append_to_saved_model` that name features."""
    groups = input_names(policy.group_features, len(policy.feature_dtypes), group_features)
    if key_feature is not None:
        if not isinstance(key_feature, str) or not key_feature or key_feature in groups:
            raise InputError(
                "{@key_feature} must name one feature that tells people apart, such as a customer "
                "id, and not a group feature; got {key_feature!r}.",
                key_feature=key_feature,
            )
        if not policy.options.scale.decides:
            raise InputError(
                "{@key_feature} does not apply to {@score_type:regression}, which draws no "
                "decisions; got {key_feature!r}. Leave {@key_feature} out.",
                key_feature=key_feature,
            )
    names = (*groups, key_feature) if key_feature else groups
    declared = {} if dtypes is None else dtypes
    if isinstance(declared, Mapping):
        declared = {name: getattr(dtype, "name", dtype) for name, dtype in declared.items()}
        if all(name in names and dtype in FEATURE_DTYPES for name, dtype in declared.items()):
            return Wanted(groups, key_feature, declared)
    raise InputError(
        "{@feature_dtypes} must be a dict from the features {names!l} to one of "
        "{feature_dtypes!l}; got {dtypes!r}.",
        names=names,
        feature_dtypes=FEATURE_DTYPES,
        dtypes=dtypes,
    )


def read_signature_names(source: Source, signatures: Any) -> list[str]:
    """Returns the signatures to wrap: the default one, and those that `signatures` names."""
    is_many = isinstance(signatures, Sequence | set | frozenset) and not isinstance(signatures, str)
    named = list(signatures) if is_many else [] if signatures is None else [signatures]
    if DEFAULT_SIGNATURE in source.signatures or not named:
        named.insert(0, DEFAULT_SIGNATURE)
    for name in named:
        if not isinstance(name, str) or name not in source.signatures:
            raise InputError(
                "{@source} has no signature {name!r}; it has {signatures!L}. Name those to wrap "
                "in {@signatures}, or export the model with the signature that you serve.",
                name=name,
                signatures=sorted(source.signatures),
            )
    return list(dict.fromkeys(named))


def plan_signature(source: Source, name: str, wanted: Wanted, policy: Policy) -> Signature:
    """Finds each wanted feature in a signature: as an input, in its tf.Examples, or as new."""
    definition = source.signatures[name]
    inputs, examples = dense_specs(definition.inputs), example_inputs(source.graph, definition)

    def locate(feature: str, fitted_dtype: str) -> Feature:
        declared = wanted.dtypes.get(feature)
        if feature in inputs and feature not in examples:
            return _existing_input(name, feature, inputs[feature])
        if examples:
            return _example_feature(name, feature, examples, declared, fitted_dtype)
        _check_new_input(name, feature, list(inputs))
        return Feature(feature, tf.as_dtype(declared or fitted_dtype), None)

    groups = tuple(map(locate, wanted.groups, policy.feature_dtypes))
    key = locate(wanted.key, "string") if wanted.key else None
    return Signature(name, definition, examples, groups, key, _reachable(name, groups, policy))


def dense_specs(tensors: Mapping[str, Any]) -> dict[str, tf.TensorSpec]:
    """Returns the types and shapes of a SignatureDef's inputs or outputs, in order of name.

    Inputs are always dense. A sparse or ragged output, which no server returns, is left out.
    """
    return {
        name: tf.TensorSpec(tf.TensorShape(info.tensor_shape), tf.as_dtype(info.dtype))
        for name, info in sorted(tensors.items())
        if info.name
    }


def _existing_input(signature: str, name: str, spec: tf.TensorSpec) -> Feature:
    is_column = any(spec.shape.is_compatible_with(shape) for shape in ([None], [None, 1]))
    dtype = spec.dtype
    if not is_column or not (
        dtype in (tf.string, tf.bool) or dtype.is_integer or dtype.is_floating
    ):
        raise InputError(
            "The input {name!r} of signature {signature!r} is {dtype} of shape {shape}, but a "
            "group or a key is one value a row, of shape (n,) or (n, 1). Pass another name in "
            "{@group_features} or {@key_feature}, and it is added as a new input.",
            name=name,
            signature=signature,
            dtype=dtype.name,
            shape=spec.shape,
        )
    return Feature(name, dtype, None)


def _example_feature(
    signature: str,
    name: str,
    examples: Mapping[str, Mapping[str, Parsed]],
    declared: str | None,
    fitted: str,
) -> Feature:
    holders = [holder for holder in examples if name in examples[holder]] or list(examples)
    if len(holders) > 1:
        raise InputError(
            "Signature {signature!r} takes tf.Examples in {holders!l}, so it is unclear which "
            "holds {name!r}. Export a signature that has {name!r} as an input.",
            signature=signature,
            holders=sorted(holders),
            name=name,
        )
    # A tf.Example holds a boolean as an integer.
    dtype = tf.as_dtype((declared or fitted).replace("bool", "int64"))
    parsed = examples[holders[0]].get(name)
    if parsed and declared and parsed.dtype != dtype:
        raise InputError(
            "{@feature_dtypes} gives {name!r} as {declared}, but signature {signature!r} parses "
            "it as {dtype}, so every request would fail. Leave that entry out.",
            name=name,
            declared=declared,
            signature=signature,
            dtype=parsed.dtype.name,
        )
    if parsed and parsed.size != 1:
        raise InputError(
            "Signature {signature!r} parses {size} values a row of {name!r}, but a group or a key "
            "is one value. Pass another name in {@group_features} or {@key_feature}.",
            signature=signature,
            size=parsed.size,
            name=name,
        )
    return Feature(name, parsed.dtype if parsed else dtype, holders[0])


def _check_new_input(signature: str, name: str, inputs: list[str]) -> None:
    def plain(text: str) -> str:
        return re.sub(r"\W", "_", text).lower()

    remedy = "Pass another name in `group_features` or `key_feature`."
    twins = [other for other in inputs if plain(other) == plain(name)]
    if twins:
        raise InputError(
            "Signature {signature!r} has no input {name!r}, and cannot have one beside {twins!r}. "
            "{remedy} Its inputs are {inputs!L}.",
            signature=signature,
            name=name,
            twins=twins[0],
            remedy=remedy,
            inputs=inputs,
        )
    if not re.fullmatch(r"[A-Za-z][\w./-]*", name, re.ASCII) or (
        keyword.iskeyword(name.lower()) or name.lower() == "self"
    ):
        raise InputError(
            "TensorFlow does not allow {name!r} as the name of an input: it must be ASCII, begin "
            "with a letter, have no spaces, and not be a Python keyword. {remedy}",
            name=name,
            remedy=remedy,
        )


def _reachable(
    signature: str, features: tuple[Feature, ...], policy: Policy
) -> dict[Group, tuple[Any, ...]]:
    values = {
        group: tuple(map(Feature.value_of, features, parts_of(group)))
        for group in policy.thresholds
    }
    lost = [group for group, parts in values.items() if None in parts]
    if lost:
        types = ", ".join(f"{feature.name!r} as {feature.dtype.name}" for feature in features)
        fact = f"Signature {signature!r} takes {types}, so no request can name {listing(lost)}."
        remedy = "Fit on the values that requests hold, or check `feature_dtypes`."
        if len(lost) == len(values):
            raise InputError(
                "{fact} Every row would be left unadjusted. {remedy}", fact=fact, remedy=remedy
            )
        warn("{fact} {remedy}", fact=fact, remedy=remedy)
    return {group: parts for group, parts in values.items() if None not in parts}
