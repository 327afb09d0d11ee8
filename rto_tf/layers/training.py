"""Fits a layer's weights: by one step of SGD, by steps until they converge, or exactly.

Rows that are refused leave the layer as it was.
"""

import dataclasses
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
from rto_tf.layers.membership import bands_of, step_rows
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
from rto_tf.policy.validation import compared_parts, validate_fit
from rto_tf.rules.offsets import Offsets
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
        function: The step itself, `function(rows, forget)`, for `sgd.StepRows`. With `forget`,
            earlier batches count for nothing.
    """

    def __init__(self, state: LayerState) -> None:
        self.state = state
        signature = (step_specs(state)[0], tf.TensorSpec([], tf.bool))
        self.function = tf.function(self._step, input_signature=signature, autograph=False)

    def __call__(
        self,
        scores: Any,
        groups: Any,
        sample_weight: Any = None,
        labels: Any = None,
        group_chances: Any = None,
    ) -> tf.Tensor:
        state = self.state
        self._require_ready(scores)
        if is_table(groups):
            features, _ = named_columns(groups, state.vocabulary.features)
            state.name_features(features)
        batch = step_columns(state, scores, groups, sample_weight, labels, group_chances)
        return on_all_rows(self._step_on_bare_scores, sgd.counted(state.options, *batch))

    def _step_on_bare_scores(self, rows: sgd.StepRows) -> tf.Tensor:
        # Nothing says which model these scores came from.
        self.state.variables["base_checksums"].value.assign(np.zeros(2))
        return self.function(rows, False)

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

    def _step(self, rows: sgd.StepRows, forget: tf.Tensor) -> tf.Tensor:
        options = self.state.options
        variables = {name: weight.value for name, weight in self.state.variables.items()}
        if options.small_groups == "borrow":
            rows = _without_tiny_groups(variables, rows, forget, options)
        start = self._iterate(variables, forget)
        bands = bands_of(self.state.vocabulary.groups, options)
        end, has_rows, change = sgd.step(options, bands, start, rows)
        self._store(variables, end, has_rows[..., :-1])
        return change

    def _iterate(self, variables: Weights, forget: tf.Tensor) -> sgd.Iterate:
        """Returns where the weights stand, as SGD holds that."""
        nu = tf.identity(variables["nu"])
        rho = tf.identity(variables["rho"])
        thresholds = variables["lambda"] - variables["mu"]
        if not self.state.options.cross:
            common = variables["common"][-1]
            thresholds = common + (thresholds - common) * self.state.vocabulary.arity
            rho = tf.pad(rho, [[0, 1]])
        # A group's first step starts from ν, where blanks always are.
        thresholds = tf.where(variables["fitted"][:-1] > 0, thresholds, nu)
        thresholds = tf.concat([thresholds, nu + tf.zeros_like(thresholds[..., :1])], -1)
        memory = sgd.GroupMemory(
            *tf.unstack(tf.concat([variables["sgd_state"], variables["sgd_blank"]], -1))
        )
        kept = 1 - tf.cast(forget, tf.float64)
        memory = memory._replace(seen=memory.seen * kept, base=memory.base * kept)
        return sgd.Iterate(thresholds, rho, nu, memory)

    def _store(self, variables: Weights, end: sgd.Iterate, has_rows: tf.Tensor) -> None:
        """Undoes `_iterate`, for the groups that the step has changed."""
        options = self.state.options
        # Classes solve for each of theirs anew in every step, and only the mean is kept.
        nu = tf.reduce_mean(end.nu)
        thresholds = end.thresholds[..., :-1]
        has_any_rows = tf.reduce_any(has_rows)
        is_changed = has_rows
        if not options.groups_at_serving:
            # Every row has a chance of being in every group, so all of them need a threshold.
            is_changed |= has_any_rows
        if not options.cross:
            # Every offset is measured from ν.
            is_changed |= has_any_rows & (variables["fitted"][:-1] > 0)
            thresholds = nu + (thresholds - nu) / self.state.vocabulary.arity
            variables["common"].assign(tf.where(has_any_rows, nu, variables["common"]))
        thresholds = tf.where(is_changed, thresholds, variables["lambda"] - variables["mu"])
        variables["lambda"].assign(tf.nn.relu(thresholds))
        variables["mu"].assign(tf.nn.relu(-thresholds))
        variables["nu"].assign(nu)
        variables["sgd_state"].assign(tf.stack(end.memory)[..., :-1])
        variables["sgd_blank"].assign(tf.stack(end.memory)[..., -1:])
        self._mark_fitted(variables, _in_any_class(is_changed))
        if self.state.has_shares:
            # The fit's shares stand until steps have met every group that has a threshold.
            seen = tf.reshape(end.memory.seen[..., :-1], [-1, has_rows.shape[-1]])[0]
            has_met_all = tf.reduce_all((seen > 0) | tf.equal(variables["fitted"][:-1], 0))
            shares = tf.math.divide_no_nan(seen, tf.reduce_sum(seen))
            variables["shares"].assign(tf.where(has_met_all, shares, variables["shares"]))

    def _mark_fitted(self, variables: Weights, is_changed: tf.Tensor) -> None:
        """Gives each group that has changed its hash, and the ramp that the step assumed."""
        rule = sgd.rule_at(self.state.options, np.zeros(variables["lambda"].shape))
        fresh = weights_of_rule(rule, self.state.vocabulary.hashes)
        for name in ("fitted", *(name for name in arrays_of(rule) if name != "common")):
            where = tf.pad(is_changed, [[0, 1]])
            variables[name].assign(tf.where(where, fresh[name], variables[name]))
        # What was known of the fit rows no longer holds, for any group.
        record = tf.where(tf.reduce_any(is_changed), fresh["fitted_on"], variables["fitted_on"])
        variables["fitted_on"].assign(record)


def _in_any_class(holds: tf.Tensor) -> tf.Tensor:
    return tf.reduce_any(tf.reshape(holds, [-1, holds.shape[-1]]), 0)


def _without_tiny_groups(
    variables: Weights, rows: sgd.StepRows, is_whole_fit: tf.Tensor, options: Options
) -> sgd.StepRows:
    """Counts a batch's rows, and returns it with a blank for each group that has had too few.

    Its threshold would give its members away. In a whole fit such a group has borrowed instead.
    """
    blank = variables["rows_seen"].shape[0]
    is_counted = tf.cast((rows.weights > 0) & ~is_whole_fit, tf.float64)
    in_each_slot = tf.broadcast_to(is_counted[:, None], tf.shape(rows.slots))
    counts = tf.math.unsorted_segment_sum(in_each_slot, rows.slots, blank + 1)[:-1]
    counts += variables["rows_seen"]
    variables["rows_seen"].assign(counts)
    is_tiny = (counts < FEWEST_ROWS) & (tf.reduce_max(counts) >= FEW_ROWS) & ~is_whole_fit

    # It may have taken steps before any group was large.
    seen = sgd.GroupMemory(*tf.unstack(variables["sgd_state"])).seen
    kept = 1 - tf.cast(is_tiny & _in_any_class(seen > 0), tf.float64)
    for name in ("lambda", "mu", "sgd_state", "shares"):
        variables[name].assign(variables[name] * kept)
    variables["fitted"].assign(variables["fitted"] * tf.pad(kept, [[0, 1]], constant_values=1))

    slots = tf.where(tf.gather(tf.pad(is_tiny, [[0, 1]]), rows.slots), blank, rows.slots)
    if not options.groups_at_serving:
        return rows._replace(slots=slots)
    has_group = tf.cast(tf.reduce_any(slots < blank, 1), tf.float64)
    return rows._replace(slots=slots, weights=rows.weights * has_group)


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
        names = ("sgd_state", "sgd_blank")
        state.write({name: np.zeros(state.variables[name].shape) for name in names})


def _validated(state: LayerState, sample: Sample) -> Options:
    """Refuses rows that the layer cannot be fitted on, and returns its options for them."""
    check_missing_values(sample, state.options.regrouping)
    validate_fit(sample, state.options)
    options = state.options.with_count(sample.scores.shape[-1])
    state.kind.check_rows(sample)
    if state.vocabulary.groups:
        state.vocabulary.required_slots(options.rule_groups(sample.groups))
    return options


def _take_rows(state: LayerState, sample: Sample, options: Options) -> None:
    """Takes the groups, the classes and the band of a new fit."""
    groups = options.rule_groups(sample.groups)
    vocabulary = state.vocabulary
    if not vocabulary.groups:
        vocabulary = Vocabulary(groups, sample.features, sample.dtypes)
    band = starting_band(options, vocabulary)
    if labels_place_band(options):
        band = _searched_band(sample, options, vocabulary)
    state.set_options(options)
    if not state.vocabulary.groups:
        state.set_vocabulary(vocabulary)
    state.vocabulary.warn_of_absent(groups)
    state.relabel(features=sample.features, dtypes=sample.dtypes)
    state.write(band)
    forget_rows(state)


def _searched_band(sample: Sample, options: Options, vocabulary: Vocabulary) -> Weights:
    """Returns ρ and ν as the exact solver places them."""
    exact = solve(sample, options)
    rates = _rates_under(exact.rule, with_borrowed_rows(sample, options), options)
    lowest = np.array([np.nanmin(in_band) for in_band in rates])
    highest = np.array([np.nanmax(in_band) for in_band in rates])
    rho = (lowest + highest) / 2
    if not options.sums_offsets:
        # A group that has moved lies on an edge of the band: on its floor if it was raised.
        moves = exact.rule.arrays()["thresholds"][:-1] - exact.nu
        if moves.min() < 0:
            rho = lowest + options.epsilon / 2
        elif moves.max() > 0:
            rho = highest - options.epsilon / 2
    by_slot = rho[bands_of(vocabulary.groups, options)]
    return {"rho": by_slot[0] if options.cross else by_slot, "nu": np.array(exact.nu)}


# Steps until they converge.


def _descend(
    step: TrainStep, sample: Sample, seed: int | None, max_epochs: int, verbose: bool = False
) -> tuple[Rule, Message | None]:
    """Returns the rule that steps on all rows end with, and how that falls short, if it does.

    Given a seed, small random batches go first.
    """
    state = step.state
    options = state.options
    points = with_borrowed_rows(sample, options)
    rows = _all_step_rows(points, state)
    if seed is not None:
        for batch in _growing_batches(len(rows.weights), seed):
            step.function(sgd.StepRows(*(column.take(batch, 0) for column in rows)), True)
    padded = sgd.StepRows(*(sgd.padded(tf.constant(column)) for column in rows))
    small_change = _CONVERGED * _size_of_rates(points, options)
    converged = _step_until(step, padded, small_change, max_epochs, verbose)

    slots = state.vocabulary.slots(options.rule_groups(sample.groups))
    thresholds = (state.value_of("lambda") - state.value_of("mu"))[..., slots]
    nu = float(state.value_of("nu"))
    if options.groups_at_serving:
        # A group with no rows that count has no reason to move.
        seen = sgd.GroupMemory(*state.value_of("sgd_state")).seen
        thresholds = np.where(seen[..., slots] > 0, thresholds, nu)
    rule = sgd.rule_at(options, thresholds)
    if isinstance(rule, Offsets):
        rule = dataclasses.replace(rule, common=nu)
    return rule, _shortfall(rule, sample, points, options, converged)


def _all_step_rows(points: Sample, state: LayerState) -> sgd.StepRows:
    """Returns the points for a step, and any with chances alone, which have an overall rate."""
    rate_name = state.options.fairness.one_rate or "rate"
    rows = step_rows(points, points.counted(rate_name), state.vocabulary, state.options)
    if not (others := points.ungrouped) or rate_name != "rate" or points.membership is None:
        return rows
    more = step_rows(others, others.counted("rate"), state.vocabulary, state.options)
    return sgd.StepRows(*map(np.concatenate, zip(rows, more, strict=True)))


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
    step: TrainStep, rows: sgd.StepRows, small_change: float, max_epochs: int, verbose: bool
) -> bool:
    """Steps on the same rows again and again, and says whether the change became small."""
    progress = keras.utils.Progbar(
        None, verbose=1 if verbose else 0, stateful_metrics=["change"], unit_name="epoch"
    )
    for epoch in range(1, max_epochs + 1):
        change = float(step.function(rows, True))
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
    gap = max(float(np.max(np.nanmax(each, -1) - np.nanmin(each, -1))) for each in rates)
    is_within = gap <= options.epsilon + allowed
    if converged and is_within:
        return None
    exact_rates = _rates_under(solve(sample, options).rule, points, options)
    errors = np.nan_to_num(abs(np.hstack(rates) - np.hstack(exact_rates))).max(0)
    groups = [group for part, _ in compared_parts(points, options) for group in part.groups]
    if is_within and errors.max() <= allowed:
        return None
    return Message(
        "SGD did not converge: the gap is {gap:.3g} for {@epsilon=}{epsilon:g}, and the remaining "
        "error in the rate of group {group!r} is {error:.2g}.",
        epsilon=options.epsilon,
        group=groups[errors.argmax()],
        error=errors.max(),
    )


def _prediction_columns(rule: Rule, sample: Sample) -> Floats:
    """Returns h of every point, in one row or in a row for each class."""
    h = rule.predict_sample(sample)
    return h.reshape(len(h), -1).T


def _rates_under(rule: Rule, sample: Sample, options: Options) -> list[Floats]:
    return _rates_of(_prediction_columns(rule, sample), sample, options)


def _rates_of(columns: Floats, sample: Sample, options: Options) -> list[Floats]:
    """Returns, for each band, its groups' rates under each column of predictions."""
    rate_name = options.fairness.one_rate or "rate"
    return [
        np.array([part.rate_of(rate_name, column[points]) for column in columns])
        for part, points in compared_parts(sample, options)
    ]
