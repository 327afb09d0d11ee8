"""`RTOLayer`: the thresholds as a trainable Keras 3 layer."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from rto_tf.base.checks import check_seed, check_whole
from rto_tf.base.messages import InputError, Message, warn
from rto_tf.base.types import ArrayLike, Floats, Group
from rto_tf.data import inputs as checks
from rto_tf.data.columns import is_table, named_columns
from rto_tf.data.groups import read_feature_names
from rto_tf.data.outcomes import Favourable
from rto_tf.data.sample import Sample
from rto_tf.data.scales import ScoreType
from rto_tf.graph.groups import GroupLookup
from rto_tf.graph.policy import Answers, GraphPolicy
from rto_tf.graph.rules import arrays_of
from rto_tf.layers import columns, sgd, training, weights
from rto_tf.layers.batches import Batch, batch_to_adapt, step_columns, step_specs
from rto_tf.layers.compatibility import (
    refuse_keras2,
    require_tensorflow_backend,
    unlocked,
    widest_output,
)
from rto_tf.layers.config import layer_arguments, stored_options
from rto_tf.layers.step_function import StepFunction
from rto_tf.layers.vocabulary import Vocabulary, read_vocabulary
from rto_tf.layers.weights import Weights
from rto_tf.policy.fitter import left_alone, policy_for, policy_from
from rto_tf.policy.options import (
    OPTION_NAMES,
    Note,
    Options,
    Solver,
    UnknownGroup,
    check_solver,
    option_values,
    options_among,
)
from rto_tf.policy.policy import Policy, check_policy
from rto_tf.policy.validation import validate_fit
from rto_tf.rules.rule import Rule
from rto_tf.solvers.problem import RhoRule
from rto_tf.solvers.rate import base_rate

# `fit` on an appended model ends with at most this many steps on all rows.
_CLOSING_STEPS = 200


@keras.saving.register_keras_serializable(package="rto_tf")
class RTOLayer(keras.layers.Layer):
    """Maps (scores, groups) to h = clip((f - λ + μ) / γ, 0, 1), the probability of a yes.

    Its trainable weights are λ and μ, one pair per group. `adapt` and `train_step` move them; a
    task loss never does. It computes in float64 whatever the precision policy. The rule and its
    training are those of Alabdulmohsin and Lucic (NeurIPS 2021).

    Scores have shape (n,), (n, 1) or (n, 2), and h has shape (n,), (n, 1) or (n, 1). Groups are
    a column of text or whole numbers; for a cross, a dict of columns or a list of them in the
    order of `group_features`. A score that is NaN or out of range gives NaN in its row alone.

    For tiers and for classes, h has shape (n, C) and holds the chance of each outcome. There is a
    λ and a μ for each group and cutoff, or class. The scores of classes have shape (n, C) too.

    >>> scores, groups = np.linspace(0, 1, 600), ["F", "M"] * 250 + ["M"] * 100
    >>> layer = rto_tf.RTOLayer(epsilon=0.02)
    >>> layer.adapt(scores, groups, verbose=False)
    >>> layer(([0.48, 0.48], ["F", "M"])).numpy().tolist()
    [1.0, 0.0]

    Args:
        vocabulary: The groups; for a cross, tuples of values. None leaves them to `adapt`.
        group_features: The names of the group features.
        seed: Seeds the batches that `adapt` draws.
        **kwargs: Those of a Keras layer, such as `name`.

    The other arguments are the options of `rto_tf.fit`, and each is a read-only attribute too.
    Members that the manual does not list serve the rest of this package, and may change.
    """

    def __init__(
        self,
        vocabulary: Sequence[Any] | None = None,
        *,
        epsilon: float = Options.epsilon,
        gamma: float | None = Options.gamma,
        rho: RhoRule | float | None = Options.rho,
        score_type: ScoreType = Options.score_type,
        cutoff: float | Sequence[float] | None = Options.cutoff,
        outcome_names: Sequence[str] | None = Options.outcome_names,
        output_range: tuple[float | None, float | None] | None = Options.output_range,
        criterion: str = Options.criterion,
        min_ratio: float = Options.min_ratio,
        assurance: float | None = Options.assurance,
        level_up: bool = Options.level_up,
        within: Sequence[str] | None = Options.within,
        score_range: tuple[float, float] | None = Options.score_range,
        favourable: Favourable = Options.favourable,
        regroup: Mapping[str, Any] | None = Options.regroup,
        missing_values: Sequence[Any] = Options.missing_values,
        metadata: Mapping[str, Note] | None = Options.metadata,
        unknown_group: UnknownGroup = Options.unknown_group,
        decision_seed: int = Options.decision_seed,
        group_features: Sequence[str] | None = None,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        options = options_among(locals())
        require_tensorflow_backend()
        super().__init__(**{**kwargs, "dtype": "float64", "autocast": False})
        # XLA cannot compile the lookup of text, so a model around this layer must not try.
        self.supports_jit = False
        self._options, self._seed = options, check_seed("seed", seed)
        self._vocabulary = Vocabulary(features=read_feature_names(group_features))
        self._record = weights.Record(self._describe_weights, self._load_weights)
        self._has_rho = rho is not None
        self._is_constant = self._is_being_loaded = False
        # A tf.function that was an attribute would be traced into every export.
        signature = (*step_specs(options.outcome)[:3], tf.TensorSpec([], tf.bool))
        step = tf.function(self._step, input_signature=signature, autograph=False)
        self._train_step = StepFunction(self._step_arguments, step)
        if vocabulary is not None:
            self._add_weights(read_vocabulary(vocabulary, self._vocabulary.features))

    @property
    def options(self) -> Options:
        """The options, as one checked value."""
        return self._options

    # The groups.

    @property
    def slots(self) -> Vocabulary:
        """The groups in the order of the weights, and their features."""
        return self._vocabulary

    def name_features(self, features: tuple[str, ...]) -> None:
        """Names the group features, unless they have names."""
        if not self._vocabulary.features:
            self._relabel(features=self._options.regrouping.features_among(features))

    def count_classes(self, shape: Sequence[int | None]) -> None:
        """Takes the number of classes from the shape of scores, unless that number is known."""
        if self._lacks_classes and shape[1:] != (None,):
            self._take(self._options.with_count(checks.score_columns(shape, self._options.outcome)))

    @property
    def _lacks_classes(self) -> bool:
        return self._options.outcome.scale.has_columns and not self._options.outcome.count

    def _take(self, options: Options) -> None:
        """Takes options that name the classes, and makes any weights that waited for them."""
        if self._lacks_classes:
            self._options = options
            if self._vocabulary.groups:
                self._add_weights(self._vocabulary)

    def _relabel(self, **names_or_types: tuple[str, ...]) -> None:
        self._vocabulary = dataclasses.replace(self._vocabulary, **names_or_types)

    def _add_weights(self, vocabulary: Vocabulary) -> None:
        """Takes the groups and, as soon as the number of outcomes is known, makes the weights."""
        self._vocabulary, self._options = vocabulary, self._options.keeping(vocabulary.groups)
        if self._lacks_classes:
            return
        start = self._unfitted() | training.band_of(self._options)
        kind = {"initializer": "zeros", "dtype": "float64", "autocast": False, "trainable": False}
        trained = {**kind, "trainable": True, "constraint": keras.constraints.NonNeg()}
        # Keras locks a layer once a model is built around it, which may be before `adapt` has
        # found the groups. A tf.train.Checkpoint stores each weight by its attribute's name.
        with unlocked(self), tf.init_scope():
            self._lam = self.add_weight(start["lambda"].shape, name="lambda", **trained)
            self._mu = self.add_weight(start["mu"].shape, name="mu", **trained)
            for name in list(start)[2:-1]:
                setattr(self, f"_{name}", self.add_weight(start[name].shape, name=name, **kind))
            with keras.name_scope(self.name, caller=self):
                self._nu = weights.LastWeight(self._is_fitted, shape=(), name="nu", **kind)
            self._lookup = GroupLookup(vocabulary.groups, self._options.regrouping)
            self._write(start)
        self.built = True

    # Projected SGD.

    def _step(
        self, scores: tf.Tensor, slots: tf.Tensor, row_weights: tf.Tensor, forget: tf.Tensor
    ) -> tf.Tensor:
        """Takes one step of projected SGD, and returns the most that it may have moved a rate.

        With t = λ - μ and a group's rate h in this batch (sgd.py has the details):

            λ ← max(0, t - α(ε/2 + ρ - h))        μ ← max(0, -t - α(ε/2 - ρ + h))

        Rows must be valid or have weight 0. With `forget`, earlier batches count for nothing.
        """
        held, hashes = {w.name: w.value for w in self.weights}, self._vocabulary.hashes
        before = held["lambda"] - held["mu"]
        after, state, nu, present, change = sgd.step(
            self._options,
            tf.where(held["fitted"][:-1] > 0, before, held["nu"]),
            held["sgd_state"],
            tf.identity(held["rho"]),
            tf.identity(held["nu"]),
            (scores, slots, row_weights),
            forget,
        )
        after = tf.where(present, after, before)
        new = {"lambda": tf.nn.relu(after), "mu": tf.nn.relu(-after), "sgd_state": state, "nu": nu}
        # A group that has had rows is fitted, with the ramp that the step assumed. What was known
        # of the fit rows no longer holds.
        stepped = weights.of_rule(sgd.rule_at(self._options, np.zeros(before.shape)), hashes)
        present = tf.reduce_any(tf.reshape(present, [-1, len(hashes)]), 0)
        for name, values in stepped.items():
            changed = tf.reduce_any(present) if name == "fitted_on" else tf.pad(present, [[0, 1]])
            if name not in new:
                new[name] = tf.where(changed, values, held[name])
        for name, values in new.items():
            held[name].assign(values)
        return change

    @property
    def train_step(self) -> StepFunction:
        """`train_step(scores, groups, sample_weight=None, labels=None)` takes one step of SGD.

        It is a tf.function that is traced once, whatever the batch size. A group with no rows in
        the batch stays put, and rows of unknown groups count for nothing. It returns about how
        far it moved a rate. The criteria that compare an error rate need `labels`, as 0 or 1.
        """
        return self._train_step

    @property
    def can_step(self) -> bool:
        """Whether a batch alone is enough for a step."""
        is_ready = bool(self.weights) and not np.isnan(_value_of(self._nu))
        return is_ready and self._options.trains_by_sgd

    def _step_arguments(
        self, scores: Any, groups: Any, sample_weight: Any = None, labels: Any = None
    ) -> tuple[Any, ...]:
        options = self._options
        if not options.trains_by_sgd:
            raise InputError(
                "SGD cannot fit {@criterion:{name}} with these options. Call `adapt`, or `fit` on "
                "the appended model, which solve it exactly.",
                name=options.criterion,
            )
        if not self.trainable:
            raise InputError(
                "The layer {name!r} is frozen. Set its `trainable` to True to train it.",
                name=self.name,
            )
        self._vocabulary.require_groups()
        self.count_classes(tuple(columns.score_tensor(scores).shape))
        if not self.can_step:
            raise InputError(
                "With these options, placing the band needs all labels at once. Call `adapt` "
                "first, or pass a number for {@rho}."
            )
        if is_table(groups):
            self.name_features(named_columns(groups, self._vocabulary.features)[0])
        given = Batch(scores, groups, sample_weight, labels)
        scores, slots, row_weights, labels = self.usable_rows(given)
        return scores, slots, sgd.counted(options, row_weights, labels), False

    def usable_rows(self, given: Batch) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns scores, slots, weights and labels by row, all 0 in a row that cannot be used."""
        scores, _, slots = self.graph_policy().encode(*self._tensors(given.scores, given.groups))
        return step_columns(given, scores, slots, len(self._vocabulary.groups), self._options)

    # Fitting on all rows at once.

    def adapt(
        self,
        scores: ArrayLike | tf.data.Dataset,
        groups: ArrayLike | None = None,
        *,
        labels: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        solver: Solver | None = None,
        max_epochs: int = training.MAX_EPOCHS,
        verbose: bool = True,
    ) -> None:
        """Fits the thresholds from zero. It warns, with the remaining error, if SGD falls short.

        Args:
            scores, groups, labels, sample_weight: As for `rto_tf.fit`, in any order of rows. Or
                `scores` alone, a finite dataset of (scores, groups), to which weights and then
                labels may be added. It is read once, into memory.
            solver: "sgd" or "exact". By default it is SGD wherever that can fit the options,
                except for classes.
            max_epochs: The most passes that SGD makes over the rows.
            verbose: Whether SGD shows its progress.
        """
        if solver is None:
            solver = "sgd" if self._prefers_sgd else "exact"
        check_solver(solver, self._options)
        check_whole("max_epochs", max_epochs, 1, 10**9)
        batch = batch_to_adapt(Batch(scores, groups, sample_weight, labels))
        self.adapt_to(batch.checked(self._options, self._vocabulary), solver, max_epochs, verbose)

    @property
    def _prefers_sgd(self) -> bool:
        return self._options.trains_by_sgd and not self._options.outcome.scale.has_columns

    def adapt_to(
        self,
        sample: Sample,
        solver: Solver,
        max_epochs: int = training.MAX_EPOCHS,
        verbose: bool = False,
    ) -> None:
        """`adapt`, for checked rows or buckets. Rows that are refused leave the layer as it was."""
        policy = self.prepare(sample, exactly=solver == "exact")
        if policy is None:
            self._write(self._unfitted())
            rule, fault = self._descend(sample, self._seed, max_epochs, verbose)
            if fault:
                warn("{fault} Raise {@max_epochs}, or pass {@solver:exact}.")
            policy = policy_from(rule, sample, self._options)
        self._write(weights.of_policy(policy, self._vocabulary))

    def finish(self, sample: Sample) -> None:
        """Takes the layer on to the optimum: by steps on all rows, or else exactly."""
        policy, options = self.prepare(sample, exactly=not self._prefers_sgd), self._options
        if policy is None:
            rule, fault = self._descend(sample, None, _CLOSING_STEPS)
            policy = policy_for(sample, options) if fault else policy_from(rule, sample, options)
        self._write(weights.of_policy(policy, self._vocabulary))

    def prepare(self, sample: Sample, exactly: bool = False) -> Policy | None:
        """Validates rows, takes their groups, and forgets the rows of any earlier fit.

        It returns their policy if that needs no SGD, and leaves the thresholds as they are.
        """
        options, policy = self._options, None
        validate_fit(sample, options)
        options = options.with_count(sample.scores.shape[-1])
        if options.rho == "preserve" and not options.outcome.decides:
            base_rate(sample, options.outcome)
        if self._vocabulary.groups:
            self._vocabulary.required_slots(sample.groups)
        if exactly:
            policy = policy_for(sample, options)
        elif options.trains_by_sgd and (rule := left_alone(sample, options)):
            policy = policy_from(rule, sample, options)
        band = training.band_of(options, sample)
        self._take(options)
        if not self._vocabulary.groups:
            self._add_weights(Vocabulary(sample.groups, sample.features, sample.dtypes))
        self._vocabulary.warn_of_absent(sample.groups)
        self._relabel(features=sample.features, dtypes=sample.dtypes)
        self._write(band)
        self.forget()
        return policy

    def forget(self) -> None:
        """Drops what SGD has learnt of earlier rows. The thresholds stay."""
        self._write({w.name: np.zeros(w.shape) for w in self.weights if w.name == "sgd_state"})

    def _descend(
        self, sample: Sample, seed: int | None, max_epochs: int, verbose: bool = False
    ) -> tuple[Rule, Message | None]:
        """Returns the rule that SGD ends with, and how that falls short, if it does."""
        options, slots = self._options, self._vocabulary.slots(sample.groups)
        step = self._train_step.function
        converged = training.descend(step, sample, slots, options, seed, max_epochs, verbose)
        held, has_rate = self._read(), sample.has_rate(options.fairness.one_rate or "rate")
        # A group with no rows that count has no reason to move.
        thresholds = np.where(has_rate, (held["lambda"] - held["mu"])[..., slots], held["nu"])
        rule = sgd.rule_at(options, thresholds)
        return rule, training.shortfall(rule, sample, options, converged)

    # From the weights to a rule and a policy, and back.

    @classmethod
    def from_policy(cls, policy: Policy, **kwargs: Any) -> "RTOLayer":
        """Returns a fitted layer that applies `policy`. `kwargs` are those of a Keras layer."""
        check_policy(policy)
        layer = cls(**option_values(policy.options), **kwargs)
        layer._add_weights(Vocabulary(policy.groups, policy.group_features, policy.feature_dtypes))
        layer._write(weights.of_policy(policy, layer._vocabulary))
        return layer

    def to_policy(self) -> Policy:
        """Returns the policy that the layer now applies."""
        self.require_fitted()
        vocabulary = self._vocabulary
        if vocabulary.arity != 1 and not vocabulary.features:
            raise InputError(
                "A policy matches crossed features by name, and this layer's have none. Make it "
                'with {@group_features}, such as ["sex", "race"].'
            )
        held = self._read()
        groups = [vocabulary.groups[slot] for slot in np.flatnonzero(held["fitted"][:-1])]
        named = self._options, groups, self.rule_for(groups), vocabulary.features, vocabulary.dtypes
        return Policy.of(*named, fitted_on=weights.fitted_on(held, groups))

    def rule_for(self, groups: Sequence[Group]) -> Rule:
        """Returns the rule with its groups numbered as these are. They need not be fitted."""
        kind, held = self._options.blank_rule, self._read()
        slots = np.append(self._vocabulary.slots(groups), -1)
        slots[held["fitted"][slots] == 0] = -1
        arrays = weights.rule_arrays(held, kind)
        return kind.with_arrays({name: values[..., slots] for name, values in arrays.items()})

    @property
    def is_fitted(self) -> bool:
        """Whether the layer has thresholds. While tracing, it speaks of that moment."""
        return bool(self.weights) and self._is_fitted()

    def require_fitted(self) -> None:
        """Refuses a layer that has no thresholds yet."""
        if not self.is_fitted:
            frozen = "It is also frozen, so `fit` passes it over until its `trainable` is True. "
            raise InputError(
                "The RTOLayer {layer!r} is not fitted, so it has no thresholds. {frozen}Call "
                "`adapt`, or `fit` on the appended model, or use `RTOLayer.from_policy`.",
                layer=self.name,
                frozen="" if self.trainable else frozen,
            )

    def _unfitted(self) -> Weights:
        blank = weights.of_rule(self._options.blank_rule, np.zeros(0))
        return weights.in_order(blank, self._vocabulary)

    def _is_fitted(self) -> bool:
        """Says whether any group is, once weights that came by position are in their own slots."""
        fitted, vocabulary = _value_of(self._fitted), self._vocabulary
        if not fitted[-1] or ((fitted[:-1] != 0) & (fitted[:-1] != vocabulary.hashes)).any():
            held = weights.upgraded(self._read(), vocabulary, self._options, is_sure=False)
            self._write(weights.in_order(held, vocabulary))
        return bool(fitted[:-1].any())

    def _read(self) -> Weights:
        return {weight.name: _value_of(weight) for weight in self.weights}

    def _write(self, values: Weights) -> None:
        with tf.init_scope():
            for weight in self.weights:
                if weight.name in values:
                    weight.value.assign(values[weight.name])

    # Predicting.

    def __call__(self, inputs: Any, **kwargs: Any) -> Any:
        """Returns h for `inputs`, the pair (scores, groups)."""
        if not isinstance(inputs, list | tuple) or len(inputs) != 2:
            refuse_keras2(inputs)
            raise InputError("`inputs` must be the pair (scores, groups); got {inputs!r}.")
        scores, parts = self._tensors(*inputs)
        if isinstance(scores, keras.KerasTensor):
            self.count_classes(scores.shape)
        if is_table(inputs[1]) and isinstance(scores, keras.KerasTensor):
            # The model that is being built holds the columns in this order from now on.
            self.name_features(named_columns(inputs[1], self._vocabulary.features)[0])
        return super().__call__((scores, parts[0] if len(parts) == 1 else parts), **kwargs)

    def call(self, inputs: Any, keys: Any = None, served: bool = False) -> Any:
        """Returns h or, if `served`, what `serve` does."""
        scores, groups = inputs
        answers = self.answers(scores, groups, keys, decide=served)
        return answers.named() if served else answers.prediction

    def serve(self, scores: Any, groups: Any, keys: Any = None) -> dict[str, tf.Tensor]:
        """Returns `rto_prediction`, `rto_known_group` and, unless regressing, `rto_decision`.

        Use it in a serving signature or a Functional model of your own. A bad score gives the
        decision -1. A row with a key gets the decision that `Policy.decide` gives it; any other
        gets a fresh draw.
        """
        if isinstance(scores, keras.KerasTensor):
            return self((scores, groups), keys=keys, served=True)
        return self.answers(scores, groups, keys).named()

    def answers(self, scores: Any, groups: Any, keys: Any = None, decide: bool = True) -> Answers:
        """Returns the outputs of `serve`, with no names."""
        scores, parts = self._tensors(scores, groups)
        self.require_fitted()
        keys = None if keys is None else columns.value_tensor("keys", keys)
        return self.graph_policy().answers(scores, parts, keys, decide)

    def graph_policy(self) -> GraphPolicy:
        """Returns the layer's policy in ops that read its weights. No gradient reaches those."""
        vocabulary = self._vocabulary
        # A slot that holds another group's hash has been restored out of order, and is not used.
        hashes = np.append(vocabulary.hashes, np.nan)
        if self._is_constant:
            arrays = arrays_of(self.rule_for(vocabulary.groups))
            known = _value_of(self._fitted) == hashes
        else:
            held = {weight.name: tf.stop_gradient(weight.value) for weight in self.weights}
            arrays = weights.rule_arrays(held, self._options.blank_rule)
            known = tf.equal(held["fitted"], hashes)
        return GraphPolicy(self._options, vocabulary.features, self._lookup, arrays, known)

    @contextlib.contextmanager
    def as_constants(self) -> Iterator[None]:
        """Within this, a trace holds the rule as constants, which makes a smaller graph."""
        self._is_constant = True
        try:
            yield
        finally:
            self._is_constant = False

    @property
    def output(self) -> Any:
        """The symbolic h or, once `serve` has been used in a Functional model, its outputs."""
        return widest_output(self)

    def build(self, input_shape: Any = None) -> None:
        """Does nothing: the weights depend on the groups, not on a shape."""

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        """Returns the shape of h, given those of the scores and the groups."""
        outcome, shape = self._options.outcome, input_shape[0]
        count = checks.score_columns(shape, outcome)
        return (
            (shape[0], outcome.count or count) if outcome.several else (shape[0], 1)[: len(shape)]
        )

    def compute_output_spec(self, inputs: Any, keys: Any = None, served: bool = False) -> Any:
        """Returns the shape and type of `call`, so that a model can be built before the fit."""
        outcome, shape = self._options.outcome, self.compute_output_shape([inputs[0].shape])
        h, rows = keras.KerasTensor(shape, "float64"), shape[:1] if outcome.several else shape
        decision, known = keras.KerasTensor(rows, "int64"), keras.KerasTensor(rows, "bool")
        return Answers(h, decision if outcome.decides else None, known).named() if served else h

    def _tensors(self, scores: Any, groups: Any) -> tuple[Any, list[Any]]:
        """Returns the scores, and a column for each group feature, as tensors."""
        vocabulary, regrouping = self._vocabulary, self._options.regrouping
        parts = columns.group_columns(groups, vocabulary.features, vocabulary.arity)
        refuse_keras2(scores, *parts)
        bands = [regrouping.bands.get(name) for name in vocabulary.features or regrouping]
        tensors = map(
            columns.value_tensor, ["groups"] * len(parts), parts, bands + [None] * len(parts)
        )
        return columns.score_tensor(scores), list(tensors)

    # Saving.

    def get_config(self) -> dict[str, Any]:
        """Returns the options and the groups. As in any Keras layer, weights are stored apart."""
        own = {"name": self.name, "trainable": self.trainable, "seed": self._seed}
        return {**own, **self._vocabulary.stored(), **stored_options(self._options)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "RTOLayer":
        """Returns an unfitted layer with this configuration."""
        arguments = layer_arguments(config)
        dtypes = tuple(arguments.pop("feature_dtypes", ()))
        layer = cls(**arguments)
        layer._relabel(dtypes=dtypes or layer._vocabulary.dtypes)
        # Only weights of version 1 lack names, and only such a configuration can come with them.
        layer._is_being_loaded = config.get("format_version", 1) == 1
        return layer

    def save_own_variables(self, store: Any) -> None:
        """Stores the weights, each group's in its own slot."""
        if self.weights:
            self._is_fitted()
        super().save_own_variables(store)

    def load_own_variables(self, store: Any) -> None:
        """Keeps a file's weights until it is known whose they are."""
        self._record.hold(store)

    def _describe_weights(self) -> dict[str, Any]:
        return {**self._vocabulary.stored(), "options": stored_options(self._options)}

    def _load_weights(self, arrays: Sequence[Floats], record: dict[str, Any] | None) -> None:
        # A vocabulary that has just come from the same file is in the order of its weights.
        is_sure, self._is_being_loaded = self._is_being_loaded, False
        saved, options, features = self._vocabulary, self._options, self._vocabulary.features
        if not arrays:
            if self.weights:
                raise InputError("The file has no weights for the layer {name!r}.", name=self.name)
            return
        if record is not None:
            saved = Vocabulary.restored(record).ordered_as(features)
            options = options_among(layer_arguments(record["options"])).keeping(saved.groups)
            # Up to version 2, a layer that was given no `rho` had "optimal".
            is_old = record["options"]["format_version"] < 3 and options.rho == "optimal"
            if (
                is_old
                and not self._has_rho
                and not self._train_step.experimental_get_tracing_count()
            ):
                self._options = dataclasses.replace(self._options, rho="optimal")
            ours = self._options
            if self._lacks_classes and options.outcome.scale.has_columns:
                ours = dataclasses.replace(ours, outcome_names=options.outcome_names)
            weights.check_options(options, ours.keeping(saved.groups))
            weights.check_groups(saved, arrays[2], self._vocabulary)
            self._take(ours)
            saved = dataclasses.replace(saved, features=features or saved.features)
        held = dict(zip(weights.names_in(arrays[2][-1], options.blank_rule), arrays, strict=True))
        held = weights.upgraded(held, saved, options, is_sure)
        # The hash of a cross depends on the order of its features.
        held["fitted"][:-1] = saved.hashes * (held["fitted"][:-1] != 0)
        if not self._vocabulary.groups:
            self._add_weights(saved)
        self._write(weights.in_order(held, self._vocabulary))
        self._relabel(features=saved.features, dtypes=saved.dtypes)


def _value_of(weight: keras.Variable) -> Floats:
    """Returns a weight's present value, even while a graph is being traced."""
    with tf.init_scope():
        return np.asarray(weight.numpy())


def _read_only(name: str) -> property:
    def refuse(layer: RTOLayer, value: Any) -> None:
        raise AttributeError(
            f"A layer's options are fixed. Make a new one: RTOLayer({name}={value!r}, ...)."
        )

    return property(lambda layer: getattr(layer.options, name), refuse)


for _name in OPTION_NAMES:
    setattr(RTOLayer, _name, _read_only(_name))
