"""Which of a layer's weights holds what, and how each group keeps its own when Keras moves them.

    lambda, mu   Each group's threshold is λ - μ. There is a row for each cutoff or class.
    fitted       A fitted group's hash (`Vocabulary.hashes`), or 0. Last comes the format's version.
    sgd_state    `sgd.GroupMemory`.
    fitted_on    Each group's fit rows, the two gaps and the checksum, or -1 where not known. Then
                 the overall rates before, and those after, or NaN.
    ...          The rule's arrays, less what λ and μ hold. Last comes the unknown group.
    rows_seen    How many rows each group has had; infinite where that is not known.
    borrowed     1 for each group in `FittedOn.borrowed`.
    fingerprint  `FittedOn.fingerprint`, or NaN.
    base_checksums
                 Of the base model's weights, or 0 where not known: see model/base_weights.py.
    input_types  Of the groups and the key in an appended model's fit: see model/input_types.py.
    shares       `Policy.shares`, or 0.
    inference    `FittedOn.inference`, or NaN.
    sgd_blank    `sgd_state` for the slot of blanks.
    rho, nu      ρ and ν. ν is NaN while SGD waits for the labels to place the band. With
                 `cross=False`, each value has its feature's ρ.

The last axis of each array runs over the slots, in the order of the layer's vocabulary. Keras moves
weights by position, so the hashes say whose they are. A file also has the groups' names.
"""

import contextlib
import dataclasses
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from rto_tf.base.messages import InputError, warn
from rto_tf.base.types import Floats, FrozenMapping, Group
from rto_tf.data.groups import group_order, places_of_values
from rto_tf.data.inputs import score_columns
from rto_tf.graph.groups import GroupLookup
from rto_tf.graph.policy import GraphPolicy
from rto_tf.graph.rules import arrays_of
from rto_tf.layers.kinds import LayerKind, kind_of
from rto_tf.layers.sgd import GroupMemory
from rto_tf.layers.vocabulary import Vocabulary
from rto_tf.policy.fitted_on import FittedOn
from rto_tf.policy.inference import Inference
from rto_tf.policy.options import Options
from rto_tf.policy.policy import Policy
from rto_tf.policy.policy_file import released_unknown_rule
from rto_tf.rules.rule import Rule

# The version of the weights, and of the configuration that is stored with them.
VERSION = 4
_NOT_BY_GROUP = ("fingerprint", "inference", "sgd_blank", "base_checksums", "input_types")
_ADDED_IN_4 = ("rows_seen", "borrowed", "shares", *_NOT_BY_GROUP)

# Arrays or tensors by name. Their order and their shapes are part of the stored formats.
Weights: TypeAlias = dict[str, Any]
# Gives a layer weights of these names and shapes.
AddWeights: TypeAlias = Callable[[dict[str, tuple[int, ...]]], None]


class ConstantsInTraces:
    """For an owner of weights that an export holds as constants, which makes a smaller graph."""

    _traces_constants = False

    @contextlib.contextmanager
    def as_constants(self) -> Iterator[None]:
        """Within this, a trace holds the weights as constants."""
        self._traces_constants = True
        try:
            yield
        finally:
            self._traces_constants = False


