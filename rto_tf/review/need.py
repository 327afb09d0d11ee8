"""How many rows would settle a limit that is undecided."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping

from rto_tf.base.messages import listing
from rto_tf.base.types import Group


@dataclasses.dataclass(frozen=True, eq=False)
class Need:
    """The rows that a limit lacks. The search takes a moment, so it waits until it is asked for.

    Attributes:
        rows: Those that there are.
        settles: Says whether the limit is settled with so many times the rows, and with at least
            so many effective rows in each group.
        sizes: The effective rows of each group that is compared.
    """

    rows: int
    settles: Callable[[float, float], bool]
    sizes: Mapping[Group, float] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def total(self) -> int | None:
        """The rows that would settle it, at the same rates and shares; None if none would."""
        times = _least(lambda times: self.settles(times, 0))
        return math.ceil(times * self.rows) if times else None

    @functools.cached_property
    def each(self) -> int | None:
        """It is also settled once every group has this many effective rows."""
        fewest = min(self.sizes.values(), default=0)
        times = _least(lambda times: self.settles(1, times * fewest)) if fewest else None
        return math.ceil(times * fewest) if times else None

    @property
    def groups(self) -> tuple[Group, ...]:
        """Those that have fewer than `each`, from the smallest."""
        short = (group for group, size in self.sizes.items() if size < (self.each or 0))
        return tuple(sorted(short, key=self.sizes.__getitem__))

    def __str__(self) -> str:
        if self.total is None:
            return "The figure is so near the limit that more rows may never settle it."
        text = f"At the same rates and shares, about {self.total:,} rows in all would settle it."
        if groups := self.groups:
            where = "every group" if len(groups) == len(self.sizes) else listing(groups, most=4)
            text += f" Rows are short in {where}: about {self.each:,} in each would settle it too."
        return text


def _least(holds: Callable[[float], bool]) -> float | None:
    """Returns the least factor, up to a billion and to within 0.3%, for which something holds."""
    low, high = 1.0, 1e9
    if not holds(high):
        return None
    while high > 1.003 * low:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high
