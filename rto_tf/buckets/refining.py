"""Stands a few thousand weighted points in for millions of rows, with no loss of exactness.

h is linear in the score except at the two ends of a group's ramp. So a bucket of rows that holds
neither end counts exactly as one point at its mean. Every fit on a large input solves on buckets,
opens those near the ends, and solves again until every bucket at an end is open.
"""

from typing import Any, Protocol

from rto_tf.base.types import Floats
from rto_tf.data.sample import Sample
from rto_tf.solvers.problem import Solution, SolverFor


class Buckets(Protocol):
    """Buckets whose rows can be had again: `RowBuckets` from memory, `Reread` from a file."""

    @property
    def opened(self) -> int:
        """The number of open buckets."""

    def sample(self) -> Sample:
        """Returns a point for each closed bucket, and the detail of each open one."""

    def open_at(self, bends: tuple[Floats, Floats], attempt: int) -> bool:
        """Opens the buckets at each group's bends, and says whether any was closed."""


class Refining:
    """A solver that works on buckets, and gives the rule for their rows."""

    def __init__(self, buckets: Buckets, solver: SolverFor) -> None:
        self._buckets, self._solver = buckets, solver
        # The points behind the latest solution.
        self.points = self._first_points = buckets.sample()
        self._coarse, self._opened_at_first = solver(self.points), buckets.opened

    def solve(self, epsilon: float, found: Any = None) -> Solution:
        """Returns the solution for the rows. Any search runs once, on the first buckets."""
        solution, attempt = self._coarse.solve(epsilon, found), 0
        # Buckets that an earlier ε opened were still closed for that solution.
        is_stale = self._opened_at_first != self._buckets.opened
        self.points = self._first_points
        while self._buckets.open_at(solution.rule.bends(), attempt) or is_stale:
            self.points, is_stale, attempt = self._buckets.sample(), False, attempt + 1
            solution = self._solver(self.points).solve(epsilon, solution.found)
        return solution