class LayerState(ConstantsInTraces):
    """A layer's options, groups and weights, which turns into a policy and back.

    The weights are made as soon as the groups and the number of outcomes are both known.

    Attributes:
        variables: The layer's weights by name; empty until they are made.
        chance_order: That of the policy that was last written to the weights.
        fitted_cells: With `cross=False`, the record of the last fit. It counts the rows of each
            combination of values, for which the weights have no place.
    """

    def __init__(self, layer: keras.layers.Layer, options: Options, add_weights: AddWeights):
        self.layer = layer
        self.options = options
        self.vocabulary = Vocabulary()
        self.variables: dict[str, keras.Variable] = {}
        self.fitted_cells: FittedOn | None = None
        self.chance_order: tuple[Group, ...] = ()
        self._add_weights = add_weights

    @property
    def kind(self) -> LayerKind:
        """What depends on the kind of outcome."""
        return kind_of(self.options)

    # Learning the groups, their features and the classes.

    def set_vocabulary(self, vocabulary: Vocabulary) -> None:
        """Takes the groups, which a layer does once."""
        self.vocabulary = vocabulary
        self.set_options(self.options.keeping(vocabulary.groups, vocabulary.features))

    def set_options(self, options: Options) -> None:
        """Takes options that say more than the last, and makes any weights that waited for that."""
        if not options.groups_at_serving:
            self.vocabulary.require_sorted()
        is_respelled = options.group_spelling != self.options.group_spelling
        self.options = options
        if not self.vocabulary.groups or self.kind.awaits_classes:
            return
        if is_respelled or not self.variables:
            with tf.init_scope():
                self._lookup = GroupLookup(
                    self.vocabulary.groups, options.regrouping, serves_partial=options.cross
                )
            # An export holds only the tables that a layer has as attributes.
            self.layer._lookup = self._lookup
        if self.variables:
            return
        start = self.unfitted_weights() | _no_input_types(self.vocabulary)
        start |= starting_band(options, self.vocabulary)
        with tf.init_scope():
            self._add_weights({name: array.shape for name, array in start.items()})
        self.variables = {weight.name: weight for weight in self.layer.weights}
        self.write(start)

    def relabel(self, **features_or_dtypes: tuple[str, ...]) -> None:
        """Sets the names or the types of the group features."""
        self.vocabulary = dataclasses.replace(self.vocabulary, **features_or_dtypes)

    def name_features(self, features: tuple[str, ...]) -> None:
        """Names the group features, unless they have names."""
        if not self.vocabulary.features:
            self.relabel(features=self.options.regrouping.features_among(features))

    def count_classes(self, score_shape: Sequence[int | None]) -> None:
        """Takes the number of classes from the shape of scores, unless that number is known."""
        if self.kind.awaits_classes and score_shape[1:] != (None,):
            count = score_columns(score_shape, self.options.outcome)
            self.set_options(self.options.with_count(count))

    # The weights as arrays. All of this works while a graph is being traced, too.

    def value_of(self, name: str) -> Floats:
        """Returns one weight's present value."""
        with tf.init_scope():
            return np.asarray(self.variables[name].numpy())

    def read(self) -> Weights:
        """Returns every weight's present value."""
        return {name: self.value_of(name) for name in self.variables}

    def write(self, weights: Weights) -> None:
        """Sets some of the weights."""
        with tf.init_scope():
            for name, values in weights.items():
                self.variables[name].value.assign(values)

    def unfitted_weights(self) -> Weights:
        """Returns the weights, but for ρ, ν and the inputs' types, in which no group is fitted."""
        return in_order(weights_of_rule(self.options.blank_rule, np.zeros(0)), self.vocabulary)

    def restore_order(self) -> None:
        """Moves weights that came by position, or in an older format, to their groups' slots."""
        if not self.variables:
            return
        fitted = self.value_of("fitted")
        hashes = fitted[:-1]
        is_misplaced = (hashes != 0) & (hashes != self.vocabulary.hashes)
        if fitted[-1] < VERSION or is_misplaced.any():
            weights = upgraded(self.read(), self.vocabulary, self.options, is_order_known=False)
            self.write(in_order(weights, self.vocabulary))

    def is_fitted(self) -> bool:
        """Says whether any group has a threshold."""
        self.restore_order()
        return bool(self.variables) and bool(self.value_of("fitted")[:-1].any())

    def require_fitted(self) -> None:
        """Refuses a layer that has no thresholds yet."""
        if self.is_fitted():
            return
        frozen = ""
        if not self.layer.trainable:
            frozen = "It is also frozen, so `fit` passes it over until its `trainable` is True. "
        raise InputError(
            "The RTOLayer {layer!r} is not fitted, so it has no thresholds. {frozen}Call "
            "`adapt`, or `fit` on the appended model, or use `RTOLayer.from_policy`.",
            layer=self.layer.name,
            frozen=frozen,
        )

    # The weights as a policy.

    def write_policy(self, policy: Policy) -> None:
        """Makes the weights hold a policy. The vocabulary's other groups are then not fitted."""
        hashes = self.vocabulary.hashes[self.vocabulary.slots(policy.groups)]
        weights = weights_of_rule(policy.rule, hashes)
        if policy.fitted_on:
            weights |= _packed(policy.fitted_on, policy)
        weights["shares"] = np.array([policy.shares.get(group, 0.0) for group in policy.groups])
        self.fitted_cells = None if policy.options.cross else policy.fitted_on
        self.chance_order = policy.fitted_on.chance_order if policy.fitted_on else ()
        self.write(in_order(weights, self.vocabulary))

    def policy(self) -> Policy:
        """Returns the policy that the weights hold."""
        self.require_fitted()
        vocabulary = self.vocabulary
        if vocabulary.arity != 1 and not vocabulary.features:
            raise InputError(
                "A policy matches crossed features by name, and this layer's have none. Make it "
                'with {@group_features}, such as ["sex", "race"].'
            )
        slots = np.flatnonzero(self.value_of("fitted")[:-1])
        groups = [vocabulary.groups[slot] for slot in slots]
        fitted_on = _unpacked(self.read(), vocabulary, groups)
        if not self.options.cross:
            fitted_on = self.fitted_cells if _is_same_fit(fitted_on, self.fitted_cells) else None
        shares = self.value_of("shares")[slots]
        return Policy.of(
            self.options,
            groups,
            self.rule_for(groups),
            vocabulary.features,
            vocabulary.dtypes,
            fitted_on,
            shares.tolist() if shares.any() else (),
        )

    def rule_for(self, groups: Sequence[Group]) -> Rule:
        """Returns the rule with its groups numbered as these are. They need not be fitted."""
        weights = self.read()
        blank = self.options.blank_rule
        # The slot -1 is that of the unknown group.
        slots = np.append(self.vocabulary.slots(groups), -1)
        slots[weights["fitted"][slots] == 0] = -1
        arrays = _rule_arrays(weights, blank, np.concatenate)
        return blank.with_arrays({name: values[..., slots] for name, values in arrays.items()})

    def graph_policy(self) -> GraphPolicy:
        """Returns the policy in ops that read the weights. No gradient reaches those."""
        # A slot that holds another group's hash has been restored out of order, and is not used.
        hashes = np.append(self.vocabulary.hashes, np.nan)
        if self._traces_constants:
            arrays = arrays_of(self.rule_for(self.vocabulary.groups))
            known = self.value_of("fitted") == hashes
            shares = self.value_of("shares")
        else:
            weights = {name: tf.stop_gradient(each.value) for name, each in self.variables.items()}
            arrays = _rule_arrays(weights, self.options.blank_rule, tf.concat)
            known = tf.equal(weights["fitted"], hashes)
            shares = weights["shares"]
        return GraphPolicy(
            self.options,
            self.vocabulary.features,
            self._lookup,
            arrays,
            known,
            shares if self.has_shares else None,
        )

    @property
    def has_shares(self) -> bool:
        """Whether a row with a blank feature gets the mean rule of the groups it could be in."""
        return self.vocabulary.arity != 1 and not self.options.sums_offsets


