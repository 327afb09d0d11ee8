"""What a solver is asked, and what it answers."""

import dataclasses
from typing import Any, Literal, Protocol

from rto_tf.core.rules.ramp import Ramp
from rto_tf.core.rules.rule import Rule

RhoRule = Literal["optimal", "preserve", "labels"]


@dataclasses.dataclass(frozen=True)
class Goal:
    """The options of a fit but for ε, as a solver needs them. `ramp` has no thresholds yet."""

    ramp: Ramp
    rho: RhoRule | float
    min_ratio: float = 1.0
    level_up: bool = False
    within: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Solution:
    """A fitted rule.

    Attributes:
        nu: ν, the threshold of the groups that did not have to move.
        found: Where a search on the labels ended, in the solver's own terms.
    """

    rule: Rule
    nu: float = 0.0
    found: Any = None


class Solves(Protocol):
    """Work on one sample that is shared among all values of ε."""

    def solve(self, epsilon: float) -> Solution:
        """Returns the cheapest rule whose gap on the sample is at most `epsilon`."""


class Searches(Protocol):
    """A solver that searches on the labels for the most accurate ramp."""

    def solve(self, epsilon: float, found: Any = None) -> Solution:
        """Returns a rule whose gap is at most `epsilon`. Given `found`, it does not search."""
