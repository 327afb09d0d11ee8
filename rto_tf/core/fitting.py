"""From a sample to a policy, by the criterion's exact solver."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from rto_tf.core.data.sample import Sample
from rto_tf.core.messages import warn
from rto_tf.core.options import Options
from rto_tf.core.policy import Policy, policy_with
from rto_tf.core.solvers.problem import Solution

# How far a bucket's coarseness may move a rate before a fit warns; for regression, as a share
# of the scores' range.
_TOLERANCE = 1e-3


def solve(sample: Sample, options: Options) -> Solution:
    """Returns the exact solution for a vetted sample. Its groups are in the sample's order."""
    return options.fairness.solver(sample, options.goal).solve(options.epsilon)


def policies_for(sample: Sample, options: Options, epsilons: Iterable[float]) -> list[Policy]:
    """Returns the policy that a vetted sample gives for each distinct ε, by rising ε."""
    variants = {dataclasses.replace(options, epsilon=epsilon) for epsilon in epsilons}
    solver = options.fairness.solver(sample, options.goal)
    return [
        policy_with(
            variant,
            sample.groups,
            solver.solve(variant.epsilon).rule,
            sample.features,
            sample.dtypes,
        )
        for variant in sorted(variants, key=lambda variant: variant.epsilon)
    ]


def warn_if_coarse(sample: Sample, policy: Policy, span: float) -> None:
    """Warns where the buckets at the ramp's ends could move a rate by much."""
    errors = policy.rule_for(sample.groups).rate_errors(sample)
    worst = int(np.argmax(errors))
    if errors[worst] > _TOLERANCE * (1.0 if policy.options.scale.decides else span):
        warn(
            "The sketch's buckets could move the rate of group {group!r} by up to {error:.2g}. "
            "Use more {@buckets}, a {@score_range} that fits the scores, or a larger {@gamma}.",
            group=sample.groups[worst],
            error=errors[worst],
        )
