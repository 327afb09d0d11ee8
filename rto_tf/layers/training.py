"""Fits a layer's weights: by one step of SGD, by steps until they converge, or exactly.

Rows that are refused leave the layer as it was.
"""

import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from rto_tf.base.messages import InputError, Message, warn
from rto_tf.base.types import Floats, Ints
from rto_tf.data.columns import is_table, named_columns
from rto_tf.data.missing_checks import check_missing_values
from rto_tf.data.sample import FEW_ROWS, Sample
from rto_tf.graph.rules import arrays_of
from rto_tf.layers import sgd
from rto_tf.layers.inputs import score_tensor, step_columns, step_specs
from rto_tf.layers.replicas import on_all_rows
from rto_tf.layers.state import (
    LayerState,
    Weights,
    labels_place_band,
    starting_band,
    weights_of_rule,
)
from rto_tf.layers.vocabulary import Vocabulary
from rto_tf.policy.borrowing import FEWEST_ROWS, with_borrowed_rows
from rto_tf.policy.fitter import left_alone, policy_for, policy_from, solve, tolerance
from rto_tf.policy.options import Options
from rto_tf.policy.policy import Policy
from rto_tf.policy.validation import validate_fit
from rto_tf.rules.rule import Rule

MAX_EPOCHS = 1000
# `finish` takes at most this many steps on all rows.
_CLOSING_STEPS = 200
_FIRST_BATCH = 1024
# Converged: a step on all rows moves no rate by more than this share of the rates' size.
_CONVERGED = 1e-5


