"""Statistical parity for classes, as a solver for one stratum. classes.py does the arithmetic."""

from typing import Any

import numpy as np

from rto_tf.base.messages import InputError
from rto_tf.base.types import Floats
from rto_tf.data.sample import Sample
from rto_tf.rules.shares import base_shares, shares_under
from rto_tf.rules.simplex import Simplex
from rto_tf.solvers.classes import solve_classes
from rto_tf.solvers.operating_point import unnoticed
from rto_tf.solvers.problem import Goal, Solution

# The solver holds a few arrays of groups · classes² numbers, each of 160 MB at this limit.
_MOST_NUMBERS = 20_000_000


class ClassSolver:
    """Brings the groups' shares of each class within ε, unless the base model has them there."""

    def __init__(self, sample: Sample, goal: Goal) -> None:
        zeros = np.zeros((len(sample.groups), sample.scores.shape[1]))
        if zeros.size * zeros.shape[1] > _MOST_NUMBERS:
            raise InputError(
                "With {classes:,} classes a fit compares at most {most:,} groups, and {@groups} "
                "has {count:,}. Merge small groups with {@regroup}, or join rare classes.",
                classes=zeros.shape[1],
                most=_MOST_NUMBERS // zeros.shape[1] ** 2,
                count=len(zeros),
            )
        self._sample, self._margins = sample, goal.margins["rate"][0] if goal.margins else zeros
        self._step = Simplex(goal.ramp.scale, goal.ramp.gamma, zeros, zeros[:, 0])
        self._base = base_shares(sample, goal.ramp.scale)

    def solve(self, epsilon: float, found: Any = None) -> Solution:
        """Returns the rule that changes least."""
        if alone := self.untouched(epsilon):
            return alone
        sample, rule = self._sample, self._step
        p, count = rule.scale.x(sample.scores), len(sample.groups)
        thresholds = solve_classes(
            p, sample.codes, sample.weights, count, rule.gamma, epsilon, self._margins
        )
        return Solution(rule.at(thresholds))

    def untouched(self, epsilon: float) -> Solution | None:
        """Returns the rule that leaves the model alone, as `LeavingAlone.untouched` does."""
        if not self._is_within(self._base, epsilon):
            return None
        common = self._step.at(self._step.thresholds)
        shares = shares_under(common, self._sample)[0]
        is_still = (abs(shares - self._base).max(axis=1) <= unnoticed(self._sample)).all()
        return Solution(common if is_still and self._is_within(shares, epsilon) else self._step)

    def _is_within(self, shares: Floats, epsilon: float) -> bool:
        highest, lowest = (shares + self._margins).max(axis=0), (shares - self._margins).min(axis=0)
        return bool((highest - lowest <= epsilon + 1e-12).all())
