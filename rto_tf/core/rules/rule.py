"""What every kind of rule offers. layers/ holds each kind's twin in TensorFlow ops."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from rto_tf.core.data.sample import Sample
from rto_tf.core.data.scales import Scale
from rto_tf.core.types import Floats, Ints


class Rule(ABC):
    """Turns a score into a prediction h, in one way for each group. h never falls as scores rise.

    A rule knows its groups by number alone. Of K groups, `codes` holds 0 to K - 1.
    """

    scale: Scale

    @abstractmethod
    def predict(self, scores: Floats, codes: Ints) -> Floats:
        """Returns h for each row."""

    @abstractmethod
    def take(self, groups: Ints) -> "Rule":
        """Returns the rule of these groups, in this order. -1 stands for an unseen group."""

    @abstractmethod
    def followed_by(self, others: Sequence[Any]) -> "Rule":
        """Returns one rule for these groups and then for those of other rules of the same kind."""

    @abstractmethod
    def parameters(self) -> dict[str, list[Any]]:
        """Returns one plain value per group for each argument that a `Policy` takes the rule by."""

    @abstractmethod
    def pieces(self, scores: Floats, codes: Ints) -> Ints:
        """Numbers each row's stretch of scores, from 0 to 2, so that none holds a sharp bend."""

    @abstractmethod
    def bucket_errors(self, sample: Sample) -> Floats:
        """Returns the most that each bucket's mean of h can differ from h at its mean score."""

    @property
    @abstractmethod
    def steepness(self) -> float:
        """The most that h changes for a change of 1 in the score."""

    @abstractmethod
    def bends(self) -> tuple[Floats, Floats]:
        """Returns each group's lowest and highest bend, as scores. Either may be infinite."""

    @abstractmethod
    def figures(self, group: int) -> dict[str, str]:
        """Returns what a table shows of a group beside its rule in words, by heading."""

    @abstractmethod
    def in_words(self, group: int) -> str:
        """Says what the rule does to a row of one group, in the model's own score units."""

    @property
    @abstractmethod
    def caption(self) -> str:
        """A sentence or two that explain a plot of the rule."""