class TrainStep(tf.types.experimental.PolymorphicFunction):
    """`RTOLayer.train_step`: converts a user's columns, and runs `sgd.step` on the layer's weights.

    A plain tf.function would be traced again for each batch size and type of group, and its
    `input_signature` could admit only one type. As a layer's attribute, it would also be traced
    into every export.

    Attributes:
        function: The step itself, `function(scores, slots, weights, forget)`. Rows must be valid
            or have the weight 0. With `forget`, earlier batches count for nothing.
    """

    def __init__(self, state: LayerState) -> None:
        self.state = state
        specs = step_specs(state)
        signature = (specs.scores, specs.slots, specs.weights, tf.TensorSpec([], tf.bool))
        self.function = tf.function(self._step, input_signature=signature, autograph=False)

    def __call__(
        self, scores: Any, groups: Any, sample_weight: Any = None, labels: Any = None
    ) -> tf.Tensor:
        state = self.state
        self._require_ready(scores)
        if is_table(groups):
            features, _ = named_columns(groups, state.vocabulary.features)
            state.name_features(features)
        batch = step_columns(state, scores, groups, sample_weight, labels)
        weights = sgd.counted_weights(state.options, batch.weights, batch.labels)
        return on_all_rows(self._step_on_bare_scores, (batch.scores, batch.slots, weights))

    def _step_on_bare_scores(self, columns: tuple[tf.Tensor, ...]) -> tf.Tensor:
        # Nothing says which model these scores came from.
        self.state.variables["base_checksums"].value.assign(np.zeros(2))
        return self.function(*columns, False)

    @property
    def is_ready(self) -> bool:
        """Whether a batch alone is enough for a step."""
        state = self.state
        has_band = bool(state.variables) and not np.isnan(state.value_of("nu"))
        return has_band and state.options.trains_by_sgd

    @property
    def is_traced(self) -> bool:
        """Whether the options have become part of a graph."""
        return self.experimental_get_tracing_count() > 0

    @property
    def function_type(self) -> Any:
        """The signature of the traced function."""
        return self.function.function_type

    def get_concrete_function(self, *args: Any, **kwargs: Any) -> Any:
        """Returns the graph for these arguments, conversion included."""
        return tf.function(self.__call__, autograph=False).get_concrete_function(*args, **kwargs)

    def experimental_get_tracing_count(self) -> int:
        """Returns how often the step has been traced."""
        return self.function.experimental_get_tracing_count()

    def _require_ready(self, scores: Any) -> None:
        state = self.state
        if not state.options.trains_by_sgd:
            raise InputError(
                "SGD cannot fit {@criterion:{name}} with these options. Call `adapt`, or `fit` on "
                "the appended model, which solve it exactly.",
                name=state.options.criterion,
            )
        if not state.layer.trainable:
            raise InputError(
                "The layer {name!r} is frozen. Set its `trainable` to True to train it.",
                name=state.layer.name,
            )
        state.vocabulary.require_groups()
        state.count_classes(tuple(score_tensor(scores).shape))
        if not self.is_ready:
            raise InputError(
                "With these options, placing the band needs all labels at once. Call `adapt` "
                "first, or pass a number for {@rho}."
            )

    def _step(
        self, scores: tf.Tensor, slots: tf.Tensor, weights: tf.Tensor, forget: tf.Tensor
    ) -> tf.Tensor:
        variables = {name: weight.value for name, weight in self.state.variables.items()}
        if self.state.options.small_groups == "borrow":
            weights = _without_tiny_groups(variables, slots, weights, forget)
        before = variables["lambda"] - variables["mu"]
        memory = sgd.GroupMemory(*tf.unstack(variables["sgd_state"]))
        kept = 1 - tf.cast(forget, tf.float64)
        start = sgd.Iterate(
            # A group's first step starts from ν.
            thresholds=tf.where(variables["fitted"][:-1] > 0, before, variables["nu"]),
            rho=tf.identity(variables["rho"]),
            nu=tf.identity(variables["nu"]),
            memory=memory._replace(seen=memory.seen * kept, base=memory.base * kept),
        )

        end, has_rows, change = sgd.step(self.state.options, start, scores, slots, weights)

        after = tf.where(has_rows, end.thresholds, before)
        variables["lambda"].assign(tf.nn.relu(after))
        variables["mu"].assign(tf.nn.relu(-after))
        # Classes solve for each of theirs anew in every step, and only the mean is kept.
        variables["nu"].assign(tf.reduce_mean(end.nu))
        variables["sgd_state"].assign(tf.stack(end.memory))
        self._mark_fitted(variables, has_rows)
        return change

    def _mark_fitted(self, variables: Weights, has_rows: tf.Tensor) -> None:
        """Gives each group that had rows its hash, and the ramp that the step assumed."""
        hashes = self.state.vocabulary.hashes
        rule = sgd.rule_at(self.state.options, np.zeros(variables["lambda"].shape))
        has_rows = tf.reduce_any(tf.reshape(has_rows, [-1, len(hashes)]), 0)
        fresh = weights_of_rule(rule, hashes)
        for name in ("fitted", "fitted_on", *arrays_of(rule)):
            if name == "fitted_on":
                # What was known of the fit rows no longer holds, for any group.
                is_changed = tf.reduce_any(has_rows)
            else:
                is_changed = tf.pad(has_rows, [[0, 1]])
            variables[name].assign(tf.where(is_changed, fresh[name], variables[name]))


def _without_tiny_groups(
    variables: Weights, slots: tf.Tensor, weights: tf.Tensor, is_whole_fit: tf.Tensor
) -> tf.Tensor:
    """Counts a batch's rows, and returns its weights with 0 for each group that has had too few.

    Its threshold would give its members away. In a whole fit such a group has borrowed instead.
    """
    is_counted = tf.cast((weights > 0) & ~is_whole_fit, tf.float64)
    count = variables["rows_seen"].shape[0]
    rows = variables["rows_seen"] + tf.math.unsorted_segment_sum(is_counted, slots, count)
    variables["rows_seen"].assign(rows)
    is_tiny = (rows < FEWEST_ROWS) & (tf.reduce_max(rows) >= FEW_ROWS) & ~is_whole_fit

    # It may have taken steps before any group was large.
    seen = sgd.GroupMemory(*tf.unstack(variables["sgd_state"])).seen
    is_erased = is_tiny & tf.reduce_any(tf.reshape(seen > 0, [-1, count]), 0)
    kept = 1 - tf.cast(is_erased, tf.float64)
    for name in ("lambda", "mu", "sgd_state"):
        variables[name].assign(variables[name] * kept)
    variables["fitted"].assign(variables["fitted"] * tf.pad(kept, [[0, 1]], constant_values=1))
    return tf.where(tf.gather(is_tiny, slots), tf.zeros_like(weights), weights)


# Whole fits, on checked rows or buckets.


