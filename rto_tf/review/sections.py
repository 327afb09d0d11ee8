"""Facts and tables, as plain values. The terminal and the page each write their numbers."""

import dataclasses
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args

from rto_tf.base.messages import Message, Wording

Surface = Literal["terminal", "page"]

# What a number is, from which a surface chooses how to write it.
Unit = Literal[
    "count",
    "expected_count",
    "shortfall",
    "rate",
    # What a table of a regression has in place of a rate.
    "mean",
    # A rate in a table of many, and one that the policy's criterion compares.
    "short_rate",
    "compared_rate",
    # A share of some rows, and a share of a group that is on the scale of its rate.
    "share",
    "group_share",
    # The share of a group that gets one tier or class.
    "outcome_share",
    "gap",
    "gap_with_unit",
    "gap_bound",
    # The gap in what a policy's criterion compares, and its upper and lower bounds.
    "compared_gap",
    "compared_gap_with_unit",
    "compared_bound",
    "compared_least",
    "accuracy",
    "difference",
    "ratio",
    "statistic",
    "p_value",
    "number",
]
# Any other cell holds a text, a rule of two clauses, a list of messages, a number with its band, or
# a verdict's status.
Content = Unit | Literal["text", "rule", "lines", "banded", "status"]


class NumberWording(Wording, ABC):
    """Words messages whose numbers name their unit, as in "The gap is {gap:gap_with_unit}"."""

    @abstractmethod
    def number(self, unit: str, value: float | None) -> str:
        """Writes a number, or what stands for one that is not known."""

    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec in get_args(Unit):
            return self.number(format_spec, value)
        return super().format_field(value, format_spec)


def p_value(value: float, digits: int) -> str:
    """Returns so many significant digits, down to where more would tell a reader nothing."""
    return "< 0.001" if value < 0.001 else f"{value:#.{digits}g}"


def percentage(share: float) -> str:
    """Returns a share as the terminal writes it, with more decimals for a rare one."""
    return f"{share:.4%}" if 1e-9 < share < 0.001 else f"{share:.2%}"


@dataclasses.dataclass(frozen=True)
class Fact:
    """A line about a result. It may be for one surface `only`."""

    message: Message
    only: Surface | None = None


@dataclasses.dataclass(frozen=True)
class Column:
    """One figure for each row of a table.

    Attributes:
        title: In lower case, unless it `is_verbatim`: a symbol, or a name that the user gave.
        before: The figures before a policy, if `values` are those after it.
        intervals: Each figure's (low, high), or None. The page has them in small print.
        note: Small print for each figure. Its title has "{}" where its value goes.
        total: The figure for all the rows: (before, after), or (value,).
        is_size: Whether it only says how many rows there are, which gives nobody away.
    """

    title: str
    content: Content
    values: Sequence[Any]
    before: Sequence[Any] | None = None
    intervals: Sequence[tuple[float, float] | None] | None = None
    note: "Column | None" = None
    total: tuple[Any, ...] = ()
    subtitle: str = ""
    is_size: bool = False
    is_verbatim: bool = False
    only: Surface | None = None


@dataclasses.dataclass(frozen=True)
class RowName:
    """What a row of a table is about.

    Attributes:
        mark: A word or two beside the name, such as "left out".
        is_private: Whether its figures could give a person away. The page, which is passed on,
            withholds them.
        is_blank: Whether it has no figures, as with a reference beside itself.
    """

    text: str
    mark: str = ""
    is_private: bool = False
    is_blank: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Table:
    """Some columns of figures. The page also has its title, and `help` on how to read it.

    Attributes:
        id: Its anchor on the page.
        names_title: The title of the column of names.
        caption: What no reader can do without, which both surfaces put above it.
        is_dense: Whether it has so many columns that the page sets them close.
    """

    id: str
    names: Sequence[RowName]
    columns: Sequence[Column]
    names_title: str = "group"
    title: str = ""
    caption: str = ""
    help: Sequence[str] = ()
    is_dense: bool = False
    only: Surface | None = None


@dataclasses.dataclass(frozen=True)
class Section:
    """Some facts and tables under a title."""

    title: str
    facts: Sequence[Fact]
    tables: Sequence[Table]


def shown_on(surface: Surface, items: Sequence[Any]) -> list[Any]:
    """Returns the facts, columns or tables that a surface shows."""
    return [item for item in items if item.only in (None, surface)]


class LazyCells(Sequence[Any]):
    """Makes a cell from its row's item once it is read. The terminal reads few of many rows."""

    def __init__(self, make: Callable[[Any], Any], items: Sequence[Any]) -> None:
        self._make = make
        self._items = items

    def __getitem__(self, row: Any) -> Any:
        return self._make(self._items[row])

    def __len__(self) -> int:
        return len(self._items)


class ColumnMaker:
    """Makes columns from the fields of each row's figures, and of those before a policy."""

    def __init__(self, after: Sequence[Any], before: Sequence[Any] | None = None) -> None:
        self._after = after
        self._before = before

    def values(self, field: str) -> Sequence[Any]:
        return LazyCells(operator.attrgetter(field), self._after)

    def intervals(self, field: str) -> Sequence[Any]:
        return LazyCells(lambda figures: figures.intervals.get(field), self._after)

    def plain(self, title: str, content: Content, field: str, **more: Any) -> Column:
        return Column(title, content, self.values(field), **more)

    def changing(self, title: str, content: Content, field: str, **more: Any) -> Column:
        before = self._before and LazyCells(operator.attrgetter(field), self._before)
        return self.plain(title, content, field, before=before, **more)

    def sizes(self, **more: Any) -> Column:
        return self.plain("rows", "count", "rows", is_size=True, **more)
