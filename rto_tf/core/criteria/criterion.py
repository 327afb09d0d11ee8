"""What every criterion of fairness offers."""

from abc import ABC, abstractmethod
from typing import ClassVar

from rto_tf.core.data.sample import RateName, Sample
from rto_tf.core.solvers.problem import Goal, Solves


class Criterion(ABC):
    """Says which rates must be alike across groups, and fits a rule that makes them so."""

    #: The value of the option `criterion`.
    name: ClassVar[str]
    #: What a report calls it.
    title: ClassVar[str]
    #: The rates that are compared. The criterion's gap is the largest of their gaps.
    compares: ClassVar[tuple[RateName, ...]]

    @abstractmethod
    def solver(self, sample: Sample, goal: Goal) -> Solves:
        """Returns the exact solver for a vetted sample."""