def fit_exactly(state: LayerState, sample: Sample) -> None:
    """Gives a layer the exact solver's policy."""
    options = _validated(state, sample)
    policy = policy_for(sample, options)
    _take_rows(state, sample, options)
    state.write_policy(policy)


def fit_by_sgd(
    step: TrainStep, sample: Sample, seed: int, max_epochs: int = MAX_EPOCHS, verbose: bool = False
) -> None:
    """Fits a layer from zero, and warns if SGD falls short."""
    state = step.state
    policy = begin(state, sample)
    if policy is None:
        state.write(state.unfitted_weights())
        rule, fault = _descend(step, sample, seed, max_epochs, verbose)
        if fault:
            warn("{fault} Raise {@max_epochs}, or pass {@solver:exact}.")
        policy = policy_from(rule, sample, state.options)
    state.write_policy(policy)


def begin(state: LayerState, sample: Sample) -> Policy | None:
    """Readies a layer for steps on these rows, and leaves its thresholds as they are.

    If the base model is within its limits, no step is needed, and it returns the policy for that.
    """
    options = _validated(state, sample)
    rule = left_alone(sample, options) if options.trains_by_sgd else None
    policy = policy_from(rule, sample, options) if rule else None
    _take_rows(state, sample, options)
    return policy


def finish(step: TrainStep, sample: Sample) -> None:
    """Takes a layer from where it is to the optimum: by steps on all rows, or else exactly."""
    state = step.state
    if not state.kind.prefers_sgd:
        fit_exactly(state, sample)
        return
    policy = begin(state, sample)
    if policy is None:
        rule, fault = _descend(step, sample, None, _CLOSING_STEPS)
        options = state.options
        policy = policy_for(sample, options) if fault else policy_from(rule, sample, options)
    state.write_policy(policy)


def forget_rows(state: LayerState) -> None:
    """Drops what SGD has learnt of earlier rows. The thresholds stay."""
    if state.variables:
        state.write({"sgd_state": np.zeros(state.variables["sgd_state"].shape)})


def _validated(state: LayerState, sample: Sample) -> Options:
    """Refuses rows that the layer cannot be fitted on, and returns its options for them."""
    check_missing_values(sample, state.options.regrouping)
    validate_fit(sample, state.options)
    options = state.options.with_count(sample.scores.shape[-1])
    state.kind.check_rows(sample)
    if state.vocabulary.groups:
        state.vocabulary.required_slots(sample.groups)
    return options


def _take_rows(state: LayerState, sample: Sample, options: Options) -> None:
    """Takes the groups, the classes and the band of a new fit."""
    band = _searched_band(sample, options) if labels_place_band(options) else starting_band(options)
    state.set_options(options)
    if not state.vocabulary.groups:
        state.set_vocabulary(Vocabulary(sample.groups, sample.features, sample.dtypes))
    state.vocabulary.warn_of_absent(sample.groups)
    state.relabel(features=sample.features, dtypes=sample.dtypes)
    state.write(band)
    forget_rows(state)


def _searched_band(sample: Sample, options: Options) -> Weights:
    """Returns ρ and ν as the exact solver places them."""
    exact = solve(sample, options)
    rates = _rates_under(exact.rule, with_borrowed_rows(sample, options), options)
    lowest = float(np.nanmin(rates))
    highest = float(np.nanmax(rates))
    # A group that has moved lies on an edge of the band: on its floor if it was raised.
    moves = exact.rule.arrays()["thresholds"][:-1] - exact.nu
    if moves.min() < 0:
        rho = lowest + options.epsilon / 2
    elif moves.max() > 0:
        rho = highest - options.epsilon / 2
    else:
        rho = (lowest + highest) / 2
    return {"rho": np.array(rho), "nu": np.array(exact.nu)}


# Steps until they converge.


