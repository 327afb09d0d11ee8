"""The columns that a command asks for."""

import re
from dataclasses import dataclass
from typing import Literal

from rto_tf.data.regrouping import NO_REGROUPING, Regrouping

#: How R, pandas, Excel and databases write a missing value.
MISSING_MARKS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N")

#: A whole number as a data frame writes it. 1.000 is left alone, since it may be a thousand.
WHOLE = r"^(0|-?[1-9][0-9]*)[.,](?:00?|00000*)$"


@dataclass(frozen=True)
class ColumnSpec:
    """A column that the user named with `flag`, read as numbers, names, many keys, or days."""

    name: str
    flag: str
    kind: Literal["number", "name", "key", "day"]
    #: Whether a row may have no number. It then reads as NaN.
    may_lack: bool = False
    #: How days are written, as for `strptime`.
    time_format: str | None = None
    #: For a column of groups, its own bands or merges, and the values that mean "not known".
    regrouping: Regrouping = NO_REGROUPING

    def group(self, value: str) -> str | None:
        """Returns the group that a value stands for, or None where it is missing."""
        feature = next(iter(self.regrouping), "")
        return self.regrouping.renamed(feature, [value])[0] or None


@dataclass(frozen=True)
class Spelling:
    """One spelling in a column of names."""

    cell: str
    first_row: int = 0
    count: int = 1
    #: Whether the file says that a cell such as 1.0 is text, and no number.
    is_text: bool = False

    @property
    def value(self) -> str:
        """The cell without spaces around it, and 1 for 1.0. It is "" where the cell is empty."""
        return re.sub(WHOLE, r"\1", self.cell.strip())
