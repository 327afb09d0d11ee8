"""`RTOLayer`: the thresholds as a trainable Keras 3 layer."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from rto_tf.core.checks import check_choice, check_seed, check_whole
from rto_tf.core.data.groups import read_feature_names
from rto_tf.core.data.inputs import score_columns
from rto_tf.core.data.scales import ScoreType
from rto_tf.core.messages import InputError
from rto_tf.core.options import (
    Options,
    Solver,
    UnknownGroup,
    option_values,
    options_among,
)
from rto_tf.core.policy import Policy, check_policy, policy_with
from rto_tf.core.solvers.problem import RhoRule
from rto_tf.core.types import ArrayLike
from rto_tf.layers import training
from rto_tf.layers.config import with_version, without_version
from rto_tf.layers.engine import Engine
from rto_tf.layers.keras2 import refuse_keras2
from rto_tf.layers.rows import Rows, rows_of, sample_of
from rto_tf.layers.step_function import StepFunction
from rto_tf.layers.vocabulary import read_vocabulary, stored_vocabulary


@keras.saving.register_keras_serializable(package="rto_tf")
class RTOLayer(keras.layers.Layer):
    """Maps (scores, groups) to h = clip((f - λ + μ) / γ, 0, 1), the probability of a yes.

    Its trainable weights are λ and μ, one pair a group. `adapt` and `train_step` move them; a
    task loss never does. It computes in float64 whatever the precision policy.

    Scores have shape (n,), (n, 1) or (n, 2), and h has shape (n,), (n, 1) or (n, 1). Groups are
    a column of text or whole numbers; for a cross, a dict of columns or a list of them in the
    order of `group_features`. A score that is NaN or out of range gives NaN in its row alone.

    >>> layer = RTOLayer(epsilon=0.02)
    >>> layer.adapt(scores, groups)
    >>> h = layer((scores, groups))

    Args:
        vocabulary: The groups; for a cross, tuples of values. None leaves them to `adapt`.
        group_features: The names of the group features.
        seed: Seeds the batches that `adapt` draws.
        **kwargs: Those of a Keras layer, such as `name`.

    The other arguments are the options of `rto_tf.fit`.
    """

    def __init__(
        self,
        vocabulary: Sequence[Any] | None = None,
        *,
        epsilon: float = Options.epsilon,
        gamma: float | None = Options.gamma,
        rho: RhoRule | float = Options.rho,
        score_type: ScoreType = Options.score_type,
        cutoff: float | None = Options.cutoff,
        output_range: tuple[float | None, float | None] | None = Options.output_range,
        unknown_group: UnknownGroup = Options.unknown_group,
        decision_seed: int = Options.decision_seed,
        group_features: Sequence[str] | None = None,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        options = options_among(locals())
        if keras.backend.backend() != "tensorflow":
            raise InputError(
                "RTOLayer needs Keras's TensorFlow backend; it is {backend!r}. Set "
                "KERAS_BACKEND=tensorflow before Keras is imported, or use `rto_tf.fit`.",
                backend=keras.backend.backend(),
            )
        super().__init__(**{**kwargs, "dtype": "float64", "autocast": False})
        # XLA cannot compile the lookup of text, so a model around this layer must not try.
        self.supports_jit = False
        self._seed = check_seed("seed", seed)
        self._engine = engine = Engine(self, options, read_feature_names(group_features))
        if vocabulary is not None:
            engine.set_vocabulary(*read_vocabulary(vocabulary, engine.features))

    @classmethod
    def from_policy(cls, policy: Policy, **kwargs: Any) -> "RTOLayer":
        """Returns a fitted layer that applies `policy`. `kwargs` are those of a Keras layer."""
        check_policy(policy)
        layer = cls(group_features=policy.group_features, **option_values(policy.options), **kwargs)
        layer._engine.set_vocabulary(tuple(policy.thresholds), policy.feature_dtypes)
        thresholds = np.array(list(policy.thresholds.values()))
        layer._engine.multipliers.assign(np.arange(len(thresholds)), thresholds)
        return layer

    def to_policy(self) -> Policy:
        """Returns the policy that the layer now applies."""
        engine = self._engine
        engine.require_fitted()
        if engine.arity != 1 and not engine.features:
            raise InputError(
                "A policy matches crossed features by name, and this layer's have none. Make it "
                'with {@group_features}, such as ["sex", "race"].'
            )
        thresholds = engine.multipliers.thresholds()
        rule = engine.options.ramp.at(np.array(list(thresholds.values())))
        return policy_with(engine.options, list(thresholds), rule, engine.features, engine.dtypes)

    def adapt(
        self,
        scores: ArrayLike | tf.data.Dataset,
        groups: ArrayLike | None = None,
        *,
        labels: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        solver: Solver = "sgd",
        max_epochs: int = training.MAX_EPOCHS,
        verbose: bool = True,
    ) -> None:
        """Fits the thresholds from zero. It warns, with the remaining error, if SGD falls short.

        Args:
            scores, groups, labels, sample_weight: As for `rto_tf.fit`, in any order of rows. Or
                `scores` alone, a finite dataset of (scores, groups), to which weights and then
                labels may be added. It is read once, into memory.
            solver: "sgd" or "exact".
            max_epochs: The most passes that SGD makes over the rows.
            verbose: Whether SGD shows its progress.
        """
        check_choice("solver", solver, Solver)
        check_whole("max_epochs", max_epochs, 1, 10**9)
        rows = Rows(scores, groups, sample_weight, labels)
        if isinstance(scores, tf.data.Dataset):
            if any(given is not None for given in (groups, sample_weight, labels)):
                raise InputError("With a dataset, groups, weights and labels come from it alone.")
            rows = rows_of(scores)
        elif groups is None:
            raise InputError("{@groups} is needed unless {@scores} is a dataset, and none came.")
        sample = sample_of(rows, self._engine)
        training.fit_engine(self._engine, sample, solver, self._seed, max_epochs, verbose)

    @property
    def train_step(self) -> StepFunction:
        """`train_step(scores, groups, sample_weight=None)` takes one projected-SGD step.

        It is a tf.function that is traced once, whatever the batch size. A group with no rows in
        the batch stays put, and rows of unknown groups count for nothing. It returns about how
        far it moved a rate.
        """
        return self._engine.train_step

    def __call__(self, inputs: Any, **kwargs: Any) -> Any:
        """Returns h for `inputs`, the pair (scores, groups)."""
        if not isinstance(inputs, list | tuple) or len(inputs) != 2:
            refuse_keras2(inputs)
            raise InputError(
                "`inputs` must be the pair (scores, groups); got {inputs!r}.", inputs=inputs
            )
        scores, groups = self._engine.tensors(*inputs)
        return super().__call__((scores, groups[0] if len(groups) == 1 else groups), **kwargs)

    def call(self, inputs: Any) -> tf.Tensor:
        """Returns h."""
        return self._engine.predictions(*inputs)[0]

    def serve(self, scores: Any, groups: Any, keys: Any = None) -> dict[str, tf.Tensor]:
        """Returns `rto_prediction`, `rto_known_group` and, unless regressing, `rto_decision`.

        Use it in a serving signature of your own. A bad score gives the decision -1. A row with a
        key gets the decision that `Policy.decide` gives it; any other gets a fresh draw.
        """
        return self._engine.outputs(scores, groups, keys)

    def saved_state(self) -> list[Any]:
        """Returns what a SavedModel's root must track for `serve` to run in a server."""
        return self._engine.resources()

    def build(self, input_shape: Any = None) -> None:
        """Does nothing: the weights depend on the groups, not on a shape."""

    def compute_output_spec(self, inputs: Any) -> keras.KerasTensor:
        """Returns the shape and type of h, so that a model can be built before the fit."""
        shape = inputs[0].shape
        score_columns(shape, self._engine.options.scale)
        return keras.KerasTensor((shape[0], 1)[: len(shape)], dtype="float64")

    def get_config(self) -> dict[str, Any]:
        """Returns the options and the groups. As in any Keras layer, weights are stored apart."""
        engine = self._engine
        return with_version(
            name=self.name,
            trainable=self.trainable,
            vocabulary=stored_vocabulary(engine.vocabulary) or None,
            group_features=engine.features,
            feature_dtypes=engine.dtypes,
            seed=self._seed,
            **option_values(engine.options),
        )

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "RTOLayer":
        """Returns an unfitted layer with this configuration."""
        arguments = without_version(config)
        dtypes = arguments.pop("feature_dtypes", ())
        layer = cls(**arguments)
        layer._engine.dtypes = tuple(dtypes) or layer._engine.dtypes
        return layer


def engine_of(layer: RTOLayer) -> Engine:
    """Returns the inside of a layer, for the rest of this package."""
    return layer._engine
