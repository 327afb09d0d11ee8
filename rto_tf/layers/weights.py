"""A layer's weights as plain values, and how each group keeps its own when Keras moves them.

    lambda, mu   Each group's threshold is λ - μ. There is a row for each cutoff or class.
    fitted       A fitted group's hash (`Vocabulary.hashes`), or 0. Last comes the format's version.
    sgd_state    What `sgd.step` keeps for each group.
    fitted_on    Each group's fit rows, the two gaps and the checksum, or -1 where not known. Then
                 the overall rates before, and those after, or NaN.
    ...          The rule's arrays, less what λ and μ hold. Last comes the unknown group.
    rho, nu      ρ and ν, from `training.band_of`.

The last axis of each array runs over the slots, in the order of the layer's vocabulary. Keras moves
weights by position, so the hashes say whose they are. A file also has the groups' names.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from rto_tf.base.messages import InputError, Message, warn
from rto_tf.base.types import Floats, FrozenMapping, Group, Ints
from rto_tf.graph.rules import arrays_of
from rto_tf.layers.config import VERSION
from rto_tf.layers.sgd import State
from rto_tf.layers.training import band_of
from rto_tf.layers.vocabulary import Vocabulary
from rto_tf.policy.fitted_on import FittedOn
from rto_tf.policy.options import SERVING_OPTIONS, Options, option_values
from rto_tf.policy.policy import Policy
from rto_tf.policy.policy_file import released_unknown_rule
from rto_tf.rules.rule import Rule

# Arrays or tensors by name. Their order and their shapes are part of the stored formats.
Weights: TypeAlias = dict[str, Any]


def of_rule(rule: Rule, hashes: Floats) -> Weights:
    """Returns the weights, but for ρ and ν, that hold a rule for the groups with these hashes."""
    arrays = arrays_of(rule)
    every = arrays.get("thresholds", np.zeros(len(hashes) + 1))
    if "thresholds" in arrays:
        arrays["thresholds"] = np.where(np.arange(len(hashes) + 1) < len(hashes), 0.0, every)
    return {
        "lambda": np.maximum(every[..., :-1], 0),
        "mu": np.maximum(-every[..., :-1], 0),
        "fitted": np.append(hashes, VERSION),
        "sgd_state": np.zeros((len(State._fields), *every[..., :-1].shape)),
        "fitted_on": np.full(len(hashes) + 3 + 2 * (rule.outcome.count or 1), -1.0),
        **arrays,
    }


def of_policy(policy: Policy, vocabulary: Vocabulary) -> Weights:
    """Returns the weights that hold a policy. The vocabulary's other groups are not fitted."""
    weights = of_rule(policy.rule, vocabulary.hashes[vocabulary.slots(policy.groups)])
    if record := policy.fitted_on:
        numbers = *map(record.rows.get, policy.groups), record.gap_before, record.gap
        known = np.nan_to_num(np.array([*numbers, record.checksum], float), nan=-1)
        rates = np.empty((2, policy.options.outcome.count or 1))
        rates[0], rates[1] = record.rate_before, record.rate
        weights["fitted_on"] = np.append(known, rates)
    return in_order(weights, vocabulary)


def fitted_on(weights: Weights, groups: Sequence[Group]) -> FittedOn | None:
    """Undoes `of_policy`, as far as `fitted_on`. `groups` are those that are fitted."""
    before, gap, checksum, *rest = weights["fitted_on"][len(weights["fitted"]) - 1 :].tolist()
    rows = weights["fitted_on"][np.flatnonzero(weights["fitted"][:-1])].tolist()
    *counts, whole = (None if number < 0 else int(number) for number in (*rows, checksum))
    by_group = FrozenMapping(dict(zip(groups, counts, strict=True)))
    rates = (
        None if np.isnan(each).any() else tuple(each) if each[1:] else each[0]
        for each in np.reshape(rest, (2, -1)).tolist()
    )
    return None if gap < 0 else FittedOn(by_group, before, gap, whole, *rates)


def rule_arrays(weights: Weights, kind: Rule) -> Weights:
    """Undoes `of_rule`, as far as the rule's arrays."""
    arrays = {name: weights[name] for name in arrays_of(kind)}
    if "thresholds" in arrays:
        own, every = weights["lambda"] - weights["mu"], arrays["thresholds"]
        arrays["thresholds"] = (tf.concat if tf.is_tensor(own) else np.concatenate)(
            [own, every[..., -1:]], -1
        )
    return arrays


def in_order(weights: Weights, vocabulary: Vocabulary) -> Weights:
    """Returns weights for `vocabulary`, in which each fitted group has its own slot."""
    hashes, count = weights["fitted"][:-1], len(vocabulary.groups)
    slots = {value: slot for slot, value in enumerate(vocabulary.hashes.tolist())}
    old = np.flatnonzero(hashes)
    new: Ints = np.array([slots.get(value, -1) for value in hashes[old].tolist()], np.int64)
    if (new < 0).any():
        raise InputError(
            "The layer was given the weights of one with other groups than its {@vocabulary} "
            "({vocabulary!l}). Copy a layer with `RTOLayer.from_policy(layer.to_policy())`, or use "
            "`load_weights` on one that was made without {@vocabulary}.",
            vocabulary=vocabulary.groups,
        )

    def moved(values: Floats) -> Floats:
        own = np.zeros((*values.shape[:-1], count))
        own[..., new] = values[..., old]
        return np.concatenate([own, values[..., len(hashes) :]], -1)

    return {name: moved(values) if values.ndim else values for name, values in weights.items()}