def weights_of_rule(rule: Rule, hashes: Floats) -> Weights:
    """Returns those weights that hold a rule, for the groups with these hashes."""
    arrays = arrays_of(rule)
    thresholds = np.zeros(len(hashes))
    if "thresholds" in arrays:
        # λ and μ hold the groups' thresholds, so this array keeps only the unknown group's.
        thresholds = arrays["thresholds"][..., :-1]
        unknown = arrays["thresholds"][..., -1:]
        arrays["thresholds"] = np.concatenate([np.zeros(thresholds.shape), unknown], -1)
    return {
        "lambda": np.maximum(thresholds, 0),
        "mu": np.maximum(-thresholds, 0),
        "fitted": np.append(hashes, VERSION),
        "sgd_state": np.zeros((len(GroupMemory._fields), *thresholds.shape)),
        "fitted_on": np.full(len(hashes) + 3 + 2 * (rule.outcome.count or 1), -1.0),
        **arrays,
        "rows_seen": np.full(len(hashes), math.inf),
        "borrowed": np.zeros(len(hashes)),
        "shares": np.zeros(len(hashes)),
        "fingerprint": np.full(3, math.nan),
        "inference": np.full(len(dataclasses.fields(Inference)), math.nan),
        "sgd_blank": np.zeros((len(GroupMemory._fields), *thresholds.shape[:-1], 1)),
        "base_checksums": np.zeros(2),
    }


