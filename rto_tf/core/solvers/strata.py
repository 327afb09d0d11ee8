"""Fits each stratum on its own, and joins the results into one rule."""

from collections.abc import Callable

import numpy as np

from rto_tf.core.data.sample import Sample, members_of
from rto_tf.core.solvers.problem import Goal, Solution, Solves


class ByStratum:
    """Runs a solver on the groups of each stratum of `goal.within`."""

    def __init__(self, sample: Sample, goal: Goal, solver: Callable[[Sample, Goal], Solves]):
        strata = sample.strata(goal.within)
        groups = members_of(strata, strata.max() + 1)
        points = members_of(strata[sample.codes], len(groups))
        self._solvers = [solver(part, goal) for part in map(sample.part, groups, points)]
        self._order = np.argsort(np.concatenate(groups))

    def solve(self, epsilon: float) -> Solution:
        """Returns the rule under which the gap in every stratum is at most `epsilon`."""
        first, *others = (solver.solve(epsilon).rule for solver in self._solvers)
        return Solution(first.followed_by(others).take(self._order))
