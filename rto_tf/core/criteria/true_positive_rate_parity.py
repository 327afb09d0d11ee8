"""Equal opportunity: among people whose label is 1, every group gets a yes equally often."""

import functools

from rto_tf.core.criteria.criterion import Criterion
from rto_tf.core.data.sample import Sample
from rto_tf.core.solvers.error_rate import ErrorRateSolver
from rto_tf.core.solvers.labelled_buckets import searching
from rto_tf.core.solvers.problem import Goal, Solves


class TruePositiveRateParity(Criterion):
    """A group's rate is the mean of h over its rows with the label 1."""

    name = "true_positive_rate_parity"
    title = "Equal true positive rates"
    compares = ("true_positive_rate",)

    def _solver(self, sample: Sample, goal: Goal) -> Solves:
        return searching(
            sample, goal, functools.partial(ErrorRateSolver, rate="true_positive_rate")
        )
