"""The columns that a command asks for, and the SQL that reads each kind."""

import re
from dataclasses import dataclass
from typing import Literal

from rto_tf.cli.tables.numbers import number_sql
from rto_tf.cli.tables.table import Table
from rto_tf.cli.tables.workspace import text, trimmed

#: How R, pandas, Excel and databases write a missing value.
MISSING_MARKS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N")

# A whole number as a data frame writes it. 1.000 is left alone, since it may be a thousand.
_WHOLE = r"^(0|-?[1-9][0-9]*)[.,](?:00?|00000*)$"


@dataclass(frozen=True)
class Wanted:
    """A column that the user named with `flag`, read as numbers, names, many keys, or days."""

    name: str
    flag: str
    kind: Literal["number", "name", "key", "day"]
    #: Whether a row may have no number. It then reads as NaN.
    may_lack: bool = False
    #: How days are written, as for `strptime`.
    time_format: str | None = None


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
        return re.sub(_WHOLE, r"\1", self.cell.strip())


def column_sql(
    table: Table, position: int, column: Wanted, field: str, decimal: str | None
) -> list[str]:
    """Returns three layers of SQL select lists, each of which reads all before it.

    The last gives `field`, and beside it `field_is_text` for a name, or for a key `field_text`:
    the cell, if the key is not spelled as the cell is.
    """
    if column.kind == "number":
        return number_sql(table, position, field, decimal)
    cell, bare, is_text = f"{field}_cell", f"{field}_bare", table.is_text(position)
    read = f"coalesce({table.text(position)}, '') AS {cell}"
    if column.kind == "day":
        return [read, f"{trimmed(cell)} AS {field}", field]
    if column.kind == "name":
        typed = f"if(suffix({cell}, '0'), {is_text}, false) AS {field}_is_text"
        return [read, typed, f"{cell} AS {field}, {field}_is_text"]
    whole = rf"if(suffix({bare}, '0'), regexp_replace({bare}, {text(_WHOLE)}, '\1'), {bare})"
    return [
        read,
        f"coalesce({trimmed(cell)}, '') AS {bare}, {whole} AS {field}_whole",
        f"CASE WHEN {field}_whole = {cell} THEN {cell} WHEN {is_text} THEN {cell} "
        f"ELSE {field}_whole END AS {field}, "
        f"if({field} IN ({cell}, ''), NULL, {cell}) AS {field}_text",
    ]
