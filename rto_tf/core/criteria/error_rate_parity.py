"""What the two criteria that compare one error rate share."""

import functools

from rto_tf.core.criteria.criterion import Criterion
from rto_tf.core.data.sample import Sample
from rto_tf.core.solvers.error_rate import ErrorRateSolver
from rto_tf.core.solvers.labelled_buckets import searching
from rto_tf.core.solvers.problem import Goal, Solves


class ErrorRateParity(Criterion):
    """Brings the one error rate in `compares` within a band."""

    def _solver(self, sample: Sample, goal: Goal) -> Solves:
        (rate,) = self.error_rates
        return searching(sample, goal, functools.partial(ErrorRateSolver, rate=rate))