def _descend(
    step: TrainStep, sample: Sample, seed: int | None, max_epochs: int, verbose: bool = False
) -> tuple[Rule, Message | None]:
    """Returns the rule that steps on all rows end with, and how that falls short, if it does.

    Given a seed, small random batches go first.
    """
    state = step.state
    rate_name = state.options.fairness.one_rate or "rate"
    group_slots = state.vocabulary.slots(sample.groups)
    points = with_borrowed_rows(sample, state.options)
    slots = group_slots.astype(np.int32).take(points.codes)
    weights = points.counted(rate_name)
    if seed is not None:
        for rows in _growing_batches(len(weights), seed):
            step.function(points.scores.take(rows, 0), slots.take(rows), weights.take(rows), True)
    columns = [sgd.padded(tf.constant(column)) for column in (points.scores, slots, weights)]
    small_change = _CONVERGED * _size_of_rates(points, state.options)
    converged = _step_until(step, columns, small_change, max_epochs, verbose)

    thresholds = (state.value_of("lambda") - state.value_of("mu"))[..., group_slots]
    # A group with no rows that count has no reason to move.
    thresholds = np.where(points.has_rate(rate_name), thresholds, state.value_of("nu"))
    rule = sgd.rule_at(state.options, thresholds)
    return rule, _shortfall(rule, sample, points, state.options, converged)


def _growing_batches(rows: int, seed: int) -> Iterator[Ints]:
    """Yields random rows: two batches of each size, growing fourfold up to a tenth of all rows."""
    if rows <= _FIRST_BATCH:
        return
    random = np.random.default_rng(seed)
    size = _FIRST_BATCH
    while size == _FIRST_BATCH or 10 * size <= rows:
        yield from random.integers(rows, size=(2, size))
        size *= 4


def _step_until(
    step: TrainStep, columns: list[tf.Tensor], small_change: float, max_epochs: int, verbose: bool
) -> bool:
    """Steps on the same columns again and again, and says whether the change became small."""
    progress = keras.utils.Progbar(
        None, verbose=1 if verbose else 0, stateful_metrics=["change"], unit_name="epoch"
    )
    for epoch in range(1, max_epochs + 1):
        change = float(step.function(*columns, True))
        converged = change <= small_change
        progress.update(epoch, [("change", change)], finalize=converged or epoch == max_epochs)
        if converged:
            return True
    return False


def _size_of_rates(sample: Sample, options: Options) -> float:
    """Returns the least of what rates are judged against: their size, their spread, 1,000 ε."""
    outcome = options.outcome
    some_scores = sample.scores[:: 1 + len(sample.scores) // 2**16]
    base = outcome.certain(outcome.base(some_scores)).clip(outcome.low, outcome.high)
    spread = max(float(np.ptp(base)), 1e-6 * float(abs(base).max()))
    sizes = (float(abs(base).mean()), spread, 1000 * options.epsilon)
    return min((size for size in sizes if 0 < size < math.inf), default=1.0)


def _shortfall(
    rule: Rule, sample: Sample, points: Sample, options: Options, converged: bool
) -> Message | None:
    """Says what is wrong if a rule misses ε, or was cut short far from the exact solution.

    `points` are the sample's, with those that its small groups have borrowed.
    """
    columns = _prediction_columns(rule, points)
    rates = _rates_of(columns, points, options)
    allowed = max(tolerance(points, column, options.epsilon) for column in columns)
    gap = float(np.max(np.nanmax(rates, -1) - np.nanmin(rates, -1)))
    is_within = gap <= options.epsilon + allowed
    if converged and is_within:
        return None
    exact_rates = _rates_under(solve(sample, options).rule, points, options)
    errors = np.nan_to_num(abs(rates - exact_rates)).max(0)
    if is_within and errors.max() <= allowed:
        return None
    return Message(
        "SGD did not converge: the gap is {gap:.3g} for {@epsilon=}{epsilon:g}, and the remaining "
        "error in the rate of group {group!r} is {error:.2g}.",
        epsilon=options.epsilon,
        group=sample.groups[errors.argmax()],
        error=errors.max(),
    )


def _prediction_columns(rule: Rule, sample: Sample) -> Floats:
    """Returns h of every point, in one row or in a row for each class."""
    h = rule.predict(sample.scores, sample.codes)
    return h.reshape(len(h), -1).T


def _rates_under(rule: Rule, sample: Sample, options: Options) -> Floats:
    return _rates_of(_prediction_columns(rule, sample), sample, options)


def _rates_of(columns: Floats, sample: Sample, options: Options) -> Floats:
    rate_name = options.fairness.one_rate or "rate"
    return np.array([sample.rate_of(rate_name, column) for column in columns])
