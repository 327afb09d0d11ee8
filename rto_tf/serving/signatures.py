"""Works out where each wrapped signature gets its groups and its key."""

import dataclasses
import keyword
import re
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from rto_tf.base.messages import InputError, Message, warn
from rto_tf.base.types import Ints
from rto_tf.data.groups import parts_of
from rto_tf.data.regrouping import Bands
from rto_tf.policy.policy import Policy
from rto_tf.serving.features import Feature, Traffic, example_dtype, group_positions, shown_dtype
from rto_tf.serving.parsers import FeatureSpec, example_inputs
from rto_tf.serving.session import DEFAULT_SIGNATURE, Tensors, dense_specs
from rto_tf.serving.source import Source

_RENAME = Message("Pass another name in {@group_features} or {@key_feature}")


@dataclasses.dataclass(frozen=True)
class Signature:
    """A signature to wrap.

    Attributes:
        name: Its key in the SavedModel.
        definition: The source's SignatureDef.
        examples: For each input of serialized tf.Examples, the features that the model reads.
        policy: The policy that it will apply.
        groups: The group features, in the policy's order.
        key: The key feature, if there is one.
        known_values: For each of the policy's groups that a request can name, some raw values of
            each group feature.
    """

    name: str
    definition: Any
    examples: Mapping[str, Mapping[str, FeatureSpec]]
    policy: Policy
    groups: tuple[Feature, ...]
    key: Feature | None
    known_values: Sequence[tuple[Any, ...]]

    @property
    def features(self) -> tuple[Feature, ...]:
        """The group features, then the key."""
        return (*self.groups, self.key) if self.key else self.groups

    @property
    def added(self) -> list[Feature]:
        """The features that become new inputs."""
        return [f for f in self.features if (f.parsed_from or f.name) not in self.definition.inputs]

    def positions(self, inputs: Tensors) -> Ints:
        """Returns each row's place among the policy's groups, or -1 if it is not there."""
        return group_positions(self.policy, [feature.read(inputs) for feature in self.groups])


def read_signature_names(source: Source, signatures: Any) -> list[str]:
    """Returns the signatures to wrap: the default one, and those that `signatures` names."""
    is_many = isinstance(signatures, Sequence | set | frozenset) and not isinstance(signatures, str)
    named = list(signatures) if is_many else [] if signatures is None else [signatures]
    if DEFAULT_SIGNATURE in source.signatures or not named:
        named.insert(0, DEFAULT_SIGNATURE)
    for name in named:
        if not isinstance(name, str) or name not in source.signatures:
            raise InputError(
                "{@source} has no signature {name!r}; it has {available!L}. Name those to wrap "
                "in {@signatures}, or export the model with the signature that you serve.",
                available=sorted(source.signatures),
            )
    return list(dict.fromkeys(named))


def plan_signature(
    source: Source,
    name: str,
    policy: Policy,
    group_names: Sequence[str],
    key_name: str | None,
    dtypes: Mapping[str, str],
    traffic: Sequence[Traffic],
) -> Signature:
    """Finds each feature in a signature: as an input, in its tf.Examples, or as new."""
    definition = source.signatures[name]
    inputs, examples = dense_specs(definition.inputs), example_inputs(source.graph, definition)

    def locate(feature: str, fitted: str | None) -> Feature:
        declared = dtypes.get(feature)
        if feature in inputs and feature not in examples:
            return _existing_input(name, feature, inputs[feature])
        if examples:
            holder = _examples_input(name, feature, examples)
            if parsed := examples[holder].get(feature):
                return Feature(feature, _parsed_dtype(name, feature, parsed, declared), holder)
            shown = shown_dtype(feature, declared, traffic)
            return Feature(feature, shown or example_dtype(fitted or "string"), holder, not shown)
        _check_new_input(name, feature, list(inputs))
        dtype = declared or fitted or shown_dtype(feature, None, traffic) or "string"
        return Feature(feature, tf.as_dtype(dtype))

    located = map(locate, group_names, policy.input_dtypes)
    bands = map(policy.options.regrouping.bands.get, policy.group_features or [""])
    groups = tuple(_with_bands(name, *pair) for pair in zip(located, bands, strict=True))
    key = locate(key_name, None) if key_name else None
    known_values = _known_values(name, groups, policy)
    return Signature(name, definition, examples, policy, groups, key, known_values)