def names_in(version: float, kind: Rule) -> list[str]:
    """Returns the names of the weights, in their order. Versions 1 and 2 give theirs as 0."""
    own = (
        ["fitted_on", *arrays_of(kind), "rho"] if version else {*kind.parameters()} - {"thresholds"}
    )
    return ["lambda", "mu", "fitted", "sgd_state", *own, "nu"]


def upgraded(weights: Weights, vocabulary: Vocabulary, options: Options, is_sure: bool) -> Weights:
    """Brings weights of version 1 or 2 up to date. They keep every answer that they gave.

    Version 1 has a 1 in place of each hash. `is_sure` says that `vocabulary` came with them.
    """
    kind, hashes = options.blank_rule, weights["fitted"][:-1]
    if weights["fitted"][-1]:
        return weights
    if (hashes == 1).any():
        if len(hashes) != len(vocabulary.groups):
            raise InputError(
                "The file has thresholds for {count} groups but not their names, as rto-tf 0.1.0 "
                "wrote it, and the layer has {size}. Make the layer with the {@vocabulary} of the "
                "one that was saved, in its order (sorted, if `fit` or `adapt` found it).",
                count=len(hashes),
                size=len(vocabulary.groups) or "none",
            )
        if not is_sure:
            warn(
                "These weights do not name their groups, as rto-tf 0.1.0 wrote them, so they are "
                "taken to be those of {groups!l}, in that order. Check that, and save them again.",
                groups=vocabulary.groups,
            )
        hashes = hashes * vocabulary.hashes
    # What those versions do not store is, for every group, as for an unknown one.
    rest = kind.with_unknown(released_unknown_rule(options)) if hashes.any() else kind
    new = of_rule(rest.take(np.full(len(hashes), -1)), hashes) | band_of(options)
    if not hashes.any():
        return new
    new |= {name: weights[name] for name in names_in(0, kind) if name != "fitted"}
    if options.fairness.error_rates and isinstance(options.rho, str):
        # For an error rate their `nu` holds ρ.
        new |= {"rho": np.nan_to_num(new["nu"]), "nu": 0 * new["nu"]}
    return new


def check_options(saved: Options, options: Options) -> None:
    """Refuses a file's rule if it would give other answers here, and warns of other options."""
    if (
        saved.outcome.scale.has_columns
        and options.outcome.scale.has_columns
        and saved.outcome.count != options.outcome.count
    ):
        raise InputError(
            "The file has thresholds for {theirs} classes, and the layer has {ours} classes. Load "
            "it into a model like the one that was saved.",
            theirs=saved.outcome.count,
            ours=options.outcome.count,
        )
    theirs, ours = option_values(saved), option_values(options)
    if names := [n for n in ours if theirs[n] != ours[n] and n not in SERVING_OPTIONS]:
        message = Message(
            "The file's thresholds were fitted with {theirs}, but the layer has {ours}. Make the "
            "layer with the file's options.",
            theirs=", ".join(f"{name}={theirs[name]!r}" for name in names),
            ours=", ".join(f"{name}={ours[name]!r}" for name in names),
        )
        read, applied = (
            (
                each.outcome,
                each.gamma,
                each.regroup,
                each.regrouping.bands,
                each.blank_rule.parameters(),
            )
            for each in (saved, options)
        )
        if read != applied:
            raise InputError(message)
        warn(message)


def check_groups(saved: Vocabulary, fitted: Floats, vocabulary: Vocabulary) -> None:
    """Refuses a file that has thresholds for a group that a layer's own vocabulary lacks."""
    lacks = (vocabulary.slots(saved.groups) < 0) & (fitted[:-1] != 0)
    if vocabulary.groups and lacks.any():
        raise InputError(
            "The file has thresholds for {absent!l}, which the layer's {@vocabulary} ({known!l}) "
            "lacks. Add them to it, or make the layer without {@vocabulary}, to take the file's.",
            absent=[saved.groups[slot] for slot in np.flatnonzero(lacks)],
            known=vocabulary.groups,
        )


class LastWeight(keras.Variable):
    """A weight that calls `then` when it is assigned, so once `set_weights` has set them all."""

    def __init__(self, then: Callable[[], object], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._then = then

    def assign(self, value: Any) -> Any:
        assigned = super().assign(value)
        self._then()
        return assigned


class Record(keras.layers.Layer):
    """The place in a file, beside a layer's weights, that says what they are the weights of.

    Keras reads the outer layer first, so its arrays wait here for the record.
    """

    def __init__(
        self,
        write: Callable[[], dict[str, Any]],
        read: Callable[[Sequence[Floats], dict[str, Any] | None], None],
    ) -> None:
        super().__init__(name="record")
        self._write, self._read = write, read
        self._arrays: tuple[Floats, ...] = ()
        self._refusal: InputError | None = None
        self.built = True

    def hold(self, store: Any) -> None:
        """Keeps the outer layer's arrays until the record has been read."""
        self._arrays = tuple(np.asarray(store[str(k)]) for k in range(len(store.keys())))

    def save_own_variables(self, store: Any) -> None:
        store["0"] = np.frombuffer(json.dumps(self._write()).encode(), np.uint8)

    def load_own_variables(self, store: Any) -> None:
        record = json.loads(np.asarray(store["0"]).tobytes()) if len(store.keys()) else None
        arrays, self._arrays = self._arrays, ()
        if self._refusal and not arrays and record is None:
            # After an error Keras looks under the layer's other names, and reports only the last.
            raise self._refusal
        try:
            self._refusal = None
            self._read(arrays, record)
        except InputError as error:
            self._refusal = error
            raise
