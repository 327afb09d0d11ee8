"""How much evidence some rows hold. This is the only place that counts people.

A mean of independent people with the weights w is as certain as a plain mean of (Σw)² / Σw² people:
their effective number. One person's rows are not independent, so w is the weight of all of them.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from rto_tf.base.messages import InputError
from rto_tf.base.types import ArrayLike, Floats, Group, Ints
from rto_tf.data.columns import factorize
from rto_tf.data.values import NoKey, text_of


def number_persons(keys: ArrayLike, may_lack: bool = False, no_key: NoKey = None) -> Ints:
    """Numbers each row's person. A row with no key, or with `no_key`, is a person of its own.

    Unless they `may_lack`, keys that are missing in every row are refused.
    """
    column = factorize("keys", keys)
    numbers: dict[str | None, int] = {None: -1, text_of("no_key", no_key): -1}
    texts = (text_of("keys", level) for level in column.levels)
    by_level = np.array([numbers.setdefault(text, len(numbers)) for text in texts], dtype=np.int64)
    persons = by_level[column.codes]
    if len(persons) and persons.max() < 0 and not may_lack:
        raise InputError(
            "{@keys} is missing in every row, or is {@no_key}. Pass an id for each person."
        )
    return np.where(persons < 0, len(numbers) + np.arange(len(persons)), persons)


def within_groups(persons: Ints, codes: Ints) -> Ints:
    """Numbers persons anew, so that one who has rows in two groups counts in each."""
    return np.unique(persons * (codes.max(initial=0) + 1) + codes, return_inverse=True)[1]


def weight_of_person(weights: Floats, persons: Ints) -> Floats:
    """Returns, for each row, the weight of all the rows of its person."""
    return np.bincount(persons, weights).astype(np.float64)[persons]


def effective_size(total: float, squares: float) -> float | None:
    """Returns (Σw)² / Σw² from those two sums; None where a float could not hold the second."""
    return total * (total / squares) if 0 < squares < math.inf else None


def effective_sizes(
    codes: Ints,
    weights: Floats,
    totals: Floats,
    persons: Ints | None = None,
    counts: Floats | None = None,
) -> Floats:
    """Returns each group's effective number of people; NaN for a group with no weight.

    Args:
        codes, weights: Each point's group and weight.
        totals: Each group's Σ weight.
        persons: Numbers each point's person, `within_groups`.
        counts: The effective number of people that each point stands for; by default 1.
    """
    if persons is None and counts is None:
        sums = np.bincount(codes, weights**2, len(totals))
        # This is the quick way, for weights whose squares neither vanish nor overflow.
        if ((sums > 1e-200) & (sums < 1e200)).all():
            return totals * (totals / sums)
    # As shares, even the tiniest weights have squares that a float can hold.
    shares = weights / np.where(totals > 0, totals, np.inf)[codes]
    if persons is not None:
        squares = shares * weight_of_person(shares, persons)
    elif counts is not None:
        squares = np.divide(shares**2, counts, out=np.zeros(len(shares)), where=shares > 0)
    else:
        squares = shares**2
    sums = np.bincount(codes, squares, len(totals))
    return 1 / np.where(sums > 0, sums, np.nan)


@dataclasses.dataclass(frozen=True, eq=False)
class People:
    """The people behind each group's rates. It adds up over batches that share no person.

    Attributes:
        totals, sizes: For each rate, each group's Σ weight and its effective number of people.
    """

    groups: tuple[Group, ...] = ()
    totals: Mapping[str, Floats] = dataclasses.field(default_factory=dict)
    sizes: Mapping[str, Floats] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls,
        groups: Sequence[Group],
        codes: Ints,
        weights: Mapping[str, Floats],
        persons: Ints | None = None,
        counts: Floats | None = None,
    ) -> "People":
        """Counts points, given the weight with which each counts toward each rate."""
        totals = {
            rate: np.bincount(codes, each, len(groups)).astype(np.float64)
            for rate, each in weights.items()
        }
        sizes = {
            rate: effective_sizes(codes, weights[rate], totals[rate], persons, counts)
            for rate in weights
        }
        return cls(tuple(groups), totals, sizes)

    def __add__(self, other: "People") -> "People":
        if not self.groups or not other.groups:
            return self if self.groups else other
        numbers: dict[Group, int] = {}
        codes = np.array([numbers.setdefault(g, len(numbers)) for g in self.groups + other.groups])
        totals = {}
        sizes = {}
        for rate in self.totals:
            weights = np.append(self.totals[rate], other.totals[rate])
            counts = np.append(self.sizes[rate], other.sizes[rate])
            totals[rate] = np.bincount(codes, weights).astype(np.float64)
            sizes[rate] = effective_sizes(codes, weights, totals[rate], counts=counts)
        return People(tuple(numbers), totals, sizes)

    def sizes_of(self, groups: Sequence[Group]) -> dict[str, Floats]:
        """Returns `sizes` for these groups, in this order."""
        numbers = {group: number for number, group in enumerate(self.groups)}
        places = [numbers[group] for group in groups]
        return {rate: sizes[places] for rate, sizes in self.sizes.items()}
