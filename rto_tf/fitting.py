"""`fit` and `fit_sketch`: from rows or a sketch, through either solver, to a policy."""

from collections.abc import Sequence
from typing import Any

from rto_tf.core.checks import check_choice, check_seed
from rto_tf.core.data.groups import read_feature_names, read_groups
from rto_tf.core.data.sample import Sample, read_sample
from rto_tf.core.data.scales import ScoreType
from rto_tf.core.fitting import policies_for, warn_if_coarse
from rto_tf.core.messages import Message
from rto_tf.core.options import (
    Options,
    Solver,
    UnknownGroup,
    option_values,
    options_among,
    options_named,
)
from rto_tf.core.policy import Policy
from rto_tf.core.sketch import Sketch, check_sketch
from rto_tf.core.solvers.problem import RhoRule
from rto_tf.core.types import ArrayLike
from rto_tf.core.vetting import vet_for_fit


def fit(
    scores: ArrayLike,
    groups: ArrayLike,
    *,
    epsilon: float = Options.epsilon,
    gamma: float | None = Options.gamma,
    rho: RhoRule | float = Options.rho,
    score_type: ScoreType = Options.score_type,
    cutoff: float | None = Options.cutoff,
    output_range: tuple[float | None, float | None] | None = Options.output_range,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    unknown_group: UnknownGroup = Options.unknown_group,
    decision_seed: int = Options.decision_seed,
    group_features: Sequence[str] | None = None,
    solver: Solver = "exact",
    seed: int = 0,
) -> Policy:
    """Returns the thresholds that bring the groups' rates within ε of each other at least cost.

    It minimises E[γ/2 · h² − f · h] over 0 ≤ h ≤ 1, with |rate_k − ρ| ≤ ε/2 for every group k.
    Fit on rows that the base model was not trained on.

    Args:
        scores: The base model's outputs, of shape (n,), (n, 1) or, for two classes, (n, 2).
        groups: One value a row (text, integers or booleans). For a cross of several features,
            a dict of named columns or a DataFrame. Rows with a missing group are left out.
        epsilon: The largest gap allowed between two groups' rates; for regression, between
            their means, in the target's units.
        gamma: The width of the ramp from no to yes, 0.05 by default. Not for regression.
        rho: The rate at the centre of the band. "optimal" picks the best one; "preserve" keeps
            the base model's overall rate; "labels" picks the most accurate on `labels`; a
            number fixes it.
        score_type: "probability", "logit", "margin" (in [-1, 1]) or "regression".
        cutoff: The probability above which the base model says yes, 0.5 by default.
        output_range: For regression, (low, high) for the adjusted values. Either may be None.
        labels: 0 or 1. Only `rho="labels"` uses them.
        sample_weight: A weight of 0 or more a row.
        unknown_group: What a missing or unseen group gets at prediction: "unadjusted" (the
            threshold 0, flagged) or "error".
        decision_seed: The hash key for keyed decisions. Give each model its own, or they will
            all be unlucky for the same people.
        group_features: The names of the group features. They pick columns from a table, or
            name a single column.
        solver: "exact", or "sgd" to train an `RTOLayer`, which loads TensorFlow.
        seed: Seeds the batches of the SGD solver.
    """
    options = options_among(locals())
    encoded = read_groups(groups, read_feature_names(group_features), fitting=True)
    sample = read_sample(scores, encoded, options.scale, labels, sample_weight)
    return fit_sample(sample, options, solver, seed)


def fit_sketch(
    sketch: Sketch,
    *,
    group_features: Sequence[str] | None = None,
    solver: Solver = "exact",
    seed: int = 0,
    **options: Any,
) -> Policy:
    """Returns `rto_tf.fit` of the rows in a sketch, with each bucket as one row at its mean.

    It takes the options of `rto_tf.fit`; `score_type` is the sketch's. It warns if the buckets
    are so coarse that the gap on the rows could be noticeably over ε.
    """
    check_sketch(sketch)
    settings = options_named({"score_type": sketch.score_type, **options})
    sample = sketch.as_sample(settings.scale, read_feature_names(group_features))
    policy = fit_sample(sample, settings, solver, seed)
    warn_if_coarse(
        sample,
        policy,
        Message(
            "Use more {@buckets}, a {@score_range} that fits the scores, or a larger {@gamma}."
        ),
    )
    return policy


def fit_sample(sample: Sample, options: Options, solver: Solver = "exact", seed: int = 0) -> Policy:
    """Returns the policy for checked rows or buckets."""
    check_choice("solver", solver, Solver)
    check_seed("seed", seed)
    if solver == "sgd":
        # Imported here so that the exact solver never loads TensorFlow.
        from rto_tf.layers.layer import RTOLayer, engine_of
        from rto_tf.layers.training import fit_engine

        layer = RTOLayer(**option_values(options))
        fit_engine(engine_of(layer), sample, solver, seed)
        return layer.to_policy()
    vet_for_fit(sample, options)
    return policies_for(sample, options, [options.epsilon])[0]
