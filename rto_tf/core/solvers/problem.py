"""What a solver is asked, and what it answers."""

import dataclasses
from typing import Literal, Protocol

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
    """A fitted rule, and ν: the threshold of the groups that did not have to move."""

    rule: Rule
    nu: float = 0.0


class Solves(Protocol):
    """Work on one sample that is shared among all values of ε."""

    def solve(self, epsilon: float) -> Solution:
        """Returns the cheapest rule whose gap on the sample is at most `epsilon`."""