def _existing_input(signature: str, name: str, spec: tf.TensorSpec) -> Feature:
    dtype = spec.dtype
    is_column = any(spec.shape.is_compatible_with(shape) for shape in ([None], [None, 1]))
    has_text = dtype in (tf.string, tf.bool) or dtype.is_integer or dtype.is_floating
    if not is_column or not has_text:
        raise InputError(
            "The input {name!r} of signature {signature!r} is {dtype} of shape {shape}, but a "
            "group or a key is one value per row, of shape (n,) or (n, 1). {rename}, and it is "
            "added as a new input.",
            dtype=dtype.name,
            shape=spec.shape,
            rename=_RENAME,
        )
    return Feature(name, dtype)


def _with_bands(signature: str, feature: Feature, bands: Bands | None) -> Feature:
    if bands and feature.dtype in (tf.string, tf.bool):
        raise InputError(
            "{@regroup} puts {name!r} into bands, so it must be a number, but signature "
            "{signature!r} takes it as {dtype}. Name a numeric feature in {@group_features}, and "
            "check {@feature_dtypes}.",
            name=feature.name,
            dtype=feature.dtype.name,
        )
    return dataclasses.replace(feature, bands=bands)


def _examples_input(
    signature: str, name: str, examples: Mapping[str, Mapping[str, FeatureSpec]]
) -> str:
    """Returns the input whose tf.Examples hold a feature."""
    holders = [holder for holder in examples if name in examples[holder]] or list(examples)
    if len(holders) > 1:
        raise InputError(
            "Signature {signature!r} takes tf.Examples in {holders!l}, so it is unclear which "
            "holds {name!r}. Export a signature that has {name!r} as an input.",
            holders=sorted(holders),
        )
    return holders[0]


def _parsed_dtype(signature: str, name: str, parsed: FeatureSpec, declared: str | None) -> tf.DType:
    if declared and parsed.dtype != example_dtype(declared):
        raise InputError(
            "{@feature_dtypes} gives {name!r} as {declared}, but signature {signature!r} parses "
            "it as {dtype}, so every request would fail. Leave that entry out.",
            dtype=parsed.dtype.name,
        )
    if parsed.size != 1:
        raise InputError(
            "Signature {signature!r} parses {size} values per row of {name!r}, but a group or a "
            "key is one value. {rename}.",
            size=parsed.size,
            rename=_RENAME,
        )
    return parsed.dtype


def _check_new_input(signature: str, name: str, inputs: list[str]) -> None:
    def plain(text: str) -> str:
        return re.sub(r"\W", "_", text).lower()

    if twins := [other for other in inputs if plain(other) == plain(name)]:
        raise InputError(
            "Signature {signature!r} has no input {name!r}, and cannot have one beside {twin!r}. "
            "{rename}. Its inputs are {inputs!L}.",
            twin=twins[0],
            rename=_RENAME,
        )
    is_reserved = keyword.iskeyword(name.lower()) or name.lower() == "self"
    if is_reserved or not re.fullmatch(r"[A-Za-z][\w./-]*", name, re.ASCII):
        raise InputError(
            "TensorFlow does not allow {name!r} as the name of an input: it must be ASCII, begin "
            "with a letter, have no spaces, and not be a Python keyword. {rename}.",
            rename=_RENAME,
        )


def _known_values(signature: str, features: Sequence[Feature], policy: Policy) -> list[tuple]:
    merges = [policy.options.regrouping.merges.get(f, {}) for f in policy.group_features or [""]]
    values = {
        g: tuple(map(Feature.values_in, features, parts_of(g), merges)) for g in policy.groups
    }
    if lost := [group for group, parts in values.items() if not all(parts)]:
        fact = Message(
            "Signature {signature!r} takes {types}, so no request can name {lost!l}.",
            types=", ".join(f"{feature.name!r} as {feature.dtype.name}" for feature in features),
        )
        remedy = Message("Fit on the values that requests hold, or check {@feature_dtypes}.")
        if len(lost) == len(values):
            raise InputError(
                "{fact} Every row would be left unadjusted. {remedy}", fact=fact, remedy=remedy
            )
        warn("{fact} {remedy}", fact=fact, remedy=remedy)
    return [parts for parts in values.values() if all(parts)]
