"""What a `.keras` file or a weights file holds of a layer, and how every version of it loads."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from rto_tf.base.messages import InputError, Message, warn
from rto_tf.base.types import Floats
from rto_tf.layers.kinds import kind_of
from rto_tf.layers.state import VERSION, LayerState, in_order, upgraded, weight_names
from rto_tf.layers.vocabulary import Vocabulary
from rto_tf.policy import policy_file
from rto_tf.policy.options import (
    DECLARATIONS,
    OPTION_NAMES,
    SERVING_OPTIONS,
    Options,
    option_values,
    options_among,
)

# These are stored as text, since Keras gives a meaning to some keys that a user's dict may have.
_MAPPINGS = [name for name in OPTION_NAMES if DECLARATIONS[name].form == "mapping"]
# What a layer of version 1 or 2 had, unless its configuration says otherwise.
_DEFAULTS_2 = {
    "criterion": "statistical_parity",
    "min_ratio": 1.0,
    "level_up": False,
    "favourable": "high",
}


def version_of(config: dict[str, Any]) -> int:
    """Returns a configuration's version, and refuses a later release's."""
    version = config.get("format_version", 1)
    if version not in range(1, VERSION + 1):
        raise InputError(
            "The model was saved in rto-tf's format version {version!r}, and this release reads "
            "up to version {latest}. Upgrade rto-tf.",
            latest=VERSION,
        )
    return version


def arguments_in(config: dict[str, Any]) -> dict[str, Any]:
    """Returns the arguments in a layer's or a model's configuration of any version."""
    version_of(config)
    arguments = {name: value for name, value in config.items() if name != "format_version"}
    # Version 2 holds what version 1 lacks as one text.
    return json.loads(arguments.pop("added", "{}")) | arguments


def stored_options(options: Options) -> dict[str, Any]:
    """Returns every option as it is stored, and the version."""
    plain = json.loads(json.dumps(option_values(options), default=dict))
    texts = {name: json.dumps(plain[name]) for name in _MAPPINGS if plain[name]}
    return {**plain, **texts, "format_version": VERSION}


def layer_arguments(config: dict[str, Any]) -> dict[str, Any]:
    """Undoes `stored_options`. An older layer is brought up to date, and keeps its policy's id."""
    arguments = arguments_in(config)
    if version_of(config) < 3:
        arguments = policy_file.upgraded(_DEFAULTS_2 | arguments, 2)
        # That is part of the rule, which comes with the weights.
        del arguments["unknown_rule"]
    texts = (name for name in _MAPPINGS if isinstance(arguments.get(name), str))
    return arguments | {name: json.loads(arguments[name]) for name in texts}