def _rule_arrays(weights: Weights, blank: Rule, concatenate: Callable[..., Any]) -> Weights:
    """Undoes `weights_of_rule`, as far as the rule's arrays."""
    arrays = {name: weights[name] for name in arrays_of(blank)}
    if "thresholds" in arrays:
        unknown = arrays["thresholds"][..., -1:]
        arrays["thresholds"] = concatenate([weights["lambda"] - weights["mu"], unknown], -1)
    return arrays


def labels_place_band(options: Options) -> bool:
    """Says whether SGD must be told ρ and ν, by an exact search on all the labelled rows."""
    return options.trains_by_sgd and isinstance(options.rho, str) and options.fits_on_labels


def starting_band(options: Options, vocabulary: Vocabulary) -> Weights:
    """Returns ρ and ν before any rows have come."""
    nu = math.nan if labels_place_band(options) else kind_of(options).neutral_threshold
    return {"rho": np.zeros(() if options.cross else len(vocabulary.groups)), "nu": np.array(nu)}


def _no_input_types(vocabulary: Vocabulary) -> Weights:
    """Returns an empty row for each group feature, and one for the key."""
    return {"input_types": np.zeros(((vocabulary.arity or 1) + 1, 3))}


def _packed(fitted_on: FittedOn, policy: Policy) -> Weights:
    """Returns the weights that hold the record of a fit."""
    rows = [fitted_on.rows.get(group) for group in policy.groups]
    if not policy.options.cross:
        rows = _rows_by_value(fitted_on, policy.groups)
    numbers = np.array([*rows, fitted_on.gap_before, fitted_on.gap, fitted_on.checksum], float)
    rates = np.empty((2, policy.options.outcome.count or 1))
    rates[0] = fitted_on.rate_before
    rates[1] = fitted_on.rate
    weights = {
        "fitted_on": np.append(np.nan_to_num(numbers, nan=-1), rates),
        "rows_seen": np.array([math.inf if count is None else count for count in rows], float),
        "borrowed": np.array([group in fitted_on.borrowed for group in policy.groups], float),
        "fingerprint": np.array(fitted_on.fingerprint or [math.nan] * 3),
    }
    if fitted_on.inference:
        weights["inference"] = np.array(dataclasses.astuple(fitted_on.inference), float)
    return weights


def _rows_by_value(fitted_on: FittedOn, values: Sequence[Group]) -> list[int | None]:
    if None in fitted_on.rows.values():
        return [None] * len(values)
    rows = np.zeros(len(values) + 1, np.int64)
    counts = np.array(list(fitted_on.rows.values()))
    np.add.at(rows, places_of_values(list(fitted_on.rows), values), counts[:, None])
    return rows[:-1].tolist()


def _is_same_fit(first: FittedOn | None, second: FittedOn | None) -> bool:
    figures = operator.attrgetter("gap_before", "gap", "checksum", "rate", "fingerprint")
    return first is not None and second is not None and figures(first) == figures(second)


def _unpacked(weights: Weights, vocabulary: Vocabulary, groups: Sequence[Group]) -> FittedOn | None:
    """Undoes `_packed`. `groups` are those that are fitted."""

    def whole_number(number: float) -> int | None:
        return None if number < 0 else int(number)

    def overall(rates: list[float]) -> Any:
        if np.isnan(rates).any():
            return None
        return rates[0] if len(rates) == 1 else tuple(rates)

    packed = weights["fitted_on"]
    gap_before, gap, checksum, *rates = packed[len(vocabulary.groups) :].tolist()
    if gap < 0:
        return None
    counts = map(whole_number, packed[vocabulary.slots(groups)].tolist())
    rows = FrozenMapping(dict(zip(groups, counts, strict=True)))
    before, after = np.reshape(rates, (2, -1)).tolist()
    borrowed = [vocabulary.groups[slot] for slot in np.flatnonzero(weights["borrowed"])]
    fingerprint = weights["fingerprint"]
    inference: Any = [
        None if math.isnan(figure) else figure for figure in weights["inference"].tolist()
    ]
    return FittedOn(
        rows=rows,
        gap_before=gap_before,
        gap=gap,
        checksum=whole_number(checksum),
        rate_before=overall(before),
        rate=overall(after),
        borrowed=tuple(sorted(borrowed, key=group_order)),
        fingerprint=None if np.isnan(fingerprint).any() else tuple(fingerprint.tolist()),
        inference=None if inference[0] is None else Inference(*inference),
    )


