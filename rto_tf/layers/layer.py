"""`RTOLayer`: the thresholds as a trainable Keras 3 layer."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from rto_tf.base.checks import check_seed, check_whole
from rto_tf.base.messages import InputError
from rto_tf.base.types import ArrayLike
from rto_tf.data.columns import is_table, named_columns
from rto_tf.data.groups import group_order, read_feature_names
from rto_tf.data.missing_values import MissingValuesOption
from rto_tf.data.outcomes import Favourable
from rto_tf.data.scales import ScoreType
from rto_tf.data.spelling import GroupSpelling
from rto_tf.data.values import NoKey
from rto_tf.layers import compatibility, storage, training
from rto_tf.layers.inputs import answers_for, rows_to_adapt, served_tensors
from rto_tf.layers.state import LayerState
from rto_tf.layers.vocabulary import Vocabulary, read_vocabulary
from rto_tf.policy.options import (
    OPTION_NAMES,
    Note,
    Options,
    SmallGroups,
    Solver,
    UnknownGroup,
    check_solver,
    options_among,
    options_as_given,
)
from rto_tf.policy.policy import Policy, check_policy
from rto_tf.solvers.problem import RhoRule


@keras.saving.register_keras_serializable(package="rto_tf")
class RTOLayer(keras.layers.Layer):
    """Maps (scores, groups) to h = clip((f - λ + μ) / γ, 0, 1), the probability of a yes.

    Its trainable weights are λ and μ, one pair per group. `adapt` and `train_step` move them; a
    task loss never does. It computes in float64 whatever the precision policy. The rule and its
    training are those of Alabdulmohsin and Lucic (NeurIPS 2021).

    Scores have shape (n,), (n, 1) or (n, 2), and h has shape (n,), (n, 1) or (n, 1). Groups are
    a column of text or whole numbers; for a cross, a dict of columns or a list of them in the
    order of `group_features`. A score that is NaN or out of range gives NaN in its row alone.

    With `cross=False`, each value of each feature has a λ and a μ, and a row gets the sum of its
    values' offsets. With `groups_at_serving=False`, the layer takes chances in place of groups:
    {group: column}, or shape (n, K) with the groups in sorted order.

    For tiers and for classes, h has shape (n, C) and holds the chance of each outcome. There is a
    λ and a μ for each group and cutoff, or class. The scores of classes have shape (n, C) too.

    >>> scores, groups = np.linspace(0, 1, 600), ["F", "M"] * 250 + ["M"] * 100
    >>> layer = rto_tf.RTOLayer(epsilon=0.02)
    >>> layer.adapt(scores, groups, verbose=False)
    >>> layer(([0.48, 0.48], ["F", "M"])).numpy().tolist()
    [1.0, 0.0]

    Args:
        vocabulary: The groups; for several features, tuples of values. With `cross=False` each
            value need occur only once, as in ("F", ""). None leaves them to `adapt`.
        group_features: The names of the group features.
        seed: Seeds the batches that `adapt` draws.
        **kwargs: Those of a Keras layer, such as `name`.

    The other arguments are the options of `rto_tf.fit`, and each is a read-only attribute too.
    The attribute `state` serves the rest of this package, and may change.
    """

    def __init__(
        self,
        vocabulary: Sequence[Any] | None = None,
        *,
        epsilon: float = Options.epsilon,
        gamma: float | None = Options.gamma,
        rho: RhoRule | float | None = Options.rho,
        small_groups: SmallGroups = Options.small_groups,
        score_type: ScoreType = Options.score_type,
        cutoff: float | Sequence[float] | None = Options.cutoff,
        outcome_names: Sequence[str] | None = Options.outcome_names,
        output_range: tuple[float | None, float | None] | None = Options.output_range,
        criterion: str = Options.criterion,
        min_ratio: float = Options.min_ratio,
        assurance: float | None = Options.assurance,
        level_up: bool = Options.level_up,
        cross: bool = Options.cross,
        groups_at_serving: bool = Options.groups_at_serving,
        within: Sequence[str] | None = Options.within,
        score_range: tuple[float, float] | None = Options.score_range,
        favourable: Favourable = Options.favourable,
        regroup: Mapping[str, Any] | None = Options.regroup,
        missing_values: MissingValuesOption = Options.missing_values,
        group_spelling: GroupSpelling = Options.group_spelling,
        metadata: Mapping[str, Note] | None = Options.metadata,
        unknown_group: UnknownGroup = Options.unknown_group,
        decision_seed: int = Options.decision_seed,
        no_key: NoKey = Options.no_key,
        group_features: Sequence[str] | None = None,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        options = options_among(locals())
        compatibility.require_tensorflow_backend()
        super().__init__(**{**kwargs, "dtype": "float64", "autocast": False})
        # XLA cannot compile the lookup of text, so a model around this layer must not try.
        self.supports_jit = False
        self._seed = check_seed("seed", seed)
        self.state = LayerState(self, options, self._add_weights)
        self._train_step = training.TrainStep(self.state)
        self._record = storage.WeightsRecord(self.state, lambda: self._train_step.is_traced)
        features = read_feature_names(group_features)
        if vocabulary is None:
            self.state.relabel(features=features)
        else:
            self.state.set_vocabulary(read_vocabulary(vocabulary, features, options))

    def build(self, input_shape: Any = None) -> None:
        """Does nothing: the weights depend on the groups, not on a shape."""

    def _add_weights(self, shapes: dict[str, tuple[int, ...]]) -> None:
        """Makes the weights, once the groups are known. state.py says what each one holds."""
        zeros = {"initializer": "zeros", "dtype": "float64", "autocast": False}
        multiplier = {**zeros, "constraint": keras.constraints.NonNeg()}
        fixed = {**zeros, "trainable": False}
        # Keras locks a layer once a model is built around it, which may be before `adapt` has
        # found the groups. A tf.train.Checkpoint stores each weight by its attribute's name.
        with compatibility.unlocked(self):
            self._lam = self.add_weight(shapes["lambda"], name="lambda", **multiplier)
            self._mu = self.add_weight(shapes["mu"], name="mu", **multiplier)
            for name, shape in shapes.items():
                if name not in ("lambda", "mu", "nu"):
                    setattr(self, f"_{name}", self.add_weight(shape, name=name, **fixed))
            # ν comes last. Once `set_weights` has set it, each group's weights go to its own slot.
            with keras.name_scope(self.name, caller=self):
                self._nu = compatibility.LastWeight(
                    then=self.state.restore_order, shape=(), name="nu", **fixed
                )
        self.built = True

    # Fitting.

    def adapt(
        self,
        scores: ArrayLike | tf.data.Dataset,
        groups: ArrayLike | None = None,
        *,
        group_chances: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        solver: Solver | None = None,
        max_epochs: int = training.MAX_EPOCHS,
        verbose: bool = True,
    ) -> None:
        """Fits the thresholds from zero. It warns, with the remaining error, if SGD falls short.

        Args:
            scores, groups, group_chances, labels, sample_weight: As for `rto_tf.fit`, in any order
                of rows. Or `scores` alone, a finite dataset of (scores, groups), to which weights
                and then labels may be added. It is read once, into memory. For more rows than that
                holds, fit a `rto_tf.Sketch` and call `from_policy`.
            solver: "sgd" or "exact". By default it is SGD wherever that can fit the options,
                except for classes, `cross=False` and chances.
            max_epochs: The most passes that SGD makes over the rows.
            verbose: Whether SGD shows its progress.
        """
        if solver is None:
            solver = "sgd" if self.state.kind.prefers_sgd else "exact"
        check_solver(solver, self.state.options)
        check_whole("max_epochs", max_epochs, 1, 10**9)
        rows = rows_to_adapt(self.state, scores, groups, sample_weight, labels, group_chances)
        sample = rows.sample_to_fit()
        if solver == "sgd":
            training.fit_by_sgd(self._train_step, sample, self._seed, max_epochs, verbose)
        else:
            training.fit_exactly(self.state, sample)

    @property
    def train_step(self) -> training.TrainStep:
        """`train_step(scores, groups, sample_weight=None, labels=None)` takes one step of SGD.

        With t = λ - μ, and r for a group's rate in the batch (sgd.py derives it):

            λ ← max(0, t - α(ε/2 + ρ - r))        μ ← max(0, -t - α(ε/2 - ρ + r))

        It is a tf.function that is traced once, whatever the batch size. A group with no rows in
        the batch stays put, and rows of unknown groups count for nothing. Under
        `small_groups="borrow"`, so do a group's rows until 5 have come. It returns about how far it
        moved a rate. The criteria that compare an error rate need `labels`, as 0 or 1. A layer that
        reads chances also needs `group_chances`, and `groups` are then the true ones.
        """
        return self._train_step

    # Predicting.

    def __call__(self, inputs: Any, **kwargs: Any) -> Any:
        """Returns h for `inputs`, the pair (scores, groups)."""
        if not isinstance(inputs, list | tuple) or len(inputs) != 2:
            compatibility.refuse_keras2(inputs)
            raise InputError("`inputs` must be the pair (scores, groups); got {inputs!r}.")
        scores, groups = inputs
        scores, columns = served_tensors(self.state, scores, groups)
        if isinstance(scores, keras.KerasTensor):
            self.state.count_classes(scores.shape)
            if is_table(groups):
                # The model that is being built holds the columns in this order from now on.
                features, _ = named_columns(groups, self.state.vocabulary.features)
                self.state.name_features(features)
        return super().__call__((scores, columns[0] if len(columns) == 1 else columns), **kwargs)

    def call(self, inputs: Any, keys: Any = None, served: bool = False) -> Any:
        """Returns h or, if `served`, what `serve` does."""
        scores, groups = inputs
        answers = answers_for(self.state, scores, groups, keys, decide=served)
        return answers.named() if served else answers.prediction

    def serve(self, scores: Any, groups: Any, keys: Any = None) -> dict[str, tf.Tensor]:
        """Returns `rto_prediction`, `rto_known_group` and, unless regressing, `rto_decision`.

        Use it in a serving signature or a Functional model of your own. A bad score gives the
        decision -1. A row with a key gets the decision that `Policy.decide` gives it; any other
        gets a fresh draw.
        """
        if isinstance(scores, keras.KerasTensor):
            return self((scores, groups), keys=keys, served=True)
        return answers_for(self.state, scores, groups, keys).named()

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        """Returns the shape of h, given those of the scores and the groups."""
        return self.state.kind.prediction_shape(input_shape[0])

    def compute_output_spec(self, inputs: Any, keys: Any = None, served: bool = False) -> Any:
        """Returns the shape and type of `call`, so that a model can be built before the fit."""
        answers = self.state.kind.symbolic_answers(inputs[0].shape)
        return answers.named() if served else answers.prediction

    @property
    def output(self) -> Any:
        """The symbolic h or, once `serve` has been used in a Functional model, its outputs."""
        return compatibility.widest_output(self)

    # To and from a policy.

    def to_policy(self) -> Policy:
        """Returns the policy that the layer now applies."""
        return self.state.policy()

    @classmethod
    def from_policy(cls, policy: Policy, **kwargs: Any) -> "RTOLayer":
        """Returns a fitted layer that applies `policy`. `kwargs` are those of a Keras layer."""
        check_policy(policy)
        layer = cls(**options_as_given(policy.options), **kwargs)
        groups = policy.groups
        if not policy.options.groups_at_serving:
            groups = tuple(sorted(groups, key=group_order))
        layer.state.set_vocabulary(Vocabulary(groups, policy.group_features, policy.feature_dtypes))
        layer.state.write_policy(policy)
        return layer

    # Saving.

    def get_config(self) -> dict[str, Any]:
        """Returns the options and the groups. As in any Keras layer, weights are stored apart."""
        return {
            "name": self.name,
            "trainable": self.trainable,
            "seed": self._seed,
            **self.state.vocabulary.stored(),
            **storage.stored_options(self.state.options),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "RTOLayer":
        """Returns an unfitted layer with this configuration."""
        arguments = storage.layer_arguments(config)
        dtypes = arguments.pop("feature_dtypes", None)
        layer = cls(**arguments)
        if dtypes:
            layer.state.relabel(dtypes=tuple(dtypes))
        # Only weights of version 1 lack names, and only such a configuration can come with them.
        layer._record.is_order_known = storage.version_of(config) == 1
        return layer

    def save_own_variables(self, store: Any) -> None:
        """Stores the weights, each group's in its slot."""
        self.state.restore_order()
        super().save_own_variables(store)

    def load_own_variables(self, store: Any) -> None:
        """Keeps a file's weights until it is known whose they are."""
        self._record.hold(store)


def _read_only(name: str) -> property:
    """Returns the attribute through which a layer shows one of its options."""

    def refuse(layer: RTOLayer, value: Any) -> None:
        raise AttributeError(
            f"A layer's options are fixed. Make a new one: RTOLayer({name}={value!r}, ...)."
        )

    return property(lambda layer: getattr(layer.state.options, name), refuse)


for _name in OPTION_NAMES:
    setattr(RTOLayer, _name, _read_only(_name))