class WeightsRecord(keras.layers.Layer):
    """The place in a file, beside a layer's weights, that says what they are the weights of.

    Keras reads the outer layer first, so its arrays wait here for the record.

    Args:
        state: The outer layer's.
        is_rho_open: Says whether that layer may still take its `rho` from a file.

    Attributes:
        is_order_known: Whether the next weights come from the same file as the vocabulary did.
    """

    def __init__(self, state: LayerState, is_rho_open: Callable[[], bool]) -> None:
        super().__init__(name="record")
        self.is_order_known = False
        self._state = state
        self._is_rho_open = is_rho_open
        self._arrays: tuple[Floats, ...] = ()
        self._refusal: InputError | None = None
        self.built = True

    def hold(self, store: Any) -> None:
        """Keeps the outer layer's arrays until the record has been read."""
        self._arrays = tuple(np.asarray(store[str(k)]) for k in range(len(store.keys())))

    def save_own_variables(self, store: Any) -> None:
        """Stores the outer layer's groups and options."""
        record = {**self._state.vocabulary.stored(), "options": stored_options(self._state.options)}
        store["0"] = np.frombuffer(json.dumps(record).encode(), np.uint8)

    def load_own_variables(self, store: Any) -> None:
        """Reads the record, which version 1 lacks, and gives the outer layer its weights."""
        record = json.loads(np.asarray(store["0"]).tobytes()) if len(store.keys()) else None
        arrays = self._arrays
        self._arrays = ()
        if self._refusal and not arrays and record is None:
            # After an error Keras looks under the layer's other names, and reports only the last.
            raise self._refusal
        self._refusal = None
        try:
            self._load(arrays, record)
        except InputError as error:
            self._refusal = error
            raise
        finally:
            self.is_order_known = False

    def _load(self, arrays: Sequence[Floats], record: dict[str, Any] | None) -> None:
        state = self._state
        if not arrays:
            if state.variables:
                raise InputError(
                    "The file has no weights for the layer {name!r}.", name=state.layer.name
                )
            return
        fitted = arrays[2]
        vocabulary = state.vocabulary
        options = state.options
        if record is not None:
            vocabulary, options = self._accept(record, fitted)
        weights = dict(zip(weight_names(fitted[-1], options.blank_rule), arrays, strict=True))
        weights = upgraded(weights, vocabulary, options, self.is_order_known)
        # The hash of a cross depends on the order of its features.
        weights["fitted"][:-1] = np.where(weights["fitted"][:-1] != 0, vocabulary.hashes, 0)
        if not state.vocabulary.groups:
            state.set_vocabulary(vocabulary)
        state.write(in_order(weights, state.vocabulary))
        state.relabel(features=vocabulary.features, dtypes=vocabulary.dtypes)

    def _accept(self, record: dict[str, Any], fitted: Floats) -> tuple[Vocabulary, Options]:
        """Checks a file's groups and options against the layer's, and returns them."""
        state = self._state
        features = state.vocabulary.features
        vocabulary = Vocabulary.restored(record).ordered_as(features)
        saved = options_among(layer_arguments(record["options"])).keeping(vocabulary.groups)
        options = state.options
        # Up to version 2, a layer that was given no `rho` had "optimal".
        if version_of(record["options"]) < 3 and saved.rho == "optimal" and self._is_rho_open():
            options = dataclasses.replace(options, rho="optimal")
        options = kind_of(options).options_to_load(saved)
        _check_options(saved, options.keeping(vocabulary.groups))
        _check_groups(vocabulary, fitted, state.vocabulary)
        state.set_options(options)
        return dataclasses.replace(vocabulary, features=features or vocabulary.features), saved


def _check_options(saved: Options, options: Options) -> None:
    """Refuses a file's rule if it would give other answers here, and warns of other options."""
    theirs = option_values(saved)
    ours = option_values(options)
    names = [name for name in ours if theirs[name] != ours[name] and name not in SERVING_OPTIONS]
    if not names:
        return
    message = Message(
        "The file's thresholds were fitted with {theirs}, but the layer has {ours}. Make the "
        "layer with the file's options.",
        theirs=", ".join(f"{name}={theirs[name]!r}" for name in names),
        ours=", ".join(f"{name}={ours[name]!r}" for name in names),
    )
    if _meaning_of_weights(saved) != _meaning_of_weights(options):
        raise InputError(message)
    warn(message)


def _meaning_of_weights(options: Options) -> tuple[Any, ...]:
    """Returns all that decides which answers a layer gives, besides its weights."""
    return (
        options.outcome,
        options.gamma,
        options.regroup,
        options.regrouping.bands,
        options.blank_rule.parameters(),
    )


def _check_groups(saved: Vocabulary, fitted: Floats, vocabulary: Vocabulary) -> None:
    """Refuses a file that has thresholds for a group that the layer's vocabulary lacks."""
    is_absent = (vocabulary.slots(saved.groups) < 0) & (fitted[:-1] != 0)
    if vocabulary.groups and is_absent.any():
        raise InputError(
            "The file has thresholds for {absent!l}, which the layer's {@vocabulary} ({known!l}) "
            "lacks. Add them to it, or make the layer without {@vocabulary}, to take the file's.",
            absent=[saved.groups[slot] for slot in np.flatnonzero(is_absent)],
            known=vocabulary.groups,
        )