def in_order(weights: Weights, vocabulary: Vocabulary) -> Weights:
    """Returns weights for `vocabulary`, in which each fitted group is in its slot."""
    hashes = weights["fitted"][:-1]
    slot_of = {value: slot for slot, value in enumerate(vocabulary.hashes.tolist())}
    old_slots = np.flatnonzero(hashes)
    new_slots = np.array([slot_of.get(value, -1) for value in hashes[old_slots].tolist()], np.int64)
    if (new_slots < 0).any():
        raise InputError(
            "The layer was given the weights of one with other groups than its {@vocabulary} "
            "({vocabulary!l}). Copy a layer with `RTOLayer.from_policy(layer.to_policy())`, or use "
            "`load_weights` on one that was made without {@vocabulary}.",
            vocabulary=vocabulary.groups,
        )

    def moved(values: Floats) -> Floats:
        by_slot = np.zeros((*values.shape[:-1], len(vocabulary.groups)))
        by_slot[..., new_slots] = values[..., old_slots]
        return np.concatenate([by_slot, values[..., len(hashes) :]], -1)

    return {
        name: values if name in _NOT_BY_GROUP or not values.ndim else moved(values)
        for name, values in weights.items()
    }


# Older weights. They may come from `set_weights` or a checkpoint, and not only from a file.


def weight_names(version: float, blank: Rule) -> list[str]:
    """Returns the names of the weights, in their order. Versions 1 and 2 give theirs as 0."""
    if version >= 4:
        middle = ["fitted_on", *arrays_of(blank), *_ADDED_IN_4, "rho"]
    elif version:
        middle = ["fitted_on", *arrays_of(blank), "rho"]
    else:
        middle = [name for name in blank.parameters() if name != "thresholds"]
    return ["lambda", "mu", "fitted", "sgd_state", *middle, "nu"]


def upgraded(
    weights: Weights, vocabulary: Vocabulary, options: Options, is_order_known: bool
) -> Weights:
    """Brings weights of an earlier version up to date. They keep every answer that they gave.

    Version 1 has a 1 in place of each hash. `is_order_known` says that `vocabulary` came with it.
    """
    version = weights["fitted"][-1]
    if version == VERSION:
        return weights
    hashes = weights["fitted"][:-1]
    if (hashes == 1).any():
        _check_unnamed_groups(len(hashes), vocabulary, is_order_known)
        hashes = hashes * vocabulary.hashes
    blank = options.blank_rule
    # What those versions do not store is, for every group, as for an unknown one.
    defaults = blank.with_unknown(released_unknown_rule(options)) if hashes.any() else blank
    new = weights_of_rule(defaults.take(np.full(len(hashes), -1)), hashes)
    new |= _no_input_types(vocabulary) | starting_band(options, vocabulary)
    if not hashes.any():
        return new
    new |= {name: weights[name] for name in weight_names(version, blank) if name != "fitted"}
    if not version and options.fairness.error_rates and isinstance(options.rho, str):
        # For an error rate their `nu` holds ρ, or NaN while the band is not placed.
        new |= {"rho": np.nan_to_num(new["nu"]), "nu": 0 * new["nu"]}
    return new


def _check_unnamed_groups(count: int, vocabulary: Vocabulary, is_order_known: bool) -> None:
    if count != len(vocabulary.groups):
        raise InputError(
            "The file has thresholds for {count} groups but not their names, as rto-tf 0.1.0 "
            "wrote it, and the layer has {size}. Make the layer with the {@vocabulary} of the "
            "one that was saved, in its order (sorted, if `fit` or `adapt` found it).",
            size=len(vocabulary.groups) or "none",
        )
    if not is_order_known:
        warn(
            "These weights do not name their groups, as rto-tf 0.1.0 wrote them, so they are "
            "taken to be those of {groups!l}, in that order. Check that, and save them again.",
            groups=vocabulary.groups,
        )
