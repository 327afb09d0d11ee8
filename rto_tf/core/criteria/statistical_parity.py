"""Statistical parity: every group gets a yes equally often; in regression, the same mean."""

from rto_tf.core.criteria.criterion import Criterion
from rto_tf.core.data.sample import Sample
from rto_tf.core.solvers.exact import ExactSolver
from rto_tf.core.solvers.labelled_buckets import searching
from rto_tf.core.solvers.problem import Goal, Solves


class StatisticalParity(Criterion):
    """A group's rate is the mean of h over all of its rows."""

    name = "statistical_parity"
    title = "Statistical parity"
    compares = ("rate",)
    decides = None

    def _solver(self, sample: Sample, goal: Goal) -> Solves:
        if goal.rho == "labels":
            return searching(sample, goal, ExactSolver)
        return ExactSolver(sample, goal)
