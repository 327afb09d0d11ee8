"""Which difference between groups the rows support best, and which extremes rest on a few."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from rto_tf.base.types import Group
from rto_tf.data.sample import FEW_ROWS
from rto_tf.review.limits import FEWEST_SHOWN
from rto_tf.review.measurement import GroupMeasurement, Measurement
from rto_tf.stats.comparison import Comparison, Rates


@dataclasses.dataclass(frozen=True)
class Disparity:
    """The two groups whose intervals are farthest apart, from the one with the higher figure.

    Attributes:
        title, part: What they are compared on, and for which class or at which cutoff.
        values: Their figures; None if one would give away those of a person.
        least: A lower bound on the true difference. It allows for the choice of the pair.
        p_value: That of the pair alone, if one of the two is the reference.
        extremes: The two groups that are farthest apart as measured.
        thin: Each of those that has few rows, with their effective number.
    """

    title: str
    part: str
    groups: tuple[Group, Group]
    values: tuple[float, float] | None
    least: float
    p_value: float | None
    extremes: tuple[Group, Group]
    thin: list[tuple[Group, float]]

    @classmethod
    def of(cls, found: Measurement, compared: Sequence[Comparison] = ()) -> "Disparity | None":
        """Returns the clearest in some rates, by default the plain ones; None if there is none."""
        rates = max(compared or found.compare(["rate"]), key=lambda each: each.narrowest[0])
        least, *pair = rates.narrowest
        if not isinstance(rates, Rates) or pair[0] == pair[1]:
            return None
        measured = {each.settings.part: each for each in found.cuts or found.classes}
        groups = list(found.groups)
        figures = list(measured.get(rates.settings.part, found).groups.values())
        widest = max(found.graded or [rates], key=lambda each: each.gap)
        j, k = sorted(pair, key=lambda place: -rates.values[place])
        is_shown = rates.sizes[pair].min() > FEWEST_SHOWN - 0.5
        tested = [a for a, b in ((j, k), (k, j)) if rates.references[a] == b and is_shown]
        top, bottom = widest.pair
        return cls(
            title=found.settings.rate_word if rates.name == "rate" else rates.title,
            part=rates.settings.part,
            groups=(groups[j], groups[k]),
            values=(float(rates.values[j]), float(rates.values[k])) if is_shown else None,
            least=least,
            p_value=figures[tested[0]].p_value if tested and rates.name == "rate" else None,
            extremes=(groups[top], groups[bottom]),
            thin=_thin(found, rates, [top, bottom]),
        )


def thin_in_ratio(found: Measurement) -> list[tuple[Group, float]]:
    """Returns those of the two groups behind the lowest ratio that have few rows."""
    rates = next(each for each in found.compare(["rate"]) if found.ratio in (None, each.ratio))
    if not isinstance(rates, Rates) or found.ratio is None:
        return []
    lowest = int(np.nanargmin(rates.ratios))
    return _thin(found, rates, [lowest, int(rates.references[lowest])])


def references_of(found: Measurement) -> dict[Group, GroupMeasurement]:
    """Returns the figures of each group's reference, for the groups that have one."""
    rates, figures = found.comparisons["rate"], list(found.groups.values())
    assert isinstance(rates, Rates)
    places = zip(found.groups, rates.references.tolist(), strict=True)
    return {group: figures[place] for group, place in places if place >= 0}


def _thin(found: Measurement, rates: Rates, places: list[int]) -> list[tuple[Group, float]]:
    groups = list(found.groups)
    return [(groups[k], rates.sizes[k]) for k in places if rates.sizes[k].round() < FEW_ROWS]
